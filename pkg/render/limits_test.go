package render

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"flotilla.dev/flotilla/pkg/manifest"
)

func TestLimits(t *testing.T) {
	numbered := func(n int, text func(name string) manifest.Manifest) (all []manifest.Manifest) {
		for i := range n {
			all = append(all, text(fmt.Sprint("c", i)))
		}
		return all
	}
	// Its copies share their memory.
	megabyte := configMap("large", "text: "+strings.Repeat("x", 1<<20-200))
	grow := patch(setData("text: " + strings.Repeat("x", 1<<20)))
	tests := map[string]struct {
		selected  []manifest.Manifest
		overrides []Override
		want      string
	}{
		"a rule that would add 10 GiB": {
			selected:  numbered(10_000, func(name string) manifest.Manifest { return configMap(name, "") }),
			overrides: []Override{cro("o", selectShop, grow)}, want: "ClusterResourceOverride o-0 fails on ConfigMap shop/c383: the cluster would get over 384 MiB",
		},
		"groups that fit only one by one": {
			selected:  append(slices.Repeat([]manifest.Manifest{megabyte}, 384), a),
			overrides: []Override{ro("o", selectA, grow)}, want: "ResourceOverride shop/o-0 fails on ConfigMap shop/a: the cluster would get over 384 MiB",
		},
		"envelopes that hold too many": {
			selected: append(slices.Repeat([]manifest.Manifest{a}, manifest.MaxObjects), envelope("e", "b: "+configMapText("b", ""))), want: "over 200000 objects",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			got := New(crp, tc.selected, tc.overrides, noPods).For("c1", east)
			runtime.ReadMemStats(&after)
			if got.Failure == nil || !strings.Contains(got.Failure.Message, tc.want) {
				t.Errorf("the failure is %v, want %q", got.Failure, tc.want)
			}
			// The race detector makes the encoder lose its buffers.
			if allocated := after.TotalAlloc - before.TotalAlloc; allocated > 3*manifest.MaxBytes {
				t.Errorf("refusing took %d MiB", allocated>>20)
			}
		})
	}
}
