package membership

import (
	"errors"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-inventory-api/client/clientset/versioned"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

// silenceLimit is what the hub allows a member with a period of one second.
const silenceLimit = 10 * time.Second

var (
	beReachable = include(cluster.ConditionReachable, "True", "HeartbeatReceived")
	beSilent    = include(cluster.ConditionReachable, "False", "HeartbeatLost")
)

func reachableSince(name string) metav1.Time {
	return meta.FindStatusCondition(must(conditions(name)()), cluster.ConditionReachable).LastTransitionTime
}

var _ = Describe("Heartbeats", func() {
	It("are judged by the hub's clock, and cost no write across a restart of both agents", func() {
		Eventually(report(bind(actual.Name, "resting", content("resting")))).Should(beIn(delivery.Available))
		// Any write of the status puts off the next refresh of its heartbeat time.
		patch(memberCluster(actual.Name), `{"spec":{"heartbeatPeriodSeconds":2}}`)
		patch(memberCluster(actual.Name), `{"spec":{"heartbeatPeriodSeconds":1}}`)
		join("skewed").stop()
		beat := func(skew time.Duration) {
			patch(&coordinationv1.Lease{ObjectMeta: membership("skewed").ObjectMeta},
				fmt.Sprintf(`{"spec":{"renewTime":%q}}`, time.Now().Add(skew).UTC().Format(metav1.RFC3339Micro)))
		}
		beat(-10 * time.Minute)
		earliest := time.Now().Truncate(time.Second)
		beat(10 * time.Minute)
		latest := time.Now()
		Eventually(conditions("skewed")).Should(beSilent)
		silent := must(status("skewed")())
		last := silent.Agent().LastReceivedHeartbeat
		Expect(last.Time).To(And(BeTemporally(">=", earliest), BeTemporally("<", latest.Add(silenceLimit/2))))
		Expect(reachableSince("skewed").Time).To(BeTemporally(">=", last.Add(silenceLimit)))
		Expect(silent.Conditions).To(include(cluster.ConditionReachable, "False", "HeartbeatLost", last.UTC().Format(time.RFC3339)))
		Eventually(events("skewed")).Should(ContainElement(HavePrefix("HeartbeatLost: ")))

		// Where the Cluster Inventory API is installed, the silence is due there a little later.
		Eventually(func() error {
			published, err := must(versioned.NewForConfig(hub.Admin)).ApisV1alpha2().ClusterProfiles(rig.Namespace).Get(ctx, "skewed", metav1.GetOptions{})
			if err == nil && !meta.IsStatusConditionFalse(published.Status.Conditions, "ControlPlaneHealthy") {
				return errors.New("its ClusterProfile is still healthy")
			}
			return client.IgnoreNotFound(err)
		}).Should(Succeed())

		By("restarting")
		stopHubAgent()
		Eventually(actualAgent.Terminate()).Should(gexec.Exit(0))
		mark := must(hub.Mark())
		startActualAgent()
		startHubAgent()
		Eventually(func() (int, error) {
			requests, err := mark.RequestsBy(actual.HubAccessUser)
			return len(requests.Writes()), err
		}).Should(BeNumerically(">", silenceLimit/time.Second+1))
		Expect(writes(mark, actual.HubAccessUser)()).To(BeEmpty())
		Expect(must(writes(mark, hub.AgentUser)()).Where(func(r traffic.Request) bool {
			return strings.HasSuffix(r.Name, actual.Name) || strings.HasSuffix(r.Name, "skewed")
		})).To(BeEmpty())

		beat(-10 * time.Minute)
		Eventually(conditions("skewed")).Should(beReachable)
	})

	It("are not missed for an outage of the hub, through which drift is repaired", func() {
		b := bind(actual.Name, "outage", content("outage"))
		Eventually(report(b)).Should(beIn(delivery.Available))
		since := reachableSince(actual.Name)

		Expect(hub.Stop()).To(Succeed())
		func() {
			defer func() { Expect(hub.Start()).To(Succeed()) }()
			placed := &corev1.ConfigMap{ObjectMeta: named(corev1.NamespaceDefault, "outage")}
			Expect(actual.Client.Delete(ctx, placed)).To(Succeed())
			Eventually(read(actual, placed)).Should(HaveField("Data", HaveKeyWithValue("from", "hub")))
			Consistently(actualAgent, silenceLimit/2).ShouldNot(gexec.Exit())
		}()

		edit(b, func(spec *delivery.ClusterBindingSpec) { spec.Content = content("outage", "after-outage") })
		Eventually(report(b)).Should(beIn(delivery.Available))
		Consistently(conditions(actual.Name), silenceLimit).Should(beReachable)
		Expect(reachableSince(actual.Name)).To(Equal(since))

		// Spares the other specs the back-off of the manager's informers.
		stopHubAgent()
		startHubAgent()
	})
})
