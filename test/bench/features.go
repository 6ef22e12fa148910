package main

import (
	"fmt"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
)

func (b *bench) features() {
	for _, clusters := range slices.Compact([]int{min(5, b.clusters-1), b.clusters - 1}) {
		b.featuresOn(clusters)
	}
}

// featuresOn takes one placement through the optional features. It leaves a cluster to fail over to.
func (b *bench) featuresOn(clusters int) {
	title := "features-" + strconv.Itoa(clusters)
	a := b.newBatch(title, 2).prepared()
	defer a.tracker.stop()
	a.width = b.clusters
	a.placeOne(0)

	name := a.names[1]
	edit := func(obj client.Object, format string, args ...any) {
		b.check(b.hub.Patch(b.ctx, obj, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...))))
	}
	p := &placement.ClusterResourcePlacement{ObjectMeta: a.meta("", name)}
	scale := func(each int) {
		edit(&appsv1.Deployment{ObjectMeta: a.meta(name, appName)}, `{"spec":{"replicas":%d}}`, each*clusters)
	}
	runs := func(each, failovers int) func(state) bool {
		return func(s state) bool {
			return a.done(s) && len(s.Status.Failovers) == failovers && s.Status.Summary.Reason == "" &&
				len(s.Status.Workloads) == 1 && s.Status.Workloads[0].Ready == each*clusters
		}
	}
	step := func(measure string, until func(state) bool, do func()) {
		w := b.measure(title+": "+measure, control{}, func() { do(); a.tracker.await(measure, name, until) })
		b.row(fmt.Sprintf("On %d clusters: %s", clusters, measure), w.Seconds, "s", noTarget)
	}

	scale(2)
	a.width, a.policy = clusters, func(int) *placement.Policy {
		return &placement.Policy{
			PlacementType: placement.PickN, NumberOfClusters: new(int32(clusters)),
			ReplicaScheduling: &placement.ReplicaScheduling{Type: placement.Weighted}, Failover: &placement.Failover{AfterSeconds: 3600},
		}
	}
	a.amend = func(spec *placement.PlacementSpec) {
		spec.DependsOn, spec.Strategy.RollingUpdate.OnFailure = []placement.Dependency{{Name: a.names[0]}}, placement.RollbackOnFailure
	}
	step("place divided replicas after a dependency", runs(2, 0), func() { a.createPlacement(1) })
	step("scale", runs(3, 0), func() { scale(3) })

	// The member finds that it is sick when it is next given something to do.
	if b.check(b.hub.Get(b.ctx, client.ObjectKeyFromObject(p), p)) {
		b.simulated.sick.Store(&p.Status.PlacementStatuses[0].ClusterName)
	}
	scale(4)
	a.tracker.await("failed on one cluster", name, func(s state) bool { return s.Status.Summary.Failed == 1 && s.Status.Summary.Ready == clusters-1 })
	step("fail over", runs(4, 1), func() { edit(p, `{"spec":{"policy":{"failover":{"afterSeconds":1}}}}`) })
	b.simulated.sick.Store(nil)
	step("rebalance", runs(4, 0), func() { edit(p, `{"spec":{"rebalance":"1","policy":{"failover":{"afterSeconds":3600}}}}`) })

	a.writeConfigMap(b.hub, 1, appName, brokenText)
	a.tracker.await("failed everywhere", name, func(s state) bool { return s.Status.Summary.Failed == clusters })
	step("roll back", func(s state) bool { return a.done(s) && s.Status.Summary.Reason == placement.ReasonAutoRolledBack }, func() {
		edit(p, `{"spec":{"strategy":{"rollingUpdate":{"progressDeadlineSeconds":1}}}}`)
	})
}
