package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/localfleet"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

const (
	parallelism = 8
	hubAgent    = localfleet.HubName + "-agent"
)

// bench is a run on one fleet. Its first error ends its context, after which every
// step returns at once and nothing is recorded, so that scenarios read as lists.
type bench struct {
	*options
	report   *report
	progress io.Writer
	ctx      context.Context
	fail     context.CancelCauseFunc
	// id is in the name and the labels of all that this run makes.
	id string

	hub   *site
	sites []*site
	// clusterNames are those of the real members' MemberClusters.
	clusterNames []string
	// local is nil unless localfleet runs the fleet. A temporary one is discarded whole.
	local     *localfleet.Fleet
	temporary bool
	simulated *simulation
	peakMB    map[string]float64

	floor        *window
	floorApps    *batch
	floorControl traffic.Counts
	placed       *batch
	settled      time.Time
}

func runOnFleet(ctx context.Context, b *bench, open func(*bench), scenarios []scenario) error {
	b.id, b.peakMB = rand.String(5), map[string]float64{}
	b.ctx, b.fail = context.WithCancelCause(ctx)
	open(b)
	for _, s := range scenarios {
		if b.ok() {
			b.logf("== %s: %s", s.name, s.about)
			s.run(b)
		}
	}
	err := context.Cause(b.ctx)
	b.fail(nil)

	b.ctx, b.fail = context.WithCancelCause(context.WithoutCancel(ctx))
	defer b.fail(nil)
	b.close(err != nil && ctx.Err() == nil)
	return errors.Join(err, context.Cause(b.ctx))
}

func (b *bench) ok() bool { return b.ctx.Err() == nil }

// check reports whether the run goes on.
func (b *bench) check(err error) bool {
	if err != nil {
		b.fail(err)
	}
	return b.ok()
}

func (b *bench) logf(format string, args ...any) {
	fmt.Fprintf(b.progress, "%6.0fs %s\n", time.Since(b.report.Started).Seconds(), fmt.Sprintf(format, args...))
}

func (b *bench) sleep(d time.Duration) {
	select {
	case <-b.ctx.Done():
	case <-time.After(d):
	}
}

// each calls do for 0 to n-1, in so many workers.
func (b *bench) each(workers, n int, do func(i int)) {
	workqueue.ParallelizeUntil(b.ctx, workers, n, do)
}

func (b *bench) sampleCount(usual int) int { return cmp.Or(b.samples, usual) }

// start starts a fleet in dir, or in a temporary folder.
func (b *bench) start(dir string, members int, hubValues, memberValues charts.Values) {
	var err error
	if b.temporary = dir == ""; b.temporary {
		if dir, err = os.MkdirTemp("", "flotilla-bench-"); !b.check(err) {
			return
		}
	}
	b.logf("Starting a hub and %d members in %s", members, dir)
	b.local, err = localfleet.Up(b.ctx, localfleet.Options{
		Dir: dir, Members: members, AgentDir: b.agents, HubValues: hubValues, MemberValues: memberValues, Attached: true, Progress: b.progress,
	})
	if !b.check(err) && b.temporary && b.local == nil {
		b.check(os.RemoveAll(dir)) // The error quotes the log that matters.
	}
}

func (b *bench) openReal() {
	dir := b.kubeconfigs
	if dir == "" {
		values := charts.Values{}
		if b.profile != "" {
			values["pprofPort"] = 6060
		}
		if b.start("", b.members, values, values); !b.ok() {
			return
		}
		dir = b.local.Dir
	} else if local, err := localfleet.Open(dir); !errors.Is(err, localfleet.ErrNoFleet) && b.check(err) {
		b.local = local
	}
	b.hub = b.connect(filepath.Join(dir, "hub.kubeconfig"))
	files, err := filepath.Glob(filepath.Join(dir, "member-*.kubeconfig"))
	b.check(err)
	for _, file := range files {
		b.sites = append(b.sites, b.connect(file))
	}
	var members cluster.MemberClusterList
	if !b.ok() || !b.check(b.hub.List(b.ctx, &members)) {
		return
	}
	for _, m := range members.Items {
		b.clusterNames = append(b.clusterNames, m.Name)
	}
	if len(files) == 0 || len(files) != len(members.Items) {
		b.fail(fmt.Errorf("the hub has %d members and %s has %d files named member-*.kubeconfig; it needs one for each, and at least one", len(members.Items), dir, len(files)))
	}
}

// sweep removes what this run has made, and waits until it is gone, or its removal would fall
// into a later window. On a hub with simulated members, it also removes what earlier runs failed to.
func (b *bench) sweep() {
	selector := runLabel + "=" + b.id
	if b.simulated != nil {
		selector = runLabel + "," + runLabel + "!=" + keptRun
	}
	parsed, err := labels.Parse(selector)
	b.check(err)
	mine := client.MatchingLabelsSelector{Selector: parsed}
	for _, kind := range []client.Object{&placement.ClusterStagedUpdateRun{}, &placement.ClusterStagedUpdateStrategy{}, &placement.ClusterResourcePlacement{}} {
		b.check(b.hub.DeleteAllOf(b.ctx, kind, mine))
	}
	left := b.follow(b.hub, placementsPath, selector)
	defer left.stop()
	left.awaitAll("gone", left.names(), gone)
	var namespaces []*tracker
	for _, s := range append([]*site{b.hub}, b.sites...) {
		t := b.follow(s, namespacesPath, selector)
		defer t.stop()
		names := t.names()
		b.each(parallelism, len(names), func(i int) {
			b.check(client.IgnoreNotFound(s.Delete(b.ctx, &corev1.Namespace{Name: names[i]})))
		})
		namespaces = append(namespaces, t)
	}
	for _, t := range namespaces {
		t.awaitAll("gone", t.names(), gone)
	}
}

func (b *bench) close(keepLogs bool) {
	if !b.temporary && b.hub != nil && !slices.Contains(b.sites, nil) && (b.simulated == nil || b.local.Clusters[0].Agent.Running()) {
		b.logf("Removing what has the label %s=%s; interrupt to leave it", runLabel, b.id)
		b.sweep()
	}
	ctx := context.WithoutCancel(b.ctx)
	if b.simulated != nil {
		// The agent goes first, or it would record that the members fell silent.
		b.check(b.local.Stop(ctx, hubAgent))
		b.simulated.stop()
		b.check(b.local.Stop(ctx, localfleet.HubName))
	}
	if !b.temporary || b.local == nil {
		return
	}
	if b.check(b.local.Down(ctx)); keepLogs {
		b.logf("The logs are in %s", b.local.LogDir())
	} else {
		b.check(os.RemoveAll(b.local.Dir))
	}
}
