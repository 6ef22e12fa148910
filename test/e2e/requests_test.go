package e2e

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

var _ = Describe("Requests", func() {
	It("stay within the budget to place and to edit, and stop at rest and across restarts", func() {
		quiet()
		app := newApp(0)
		onHub, onMember := must(hub.Mark()), must(members[0].Mark())
		p := awaitAvailable(place(app, allAtOnce))
		Eventually(events(app)).Should(HaveLen(1))

		// Seven writes for the placement and two for each cluster: 17, or 3.4 a pair, with five members.
		// A slow machine adds one status and one report for each member that takes over a second.
		const perPlacement, perCluster, whenSlow = 7, 2, 1 + 3
		placing := must(hubWritesAbout(onHub, app)())
		AddReportEntry("hub writes to place", placing.Counts().String())
		Expect(len(placing)).To(BeNumerically("<=", perPlacement+perCluster*len(members)+whenSlow), "%v", placing.Counts())
		Expect(placing.Where(func(r traffic.Request) bool { return r.Resource == "clusterbindings" && r.Subresource == "" })).To(HaveLen(len(members)))
		Expect(placing.Where(func(r traffic.Request) bool { return r.Code >= 300 })).To(BeEmpty())
		requests := memberRequests(onMember, app)
		Expect(len(requests)).To(BeNumerically("<=", 9), "%v", requests)

		By("editing one object")
		onHub, onMember = must(hub.Mark()), must(members[0].Mark())
		setGreeting(app, "edited")
		awaitIndex(p, "1")
		editing := must(hubWritesAbout(onHub, app)())
		Expect(len(editing)).To(BeNumerically("<=", 5+perCluster*len(members)+whenSlow), "%v", editing.Counts())
		requests = memberRequests(onMember, app)
		Expect(len(requests)).To(BeNumerically("<=", 2), "%v", requests)

		By("resting, and restarting every agent")
		Eventually(events(app)).Should(HaveLen(2))
		onHub, onMember = must(hub.Mark()), must(members[0].Mark())
		stop("hub-agent")()
		stop("member-1-agent")()
		// Both are back at work once they have placed something else.
		other := unique("other")
		Expect(hub.Client.Create(ctx, namespace(other))).To(Succeed())
		awaitAvailable(place(other))
		Consistently(func() (traffic.Requests, error) {
			writes, err := hubWritesAbout(onHub, app)()
			return writes.Where(func(r traffic.Request) bool { return r.Resource != "secrets" }), err
		}).Should(BeEmpty())
		Expect(memberRequests(onMember, app).Writes().Where(func(r traffic.Request) bool { return r.Resource != "secrets" })).To(BeEmpty())

		onHub, onMember = must(hub.Mark()), must(members[0].Mark())
		Consistently(func() (traffic.Requests, error) {
			writes, err := hubWrites(onHub)()
			// A MemberCluster shows the time of a heartbeat now and then; chunks of earlier specs may still be collected.
			return writes.Where(func(r traffic.Request) bool { return r.Resource != "memberclusters" && r.Verb != "delete" }), err
		}, "5s").Should(BeEmpty())
		Expect(must(onMember.RequestsBy(members[0].AgentUser)).Writes()).To(BeEmpty())
	})

	It("are none for what nothing selects and for a status that churns, and few to scale and to delete", func() {
		quiet()
		app, elsewhere := newApp(3), unique("unselected")
		p := awaitAvailable(place(app, allAtOnce, `policy: {replicaScheduling: {type: Weighted}}`))
		awaitReplicas(p, 3)
		Eventually(events(app)).Should(HaveLen(1))
		onHub, onMember := must(hub.Mark()), must(members[0].Mark())
		Expect(hub.Client.Create(ctx, namespace(elsewhere))).To(Succeed())
		for i := range 20 {
			Expect(hub.Client.Create(ctx, &corev1.Secret{ObjectMeta: named(elsewhere, fmt.Sprint("secret-", i))})).To(Succeed())
			churn := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Churning","status":"True","message":"%d"}]}}`, i)
			Expect(members[0].Client.Status().Patch(ctx, webDeployment(app), client.RawPatch(types.StrategicMergePatchType, churn))).To(Succeed())
		}
		Consistently(hubWritesAbout(onHub, app)).Should(BeEmpty())
		Expect(must(onHub.RequestsBy(hub.AgentUser)).Where(func(r traffic.Request) bool { return r.Namespace == elsewhere })).To(BeEmpty())
		Expect(memberRequests(onMember, app)).To(BeEmpty())

		By("scaling")
		scaleTo(app, 6)
		awaitReplicas(p, 6)
		ofBindings := func(r traffic.Request) bool { return r.Resource == "clusterbindings" && r.Subresource == "" }
		Expect(must(hubWritesAbout(onHub, app)()).Where(ofBindings)).To(HaveLen(len(members)))
		Expect(memberRequests(onMember, app).Writes().Where(func(r traffic.Request) bool { return r.Resource != "secrets" })).To(HaveLen(1))

		By("deleting")
		onHub, onMember = must(hub.Mark()), must(members[0].Mark())
		remove(hub, p)
		quiet()
		deleting := must(hubWritesAbout(onHub, app)())
		Expect(deleting.Where(ofBindings)).To(HaveLen(2 * len(members)))
		// Besides those: two snapshots, an event and the finalizers, and a few reports from each member.
		Expect(len(deleting)).To(BeNumerically("<=", 4+(2+4)*len(members)), "%v", deleting.Counts())
		Expect(len(memberRequests(onMember, app).Writes())).To(BeNumerically("<=", 6), "%v", memberRequests(onMember, app).Writes())
	})
})
