package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

var _ = Describe("A policy snapshot's status", func() {
	var app string
	var p placement.Placement
	var snapshot *placement.ClusterSchedulingPolicySnapshot
	var statusWrites func() (traffic.Requests, error)

	BeforeEach(func() {
		app = newApp(0)
		p = awaitAvailable(place(app, allAtOnce, `policy: {affinity: {clusterAffinity: {requiredDuringSchedulingIgnoredDuringExecution:
			{clusterSelectorTerms: [{labelSelector: {matchLabels: {region: east}}}]}}}}`))
		snapshot = get(hub, &placement.ClusterSchedulingPolicySnapshot{ObjectMeta: named("", app+"-0")})
		mark := must(hub.Mark())
		statusWrites = func() (traffic.Requests, error) {
			writes, err := hubWritesAbout(mark, app)()
			return writes.Where(func(r traffic.Request) bool {
				return r.Resource == "clusterschedulingpolicysnapshots" && r.Subresource == "status"
			}), err
		}
	})

	decision := func(cluster string, selected bool) any {
		return And(HaveField("ClusterName", cluster), HaveField("Selected", selected))
	}

	It("has the decisions, and follows them", func() {
		Expect(snapshot.Status.TargetClusters).To(HaveExactElements(decision("member-1", true), decision("member-3", true), decision("member-2", false)))
		Expect(snapshot.Status).To(haveCondition("Scheduled", "True", "SchedulingPolicyFulfilled", "2"))
		Expect(snapshot.Status.ObservedCRPGeneration).To(BeEquivalentTo(1))

		patch(hub, memberCluster("member-2"), `{"metadata":{"labels":{"region":"east"}}}`)
		DeferCleanup(func() { patch(hub, memberCluster("member-2"), `{"metadata":{"labels":{"region":"west"}}}`) })
		Eventually(read(hub, snapshot)).Should(HaveField("Status.TargetClusters", ContainElement(decision("member-2", true))))
		Eventually(statusOf(p)).Should(HaveField("Summary.Progress", "3/3"))
		Expect(statusWrites()).To(HaveLen(1))
	})

	It("is written when only the placement's generation moves, so that nothing waits for it", func() {
		patch(hub, p, `{"spec":{"resourceSelectors":[{"group":"","version":"v1","kind":"Namespace","labelSelector":{"matchLabels":{"kubernetes.io/metadata.name":%q}}}]}}`, app)
		awaitAvailable(p)
		after := get(hub, snapshot.DeepCopy())
		Expect(after.Status.ObservedCRPGeneration).To(BeEquivalentTo(2))
		Expect(after.Annotations).To(HaveKeyWithValue(placement.GenerationAnnotation, "2"))
		Expect(after.Status.TargetClusters).To(Equal(snapshot.Status.TargetClusters))
		Expect(statusWrites()).To(HaveLen(1))
		Expect(policySnapshots(p)()).To(HaveLen(1))
		Expect(resourceSnapshots(p)()).To(HaveLen(1))
	})

	It("is not written for anything else", func() {
		setGreeting(app, "edited")
		patch(hub, p, `{"metadata":{"labels":{"team":"blue"}}}`)
		patch(hub, memberCluster("member-1"), `{"metadata":{"labels":{"note":"any"}}}`)
		DeferCleanup(func() { patch(hub, memberCluster("member-1"), `{"metadata":{"labels":{"note":null}}}`) })
		awaitIndex(p, "1")
		Consistently(statusWrites).Should(BeEmpty())
	})
})

var _ = Describe("Resource snapshots", func() {
	It("are kept up to the limit, and their content is collected after them", func() {
		app := newApp(0)
		p := awaitAvailable(place(app, allAtOnce, `revisionHistoryLimit: 2`))
		first := chunksOf(p, "0")
		for i, greeting := range []string{"second", "third", "second"} {
			setGreeting(app, greeting)
			awaitIndex(p, fmt.Sprint(i+1))
		}
		Eventually(resourceSnapshots(p)).Should(ConsistOf(app+"-2-snapshot", app+"-3-snapshot latest"))
		Eventually(func() (left int) {
			for _, chunk := range first {
				if must(exists(hub, chunk)()) {
					left++
				}
			}
			return left
		}).Should(BeNumerically("<", len(first)))
		for _, chunk := range append(chunksOf(p, "2"), chunksOf(p, "3")...) {
			Expect(exists(hub, chunk)()).To(BeTrue())
		}
	})

	It("outlive the limit while a cluster needs them, and can be lost without harm", func() {
		app := newApp(0)
		p := awaitAvailable(place(app, `revisionHistoryLimit: 1`, `strategy: {rollingUpdate: {maxUnavailable: 0}}`))
		before := must(uids(configMap(app, "settings"))())
		for i := 1; i <= 2; i++ {
			setGreeting(app, fmt.Sprint("edit ", i))
			Eventually(statusOf(p)).Should(HaveField("ObservedResourceIndex", fmt.Sprint(i)))
		}
		Eventually(resourceSnapshots(p)).Should(ConsistOf(app+"-0-snapshot", app+"-2-snapshot latest"))

		start := stop("hub-agent")
		for _, chunk := range chunksOf(p, "2") {
			remove(hub, chunk)
		}
		Expect(hub.Client.DeleteAllOf(ctx, &placement.ClusterResourceSnapshot{}, client.MatchingLabels{placement.ParentLabel: app})).To(Succeed())
		start()
		patch(hub, p, `{"spec":{"strategy":{"rollingUpdate":{"maxUnavailable":3}}}}`)
		awaitAvailable(p)
		Expect(greetings(app)()).To(Equal(everywhere("edit 2")))
		Expect(uids(configMap(app, "settings"))()).To(Equal(before))
	})

	It("get their content back when a chunk is deleted", func() {
		app := newApp(0)
		p := awaitAvailable(place(app))
		start := stop("member-2-agent")
		chunks := chunksOf(p, "0")
		for _, chunk := range chunks {
			Expect(hub.Client.Delete(ctx, chunk)).To(Succeed())
		}
		remove(members[1], configMap(app, "settings"))
		start()
		Eventually(greetings(app)).Should(Equal(everywhere("hello")))
	})
})
