package delivery

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestLineage(t *testing.T) {
	// Each letter is a revision that the hub releases, and the member answers a capital.
	tests := map[string]struct {
		releases string
		answer   State
		want     string
	}{
		"the first revision":             {"A", Available, ""},
		"an answer ends the list":        {"AbCd", Applied, "cd"},
		"the same revision adds nothing": {"ABb", Available, "ab"},
		"an absent member":               {"ABcde", Available, "bcde"},
		"a return to an answered one":    {"Abac", Available, "abac"},
		"a failure":                      {"ABc", Failed, "abc"},
		"a comparison":                   {"ABc", DiffReported, "abc"},
		"a long absence":                 {"Abcdefghijklmnopqrstuvwxyz", Available, "abcdefgh" + "rstuvwxyz"},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			b := &ClusterBinding{}
			for letter := range strings.SplitSeq(tc.releases, "") {
				revision := strings.ToLower(letter)
				b.Spec.Content = &Content{Revision: revision, Follows: b.Precedents(revision)}
				if b.Generation++; letter != revision {
					b.Status = Report{ObservedGeneration: b.Generation, Revision: revision, State: tc.answer}
				}
			}
			if diff := cmp.Diff(tc.want, strings.Join(b.Spec.Content.Lineage(), "")); diff != "" {
				t.Errorf("Lineage() (-want +got):\n%s", diff)
			}
		})
	}
}
