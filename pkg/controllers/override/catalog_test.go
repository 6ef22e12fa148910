package override

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

func TestUsesWaitsOnlyForPlacementsThatWillAnswer(t *testing.T) {
	use := placement.OverrideUse{Name: "shop", Objects: 1, Clusters: 3}
	tests := map[string]struct {
		laggardReason string
		want          []placement.OverrideUse
	}{
		"one that has yet to be reconciled": {},
		"one whose passes end in an error":  {laggardReason: placement.ReasonSchedulePending, want: []placement.OverrideUse{use}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			c := &Catalog{entries: map[types.NamespacedName]entry{}, effects: map[delivery.PlacementRef]recorded{}, restatus: func(types.NamespacedName) {}}
			o := &placement.ClusterResourceOverride{Name: "labels", UID: "1", Generation: 1}
			c.Observe(o, false)
			view, err := c.View(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			c.Record(delivery.PlacementRef{Name: "shop"}, view, Effects{{Name: o.Name}: use})

			laggard := &placement.ClusterResourcePlacement{Name: "laggard"}
			laggard.Status.Summary.Reason = tc.laggardReason
			got, complete := c.uses(o, []placement.Placement{&placement.ClusterResourcePlacement{Name: "shop"}, laggard})
			if diff := cmp.Diff(tc.want, got); diff != "" || complete != (tc.want != nil) {
				t.Errorf("uses() is complete: %t, with (-want +got):\n%s", complete, diff)
			}
		})
	}
}
