package propagator_test

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/propagator"
)

// statefulSet has no controller on the test's member, so its status is the test's to write.
func statefulSet(name, spec string) string {
	return object("apps/v1", "StatefulSet", name, `spec: {selector: {matchLabels: {app: db}},
		template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}, `+spec+`}`)
}

func shareOf(doc string, count int32) delivery.Share {
	return delivery.Share{WorkloadID: placement.WorkloadID(manifests(doc)[0].ID), Count: count, Target: count}
}

func (b *binding) divide(how placement.ReplicaSchedulingType, shares ...delivery.Share) *binding {
	return b.edit(func(d *propagator.Delivery) { d.Replicas = &delivery.Division{Type: how, Shares: shares} })
}

func placeDivided(s strategy, docs []string, shares ...delivery.Share) *binding {
	return agent.bind("p").edit(func(d *propagator.Delivery) {
		d.Strategy, d.Manifests, d.Replicas = &s, manifests(docs...), &delivery.Division{Type: placement.Weighted, Shares: shares}
	})
}

// counts waits for the report's counts, each as name:desired/created/ready.
func (b *binding) counts(want ...string) *binding {
	GinkgoHelper()
	Eventually(func() (got []string) {
		for _, c := range b.report().Replicas {
			got = append(got, fmt.Sprintf("%s:%d/%d/%d", c.Name, c.Desired, c.Created, c.Ready))
		}
		return got
	}).Should(Equal(want))
	return b
}

func scaleAs(manager, doc string, replicas int) {
	GinkgoHelper()
	Expect(member.Client.SubResource("scale").Patch(ctx, decode(doc), patchOf(fmt.Sprintf("{spec: {replicas: %d}}", replicas)), client.FieldOwner(manager))).To(Succeed())
}

var _ = Describe("A share of the replicas", func() {
	db, cache := statefulSet("db", "replicas: 9"), statefulSet("cache", "")

	It("takes the place of the manifest's count, at one write for each workload that changes", func() {
		b := agent.bind("p").edit(func(d *propagator.Delivery) {
			d.Manifests = manifests(db, cache, configMap("c", ""))
			d.Manifests[1].Envelope = &placement.EnvelopeIdentifier{Name: "e", Namespace: ns}
			d.Replicas = &delivery.Division{Type: placement.Weighted, Shares: []delivery.Share{shareOf(db, 3), shareOf(cache, 0), shareOf(statefulSet("unlisted", ""), 1)}}
		}).counts("cache:0/0/0", "db:3/0/0")

		requests := agent.watchRequests()
		b.divide(placement.Weighted, shareOf(db, 4), shareOf(cache, 0)).counts("cache:0/0/0", "db:4/0/0").rests()
		agent.restart()
		Expect(writes(requests())).To(HaveExactElements(HaveSuffix("/statefulsets/db"), ContainSubstring("/flotilla-inventory-")))

		scaleAs("someone", db, 7)
		Eventually(field(db, "spec/replicas")).Should(BeEquivalentTo(4))
		b.divide(placement.Duplicated, shareOf(db, 4)).counts("db:9/0/0")

		requests = agent.watchRequests()
		b.edit(func(d *propagator.Delivery) { d.Replicas = nil }).counts().rests()
		Expect(requests()).To(HaveExactElements(ContainSubstring("/flotilla-inventory-")))
	})

	It("is what drift and differences are measured from", func() {
		b := placeDivided(ifNotDrifted, []string{db}, shareOf(db, 3))
		scaleAs("someone", db, 9)
		b.fails(placement.ReasonFoundDrifts).counts("db:9/0/0")
		fromShare := HaveExactElements(placement.FieldDiff{Path: "/spec/replicas", ValueInHub: "3", ValueInMember: "9"})
		Expect(b.report().DriftedPlacements[0].ObservedDrifts).To(fromShare)

		b.use(strategy{Type: placement.ReportDiff}).reaches(delivery.DiffReported).counts("db:9/0/0")
		Expect(b.report().DiffedPlacements[0].ObservedDiffs).To(fromShare)
		Expect(b.divide(placement.Weighted, shareOf(db, 9)).report().DiffedPlacements).To(BeEmpty())
	})

	It("yields to an autoscaler, except to start what a share of zero has stopped", func() {
		create("someone", object("autoscaling/v2", "HorizontalPodAutoscaler", "db", "spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db}}"))
		b := placeDivided(strategy{}, []string{db}, shareOf(db, 0)).counts("db:0/0/0")
		b.divide(placement.Weighted, shareOf(db, 2)).counts("db:2/0/0")
		for i, scaled := range []int{6, 0} {
			scaleAs("autoscaler", db, scaled)
			b.divide(placement.Weighted, shareOf(db, int32(3+i))).counts(fmt.Sprintf("db:%d/0/0", scaled))
			Expect(value(db, "spec/replicas")).To(BeEquivalentTo(scaled))
		}
	})

	It("is counted from the watch, and never too high", func() {
		b := placeDivided(strategy{}, []string{db}, shareOf(db, 3))
		requests := agent.watchRequests()
		patchStatus(db, "observedGeneration: 1, replicas: 2, readyReplicas: 2")
		b.counts("db:3/2/0")
		patchStatus(db, "replicas: 3") // the health stays the same
		b.counts("db:3/3/0")
		patchStatus(db, "readyReplicas: 3, availableReplicas: 3")
		b.counts("db:3/3/3")
		Expect(requests()).To(BeEmpty())

		b.divide(placement.Weighted, shareOf(db, 2)).counts("db:2/3/0")
		patchStatus(db, "observedGeneration: 2")
		b.counts("db:2/3/2")
		patch("someone", db, "{metadata: {finalizers: [example.com/slow]}}")
		destroy(db)
		patchStatus(db, "observedGeneration: 3")
		b.counts("db:2/3/0")
	})

	It("is not met by someone else's workload", func() {
		create("someone", db)
		patchStatus(db, "observedGeneration: 1, replicas: 9, readyReplicas: 9, availableReplicas: 9")
		placeDivided(strategy{WhenToTakeOver: placement.TakeOverNever}, []string{db}, shareOf(db, 3)).fails(placement.ReasonNotTakenOver).counts("db:0/0/0")
	})

	DescribeTable("of a custom kind follows its scale's paths", func(statusFields string, steps ...string) {
		schema := "{type: object, properties: {spec: " + anySchema + ", status: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {" + statusFields + "}}}}"
		create("someone", definition(strings.Replace(version("v1", true, schema), "status: {}",
			"status: {}, scale: {specReplicasPath: .spec.pool.size, statusReplicasPath: .status.size}", 1)))
		w := widget("w", "pool: {size: 9}")
		share := shareOf(w, 3)
		share.ScalePaths = delivery.ScalePaths{SpecPath: ".spec.pool.size", StatusPath: ".status.size"}
		b := placeDivided(strategy{}, []string{w}, share).counts("w:3/0/0")
		Expect(value(w, "spec")).To(Equal(map[string]any{"pool": map[string]any{"size": int64(3)}}))
		for ; len(steps) > 0; steps = steps[2:] {
			patchStatus(w, steps[0])
			b.counts(steps[1])
		}
	},
		Entry("and its health, if it has no gauge", "",
			"size: 2", "w:3/2/2", `conditions: [{type: Ready, status: "False"}]`, "w:3/2/0", `conditions: [{type: Ready, status: "True"}]`, "w:3/2/2"),
		Entry("and the gauge that it declares, also while that is left out", "readyReplicas: {type: integer}",
			"size: 3", "w:3/3/0", "readyReplicas: 1", "w:3/3/1"),
	)
})
