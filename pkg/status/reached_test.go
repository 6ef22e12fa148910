package status

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/placement"
)

func TestReached(t *testing.T) {
	const kind = "ResourcePlacement"
	overridden := placement.ApplicableOverrides{ClusterResourceOverrides: []string{"o-1"}}
	given, waiting := Cluster{Name: "a", Index: "2"}, Cluster{Name: "b", Index: "2", Waiting: "Its turn has not come."}
	tests := map[string]struct {
		clusters       []Cluster
		cut            bool
		cluster, index string
		overrides      placement.ApplicableOverrides
		want           bool
	}{
		"given":                        {clusters: []Cluster{given, waiting}, cluster: "a", index: "2", want: true},
		"waiting":                      {clusters: []Cluster{given, waiting}, cluster: "b", index: "2"},
		"given an earlier snapshot":    {clusters: []Cluster{given}, cluster: "a", index: "3"},
		"given other overrides":        {clusters: []Cluster{given}, cluster: "a", index: "2", overrides: overridden},
		"not in a whole list":          {clusters: []Cluster{given}, cluster: "b", index: "2"},
		"cut, and all were given it":   {clusters: []Cluster{given}, cut: true, cluster: "a", index: "2", want: true},
		"cut, and of another snapshot": {clusters: []Cluster{given}, cut: true, cluster: "a", index: "3"},
		"cut, and some are waiting":    {clusters: []Cluster{given, waiting}, cut: true, cluster: "a", index: "2"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			last := Compute(Input{
				Kind: kind, Index: "2", Clusters: tc.clusters, Previous: &placement.PlacementStatus{}, Scheduled: metav1.Condition{Status: metav1.ConditionTrue},
			}).PlacementStatus
			if tc.cut {
				last.PlacementStatuses, last.Summary.Truncated = nil, true
			}
			if got := Reached(&last, kind, tc.cluster, tc.index, tc.overrides); got != tc.want {
				t.Errorf("Reached() = %t, want %t", got, tc.want)
			}
		})
	}
}
