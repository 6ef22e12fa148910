package framework

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"flotilla.dev/flotilla/apis/placement"
)

// Neighbor is another placement of the same scope.
type Neighbor struct {
	Name   string
	Labels map[string]string
	// Affinity is nil for PickFixed, which has none of its own.
	Affinity *placement.Affinity
	// Clusters are its picks.
	Clusters sets.Set[string]
}

// Seeks selects the placements whose clusters n must share.
func (n Neighbor) Seeks() labels.Selector {
	if n.Affinity == nil {
		return labels.Nothing()
	}
	return selectorOf(n.Affinity.PlacementAffinity)
}

// Avoids selects the placements whose clusters n must not share.
func (n Neighbor) Avoids() labels.Selector {
	if n.Affinity == nil {
		return labels.Nothing()
	}
	return selectorOf(n.Affinity.PlacementAntiAffinity)
}

// selectorOf lets a broken selector match nothing: its own placement reports
// the mistake, which must not stall the others.
func selectorOf(affinity *placement.PlacementAffinity) labels.Selector {
	if affinity != nil {
		if selector, err := metav1.LabelSelectorAsSelector(&affinity.LabelSelector); err == nil {
			return selector
		}
	}
	return labels.Nothing()
}

// Related reports whether either placement's affinity or anti-affinity selects
// the other. It reads only Labels and Affinity.
func Related(a, b Neighbor) bool {
	return a.selects(b) || b.selects(a)
}

func (n Neighbor) selects(other Neighbor) bool {
	return n.Seeks().Matches(labels.Set(other.Labels)) || n.Avoids().Matches(labels.Set(other.Labels))
}

// NewNeighbor describes a placement. The caller adds Clusters.
func NewNeighbor(p placement.Placement) Neighbor {
	n := Neighbor{Name: p.GetName(), Labels: p.GetLabels()}
	if policy := p.GetSpec().Policy; policy != nil {
		n.Affinity = policy.Affinity
	}
	return n
}

// Relates reports whether n has affinity or anti-affinity to other placements.
func (n Neighbor) Relates() bool {
	return n.Affinity != nil && (n.Affinity.PlacementAffinity != nil || n.Affinity.PlacementAntiAffinity != nil)
}

// BearsOn reports whether n belongs among the Neighbors of self's Request.
func (n Neighbor) BearsOn(self Neighbor) bool {
	// Affinities can form a ring through placements that are not related to self.
	link := self.Relates() && n.Affinity != nil && n.Affinity.PlacementAffinity != nil
	return n.Name != self.Name && (link || Related(self, n))
}
