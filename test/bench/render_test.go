package main

import (
	"fmt"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/payload"
	"flotilla.dev/flotilla/pkg/render"
)

// BenchmarkRenderAndSeal starts from nothing each time. Like the hub, it seals each distinct set once.
func BenchmarkRenderAndSeal(b *testing.B) {
	overrides := []render.Override{{
		Namespace: appName, Name: appName, Generation: 1, Rules: perClusterValue.OverrideRules,
		Selectors: []placement.ResourceSelector{{Version: "v1", Kind: "ConfigMap", Name: "0"}},
	}}
	for _, size := range []struct{ mb, clusters int }{{1, 1000}, {10, 10_000}} {
		b.Run(fmt.Sprintf("%d MB for %d clusters", size.mb, size.clusters), func(b *testing.B) {
			selected := configMaps(b, size.mb*1000/largeKB)
			var key payload.Key
			b.ReportAllocs()
			for b.Loop() {
				renderer := render.New(delivery.PlacementRef{Name: appName}, selected, overrides, func(schema.GroupVersionKind) bool { return false })
				sealed := map[*manifest.Set]bool{}
				for i := range size.clusters {
					rendering := renderer.For("cluster-"+strconv.Itoa(i), nil)
					key.Hash(rendering.Sets...)
					for _, set := range rendering.Sets {
						if !sealed[set] {
							sealed[set] = true
							sealAll(b, key.Split(set))
						}
					}
				}
				if len(sealed) != size.clusters+1 {
					b.Fatalf("sealed %d sets, want one for each cluster and one that they share", len(sealed))
				}
			}
		})
	}
}

func sealAll(b *testing.B, layout *payload.Layout) {
	for i := range layout.Chunks {
		if _, err := layout.Seal(i); err != nil {
			b.Fatal(err)
		}
	}
}

func configMaps(b *testing.B, n int) []manifest.Manifest {
	manifests := make([]manifest.Manifest, n)
	for i := range manifests {
		name := strconv.Itoa(i)
		var err error
		manifests[i], err = manifest.New(&unstructured.Unstructured{Object: map[string]any{
			"apiVersion": "v1", "kind": "ConfigMap",
			"metadata": map[string]any{"namespace": appName, "name": name},
			"data":     map[string]any{"text": text(name, largeKB)},
		}})
		if err != nil {
			b.Fatal(err)
		}
	}
	return manifests
}
