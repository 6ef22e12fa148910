// Package files reads manifests as kubectl does.
package files

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/resource"
	"k8s.io/client-go/kubernetes/scheme"

	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/manifest"
)

// Object is one manifest, as written.
type Object struct {
	*unstructured.Unstructured
	// Source names its file.
	Source string
}

// ID identifies the object.
func (o Object) ID() manifest.ID {
	return manifest.ID{Group: o.GroupVersionKind().Group, Kind: o.GetKind(), Namespace: o.GetNamespace(), Name: o.GetName()}
}

// Errorf names the file and the object before the cause.
func (o Object) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %s: %w", o.Source, strings.TrimSpace(o.ID().String()), fmt.Errorf(format, args...))
}

// Flags say which files to read.
type Flags struct{ options resource.FilenameOptions }

// Add gives a command -f, -R and -k.
func (f *Flags) Add(cmd *cobra.Command) {
	(&genericclioptions.FileNameFlags{
		Usage:     "A file or directory of manifests, or - for standard input",
		Filenames: &f.options.Filenames, Recursive: &f.options.Recursive, Kustomize: &f.options.Kustomize,
	}).AddFlags(cmd.Flags())
	cmd.Flags().Lookup("recursive").Usage = "Read the directories below those of -f too"
	cmd.Flags().Lookup("kustomize").Usage = "A kustomization directory, in place of -f"
}

// Read returns at least one object, with lists opened. It asks no cluster.
func (f *Flags) Read(ctx context.Context, s *session.Session) ([]Object, error) {
	if err := f.options.RequireFilenameOrKustomize(); err != nil {
		return nil, errors.New("name the manifests with -f FILE, -f DIR, -f - or -k DIR")
	}
	builder, err := f.builder(ctx, s)
	if err != nil {
		return nil, err
	}
	infos, err := builder.Flatten().Do().Infos()
	if err != nil {
		// The decoder would quote the whole object, which may be a Secret.
		cause, _, _ := strings.Cut(err.Error(), " in '{")
		return nil, errors.New(cause)
	}
	if len(infos) == 0 {
		return nil, fmt.Errorf("there is no object in %s", strings.Join(f.options.Filenames, ", ")+f.options.Kustomize)
	}
	objects := make([]Object, len(infos))
	for i, info := range infos {
		o := Object{info.Object.(*unstructured.Unstructured), info.Source}
		if err := o.check(); err != nil {
			return nil, err
		}
		objects[i] = o
	}
	return objects, nil
}

// builder is given the files' text, as it would not let us see what it reads by itself.
func (f *Flags) builder(ctx context.Context, s *session.Session) (*resource.Builder, error) {
	builder := resource.NewLocalBuilder().Unstructured()
	if f.options.Kustomize != "" {
		return builder.FilenameParam(false, &f.options), nil
	}
	for _, name := range f.options.Filenames {
		paths, err := f.expand(name)
		if err != nil {
			return nil, err
		}
		for _, path := range paths {
			text, err := readText(ctx, s, path)
			if path == "-" {
				path = "STDIN"
			}
			if err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
			builder.Stream(strings.NewReader(text), path)
		}
	}
	return builder, nil
}

// expand lists the files that one -f stands for.
func (f *Flags) expand(name string) (paths []string, err error) {
	if name == "-" || isURL(name) {
		return []string{name}, nil
	}
	matches := []string{name}
	if _, err := os.Stat(name); err != nil {
		if matches, _ = filepath.Glob(name); len(matches) == 0 {
			return nil, fmt.Errorf("the path %q does not exist, or cannot be read", name)
		}
	}
	for _, match := range matches {
		visitors, err := resource.ExpandPathsToFileVisitors(nil, match, f.options.Recursive, resource.FileExtensions, nil)
		if err != nil {
			return nil, err
		}
		for _, v := range visitors {
			paths = append(paths, v.(*resource.FileVisitor).Path)
		}
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("there is no object in %s: no file there ends in %s", name, strings.Join(resource.FileExtensions, ", "))
	}
	return paths, nil
}

// check refuses the metadata that Unstructured's accessors would silently read as absent.
// The builder does not look at that of a list's items.
func (o Object) check() error {
	if o.GroupVersionKind().Version == "" {
		return o.Errorf("it needs an apiVersion")
	}
	// A kind that nobody knows may be a member's own, so a misspelt one would be sent, and replace the real object.
	if len(validation.IsDNS1035Label(strings.ToLower(o.GetKind()))) > 0 {
		return o.Errorf("%q cannot name a kind: use only letters and digits", o.GetKind())
	}
	for kind := range scheme.Scheme.KnownTypes(o.GroupVersionKind().GroupVersion()) {
		if kind != o.GetKind() && strings.EqualFold(kind, o.GetKind()) {
			return o.Errorf("that kind is spelt %s", kind)
		}
	}
	for _, field := range []string{"labels", "annotations"} {
		if value, _, _ := unstructured.NestedFieldNoCopy(o.Object, "metadata", field); value == nil {
			continue
		}
		if _, _, err := unstructured.NestedNullCoercingStringMap(o.Object, "metadata", field); err != nil {
			return o.Errorf("each value in metadata.%s must be text: put numbers, true and false in quotes", field)
		}
	}
	if o.GetName() == "" {
		return o.Errorf("it needs a metadata.name, as text")
	}
	return nil
}

// Distinct drops the objects that are repeated, and refuses two definitions of one.
func Distinct(objects []Object) ([]Object, error) {
	var distinct []Object
	seen := map[manifest.ID]Object{}
	for _, o := range objects {
		if first, found := seen[o.ID()]; !found {
			seen[o.ID()], distinct = o, append(distinct, o)
		} else if !reflect.DeepEqual(first.Object, o.Object) {
			return nil, o.Errorf("it is also defined in %s, and the two differ: remove one", first.Source)
		}
	}
	return distinct, nil
}

// Definitions returns the kinds that the CRDs among the objects define, and whether each is namespaced.
func Definitions(objects []Object) map[schema.GroupKind]bool {
	namespaced := map[schema.GroupKind]bool{}
	for _, o := range objects {
		if id := o.ID(); id.Group == "apiextensions.k8s.io" && id.Kind == "CustomResourceDefinition" {
			spec := func(path ...string) string {
				value, _, _ := unstructured.NestedString(o.Object, append([]string{"spec"}, path...)...)
				return value
			}
			namespaced[schema.GroupKind{Group: spec("group"), Kind: spec("names", "kind")}] = spec("scope") != "Cluster"
		}
	}
	return namespaced
}
