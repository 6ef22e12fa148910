package delivery

import "testing"

func TestCurrent(t *testing.T) {
	holding := ClusterBindingSpec{Content: &Content{Revision: "new"}}
	removing := ClusterBindingSpec{Content: holding.Content, Removal: "Delete"}
	tests := map[string]struct {
		spec   ClusterBindingSpec
		report Report
		want   bool
	}{
		"an answer":                        {holding, Report{ObservedGeneration: 2, Revision: "new", State: Available}, true},
		"no report":                        {holding, Report{}, false},
		"an earlier generation":            {holding, Report{ObservedGeneration: 1, Revision: "new", State: Available}, false},
		"from before a restore":            {holding, Report{ObservedGeneration: 2, Revision: "forgotten", State: Available}, false},
		"a forgotten removal":              {holding, Report{ObservedGeneration: 2, State: Removed}, false},
		"a removal, which has no revision": {removing, Report{ObservedGeneration: 2, State: Removed}, true},
	}
	for name, tc := range tests {
		b := &ClusterBinding{Generation: 2, Spec: tc.spec, Status: tc.report}
		if got := b.Current() != nil; got != tc.want {
			t.Errorf("%s: Current() is set: %t, want %t", name, got, tc.want)
		}
	}
}
