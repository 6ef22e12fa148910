package placer

import (
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/mirror"
	"flotilla.dev/flotilla/pkg/replicas"
)

func (p *pass) mirrorStatuses(ctx context.Context) error {
	if s := p.spec().Strategy.ReportBackStrategy; !s.Mirrors() || s.Destination != placement.OriginalResource || p.release == nil {
		return nil
	}
	totals, err := p.mirroredTotals(ctx)
	if err != nil {
		p.note(placement.ConditionStatusMirrored, metav1.ConditionFalse, placement.ReasonMirrorFailed, err.Error())
		return err
	}
	single := p.spec().Policy.Wanted(0) == 1
	if !single && len(totals) == 0 {
		p.note(placement.ConditionStatusMirrored, metav1.ConditionFalse, placement.ReasonMirrorNeedsOne,
			"Nothing is mirrored: kinds other than workloads need PickFixed with one name or PickN with 1. For several clusters, use the destination WorkAPI.")
		return nil
	}
	if edited := p.memory.edits.last.Load(); edited != p.memory.mirrored {
		p.memory.mirrored = edited
		p.memory.mirror.Reset() // the object may have a new generation, or have been made again without its status
	}

	sources, applied := map[manifest.ID]mirror.Source{}, slices.IndexFunc(p.slots, (*slot).hasApplied)
	if single && applied >= 0 {
		sources = mirror.Whole(p.slots[applied].binding.Status.Statuses)
	}
	for id, t := range totals {
		sources[id] = t
	}
	condition, err := p.memory.mirror.Sync(ctx, p.release.set.Manifests, sources)
	if applied < 0 && condition.Status == metav1.ConditionTrue {
		condition.Status, condition.Reason, condition.Message = metav1.ConditionUnknown, placement.ReasonApplyPending, "Statuses are mirrored once a cluster has applied the objects."
	}
	p.notes = append(p.notes, condition)
	return err
}

func (s *slot) hasApplied() bool {
	if s.spec.Decision == nil || s.binding == nil || !s.lastContact.IsZero() {
		return false
	}
	report := s.binding.Current()
	return report != nil && (report.State == delivery.Applied || report.State == delivery.Available)
}

// mirroredTotals gathers the clusters' copies of each workload that the hub has outside an envelope.
func (p *pass) mirroredTotals(ctx context.Context) (map[manifest.ID]*mirror.Totals, error) {
	workloads, err := p.workloadsOf(ctx, p.release.set)
	if err != nil && !errors.Is(err, replicas.ErrTooMany) {
		return nil, err
	}
	scalable := map[manifest.ID]delivery.ScalePaths{}
	for _, w := range workloads {
		scalable[manifest.ID(w.ID)] = w.ScalePaths
	}
	totals := map[manifest.ID]*mirror.Totals{}
	for _, m := range p.release.set.Manifests {
		if paths, found := scalable[m.ID]; found || m.GroupKind() == (schema.GroupKind{Group: "apps", Kind: "DaemonSet"}) {
			totals[m.ID] = &mirror.Totals{Paths: paths}
		}
	}

	originals := map[string]map[manifest.ID]manifest.Manifest{} // by resource index
	for _, s := range p.slots {
		var index string
		if s.binding != nil && s.binding.Spec.Holds() {
			index = s.binding.Spec.Content.ResourceIndex
		}
		if originals[index] == nil {
			if originals[index], err = p.originalsAt(ctx, index, totals); err != nil {
				return nil, err
			}
		}
		copyOf := mirror.CopiesOn(s.binding)
		for id, t := range totals {
			c := copyOf(id)
			c.Original, c.Silent = originals[index][id], !s.lastContact.IsZero()
			c.Picked = s.spec.Decision != nil && !s.wanted.Hides(id)
			if c.Picked || c.Reported.Status != "" {
				t.Copies = append(t.Copies, c)
			}
		}
	}
	return totals, nil
}

// originalsAt returns the workloads as a resource snapshot has them, and none if that is lost.
func (p *pass) originalsAt(ctx context.Context, index string, totals map[manifest.ID]*mirror.Totals) (map[manifest.ID]manifest.Manifest, error) {
	originals := map[manifest.ID]manifest.Manifest{}
	set, err := p.open(ctx, p.history.ContentAt(index))
	if set != nil {
		for _, m := range set.Manifests {
			if totals[m.ID] != nil {
				originals[m.ID] = m
			}
		}
	}
	return originals, err
}
