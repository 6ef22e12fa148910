package chaos

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/localfleet/process"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

var crash = regexp.MustCompile(`(?m)^(panic:|fatal error:|WARNING: DATA RACE).*|Observed a panic.*`)

// agent reaches its API servers through proxies and, like a pod, is started again when it exits.
type agent struct {
	process.Process
	// toMember is nil for a hub agent.
	toHub, toMember *rig.Proxy

	mu     sync.Mutex
	wanted bool
}

// takeAgent stops the agent that the rig started, and relieves the rig of it.
func takeAgent(c *rig.Cluster) process.Process {
	p := c.Local.Agent.Process
	Expect(p.Stop()).To(Succeed())
	c.Local.Agent = nil
	return p
}

func newAgent(p process.Process, suffix string, onHub, onMember *rest.Config) *agent {
	p.Name, p.PIDFile, p.Log = p.Name+suffix, p.PIDFile+suffix, strings.TrimSuffix(p.Log, ".log")+suffix+".log"
	p.Command = append(slices.Clone(p.Command), "--health-probe-bind-address=0")
	a := &agent{Process: p}
	through := func(flag string, config *rest.Config) *rig.Proxy {
		proxy, path := must(rig.NewProxy(config)), p.PIDFile+"."+flag
		DeferCleanup(proxy.Close)
		Expect(proxy.WriteKubeconfig(path)).To(Succeed())
		a.Command = append(a.Command, "--"+flag+"="+path)
		return proxy
	}
	if onMember == nil {
		a.toHub = through("kubeconfig", onHub)
	} else {
		a.toHub, a.toMember = through("hub-kubeconfig", onHub), through("kubeconfig", onMember)
	}
	supervising, end := context.WithCancel(ctx)
	DeferCleanup(func() { end(); a.kill() })
	go func() {
		defer GinkgoRecover()
		wait.UntilWithContext(supervising, func(context.Context) { a.do(func() {}) }, 500*time.Millisecond)
	}()
	return a
}

// do runs a change, and then starts the process if it should be running.
func (a *agent) do(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if change(); a.wanted {
		Expect(a.Start()).To(Succeed())
	}
}

func (a *agent) start()   { a.do(func() { a.wanted = true }) }
func (a *agent) stop()    { a.end(a.Grace) }
func (a *agent) kill()    { a.end(0) }
func (a *agent) restart() { a.stop(); a.start() }

func (a *agent) end(grace time.Duration) {
	a.do(func() {
		p := a.Process
		p.Grace, a.wanted = grace, false
		Expect(p.Stop()).To(Succeed())
	})
}

// frozen runs a function while the process is paused. One that has just exited stays away for that long.
func (a *agent) frozen(during func()) {
	a.do(func() {
		if thaw, err := rig.Freeze(a.Process); err == nil {
			defer func() { Expect(thaw()).To(Succeed()) }()
		}
		during()
	})
}

func agents() []*agent {
	all := slices.Clone(replicas[:])
	for _, m := range members {
		all = append(all, m.agent)
	}
	return all
}

func links() (all []*rig.Proxy) {
	for _, a := range agents() {
		if all = append(all, a.toHub); a.toMember != nil {
			all = append(all, a.toMember)
		}
	}
	return all
}

// leader is the replica that watches the hub, or else the first.
func leader() *agent {
	if len(replicas[1].toHub.Open().Where(isWatch)) > 0 {
		return replicas[1]
	}
	return replicas[0]
}

func isWatch(r traffic.Request) bool { return r.Verb == "watch" }

// reading matches the reads of one resource.
func reading(resource string) func(traffic.Request) bool {
	return func(r traffic.Request) bool { return r.Resource == resource && !r.IsWrite() }
}

func leaderLease() *unstructured.Unstructured {
	return named("Lease", rig.Namespace, "flotilla-hub-agent")
}

// backUpHub runs meanwhile after the backup, and returns once that is older than the leader's last renewal, by which a restore is told.
func backUpHub(meanwhile func()) {
	GinkgoHelper()
	version := func() (string, error) {
		lease := leaderLease()
		err := hub.Client.Get(ctx, client.ObjectKeyFromObject(lease), lease)
		return lease.GetResourceVersion(), err
	}
	Expect(hub.Backup()).To(Succeed())
	saved := must(version())
	meanwhile()
	Eventually(version).ShouldNot(Equal(saved))
}

// restoreHub takes the hub back to its backup.
func restoreHub() {
	GinkgoHelper()
	Expect(hub.Local.APIServer.Stop()).To(Succeed())
	Expect(check.Restore(func() error {
		if err := hub.Restore(); err != nil {
			return err
		}
		disconnectHub()
		return hub.Start()
	})).To(Succeed())
}

func disconnectHub() {
	for _, a := range agents() {
		a.toHub.Disconnect()
	}
}
