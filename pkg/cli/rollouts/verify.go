package rollouts

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/replicas"
	"flotilla.dev/flotilla/pkg/rollout"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// settleTime stands in for a check that the user has no right to make. It is
// twice what the hub, by default, takes to batch an edit and to report on it.
const settleTime = 3 * time.Second

func unverifiable(err error) bool {
	return apierrors.IsForbidden(err) || errors.Is(err, view.ErrUnreadable)
}

// patience times how long something has stayed the same.
type patience struct {
	what  string
	since time.Time
}

func (p *patience) exhausted(what string, limit time.Duration) bool {
	if p.what != what || p.since.IsZero() {
		*p = patience{what, time.Now()}
	}
	return time.Since(p.since) >= limit
}

// outstanding repeats the hub's decisions on live objects, overrides and clusters,
// as a status cannot tell of an edit that the hub has yet to see. It says what the
// status or the bindings lack, or nothing.
func (s *subject) outstanding(ctx context.Context) (string, error) {
	history, err := s.hub.History(ctx, s.p)
	if err != nil {
		return "", err
	}
	release, err := s.hub.LiveRelease(ctx, s.p, history)
	switch st := s.p.GetStatus(); {
	case err != nil:
		return "", err
	case s.external():
	case release.Index == "":
		return "The hub has an edit that is not yet a revision.", nil
	case release.Missed != nil:
		return "", nil
	case release.Index != st.ObservedResourceIndex || st.FailedRelease != nil:
		return "Revision " + release.Index + " is on its way.", nil
	}

	bound, err := s.hub.Bound(ctx, s.p)
	if err != nil {
		return "", err
	}
	picks, err := s.schedule(ctx, bound)
	if err != nil || !view.PickedIn(picks).Equal(bound.Picked()) {
		return "The fleet has changed, and the picks have yet to follow.", err
	}
	if s.p.GetSpec().Policy.Divides() {
		if step := bound.With(picks).Divide(release, view.Ledgers{}, func(string) bool { return false }, time.Now()); len(step.Grown)+len(step.Shrunk)+len(step.Moving) > 0 || s.miscounts(release) {
			return "The replicas have yet to follow the latest change.", nil
		}
	}
	key, err := s.hub.Key(ctx)
	for _, t := range bound.Targets() {
		switch {
		case t.Skip, t.FailedOver && t.Removing:
		case !t.Picked || t.Revision != key.Revision(release.For(t.Cluster, t.Labels).Sets...):
			return t.Cluster + " has yet to get the latest change.", err
		case t.Health != rollout.Ready:
			return t.Cluster + ": " + t.Detail, err
		}
	}
	return "", err
}

// miscounts reports whether the status has yet to tell of a new total.
func (s *subject) miscounts(release *view.Release) bool {
	return slices.ContainsFunc(s.p.GetStatus().Workloads, func(told placement.WorkloadStatus) bool {
		return slices.ContainsFunc(release.Workloads, func(w replicas.Workload) bool { return w.ID == told.WorkloadID && w.Total != told.Desired })
	})
}

func (s *subject) schedule(ctx context.Context, bound *view.Placement) ([]framework.Pick, error) {
	scheduler, err := view.Compile(s.p)
	if err != nil {
		return nil, err
	}
	neighbors, err := s.hub.LiveNeighbors(ctx, s.p)
	if err != nil {
		return nil, err
	}
	return scheduler.Schedule(bound.Clusters.Fleet(), bound.Request(neighbors)).Picks, nil
}
