package rollouts

import (
	"context"
	"slices"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/progress"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/rollout"
	"flotilla.dev/flotilla/pkg/snapshot"
)

// standing is which revision a placement is on, and how it got there.
type standing struct {
	// current is what the clusters are to hold. proven are those that runs have completed.
	current string
	proven  []string
	// failed is the revision that has missed its deadline, and missed says how. If rolledBack, the hub has gone back by itself.
	failed, missed string
	rolledBack     bool
	runs           []placement.UpdateRun
}

func (s *subject) standing(ctx context.Context, history *snapshot.History) (at standing, err error) {
	st := s.p.GetStatus()
	if s.external() {
		at.current = st.ObservedResourceIndex
		at.runs, err = progress.Runs(ctx, s.hub, view.Ref(s.p))
		at.followRuns()
	} else if at.current = view.Wanted(s.p, history); st.FailedRelease != nil && st.FailedRelease.ResourceIndex == at.current {
		at.failed, at.missed = at.current, rollout.Missed(at.current, st.FailedRelease.ClusterName, st.FailedRelease.Cause)
	}
	if last := st.LastAvailable; last != nil {
		at.proven = append(at.proven, last.ResourceIndex)
		if at.failed != "" && progress.FromStatus(s.p).RolledBack() {
			at.current, at.rolledBack = last.ResourceIndex, true
		}
	}
	return at, err
}

// followRuns goes by the last run that was set going.
func (at *standing) followRuns() {
	begun := slices.DeleteFunc(slices.Clone(at.runs), func(run placement.UpdateRun) bool {
		return run.GetSpec().State == placement.StateInitialize || run.GetStatus().ResourceSnapshotIndexUsed == ""
	})
	for _, run := range begun {
		if r := progress.DescribeRun(run); r.State == progress.Succeeded {
			at.proven = append(at.proven, r.Revision)
		}
	}
	if run := progress.Current(begun); run != nil {
		if at.current, at.missed = run.GetStatus().ResourceSnapshotIndexUsed, rollout.MissedDeadline(run.GetStatus()); at.missed != "" {
			at.failed = at.current
		}
	}
}
