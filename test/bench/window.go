package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/google/pprof/profile"
	"github.com/prometheus/procfs"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"flotilla.dev/flotilla/pkg/localfleet"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

// window is what one piece of work cost.
type window struct {
	Name    string   `json:"name"`
	Seconds float64  `json:"seconds"`
	Hub     requests `json:"hub"`
	Members requests `json:"members"`
	// CPUSeconds is the sum over the processes of a role, and PeakMB their greatest.
	CPUSeconds map[string]float64 `json:"cpuSeconds"`
	PeakMB     map[string]float64 `json:"peakMB"`
	HubBytes   map[string]int     `json:"hubBytes,omitempty"`
}

type requests struct {
	Total   int            `json:"total"`
	Writes  int            `json:"writes"`
	Charged map[string]int `json:"charged"`
	// LeftOut is what other clients asked for, and is not charged to the agents.
	LeftOut map[string]int `json:"leftOut"`
	others  traffic.Counts
}

func newRequests(others, control traffic.Counts) requests {
	named := func(counts traffic.Counts) map[string]int {
		byName := map[string]int{}
		for kind, n := range counts {
			byName[kind.String()] = n
		}
		return byName
	}
	c := charged(others, control)
	return requests{c.Total(), c.Where(traffic.Kind.IsWrite).Total(), named(c), named(others.Since(c)), others}
}

// control is the requests that the work would cause without any agent.
type control struct{ hub, members traffic.Counts }

// measure times work, and counts what it costs until the tail has passed.
func (b *bench) measure(name string, c control, work func()) *window {
	b.sleep(b.tail)
	hub, members := b.tally(b.hub), b.tally(b.sites...)
	before := b.usage()
	stopProfiles := b.startProfiles(name)
	w := &window{Name: name, Seconds: timed(work), CPUSeconds: map[string]float64{}, PeakMB: map[string]float64{}}
	stopProfiles()
	b.sleep(b.tail)
	for pid, u := range b.usage() {
		w.CPUSeconds[u.role] += u.cpuSeconds - before[pid].cpuSeconds
		w.PeakMB[u.role] = max(w.PeakMB[u.role], u.peakMB)
	}
	w.Hub = newRequests(b.tally(b.hub).othersSince(hub), c.hub)
	w.Members = newRequests(b.tally(b.sites...).othersSince(members), c.members)
	if b.checkAlive(); b.ok() {
		b.report.Windows = append(b.report.Windows, w)
		b.logf("%s: %.2f s, %d hub writes, %d member requests", name, w.Seconds, w.Hub.Writes, w.Members.Total)
	}
	return w
}

func timed(work func()) (seconds float64) {
	start := time.Now()
	work()
	return time.Since(start).Seconds()
}

// The roles of processes.
const (
	roleHubAgent    = "hub agent"
	roleMemberAgent = "member agent"
	roleHubAPI      = "hub API"
	roleMemberAPI   = "member API"
	roleEtcd        = "etcd"
	roleControllers = "controllers"
	roleBench       = "bench"
)

type usage struct {
	role               string
	cpuSeconds, peakMB float64
}

// usage reads the processes by id. It finds none where there is no /proc.
func (b *bench) usage() map[int]usage {
	found := map[int]usage{}
	read := func(role string, pids ...int) {
		for _, pid := range pids {
			process, err := procfs.NewProc(pid)
			stat, statErr := process.Stat()
			status, statusErr := process.NewStatus()
			if errors.Join(err, statErr, statusErr) == nil {
				found[pid] = usage{role, stat.CPUTime(), float64(status.VmHWM) / 1e6}
				b.peakMB[role] = max(b.peakMB[role], found[pid].peakMB)
			}
		}
	}
	read(roleBench, os.Getpid())
	read(roleHubAgent, b.hubAgentPIDs...)
	read(roleMemberAgent, b.memberAgentPIDs...)
	b.eachServer(func(role string, s localfleet.Server) {
		if pid, err := s.PID(); err == nil && s.Running() {
			read(role, pid)
		}
	})
	return found
}

func (b *bench) eachServer(do func(role string, s localfleet.Server)) {
	if b.local == nil {
		return
	}
	for _, c := range b.local.Clusters {
		agent, api := roleMemberAgent, roleMemberAPI
		if c.Name == localfleet.HubName {
			agent, api = roleHubAgent, roleHubAPI
		}
		do(roleEtcd, c.Etcd)
		do(api, c.APIServer)
		for _, s := range c.Controllers {
			do(roleControllers, s)
		}
		if c.Agent != nil {
			do(agent, *c.Agent)
		}
	}
}

func (b *bench) checkAlive() {
	b.eachServer(func(_ string, s localfleet.Server) {
		if s.Exited() && b.ok() {
			b.fail(fmt.Errorf("%s has exited; %s", s.Name, s.LogTail()))
		}
	})
}

// agentClient is for an agent's metrics or profiles.
func agentClient(config *rest.Config) rest.Interface {
	return discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient()
}

func (b *bench) startProfiles(window string) (stop func()) {
	if b.profile == "" || !b.check(os.MkdirAll(b.profile, 0o755)) {
		return func() {}
	}
	sources := map[string]rest.Interface{}
	b.eachServer(func(role string, s localfleet.Server) {
		if s.PprofAddress != "" {
			sources[role] = agentClient(&rest.Config{Host: "http://" + s.PprofAddress})
		}
	})
	sources[roleHubAPI] = b.hub.discovery.RESTClient()
	stopped := make(chan struct{})
	var running sync.WaitGroup
	for role := range sources {
		name := strings.Join(strings.Fields(strings.NewReplacer(":", "", ",", "").Replace(window+" "+role)), "-")
		running.Go(func() { b.check(b.writeProfiles(sources[role], filepath.Join(b.profile, name), stopped)) })
	}
	return func() { close(stopped); running.Wait() }
}

// writeProfiles joins short CPU profiles, as the length of one must be given in advance.
func (b *bench) writeProfiles(source rest.Interface, prefix string, stopped <-chan struct{}) error {
	var parts []*profile.Profile
	for last := false; !last && b.ok(); {
		data, err := source.Get().AbsPath("/debug/pprof/profile").Param("seconds", "3").DoRaw(b.ctx)
		if err != nil {
			b.sleep(100 * time.Millisecond) // The agent may be starting.
		} else if part, err := profile.ParseData(data); b.check(err) {
			parts = append(parts, part)
		}
		select {
		case <-stopped:
			last = true
		default:
		}
	}
	cpu, mergeErr := profile.Merge(parts)
	heap, heapErr := source.Get().AbsPath("/debug/pprof/heap").Param("gc", "1").DoRaw(b.ctx)
	if err := errors.Join(mergeErr, heapErr); err != nil {
		return fmt.Errorf("taking the profiles %s: %w", prefix, err)
	}
	var encoded bytes.Buffer
	return errors.Join(cpu.Write(&encoded), os.WriteFile(prefix+".cpu.pprof", encoded.Bytes(), 0o644), os.WriteFile(prefix+".heap.pprof", heap, 0o644))
}
