package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/status"
	"flotilla.dev/flotilla/test/rig"
)

// newSharedApp is newApp with the Namespace already on the members, so that no removal has to wait for its end.
func newSharedApp(replicas int) string {
	GinkgoHelper()
	app := newApp(replicas)
	for _, m := range members {
		Expect(m.Client.Create(ctx, namespace(app))).To(Succeed())
	}
	return app
}

// placeSettings places an app's ConfigMap with a ResourcePlacement of the app's name, or the whole app with a ClusterResourcePlacement.
func placeSettings(app string, namespaced bool, spec ...string) placement.Placement {
	GinkgoHelper()
	if !namespaced {
		return place(app, spec...)
	}
	return placeAs(rp(app, app), append(spec, `resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}]`)...)
}

// awaitOn waits until the present generation is available on these members, and has left the others.
func awaitOn(p placement.Placement, app string, names ...string) {
	GinkgoHelper()
	awaitAvailable(p)
	Eventually(picks(p)).Should(Equal(names))
	Eventually(holders(configMap(app, "settings"))).Should(Equal(names))
	Eventually(statusOf(p)).Should(HaveField("Summary.Vacating", BeZero()))
}

// applyBeside applies an object in a placement's scope, given the name of its namespaced kind.
func applyBeside(p placement.Placement, kind, name, spec string) {
	GinkgoHelper()
	if p.GetNamespace() == "" {
		kind = "Cluster" + kind
	}
	apply(hub, `{apiVersion: placement.kubernetes-fleet.io/v1beta1, kind: %s, metadata: {name: %s, namespace: %q}, spec: {%s}}`, kind, name, p.GetNamespace(), spec)
}

func limitEvictions(p placement.Placement, limit string) {
	GinkgoHelper()
	applyBeside(p, "ResourcePlacementDisruptionBudget", p.GetName(), limit)
}

var _ = Describe("A placement moves", func() {
	It("by an admin's property, and onto a tainted cluster only once it tolerates that", func() {
		for i, cost := range []string{"3", "1", "2"} {
			apply(members[i], `{apiVersion: v1, kind: ConfigMap, metadata: {name: flotilla-properties, namespace: %s}, data: {cost: %q}}`, rig.Namespace, cost)
			DeferCleanup(remove, members[i], configMap(rig.Namespace, "flotilla-properties"))
		}
		taintCluster("member-2")
		for _, name := range allMembers {
			Eventually(read(hub, memberCluster(name))).Should(HaveField("Status.Properties", HaveKey("cost")))
		}
		app := newSharedApp(0)
		p := place(app, `policy: {placementType: PickN, numberOfClusters: 1, affinity: {clusterAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
			{weight: 20, preference: {propertySorter: {name: cost, sortOrder: Ascending}}}]}}}`)
		awaitOn(p, app, "member-3")
		patch(hub, p, `{"spec":{"policy":{"tolerations":[{"key":"closed","operator":"Exists"}]}}}`)
		awaitOn(p, app, "member-2")
	})

	It("to a cluster that the placement it avoids has given up", func() {
		first := awaitAvailable(place(newApp(0)))
		patch(hub, first, `{"metadata":{"labels":{"avoided":%q}}}`, first.GetName())
		second := place(newApp(0), `policy: {affinity: {placementAntiAffinity: {labelSelector: {matchLabels: {avoided: `+first.GetName()+`}}}}}`)
		Eventually(statusOf(second)).Should(HaveField("Summary.Reason", "NoClusterPicked"))
		place(first.GetName(), requiring(`{labelSelector: {matchLabels: {region: east}}}`))
		awaitOn(second, second.GetName(), "member-2")
	})

	It("only once its new cluster is ready, and not at all after a revert", func() {
		app := newSharedApp(1)
		on := func(name string) placement.Placement {
			return place(app, `policy: {placementType: PickFixed, clusterNames: [`+name+`]}`, `strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}`)
		}
		awaitOverride(overrideImage(app, clustersWith("env: canary"), "web:broken"), "NoObjectMatched")
		p := awaitAvailable(on("member-1"))
		first := get(members[0], webDeployment(app)).UID

		on("member-2")
		Eventually(statusOf(p)).Should(And(HaveField("Summary.Reason", "ResourceNotAvailableYet"), HaveField("Summary.Vacating", int32(1))))
		Expect(imageTags(app)()).To(Equal([]string{"1", "broken", ""}))
		awaitOn(on("member-1"), app, "member-1")
		Expect(get(members[0], webDeployment(app)).UID).To(Equal(first))
	})

	DescribeTable("off a cluster that is tainted and evicted at once, while its budget lasts", func(namespaced bool) {
		app := newSharedApp(0)
		p := placeSettings(app, namespaced, `policy: {placementType: PickN, numberOfClusters: 2}`)
		awaitOn(p, app, "member-2", "member-3")
		verdict := func(status metav1.ConditionStatus, words string) OmegaMatcher {
			return HaveField("Conditions", ContainElement(And(HaveField("Type", "Executed"), HaveField("Status", status), HaveField("Message", ContainSubstring(words)))))
		}
		limitEvictions(p, `maxUnavailable: 1`)
		taintCluster("member-3")
		Expect(evictFrom(p, "member-3")).To(verdict("True", "2 of 2"))
		awaitOn(p, app, "member-1", "member-2")

		By("counting a cluster that found no replacement")
		taintCluster("member-1")
		Expect(evictFrom(p, "member-1")).To(verdict("True", "2 of 2"))
		awaitOn(p, app, "member-2")
		Expect(evictFrom(p, "member-2")).To(verdict("False", "1 of 2"))
	}, Entry("in the cluster's scope", false), Entry("in a namespace", true))
})

var _ = Describe("A failing placement", func() {
	It("spends its budget once however fast its passes come, and more as soon as that is raised", func() {
		app := newApp(1)
		p := awaitAvailable(place(app, `strategy: {rollingUpdate: {maxUnavailable: 1}}`))
		useImage(app, "web:broken")
		poke := 0
		Eventually(func() ([]string, error) {
			for range 10 {
				poke++
				patch(hub, p, `{"metadata":{"annotations":{"poke":"%d"}}}`, poke)
			}
			return imageTags(app)()
		}).WithPolling(time.Millisecond).Should(ContainElement("broken"))
		Eventually(statusOn(p, "member-1")).Should(haveCondition("Available", "False", "NotAllWorkAreAvailable"))
		Expect(bindingGenerations(app)()).To(Equal([]int64{2, 1, 1}))
		Expect(resourceSnapshots(p)()).To(HaveLen(2))

		patch(hub, p, `{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":2}}}}`)
		Eventually(statusOn(p, "member-3")).Should(haveCondition("RolloutStarted", "False", "RolloutNotStartedYet", "maxUnavailable (2) is used up by member-1, member-2"))
		Eventually(imageTags(app)).Should(Equal([]string{"broken", "broken", "1"}))
	})

	It("shows no old failure of a silent cluster, keeps it while scaling up, and ships the fix with no budget at all", func() {
		app := newApp(0)
		envelop(app, "sealed", configMapEntry(app, "carried", `"not a key": a`))
		p := place(app, `policy: {placementType: PickN, numberOfClusters: 1}`, `strategy: {rollingUpdate: {maxUnavailable: 0}}`)
		Eventually(statusOn(p, "member-3")).Should(HaveField("FailedPlacements", ConsistOf(And(
			HaveField("Name", "carried"), HaveField("Envelope", &placement.EnvelopeIdentifier{Name: "sealed", Namespace: app, Type: "ResourceEnvelope"}),
		))))
		bound := get(hub, binding(p, "member-3")).UID

		start := stop("member-3-agent")
		Eventually(statusOn(p, "member-3")).Should(And(haveCondition("Applied", "Unknown", "ClusterSilent"), HaveField("FailedPlacements", BeEmpty())))
		patch(hub, p, `{"spec":{"policy":{"numberOfClusters":2}}}`)
		Eventually(picks(p)).Should(ConsistOf("member-2", "member-3"))
		awaitOverride(overrideSettings(app, replacing("/data/greeting", "overridden")), "OverrideApplied")
		envelop(app, "sealed", configMapEntry(app, "carried", "key: a"))
		start()
		awaitIndex(p, "1")
		Expect(holders(configMap(app, "carried"))()).To(ConsistOf("member-2", "member-3"))
		Expect(greetings(app)()).To(Equal([]string{"", "overridden", "overridden"}))
		Expect(get(hub, binding(p, "member-3")).UID).To(Equal(bound))
	})

	It("has a status that the hub can store when 200 clusters each report 100 failures", func() {
		p := placeAs(crp(unique("large")), `resourceSelectors: [{group: "", version: v1, kind: Namespace, name: absent}]`, `policy: {placementType: PickN, numberOfClusters: 0}`)
		Eventually(conditionsOf(p)).ShouldNot(BeEmpty())
		report := &delivery.Report{State: delivery.Failed, Message: strings.Repeat("x", 1024), Counts: placement.ObjectCounts{Failed: 100}}
		for i := range 100 {
			report.FailedPlacements = append(report.FailedPlacements, placement.FailedResource{
				Version: "v1", Kind: "ConfigMap", Name: fmt.Sprint("object-", i),
				Condition: metav1.Condition{Type: "Applied", Status: "False", Reason: "ManifestApplyFailed", Message: report.Message, LastTransitionTime: metav1.Now()},
			})
		}
		in := status.Input{
			Kind: "ClusterResourcePlacement", Generation: 1, Now: time.Now(), Previous: &placement.PlacementStatus{}, Wanted: 200,
			Scheduled: metav1.Condition{Status: "True", Reason: placement.ReasonPolicyFulfilled},
		}
		for i := range in.Wanted {
			in.Clusters = append(in.Clusters, status.Cluster{Name: fmt.Sprintf("cluster-%03d", i), Report: report})
		}
		computed := status.Compute(in).PlacementStatus
		Expect(hub.Client.Status().Patch(ctx, p, merging(`{"status":%s}`, must(json.Marshal(computed))))).To(Succeed())
		Expect(p.GetStatus().Summary).To(And(HaveField("Failed", int32(200)), HaveField("Objects.Failed", int32(200*100)), HaveField("Truncated", true)))
		Expect(p.GetStatus().PlacementStatuses[0].FailedPlacements).NotTo(BeEmpty())
	})
})
