package api_test

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	rbacVersion   = "rbac.authorization.k8s.io/v1"
	trustedUser   = "backup"
	trustedGroup  = "restorers"
	everything    = `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`
	writeAnything = `{apiGroups: ["*"], resources: ["*"], verbs: [get, list, create, update, patch, delete]}`
)

func objectOf(format string, args ...any) *unstructured.Unstructured {
	GinkgoHelper()
	return &unstructured.Unstructured{Object: parse(fmt.Sprintf(format, args...))}
}

func create(o *unstructured.Unstructured) *unstructured.Unstructured {
	GinkgoHelper()
	Expect(hub.Client.Create(ctx, o)).To(Succeed())
	return o
}

func as(user string, groups ...string) client.Client {
	GinkgoHelper()
	config := rest.CopyConfig(hub.Admin)
	config.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: groups}
	c, err := client.New(config, client.Options{Scheme: hub.Client.Scheme(), Mapper: hub.Client.RESTMapper()})
	Expect(err).NotTo(HaveOccurred())
	return c
}

// bind gives a user a ClusterRole in a namespace or, without one, everywhere.
func bind(user, namespace, role string) {
	GinkgoHelper()
	kind := "RoleBinding"
	if namespace == "" {
		kind = "ClusterRoleBinding"
	}
	create(objectOf(`apiVersion: %s, kind: %s, metadata: {generateName: test-, namespace: %q}, roleRef: {kind: ClusterRole, name: %s}, subjects: [{kind: User, name: %q}]`,
		rbacVersion, kind, namespace, role, user))
}

// grant returns once the rules, and all that was bound before them, are in force.
func grant(user, namespace string, rules ...string) {
	GinkgoHelper()
	name := "test-" + rand.String(10)
	rules = append(rules, `{apiGroups: [example.com], resources: [`+name+`], verbs: [probe]}`)
	create(objectOf(`apiVersion: %s, kind: ClusterRole, metadata: {name: %s}, rules: [%s]`, rbacVersion, name, strings.Join(rules, ", ")))
	bind(user, namespace, name)
	awaitRight(user, fmt.Sprintf(`namespace: %q, verb: probe, group: example.com, resource: %s`, namespace, name))
}

func awaitRight(user, attributes string) {
	GinkgoHelper()
	Eventually(func() any {
		return create(objectOf(`apiVersion: authorization.k8s.io/v1, kind: SubjectAccessReview, spec: {user: %q, resourceAttributes: {%s}}`, user, attributes)).Object["status"]
	}, time.Minute, 10*time.Millisecond).Should(HaveKeyWithValue("allowed", true))
}

// expectGuard tells a policy's refusal from RBAC's.
func expectGuard(err error, want string) {
	GinkgoHelper()
	if want == accepted {
		Expect(err).NotTo(HaveOccurred())
		return
	}
	Expect(err).To(MatchError(And(ContainSubstring("ValidatingAdmissionPolicy"), ContainSubstring(want))))
	Expect(err).To(MatchError(apierrors.IsForbidden, "IsForbidden"))
}

func relabel(c client.Client, o *unstructured.Unstructured) error {
	return c.Patch(ctx, o.DeepCopy(), mergePatch(`metadata: {labels: {touched: "yes"}}`), client.DryRunAll)
}

var _ = Describe("The guard policies", Ordered, ContinueOnFailure, func() {
	const operator, reserved = "system:serviceaccount:kube-system:some-operator", "ask a cluster admin"
	var wide client.Client
	namespace := func(name, labels string) *unstructured.Unstructured {
		return objectOf(`apiVersion: v1, kind: Namespace, metadata: {name: %s, labels: {%s}}`, name, labels)
	}
	configMap := func(namespace string) *unstructured.Unstructured {
		return objectOf(`apiVersion: v1, kind: ConfigMap, metadata: {generateName: test-, namespace: %s}`, namespace)
	}

	BeforeAll(func() {
		const marked = `kubernetes-fleet.io/is-fleet-resource: "true"`
		create(namespace("fleet-member-guarded", marked))
		create(namespace("kube-marked", marked))
		for _, user := range []string{operator, trustedUser, "restorer"} {
			grant(user, "", writeAnything)
		}
		grant("cloud-admin", "", everything)
		wide = as(operator)
	})

	DescribeTable("keep an account with wide rights from the contents of reserved namespaces", func(namespace, want string) {
		expectGuard(wide.Create(ctx, configMap(namespace), client.DryRunAll), want)
		secret := create(objectOf(`apiVersion: v1, kind: Secret, metadata: {generateName: test-, namespace: %s}`, namespace))
		expectGuard(relabel(wide, secret), want)
		expectGuard(wide.Delete(ctx, secret, client.DryRunAll), want)
	},
		Entry("a member's", "fleet-member-guarded", reserved),
		Entry("that of the payloads", "fleet-payloads", reserved),
		Entry("but not kube-system", "kube-system", accepted),
		Entry("nor any other that has the label", "kube-marked", accepted),
	)

	It("reserve the names of namespaces, and their labels", func() {
		expectGuard(wide.Create(ctx, namespace("fleet-member-squatted", ""), client.DryRunAll), reserved)
		expectGuard(wide.Create(ctx, objectOf(`apiVersion: v1, kind: Namespace, metadata: {generateName: fleet-}`), client.DryRunAll), reserved)
		expectGuard(wide.Create(ctx, namespace("fleetwood", ""), client.DryRunAll), accepted)
		expectGuard(relabel(wide, namespace("kube-system", "")), accepted)
		for _, name := range []string{"fleet-member-guarded", "fleet-payloads", "fleet-system"} {
			expectGuard(relabel(wide, namespace(name, "")), reserved)
			expectGuard(wide.Status().Patch(ctx, namespace(name, ""), mergePatch(`metadata: {labels: null}`), client.DryRunAll), reserved)
			expectGuard(wide.Delete(ctx, namespace(name, ""), client.DryRunAll), reserved)
		}
	})

	It("reserve the fleet's CustomResourceDefinitions, and no others", func() {
		const definition = `apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %s}`
		for _, name := range []string{"clusterbindings.flotilla.dev", "memberclusters.cluster.kubernetes-fleet.io", "resourceplacements.placement.kubernetes-fleet.io"} {
			expectGuard(relabel(wide, objectOf(definition, name)), reserved)
			expectGuard(wide.Delete(ctx, objectOf(definition, name), client.DryRunAll), reserved)
		}
		expectGuard(wide.Create(ctx, objectOf(definition+`, spec: {group: example.com, scope: Cluster, names: {kind: Thing, plural: things},
			versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}`, "things.example.com"), client.DryRunAll), accepted)
	})

	It("keep snapshots for the hub agent", func() {
		snapshots := kinds{
			"ClusterResourceSnapshot": `spec: {}`, "ResourceSnapshot": `spec: {}`,
			"ClusterSchedulingPolicySnapshot": `spec: {policyHash: YQ==}`, "SchedulingPolicySnapshot": `spec: {policyHash: YQ==}`,
		}
		snapshots.each("", func(o *unstructured.Unstructured) {
			expectGuard(wide.Create(ctx, o, client.DryRunAll), reserved)
			Expect(as(hub.AgentUser).Create(ctx, o)).To(Succeed())
			expectGuard(relabel(wide, o), reserved)
			expectGuard(wide.Delete(ctx, o, client.DryRunAll), reserved)
		})
	})

	DescribeTable("keep a status for the hub agent", func(k kinds, want string) {
		k.each("", func(o *unstructured.Unstructured) {
			create(o)
			expectGuard(wide.Status().Patch(ctx, o, mergePatch(conditions("Any")), client.DryRunAll), want)
			Expect(as(hub.AgentUser).Status().Patch(ctx, o, mergePatch(conditions("Any")), client.DryRunAll)).To(Succeed())
		})
	},
		Entry("a member's", members, reserved),
		Entry("an override's", overrides, reserved),
		Entry("a run's", runs, reserved),
		Entry("an eviction's", evictions, reserved),
		Entry("but not an approval's, which people write", approvals, accepted),
	)

	It("trust any cluster admin, and those in the chart's values", func() {
		for _, c := range []client.Client{as("cloud-admin"), as(trustedUser), as("restorer", trustedGroup)} {
			Expect(c.Create(ctx, configMap("fleet-payloads"), client.DryRunAll)).To(Succeed())
		}
		expectGuard(as("restorer").Create(ctx, configMap("fleet-payloads"), client.DryRunAll), reserved)
	})

	It("all fail closed", func() {
		var policies admissionv1.ValidatingAdmissionPolicyList
		Expect(hub.Client.List(ctx, &policies)).To(Succeed())
		Expect(policies.Items).To(HaveEach(HaveField("Spec.FailurePolicy", HaveValue(Equal(admissionv1.Fail)))))
	})
})
