package plugins_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// TestExamples schedules examples/scheduling on the fleet that docs/scheduling.md shows.
func TestExamples(t *testing.T) {
	row := func(name, env, region, version, cpu, memory string, more ...trait) *cluster.MemberCluster {
		return member(name, append(more, label("env", env), label("region", region),
			property(cluster.VersionProperty, version), available("cpu", cpu), available("memory", memory))...)
	}
	fleet := members{
		row("member-1", "staging", "east", "v1.37.2", "16", "32Gi"),
		row("member-2", "prod", "east", "v1.37.2", "4", "16Gi"),
		row("member-3", "prod", "west", "v1.35.0", "24", "4Gi"),
		row("member-4", "prod", "west", "v1.36.1", "6", "16Gi"),
		row("member-5", "prod", "west", "v1.37.2", "2", "64Gi", taint("dedicated", "gpu")),
	}.fleet()
	req := framework.Request{Now: now, Neighbors: []framework.Neighbor{
		neighbor("database", pickAll(), "member-2", "member-3"), neighbor("batch", pickAll(), "member-3"),
	}}
	want := map[string]string{
		"pick-all.yaml":           "member-2 member-3 member-4",
		"pick-fixed.yaml":         "member-1 member-3",
		"most-free-cpu.yaml":      "member-1 member-2",
		"spread.yaml":             "member-2 member-4",
		"tolerations.yaml":        "member-1 member-2 member-3 member-4 member-5",
		"cel.yaml":                "member-2 member-4",
		"placement-affinity.yaml": "member-2",
	}

	// With an empty scheme, the decoder fills in the object that it is given.
	strict := json.NewSerializerWithOptions(json.DefaultMetaFactory, nil, runtime.NewScheme(), json.SerializerOptions{Yaml: true, Strict: true})
	files, err := filepath.Glob("../../../examples/scheduling/*.yaml")
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		var crp placement.ClusterResourcePlacement
		if _, _, err := strict.Decode(text, nil, &crp); err != nil {
			t.Fatalf("decoding %s: %v", file, err)
		}
		var names []string
		for _, p := range compile(t, crp.Spec.Policy).Schedule(fleet, req).Picks {
			names = append(names, p.Cluster)
		}
		got[filepath.Base(file)] = strings.Join(names, " ")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("picks (-want +got):\n%s", diff)
	}
}
