package propagator_test

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

func ignoring(s strategy, kind string, paths ...string) strategy {
	s.IgnoreFields = []placement.IgnoredFields{{Kind: kind, Paths: paths}}
	return s
}

var _ = Describe("Replicas", func() {
	scaler := object("autoscaling/v2", "HorizontalPodAutoscaler", "web", "spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}")
	scale := func(replicas int) {
		GinkgoHelper()
		Expect(member.Client.SubResource("scale").Patch(ctx, decode(web), patchOf(fmt.Sprintf("{spec: {replicas: %d}}", replicas)),
			client.WithSubResourceBody(decode(object("autoscaling/v1", "Scale", "web", ""))), client.FieldOwner("autoscaler"))).To(Succeed())
	}

	DescribeTable("are left to an autoscaler", func(s strategy) {
		b := place("p", s, deployment("replicas: 2", "image: a"), scaler).reaches(delivery.Applied)
		// The agent learns of the autoscaler from a watch.
		Eventually(func() string { return string(inventories()[0].Data["inventory.json"]) }).Should(ContainSubstring(`"autoscaled"`))
		b.update(deployment("replicas: 3", "image: b"), scaler).reaches(delivery.Applied)
		Expect(value(web, "spec/replicas")).To(BeEquivalentTo(2))
		scale(7)
		b.update(deployment("replicas: 2", "image: c"), scaler).reaches(delivery.Applied)
		Expect(value(web, container+"image")).To(Equal("c"))
		Expect(value(web, "spec/replicas")).To(BeEquivalentTo(7))

		requests := agent.watchRequests()
		scale(4)
		b.fails("ManifestNotAvailableYet", "0 of 4 replicas")
		agent.restart()
		Expect(writes(requests())).To(BeEmpty())
	}, Entry("by default", strategy{}), Entry("without force", serverSide), Entry("without drift", ifNotDrifted))

	It("are left to the member's own autoscaler, and come back when it goes", func() {
		create("someone", scaler)
		b := place("p", strategy{}, web).reaches(delivery.Available)
		scale(1)
		b.fails("ManifestNotAvailableYet", "0 of 1 replicas")
		destroy(scaler)
		Eventually(field(web, "spec/replicas")).Should(BeEquivalentTo(0))
		scale(1)
		Eventually(field(web, "spec/replicas")).Should(BeEquivalentTo(0))
	})
})

var _ = Describe("Fields that others own", func() {
	hooks := func(bundle, timeout string) string {
		return global("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "$NS", `webhooks: [{name: a.example.com, sideEffects: None,
			admissionReviewVersions: [v1], timeoutSeconds: `+timeout+`, clientConfig: {service: {namespace: $NS, name: none}, caBundle: "`+bundle+`"},
			rules: [{apiGroups: [none.example.com], apiVersions: [v1], resources: [nothings], operations: [CREATE]}]}]`)
	}
	injected, issued := strings.Repeat("QUJD", 50), strings.Repeat("REVG", 50)
	const bundle = "webhooks/0/clientConfig/caBundle"

	DescribeTable("include an injected CA bundle", func(placeholder string) {
		b := place("p", ignoring(serverSide, "ValidatingWebhookConfiguration", "/webhooks/*/rules"), hooks(placeholder, "5")).reaches(delivery.Available)
		patch("injector", hooks("", "5"), `[{op: add, path: /`+bundle+`, value: `+injected+`}, {op: add, path: /webhooks/0/rules/0/operations/-, value: UPDATE}]`)
		b.update(hooks(placeholder, "6")).reaches(delivery.Available)
		Expect(value(hooks("", "5"), "webhooks/0/timeoutSeconds")).To(BeEquivalentTo(6))
		Expect(value(hooks("", "5"), bundle)).To(Equal(injected))
		Expect(value(hooks("", "5"), "webhooks/0/rules/0/operations")).To(HaveLen(2))
	}, Entry("over an empty one", ""), Entry("over a placeholder", "Cg=="))

	It("do not include a CA bundle that the hub issues", func() {
		place("p", strategy{}, hooks(injected, "5")).update(hooks(issued, "5")).reaches(delivery.Available)
		Expect(value(hooks("", "5"), bundle)).To(Equal(issued))
		patch("kubectl-edit", hooks("", "5"), `[{op: replace, path: /`+bundle+`, value: `+injected+`}]`)
		Eventually(field(hooks("", "5"), bundle)).Should(Equal(issued))
	})

	It("are set at creation, and then left alone", func() {
		s := ignoring(strategy{WhenToApply: placement.ApplyIfNotDrifted, ComparisonOption: placement.FullComparison}, "ConfigMap", "/data/a", "/data/b", "/data/c")
		b := place("p", s, configMap("c", "a: one, b: one, c: one, d: one")).reaches(delivery.Available)
		patch("someone", one, "{data: {a: theirs, b: null}}")
		b.update(configMap("c", "a: two, b: two, c: two, d: two")).reaches(delivery.Available).rests()
		Expect(value(one, "data")).To(Equal(map[string]any{"a": "theirs", "c": "one", "d": "two"}))
		b.use(strategy{}).reaches(delivery.Available)
		Expect(value(one, "data")).To(HaveEach("two"))
	})

	It("never include our marks, or the object's name", func() {
		create("someone", withMeta(two, "labels: {a: theirs}, annotations: {a: theirs}"))
		place("p", ignoring(strategy{}, "ConfigMap", "/metadata"), withMeta(one, "labels: {a: one}")).reaches(delivery.Available).rests()
		Expect(placedBy(one)).To(Equal("p"))
		Expect(fetch(one).GetLabels()).To(And(HaveKeyWithValue("a", "theirs"), HaveKey(placement.PlacedByHubLabel)))
		Expect(value(one, "data/a")).To(Equal("one"))
	})

	It("survive inside a list that is replaced whole", func() {
		w := func(host string) string { return widget("w", "routes: [{host: "+host+", weight: 1}]") }
		b := place("p", ignoring(strategy{}, "Widget", "/spec/routes/*/weight"), definition(), w("a")).reaches(delivery.Available)
		patch("canary", w("a"), "[{op: replace, path: /spec/routes/0/weight, value: 50}]")
		b.update(definition(), w("b")).reaches(delivery.Available)
		Expect(value(w("a"), "spec/routes/0")).To(Equal(map[string]any{"host": "b", "weight": int64(50)}))
	})
})

var _ = Describe("An edit war", func() {
	It("slows the repairs of that object, names the other manager, and ends when the field is ceded", func() {
		other := configMap("other", "a: one")
		b := place("p", strategy{}, one, other).reaches(delivery.Available)
		for range 10 {
			patch("tuner", one, "{data: {a: tuned}}")
			Eventually(field(one, "data/a")).Should(Equal("one"))
		}
		b.fails("EditWar", `"tuner"`)
		requests := agent.watchRequests()
		patch("tuner", one, "{data: {a: tuned}}")
		patch("someone", other, "{data: {a: edited}}")
		Eventually(field(other, "data/a")).Should(Equal("one"))
		Expect(requests()).NotTo(ContainElement(HaveSuffix("/configmaps/c")))
		Eventually(field(one, "data/a")).Should(Equal("one"))
		b.use(ignoring(strategy{}, "ConfigMap", "/data/a")).reaches(delivery.Available).rests()
	})
})
