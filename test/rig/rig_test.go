package rig_test

import (
	"context"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

func TestRig(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(time.Minute)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	RunSpecs(t, "Rig")
}

var hub, open, confined *rig.Cluster

var _ = BeforeSuite(func() {
	fleet, err := rig.StartFleet(rig.Options{
		Members: 2, Nodes: 2, NoAgents: true, Audit: true,
		ValuesByMember: map[string]rig.Values{"member-2": {"confineToNamespaces": []string{"a", "b"}}},
	})
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(fleet.Close)
	hub, open, confined = fleet.Hub, fleet.Members[0], fleet.Members[1]
})

// can asks whether config's user may do "verb resource[.group][/subresource] [namespace]".
func can(ctx context.Context, config *rest.Config, action string) bool {
	GinkgoHelper()
	words := append(strings.Fields(action), "")
	asked := authorizationv1.ResourceAttributes{Verb: words[0], Namespace: words[2]}
	asked.Resource, asked.Subresource, _ = strings.Cut(words[1], "/")
	asked.Resource, asked.Group, _ = strings.Cut(asked.Resource, ".")
	review, err := kubernetes.NewForConfigOrDie(config).AuthorizationV1().SelfSubjectAccessReviews().Create(ctx,
		&authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &asked}},
		metav1.CreateOptions{})
	Expect(err).NotTo(HaveOccurred())
	return review.Status.Allowed
}

var _ = Describe("the charts' RBAC", func() {
	DescribeTable("for the hub agent",
		func(ctx SpecContext, action string, want bool) { Expect(can(ctx, hub.Agent, action)).To(Equal(want)) },
		EntryDescription("%s: %t"),
		Entry(nil, "watch widgets.example.com", true),
		Entry(nil, "patch deployments.apps/status app", true),
		Entry(nil, "patch deployments.apps app", false),
		Entry(nil, "update clusterresourceplacements.placement.kubernetes-fleet.io/status", true),
		Entry(nil, "delete clusterresourceplacements.placement.kubernetes-fleet.io", false),
		Entry(nil, "create memberclusters.cluster.kubernetes-fleet.io", false),
		Entry(nil, "create clusterbindings.flotilla.dev fleet-member-a", true),
		Entry(nil, "create secrets fleet-system", true),
		Entry(nil, "delete secrets fleet-system", false),
		Entry(nil, "delete secrets fleet-payloads", true),
		Entry(nil, "create secrets app", false),
		Entry(nil, "escalate roles.rbac.authorization.k8s.io app", false),
		Entry(nil, "create clusterrolebindings.rbac.authorization.k8s.io", false),
	)

	DescribeTable("for a confined member agent",
		func(ctx SpecContext, action string, want bool) {
			Expect(can(ctx, confined.Agent, action)).To(Equal(want))
			Expect(can(ctx, open.Agent, action)).To(BeTrue(), "an agent that is not confined may do anything")
		},
		EntryDescription("%s: %t"),
		Entry(nil, "patch widgets.example.com a", true),
		Entry(nil, "delete deployments.apps b", true),
		Entry(nil, "get deployments.apps default", false),
		Entry(nil, "list nodes", false),
		Entry(nil, "update secrets fleet-system", true),
		Entry(nil, "watch configmaps fleet-system", true),
		Entry(nil, "update configmaps fleet-system", false),
	)

	It("gives a member nothing on the hub before the hub agent does", func(ctx SpecContext) {
		Expect(can(ctx, open.HubAccess, "get secrets fleet-payloads")).To(BeFalse())
	})
})

func deploy(ctx context.Context, c *rig.Cluster, name, image string) func() (appsv1.DeploymentStatus, error) {
	GinkgoHelper()
	labels := map[string]string{"app": name}
	deployment := &appsv1.Deployment{
		Namespace: "default", Name: name,
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)),
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{
				ObjectMeta: metav1.ObjectMeta{Labels: labels},
				Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: image}}},
			},
		},
	}
	Expect(c.Client.Create(ctx, deployment)).To(Succeed())
	return func() (appsv1.DeploymentStatus, error) {
		err := c.Client.Get(ctx, client.ObjectKeyFromObject(deployment), deployment)
		return deployment.Status, err
	}
}

var _ = Describe("clusters", func() {
	It("run pods on members, unless they are broken, and none on the hub", func(ctx SpecContext) {
		onHub := deploy(ctx, hub, "web", "web:1")
		broken := deploy(ctx, open, "broken", "web:broken")
		Eventually(broken).Should(HaveField("Replicas", BeEquivalentTo(2)))
		Eventually(deploy(ctx, open, "web", "web:1")).Should(HaveField("AvailableReplicas", BeEquivalentTo(2)))
		Expect(broken()).To(HaveField("ReadyReplicas", BeZero()))
		Expect(onHub()).To(BeZero())
	})

	It("stop with a watch open, and start again with their data and credentials", func(ctx SpecContext) {
		kept := &corev1.ConfigMap{Namespace: "default", Name: "kept"}
		Expect(confined.Client.Create(ctx, kept)).To(Succeed())
		watch, err := confined.Client.Watch(ctx, &corev1.ConfigMapList{})
		Expect(err).NotTo(HaveOccurred())
		defer watch.Stop()

		Expect(confined.Stop()).To(Succeed())
		Expect(confined.Client.Get(ctx, client.ObjectKeyFromObject(kept), kept)).NotTo(Succeed())
		Expect(confined.Start()).To(Succeed())

		Expect(confined.Client.Get(ctx, client.ObjectKeyFromObject(kept), kept)).To(Succeed())
		Eventually(can).WithArguments(ctx, confined.Agent, "get pods a").Should(BeTrue())
		Eventually(deploy(ctx, confined, "later", "web:1")).Should(HaveField("AvailableReplicas", BeEquivalentTo(2)))
	})

	It("count requests, in all and by user", func(ctx SpecContext) {
		before, err := open.Requests(ctx)
		Expect(err).NotTo(HaveOccurred())
		mark, err := open.Mark()
		Expect(err).NotTo(HaveOccurred())

		secrets := kubernetes.NewForConfigOrDie(open.Agent).CoreV1().Secrets("default")
		secret := &corev1.Secret{Name: "counted"}
		Expect(secrets.Create(ctx, secret, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})).Error().NotTo(HaveOccurred())
		Expect(secrets.Create(ctx, secret, metav1.CreateOptions{})).Error().NotTo(HaveOccurred())
		watch, err := secrets.Watch(ctx, metav1.ListOptions{})
		Expect(err).NotTo(HaveOccurred())
		watch.Stop()
		Expect(open.Client.DeleteAllOf(ctx, &corev1.Secret{}, client.InNamespace("default"))).To(Succeed())

		create := traffic.Kind{Verb: "create", Resource: "secrets"}
		Eventually(func() (traffic.Counts, error) {
			after, err := open.Requests(ctx)
			return after.Since(before).Where(func(k traffic.Kind) bool { return k.IsWrite() && k.Resource == "secrets" }), err
		}).Should(Equal(traffic.Counts{create: 1, {Verb: "delete", Resource: "secrets"}: 1}))
		Eventually(func() (traffic.Counts, error) {
			requests, err := mark.RequestsBy(open.AgentUser)
			return requests.Counts(), err
		}).Should(Equal(traffic.Counts{
			create: 1,
			{Verb: "create", Resource: "secrets", DryRun: true}: 1,
			{Verb: "watch", Resource: "secrets"}:                1,
		}))
	})
})
