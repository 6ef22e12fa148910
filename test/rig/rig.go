// Package rig gives tests real clusters. Start one set per test package, in
// TestMain or BeforeSuite, and Close it at the end:
//
//	var hub *rig.Cluster
//
//	var _ = BeforeSuite(func() {
//		var err error
//		hub, err = rig.StartHub(rig.Options{})
//		Expect(err).NotTo(HaveOccurred())
//		DeferCleanup(hub.Close)
//	})
//
// On Linux, the clusters die with the test process. Set RIG_KEEP_LOGS=1 to keep
// their logs after Close.
package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/localfleet"
)

// Namespace is where the charts are installed.
const Namespace = localfleet.Namespace

// Values override a chart's values.yaml.
type Values = charts.Values

// Options describe the clusters. The zero value is the cheapest.
type Options struct {
	// Members is the size of a fleet. They are named member-1, member-2 and so
	// on, and labelled env=staging, canary, prod and region=east, west in turn.
	Members int
	// Nodes gives each member a scheduler, all controllers and that many
	// simulated nodes, on which a pod becomes ready at once unless an image of
	// it is tagged "broken". With none, Deployments get pods that stay pending.
	Nodes int
	// NoAgents makes a fleet with its members registered but no agent running,
	// for tests that run controllers in their own process.
	NoAgents bool

	HubValues    Values
	MemberValues Values
	// ValuesByMember replaces top-level keys of MemberValues for the members that it names.
	ValuesByMember map[string]Values

	// Audit enables Cluster.Mark.
	Audit bool
}

// Fleet is a hub and its members.
type Fleet struct {
	Hub     *Cluster
	Members []*Cluster
	// Kubectl is the path of a kubectl.
	Kubectl string

	local *localfleet.Fleet
}

// StartMember starts one member, with its chart installed but no agent and no hub.
func StartMember(o Options) (*Cluster, error) {
	f, err := start(o, localfleet.Options{NoHub: true, Members: 1})
	if err != nil {
		return nil, err
	}
	return f.Members[0], nil
}

// StartHub starts a hub, with its chart installed and in force but no agent and no members.
func StartHub(o Options) (*Cluster, error) {
	f, err := start(o, localfleet.Options{})
	if err != nil {
		return nil, err
	}
	return f.Hub, nil
}

// StartFleet builds the agents, starts a hub and members that run them, and
// returns once all have joined.
func StartFleet(o Options) (*Fleet, error) {
	shape := localfleet.Options{Members: o.Members}
	if !o.NoAgents {
		var err error
		if shape.AgentDir, err = Build("hubagent", "memberagent"); err != nil {
			return nil, err
		}
	}
	return start(o, shape)
}

func start(o Options, shape localfleet.Options) (*Fleet, error) {
	dir, err := os.MkdirTemp("", "flotilla-rig-")
	if err != nil {
		return nil, err
	}
	shape.Dir, shape.Attached, shape.Progress = dir, true, os.Stderr
	shape.Nodes, shape.Audit = o.Nodes, o.Audit
	shape.HubValues, shape.MemberValues, shape.ValuesByMember = o.HubValues, o.MemberValues, o.ValuesByMember
	local, err := localfleet.Up(context.Background(), shape)
	if err != nil {
		return nil, fmt.Errorf("starting clusters in %s: %w", dir, err)
	}
	f := &Fleet{Kubectl: local.Kubectl(), local: local}
	for _, c := range local.Clusters {
		cluster, err := f.connect(c)
		if err != nil {
			return nil, errors.Join(err, f.Close())
		}
		if c.Name == localfleet.HubName {
			f.Hub = cluster
		} else {
			f.Members = append(f.Members, cluster)
		}
	}
	return f, nil
}

// Stop stops a part: "hub", "hub-agent", "member-1", "member-1-agent" and so
// on. A stopped cluster's agent is left running.
func (f *Fleet) Stop(part string) error {
	return f.local.Stop(context.Background(), part)
}

// Start starts a part again with its data and ports, and waits until it serves.
// A cluster brings back an agent that exited without having been stopped.
func (f *Fleet) Start(part string) error {
	return f.local.Start(context.Background(), part)
}

// AgentLogTails quotes the end of each agent's log, to explain a failure.
func (f *Fleet) AgentLogTails() string {
	var tails []string
	for _, c := range f.local.Clusters {
		if c.Agent != nil {
			tails = append(tails, c.Agent.LogTail())
		}
	}
	return strings.Join(tails, "\n")
}

// Close ends every process and removes every file.
func (f *Fleet) Close() error {
	if err := f.local.Down(context.Background()); err != nil {
		return err
	}
	if os.Getenv("RIG_KEEP_LOGS") != "" {
		fmt.Fprintln(os.Stderr, "Logs are in", f.local.LogDir())
		return nil
	}
	return os.RemoveAll(f.local.Dir)
}
