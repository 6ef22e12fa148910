package placer

import (
	"cmp"
	"slices"
	"time"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/payload"
	"flotilla.dev/flotilla/pkg/render"
)

// slot is one cluster's part in a pass. The steps edit spec, replacing what it
// points to rather than changing it, and writeBindings makes it so.
type slot struct {
	cluster string
	*member
	// binding is as last seen or written. It is nil if there is none, and has no UID if it is to be made again.
	binding *delivery.ClusterBinding
	// finished is a binding whose removal has ended, and which is to be deleted.
	finished *delivery.ClusterBinding
	spec     delivery.ClusterBindingSpec

	// earlier is the spec that the scheduler found, if it has changed it.
	earlier *delivery.ClusterBindingSpec
	// failing is true while work is kept off the cluster.
	failing bool
	// held says why it may not take new content, and heldUntil when that ends by itself. waits is true if it lacks some.
	held      string
	heldUntil time.Time
	waits     bool
	// wanted is the cluster's rendering of the pass's release.
	wanted rendered
	// runFailure is why the content of an update run cannot be rendered for it.
	runFailure *render.Failure
	// layouts must be stored before the binding refers to them.
	layouts []*payload.Layout
	// failure is why the binding could not be written.
	failure error
}

func (p *pass) newSlot(cluster string) *slot {
	return &slot{cluster: cluster, member: p.clusters.members[cluster], spec: delivery.ClusterBindingSpec{Placement: p.ref}}
}

func sortSlots(slots []*slot) {
	slices.SortFunc(slots, func(a, b *slot) int { return cmp.Compare(a.cluster, b.cluster) })
}

func findSlot(slots []*slot, cluster string) (int, bool) {
	return slices.BinarySearchFunc(slots, cluster, func(s *slot, name string) int { return cmp.Compare(s.cluster, name) })
}

func (p *pass) slot(cluster string) *slot {
	i, _ := findSlot(p.slots, cluster)
	return p.slots[i]
}

func (p *pass) slotsOf(clusters []string) []*slot {
	slots := make([]*slot, len(clusters))
	for i, cluster := range clusters {
		slots[i] = p.slot(cluster)
	}
	return slots
}

// needed is false once a cluster is neither picked nor holds anything.
func (s *slot) needed() bool { return s.spec.Decision != nil || s.spec.Content != nil }

func (s *slot) upToDate() bool {
	return s.spec.Holds() && s.spec.Content.Revision == s.wanted.revision
}

// vacate releases the cluster and orders its objects removed. An earlier order stands.
func (s *slot) vacate(policy placement.PropagationPolicy) {
	s.spec.Decision = nil
	if s.spec.Content != nil {
		s.spec.Removal = cmp.Or(s.spec.Removal, policy)
	}
}
