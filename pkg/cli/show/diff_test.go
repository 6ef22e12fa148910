package show

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/pkg/manifest"
)

func TestDiff(t *testing.T) {
	secret := func(fields string) string {
		return `{apiVersion: v1, kind: Secret, metadata: {name: s}, ` + fields + `}`
	}
	envelope := func(entry string) string {
		return `{apiVersion: placement.kubernetes-fleet.io/v1, kind: ResourceEnvelope, metadata: {name: e}, data: {s: ` + entry + `}}`
	}
	tests := map[string]struct {
		before, after string
		reveal        Reveal
		want          []string
	}{
		"nothing": {before: secret(`data: {a: x}`), after: secret(`data: {a: x}`)},
		"a changed value is marked": {
			before: secret(`data: {a: old, b: same}`), after: secret(`data: {a: new, b: same}`),
			want: []string{"changed", "@@ -1,6 +1,6 @@\n apiVersion: v1\n data:\n-  a: (hidden)\n+  a: (hidden, changed)\n   b: (hidden)\n kind: Secret\n metadata:\n"},
		},
		"shown to those who may": {
			before: secret(`data: {a: old}`), after: secret(`data: {a: new}`), reveal: func(_, name string) bool { return name == "s" },
			want: []string{"changed", "@@ -1,6 +1,6 @@\n apiVersion: v1\n data:\n-  a: old\n+  a: new\n kind: Secret\n metadata:\n   name: s\n"},
		},
		"annotations may hold a copy": {
			before: `{apiVersion: v1, kind: Secret, metadata: {name: s, annotations: {copy: old}}}`,
			want:   []string{"removed", "@@ -1,6 +0,0 @@\n-apiVersion: v1\n-kind: Secret\n-metadata:\n-  annotations:\n-    copy: (hidden)\n-  name: s\n"},
		},
		"in an envelope, and misshapen": {
			before: envelope(secret(`stringData: {a: old}`)), after: envelope(secret(`stringData: [new]`)),
			want: []string{"changed", "@@ -5,8 +5,7 @@\n     kind: Secret\n     metadata:\n       name: s\n-    stringData:\n-      a: (hidden)\n+    stringData: (hidden)\n kind: ResourceEnvelope\n metadata:\n   name: e\n"},
		},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			changes, err := Diff(parse(t, tc.before), parse(t, tc.after), tc.reveal)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, c := range changes {
				got = append(got, string(c.Action), c.Diff)
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("Diff() (-want +got):\n%s", diff)
			}
		})
	}
}

func parse(t *testing.T, document string) []manifest.Manifest {
	t.Helper()
	if document == "" {
		return nil
	}
	obj := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(document), &obj.Object); err != nil {
		t.Fatal(err)
	}
	m, err := manifest.New(obj)
	if err != nil {
		t.Fatal(err)
	}
	return []manifest.Manifest{m}
}
