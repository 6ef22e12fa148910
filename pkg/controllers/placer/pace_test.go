package placer

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/status"
)

func TestBatching(t *testing.T) {
	const ms = time.Millisecond
	type look struct {
		at      time.Duration
		content byte
	}
	tests := map[string]struct {
		batching Batching
		edited   time.Duration // when the last event came, if before the first look
		looks    []look
		want     time.Duration
	}{
		"waits for quiet":                   {batching: Batching{Quiet: 500 * ms}, looks: []look{{0, 1}}, want: 500 * ms},
		"is off at zero":                    {looks: []look{{0, 1}}, want: 0},
		"starts again at each edit":         {batching: Batching{Quiet: 500 * ms}, looks: []look{{0, 1}, {400 * ms, 2}}, want: 900 * ms},
		"is not put off by a mere look":     {batching: Batching{Quiet: 500 * ms}, looks: []look{{0, 1}, {400 * ms, 1}}, want: 500 * ms},
		"counts time in the queue as quiet": {batching: Batching{Quiet: 500 * ms}, edited: -300 * ms, looks: []look{{0, 1}}, want: 200 * ms},
		"ends ten seconds after the first":  {batching: Batching{Quiet: 500 * ms}, looks: []look{{0, 1}, {9900 * ms, 2}}, want: 10 * time.Second},
		"honours a longer quiet":            {batching: Batching{Quiet: 15 * time.Second}, looks: []look{{0, 1}, {time.Second, 2}}, want: 15 * time.Second},
		"keeps revisions apart":             {batching: Batching{MinInterval: 30 * time.Second}, looks: []look{{0, 1}}, want: 20 * time.Second},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			start := time.Unix(1_000_000, 0)
			var e edits
			if tc.edited != 0 {
				e.last.Store(new(start.Add(tc.edited)))
			}
			var due time.Time
			for _, l := range tc.looks {
				due = tc.batching.due(&e, manifest.Sum{l.content}, start.Add(-10*time.Second), start.Add(l.at))
			}
			if diff := cmp.Diff(tc.want, due.Sub(start)); diff != "" {
				t.Errorf("due() (-want +got):\n%s", diff)
			}
		})
	}
}

func TestHoldTimeIsBounded(t *testing.T) {
	got := []time.Duration{holdTime(0, true), holdTime(0, false), holdTime(20, true), holdTime(20, false), holdTime(1e6, true), holdTime(1e6, false)}
	want := []time.Duration{time.Second, time.Second, 3 * time.Second, 21 * time.Second, 10 * time.Second, time.Minute}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("holdTime() (-want +got):\n%s", diff)
	}
}

func TestIsNews(t *testing.T) {
	// staged is the status of an External placement, given its generation, its index, and the state of one of two clusters.
	staged := func(generation int64, index string, state delivery.State) placement.PlacementStatus {
		return status.Compute(status.Input{
			External: true, Generation: generation, Index: index, Previous: &placement.PlacementStatus{}, Scheduled: metav1.Condition{Status: metav1.ConditionTrue},
			Clusters: []status.Cluster{{Name: "a", Report: &delivery.Report{State: delivery.Available}}, {Name: "b", Report: &delivery.Report{State: state}}},
		}).PlacementStatus
	}
	midway := staged(1, "", delivery.Available)
	tests := map[string]struct {
		last, next placement.PlacementStatus
		want       bool
	}{
		"a run moves on":                     {midway, staged(1, "", delivery.Applying), false},
		"it reaches its last cluster":        {midway, staged(1, "2", delivery.Applying), false},
		"that cluster fails":                 {midway, staged(1, "2", delivery.Failed), true},
		"that cluster is not available":      {midway, staged(1, "2", delivery.Applied), true},
		"the placement is edited":            {midway, staged(2, "", delivery.Applying), true},
		"a run begins":                       {staged(1, "1", delivery.Available), staged(1, "", delivery.Applying), true},
		"all are at work on another content": {staged(1, "1", delivery.Applying), staged(1, "2", delivery.Applying), true},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			if got := isNews(&tc.last, tc.next); got != tc.want {
				t.Errorf("isNews() = %t, want %t", got, tc.want)
			}
		})
	}
}
