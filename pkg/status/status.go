// Package status computes a placement's status from the state of its clusters. It does no I/O.
package status

import (
	"cmp"
	"fmt"
	"iter"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

// Input is what a pass knows of a placement.
type Input struct {
	// Kind prefixes the top-level condition types.
	Kind       string
	Generation int64
	Now        time.Time
	Previous   *placement.PlacementStatus

	Scheduled metav1.Condition
	// Frozen means that this generation was refused, as Scheduled says.
	// The other stages then go on speaking of the last one that was accepted.
	Frozen bool
	// Wanted is how many clusters the policy asks for.
	Wanted int
	// Shortfall says why other clusters were not picked.
	Shortfall []string
	// Clusters are the picks, by name.
	Clusters []Cluster
	// Vacating is how many released clusters still hold objects.
	Vacating int
	// External means that update runs release the content.
	External bool

	// Index, Objects and ObjectCount describe the resource snapshot, if all clusters are measured against one.
	Index       string
	Objects     iter.Seq[placement.ResourceIdentifier]
	ObjectCount int

	Workloads []placement.WorkloadStatus
	Recovery  placement.Recovery

	// Notes are the conditions beside the stages.
	Notes []metav1.Condition
}

// Outcome is a status, and what it calls for.
type Outcome struct {
	placement.PlacementStatus
	// InFlight means that members are at work, so that another status is about to follow.
	InFlight bool
	// Complete means that every stage is True.
	Complete bool
	// Problem explains Summary.Reason if that needs a person.
	Problem string
}

// Reasons that appear only in the summary.
const (
	ReasonNoClusterPicked = "NoClusterPicked"
	ReasonVacating        = "Vacating"
)

// Compute returns the status.
func Compute(in Input) Outcome {
	verdicts := make([]verdict, len(in.Clusters))
	for i := range in.Clusters {
		verdicts[i] = judge(&in.Clusters[i])
	}
	var out Outcome
	out.ObservedResourceIndex, out.Recovery = in.Index, in.Recovery
	out.Summary = summarize(in, verdicts)
	out.InFlight = slices.ContainsFunc(verdicts, func(v verdict) bool { return v.severity == pending || v.severity == unavailable })

	in.Scheduled.Type = placement.ConditionScheduled
	stages := append([]metav1.Condition{in.Scheduled}, overallStages(in, verdicts)...)
	out.Complete = len(stages) > 1 && !slices.ContainsFunc(stages, func(c metav1.Condition) bool { return c.Status != metav1.ConditionTrue })
	reason, problem := cause(in, verdicts, stages[len(stages)-1])
	out.Summary.Reason, out.Problem = reason, delivery.Clip(problem)

	accepted := in.Generation
	if last := meta.FindStatusCondition(in.Previous.Conditions, in.Kind+placement.ConditionRolloutStarted); in.Frozen && last != nil {
		accepted = last.ObservedGeneration
	}
	for i, c := range slices.Concat(stages, in.Notes) {
		c.Type, c.Message, c.ObservedGeneration = in.Kind+c.Type, delivery.Clip(c.Message), in.Generation
		if i > 0 && i < len(stages) {
			c.ObservedGeneration = accepted
		}
		c.LastTransitionTime = since(c, in.Previous.Conditions, in.Now)
		out.Conditions = append(out.Conditions, c)
	}

	var clustersCut, objectsCut bool
	out.PlacementStatuses, clustersCut = listClusters(in, verdicts, accepted)
	out.SelectedResources, objectsCut = listObjects(in)
	out.Summary.Truncated = clustersCut || objectsCut
	out.Workloads = fitting(new(budget(workloadsBudget)), in.Workloads, &out.Summary.Truncated)
	return out
}

func since(c metav1.Condition, previous []metav1.Condition, now time.Time) metav1.Time {
	if last := meta.FindStatusCondition(previous, c.Type); last != nil && last.Status == c.Status {
		return last.LastTransitionTime
	}
	return metav1.NewTime(now).Rfc3339Copy()
}

func summarize(in Input, verdicts []verdict) placement.Summary {
	s := placement.Summary{Wanted: int32(in.Wanted), Picked: int32(len(verdicts)), Vacating: int32(in.Vacating), Resources: int32(in.ObjectCount)}
	// A member's counts are its own word, and must not wrap the sum around.
	add := func(sum *int32, n int32) { *sum += min(max(n, 0), math.MaxInt32-*sum) }
	for _, v := range verdicts {
		switch {
		case v.stage == stageDone:
			s.Ready++
		case v.severity == failed:
			s.Failed++
		}
		if v.isSilent() {
			s.Silent++
		}
		counts := v.report().Counts
		add(&s.Objects.Failed, counts.Failed)
		add(&s.Objects.Drifted, counts.Drifted)
		add(&s.Objects.Diffed, counts.Diffed)
	}
	s.Progress = fmt.Sprintf("%d/%d", s.Ready, s.Wanted)
	return s
}

// overallStages returns the stages after Scheduled, up to the first that some cluster has not passed.
func overallStages(in Input, verdicts []verdict) []metav1.Condition {
	if len(verdicts) == 0 {
		return nil
	}
	laggard := slices.MinFunc(verdicts, func(a, b verdict) int {
		if a.stage == stageRolloutStarted && b.stage == a.stage && a.status != b.status {
			return cmp.Compare(b.status, a.status) // Unknown before False
		}
		return cmp.Or(cmp.Compare(a.stage, b.stage), cmp.Compare(a.severity, b.severity))
	})
	if in.External && in.Index == "" && !laggard.Unreleased {
		return []metav1.Condition{{
			Type: placement.ConditionRolloutStarted, Status: metav1.ConditionUnknown, Reason: placement.ReasonRolloutExternal,
			Message: "The clusters hold different resource snapshots.",
		}}
	}
	comparesOnly, overridden, untrackable, behind := true, false, false, 0
	for _, v := range verdicts {
		comparesOnly = comparesOnly && v.ComparesOnly
		overridden = overridden || v.overridden()
		untrackable = untrackable || v.report().Untrackable
		if v.stage == laggard.stage {
			behind++
		}
	}
	var conditions []metav1.Condition
	for i, s := range passedStages(comparesOnly, overridden, untrackable) {
		switch {
		case stage(i) == laggard.stage:
			message := fmt.Sprintf("%d of %d clusters, such as %s: %s", behind, len(verdicts), laggard.Name, laggard.message)
			return append(conditions, metav1.Condition{Type: s.kind, Status: laggard.status, Reason: laggard.overall, Message: message})
		case stage(i) != stageScheduled:
			conditions = append(conditions, metav1.Condition{Type: s.kind, Status: metav1.ConditionTrue, Reason: s.overall, Message: s.message})
		}
	}
	return conditions
}

// cause says why a placement is not done: the root of it, rather than the first
// stage that shows it. One broken cluster is why the others wait.
func cause(in Input, verdicts []verdict, lastStage metav1.Condition) (reason, problem string) {
	worst := verdict{severity: fine}
	if len(verdicts) > 0 {
		worst = slices.MinFunc(verdicts, bySeverity)
	}
	note := slices.IndexFunc(in.Notes, func(c metav1.Condition) bool { return c.Status == metav1.ConditionFalse })
	root := slices.IndexFunc(in.Notes, func(c metav1.Condition) bool {
		return c.Type == placement.ConditionProgressing || c.Type == placement.ConditionDependenciesValid || c.Reason == placement.ReasonReplicasDoNotFit
	})
	switch {
	case in.Frozen:
		return in.Scheduled.Reason, in.Scheduled.Message
	case root >= 0:
		return in.Notes[root].Reason, in.Notes[root].Message
	case worst.severity == failed:
		return worst.overall, worst.Name + ": " + worst.message
	case worst.severity == silent:
		return placement.ReasonClusterSilent, "" // its MemberCluster has the event
	case worst.severity >= waiting && meta.IsStatusConditionTrue(in.Notes, placement.ConditionSuspended):
		return placement.ReasonSuspended, ""
	case worst.severity < noteworthy:
		return worst.overall, ""
	case in.Scheduled.Status == metav1.ConditionFalse:
		return in.Scheduled.Reason, in.Scheduled.Message
	case lastStage.Status != metav1.ConditionTrue:
		return lastStage.Reason, ""
	case note >= 0:
		return in.Notes[note].Reason, in.Notes[note].Message
	case meta.IsStatusConditionPresentAndEqual(in.Notes, placement.ConditionReplicasDivided, metav1.ConditionUnknown):
		return placement.ReasonReplicasMoving, ""
	case in.Vacating > 0 && !in.External:
		return ReasonVacating, ""
	case meta.IsStatusConditionTrue(in.Notes, placement.ConditionChangesPending):
		return placement.ReasonUnreleasedChanges, ""
	case len(verdicts) == 0:
		return ReasonNoClusterPicked, ""
	}
	return "", ""
}

func bySeverity(a, b verdict) int { return cmp.Compare(a.severity, b.severity) }
