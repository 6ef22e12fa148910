package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
)

// failingOver is a line for place: the first n members, with failover.
func failingOver(n int) string {
	return fmt.Sprintf(`policy: {placementType: PickN, numberOfClusters: %d, failover: {afterSeconds: 2},
		affinity: {clusterAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
			{weight: 20, preference: {labelSelector: {matchLabels: {env: staging}}}}, {weight: 10, preference: {labelSelector: {matchLabels: {env: canary}}}}]}}}`, n)
}

// addClaim gives an app a volume claim that no pod uses.
func addClaim(app string) *corev1.PersistentVolumeClaim {
	GinkgoHelper()
	apply(hub, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: %s},
		spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, app)
	return &corev1.PersistentVolumeClaim{ObjectMeta: named(app, "data")}
}

// claimsAreReady is part of a strategy: no volume is ever bound on these members.
const claimsAreReady = `applyStrategy: {healthChecks: [{group: "", kind: PersistentVolumeClaim, available: "true"}]}`

func awaitReachable(clusters ...string) {
	GinkgoHelper()
	for _, name := range clusters {
		Eventually(read(hub, memberCluster(name))).Should(HaveField("Status", haveCondition("Reachable", "True", "HeartbeatReceived")))
	}
}

var _ = Describe("Failover", func() {
	It("replaces a silent cluster or shares its replicas out, cleans it up but for claims, and fails back only on request", func() {
		app, divided, staged := newApp(1), newApp(6), newApp(1)
		claim := addClaim(app)
		p := awaitAvailable(place(app, failingOver(1), `strategy: {`+claimsAreReady+`}`))
		shared := awaitAvailable(place(divided, `policy: {failover: {afterSeconds: 2}, replicaScheduling: {type: Weighted}}`))
		external := placeInTeam(staged, externalStrategy, failingOver(1))
		stageBy(external, "")
		awaitSuccess(startRun(external, ""))
		useImage(staged, "web:unreleased")
		claimUID := get(members[0], claim).UID

		By("losing member-1 while nothing can start on its replacement")
		uncordon := cordon(members[1])
		revive := stop("member-1-agent")
		Eventually(conditionsOf(p)).Should(include("FailedOver", "True", "ClustersFailedOver", "member-1 (Silent)"))
		Eventually(events(app)).Should(ContainElement(HavePrefix("Warning ClustersFailedOver")))
		Eventually(running(app)).Should(Equal([]int{1, 1, -1}))
		Eventually(running(divided)).Should(Equal([]int{2, 3, 3}))
		Eventually(imageTags(staged)).Should(Equal([]string{"1", "1", ""}))
		Expect(get(hub, binding(p, "member-1")).Spec.Removal).To(BeEmpty())
		Expect(get(hub, binding(shared, "member-1")).Spec.Replicas.Runs()).To(BeTrue())
		uncordon()
		awaitAvailable(p)

		By("its return")
		revive()
		Eventually(running(app)).Should(Equal([]int{-1, 1, -1}))
		Eventually(running(staged)).Should(Equal([]int{-1, 1, -1}))
		Eventually(running(divided)).Should(Equal([]int{0, 3, 3}))
		Expect(get(hub, binding(shared, "member-1")).Spec.Automatic()).To(BeTrue())
		Eventually(exists(hub, binding(p, "member-1"))).Should(BeFalse())
		awaitReachable("member-1")
		Consistently(func() ([][]int, error) { return [][]int{must(running(app)()), must(running(divided)())}, nil }).Should(Equal([][]int{{-1, 1, -1}, {0, 3, 3}}))
		Expect(holders(claim)()).To(ContainElement("member-1"))

		By("rebalancing")
		uncordon = cordon(members[0])
		patch(hub, p, `{"spec":{"rebalance":"1"}}`)
		Eventually(running(app)).Should(Equal([]int{1, 1, -1}))
		Expect(get(hub, binding(p, "member-2")).Spec.Removal).To(BeEmpty())
		uncordon()
		patch(hub, shared, `{"spec":{"rebalance":"1"}}`)
		Eventually(running(app)).Should(Equal([]int{1, -1, -1}))
		Eventually(running(divided)).Should(Equal([]int{2, 2, 2}))
		Expect(get(members[0], claim).UID).To(Equal(claimUID))
		Eventually(statusOf(shared)).Should(And(HaveField("Failovers", BeEmpty()), HaveField("Summary.Reason", "")))
	})

	It("moves nothing while most members are silent, nor when they come back one by one", func() {
		app := newApp(1)
		p := awaitAvailable(place(app, failingOver(1)))
		patch(hub, p, `{"spec":{"policy":{"failover":{"afterSeconds":20}}}}`)
		first, second := stop("member-1-agent"), stop("member-2-agent")
		Eventually(conditionsOf(p)).Should(include("FailedOver", "False", "TooManyMembersSilent", "member-1"))
		patch(hub, p, `{"spec":{"policy":{"failover":{"afterSeconds":1}}}}`)
		Consistently(picks(p), "4s").Should(ConsistOf("member-1"))
		patch(hub, p, `{"spec":{"policy":{"failover":{"afterSeconds":3600}}}}`)
		second()
		first()
		awaitReachable("member-1", "member-2")
		Expect(picks(awaitAvailable(p))()).To(ConsistOf("member-1"))
	})

	It("leaves a cluster on which the workload is unavailable, but none for a bad revision", func() {
		app := newApp(1)
		p := awaitAvailable(place(app, failingOver(2), `strategy: {rollingUpdate: {maxUnavailable: 1}}`))
		useImage(app, "web:broken")
		Eventually(imageTags(app)).Should(Equal([]string{"broken", "1", ""}))
		Consistently(statusOf(p), "4s").Should(HaveField("Failovers", BeEmpty()))
		useImage(app, "web:1")
		awaitIndex(p, "2")

		cordon(members[1])
		Expect(members[1].Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(app))).To(Succeed())
		Eventually(running(app)).Should(Equal([]int{1, -1, 1}))
		Expect(statusOf(awaitAvailable(p))()).To(HaveField("Failovers", ConsistOf(
			placement.ClusterFailover{ClusterName: "member-2", Cause: placement.CauseUnavailable, ResourceIndex: "2"})))

		By("not going back to it when the next one fails")
		cordon(members[2])
		Expect(members[2].Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(app))).To(Succeed())
		Eventually(conditionsOf(p)).Should(include("FailedOver", "False", "NoReplacement", "member-3 (Unavailable)"))
		Expect(running(app)()).To(Equal([]int{1, -1, 1}))
	})
})
