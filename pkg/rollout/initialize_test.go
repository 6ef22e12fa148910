package rollout

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"flotilla.dev/flotilla/apis/placement"
)

const (
	external = "strategy: {type: External}"
	oneStage = "{name: all, labelSelector: {}}"
)

// ring is a stage of the clusters whose names start with the letter.
func ring(letter, rest string) string {
	return fmt.Sprintf("{name: %s, labelSelector: {matchLabels: {ring: %s}}, %s},", letter, letter, rest)
}

func strategyOf(stages string) *placement.UpdateStrategySpec {
	return decode[*placement.UpdateStrategySpec](`{stages: [` + stages + `]}`)
}

func TestInitializeFixesThePlan(t *testing.T) {
	w := newWorld(t, "strategy: {type: External, applyStrategy: {type: ReportDiff}}", "z").settled()
	w.pick("a1 a2 a3 b")
	for name, order := range map[string]string{"a1": "10", "a2": "9", "a3": "9"} {
		w.members[name].labels["order"] = order
	}
	strategy := strategyOf(ring("a", "sortingLabelKey: order, beforeStageTasks: [{type: Approval}]") + "{name: none}," +
		ring("b", "afterStageTasks: [{type: TimedWait, waitTime: 1h}, {type: Approval}]"))
	release := Release{ResourceIndex: "4", OverrideChunks: []string{"chunk"}, Overrides: func(t Target) (o placement.ApplicableOverrides) {
		if t.Cluster == "b" {
			o.ClusterResourceOverrides, o.ResourceOverrides = []string{"o-0"}, []placement.NamespacedName{{Namespace: "shop", Name: "o-1"}}
		}
		return o
	}}
	run := decode[*placement.StagedUpdateRun](`{metadata: {name: r, namespace: shop, generation: 1}}`)
	got := must(Initialize(run, strategy, w.fleet(), func() (Release, error) { return release, nil }, epoch))

	want := decode[*placement.UpdateRunStatus](`
conditions: [{type: Initialized, status: "True", reason: UpdateRunInitializedSuccessfully, observedGeneration: 1, lastTransitionTime: "2027-01-01T00:00:00Z"}]
policySnapshotIndexUsed: "0"
policyObservedClusterCount: 4
resourceSnapshotIndexUsed: "4"
overrideChunks: [chunk]
appliedStrategy: {type: ReportDiff}
stagesStatus:
- stageName: a
  clusters: [{clusterName: a2}, {clusterName: a3}, {clusterName: a1}]
  beforeStageTaskStatus: [{type: Approval, approvalRequestName: r-before-a}]
- {stageName: none, clusters: []}
- stageName: b
  clusters: [{clusterName: b, clusterResourceOverrideSnapshots: [o-0], resourceOverrideSnapshots: [{namespace: shop, name: o-1}]}]
  afterStageTaskStatus: [{type: TimedWait}, {type: Approval, approvalRequestName: r-after-b}]
deletionStageStatus: {stageName: kubernetes-fleet.io/deleteStage, clusters: [{clusterName: z}]}`)
	want.StagedUpdateStrategySnapshot = strategy
	expect(t, "status", want, got)
}

func TestInitializeRefuses(t *testing.T) {
	tests := map[string]struct {
		spec, stages, index string
		arrange             func(w *world)
		want                string
	}{
		"no placement":      {arrange: func(w *world) { w.placement = nil }, want: `Placement "p" does not exist`},
		"a rolling one":     {arrange: func(w *world) { w.placement.Spec.Strategy.Type = "" }, want: "must be External"},
		"no strategy":       {stages: "missing", want: `Strategy "s" does not exist`},
		"too few clusters":  {spec: pickN(3), want: "asks for 3 clusters and has 2"},
		"no clusters":       {arrange: func(w *world) { w.pick("") }, want: "no cluster to update or vacate"},
		"too many clusters": {arrange: func(w *world) { w.pick(manyClusters(MaxRunClusters + 1)) }, want: "can cover 5000 clusters"},
		"in two stages":     {stages: ring("a", "") + oneStage, want: "Cluster a is in both stage a and stage all"},
		"in no stage":       {stages: "{name: none}", arrange: func(w *world) { w.pick("a b c d e f g h i j k l") }, want: "No stage matches a, b, c, d, e, f, g, h, i, j and 2 more"},
		"duplicate stages":  {stages: oneStage + ", {name: all}", want: "Two stages are named all"},
		"invalid selector":  {stages: "{name: s, labelSelector: {matchExpressions: [{key: k, operator: Near}]}}", want: "labelSelector of stage s is invalid"},
		"no sorting label":  {stages: ring("a", "sortingLabelKey: order"), want: `label "order", which cluster a must have`},
		"not a number":      {stages: ring("a", "sortingLabelKey: ring"), want: "as an integer"},
		"two approvals":     {stages: ring("a", "afterStageTasks: [{type: Approval}, {type: Approval}]"), want: "Both tasks after stage a"},
		"a wait of 0":       {stages: ring("a", "afterStageTasks: [{type: TimedWait, waitTime: 0s}]"), want: "needs a waitTime"},
		"a wait before":     {stages: ring("a", "beforeStageTasks: [{type: TimedWait}]"), want: "Only an Approval"},
		"negative index":    {index: "-1", want: `"-1" is not an integer`},
		"wordy index":       {index: "latest", want: `"latest" is not an integer`},
		"lost snapshot":     {index: "7", want: "No such snapshot."},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, tc.spec+external, "a b")
			if tc.arrange != nil {
				tc.arrange(w)
			}
			strategy := strategyOf(oneStage)
			if tc.stages == "missing" {
				strategy = nil
			} else if tc.stages != "" {
				strategy = strategyOf(tc.stages)
			}
			run := &placement.ClusterStagedUpdateRun{Spec: placement.UpdateRunSpec{PlacementName: "p", StagedRolloutStrategyName: "s", ResourceSnapshotIndex: tc.index}}
			run.Status = *must(Initialize(run, strategy, w.fleet(), func() (Release, error) {
				expect(t, "the case that may take a snapshot", "lost snapshot", name)
				return Release{Problem: "No such snapshot."}, nil
			}, epoch))
			expect(t, "conditions", "Initialized=False/UpdateRunInitializedFailed", reasons(run.Status.Conditions))
			expectText(t, "message", tc.want, run.Status.Conditions[0].Message)
			expect(t, "unfinished", false, Unfinished(run))
		})
	}
}

func TestInitializeDecidesNothingTooEarly(t *testing.T) {
	unreadable := errors.New("unreadable")
	for policyIndex, want := range map[string]error{"": nil, "0": unreadable} {
		w := newWorld(t, external, "a")
		w.policyIndex = policyIndex
		status, err := Initialize(&placement.StagedUpdateRun{}, strategyOf(oneStage), w.fleet(), func() (Release, error) { return Release{}, unreadable }, epoch)
		if status != nil || !errors.Is(err, want) {
			t.Errorf("with policy index %q: got %v and %v, want no status and %v", policyIndex, status, err, want)
		}
	}
}

// manyClusters returns names of the greatest length.
func manyClusters(n int) string {
	var names strings.Builder
	for i := range n {
		fmt.Fprintf(&names, "%063d ", i)
	}
	return names.String()
}

func TestStatusFitsAtEveryStep(t *testing.T) {
	// etcd takes 1.5 MiB, of which stages, the strategy and metadata need some.
	const limit = 1400_000
	tests := map[string]struct {
		clusters, overrides int
		wantListed          bool
	}{
		"the most clusters":                {MaxRunClusters, 1, false},
		"the most that list one override":  {3400, 1, true},
		"the most with every condition":    {detailedClusters, 17, true},
		"the same with too many overrides": {detailedClusters, 18, false},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, external, manyClusters(tc.clusters))
			overrides := placement.ApplicableOverrides{}
			for range tc.overrides {
				overrides.ResourceOverrides = append(overrides.ResourceOverrides, placement.NamespacedName{Namespace: "namespace", Name: "image-10"})
			}
			run := &placement.StagedUpdateRun{Generation: 100, Spec: placement.UpdateRunSpec{State: placement.StateRun}}
			run.Status = *must(Initialize(run, strategyOf("{name: all, labelSelector: {}, maxConcurrency: 100%}"), w.fleet(), func() (Release, error) {
				return Release{ResourceIndex: "1", Overrides: func(Target) placement.ApplicableOverrides { return overrides }}, nil
			}, epoch))
			expect(t, "overrides are listed", tc.wantListed, run.Status.StagesStatus[0].Clusters[0].ResourceOverrideSnapshots != nil)
			w.runs = append(w.runs, run)
			started := w.names()
			w.pick(manyClusters(tc.clusters + 2*maxPendingClusters))
			for range 2 {
				w.writeStep(w.planStaged())
				if size := len(must(json.Marshal(run))); size > limit {
					t.Errorf("the run takes %d bytes", size)
				}
				w.report(started...)
			}
			expect(t, "progress", placement.ReasonRunSucceeded, progressOf(run).Reason)
		})
	}
}
