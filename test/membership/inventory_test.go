package membership

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	inventory "sigs.k8s.io/cluster-inventory-api/apis/v1alpha2"
	"sigs.k8s.io/cluster-inventory-api/client/clientset/versioned"
	inventoryclient "sigs.k8s.io/cluster-inventory-api/client/clientset/versioned/typed/apis/v1alpha2"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/test/rig"
)

var _ = Describe("The Cluster Inventory API", Ordered, func() {
	var api inventoryclient.ApisV1alpha2Interface
	profile := func(name string) func() (*inventory.ClusterProfile, error) {
		return func() (*inventory.ClusterProfile, error) {
			return api.ClusterProfiles(rig.Namespace).Get(ctx, name, metav1.GetOptions{})
		}
	}
	foreign := func(namespace, name string) *inventory.ClusterProfile {
		p := &inventory.ClusterProfile{ObjectMeta: named(namespace, name), Spec: inventory.ClusterProfileSpec{ClusterManager: inventory.ClusterManager{Name: "other"}}}
		p.Labels = map[string]string{"zone": "north"}
		return must(api.ClusterProfiles(namespace).Create(ctx, p, metav1.CreateOptions{}))
	}

	BeforeAll(func() {
		api = must(versioned.NewForConfig(hub.Admin)).ApisV1alpha2()
		join("faded").stop()
		patch(memberCluster("faded"), `{"spec":{"clusterProfileRef":{"namespace":"default","name":"theirs"}}}`)
		Eventually(conditions("faded")).Should(include(cluster.ConditionProfileImported, "False", "ProfileNotFound"))

		By("installing its CRDs under a running hub agent")
		module := strings.TrimSpace(string(must(exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/cluster-inventory-api").Output())))
		for _, file := range must(filepath.Glob(filepath.Join(module, "config", "crd", "bases", "*.yaml"))) {
			crd := &unstructured.Unstructured{}
			Expect(yaml.Unmarshal(must(os.ReadFile(file)), crd)).To(Succeed())
			Expect(hub.Client.Create(ctx, crd)).To(Succeed())
		}
	})

	It("has a profile for each member, which comes back when it is deleted", func() {
		Eventually(profile(actual.Name)).Should(And(
			HaveField("Spec", inventory.ClusterProfileSpec{DisplayName: actual.Name, ClusterManager: inventory.ClusterManager{Name: "Flotilla"}}),
			HaveField("Status.Conditions", include("ControlPlaneHealthy", "True", "MemberClusterAPIServerHealthy")),
			HaveField("Status.Version.Kubernetes", HavePrefix("v1.")),
			HaveField("Status.Properties", ContainElements(HaveField("Name", cluster.NodeCountProperty), HaveField("Name", cluster.ResourcePropertyPrefix+"available-cpu"))),
			HaveField("Status.AccessProviders", BeEmpty())))
		patch(memberCluster(actual.Name), `{"metadata":{"labels":{"team":"a"}}}`)
		labelled := HaveField("Labels", And(HaveKeyWithValue("team", "a"), HaveKeyWithValue(inventory.LabelClusterManagerKey, "Flotilla")))
		Eventually(profile(actual.Name)).Should(labelled)
		Expect(api.ClusterProfiles(rig.Namespace).Delete(ctx, actual.Name, metav1.DeleteOptions{})).To(Succeed())
		Eventually(profile(actual.Name)).Should(labelled)
	})

	It("imports another manager's profile, and keeps the values when it goes", func() {
		theirs := foreign("default", "theirs")
		theirs.Status.Properties = []inventory.Property{{Name: "cost", Value: "3"}}
		must(api.ClusterProfiles("default").UpdateStatus(ctx, theirs, metav1.UpdateOptions{}))
		imported := HaveField("Imported", &cluster.ImportedProfile{Labels: map[string]string{"zone": "north"}, Properties: map[string]string{"cost": "3"}})
		Eventually(status("faded")).Should(imported)

		Expect(api.ClusterProfiles("default").Delete(ctx, "theirs", metav1.DeleteOptions{})).To(Succeed())
		Eventually(conditions("faded")).Should(include(cluster.ConditionProfileImported, "False", "ProfileNotFound"))
		Expect(status("faded")()).To(imported)
		patch(memberCluster("faded"), `{"spec":{"clusterProfileRef":null}}`)
		Eventually(status("faded")).Should(HaveField("Imported", BeNil()))
	})

	It("has decisions that follow the bindings and the annotation", func() {
		foreign(rig.Namespace, "taken")
		join("taken")
		join("parting")
		Eventually(events("taken")).Should(ContainElement(HavePrefix("ClusterProfileTaken: ")))

		crp := &placement.ClusterResourcePlacement{ObjectMeta: named("", "published")}
		crp.Annotations = map[string]string{placement.PublishDecisionAnnotation: "true"}
		crp.Spec.ResourceSelectors = []placement.ResourceSelector{{Version: "v1", Kind: "Namespace", Name: "shop"}}
		Expect(hub.Client.Create(ctx, crp)).To(Succeed())
		decided := func() (slices []string, err error) {
			list, err := api.PlacementDecisions(rig.Namespace).List(ctx, metav1.ListOptions{LabelSelector: inventory.PlacementKeyLabel + "=published"})
			if err != nil {
				return nil, err
			}
			for _, slice := range list.Items {
				text := slice.SchedulerName + ":"
				for _, d := range slice.Decisions {
					text += " " + d.ClusterProfileRef.Name
				}
				slices = append(slices, text)
			}
			return slices, nil
		}
		Eventually(decided).Should(ConsistOf("Flotilla:"))
		bind("parting", crp.Name, nil)
		bind(actual.Name, crp.Name, nil)
		released := bind("faded", crp.Name, nil)
		Eventually(decided).Should(ConsistOf("Flotilla: faded member-1 parting"))
		edit(released, func(spec *delivery.ClusterBindingSpec) { spec.Decision = nil })
		Eventually(decided).Should(ConsistOf("Flotilla: member-1 parting"))

		By("withdrawing a member that leaves, but not another manager's profile of its name")
		Expect(hub.Client.Delete(ctx, memberCluster("taken"))).To(Succeed())
		Expect(hub.Client.Delete(ctx, memberCluster("parting"))).To(Succeed())
		Eventually(decided).Should(ConsistOf("Flotilla: member-1"))
		Eventually(func() error { _, err := profile("parting")(); return err }).Should(MatchError(apierrors.IsNotFound, "IsNotFound"))
		Expect(profile("taken")()).To(HaveField("Spec.ClusterManager.Name", "other"))

		patch(crp, `{"metadata":{"annotations":null}}`)
		Eventually(decided).Should(BeEmpty())
		patch(crp, `{"metadata":{"annotations":{"flotilla.dev/publish-decision":"true"}}}`)
		Eventually(decided).Should(HaveLen(1))
		Expect(hub.Client.Delete(ctx, crp)).To(Succeed())
		Eventually(decided).Should(BeEmpty())
	})

	It("puts a ResourcePlacement's decision beside it", func() {
		rp := &placement.ResourcePlacement{ObjectMeta: named("default", "team")}
		rp.Annotations = map[string]string{placement.PublishDecisionAnnotation: "true"}
		rp.Spec.ResourceSelectors = []placement.ResourceSelector{{Version: "v1", Kind: "ConfigMap", Name: "settings"}}
		Expect(hub.Client.Create(ctx, rp)).To(Succeed())
		ref := delivery.PlacementRef{Namespace: rp.Namespace, Name: rp.Name}
		Expect(hub.Client.Create(ctx, &delivery.ClusterBinding{
			ObjectMeta: named(delivery.MemberNamespace(actual.Name), ref.BindingName()),
			Spec:       delivery.ClusterBindingSpec{Placement: ref, Decision: &delivery.Decision{}},
		})).To(Succeed())
		decisions := func() (*inventory.PlacementDecisionList, error) {
			return api.PlacementDecisions(rp.Namespace).List(ctx, metav1.ListOptions{})
		}
		picked := inventory.ClusterDecision{ClusterProfileRef: inventory.ClusterProfileReference{Namespace: rig.Namespace, Name: actual.Name}}
		Eventually(decisions).Should(HaveField("Items", ConsistOf(HaveField("Decisions", ConsistOf(picked)))))
		patch(rp, `{"metadata":{"annotations":null}}`)
		Eventually(decisions).Should(HaveField("Items", BeEmpty()))
	})

	It("shows a silent member as unhealthy", func() {
		Eventually(profile("faded")).Should(HaveField("Status.Conditions", include("ControlPlaneHealthy", "False", "MemberAgentHeartbeatLost")))
	})
})
