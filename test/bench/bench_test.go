package main

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"flotilla.dev/flotilla/pkg/localfleet/traffic"
	"flotilla.dev/flotilla/test/rig"
)

func TestStatistics(t *testing.T) {
	tests := map[string]struct {
		samples             []float64
		wantMedian, wantP90 float64
	}{
		"one":   {[]float64{4}, 4, 4},
		"seven": {[]float64{7, 1, 6, 2, 5, 3, 4}, 4, 7},
		"ten":   {[]float64{100, 9, 8, 7, 6, 5, 4, 3, 2, 1}, 5.5, 9},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff([]float64{tc.wantMedian, tc.wantP90}, []float64{median(tc.samples), percentile(tc.samples, 90)}); diff != "" {
				t.Errorf("median and p90 (-want +got):\n%s", diff)
			}
		})
	}
}

func TestCharged(t *testing.T) {
	var (
		apply     = traffic.Kind{Verb: "patch", Resource: "configmaps"}
		create    = traffic.Kind{Verb: "create", Resource: "configmaps"}
		quotas    = traffic.Kind{Verb: "list", Resource: "resourcequotas"}
		lease     = traffic.Kind{Verb: "patch", Resource: "leases"}
		heartbeat = traffic.Kind{Verb: "update", Resource: "internalmemberclusters", Subresource: "status"}
		spec      = traffic.Kind{Verb: "patch", Resource: "deployments"}
		status    = traffic.Kind{Verb: "update", Resource: "deployments", Subresource: "status"}
		report    = traffic.Kind{Verb: "patch", Resource: "clusterbindings", Subresource: "status"}
	)
	type counts = traffic.Counts
	tests := map[string]struct {
		before, after tally
		control, want counts
	}{
		"our own requests are taken off": {
			before: tally{served: counts{apply: 100}, own: counts{apply: 40}},
			after:  tally{served: counts{apply: 130}, own: counts{apply: 50}},
			want:   counts{apply: 20},
		},
		"the control is taken off in proportion": {
			after:   tally{served: counts{create: 50}},
			control: scaled(counts{create: 10}, 10, 20),
			want:    counts{create: 30},
		},
		"a surplus of one kind hides no other": {
			after:   tally{served: counts{quotas: 1, apply: 5}},
			control: counts{quotas: 9},
			want:    counts{apply: 5},
		},
		"heartbeats and the deployment controller are left out": {
			after: tally{served: counts{lease: 1, heartbeat: 2, status: 3, spec: 4, report: 5}},
			want:  counts{spec: 4, report: 5},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(tc.want, charged(tc.after.othersSince(tc.before), tc.control)); diff != "" {
				t.Errorf("charged() (-want +got):\n%s", diff)
			}
		})
	}
}

func TestBadArguments(t *testing.T) {
	for args, want := range map[string]string{
		"--only create,craete":       `no set or scenario "craete"`,
		"create":                     "--only",
		"--apps 0":                   "--apps is 0",
		"--clusters 150":             "multiple of --clusters-each",
		"--pick-all 50,5":            "rising",
		"--only b --kubeconfigs any": "starts its own hub",
	} {
		if err := run(t.Context(), strings.Fields(args), io.Discard, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("bench %s: got %v, want an error with %q", args, err, want)
		}
	}
}

func TestSmoke(t *testing.T) {
	agents, err := rig.Build("hubagent", "memberagent", "kubectl-fleet")
	if err != nil {
		t.Fatal(err)
	}
	tests := map[string]struct {
		args        string
		wantWindows []string
		// wantCharged is a request that the agents must make in the second window.
		wantCharged string
	}{
		"real members": {
			args:        "--only memory,restore,one-new,large,overrides --members 1 --apps 2 --configmaps 3 --restore-after 0s",
			wantWindows: []string{"floor", "create", "edit", "large: create", "large: edit one", "overrides: create", "overrides: edit"},
			wantCharged: "create clusterbindings.flotilla.dev",
		},
		"simulated members": {
			args: "--only commands,staged,restart,features,footprint --clusters 4 --clusters-each 4 --placements 2",
			wantWindows: []string{"populate: join", "populate: place", "staged", "restart",
				"features-3: place divided replicas after a dependency", "features-3: scale", "features-3: fail over", "features-3: rebalance", "features-3: roll back"},
			wantCharged: "patch clusterbindings.flotilla.dev/status",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			path := filepath.Join(t.TempDir(), "bench.json")
			args := append(strings.Fields(tc.args), "--samples=1", "--tail=100ms", "--patience=2m", "--agents", agents, "--json", path)
			if err := run(t.Context(), args, t.Output(), t.Output()); err != nil {
				t.Fatal(err)
			}
			var got report
			if encoded, err := os.ReadFile(path); err != nil {
				t.Fatal(err)
			} else if err := json.Unmarshal(encoded, &got); err != nil {
				t.Fatal(err)
			}
			var windows []string
			for _, w := range got.Windows {
				windows = append(windows, w.Name)
			}
			if diff := cmp.Diff(tc.wantWindows, windows); diff != "" {
				t.Fatalf("windows (-want +got):\n%s", diff)
			}
			if charged := got.Windows[1].Hub.Charged; charged[tc.wantCharged] == 0 {
				t.Errorf("%s is charged with %v, which lacks %q", windows[1], charged, tc.wantCharged)
			}
			if !slices.ContainsFunc(got.Rows, func(r row) bool { return r.Met != nil && r.Value > 0 }) {
				t.Errorf("no figure is held against a target: %+v", got.Rows)
			}
		})
	}
}
