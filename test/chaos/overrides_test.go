package chaos

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

func laggingOverrides() {
	It("never releases an object without its override", func() {
		regional, agent := newApp("regional"), replicas[0]
		regional.objects = regional.objects[:2]
		establish(regional)
		override := func(value string) {
			GinkgoHelper()
			Expect(apply(hub, `{kind: ResourceOverride, metadata: {name: settings, namespace: regional}, spec: {
				resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}],
				policy: {overrideRules: [{clusterSelector: {clusterSelectorTerms: [{labelSelector: {}}]}, jsonPatchOverrides: [{op: add, path: /data/mirror, value: %s}]}]}}}`, value)).To(Succeed())
		}
		var requests traffic.Requests
		since := func() traffic.Requests {
			requests = append(requests, agent.toHub.Take()...)
			return requests
		}
		orders := func() traffic.Requests {
			return since().Writes().Where(func(r traffic.Request) bool { return r.Name == "crp.regional" })
		}
		// Each member is to get one order, which must then be the final one.
		waitsFor := func(heal func()) {
			GinkgoHelper()
			Consistently(orders, time.Second).Should(BeEmpty())
			heal()
			settle()
			Expect(orders()).To(HaveLen(len(members)))
			requests = nil
		}

		By("holding the event of a new override back")
		agent.toHub.Take()
		heal := inject(agent.toHub, rig.Fault{Match: func(r traffic.Request) bool { return isWatch(r) && r.Resource == "resourceoverrides" }, Hang: true})
		override("first")
		Expect(regional.put("ConfigMap", "settings")).To(Succeed())
		Eventually(since).Should(ContainElement(And(HaveField("Verb", "create"), HaveField("Resource", "clusterresourcesnapshots"))))
		waitsFor(heal)

		By("restarting the hub agent, whose first list of overrides waits")
		agent.stop()
		override("second")
		heal = inject(agent.toHub, rig.Fault{Match: reading("resourceoverrides"), Hang: true})
		agent.start()
		Eventually(agent.toHub.Open).Should(ContainElement(Satisfy(reading("resourceoverrides"))))
		waitsFor(heal)
	})
}
