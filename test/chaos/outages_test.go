package chaos

import (
	"fmt"
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

// inject starts a fault that ends with the spec at the latest.
func inject(link *rig.Proxy, fault rig.Fault) (heal func()) {
	heal = link.Inject(fault)
	DeferCleanup(heal)
	return heal
}

var cut = rig.Fault{Sever: true, Cut: true}

// editFlows edits an app's ConfigMap, and waits until the members have that.
func editFlows(a *app, to ...*member) {
	GinkgoHelper()
	Expect(a.put("ConfigMap", "settings")).To(Succeed())
	for _, m := range to {
		Eventually(func() (map[string]string, error) {
			var settings corev1.ConfigMap
			err := m.Client.Get(ctx, client.ObjectKey{Namespace: a.namespace, Name: "settings"}, &settings)
			return settings.Data, err
		}).Should(HaveKeyWithValue("edit", fmt.Sprint(a.edits)))
	}
}

func sayUnreadable(kind string) OmegaMatcher {
	return HaveField("Conditions", ContainElement(And(HaveField("Reason", placement.ReasonKindUnreadable), HaveField("Message", ContainSubstring(kind)))))
}

// decided identifies all that the hub has decided: its resource snapshots, and the spec of each binding.
func decided() map[types.UID]int64 {
	var snapshots placement.ClusterResourceSnapshotList
	var bindings delivery.ClusterBindingList
	Expect(hub.Client.List(ctx, &snapshots)).To(Succeed())
	Expect(hub.Client.List(ctx, &bindings)).To(Succeed())
	generations := map[types.UID]int64{}
	for _, s := range snapshots.Items {
		generations[s.UID] = s.Generation
	}
	for _, b := range bindings.Items {
		generations[b.UID] = b.Generation
	}
	return generations
}

func orphansOn(m *member) func() ([]delivery.Orphans, error) {
	return func() ([]delivery.Orphans, error) {
		var membership delivery.Membership
		err := hub.Client.Get(ctx, client.ObjectKey{Namespace: delivery.MemberNamespace(m.Name), Name: m.Name}, &membership)
		return membership.Status.Orphans, err
	}
}

// In every spec the checker sees to it that no member loses an object.
func outages() {
	shop := newApp("shop")
	// probe selects one kind, and shows that the hub agent is at work.
	probe := newApp("probe")
	probe.objects = probe.objects[:2]
	probe.selectors = `{group: "", version: v1, kind: Namespace, name: probe, selectionScope: NamespaceWithResourceSelectors}, {group: "", version: v1, kind: ConfigMap}`
	BeforeAll(func() { establish(shop, probe) })

	It("keeps a member's objects while its agent is cut off for long, and restarts meanwhile", func() {
		m := members[0]
		m.agent.toMember.Take()
		heal := inject(m.agent.toHub, cut)
		m.agent.kill()
		m.agent.start()
		Eventually(shop.status).Should(HaveField("Summary.Silent", BeEquivalentTo(1)))
		heal()
		settle()
		Expect(m.agent.toMember.Take().Writes()).To(BeEmpty())
	})

	It("decides nothing while clusters cannot be listed, and keeps a kind that cannot", func() {
		before, agent := decided(), replicas[0]
		heals := []func(){
			inject(agent.toHub, rig.Fault{Match: reading("memberclusters"), Status: http.StatusInternalServerError}),
			inject(agent.toHub, rig.Fault{Match: reading("persistentvolumeclaims"), Status: http.StatusForbidden}),
		}
		agent.stop()
		agent.toHub.Take()
		agent.start()
		var requests traffic.Requests
		Eventually(func() int {
			requests = append(requests, agent.toHub.Take()...)
			return len(requests.Where(reading("memberclusters")))
		}).Should(BeNumerically(">", 2), "a watch, a list, and the next try")
		Expect(requests.Writes()).To(HaveEach(HaveField("Resource", "leases")))
		heals[0]()
		Eventually(shop.status).Should(sayUnreadable("PersistentVolumeClaim"))
		Expect(probe.status()).To(HaveField("Summary.Reason", ""))
		heals[1]()
		settle()
		Expect(decided()).To(Equal(before))
	})

	It("takes no snapshot from a cold cache", func() {
		kinds := []string{"ConfigMap", "Secret", "Widget"}
		for i := range 10 * *restarts {
			Expect(shop.addItem(kinds[i%len(kinds)])).To(Succeed())
		}
		settle()
		before := decided()
		slow := []string{"configmaps", "clusterbindings", "widgets", "secrets", "namespaces", "clusterresourcesnapshots", "memberclusters"}
		for i := range *restarts {
			replicas[0].stop()
			heal := inject(replicas[0].toHub, rig.Fault{Match: reading(slow[i%len(slow)]), Delay: time.Second})
			replicas[0].toHub.Take()
			replicas[0].start()
			// Its claim is among what it reads whole once every kind is listed.
			Eventually(replicas[0].toHub.Take).Should(ContainElement(And(HaveField("Namespace", "shop"), HaveField("Name", "data"))))
			heal()
		}
		editFlows(probe, members...)
		settle()
		Expect(shop.status()).To(HaveField("Summary.Resources", BeEquivalentTo(len(shop.objects)+len(shop.items))))
		after := decided()
		for uid := range before {
			if after[uid] == before[uid] {
				delete(after, uid)
			}
		}
		Expect(after).To(HaveLen(1+len(members)), "the probe's snapshot and bindings, and nothing else")
	})

	It("goes on beside a dead API group, and keeps what was placed of it", func() {
		mends := []func(){must(breakGroup(hub, "chaos.example")), must(breakGroup(members[2].Cluster, "chaos.example"))}
		func() {
			defer func() { mends[0](); mends[1]() }()
			Eventually(shop.status).Should(sayUnreadable("chaos.example"))
			replicas[0].restart()
			members[2].agent.restart()
			editFlows(shop, members[2])
			Expect(shop.status()).To(HaveField("Summary.Resources", BeEquivalentTo(len(shop.objects)+len(shop.items))))
		}()
		settle()
	})

	It("spends no budget twice when the answer to a write is lost and the watch lags", func() {
		toHub, second := replicas[0].toHub, members[1]
		editFlows(probe, members...)
		settle()
		updatesSecond := func(r traffic.Request) bool {
			return r.IsWrite() && r.Namespace == delivery.MemberNamespace(second.Name) && r.Name == "crp.probe"
		}
		heals := []func(){
			inject(toHub, rig.Fault{Match: updatesSecond, Hang: true}),
			inject(toHub, rig.Fault{Match: updatesSecond, LoseAnswer: true}),
			inject(second.agent.toHub, rig.Fault{Match: reading("clusterbindings"), Hang: true}),
		}
		editFlows(probe, members[0])
		Eventually(toHub.Open).Should(ContainElement(Satisfy(updatesSecond)))
		heals = append(heals, inject(toHub, rig.Fault{Match: func(r traffic.Request) bool { return isWatch(r) && r.Resource == "clusterbindings" }, Hang: true}))
		heals[0]()

		By("releasing another revision, which must go first to the member that is down")
		toHub.Take()
		Expect(probe.put("ConfigMap", "settings")).To(Succeed())
		Eventually(toHub.Take).Should(ContainElement(And(HaveField("Verb", "create"), HaveField("Resource", "clusterresourcesnapshots"))))
		Consistently(check.Violations, time.Second).Should(BeEmpty())
		for _, heal := range heals {
			heal()
		}
		settle()
	})

	It("notices that the hub was restored, prunes nothing that the hub has forgotten, and adopts it again", func() {
		later := newApp("later")
		backUpHub(func() {
			Expect(shop.addItem("PersistentVolumeClaim")).To(Succeed())
			establish(later)
		})

		By("restoring the hub unseen by its agent and by one member's, while another member is cut off")
		away := members[2]
		heal := inject(away.agent.toHub, cut)
		replicas[0].frozen(func() { members[0].agent.frozen(restoreHub) })
		By("editing until the absent member's binding is past the generation that it has seen")
		Expect(patch(hub, named("MemberCluster", "", away.Name), `{"metadata":{"annotations":{"flotilla.dev/skip-in-rollouts":"true"}}}`)).To(Succeed())
		for range 3 {
			editFlows(shop, members[:2]...)
			Eventually(shop.status).Should(HaveField("Summary.Ready", BeEquivalentTo(2)))
		}
		heal()
		Expect(patch(hub, named("MemberCluster", "", away.Name), `{"metadata":{"annotations":null}}`)).To(Succeed())
		settle()
		for _, m := range members {
			Eventually(orphansOn(m)).Should(ConsistOf(
				delivery.Orphans{Placement: delivery.PlacementRef{Name: later.name}, Objects: int32(len(later.objects))},
				delivery.Orphans{Placement: delivery.PlacementRef{Name: shop.name}, Objects: 1}))
		}

		By("creating the lost placement and objects again, with new UIDs")
		lost := shop.items[len(shop.items)-1]
		Expect(shop.put(lost.Kind, lost.Name)).To(Succeed())
		establish(later)
		for _, m := range members {
			Eventually(orphansOn(m)).Should(BeEmpty())
		}
	})
}
