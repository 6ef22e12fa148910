package mirror

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/pkg/selection"
)

func TestTotals(t *testing.T) {
	toJSON := func(text string) string {
		encoded, err := yaml.YAMLToJSON([]byte("{" + text + "}"))
		if err != nil {
			t.Fatal(err)
		}
		return string(encoded)
	}
	web := func(replicas int, image, status string) *unstructured.Unstructured {
		fields, _ := decode(toJSON(fmt.Sprintf("apiVersion: apps/v1, kind: Deployment, metadata: {name: web, generation: 7}, spec: {replicas: %d, image: %s}, status: {%s}", replicas, image, status)))
		return &unstructured.Unstructured{Object: fields}
	}
	type edit = func(*Copy)
	given := func(replicas int, image string) edit {
		return func(c *Copy) { c.Original, _ = selection.ManifestOf(web(replicas, image, "")) }
	}
	share := func(count, target int32) edit {
		return func(c *Copy) { c.Share = &delivery.Share{Count: count, Target: target} }
	}
	on := func(status string, edits ...edit) Copy {
		c := Copy{Picked: true, Current: true, Reported: delivery.ObjectStatus{Status: toJSON(status), Generation: 2}}
		for _, edit := range append([]edit{given(3, "new")}, edits...) {
			edit(&c)
		}
		return c
	}
	down, silent := func(c *Copy) { c.Unavailable = true }, func(c *Copy) { c.Silent = true }
	const (
		one, two    = "observedGeneration: 2, replicas: 1, updatedReplicas: 1", "observedGeneration: 2, replicas: 2, updatedReplicas: 2"
		done, going = "observedGeneration: 7, replicas: 3, updatedReplicas: 3", "observedGeneration: 6, replicas: 3, updatedReplicas: 3"
		unavailable = `, conditions: [{type: Available, status: "False"}]`
		failed      = `, conditions: [{type: Progressing, status: "False"}]`
	)
	tests := map[string]struct {
		copies           []Copy
		statusPath, last string
		want             string
	}{
		"one cluster speaks of the hub's generation": {copies: []Copy{on(one + ", other: 5")}, want: "observedGeneration: 7, replicas: 1, updatedReplicas: 1, other: 5"},
		"counts add up, and nothing else": {
			copies: []Copy{on(one + ", other: 5"), on(two + ", other: 5, readyReplicas: 2")}, want: done + ", other: 5, readyReplicas: 2",
		},
		"an older version is not updated":     {copies: []Copy{on(one), on(two, given(3, "old"))}, want: "observedGeneration: 6, replicas: 3, updatedReplicas: 1"},
		"a report on an earlier instruction":  {copies: []Copy{on(one), on(two, func(c *Copy) { c.Current = false })}, want: going},
		"a controller that lags":              {copies: []Copy{on(one), on(two, func(c *Copy) { c.Reported.Generation = 3 })}, want: going},
		"a controller that has not begun":     {copies: []Copy{on(one), on(two), on("replicas: 0")}, want: going},
		"a cluster that has nothing yet":      {copies: []Copy{on(one), on(two), {Picked: true}}, want: going},
		"a vacated cluster only adds":         {copies: []Copy{on(one), on(two, func(c *Copy) { c.Picked, c.Current = false, false })}, want: done},
		"shares count, not the pinned number": {copies: []Copy{on(one, given(9, "new"), share(1, 1)), on(two, given(9, "new"), share(2, 2))}, want: done},
		"shares of an earlier total":          {copies: []Copy{on(one, share(1, 1)), on(two, share(1, 1))}, want: going},
		"shares on the move":                  {copies: []Copy{on(one, share(1, 2)), on(two, share(2, 1))}, want: going},
		"a divided shortfall shows by itself": {copies: []Copy{on(one, share(1, 1)), on(two+unavailable, share(2, 2), down)}, want: done + unavailable},
		"a duplicated one is not hidden":      {copies: []Copy{on(one), on(two+unavailable, down)}, want: going + unavailable},
		"a failure is the worst, and is seen": {copies: []Copy{on(one + unavailable), on(two+failed, down)}, want: done + failed},
		"a silent cluster adds nothing":       {copies: []Copy{on(one), on(two), on(two+failed, silent)}, want: done},
		"silence leaves no count standing": {
			copies: []Copy{on(two, silent)}, last: done + unavailable, want: "observedGeneration: 7, replicas: 0, updatedReplicas: 0",
		},
		"collisions never go down": {copies: []Copy{on("collisionCount: 0")}, last: "collisionCount: 1", want: "collisionCount: 1"},
		"a custom kind": {
			copies:     []Copy{on(`observedGeneration: "2", pool: {size: 1}, conditions: [{observedGeneration: 2}]`), on(`observedGeneration: "2", pool: {size: 2}`)},
			statusPath: ".status.pool.size", want: `observedGeneration: "7", pool: {size: 3}, conditions: [{observedGeneration: 7}]`,
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			got, err := Totals{Paths: delivery.ScalePaths{StatusPath: tc.statusPath}, Copies: tc.copies}.statusFor(web(3, "new", tc.last))
			if err != nil {
				t.Fatal(err)
			}
			want, _ := decode(toJSON(tc.want))
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("statusFor() (-want +got):\n%s", diff)
			}
		})
	}
}
