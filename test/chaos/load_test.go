package chaos

import (
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

// The sizes are small, and the assertions are about counts. test/bench measures full sizes.
func load() {
	It("rewrites nothing after a restart, and takes new work before the backlog", func() {
		const backlog = 40
		placeRole := func(name string) {
			Expect(apply(hub, `{kind: ClusterRole, metadata: {name: %s}}`, name)).To(Succeed())
			Expect(apply(hub, `{kind: ClusterResourcePlacement, metadata: {name: %s, labels: {load: "true"}}, spec: {policy: {placementType: PickFixed, clusterNames: [member-1]},
				resourceSelectors: [{group: rbac.authorization.k8s.io, version: v1, kind: ClusterRole, name: %[1]s}]}}`, name)).To(Succeed())
		}
		placements := func() ([]placement.ClusterResourcePlacement, error) {
			var list placement.ClusterResourcePlacementList
			err := hub.Client.List(ctx, &list, client.HasLabels{"load"})
			return list.Items, err
		}
		allReady := HaveEach(HaveField("Status.Summary.Ready", BeEquivalentTo(1)))
		for i := range backlog {
			placeRole(fmt.Sprint("old-", i))
		}
		Eventually(placements).Should(allReady)
		fallSilent(time.Second)

		By("restarting the hub agent, whose first pass over each placement waits at the proxy")
		agent := replicas[0]
		agent.stop()
		holds := map[string]func(){}
		for i := range backlog {
			name := fmt.Sprint("old-", i)
			holds[name] = inject(agent.toHub, rig.Fault{Hang: true, Match: func(r traffic.Request) bool { return r.Resource == "clusterroles" && r.Name == name }})
		}
		takeWrites()
		agent.start()
		waiting := func() traffic.Requests {
			return agent.toHub.Open().Where(func(r traffic.Request) bool { return strings.HasPrefix(r.Name, "old-") })
		}
		Eventually(waiting).ShouldNot(BeEmpty())
		placeRole("new")
		released := 0
		Eventually(func() ([]placement.ClusterResourcePlacement, error) {
			if held := waiting(); len(held) > 0 {
				holds[held[0].Name]()
				released++
			}
			return placements()
		}).WithPolling(300 * time.Millisecond).Should(ContainElement(And(HaveField("Name", "new"), HaveField("Finalizers", Not(BeEmpty())))))
		Expect(released).To(BeNumerically("<", backlog/2))
		for _, release := range holds {
			release()
		}

		Eventually(placements).Should(allReady)
		var writes traffic.Requests
		Consistently(func() traffic.Requests {
			writes = append(writes, takeWrites()...)
			return writes
		}, 2*time.Second).ShouldNot(ContainElement(HaveField("Name", ContainSubstring("old-"))))
		Expect(len(writes)).To(BeNumerically("<", backlog/2), "%v", writes)
		Expect(hub.Client.DeleteAllOf(ctx, &placement.ClusterResourcePlacement{}, client.HasLabels{"load"})).To(Succeed())
		Eventually(placements).Should(BeEmpty())
		settle()
	})

	It("reads what is selected, and of the rest only metadata or a page at a time", func() {
		const count, size = 40, 500 << 10
		m, watched := members[0], newApp("watched")
		establish(watched)
		for _, c := range []*rig.Cluster{hub, m.Cluster} {
			for i := range count / 2 {
				settings, secret := &corev1.ConfigMap{BinaryData: map[string][]byte{"a": make([]byte, size)}}, &corev1.Secret{Data: map[string][]byte{"a": make([]byte, size)}}
				for _, o := range []client.Object{settings, secret} {
					o.SetNamespace(corev1.NamespaceDefault)
					o.SetName(fmt.Sprint("ballast-", i))
					Expect(c.Client.Create(ctx, o)).To(Succeed())
					DeferCleanup(remove, c, o)
				}
			}
		}
		replicas[0].stop()
		m.agent.stop()
		m.agent.toMember.Take()
		fromHub, fromMember := replicas[0].toHub.Received(), m.agent.toMember.Received()
		replicas[0].start()
		m.agent.start()
		editFlows(watched, members...)

		Expect(replicas[0].toHub.Received() - fromHub).To(BeNumerically("<", count*size/4))
		Expect(m.agent.toMember.Received() - fromMember).To(BeNumerically("<", count*size/4))
		Expect(m.agent.toMember.Take().Where(reading("pods"))).To(HaveEach(HaveField("URI", Or(
			ContainSubstring("limit="), And(ContainSubstring("watch=true"), Not(ContainSubstring("sendInitialEvents")))))))
	})
}
