package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/payload"
)

const everyCluster = `clusterSelector: {clusterSelectorTerms: []}`

// overrideSettings gives the ResourceOverride "settings" one rule for the ConfigMap of that name.
func overrideSettings(app, rule string) *placement.ResourceOverride {
	GinkgoHelper()
	apply(hub, `{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceOverride, metadata: {name: settings, namespace: %s},
		spec: {resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}], policy: {overrideRules: [{%s}]}}}`, app, rule)
	return &placement.ResourceOverride{ObjectMeta: named(app, "settings")}
}

func replacing(path, value string) string {
	return fmt.Sprintf(`%s, jsonPatchOverrides: [{op: replace, path: %s, value: %q}]`, everyCluster, path, value)
}

func envelop(app, name, data string) {
	GinkgoHelper()
	apply(hub, `{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceEnvelope, metadata: {name: %s, namespace: %s}, data: {%s}}`, name, app, data)
}

var _ = Describe("An override", func() {
	It("gives each cluster its own value, follows labels, rolls only what differs, and keeps the last good content", func() {
		app := newApp(0)
		p := awaitAvailable(place(app, allAtOnce))
		override := overrideSettings(app, replacing("/data/greeting", "${MEMBER-CLUSTER-NAME} in ${MEMBER-CLUSTER-LABEL-KEY-region}"))
		Eventually(greetings(app)).Should(Equal([]string{"member-1 in east", "member-2 in west", "member-3 in east"}))
		Eventually(statusOn(p, "member-1")).Should(And(haveCondition("Overridden", "True", "OverriddenSucceeded"),
			HaveField("ResourceOverrides", ConsistOf(placement.NamespacedName{Namespace: app, Name: "settings-0"}))))
		Eventually(read(hub, override)).Should(HaveField("Status", And(haveCondition("Applied", "True", "OverrideApplied"),
			HaveField("Placements", ConsistOf(placement.OverrideUse{Name: app, Objects: 1, Clusters: 3})))))

		labelCluster("member-2", "region", "north")
		rendered := []string{"member-1 in east", "member-2 in north", "member-3 in east"}
		Eventually(greetings(app)).Should(Equal(rendered))
		Expect(bindingGenerations(app)()).To(Equal([]int64{2, 3, 2}))

		By("editing what the override replaces")
		setGreeting(app, "never seen")
		awaitIndex(p, "1")
		Expect(bindingGenerations(app)()).To(Equal([]int64{2, 3, 2}))

		By("breaking the override, and restarting the hub agent")
		overrideSettings(app, replacing("/data/absent", "hush"))
		Eventually(conditionsOf(p)).Should(include("Overridden", "False", "OverriddenFailed", "settings-1", "/data/absent"))
		Eventually(read(hub, override)).Should(HaveField("Status", haveCondition("Applied", "False", "OverrideFailed", "/data/absent")))
		stop("hub-agent")()
		Consistently(greetings(app)).Should(Equal(rendered))

		overrideSettings(app, `jsonPatchOverrides: [{op: remove, path: /data}]`)
		Eventually(greetings(app)).Should(Equal(everywhere("never seen")))
		Eventually(read(hub, override)).Should(HaveField("Status", haveCondition("Applied", "False", "NoClusterMatched")))
	})

	It("of a namespace runs before those in it, and reaches a ResourcePlacement too", func() {
		app := newApp(0)
		awaitAvailable(placeAs(crp(app), `resourceSelectors: [{group: "", version: v1, kind: Namespace, selectionScope: NamespaceOnly, name: `+app+`}]`))
		apply(hub, `{apiVersion: placement.kubernetes-fleet.io/v1, kind: ClusterResourceOverride, metadata: {name: %[1]s},
			spec: {clusterResourceSelectors: [{group: "", version: v1, kind: Namespace, name: %[1]s}], policy: {overrideRules: [{%[2]s,
			jsonPatchOverrides: [{op: add, path: /metadata/annotations, value: {first: cluster, second: cluster}}]}]}}}`, app, everyCluster)
		overrideSettings(app, replacing("/metadata/annotations/second", "namespaced"))
		awaitAvailable(placeAs(rp(app, "settings"), allAtOnce, `resourceSelectors: [{group: "", version: v1, kind: ConfigMap}]`))
		Eventually(read(members[0], configMap(app, "settings"))).Should(HaveField("Annotations", And(HaveKeyWithValue("first", "cluster"), HaveKeyWithValue("second", "namespaced"))))
		Eventually(read(members[0], namespace(app))).Should(HaveField("Annotations", HaveKeyWithValue("second", "cluster")))
	})

	It("that deletes leaves a member no way to obtain the object", func() {
		app := newApp(0)
		setGreeting(app, "not for canaries")
		override := overrideSettings(app, `overrideType: Delete, clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {env: canary}}}]}`)
		Eventually(read(hub, override)).Should(HaveField("Status", haveCondition("Applied", "False", "NoObjectMatched")))
		p := awaitAvailable(place(app))
		Expect(holders(configMap(app, "settings"))()).To(ConsistOf("member-1", "member-3"))

		chunks := must(kubernetes.NewForConfig(members[1].HubAccess)).CoreV1().Secrets(payload.Namespace)
		own := get(hub, binding(p, "member-2")).Spec.Content.Chunks
		Expect(must(payload.Fetch(ctx, chunks, own, nil)).Manifests).To(HaveEach(HaveField("Kind", Not(Equal("ConfigMap")))))
		_, err := chunks.List(ctx, metav1.ListOptions{})
		Expect(err).To(Satisfy(apierrors.IsForbidden))
		// Even a chunk whose name it has learnt stays sealed.
		for _, chunk := range chunksOf(p, "0") {
			Expect(string(must(chunks.Get(ctx, chunk.Name, metav1.GetOptions{})).Data["chunk"])).NotTo(ContainSubstring("canaries"))
			for _, held := range own {
				if held.Name != chunk.Name {
					held.Name = chunk.Name
					Expect(payload.Fetch(ctx, chunks, append(own[:0:0], held), nil)).Error().To(MatchError(payload.ErrDamaged))
				}
			}
		}
	})
})

var _ = Describe("An envelope", func() {
	It("delivers its objects, moves them in place, and prunes nothing while an entry is bad", func() {
		app := newApp(0)
		quota := fmt.Sprintf(`quota: {apiVersion: v1, kind: ResourceQuota, metadata: {name: limits, namespace: %s}, spec: {hard: {pods: "9"}}}`, app)
		other := fmt.Sprintf(`other: {apiVersion: v1, kind: ConfigMap, metadata: {name: other, namespace: %s}}`, app)
		envelop(app, "first", quota+", "+other)
		apply(hub, `{apiVersion: placement.kubernetes-fleet.io/v1, kind: ClusterResourceEnvelope, metadata: {name: %[1]s},
			data: {role: {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: %[1]s}}}}`, app)
		p := awaitAvailable(placeAs(crp(app), allAtOnce, `resourceSelectors: [{group: "", version: v1, kind: Namespace, name: `+app+`},
			{group: placement.kubernetes-fleet.io, version: v1beta1, kind: ClusterResourceEnvelope, name: `+app+`}]`))
		limits, role := &corev1.ResourceQuota{ObjectMeta: named(app, "limits")}, &rbacv1.ClusterRole{ObjectMeta: named("", app)}
		before := must(uids(limits)())
		Expect(holders(role)()).To(Equal(allMembers))
		Expect(exists(hub, role)()).To(BeFalse())
		Expect(statusOf(p)()).To(HaveField("SelectedResources", And(ContainElement(HaveField("Kind", "ResourceEnvelope")), Not(ContainElement(HaveField("Kind", "ResourceQuota"))))))

		envelop(app, "first", `stray: {apiVersion: v1, kind: ConfigMap, metadata: {name: stray, namespace: elsewhere}}`)
		Eventually(conditionsOf(p)).Should(include("WorkSynchronized", "False", "WorkNotSynchronizedYet", "stray", "first"))
		Expect(statusOn(p, "member-1")()).To(haveCondition("WorkSynchronized", "False", "SyncWorkFailed"))
		envelop(app, "first", `own: {apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourcePlacement, metadata: {name: own, namespace: `+app+`}}`)
		Eventually(conditionsOf(p)).Should(include("WorkSynchronized", "False", "WorkNotSynchronizedYet", "a kind that this hub does not place"))
		Expect(bindingGenerations(app)()).To(HaveEach(int64(1)))
		Expect(holders(configMap(app, "other"))()).To(Equal(allMembers))

		envelop(app, "second", quota)
		remove(hub, &placement.ResourceEnvelope{ObjectMeta: named(app, "first")})
		Eventually(holders(configMap(app, "other"))).Should(BeEmpty())
		awaitAvailable(p)
		Expect(uids(limits)()).To(Equal(before))
	})
})

var _ = Describe("A large selection", func() {
	It("arrives whole, also with an object that no Secret could hold", func() {
		app := newApp(0)
		noise := func(size int) []byte {
			data := make([]byte, size)
			must(rand.Read(data))
			return data
		}
		for i := range 30 {
			Expect(hub.Client.Create(ctx, &corev1.ConfigMap{ObjectMeta: named(app, fmt.Sprint("bulk-", i)), BinaryData: map[string][]byte{"noise": noise(200 << 10)}})).To(Succeed())
		}
		large := noise(1000 << 10)
		envelop(app, "large", fmt.Sprintf(`large: {apiVersion: v1, kind: ConfigMap, metadata: {name: large, namespace: %s}, binaryData: {noise: %q}}`,
			app, base64.StdEncoding.EncodeToString(large)))
		awaitAvailable(place(app, `policy: {placementType: PickFixed, clusterNames: [member-1]}`))
		Expect(sha256.Sum256(get(members[0], configMap(app, "large")).BinaryData["noise"])).To(Equal(sha256.Sum256(large)))
		Expect(strings.Count(must(kubectl(members[0], "get", "configmaps", "-n", app, "-o", "name")), "bulk-")).To(Equal(30))
	})
})
