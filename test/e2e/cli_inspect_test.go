package e2e

import (
	"encoding/json"
	"regexp"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/types"
	corev1 "k8s.io/api/core/v1"

	"flotilla.dev/flotilla/pkg/cli/progress"
)

// cliText matches text that has each of the lines. In a line, a space stands for any number of them, and … for anything.
func cliText(lines ...string) types.GomegaMatcher {
	var each []types.GomegaMatcher
	for _, line := range lines {
		each = append(each, MatchRegexp(strings.NewReplacer(" ", `\s+`, "…", ".*").Replace(regexp.QuoteMeta(line))))
	}
	return And(each...)
}

func cliPrints(code int, lines ...string) types.GomegaMatcher {
	return And(HaveField("Code", code), HaveField("Stdout", cliText(lines...)))
}

func cliFails(code int, lines ...string) types.GomegaMatcher {
	return And(HaveField("Code", code), HaveField("Stderr", cliText(lines...)))
}

func cliOmits(text string) types.GomegaMatcher {
	return HaveField("Stdout", Not(ContainSubstring(text)))
}

// cliAgain is cli for Eventually.
func cliAgain(args ...string) func() cliResult { return func() cliResult { return cli(args...) } }

// cliUser returns the flag for acting as a new user, who has these rules in a namespace or, with none, everywhere.
func cliUser(namespace string, rules ...string) string {
	GinkgoHelper()
	user, scope := unique("user"), map[bool]string{true: "Cluster"}[namespace == ""]
	apply(hub, `
{apiVersion: rbac.authorization.k8s.io/v1, kind: %[1]sRole, metadata: {name: %[2]s, namespace: %[3]q}, rules: [%[4]s]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: %[1]sRoleBinding, metadata: {name: %[2]s, namespace: %[3]q},
 roleRef: {kind: %[1]sRole, name: %[2]s}, subjects: [{kind: User, name: %[2]s}]}`, scope, user, namespace, strings.Join(rules, ", "))
	return "--as=" + user
}

func cliSetImage(app, image string) {
	GinkgoHelper()
	patch(hub, webDeployment(app), `{"spec":{"template":{"spec":{"containers":[{"name":"web","image":%q}]}}}}`, image)
}

var _ = Describe("kubectl fleet, to look,", func() {
	It("names what is stuck, why, and what to do", func() {
		app := newApp(1)
		awaitAvailable(place(app))
		typo := unique("typo")
		place(typo)
		idle := newApp(0)
		place(idle, `policy: {placementType: PickN, numberOfClusters: 0}`)
		watch, seen := cliCommand("status", app, "--watch"), gbytes.NewBuffer()
		watch.Stdout = seen
		Expect(watch.Start()).To(Succeed())
		DeferCleanup(func() { _, _ = watch.Process.Kill(), watch.Wait() })
		Eventually(seen).Should(gbytes.Say("Ready: 3/3 clusters ready"))
		cliSetImage(app, "web:broken")
		Eventually(seen).Should(gbytes.Say("1 unavailable, 2 waiting"))

		Expect(cli("status", app)).To(And(cliOmits("\x1b"), cliPrints(0,
			"Unavailable: 0/3 clusters ready",
			"CAUSE member-1 Unavailable 1 Deployment "+app+"/web: … member-2 Waiting 0 → 1 maxUnavailable (1) is used up by member-1",
			"kubectl fleet rollout undo "+app)))
		Eventually(cliAgain("status")).Should(cliPrints(0, "Clusters: 3 ready", typo+" Incomplete … Nothing on the hub matches… "+app+" Unavailable 0/3 … member-1: Deployment… "+idle+" Ready 0/0"))
		Expect(cli("explain", app)).To(cliPrints(0, "member-3 Picked", "The rollout waits for: … member-1 Unavailable"))

		var report progress.Report
		Expect(json.Unmarshal([]byte(cli("status", app, "-o", "json").Stdout), &report)).To(Succeed())
		Expect(report.Clusters).To(HaveExactElements(HaveField("FailedPlacements", HaveLen(1)), HaveField("Awaits", "1"), HaveField("Revision", "0")))
	})

	It("explains picks plugin by plugin, with neighbors", func() {
		first, app := newApp(0), newApp(0)
		other := place(first, `policy: {placementType: PickFixed, clusterNames: [member-1, nowhere]}`)
		patch(hub, other, `{"metadata":{"labels":{"name":%q}}}`, first)
		Eventually(picks(other)).Should(ConsistOf("member-1"))
		awaitAvailable(place(app, `policy: {placementType: PickN, numberOfClusters: 1, affinity: {
			placementAntiAffinity: {labelSelector: {matchLabels: {name: `+first+`}}},
			clusterAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 20, preference: {labelSelector: {matchLabels: {env: prod}}}}]}}}`))

		Expect(cli("explain", app)).To(cliPrints(0, "member-3 Picked 0 20 PreferredAffinity +20… member-2 Outranked 0 0 … member-1 Refused PlacementAntiAffinity: …"+first))
		Expect(cli("explain", app, "--cluster", "member-1")).To(cliPrints(0, "member-1: Refused", "Taints Filter passes", "PlacementAntiAffinity Filter refuses"))
		Expect(cli("explain", first)).To(cliPrints(0, "member-2 Refused it is not in clusterNames", "nowhere Refused no MemberCluster has this name"))
		Expect(cli("explain", first, "--cluster", "member-2", "-o", "yaml")).To(cliPrints(0, "outcome: Refused"))
	})

	It("renders and finds objects, and keeps their secrets", func() {
		app := newApp(0)
		apply(hub, `
{apiVersion: v1, kind: Secret, metadata: {name: login, namespace: %[1]s}, data: {password: b2xk}}
---
{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceEnvelope, metadata: {name: wrapped, namespace: %[1]s},
 data: {a.yaml: {apiVersion: v1, kind: ConfigMap, metadata: {name: inner, namespace: %[1]s}}}}
---
{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceOverride, metadata: {name: greet, namespace: %[1]s}, spec: {
 resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}],
 policy: {overrideRules: [{clusterSelector: {clusterSelectorTerms: []}, jsonPatchOverrides: [{op: replace, path: /data/greeting, value: "hi ${MEMBER-CLUSTER-NAME}"}]}]}}}`, app)
		p := awaitAvailable(place(app, allAtOnce, `policy: {placementType: PickFixed, clusterNames: [member-1, member-2]}`))

		Expect(cli("render", app, "--cluster", "member-2")).To(And(cliPrints(0, "greeting: hi member-2", "name: inner", "password: (hidden)"), cliOmits("b2xk")))
		Expect(cli("render", app, "--cluster", "member-3", "-o", "json")).To(And(cliPrints(0, `"hi member-3"`), cliFails(0, "has been given nothing")))
		Expect(cli("render", app, "--cluster", "member-2", "--show-secrets")).To(cliPrints(0, "password: b2xk"))
		reader := cliUser("", `{apiGroups: [placement.kubernetes-fleet.io, cluster.kubernetes-fleet.io, flotilla.dev], resources: ["*"], verbs: [get]}`,
			`{apiGroups: [""], resources: [secrets], verbs: [get], resourceNames: [`+cliChunks(app)+`]}`)
		Eventually(cliAgain("render", app, "--cluster", "member-2", "--show-secrets", reader)).Should(And(cliPrints(0, "password: (hidden)"), cliFails(0, "login stays hidden")))

		patch(hub, &corev1.Secret{ObjectMeta: named(app, "login")}, `{"data":{"password":"bmV3"}}`)
		remove(hub, webDeployment(app))
		Expect(cli("rollout", "status", app)).To(cliPrints(0))
		Expect(cli("rollout", "diff", app, "--from", "0")).To(And(cliPrints(0, "+ password: (hidden, changed)", "Deployment "+app+"/web removed"), cliOmits("bmV3")))
		Expect(cli("rollout", "diff", app, "--from", "0", "--show-secrets")).To(cliPrints(0, "- password: b2xk + password: bmV3"))

		Expect(cli("owner", "cm/settings", "-n", app)).To(cliPrints(0, "ClusterResourcePlacement "+p.GetName()+" member-1, member-2"))
		Expect(cli("owner", "ConfigMap/inner")).To(cliPrints(0, "ConfigMap "+app+"/inner ClusterResourcePlacement "+app+" wrapped member-1"))
		Expect(cli("owner", "deployments.apps/web", "-n", app)).To(cliFails(1, "no placement carries Deployment "+app+"/web"))
		Expect(cli("owner", "widget/web")).To(cliFails(1, `no kind "widget"`))

		patch(hub, configMap(app, "settings"), `{"data":{"title":"\u001b]0;x\u0007\u009b"}}`)
		for _, format := range []string{"json", "yaml"} {
			Expect(cli("render", app, "--cluster", "member-1", "--revision", "hub", "-o", format)).To(And(cliPrints(0, "]0;x"), cliOmits("\x1b"), cliOmits("\u009b")))
		}
	})

	It("serves a tenant from the placement's own status", func() {
		app := newApp(0)
		awaitAvailable(placeAs(crp(app), `resourceSelectors: [{group: "", version: v1, kind: Namespace, name: `+app+`, selectionScope: NamespaceOnly}]`))
		awaitAvailable(placeAs(rp(app, "web"), `resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}]`,
			`strategy: {rollingUpdate: {maxUnavailable: 100%}, applyStrategy: {whenToApply: IfNotDrifted}}`))
		tenant := cliUser(app, `{apiGroups: [placement.kubernetes-fleet.io], resources: [resourceplacements], verbs: [get, list]}`)

		Eventually(cliAgain("status", "-n", app, tenant)).Should(And(cliPrints(0, app+"/web Ready 3/3"), cliOmits("Clusters:")))
		Expect(cli("status", tenant)).To(cliFails(1, "forbidden", "add -n"))
		Expect(cli("explain", "web", "-n", app, tenant)).To(cliFails(1, `cannot list resource "memberclusters"`))
		Expect(cli("diff", "web", "-n", app, tenant)).To(cliPrints(0, "No differences are reported by 3 clusters."))
		setGreeting(app, "new")
		Expect(cli("rollout", "status", "web", "-n", app, tenant)).To(And(cliPrints(0, "rolled out: revision 1"), cliFails(0, "cannot be checked")))

		for _, m := range members[1:] {
			patch(m, configMap(app, "settings"), `{"data":{"greeting":"\u001b[2Jgotcha"}}`)
		}
		Eventually(cliAgain("diff", "web", "-n", app, tenant)).Should(And(cliOmits("\x1b"),
			cliPrints(1, "ConfigMap "+app+"/settings drifted on member-2, member-3", "/data/greeting new …gotcha")))
		Expect(cli("status", "web", "-n", app, tenant)).To(cliPrints(0, "member-2 Failed", "kubectl fleet diff web -n "+app))

		By("suggesting what a mistake meant")
		Expect(cli("status", "web")).To(cliFails(1, "no ClusterResourcePlacement web", "`web -n "+app+"`"))
		Expect(cli("diff", "wbe", "-n", app)).To(cliFails(2, "did you mean `web -n "+app+"`"))
		Expect(cli("__complete", "status", "-n", app, "")).To(cliPrints(0, "web"))
	})

	It("says what is wrong with a command line", func() {
		Expect(cli("version")).To(cliPrints(0, "kubectl-fleet dev, commit"))
		Expect(cli("orphans", "--help")).To(And(cliPrints(0, "--left The cluster has left"), cliOmits("true|false")))
		Expect(cli("place", "--plan", "--all-clusters", "--count", "1")).To(cliFails(2, "none of the others can be"))
		Expect(cli("join", "East_1", "--print")).To(cliFails(1, "cannot name a cluster"))
		Expect(cliWithInput(planConfigMap("one", "c", "", ""), "plan", "-f", "-", "-n", "other")).To(cliFails(2, "would not apply it with -n other"))
		Expect(cli("explain")).To(cliFails(1, "PLACEMENT is missing"))
		Expect(cli("rollout", "stauts")).To(cliFails(1, `unknown command "stauts"`))
		Expect(cli("status", "-o", "wide")).To(cliFails(1, "use json or yaml"))
		Expect(cli("status", "--hub-cluster-context", "nowhere")).To(cliFails(1, `context "nowhere" does not exist`))
		Expect(cli("status", "--kubeconfig", members[0].Kubeconfig)).To(cliFails(1, "not a hub"))
	})
})

// cliChunks lists the Secrets that hold member-2's content.
func cliChunks(app string) string {
	var names []string
	for _, chunk := range get(hub, binding(crp(app), "member-2")).Spec.Content.Chunks {
		names = append(names, chunk.Name)
	}
	return strings.Join(names, ", ")
}
