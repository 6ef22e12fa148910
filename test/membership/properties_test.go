package membership

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/properties"
	"flotilla.dev/flotilla/test/rig"
)

func property(name string) func() (string, error) {
	return func() (string, error) {
		s, err := status(actual.Name)()
		return s.Properties[name].Value, err
	}
}

var _ = Describe("Properties", func() {
	It("count every resource, less what unfinished pods on nodes request", func() {
		amounts := func(cpu, gpu string) corev1.ResourceList {
			return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), "example.com/gpu": resource.MustParse(gpu)}
		}
		available := func() (string, error) {
			s, err := status(actual.Name)()
			return fmt.Sprint(s.ResourceUsage.Available.Cpu(), s.ResourceUsage.Available.Name("example.com/gpu", resource.DecimalSI)), err
		}
		Expect(actual.Client.Create(ctx, &corev1.Node{
			ObjectMeta: named("", "big"), Status: corev1.NodeStatus{Capacity: amounts("10", "4"), Allocatable: amounts("8", "4")},
		})).To(Succeed())
		pod := func(name, node string) *corev1.Pod {
			asks := amounts("1500m", "1")
			p := &corev1.Pod{ObjectMeta: named(corev1.NamespaceDefault, name), Spec: corev1.PodSpec{
				NodeName:   node,
				Containers: []corev1.Container{{Name: "c", Image: "app", Resources: corev1.ResourceRequirements{Requests: asks, Limits: asks}}},
			}}
			Expect(actual.Client.Create(ctx, p)).To(Succeed())
			return p
		}
		pod("unscheduled", "")
		pod("running", "big")
		finishing := pod("finishing", "big")
		Eventually(available).Should(Equal("5 2"))
		finishing.Status.Phase = corev1.PodSucceeded
		Expect(actual.Client.Status().Update(ctx, finishing)).To(Succeed())
		Eventually(available).Should(Equal("6500m 3"))

		Expect(property(cluster.NodeCountProperty)()).To(Equal("1"))
		Expect(property(cluster.VersionProperty)()).To(HavePrefix("v1."))
		s := must(status(actual.Name)())
		Expect(s.ResourceUsage.Capacity.Cpu().String()).To(Equal("10"))
		Expect(s.Agent().Conditions).To(include(cluster.ConditionHealthy, "True", "InternalMemberClusterHealthy"))
	})

	It("include an admin's own, and name the bad ones", func() {
		custom := &corev1.ConfigMap{
			ObjectMeta: named(rig.Namespace, properties.ConfigMapName),
			Data:       map[string]string{"example.com_tier": "gold", "k8s.io_k8s-version": "v9"},
		}
		Expect(actual.Client.Create(ctx, custom)).To(Succeed())
		Eventually(property("example.com/tier")).Should(Equal("gold"))
		Expect(property(cluster.VersionProperty)()).To(HavePrefix("v1."))
		Expect(conditions(actual.Name)()).To(include(cluster.ConditionPropertiesCollected, "False", "Degraded", "k8s.io_k8s-version"))

		Expect(actual.Client.Delete(ctx, custom)).To(Succeed())
		Eventually(property("example.com/tier")).Should(BeEmpty())
		Expect(conditions(actual.Name)()).To(include(cluster.ConditionPropertiesCollected, "True", "PropertiesCollected"))
	})

	It("list the namespaces that are not terminating", func() {
		namespace := &corev1.Namespace{ObjectMeta: named("", "local")}
		namespace.Finalizers = []string{"example.com/hold"}
		Expect(actual.Client.Create(ctx, namespace)).To(Succeed())
		Eventually(status(actual.Name)).Should(HaveField("Namespaces", HaveKeyWithValue("local", "")))
		Expect(conditions(actual.Name)()).To(include(cluster.ConditionNamespacesCollected, "True", "Succeeded"))
		Expect(actual.Client.Delete(ctx, namespace)).To(Succeed())
		Eventually(status(actual.Name)).Should(HaveField("Namespaces", Not(HaveKey("local"))))
	})

	Context("without the right to read them", func() {
		reported := delivery.Observation{
			Properties: map[string]delivery.PropertyValue{cluster.NodeCountProperty: "7", "tier": "gold"},
			Resources:  map[corev1.ResourceName]delivery.Amounts{"cpu": {Capacity: "1", Allocatable: "1", Available: "1"}},
			Namespaces: map[string]delivery.PlacementName{"shop": ""},
		}
		observe := func(ctx SpecContext, confined bool) func() delivery.Observation {
			nobody := rest.CopyConfig(actual.Admin)
			nobody.Impersonate.UserName = "nobody"
			collector := must(properties.Start(ctx, nobody, properties.Options{
				Namespace: rig.Namespace, Confined: confined, PlacedBy: func(*corev1.Namespace) string { return "" }, Changed: func() {},
			}))
			return func() delivery.Observation { return collector.Observe(ctx, reported) }
		}
		failWith := func(words string) OmegaMatcher {
			return And(Not(BeNil()), HaveField("OK", false), HaveField("Message", ContainSubstring(words)))
		}

		It("keep their last values", func(ctx SpecContext) {
			Eventually(observe(ctx, false)).Should(And(
				HaveField("PropertyCollection", failWith("nodes is forbidden")),
				HaveField("NamespaceCollection", failWith("namespaces is forbidden")),
				HaveField("Properties", And(HaveKeyWithValue("tier", BeEquivalentTo("gold")), HaveKeyWithValue(cluster.NodeCountProperty, BeEquivalentTo("7")))),
				HaveField("Resources", reported.Resources),
				HaveField("Namespaces", BeEmpty())))
		})

		It("are what a confined agent can see, and why not the rest", func(ctx SpecContext) {
			Eventually(observe(ctx, true)).Should(And(
				HaveField("Health.OK", true),
				HaveField("PropertyCollection", failWith("confined")),
				HaveField("NamespaceCollection", failWith("confined")),
				HaveField("Properties", And(HaveKey(cluster.VersionProperty), Not(HaveKey(cluster.NodeCountProperty)))),
				HaveField("Resources", BeEmpty())))
		})
	})
})
