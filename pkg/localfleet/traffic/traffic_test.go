package traffic

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseMetrics(t *testing.T) {
	counts, err := parseMetrics([]byte(`# TYPE apiserver_request_total counter
apiserver_request_total{code="200",dry_run="",group="apps",resource="deployments",subresource="status",verb="APPLY"} 2
apiserver_request_total{code="409",dry_run="",group="apps",resource="deployments",subresource="status",verb="PATCH"} 1
apiserver_request_total{code="201",dry_run="All",group="",resource="secrets",subresource="",verb="POST"} 4
apiserver_request_total{code="200",dry_run="",group="",resource="secrets",subresource="",verb="LIST"} 5
apiserver_request_total{code="200",dry_run="",group="",resource="",subresource="/readyz",verb="GET"} 9
`))
	if err != nil {
		t.Fatal(err)
	}
	want := "create secrets (dry run): 4\nlist secrets: 5\npatch deployments.apps/status: 3"
	if diff := cmp.Diff(want, counts.String()); diff != "" {
		t.Errorf("counts (-want +got):\n%s", diff)
	}
	if got := counts.Where(Kind.IsWrite).Total(); got != 3 {
		t.Errorf("writes = %d, want 3", got)
	}
}

func TestRequestsBy(t *testing.T) {
	event := func(user, verb, stage, name string) string {
		return fmt.Sprintf(`{"stage":"Response%s","verb":%q,"requestURI":"/","user":{"username":%q},`+
			`"objectRef":{"resource":"pods","namespace":"ns","name":%q},"responseStatus":{"code":200}}`+"\n", stage, verb, user, name)
	}
	old, fresh := event("me", "get", "Complete", "old"), event("me", "get", "Complete", "new")
	tests := map[string]struct {
		before, after string
		want          string
	}{
		"a mark in an empty log": {after: fresh, want: "[get pods ns/new: 200]"},
		"nothing since the mark": {before: old, want: "[]"},
		"only what came after":   {before: old, after: fresh, want: "[get pods ns/new: 200]"},
		"only that user":         {after: event("you", "get", "Complete", "a"), want: "[]"},
		"half-written lines":     {before: old[:9], after: old[9:] + fresh + fresh[:9], want: "[get pods ns/new: 200]"},
		"a watch when it opens": {
			after: event("me", "watch", "Started", "opened") + event("me", "watch", "Complete", "closed"),
			want:  "[watch pods ns/opened: 200]",
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "audit")
			if err := os.WriteFile(path, []byte(tc.before+tc.after), 0o600); err != nil {
				t.Fatal(err)
			}
			requests, err := Mark{path, int64(len(tc.before))}.RequestsBy("me")
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(tc.want, fmt.Sprint(requests)); diff != "" {
				t.Errorf("RequestsBy() (-want +got):\n%s", diff)
			}
		})
	}
}
