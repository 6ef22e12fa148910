package status

import (
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"flotilla.dev/flotilla/apis/placement"
)

// Reached reports whether the status of a placement of some kind shows that a picked cluster was given this content.
func Reached(last *placement.PlacementStatus, kind, cluster, index string, overrides placement.ApplicableOverrides) bool {
	for _, entry := range last.PlacementStatuses {
		if entry.ClusterName == cluster {
			return entry.ObservedResourceIndex == index && meta.IsStatusConditionTrue(entry.Conditions, placement.ConditionWorkSynchronized) &&
				equality.Semantic.DeepEqual(entry.ApplicableOverrides, overrides)
		}
	}
	// A list that was cut leaves only what is said of all clusters.
	return last.Summary.Truncated && last.ObservedResourceIndex == index &&
		meta.IsStatusConditionTrue(last.Conditions, kind+placement.ConditionWorkSynchronized)
}
