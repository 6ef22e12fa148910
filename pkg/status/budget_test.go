package status

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	_ "flotilla.dev/flotilla/test/seeded"
)

func failing(objects, messageBytes int) Cluster {
	c := reporting(delivery.Failed)
	c.Report.Message = strings.Repeat("<", messageBytes) // six bytes each in JSON
	c.Report.Counts.Failed = int32(objects)
	c.Report.FailedPlacements = slices.Repeat([]placement.FailedResource{{Condition: metav1.Condition{Message: strings.Repeat("x", messageBytes)}}}, objects)
	return c
}

func withObjects(in Input, count int) Input {
	object := placement.ResourceIdentifier{Group: "apps", Version: "v1", Kind: "Deployment", Namespace: "shop", Name: "storefront"}
	in.Objects, in.ObjectCount = slices.Values(slices.Repeat([]placement.ResourceIdentifier{object}, count)), count
	return in
}

func many(c Cluster, count int) []Cluster { return slices.Repeat([]Cluster{c}, count) }

// readBack returns a status as the API server would, and checks that it is one that stays.
func readBack(t rapid.TB, in Input) placement.PlacementStatus {
	encoded, err := json.Marshal(Compute(in).PlacementStatus)
	var stored placement.PlacementStatus
	if err != nil || json.Unmarshal(encoded, &stored) != nil || len(encoded) >= 1<<20 {
		t.Fatalf("the status has %d bytes; error: %v", len(encoded), err)
	}
	in.Previous, in.Now = &stored, in.Now.Add(time.Hour)
	if again := Compute(in).PlacementStatus; !equality.Semantic.DeepEqual(stored, again) {
		t.Fatalf("computing again changes it (-first +second):\n%s", cmp.Diff(stored, again))
	}
	return stored
}

func TestBudget(t *testing.T) {
	well := reporting(delivery.Available)
	boastful := failing(0, 0)
	boastful.Report.Counts = placement.ObjectCounts{Failed: math.MaxInt32, Drifted: -5}
	tests := map[string]struct {
		in        Input
		want      placement.Summary
		wantFirst []string
	}{
		"all that fits is listed": {
			in:        withObjects(inputOf(append(many(well, 299), failing(100, 2000))...), 1000),
			want:      placement.Summary{Progress: "299/300", Reason: "ApplyFailed", Wanted: 300, Picked: 300, Ready: 299, Failed: 1, Resources: 1000, Objects: placement.ObjectCounts{Failed: 100}},
			wantFirst: []string{"member-0000", "member-0001"},
		},
		"200 clusters with 100 large failures": {
			in:   withObjects(inputOf(many(failing(100, 4000), 200)...), 10_000),
			want: placement.Summary{Progress: "0/200", Reason: "ApplyFailed", Wanted: 200, Picked: 200, Failed: 200, Resources: 10_000, Objects: placement.ObjectCounts{Failed: 20_000}, Truncated: true},
		},
		"5,000 clusters": {
			in:        inputOf(append(many(well, 4995), Cluster{Waiting: "w"}, Cluster{}, reporting(delivery.Applied), Cluster{LastContact: noon}, failing(1, 9))...),
			want:      placement.Summary{Progress: "4995/5000", Reason: "ApplyFailed", Wanted: 5000, Picked: 5000, Ready: 4995, Failed: 1, Silent: 1, Objects: placement.ObjectCounts{Failed: 1}, Truncated: true},
			wantFirst: []string{"member-4999", "member-4998", "member-4997", "member-4996", "member-4995", "member-0000"},
		},
		"10,000 objects": {
			in:   withObjects(inputOf(well), 10_000),
			want: placement.Summary{Progress: "1/1", Wanted: 1, Picked: 1, Ready: 1, Resources: 10_000, Truncated: true},
		},
		"counts do not wrap": {
			in:   inputOf(boastful, boastful),
			want: placement.Summary{Progress: "0/2", Reason: "ApplyFailed", Wanted: 2, Picked: 2, Failed: 2, Objects: placement.ObjectCounts{Failed: math.MaxInt32}, Truncated: true},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got := readBack(t, tc.in)
			if diff := cmp.Diff(tc.want, got.Summary); diff != "" {
				t.Errorf("summary (-want +got):\n%s", diff)
			}
			for i, want := range tc.wantFirst {
				if name := got.PlacementStatuses[i].ClusterName; name != want {
					t.Errorf("entry %d is %s, want %s", i, name, want)
				}
			}
		})
	}
}

func TestSeveralClustersShowTheirFailures(t *testing.T) {
	for _, entry := range Compute(inputOf(many(failing(100, 4000), 200)...)).PlacementStatuses[:8] {
		if len(entry.FailedPlacements) == 0 {
			t.Errorf("%s shows no failure", entry.ClusterName)
		}
	}
}

func TestAnyTextIsMeasuredAndStays(t *testing.T) {
	text := rapid.OneOf(rapid.String(), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return strings.Repeat(string(b), 200) }))
	rapid.Check(t, func(t *rapid.T) {
		c := reporting(rapid.SampledFrom([]delivery.State{delivery.Failed, delivery.Applied, delivery.Available}).Draw(t, "state"))
		c.Report.Message = text.Draw(t, "message")
		c.Overrides.ClusterResourceOverrides = rapid.SliceOf(rapid.String()).Draw(t, "overrides")
		c.Overrides.ResourceOverrides = slices.Repeat([]placement.NamespacedName{{Name: "a", Namespace: "b"}}, rapid.IntRange(0, 3).Draw(t, "namespaced"))
		in := inputOf(c)
		in.Wanted, in.Shortfall, in.Generation = 2, []string{text.Draw(t, "shortfall")}, rapid.Int64Min(1).Draw(t, "generation")
		for _, entry := range readBack(t, in).PlacementStatuses {
			if bound, size := entrySize(entry, encodedSize(in.Generation)), encodedSize(entry); bound < size || bound > size+50 {
				t.Fatalf("entrySize() = %d for %d bytes", bound, size)
			}
		}
	})
}

func BenchmarkCompute(b *testing.B) {
	for _, clusters := range []int{100, 5000} {
		b.Run(fmt.Sprint(clusters), func(b *testing.B) {
			in := withObjects(inputOf(many(reporting(delivery.Available), clusters)...), 100)
			in.Previous = new(Compute(in).PlacementStatus)
			b.ReportAllocs()
			for b.Loop() {
				Compute(in)
			}
		})
	}
}
