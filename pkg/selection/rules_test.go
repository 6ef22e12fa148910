package selection

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"flotilla.dev/flotilla/apis/placement"
)

func TestParseAPIs(t *testing.T) {
	tests := map[string]apiList{
		" ; ":                 nil,
		"apps":                {{Group: "apps"}},
		"v1":                  {{Version: "v1"}},
		"apps/v1; v1/Secret":  {{Group: "apps", Version: "v1"}, {Version: "v1", Kind: "Secret"}},
		"batch/v1/Job, Other": {{Group: "batch", Version: "v1", Kind: "Job"}, {Group: "batch", Version: "v1", Kind: "Other"}},
	}
	for text, want := range tests {
		got, err := parseAPIs(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("parseAPIs(%q) error = %v (-want +got):\n%s", text, err, diff)
		}
	}
}

func TestEnvelopesCarryNoKindThatTheOperatorExcludes(t *testing.T) {
	kinds := []schema.GroupVersionKind{
		{Version: "v1", Kind: "Secret"}, {Version: "v1", Kind: "Pod"}, {Group: "apps", Version: "v1", Kind: "Deployment"},
		placement.GroupVersion.WithKind("ResourcePlacement"),
	}
	tests := map[string]struct {
		opts Options
		want []bool
	}{
		"by default":        {Options{}, []bool{false, false, false, true}},
		"a skipped kind":    {Options{SkippedAPIs: "v1/Secret"}, []bool{true, false, false, true}},
		"a list of allowed": {Options{AllowedAPIs: "apps;placement.kubernetes-fleet.io"}, []bool{true, true, false, true}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			rules, err := NewRules(tc.opts)
			if err != nil {
				t.Fatal(err)
			}
			var got []bool
			for _, kind := range kinds {
				got = append(got, rules.Excludes(kind))
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("Excludes() of %v (-want +got):\n%s", kinds, diff)
			}
		})
	}
}

func TestNewRulesRefuses(t *testing.T) {
	for _, opts := range []Options{
		{SkippedAPIs: "apps,batch"}, {SkippedAPIs: "apps/"}, {AllowedAPIs: "a/b/c/d"}, {AllowedAPIs: "v1/a/b"},
		{SkippedAPIs: "apps/v1,batch/v1"}, {SkippedAPIs: "apps/Deployment"}, {SkippedAPIs: "Secret"}, {SkippedAPIs: "apps", AllowedAPIs: "batch"},
	} {
		if _, err := NewRules(opts); err == nil {
			t.Errorf("NewRules(%+v) succeeded", opts)
		}
	}
}
