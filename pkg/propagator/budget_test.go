package propagator_test

import (
	"encoding/json"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

// app is a Namespace, a ConfigMap of 1 KB and a Deployment.
func app(name, data, image string) []string {
	return []string{namespace(name), in(name, configMap("c", "a: "+strings.Repeat(data, 1024))), in(name, deployment("replicas: 0", "image: "+image))}
}

func configMaps(count int, data string) []string {
	var docs []string
	for i := range count {
		docs = append(docs, configMap(fmt.Sprintf("c%04d", i), data))
	}
	return docs
}

var _ = Describe("The number of requests", func() {
	DescribeTable("for an app is within the budget", func(s strategy) {
		// The first app pays for discovery and the watches.
		place("first", s, app("$NS-first", "x", "a")...).reaches(delivery.Available)
		requests := agent.watchRequests()
		b := place("p", s, app("$NS-app", "x", "a")...).reaches(delivery.Available).rests()
		Expect(len(requests())).To(BeNumerically("<=", 6), "%q", requests())

		for _, changed := range [][]string{app("$NS-app", "z", "a"), app("$NS-app", "z", "b")} {
			requests = agent.watchRequests()
			b.update(changed...).reaches(delivery.Available).rests()
			Expect(requests()).To(HaveLen(2))
		}

		before := b.report()
		requests = agent.watchRequests()
		agent.restart()
		Expect(b.report()).To(Equal(before))
		Expect(requests()).To(HaveEach(Or(HavePrefix("WATCH"), BeElementOf("GET /api", "GET /apis"), HaveSuffix("/secrets"))))
	}, Entry("by default", strategy{}), Entry("under ServerSideApply", serverSide), Entry("under IfNotDrifted", ifNotDrifted))

	It("for one change does not grow with the delivery, whose inventory spans Secrets", func() {
		docs := configMaps(450, "a: one")
		b := place("p", strategy{}, docs...).reaches(delivery.Available).rests()
		Expect(inventories()).To(HaveLen(2))
		requests := agent.watchRequests()
		docs[449] = configMap("c0449", "a: two")
		b.update(docs...).reaches(delivery.Available)
		agent.restart()
		Expect(writes(requests())).To(HaveLen(2))

		b.update(docs[:400]...).reaches(delivery.Available)
		Expect(inventories()).To(HaveLen(1))
		Expect(fetch(docs[449])).To(BeNil())
		agent.restart()
		b.update(docs[:399]...).reaches(delivery.Available)
		Expect(fetch(docs[399])).To(BeNil())
	})
})

var _ = Describe("A report", func() {
	It("stays within its budget, sorted and with exact totals", func() {
		var keys []string
		for i := range 30 {
			keys = append(keys, fmt.Sprintf("k%d: %s", i, strings.Repeat("x", 400)))
		}
		for _, doc := range configMaps(120, "a: one") {
			create("someone", doc)
		}
		// It is applied before the ConfigMaps, and sorts after them.
		account := object("v1", "ServiceAccount", "a", "")
		create("someone", account)
		r := place("p", ifNoDiff, append(configMaps(120, strings.Join(keys, ", ")), withMeta(account, "labels: {a: b}"))...).rests().report()
		Expect(r.Counts).To(Equal(placement.ObjectCounts{Failed: 121, Diffed: 121}))
		Expect(r.FailedPlacements[:2]).To(HaveExactElements(HaveField("Name", "c0000"), HaveField("Name", "c0001")))
		encoded, err := json.Marshal(r)
		Expect(err).NotTo(HaveOccurred())
		Expect(len(encoded)).To(BeNumerically("<=", 64<<10))
		Expect(r.DiffedPlacements[0].Name).To(Equal("c0000"))
		Expect(r.DiffedPlacements[0].ObservedDiffs).To(ContainElement(HaveField("Path", HaveSuffix("more path(s)"))))
	})
})
