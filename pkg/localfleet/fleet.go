// Package localfleet runs a fleet of real Kubernetes control planes, and
// Flotilla's agents, as processes on one machine.
//
// Everything about a fleet is in its directory, so any process can Open it.
package localfleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"flotilla.dev/flotilla/pkg/localfleet/process"
)

const (
	// HubName names the hub among a fleet's clusters.
	HubName = "hub"
	// Namespace is where both charts are installed.
	Namespace = "fleet-system"

	loopback = "127.0.0.1"
)

// ErrNoFleet means that a directory holds no fleet.
var ErrNoFleet = errors.New("no fleet")

// Fleet is a set of clusters that share a directory.
type Fleet struct {
	Dir string `json:"-"`
	// Clusters starts with the hub.
	Clusters []*Cluster
}

// MemberName names the nth member, counting from 1.
func MemberName(n int) string {
	return fmt.Sprintf("member-%d", n)
}

// Open returns the fleet in dir, whether it is running or not.
func Open(dir string) (*Fleet, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	f := &Fleet{Dir: dir}
	state, err := os.ReadFile(f.statePath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w in %s; `localfleet up` starts one", ErrNoFleet, dir)
	} else if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(state, f); err != nil {
		return nil, fmt.Errorf("reading %s: %w", f.statePath(), err)
	}
	// The paths in it are absolute: acting on a copy would act on the original.
	for _, c := range f.Clusters {
		if !sameFile(c.Dir, filepath.Join(f.dataDir(), c.Name)) {
			return nil, fmt.Errorf("the fleet in %s was made in %s and works only there; move it back, or delete it", dir, filepath.Dir(c.Kubeconfig))
		}
	}
	return f, nil
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

func (f *Fleet) save() error {
	state, err := json.MarshalIndent(f, "", "  ")
	if err != nil {
		return err
	}
	draft := f.statePath() + ".new"
	if err := os.WriteFile(draft, state, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, f.statePath())
}

func (f *Fleet) dataDir() string   { return filepath.Join(f.Dir, ".localfleet") }
func (f *Fleet) statePath() string { return filepath.Join(f.dataDir(), "fleet.json") }

// LogDir holds a log for each process, and outlives the fleet.
func (f *Fleet) LogDir() string { return filepath.Join(f.Dir, "logs") }

// Kubectl is the path of a kubectl that suits the clusters.
func (f *Fleet) Kubectl() string { return filepath.Join(f.Dir, "bin", "kubectl") }

// Cluster returns the cluster of that name, or nil.
func (f *Fleet) Cluster(name string) *Cluster {
	if i := slices.IndexFunc(f.Clusters, func(c *Cluster) bool { return c.Name == name }); i >= 0 {
		return f.Clusters[i]
	}
	return nil
}

// Start starts a cluster ("hub", "member-1") or an agent ("hub-agent",
// "member-1-agent") with the data and ports that it had, and waits until it
// serves. Like a kubelet, a cluster brings back an agent that exited by itself.
// If Start fails, it stops what it had started.
func (f *Fleet) Start(ctx context.Context, name string) error {
	return f.onPart(ctx, name, func(c *Cluster, isAgent bool) error {
		idle := slices.DeleteFunc(c.Servers(), Server.Running)
		var err error
		switch {
		case !isAgent:
			err = c.resume(ctx)
		case !c.APIServer.Running():
			return fmt.Errorf("%s runs in %s, which is stopped; start %[2]s first", name, c.Name)
		default:
			err = c.start(ctx, *c.Agent)
		}
		if err != nil {
			return errors.Join(err, stop(slices.DeleteFunc(idle, func(s Server) bool { return !s.Running() })...))
		}
		return nil
	})
}

// Stop stops a cluster or an agent, named as for Start. A stopped cluster's
// agent is left running, cut off as in a real outage.
func (f *Fleet) Stop(ctx context.Context, name string) error {
	return f.onPart(ctx, name, func(c *Cluster, isAgent bool) error {
		if isAgent {
			return c.Agent.Stop()
		}
		return stop(c.controlPlane()...)
	})
}

func (f *Fleet) onPart(ctx context.Context, name string, act func(c *Cluster, isAgent bool) error) error {
	unlock, err := process.LockDir(ctx, f.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	var names []string
	for _, c := range f.Clusters {
		if name == c.Name {
			return act(c, false)
		}
		names = append(names, c.Name)
		if c.Agent != nil {
			if name == c.Agent.Name {
				return act(c, true)
			}
			names = append(names, c.Agent.Name)
		}
	}
	return fmt.Errorf("the fleet has no part named %q; choose from %s", name, strings.Join(names, ", "))
}

// Down stops every process and deletes the clusters' data and kubeconfigs. Logs stay.
func (f *Fleet) Down(ctx context.Context) error {
	unlock, err := process.LockDir(ctx, f.Dir)
	if err != nil {
		return err
	}
	defer unlock()
	return f.destroy()
}

func (f *Fleet) destroy() error {
	var group errgroup.Group
	for _, c := range f.Clusters {
		group.Go(func() error {
			servers := c.Servers()
			for i := range servers {
				servers[i].Grace = 0 // There is nothing left to save.
			}
			return errors.Join(stop(servers...), os.RemoveAll(c.Kubeconfig))
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	// The record goes first, so that a removal cut short leaves no half of a fleet.
	return errors.Join(os.RemoveAll(f.statePath()), os.RemoveAll(f.dataDir()))
}
