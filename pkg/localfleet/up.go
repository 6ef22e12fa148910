package localfleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/localfleet/controlplane"
	"flotilla.dev/flotilla/pkg/localfleet/process"
)

// Options describe a new fleet.
type Options struct {
	Dir     string
	Members int
	// Nodes is the number of simulated nodes in each member. With none, a
	// member has no scheduler and only a few controllers.
	Nodes int
	// NoHub leaves the hub out, for trying members alone. They run no agents.
	NoHub bool
	// AgentDir holds hubagent and memberagent. If it is empty, everything is
	// installed for the agents, but none runs and so no member joins.
	AgentDir string

	HubValues    charts.Values
	MemberValues charts.Values
	// ValuesByMember replaces top-level keys of MemberValues for the members that it names.
	ValuesByMember map[string]charts.Values

	// Audit makes each API server log the metadata of its clients' requests.
	Audit bool
	// Attached makes the fleet's processes die with this one (on Linux).
	Attached bool
	// Progress gets a line for each step.
	Progress io.Writer
}

func (o *Options) clusterNames() []string {
	var names []string
	if !o.NoHub {
		names = append(names, HubName)
	}
	for i := range o.Members {
		names = append(names, MemberName(i+1))
	}
	return names
}

func (o *Options) agentPath(cluster string) string {
	if cluster == HubName {
		return filepath.Join(o.AgentDir, "hubagent")
	}
	return filepath.Join(o.AgentDir, "memberagent")
}

func (o *Options) programs() []controlplane.Program {
	programs := []controlplane.Program{controlplane.Etcd, controlplane.APIServer, controlplane.ControllerManager, controlplane.Kubectl}
	if o.Members > 0 && o.Nodes > 0 {
		programs = append(programs, controlplane.Scheduler, controlplane.Kwok)
	}
	return programs
}

func (o *Options) complete() (err error) {
	switch {
	case o.Dir == "":
		return errors.New("a fleet needs a directory")
	case o.Members < 0 || o.Nodes < 0:
		return fmt.Errorf("the numbers of members (%d) and nodes (%d) must be 0 or more", o.Members, o.Nodes)
	case o.NoHub && o.AgentDir != "":
		return errors.New("agents need a hub")
	}
	o.Progress = cmp.Or(o.Progress, io.Discard)
	if o.Dir, err = filepath.Abs(o.Dir); err != nil || o.AgentDir == "" {
		return err
	}
	if o.AgentDir, err = filepath.Abs(o.AgentDir); err != nil {
		return err
	}
	for _, name := range o.clusterNames() {
		if _, err := exec.LookPath(o.agentPath(name)); err != nil {
			return fmt.Errorf("finding the agents, which `make build` puts next to localfleet: %w", err)
		}
	}
	return nil
}

// Up creates a fleet, and returns once all its members have joined. If it
// fails or ctx ends first, it leaves no process and no data, only logs.
func Up(ctx context.Context, o Options) (*Fleet, error) {
	if err := o.complete(); err != nil {
		return nil, err
	}
	unlock, err := process.LockDir(ctx, o.Dir)
	if err != nil {
		return nil, err
	}
	defer unlock()
	f := &Fleet{Dir: o.Dir}
	if err := f.checkVacant(o.clusterNames()); err != nil {
		return nil, err
	}
	plans, err := f.prepare(ctx, &o)
	if err == nil {
		err = boot(ctx, plans, o.Progress)
	}
	if err != nil {
		return nil, errors.Join(err, f.destroy())
	}
	return f, nil
}

func (f *Fleet) kubeconfig(cluster string) string {
	return filepath.Join(f.Dir, cluster+".kubeconfig")
}

func (f *Fleet) checkVacant(clusters []string) error {
	old, err := Open(f.Dir)
	if err == nil {
		if slices.ContainsFunc(old.Clusters, func(c *Cluster) bool { return slices.ContainsFunc(c.Servers(), Server.Running) }) {
			return fmt.Errorf("a fleet is already running in %s; use it, or discard it with `localfleet down`", f.Dir)
		}
		return fmt.Errorf("%s holds a stopped fleet; resume its clusters with `localfleet start`, or discard it with `localfleet down`", f.Dir)
	}
	if !errors.Is(err, ErrNoFleet) {
		return err
	}
	for _, name := range clusters {
		if path := f.kubeconfig(name); exists(path) {
			return fmt.Errorf("%s would be overwritten; move it, or choose another directory", path)
		}
	}
	return nil
}

// prepare records the whole fleet before any of it runs, so that Down finds
// every process even if this one is killed.
func (f *Fleet) prepare(ctx context.Context, o *Options) ([]*plan, error) {
	programs, err := controlplane.Find(ctx, o.Progress, o.programs()...)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(
		os.RemoveAll(f.dataDir()), // Left by an Up or a Down that was killed.
		os.MkdirAll(f.dataDir(), 0o700),
		os.MkdirAll(f.LogDir(), 0o755),
		f.linkKubectl(programs[controlplane.Kubectl]),
	); err != nil {
		return nil, err
	}
	var plans []*plan
	for _, name := range o.clusterNames() {
		p, err := f.planCluster(ctx, name, o, programs)
		if err != nil {
			return nil, fmt.Errorf("preparing %s: %w", name, err)
		}
		plans = append(plans, p)
	}
	return plans, f.save()
}

// linkKubectl leaves a kubectl that is already there alone.
func (f *Fleet) linkKubectl(target string) error {
	if _, err := os.Stat(f.Kubectl()); err == nil {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(f.Kubectl()), 0o755), os.RemoveAll(f.Kubectl()), os.Symlink(target, f.Kubectl()))
}

func boot(ctx context.Context, plans []*plan, progress io.Writer) error {
	var mu sync.Mutex
	inParallel := func(plans []*plan, done string, step func(context.Context, *plan) error) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, p := range plans {
			group.Go(func() error {
				if err := step(ctx, p); err != nil {
					return fmt.Errorf("starting %s: %w", p.Name, err)
				}
				mu.Lock()
				defer mu.Unlock()
				fmt.Fprintln(progress, p.Name, done)
				return nil
			})
		}
		return group.Wait()
	}
	fmt.Fprintln(progress, "Starting the clusters")
	err := inParallel(plans, "is up", func(ctx context.Context, p *plan) error { return p.boot(ctx) })
	if err != nil || len(plans) == 0 || plans[0].Name != HubName {
		return err
	}
	hub, members := plans[0], plans[1:]
	done := "has joined"
	if hub.Agent == nil {
		done = "is registered"
	}
	return inParallel(members, done, func(ctx context.Context, p *plan) error {
		return p.join(ctx, hub, slices.Index(members, p))
	})
}
