package render

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/google/go-cmp/cmp"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"pgregory.net/rapid"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
)

// The reference is the library with which Kubernetes applies JSON patches.
func TestPatchesAgreeWithReference(t *testing.T) {
	source := configMap("a", `m: {m: {l: []}, "a/b": 1, "~": 2, "0": 3}, l: [{m: {}}, [1, 2], text]`)
	segment := rapid.SampledFrom([]string{"m", "l", "m", "l", "0", "1", "2", "3", "-", "-1", "-3", "-4", "a~1b", "~0"})
	operations := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) placement.JSONPatch {
		return placement.JSONPatch{
			Op:    rapid.SampledFrom([]string{"add", "add", "remove", "replace"}).Draw(t, "op"),
			Path:  "/data/" + strings.Join(rapid.SliceOfN(segment, 1, 3).Draw(t, "path"), "/"),
			Value: &apiextensionsv1.JSON{Raw: []byte(rapid.SampledFrom([]string{`7`, `"s"`, `[[]]`, `{"m":{},"l":[0]}`}).Draw(t, "value"))},
		}
	}), 30, 30)
	rapid.Check(t, func(t *rapid.T) {
		o := ro("o", selectA, patch(""))
		want := source.JSON
		// Operations that succeed pile up, so that later ones work on earlier ones' values.
		for _, op := range operations.Draw(t, "operations") {
			kept := o.Rules[0].JSONPatchOverrides
			o.Rules[0].JSONPatchOverrides = append(kept, op)
			r := New(crp, []manifest.Manifest{source}, []Override{o}, noPods)
			got := r.For("c1", east)
			patched, err := must(jsonpatch.DecodePatch(must(json.Marshal([]placement.JSONPatch{op})))).Apply(want)
			if (err != nil) != (got.Failure != nil) {
				t.Fatalf("%s %s on %s: got %v, and the reference %v", op.Op, op.Path, want, got.Failure, err)
			}
			if err != nil {
				o.Rules[0].JSONPatchOverrides = kept
				continue
			}
			want = object(string(patched)).JSON
			// A second rendering would show any change to the decoded object, or to a value.
			clear(r.groups[1].results)
			for _, rendering := range []Rendering{got, r.For("c2", east)} {
				if diff := cmp.Diff(string(want), string(manifests(rendering)[0].JSON)); diff != "" {
					t.Fatalf("%s %s (-want +got):\n%s", op.Op, op.Path, diff)
				}
			}
		}
	})
}

// BenchmarkRender renders ConfigMaps of 5 KB, of which one gets a value for each cluster.
func BenchmarkRender(b *testing.B) {
	overrides := []Override{ro("o", `{version: v1, kind: ConfigMap, name: c0}`, patch(`{op: add, path: /data/cluster, value: "${MEMBER-CLUSTER-NAME}"}`))}
	for _, size := range []struct{ megabytes, clusters int }{{1, 1000}, {10, 1000}, {10, 10000}} {
		var selected []manifest.Manifest
		for i := range 200 * size.megabytes {
			selected = append(selected, configMap(fmt.Sprint("c", i), "text: "+strings.Repeat("word ", 1000)))
		}
		var clusters []string
		for i := range size.clusters {
			clusters = append(clusters, fmt.Sprint("member-", i))
		}
		renderAll := func(r *Renderer) *Renderer {
			for _, cluster := range clusters {
				if got := r.For(cluster, east); len(got.Sets) != 2 {
					b.Fatalf("got %d sets, and failure %v", len(got.Sets), got.Failure)
				}
			}
			return r
		}
		name := fmt.Sprintf("%dMB/%dclusters", size.megabytes, size.clusters)
		b.Run(name+"/first", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				renderAll(New(crp, selected, overrides, noPods))
			}
		})
		b.Run(name+"/again", func(b *testing.B) {
			r := renderAll(New(crp, selected, overrides, noPods))
			for b.Loop() {
				renderAll(r)
			}
		})
	}
}
