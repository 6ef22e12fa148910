package rollout

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"flotilla.dev/flotilla/apis/placement"
)

// A run's status must fit etcd's 1.5 MiB at every step, so it has less detail as the run grows.
const (
	// MaxRunClusters is how many clusters a run can update and vacate.
	MaxRunClusters = 5000
	// detailedClusters is the size up to which a finished cluster keeps its Started condition.
	detailedClusters   = 1000
	maxPendingClusters = 500
	// clustersBudget is the room for the lists of clusters. If the clusters' overrides
	// would overflow it, they are not listed.
	clustersBudget = 1300_000
	// These bound the JSON of a cluster's entry, less its name, and of its parts.
	entryBytes, conditionBytes, overrideListsBytes, overrideNameBytes = 40, 160, 70, 30
)

// Fleet is a placement as one pass sees it, after evictions and scheduling.
type Fleet struct {
	// Placement is nil if it does not exist.
	Placement placement.Placement
	// PolicyIndex is the index of the policy snapshot that the picks follow.
	// It is empty until the scheduler has judged the current policy.
	PolicyIndex string
	// Refusal says why the placement's present spec is not acted on, if it is not. It fails a new run.
	Refusal string
	Targets []Target
}

// Release is the content that a run fixes at initialization.
type Release struct {
	ResourceIndex  string
	OverrideChunks []string
	// Overrides gives those that reach a cluster. It may be nil if there are none.
	Overrides func(Target) placement.ApplicableOverrides
	// Problem, as a sentence, says why there is no such content. It fails the run.
	Problem string
}

// Initialize plans a run, or fails it for good. The strategy is nil if it does not exist.
// It returns nil when the run must wait for the scheduler.
//
// It calls release only once all else is in order, so that a run that is refused takes
// no snapshot. An error from release is returned as it is, and decides nothing.
func Initialize(run placement.UpdateRun, strategy *placement.UpdateStrategySpec, fleet Fleet, release func() (Release, error), now time.Time) (*placement.UpdateRunStatus, error) {
	rec := newRecorder(run, now)
	refuse := func(problem string) (*placement.UpdateRunStatus, error) {
		status := &placement.UpdateRunStatus{}
		rec.set(&status.Conditions, placement.ConditionInitialized, isFalse, placement.ReasonRunNotInitialized,
			fmt.Sprintf("%.2000s Correct that, and create a new run.", problem))
		return status, nil
	}
	if problem := cmp.Or(placementProblem(run, fleet.Placement), indexProblem(run), strategyProblem(run, strategy), fleet.Refusal); problem != "" {
		return refuse(problem)
	}
	if fleet.PolicyIndex == "" {
		return nil, nil
	}
	spec, targets := fleet.Placement.GetSpec(), byName(fleet.Targets)
	if problem := targetsProblem(spec.Policy, targets); problem != "" {
		return refuse(problem)
	}
	members, problem := assignStages(strategy.Stages, targets)
	if problem != "" {
		return refuse(problem)
	}
	content, err := release()
	if err != nil {
		return nil, err
	}
	if content.Problem != "" {
		return refuse(content.Problem)
	}

	status := &placement.UpdateRunStatus{
		PolicySnapshotIndexUsed:      fleet.PolicyIndex,
		PolicyObservedClusterCount:   countPicked(targets),
		ResourceSnapshotIndexUsed:    content.ResourceIndex,
		OverrideChunks:               content.OverrideChunks,
		AppliedStrategy:              spec.Strategy.ApplyStrategy.DeepCopy(),
		StagedUpdateStrategySnapshot: strategy.DeepCopy(),
	}
	overrides := listedOverrides(targets, content)
	for i, stage := range strategy.Stages {
		status.StagesStatus = append(status.StagesStatus, placement.StageStatus{
			StageName:             stage.Name,
			Clusters:              clusterEntries(members[i], overrides),
			BeforeStageTaskStatus: taskEntries(stage.BeforeStageTasks, run.GetName()+"-before-"+stage.Name),
			AfterStageTaskStatus:  taskEntries(stage.AfterStageTasks, run.GetName()+"-after-"+stage.Name),
		})
	}
	released := slices.DeleteFunc(slices.Clone(targets), func(t Target) bool { return t.Picked })
	status.DeletionStageStatus = &placement.StageStatus{StageName: placement.DeleteStageName, Clusters: clusterEntries(released, nil)}
	rec.set(&status.Conditions, placement.ConditionInitialized, isTrue, placement.ReasonRunInitialized, "")
	return status, nil
}

func placementProblem(run placement.UpdateRun, p placement.Placement) string {
	if problem := gone(p, run.GetSpec().PlacementName); problem != "" || p.GetSpec().Strategy.Type == placement.External {
		return problem
	}
	return fmt.Sprintf("Placement %q rolls out by itself: its strategy.type must be External.", p.GetName())
}

func indexProblem(run placement.UpdateRun) string {
	index := run.GetSpec().ResourceSnapshotIndex
	if n, err := strconv.Atoi(index); index != "" && (err != nil || n < 0) {
		return fmt.Sprintf("resourceSnapshotIndex %.40q is not an integer of 0 or more.", index)
	}
	return ""
}

func strategyProblem(run placement.UpdateRun, strategy *placement.UpdateStrategySpec) string {
	if strategy == nil {
		return fmt.Sprintf("Strategy %q does not exist.", run.GetSpec().StagedRolloutStrategyName)
	}
	for i, stage := range strategy.Stages {
		after := stage.AfterStageTasks
		switch {
		case slices.ContainsFunc(strategy.Stages[:i], func(s placement.Stage) bool { return s.Name == stage.Name }):
			return fmt.Sprintf("Two stages are named %s.", stage.Name)
		case slices.ContainsFunc(stage.BeforeStageTasks, func(t placement.StageTask) bool { return t.Type != placement.ApprovalTask }):
			return fmt.Sprintf("Only an Approval can come before stage %s.", stage.Name)
		case len(after) == 2 && after[0].Type == after[1].Type:
			return fmt.Sprintf("Both tasks after stage %s are of type %s.", stage.Name, after[0].Type)
		case slices.ContainsFunc(after, func(t placement.StageTask) bool {
			return t.Type == placement.TimedWaitTask && (t.WaitTime == nil || t.WaitTime.Duration <= 0)
		}):
			return fmt.Sprintf("The TimedWait after stage %s needs a waitTime above 0.", stage.Name)
		}
	}
	return ""
}

func targetsProblem(policy *placement.Policy, targets []Target) string {
	switch picked := countPicked(targets); {
	case picked != policy.Wanted(picked):
		return fmt.Sprintf("The placement asks for %d clusters and has %d.", policy.Wanted(picked), picked)
	case len(targets) == 0:
		return "The placement has no cluster to update or vacate."
	case len(targets) > MaxRunClusters:
		return fmt.Sprintf("A run can cover %d clusters, and the placement has %d: divide it.", MaxRunClusters, len(targets))
	}
	return ""
}

// assignStages puts each picked cluster in its one stage, in the order of update.
func assignStages(stages []placement.Stage, targets []Target) (members [][]Target, problem string) {
	members = make([][]Target, len(stages))
	stageOf := map[string]string{}
	for i, stage := range stages {
		selector, err := metav1.LabelSelectorAsSelector(stage.LabelSelector)
		if err != nil {
			return nil, fmt.Sprintf("The labelSelector of stage %s is invalid: %v.", stage.Name, err)
		}
		rank := map[string]int{}
		for _, t := range targets {
			if !t.Picked || !selector.Matches(labels.Set(t.Labels)) {
				continue
			}
			if other, taken := stageOf[t.Cluster]; taken {
				return nil, fmt.Sprintf("Cluster %s is in both stage %s and stage %s.", t.Cluster, other, stage.Name)
			}
			if key := stage.SortingLabelKey; key != nil {
				if rank[t.Cluster], err = strconv.Atoi(t.Labels[*key]); err != nil {
					return nil, fmt.Sprintf("Stage %s sorts by label %q, which cluster %s must have, as an integer.", stage.Name, *key, t.Cluster)
				}
			}
			stageOf[t.Cluster], members[i] = stage.Name, append(members[i], t)
		}
		slices.SortStableFunc(members[i], func(a, b Target) int { return cmp.Compare(rank[a.Cluster], rank[b.Cluster]) })
	}
	var left []string
	for _, t := range targets {
		if _, staged := stageOf[t.Cluster]; t.Picked && !staged {
			left = append(left, t.Cluster)
		}
	}
	if len(left) > 0 {
		return nil, fmt.Sprintf("No stage matches %s.", some(left, 10))
	}
	return members, ""
}

// listedOverrides returns each cluster's overrides, or nil if the status has no room for them.
func listedOverrides(targets []Target, content Release) map[string]placement.ApplicableOverrides {
	if content.Overrides == nil {
		return nil
	}
	size := len(targets) * (entryBytes + conditionBytes)
	if len(targets) <= detailedClusters {
		size += len(targets) * conditionBytes
	}
	listed := map[string]placement.ApplicableOverrides{}
	for _, t := range targets {
		size += len(t.Cluster)
		if !t.Picked {
			continue
		}
		o := content.Overrides(t)
		listed[t.Cluster] = o
		if len(o.ClusterResourceOverrides)+len(o.ResourceOverrides) > 0 {
			size += overrideListsBytes
		}
		for _, name := range o.ClusterResourceOverrides {
			size += len(name) + len(`"",`)
		}
		for _, name := range o.ResourceOverrides {
			size += len(name.Name) + len(name.Namespace) + overrideNameBytes
		}
	}
	if size > clustersBudget {
		return nil
	}
	return listed
}

func clusterEntries(targets []Target, overrides map[string]placement.ApplicableOverrides) []placement.ClusterUpdateStatus {
	entries := make([]placement.ClusterUpdateStatus, len(targets))
	for i, t := range targets {
		entries[i] = placement.ClusterUpdateStatus{
			ClusterName:                      t.Cluster,
			ClusterResourceOverrideSnapshots: slices.Clone(overrides[t.Cluster].ClusterResourceOverrides),
			ResourceOverrideSnapshots:        slices.Clone(overrides[t.Cluster].ResourceOverrides),
		}
	}
	return entries
}

func taskEntries(tasks []placement.StageTask, requestName string) []placement.StageTaskStatus {
	var entries []placement.StageTaskStatus
	for _, task := range tasks {
		entry := placement.StageTaskStatus{Type: task.Type}
		if task.Type == placement.ApprovalTask {
			entry.ApprovalRequestName = requestName
		}
		entries = append(entries, entry)
	}
	return entries
}
