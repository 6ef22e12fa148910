package diff

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"flotilla.dev/flotilla/apis/placement"
)

func TestObjects(t *testing.T) {
	at := func(path, hub, member string) placement.FieldDiff {
		return placement.FieldDiff{Path: path, ValueInHub: hub, ValueInMember: member}
	}
	type diffs = []placement.FieldDiff
	const secret = "apiVersion: v1, kind: Secret, "
	tests := map[string]struct {
		hub, member string
		opts        Options
		want        diffs
	}{
		"status and server metadata": {hub: "metadata: {name: a}", member: "status: {a: 1}, metadata: {uid: x, finalizers: [f], generation: 2}"},
		"a template's timestamp":     {hub: "spec: {template: {metadata: {}}}", member: "spec: {template: {metadata: {creationTimestamp: x}}}"},
		"empty content":              {hub: "data: {}, rules: []"},
		"an empty block":             {hub: "spec: {emptyDir: {}}", member: "spec: {}", want: diffs{at("/spec/emptyDir", "map[]", "")}},
		"Go's formats":               {hub: "a: 3, b: [x, z], c: {k: v}", member: "a: true, c: text", want: diffs{at("/a", "3", "true"), at("/b", "[x z]", ""), at("/c", "map[k:v]", "text")}},
		"each missing element":       {hub: "l: [a, b, c]", member: "l: [a]", want: diffs{at("/l/1", "b", ""), at("/l/2", "c", "")}},
		"extra elements":             {hub: "l: [a]", member: "l: [z, b]", want: diffs{at("/l/0", "a", "z"), at("/l/-", "", "b")}},
		"labels by key": {
			member: "metadata: {labels: {a/b~c: x, mark: x, k8s.io/x: x}}", opts: Options{Marks: []string{"mark"}},
			want: diffs{at("/metadata/labels/a~1b~0c", "", "x")},
		},
		"a declared reserved key": {hub: "metadata: {annotations: {k8s.io/x: a}}", want: diffs{at("/metadata/annotations/k8s.io~1x", "a", "")}},
		"declared fields only":    {hub: "a: 1", member: "a: 2, b: 2", opts: Options{DeclaredOnly: true}, want: diffs{at("/a", "1", "2")}},
		"paths only":              {hub: "a: 1", member: "a: 2", opts: Options{PathsOnly: true}, want: diffs{at("/a", "", "")}},
		"a whole Secret":          {hub: secret + "type: a", member: secret + "type: b, data: {k: v}", want: diffs{at("/data", "", redacted), at("/type", "a", "b")}},
		"a long value":            {hub: "a: " + strings.Repeat("é", 200), want: diffs{at("/a", strings.Repeat("é", 126)+"...", "")}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			parse := func(body string) *unstructured.Unstructured {
				obj := &unstructured.Unstructured{}
				if err := yaml.Unmarshal([]byte("{"+body+"}"), &obj.Object); err != nil {
					t.Fatal(err)
				}
				return obj
			}
			tc.opts.Manifest = parse(tc.hub)
			if diff := cmp.Diff(tc.want, Objects(parse(tc.hub), parse(tc.member), tc.opts)); diff != "" {
				t.Errorf("Objects() (-want +got):\n%s", diff)
			}
		})
	}
}
