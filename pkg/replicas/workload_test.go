package replicas

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
)

func setOf(t *testing.T, texts ...string) *manifest.Set {
	t.Helper()
	var manifests []manifest.Manifest
	for _, text := range texts {
		obj := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(text), &obj.Object); err != nil {
			t.Fatal(err)
		}
		m, err := manifest.New(obj)
		if err != nil {
			t.Fatal(err)
		}
		manifests = append(manifests, m)
	}
	return manifest.NewSet(manifests)
}

func deployment(spec string) string {
	return `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {` + spec + `}}`
}

func TestFind(t *testing.T) {
	const pool = `{apiVersion: example.com/v1, kind: Pool, metadata: {name: p}, spec: {size: 5, template: "no pod"}}`
	const definition = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: pools.example.com}, spec: {
		group: example.com, names: {kind: Pool}, versions: [{name: v1, subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}}]}}`
	custom := Workload{ID: placement.WorkloadID{Group: "example.com", Kind: "Pool", Name: "p"}, Total: 5, Demand: onePod}
	custom.SpecPath, custom.StatusPath = ".spec.size", ".status.size"
	tests := map[string]struct {
		objects []string
		want    []Workload
	}{
		"nothing to scale": {objects: []string{`{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: d}}`}},
		"limits stand in for requests, and init containers count": {
			[]string{deployment(`replicas: 3, template: {spec: {initContainers: [{resources: {requests: {memory: 8}}}],
				containers: [{resources: {requests: {cpu: 100m}, limits: {cpu: 1, memory: 2}}}, {resources: {limits: {cpu: 200m}}}]}}`)},
			[]Workload{{ID: web, Total: 3, Demand: Resources{"pods": 1000, "cpu": 300, "memory": 8000}}},
		},
		"in an envelope, without a count": {
			[]string{`{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceEnvelope, metadata: {name: e, namespace: shop}, data: {web: ` + deployment("") + `}}`},
			[]Workload{{ID: web, Total: 1, Demand: onePod}},
		},
		"a custom kind that is placed with its definition": {[]string{definition, pool}, []Workload{custom}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got, err := Find(t.Context(), nil, setOf(t, tc.objects...).Manifests)
			if diff := cmp.Diff(tc.want, got); diff != "" || err != nil {
				t.Errorf("Find() fails with %v (-want +got):\n%s", err, diff)
			}
		})
	}
}

func TestPin(t *testing.T) {
	released, workloads := setOf(t, deployment("replicas: 3")), []Workload{{ID: web}}
	if got := Pin(setOf(t, deployment("replicas: 9")), released, workloads); got.Sum != released.Sum {
		t.Errorf("scaling gives %s", got.Manifests[0].JSON)
	}
	if edited := setOf(t, deployment("replicas: 9, paused: true")); Pin(edited, released, workloads).Sum != edited.Sum {
		t.Error("an edit is lost")
	}
}
