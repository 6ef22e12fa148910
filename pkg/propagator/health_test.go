package propagator_test

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/propagator"
)

var _ = Describe("Health", func() {
	const (
		times    = `startTime: "2026-01-01T00:00:00Z", `
		complete = times + `completionTime: "2026-01-01T00:01:00Z", conditions: [{type: SuccessCriteriaMet, status: "True"}, {type: Complete, status: "True"}]`
		failed   = times + `conditions: [{type: FailureTarget, status: "True"}, {type: Failed, status: "True", reason: BackoffLimitExceeded}]`
	)
	expiring := job("ttlSecondsAfterFinished: 0")

	It("says why a Deployment is not available, beside an object that fails to apply", func() {
		b := place("p", strategy{}, deployment("replicas: 2", "image: a")).reaches(delivery.Applied).fails("ManifestNotAvailableYet", "0 of 2 replicas available")
		Expect(b.report().Message).To(Equal(expand("Deployment $NS/web: 0 of 2 replicas available")))
		r := b.update(deployment("replicas: 2", "image: a"), widget("w", "")).reaches(delivery.Failed).report()
		Expect(r.FailedPlacements).To(HaveExactElements(HaveField("Condition.Type", "Available"), HaveField("Condition.Type", "Applied")))
	})

	It("follows a Ready condition with no request", func() {
		w := widget("w", "")
		b := place("p", strategy{}, definition(), w).reaches(delivery.Available)
		Expect(b.report().Untrackable).To(BeTrue())
		requests := agent.watchRequests()
		patchStatus(w, `conditions: [{type: Ready, status: "False", reason: NoDisk}]`)
		b.reaches(delivery.Applied).fails("ManifestNotAvailableYet", "NoDisk")
		patchStatus(w, `conditions: [{type: Ready, status: "True"}]`)
		Expect(b.reaches(delivery.Available).report().Untrackable).To(BeFalse())
		Expect(requests()).To(BeEmpty())
	})

	It("follows a user's rule", func() {
		rule := func(available string) strategy {
			return strategy{HealthChecks: []placement.HealthCheck{{Kind: "Widget", Available: available, Message: `"the phase is " + object.status.phase`}}}
		}
		w := widget("w", "")
		b := place("p", rule(`object.status.phase == "Up"`), definition(), w).reaches(delivery.Applied)
		patchStatus(w, "phase: Down")
		b.fails("ManifestNotAvailableYet", "the phase is Down").rests()
		patchStatus(w, "phase: Up")
		b.reaches(delivery.Available).use(rule("object.status.phase ==")).fails("Failed", "does not compile")
	})

	It("mirrors statuses", func() {
		w := widget("w", "")
		b := agent.bind("p").edit(func(d *propagator.Delivery) { d.MirrorStatus, d.Manifests = true, manifests(definition(), w, one) }).reaches(delivery.Available)
		requests := agent.watchRequests()
		patchStatus(w, "phase: Up")
		Eventually(b.report).Should(HaveField("Statuses", HaveExactElements(
			HaveField("Kind", "CustomResourceDefinition"), HaveField("Status", MatchJSON(`{"phase": "Up"}`)))))
		before := b.rests().report()
		agent.restart()
		Expect(b.report()).To(Equal(before))
		Expect(writes(requests())).To(BeEmpty())
	})

	DescribeTable("of a finished Job outlasts the Job, which is not run again", func(status string, state delivery.State, message string) {
		b := place("p", strategy{}, expiring, web).reaches(delivery.Available)
		patchStatus(expiring, status)
		destroy(expiring)
		Eventually(b.report).Should(And(HaveField("State", state), HaveField("Untrackable", false), HaveField("Message", ContainSubstring(message))))
		agent.restart(func() { destroy(web) })
		Expect(fetch(expiring)).To(BeNil())
		Expect(fetch(web)).NotTo(BeNil())
		Eventually(b.report).Should(And(HaveField("State", state), HaveField("Untrackable", false), HaveField("Message", ContainSubstring(message))))
		b.rests().update(job("backoffLimit: 1"), web)
		Expect(fetch(expiring)).NotTo(BeNil())
	}, Entry("complete", complete, delivery.Available, ""), Entry("failed", failed, delivery.Applied, "BackoffLimitExceeded"))

	It("brings back a Job that was deleted while it ran, but not one that may have expired unseen", func() {
		b := place("p", strategy{}, expiring).reaches(delivery.Available)
		was := uid(expiring)
		destroy(expiring)
		Eventually(field(expiring, "metadata/uid")).ShouldNot(Or(BeNil(), Equal(was)))
		b.rests()
		agent.restart(func() { destroy(expiring) })
		Expect(fetch(expiring)).To(BeNil())
		Expect(b.report().Untrackable).To(BeTrue())
	})
})
