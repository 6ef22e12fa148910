package files

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/resource"

	"flotilla.dev/flotilla/pkg/cli/session"
)

func TestRead(t *testing.T) {
	const (
		a     = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n"
		list  = "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: ConfigMap, metadata: {name: a, "
		bJSON = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"b"}}`
	)
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(a + "---\r\n" + bJSON)
	tests := map[string]struct {
		text      string
		wantNames []string
		wantErr   string
	}{
		"documents, some empty":          {text: "---\n" + a + "---\n# nothing\n---\n" + bJSON, wantNames: []string{"a", "b"}},
		"a byte order mark and CRLF":     {text: "\ufeff" + strings.ReplaceAll(a+"---\n"+bJSON, "\n", "\r\n"), wantNames: []string{"a", "b"}},
		"bare CR":                        {text: strings.ReplaceAll(a+"---\n"+bJSON, "\n", "\r"), wantNames: []string{"a", "b"}},
		"UTF-16":                         {text: utf16, wantNames: []string{"a", "b"}},
		"a stream of JSON":               {text: bJSON + "\n" + strings.Replace(bJSON, `"b"`, `"c"`, 1), wantNames: []string{"b", "c"}},
		"documents that are ended":       {text: a + "...\n---\n" + bJSON + "\n...\n", wantNames: []string{"a", "b"}},
		"files joined without ---":       {text: bJSON + "\n---\n" + a + strings.Replace(a, ": a", ": c", 1), wantErr: "document 2 goes on"},
		"the same in flow style":         {text: a + "---\n" + bJSON + "\n" + bJSON, wantErr: "a line of ---"},
		"only ... between them":          {text: a + "...\n" + bJSON, wantErr: "a line of ---"},
		"other line ends":                {text: strings.ReplaceAll(a+"---\n"+bJSON, "\n", "\u0085"), wantErr: "a line of ---"},
		"a list in JSON":                 {text: `{"apiVersion":"v1","kind":"List","items":[` + bJSON + `]}`, wantNames: []string{"b"}},
		"one object twice":               {text: a + "---\n" + a, wantNames: []string{"a"}},
		"two definitions":                {text: a + "---\n" + a + "data: {k: v}", wantErr: "the two differ"},
		"nothing":                        {text: "# nothing\n", wantErr: "there is no object"},
		"bad YAML":                       {text: a + "data: [", wantErr: "line 5"},
		"no kind, and no quote of it":    {text: "apiVersion: v1\nstringData: {password: opensesame}", wantErr: "'Kind' is missing"},
		"no apiVersion":                  {text: "kind: ConfigMap\nmetadata: {name: a}", wantErr: "needs an apiVersion"},
		"a kind in another case":         {text: strings.Replace(a, "ConfigMap", "Configmap", 1), wantErr: "is spelt ConfigMap"},
		"a kind with a stray mark":       {text: strings.Replace(a, "ConfigMap", "ConfigMap.", 1), wantErr: "cannot name a kind"},
		"no name":                        {text: "apiVersion: v1\nkind: Pod\nmetadata: {generateName: a}", wantErr: "needs a metadata.name"},
		"a label that is a number":       {text: a + "  labels: {version: 1.10}", wantErr: "metadata.labels"},
		"the same in a list":             {text: list + "labels: {version: 1.10}}}]}", wantErr: "metadata.labels must be text"},
		"a namespace that is a number":   {text: a + "  namespace: 2024", wantErr: "metadata.namespace"},
		"labels that a chart left empty": {text: a + "  labels:\n", wantNames: []string{"a"}},
	}
	for name, tc := range tests {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "in.yaml")
			if err := os.WriteFile(path, []byte(tc.text), 0o600); err != nil {
				t.Fatal(err)
			}
			objects, err := (&Flags{resource.FilenameOptions{Filenames: []string{path}}}).Read(t.Context(), nil)
			if err == nil {
				objects, err = Distinct(objects)
			}
			if err != nil && (tc.wantErr == "" || !strings.Contains(err.Error(), tc.wantErr) || !strings.Contains(err.Error(), path) || strings.Contains(err.Error(), "opensesame")) {
				t.Errorf("error %q, want the file's name and %q", err, tc.wantErr)
			}
			var names []string
			for _, o := range objects {
				names = append(names, o.GetName())
			}
			if diff := cmp.Diff(tc.wantNames, names); diff != "" {
				t.Errorf("names (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSources(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, path := range []string{"dir/a.yaml", "dir/b.json", "dir/c.txt", "dir/below/d.yml", "other/e.txt"} {
		text := "apiVersion: v1\rkind: ConfigMap\rmetadata: {name: " + filepath.Base(path)[:1] + "}"
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	server := httptest.NewServer(http.FileServer(http.Dir(".")))
	defer server.Close()
	for args, want := range map[string]string{
		"-f dir": "ab", "-R -f dir": "abd", "-f dir/c.txt -f dir/*.json": "cb", "-f " + server.URL + "/dir/a.yaml": "a",
		"-f dir -f other": "no object in other", "-f dir -f absent": `"absent" does not exist`, "-f " + server.URL + "/absent": "404", "-f dir -k dir": "only one of -f or -k",
	} {
		var flags Flags
		cmd := &cobra.Command{}
		flags.Add(cmd)
		if err := cmd.ParseFlags(strings.Fields(args)); err != nil {
			t.Fatal(err)
		}
		objects, err := flags.Read(t.Context(), nil)
		got := ""
		for _, o := range objects {
			got += o.GetName()
		}
		if err == nil && got != want || err != nil && (len(want) < 3 || !strings.Contains(err.Error(), want)) {
			t.Errorf("with %s, Read() = %q, %v; want %q", args, got, err, want)
		}
	}
}

func TestAnInterruptEndsAReadThatHangs(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	defer server.Close()
	stdin, keyboard := io.Pipe()
	defer keyboard.Close()
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	for _, source := range []string{"-", server.URL} {
		flags := Flags{resource.FilenameOptions{Filenames: []string{source}}}
		if _, err := flags.Read(ctx, session.New(genericiooptions.IOStreams{In: stdin})); !errors.Is(err, context.Canceled) {
			t.Errorf("with -f %s, Read() fails with %v", source, err)
		}
	}
}
