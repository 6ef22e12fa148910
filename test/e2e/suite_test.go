// Package e2e tests Flotilla as its users meet it: a hub and three members with
// simulated nodes, and the real agents under the charts' rights.
//
// The members are member-1 (env=staging, region=east), member-2 (env=canary,
// region=west) and member-3 (env=prod, region=east). Specs run one at a time,
// and each leaves the fleet as it found it. E2E_PATIENCE sets how long to wait for a state.
package e2e

import (
	"cmp"
	"context"
	"flag"
	"os"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/test/rig"
)

var (
	ctx     = context.Background()
	fleet   *rig.Fleet
	hub     *rig.Cluster
	members []*rig.Cluster
)

// The specs share a fleet, so they come in one order unless -ginkgo.seed asks for another.
var _ = flag.Set("ginkgo.seed", "1798914017")

func TestEndToEnd(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(must(time.ParseDuration(cmp.Or(os.Getenv("E2E_PATIENCE"), "1m"))))
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	// Longer than the batching of edits and the delay of a status together.
	SetDefaultConsistentlyDuration(2 * time.Second)
	SetDefaultConsistentlyPollingInterval(200 * time.Millisecond)
	log.SetLogger(GinkgoLogr)
	klog.SetLogger(GinkgoLogr)
	RunSpecs(t, "End to end")
}

var _ = BeforeSuite(func() {
	fleet = must(rig.StartFleet(rig.Options{
		Members: 3, Nodes: 2, Audit: true,
		HubValues:    rig.Values{"metricsPort": 8443, "extraArgs": []string{"--payload-grace-period=4s"}},
		MemberValues: rig.Values{"metricsPort": 8443},
	}))
	DeferCleanup(fleet.Close)
	hub, members = fleet.Hub, fleet.Members
	for _, m := range members {
		patch(hub, memberCluster(m.Name), `{"spec":{"heartbeatPeriodSeconds":2}}`)
	}
})

var _ = JustAfterEach(func() {
	if CurrentSpecReport().Failed() {
		GinkgoWriter.Println(kubectl(hub, "get", "crp,rp,clusterbindings", "--all-namespaces"))
		GinkgoWriter.Println(fleet.AgentLogTails())
	}
})

func memberCluster(name string) *cluster.MemberCluster {
	return &cluster.MemberCluster{ObjectMeta: named("", name)}
}

// stop stops a part of the fleet, such as "member-1-agent", until the returned function is called or the spec ends.
func stop(part string) (start func()) {
	GinkgoHelper()
	Expect(fleet.Stop(part)).To(Succeed())
	stopped := true
	start = func() {
		if stopped {
			stopped = false
			Expect(fleet.Start(part)).To(Succeed())
		}
	}
	DeferCleanup(start)
	return start
}
