package api_test

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// exempt makes a policy pass over objects with the label exempt=true.
func exempt(policy string) {
	GinkgoHelper()
	binding := &admissionv1.ValidatingAdmissionPolicyBinding{}
	binding.Name = policy
	Expect(patch(binding, `spec: {matchResources: {objectSelector: {matchExpressions: [{key: exempt, operator: DoesNotExist}]}}}`)).To(Succeed())
}

var _ = DescribeTable("An invalid object from before the policies can be relabelled, repaired and deleted",
	func(k kinds, policy, name, spec, harmless, repair string) {
		exempt(policy)
		for kind := range k {
			o := k.object(kind, "v1beta1", spec)
			o.SetName(name)
			Expect(tryCreate(o.DeepCopy())).To(MatchError(ContainSubstring(policy)))
			store(o)

			Expect(patch(o, `metadata: {labels: {team: a}}`)).To(Succeed())
			Expect(hub.Client.Status().Patch(ctx, o, mergePatch(conditions("Any")))).To(Succeed())
			Expect(patch(o, "spec: {"+harmless+"}")).To(MatchError(ContainSubstring(policy)))
			Expect(patch(o.DeepCopy(), "spec: {"+repair+"}", client.DryRunAll)).To(Succeed())

			Expect(hub.Client.Delete(ctx, o)).To(Succeed())
			Expect(patch(o, "metadata: {finalizers: null}, spec: {"+harmless+"}")).To(Succeed())
			Expect(hub.Client.Get(ctx, client.ObjectKeyFromObject(o), o)).To(MatchError(ContainSubstring("not found")))
		}
	},
	Entry("with an invalid toleration and a long name", placements, "flotilla-placements", letters(64),
		tolerating(`{key: a}, {key: "b c"}, {key: a}`), `revisionHistoryLimit: 1`, tolerating(`{key: a}`)),
	Entry("with a nameless namespace to report in", placements.only("ClusterResourcePlacement"), "flotilla-placements", "nameless",
		accessible+selecting(namespaceKind), `revisionHistoryLimit: 1`, selecting(namespaceKind+", name: a")),
	Entry("with a forbidden path", overrides, "flotilla-overrides", "forbidden",
		patching(`{op: remove, path: /kind}`), patching(`{op: remove, path: /status}`), deleteRule),
	Entry("with an unusable identity and name", members, "flotilla-member-clusters", "a.b",
		`identity: {kind: Robot, name: a}`, `heartbeatPeriodSeconds: 5`, `identity: {kind: User}`),
)

// store creates an exempt object with a finalizer, and ends its exemption.
func store(o *unstructured.Unstructured) {
	GinkgoHelper()
	o.SetLabels(map[string]string{"exempt": "true"})
	o.SetFinalizers([]string{"example.com/hold"})
	Eventually(func() error { return hub.Client.Create(ctx, o) }, time.Minute, 50*time.Millisecond).Should(Succeed())
	Expect(patch(o, `metadata: {labels: null}`)).To(Succeed())
}
