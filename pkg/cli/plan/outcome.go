package plan

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/progress"
	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/replicas"
	"flotilla.dev/flotilla/pkg/rollout"
)

// rollOut finds the order in which the placements' changes would happen, and what they would wait for.
func rollOut(subjects []*subject, now time.Time) {
	byRef, futures := map[delivery.PlacementRef]*future{}, make([]*future, len(subjects))
	for i, s := range subjects {
		futures[i] = &future{Placement: s.With(s.picks), release: s.release, upToDate: s.upToDate, failure: func(cluster string) string { return s.renderings[cluster].FailureMessage() }}
		byRef[s.ref] = futures[i]
	}
	dependencies := func(ref delivery.PlacementRef) []delivery.PlacementRef {
		if byRef[ref] == nil {
			return nil
		}
		return rollout.Dependencies(byRef[ref])
	}
	for _, f := range futures {
		var missing []delivery.PlacementRef
		for _, ref := range rollout.Dependencies(f) {
			if byRef[ref] == nil {
				missing = append(missing, ref)
			} else {
				f.needs = append(f.needs, byRef[ref])
			}
		}
		_, f.mistake = rollout.CheckDependencies(view.Ref(f), dependencies, missing)
	}
	play(futures, now)
	for i, s := range subjects {
		if s.effect.BadDependency = futures[i].mistake; s.release != nil {
			s.tell(futures[i], now)
		}
	}
}

// tell puts the end of a future into the effect.
func (s *subject) tell(f *future, now time.Time) {
	e := &s.effect
	e.Waves = f.waves
	e.Blocked, e.Gated = f.pending(now)
	if f.division != nil {
		s.after = f.Shares()
		if e.Blocked = sets.List(sets.New(e.Blocked...).Insert(f.division.Moving...)); f.division.Condition.Status == metav1.ConditionFalse {
			e.Undivided = f.division.Condition.Message
		}
	}
	if len(e.Blocked) == 0 {
		e.Blocked = nil
	} else {
		e.Waiting = s.waiting(f)
	}
	e.Replicas = view.Shifts(s.before, s.after)
	if len(e.Waves) == 0 && len(e.Blocked) == 0 && len(e.Replicas) > 0 {
		e.note("The new counts take effect at once, with no rollout.")
	} else if s.rescaled(f) {
		e.note("The new total takes effect at once, and does not wait for the rollout.")
	}
	if missed := s.release.Missed; missed != nil {
		e.Missed = rollout.Missed(missed.ResourceIndex, missed.ClusterName, missed.Cause)
		if s.release.RolledBack {
			e.note("It stays rolled back to resource snapshot %s until its objects or overrides change.", s.release.Index)
		}
	} else if c := progress.FromStatus(s).Note(placement.ConditionProgressing); c != nil && view.External(s) {
		e.note("Its last run failed. %s", c.Message)
	}
}

// rescaled reports whether replicas that stay divided have a new total.
func (s *subject) rescaled(f *future) bool {
	given := s.Shares()
	return f.division != nil && slices.ContainsFunc(s.effect.Replicas, func(shift view.Shift) bool {
		stays := slices.ContainsFunc(s.release.Workloads, func(w replicas.Workload) bool { return w.ID == shift.WorkloadID })
		return stays && given[shift.WorkloadID] != nil && shift.Before != shift.After
	})
}

func (s *subject) waiting(f *future) string {
	switch args := session.Args(s.ref); {
	case f.halted():
		return "The rollout is halted until the objects or overrides change, or `kubectl fleet rollout undo " + args + "`."
	case s.GetSpec().Suspend:
		return "The placement is suspended: `kubectl fleet rollout resume " + args + "` lets it go on."
	case view.External(s):
		return "The strategy is External, so an update run is needed: `kubectl fleet rollout start " + args + "`."
	case f.waiting == "" && f.division != nil && len(f.division.Moving) > 0:
		return "A cluster keeps its replicas until others are available in their place."
	case f.waiting == "" && len(s.effect.Gated) > 0:
		return s.effect.Gated[0].Message
	}
	return f.waiting
}
