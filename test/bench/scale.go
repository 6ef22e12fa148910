package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/charts"
	"flotilla.dev/flotilla/pkg/localfleet"
	"flotilla.dev/flotilla/pkg/localfleet/traffic"
)

// keptRun takes the place of a run's id on the population, which outlasts the run.
const keptRun = "kept"

func (b *bench) openSimulated() { b.openHub(b.dir) }
func (b *bench) openEmptyHub()  { b.openHub("") }

// openHub starts a hub with no members. One that it resumes is left without its agent.
func (b *bench) openHub(dir string) {
	// Five minutes of history can pass etcd's default of 2 GB.
	b.check(os.Setenv("ETCD_QUOTA_BACKEND_BYTES", strconv.Itoa(8<<30)))
	if dir == "" {
		b.startHub("")
	} else if kept, err := localfleet.Open(dir); errors.Is(err, localfleet.ErrNoFleet) {
		if b.startHub(dir); b.ok() {
			b.check(errors.Join(os.WriteFile(b.sizesFile(), []byte(b.sizes()), 0o644), os.RemoveAll(b.populatedFile())))
		}
	} else if b.check(err) {
		b.resume(kept)
	}
	if b.ok() {
		b.newSimulation()
		b.hub = b.connect(b.local.Clusters[0].Kubeconfig)
	}
}

func (b *bench) startHub(dir string) {
	b.start(dir, 0, charts.Values{"metricsPort": 8080, "pprofPort": 6060}, nil)
}

func (b *bench) sizesFile() string     { return filepath.Join(b.dir, "sizes") }
func (b *bench) populatedFile() string { return filepath.Join(b.dir, "populated") }

func (b *bench) sizes() string {
	return fmt.Sprintf("--clusters %d --placements %d --clusters-each %d", b.clusters, b.placements, b.clustersEach)
}

func (b *bench) resume(kept *localfleet.Fleet) {
	hub := kept.Clusters[0]
	if sizes, err := os.ReadFile(b.sizesFile()); err != nil || hub.APIServer.Running() {
		b.fail(fmt.Errorf("the fleet in %s is in use, or not the benchmark's; choose another --dir", b.dir))
	} else if string(sizes) != b.sizes() {
		b.fail(fmt.Errorf("the hub in %s was made with %s; give those, or choose another --dir", b.dir, sizes))
	} else if program, err := filepath.Abs(filepath.Join(b.agents, "hubagent")); b.check(err) {
		b.logf("Resuming the hub in %s", b.dir)
		b.local, hub.Agent.Command[0] = kept, program
		b.check(kept.Stop(b.ctx, hubAgent))
		b.check(kept.Start(b.ctx, localfleet.HubName))
	}
}

// inGroups makes each placement pick one group of clusters by label.
func (a *batch) inGroups() *batch {
	a.width, a.policy = a.clustersEach, func(i int) *placement.Policy {
		group := &metav1.LabelSelector{MatchLabels: map[string]string{groupLabel: strconv.Itoa(i % (a.clusters / a.clustersEach))}}
		return &placement.Policy{PlacementType: placement.PickAll, Affinity: &placement.Affinity{ClusterAffinity: &placement.ClusterAffinity{
			Required: &placement.ClusterSelector{ClusterSelectorTerms: []placement.ClusterSelectorTerm{{LabelSelector: group}}},
		}}}
	}
	return a
}

// populate makes everything through the real agent, and takes up where an interrupted run left off.
func (b *bench) populate() {
	a := b.newBatchOf(keptRun, "app", b.placements).inGroups()
	b.placed = a
	if _, err := os.Stat(b.populatedFile()); b.dir != "" && err == nil {
		b.join(b.clusters)
		b.poll("fetched again", a.pairs(), b.simulated.delivered)
		b.startAgent(b.agentMetrics())
		b.sweep()
		return
	}
	b.check(b.local.Start(b.ctx, hubAgent))
	b.measure("populate: join", control{}, func() { b.join(b.clusters) })
	defer a.watched().tracker.stop()
	a.onEach([]*site{b.hub}, func(hub *site, i int) {
		if gone(a.tracker.state(a.names[i])) {
			a.writeApp(hub, i)
		}
	})
	// With few under way, each finishes before a status that is not final falls due.
	w := b.measure("populate: place", control{}, func() {
		defer a.tracker.showProgress("available", a.names, a.done)()
		b.each(b.inFlight, len(a.names), func(i int) {
			if gone(a.tracker.state(a.names[i])) {
				a.createPlacement(i)
			}
			a.tracker.await("available", a.names[i], a.done)
		})
	})
	b.row(fmt.Sprintf("Populate %d pairs", a.pairs()), w.Seconds, "s", noTarget)
	if b.dir != "" && b.ok() {
		b.check(os.WriteFile(b.populatedFile(), nil, 0o644))
	}
}

func (b *bench) oneMore() {
	a := b.newBatch("more", b.sampleCount(10)).inGroups().prepared()
	defer a.tracker.stop()
	var seconds []float64
	b.measure("one-more", control{}, func() { seconds = b.sample(len(a.names), a.placeOne) })
	b.p90Row("One more placement", seconds, 2)
}

// staged edits the first n apps, hands their placements over to runs, and times a run of each.
func (b *bench) staged(name string, n int) []float64 {
	a, runs := b.placed, b.newBatch(name, n)
	strategy := &placement.ClusterStagedUpdateStrategy{ObjectMeta: runs.meta("", runs.names[0])}
	for _, stage := range []string{"0", "1", "2"} {
		strategy.Spec.Stages = append(strategy.Spec.Stages, placement.Stage{
			Name: "stage" + stage, MaxConcurrency: new(intstr.FromString("50%")),
			LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{stageLabel: stage}},
		})
	}
	b.check(b.hub.Create(b.ctx, strategy))
	external := client.RawPatch(types.MergePatchType, []byte(`{"spec":{"strategy":{"type":"External","rollingUpdate":null}}}`))
	b.each(parallelism, n, func(i int) {
		b.check(b.hub.Patch(b.ctx, &placement.ClusterResourcePlacement{ObjectMeta: a.meta("", a.names[i])}, external))
	})
	a.watched().tracker.awaitAll("scheduled", a.names[:n], is(placementKind+placement.ConditionScheduled))
	b.each(parallelism, n, a.changeConfigMap)
	a.tracker.awaitAll("waiting for a run", a.names[:n], is(placementKind+placement.ConditionChangesPending))
	a.tracker.stop()

	t := b.follow(b.hub, runsPath, runs.selector)
	defer t.stop()
	seconds, before, succeeded := make([]float64, n), b.simulated.delivered(), is(placement.ConditionSucceeded)
	b.measure(name, control{}, func() {
		defer t.showProgress("finished", runs.names, succeeded)()
		b.each(n, n, func(i int) {
			seconds[i] = timed(func() {
				b.check(b.hub.Create(b.ctx, &placement.ClusterStagedUpdateRun{
					ObjectMeta: runs.meta("", runs.names[i]),
					Spec:       placement.UpdateRunSpec{PlacementName: a.names[i], StagedRolloutStrategyName: strategy.Name, State: placement.StateRun},
				}))
				t.await("finished", runs.names[i], succeeded)
			})
		})
	})
	if got := b.simulated.delivered() - before; got < n*a.width {
		b.fail(fmt.Errorf("the runs succeeded after %d deliveries of %d", got, n*a.width))
	}
	return seconds
}

func (b *bench) stagedRun() {
	b.row(fmt.Sprintf("Staged run over %d clusters at 50%% concurrency", b.clustersEach), b.staged("staged", 1)[0], "s", 5)
}

func (b *bench) stagedRuns() {
	b.p90Row("Such runs at once", b.staged("staged-many", min(b.runs, b.placements)), 65)
}

func (b *bench) restart() {
	metrics := b.agentMetrics()
	b.sleep(b.tail)
	b.usage() // Its peak goes with the process.
	b.check(b.local.Stop(b.ctx, hubAgent))
	newLeader := traffic.Counts{{Verb: "create", Resource: "events"}: 1}
	w := b.measure("restart", control{hub: newLeader}, func() { b.startAgent(metrics) })
	b.row("Hub agent restart, until it has caught up", w.Seconds, "s", 30)
	b.row("· hub writes", float64(w.Hub.Writes), "", 0)
}

// reconnect knows that all members are back by a placement that reaches them all.
func (b *bench) reconnect() {
	a := b.newBatch("reconnect", 2).prepared()
	defer a.tracker.stop()
	a.width = b.clusters
	calm := b.measure("reconnect: without", control{}, func() { a.placeOne(0) })
	cut := b.measure("reconnect", control{}, func() {
		b.simulated.dialer.CloseAll()
		a.placeOne(1)
	})
	b.row(fmt.Sprintf("%d members reconnect, until a new placement is Available on all", b.clusters), cut.Seconds, "s", noTarget)
	b.row("· that placement without the cut", calm.Seconds, "s", noTarget)
}

func (b *bench) besideWide() {
	large := b.newBulk("wide-large", b.configMaps, largeKB)
	large.width = b.clusters
	b.beside("beside-wide", large, b.newBatch("wide-small", 2*b.sampleCount(10)).inGroups().prepared())
}

func (b *bench) footprint() {
	b.memoryRow(roleHubAgent, 1000)
	b.sweep()
	// etcd stands still while it is defragmented, which could cost the agent its lease.
	b.check(b.local.Stop(b.ctx, hubAgent))
	endpoint := strings.TrimSuffix(b.local.Clusters[0].Etcd.HealthURL, "/health")
	etcd, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, Context: b.ctx})
	if !b.check(err) {
		return
	}
	defer etcd.Close()
	status, err := etcd.Status(b.ctx, endpoint)
	if !b.check(err) {
		return
	}
	_, compactErr := etcd.Compact(b.ctx, status.Header.Revision, clientv3.WithCompactPhysical())
	_, defragmentErr := etcd.Defragment(b.ctx, endpoint)
	if status, err = etcd.Status(b.ctx, endpoint); b.check(errors.Join(compactErr, defragmentErr, err)) {
		b.row("etcd, compacted and defragmented", float64(status.DbSize)/1e6, "MB", 400)
	}
}

// pickAllGrowth takes the cost of a pair to be the CPU time of the hub's agent, API server and etcd.
func (b *bench) pickAllGrowth() {
	const etcdRequestLimitKB = 1572
	var firstCost, firstSeconds float64
	for i, clusters := range b.pickAll {
		name := "pick-all-" + strconv.Itoa(clusters)
		b.sweep() // Or the last size's placements would follow each member that joins.
		b.measure(name+": join", control{}, func() { b.join(clusters) })
		// The first placement is not measured: it pays for what the hub sets up once.
		a := b.newBatch(name, 2).prepared()
		a.width = clusters
		if i == 0 {
			a.placeOne(1)
		}
		w := b.measure(name, control{}, func() { a.placeOne(0) })
		a.tracker.stop()
		stored, err := b.hub.get(placementsPath + "/" + a.names[0]).DoRaw(b.ctx)
		b.check(err)
		seconds := w.Seconds / float64(clusters)
		cost := (w.CPUSeconds[roleHubAgent] + w.CPUSeconds[roleHubAPI] + w.CPUSeconds[roleEtcd]) / float64(clusters)
		b.row(fmt.Sprintf("One placement on %d clusters, until Available", clusters), w.Seconds, "s", noTarget)
		b.row("· its size, with status", float64(len(stored))/1e3, "KB", etcdRequestLimitKB)
		b.row("· hub writes per pair", per(w.Hub.Writes, clusters), "", noTarget)
		b.row("· hub CPU per pair", cost*1e3, "ms", noTarget)
		if i == 0 {
			firstCost, firstSeconds = cost, seconds
			continue
		}
		b.row(fmt.Sprintf("· time per pair, against %d clusters", b.pickAll[0]), seconds/firstSeconds, "×", 2)
		if firstCost > 0 {
			b.row(fmt.Sprintf("· hub CPU per pair, against %d clusters", b.pickAll[0]), cost/firstCost, "×", 2)
		}
	}
}
