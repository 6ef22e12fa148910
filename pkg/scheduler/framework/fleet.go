package framework

import (
	"slices"
	"strings"
)

// Fleet is an immutable set of clusters.
type Fleet struct {
	clusters []*Cluster
}

// NewFleet returns the fleet of the given clusters, whose names must differ.
func NewFleet(clusters []*Cluster) *Fleet {
	sorted := slices.Clone(clusters)
	slices.SortFunc(sorted, func(a, b *Cluster) int { return strings.Compare(a.Name, b.Name) })
	return &Fleet{clusters: sorted}
}

// Clusters returns the clusters by ascending name. The slice must not be changed.
func (f *Fleet) Clusters() []*Cluster { return f.clusters }

// Get returns the named cluster, or nil.
func (f *Fleet) Get(name string) *Cluster {
	if i, ok := f.find(name, 0); ok {
		return f.clusters[i]
	}
	return nil
}

// find returns the index of a cluster. It tries guess first, so that walking
// the whole fleet by name takes linear time.
func (f *Fleet) find(name string, guess int) (int, bool) {
	if guess < len(f.clusters) && f.clusters[guess].Name == name {
		return guess, true
	}
	return slices.BinarySearchFunc(f.clusters, name, func(c *Cluster, name string) int { return strings.Compare(c.Name, name) })
}
