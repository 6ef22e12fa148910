package view

import (
	"context"
	"slices"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// Peers describes every placement of a scope, without its picks.
func (h *Hub) Peers(ctx context.Context, namespace string) (peers []framework.Neighbor, err error) {
	outlines, err := h.Outlines(ctx, namespace)
	for _, o := range outlines {
		peers = append(peers, framework.NewNeighbor(o))
	}
	return peers, err
}

// LiveNeighbors is Neighbors, among the placements that are on the hub now.
func (h *Hub) LiveNeighbors(ctx context.Context, p placement.Placement) ([]framework.Neighbor, error) {
	peers, err := h.Peers(ctx, p.GetNamespace())
	if err != nil {
		return nil, err
	}
	return h.Neighbors(ctx, p, peers)
}

// Neighbors returns the peers that bear on a placement. It reads the picks of those whose Clusters are nil.
func (h *Hub) Neighbors(ctx context.Context, p placement.Placement, peers []framework.Neighbor) ([]framework.Neighbor, error) {
	self := framework.NewNeighbor(p)
	neighbors := slices.DeleteFunc(slices.Clone(peers), func(n framework.Neighbor) bool { return !n.BearsOn(self) })
	return neighbors, Each(len(neighbors), func(i int) (err error) {
		if n := &neighbors[i]; n.Clusters == nil {
			var bound Placement
			bound.Bindings, err = h.Bindings(ctx, delivery.PlacementRef{Namespace: p.GetNamespace(), Name: n.Name})
			n.Clusters = bound.Picked()
		}
		return err
	})
}
