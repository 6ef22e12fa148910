package view

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/text"
	"flotilla.dev/flotilla/pkg/manifest"
)

// Counts has each workload's replicas, by cluster.
type Counts map[placement.WorkloadID]map[string]int32

// Add records a count.
func (c Counts) Add(id placement.WorkloadID, cluster string, n int32) {
	if c[id] == nil {
		c[id] = map[string]int32{}
	}
	c[id][cluster] = n
}

// Shares returns the divided replicas that the clusters are to have in the end.
func (p *Placement) Shares() Counts {
	counts := Counts{}
	for _, b := range p.Bindings {
		for id, share := range sharesOf(b.Spec.Replicas) {
			if b.Spec.Decision != nil && b.Spec.Removal == "" {
				counts.Add(id, b.Cluster(), share.Target)
			}
		}
	}
	return counts
}

// Shift is how one workload's replicas would change.
type Shift struct {
	placement.WorkloadID
	Before int64 `json:"before"`
	After  int64 `json:"after"`
	// Clusters has those with any replicas before or after, the changed ones first.
	Clusters []ClusterShift `json:"clusters"`
}

// ClusterShift is one cluster's part of a Shift.
type ClusterShift struct {
	Name   string `json:"name"`
	Before int32  `json:"before"`
	After  int32  `json:"after"`
}

// Shifts lists the workloads whose counts differ on some cluster.
func Shifts(before, after Counts) (shifts []Shift) {
	ids := sets.KeySet(before).Union(sets.KeySet(after))
	for _, id := range slices.SortedFunc(maps.Keys(ids), func(a, b placement.WorkloadID) int { return CompareIDs(manifest.ID(a), manifest.ID(b)) }) {
		shift := Shift{WorkloadID: id}
		var unchanged []ClusterShift
		for _, name := range sets.List(sets.KeySet(before[id]).Union(sets.KeySet(after[id]))) {
			c := ClusterShift{name, before[id][name], after[id][name]}
			if shift.Before, shift.After = shift.Before+int64(c.Before), shift.After+int64(c.After); c.Before != c.After {
				shift.Clusters = append(shift.Clusters, c)
			} else if c.After > 0 {
				unchanged = append(unchanged, c)
			}
		}
		if len(shift.Clusters) > 0 {
			shift.Clusters = append(shift.Clusters, unchanged...)
			shifts = append(shifts, shift)
		}
	}
	return shifts
}

// ByCluster describes the shift in up to limit phrases, each for the clusters that change alike, and one for the rest.
func (s Shift) ByCluster(limit int) (phrases []string) {
	groups, rest := text.Fold(s.Clusters, limit, false, func(c ClusterShift) [2]int32 { return [2]int32{c.Before, c.After} })
	for _, group := range groups {
		phrases = append(phrases, fmt.Sprintf("%d → %d on %s", group[0].Before, group[0].After, text.Names(group, 3, func(c ClusterShift) string { return c.Name })))
	}
	if len(rest) > 0 {
		phrases = append(phrases, "and "+text.Count(len(rest), "other cluster"))
	}
	return phrases
}
