package e2e

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	rbacv1 "k8s.io/api/rbac/v1"

	"flotilla.dev/flotilla/apis/placement"
)

func clustersWith(label string) string {
	return `clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {` + label + `}}}]}`
}

func configMapEntry(namespace, name, data string) string {
	return fmt.Sprintf(`%[2]s: {apiVersion: v1, kind: ConfigMap, metadata: {name: %[2]s, namespace: %[1]s}, data: {%[3]s}}`, namespace, name, data)
}

// writeOverride makes or edits a ResourceOverride of one rule.
func writeOverride(app, name, spec, rule string) *placement.ResourceOverride {
	GinkgoHelper()
	apply(hub, `{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceOverride, metadata: {name: %s, namespace: %s}, spec: {%s, policy: {overrideRules: [{%s}]}}}`,
		name, app, spec, rule)
	return &placement.ResourceOverride{ObjectMeta: named(app, name)}
}

func overrideImage(app, clusters, image string) *placement.ResourceOverride {
	GinkgoHelper()
	return writeOverride(app, "image", `resourceSelectors: [{group: apps, version: v1, kind: Deployment, name: web}]`,
		fmt.Sprintf(`%s, jsonPatchOverrides: [{op: replace, path: /spec/template/spec/containers/0/image, value: %q}]`, clusters, image))
}

// awaitOverride waits until the hub has judged an override as it is now.
func awaitOverride(o *placement.ResourceOverride, reason string) placement.OverrideStatus {
	GinkgoHelper()
	generation := get(hub, o).Generation
	Eventually(read(hub, o)).Should(HaveField("Status.Conditions", ConsistOf(And(HaveField("Reason", reason), HaveField("ObservedGeneration", generation)))))
	return get(hub, o).Status
}

var _ = Describe("An override", func() {
	It("goes straight from one version to the next, also while the hub agent is away", func() {
		app := newApp(0)
		awaitOverride(overrideImage(app, everyCluster, "regional:1"), "NoObjectMatched")
		awaitAvailable(place(app, allAtOnce))
		overrideImage(app, everyCluster, "regional:2")
		start := stop("hub-agent")
		overrideImage(app, everyCluster, "regional:3")
		start()
		// A Deployment keeps a ReplicaSet for every image that it has had.
		for _, m := range members {
			Eventually(func() (string, error) { return kubectl(m, "get", "replicasets", "-n", app, "-o", "wide") }).Should(And(ContainSubstring("regional:3"), Not(ContainSubstring("web:1"))))
		}
	})

	It("is withdrawn within the rollout's limits, and one made again under its name is new content", func() {
		app := newSharedApp(0)
		o := overrideSettings(app, replacing("/data/greeting", "first"))
		p := awaitAvailable(placeSettings(app, true, `strategy: {rollingUpdate: {maxUnavailable: 0}}`))
		remove(hub, o)
		for _, name := range allMembers {
			Eventually(statusOn(p, name)).Should(haveCondition("RolloutStarted", "False", "RolloutNotStartedYet", "maxUnavailable is 0"))
		}
		Expect(greetings(app)()).To(Equal(everywhere("first")))

		overrideSettings(app, replacing("/data/greeting", "second"))
		awaitAvailable(placeSettings(app, true, allAtOnce))
		Eventually(greetings(app)).Should(Equal(everywhere("second")))
		for _, name := range allMembers {
			Expect(get(hub, binding(p, name))).To(And(HaveField("Generation", int64(2)), HaveField("Spec.Content.ResourceOverrides", ConsistOf(HaveField("Name", "settings-0")))))
		}
	})

	It("that fails on some clusters still reaches the others, and quotes no value", func() {
		app := newSharedApp(0)
		p := awaitAvailable(placeSettings(app, true, allAtOnce))
		const selected = `resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}]`
		awaitOverride(writeOverride(app, "other-scope", selected+`, placement: {name: `+app+`}`, replacing("/data/greeting", "never")), "NoObjectMatched")

		labelCluster("member-1", "tier", "gold")
		o := writeOverride(app, "tier", selected+`, placement: {name: `+app+`, scope: Namespaced}`, replacing("/data/greeting", "swordfish ${MEMBER-CLUSTER-LABEL-KEY-tier}"))
		Eventually(statusOn(p, "member-2")).Should(haveCondition("Overridden", "False", "OverriddenFailed", app+"/tier-0", "ConfigMap "+app+"/settings", `no label "tier"`))
		Expect(fmt.Sprint(awaitOverride(o, "OverrideFailed"), must(statusOf(p)()))).To(And(ContainSubstring("On cluster member-"), Not(ContainSubstring("swordfish"))))
		Eventually(greetings(app)).Should(Equal([]string{"swordfish gold", "hello", "hello"}))

		labelCluster("member-2", "tier", "silver")
		labelCluster("member-3", "tier", "bronze")
		Eventually(greetings(app)).Should(Equal([]string{"swordfish gold", "swordfish silver", "swordfish bronze"}))
		awaitOverride(o, "OverrideApplied")
	})

	It("reaches into envelopes of both scopes, under names that no label could hold", func() {
		app := newApp(0)
		long := strings.Repeat("x", 253)
		envelop(app, long, configMapEntry(app, "carried", "greeting: sealed"))
		writeOverride(app, long, `resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: carried}]`, replacing("/data/greeting", "${MEMBER-CLUSTER-NAME}"))
		apply(hub, `
{apiVersion: placement.kubernetes-fleet.io/v1, kind: ClusterResourceEnvelope, metadata: {name: %[1]s},
 data: {role: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}}}}
---
{apiVersion: placement.kubernetes-fleet.io/v1, kind: ClusterResourceOverride, metadata: {name: %[1]s}, spec: {
 clusterResourceSelectors: [{group: rbac.authorization.k8s.io, version: v1, kind: ClusterRole, name: %[1]s}], policy: {overrideRules: [{%[2]s, overrideType: Delete}]}}}`,
			app, clustersWith("env: prod"))
		awaitAvailable(placeAs(crp(app), allAtOnce, `resourceSelectors: [{group: "", version: v1, kind: Namespace, name: `+app+`},
			{group: placement.kubernetes-fleet.io, version: v1, kind: ClusterResourceEnvelope, name: `+app+`}]`))
		Eventually(read(members[2], configMap(app, "carried"))).Should(HaveField("Data", HaveKeyWithValue("greeting", "member-3")))
		Eventually(holders(&rbacv1.ClusterRole{ObjectMeta: named("", app)})).Should(ConsistOf("member-1", "member-2"))
	})

	It("that makes an object too large names it, and costs the cluster nothing", func() {
		app := newApp(0)
		envelop(app, "large", configMapEntry(app, "large", "text: "+strings.Repeat("x", 1000<<10)))
		p := awaitAvailable(place(app, `policy: {placementType: PickFixed, clusterNames: [member-1]}`))
		labelCluster("member-1", "a", strings.Repeat("x", 63))
		// The variables add 2.5 MB.
		writeOverride(app, "grow", `resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: large}]`,
			everyCluster+`, jsonPatchOverrides: [{op: add, path: /data/more, value: "`+strings.Repeat("${MEMBER-CLUSTER-LABEL-KEY-a}", 40_000)+`"}]`)
		Eventually(statusOn(p, "member-1")).Should(haveCondition("Overridden", "False", "OverriddenFailed", "ConfigMap "+app+"/large", "an API server accepts 3145728"))
		Expect(get(hub, binding(p, "member-1")).Generation).To(BeEquivalentTo(1))
	})
})

var _ = Describe("A selection", func() {
	It("takes none of the fleet's own kinds but envelopes", func() {
		app := newSharedApp(0)
		team := placeSettings(app, true, externalStrategy)
		stageBy(team, `{type: Approval}`)
		awaitRun(startRun(team, ""), "Progressing", "False", "UpdateRunWaiting")
		limitEvictions(team, `minAvailable: 3`)
		evictFrom(team, "member-1")
		overrideSettings(app, replacing("/data/greeting", "overridden"))
		envelop(app, "own", configMapEntry(app, "carried", ""))

		// Selectors for every kind that the hub chart defines, so that a new kind cannot be forgotten.
		selectors := []string{`{group: "", version: v1, kind: Namespace, name: ` + app + `}`}
		var namespaced []string
		for line := range strings.Lines(must(kubectl(hub, "get", "crd", "--no-headers", "-o", "custom-columns=:.spec.group,:.spec.versions[0].name,:.spec.names.kind,:.spec.scope,:.metadata.name"))) {
			switch f := strings.Fields(line); {
			case len(f) == 0 || !slices.Contains([]string{"placement.kubernetes-fleet.io", "cluster.kubernetes-fleet.io", "flotilla.dev"}, f[0]):
			case f[3] == "Cluster":
				selectors = append(selectors, fmt.Sprintf(`{group: %s, version: %s, kind: %s}`, f[0], f[1], f[2]))
			case f[0] != "flotilla.dev": // those live only in namespaces that cannot be selected
				namespaced = append(namespaced, f[4])
			}
		}
		p := placeAs(crp(app), `statusReportingScope: NamespaceAccessible`, `strategy: {applyStrategy: {type: ReportDiff}}`, `resourceSelectors: [`+strings.Join(selectors, ", ")+`]`)
		Expect(namespaced).NotTo(BeEmpty())
		for _, resource := range namespaced {
			Eventually(func() (string, error) { return kubectl(hub, "get", resource, "-n", app, "-o", "name") }).ShouldNot(BeEmpty(), "this spec needs an object of %s", resource)
		}
		apply(hub, `{apiVersion: v1, kind: Secret, metadata: {name: last, namespace: %s}}`, app)
		Eventually(statusOf(p)).Should(HaveField("SelectedResources", HaveExactElements(
			HaveField("Kind", "Namespace"), HaveField("Name", "last"), HaveField("Name", "settings"), HaveField("Name", "web"), HaveField("Kind", "ResourceEnvelope"))))
	})
})
