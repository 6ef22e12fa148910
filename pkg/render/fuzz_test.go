package render

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	jsonpatch "github.com/evanphx/json-patch/v5"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
)

// The reference is a regular expression.
func FuzzVariables(f *testing.F) {
	for _, seed := range []string{
		"", "${HOME} $$ {}", nameVariable + nameVariable, labelVariablePrefix + "region}-" + labelVariablePrefix + "example.com/tier}",
		labelVariablePrefix + nameVariable + "}", labelVariablePrefix, labelVariablePrefix + "}", labelVariablePrefix + "absent}",
		labelVariablePrefix + labelVariablePrefix + "blank}region}", "${MEMBER-CLUSTER-" + labelVariablePrefix + "blank}NAME}", "\xff" + nameVariable,
	} {
		f.Add(seed)
	}
	label := regexp.MustCompile(regexp.QuoteMeta(labelVariablePrefix) + `([^}]*)(\}?)`)
	f.Fuzz(func(t *testing.T, text string) {
		valid := true
		want := label.ReplaceAllStringFunc(strings.ReplaceAll(text, nameVariable, "c1"), func(variable string) string {
			parts := label.FindStringSubmatch(variable)
			value, found := east[parts[1]]
			valid = valid && found && parts[2] != ""
			return value
		})
		got, err := member{"c1", east}.expand(text)
		if valid != (err == nil) || valid && got != want {
			t.Errorf("expand(%q) = %q, %v; want %q, valid: %t", text, got, err, want, valid)
		}
		if len(templatesIn(text)) == 0 && (err != nil || got != text) {
			t.Errorf("%q differs by cluster, but clusters would share its result", text)
		}
	})
}

func FuzzPatch(f *testing.F) {
	for _, seed := range [][3]string{
		{"add", "/data/l/-", `"` + nameVariable + `"`}, {"add", "/data/l/-1/0", `{"a":null}`}, {"remove", "/data/m/a~1b", ""}, {"replace", "/data/m/~0", "1e400"},
		{"replace", "/metadata/name", `"b"`}, {"add", "/metadata/labels", `[]`}, {"add", "/metadata/", `7`}, {"replace", "", "{}"}, {"add", "/", "null"},
		{"move", "/data", ""}, {"add", "/data/l/99999999999999999999", "1"}, {"add", "/data/l/-9223372036854775808", "1"}, {"add", "/data/m/~2", "{"},
	} {
		f.Add(seed[0], seed[1], []byte(seed[2]))
	}
	source := configMap("a", `m: {"a/b": 1, "~": 2, password: `+secret+`}, l: [{m: {}}, [1, 2]]`)
	f.Fuzz(func(t *testing.T, op, path string, value []byte) {
		o := ro("o", selectA, patch(""))
		o.Rules[0].JSONPatchOverrides = []placement.JSONPatch{{Op: op, Path: path, Value: &apiextensionsv1.JSON{Raw: value}}}
		r := New(crp, []manifest.Manifest{source}, []Override{o}, noPods)
		got := r.For("c1", east)
		if kept := r.groups[1].decoded[0]; !jsonpatch.Equal(must(json.Marshal(kept)), source.JSON) {
			t.Errorf("the object that other clusters start from became %v", kept)
		}
		if got.Failure != nil {
			if strings.Contains(got.Failure.Message, secret) && !strings.Contains(op+path+string(value), secret) {
				t.Errorf("the failure quotes the object: %s", got.Failure.Message)
			}
			return
		}
		// The member goes by the identity in one place, and by the object in another.
		m := manifests(got)[0]
		obj, err := m.Object()
		if err != nil || m.ID != source.ID || must(manifest.New(obj)).ID != source.ID || obj.GetAPIVersion() != "v1" {
			t.Errorf("the patch made %s of it: %v", m.JSON, err)
		}
	})
}
