package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
)

// openEnvelopes replaces each envelope by its contents. After a failure it still
// returns the good entries, so that statuses can list the overrides that select them.
func openEnvelopes(selected []manifest.Manifest, excluded func(schema.GroupVersionKind) bool) ([]manifest.Manifest, *Failure) {
	if !slices.ContainsFunc(selected, manifest.Manifest.IsEnvelope) {
		return selected, nil
	}
	var objects []manifest.Manifest
	var first *Failure
	for _, m := range selected {
		if !m.IsEnvelope() {
			objects = append(objects, m)
			continue
		}
		contents, failure := openEnvelope(m, excluded)
		objects, first = append(objects, contents...), cmp.Or(first, failure)
		if len(objects) > manifest.MaxObjects {
			break
		}
	}
	if len(objects) > manifest.MaxObjects {
		return nil, &Failure{Message: fmt.Sprintf("With its envelopes opened, the placement has over %d objects. Divide them among several placements.", manifest.MaxObjects)}
	}
	slices.SortStableFunc(objects, manifest.Compare)
	return objects, first
}

func openEnvelope(m manifest.Manifest, excluded func(schema.GroupVersionKind) bool) (contents []manifest.Manifest, first *Failure) {
	obj, err := m.Object()
	if err != nil {
		return nil, &Failure{Message: err.Error() + "."}
	}
	data, _ := obj.Object["data"].(map[string]any)
	if len(data) == 0 {
		return nil, &Failure{Message: fmt.Sprintf("%s has no entries in its data.", m.ID)}
	}
	envelope := &placement.EnvelopeIdentifier{Name: m.Name, Namespace: m.Namespace, Type: m.Kind}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		inner, err := openEntry(data[key], m.Namespace, excluded)
		if err != nil {
			first = cmp.Or(first, &Failure{Message: fmt.Sprintf("Entry %.200q of %s %.500s.", key, m.ID, err)})
			continue
		}
		inner.Envelope = envelope
		contents = append(contents, inner)
	}
	return contents, first
}

// openEntry checks the namespace field only. The member checks the kind's real scope.
func openEntry(entry any, namespace string, excluded func(schema.GroupVersionKind) bool) (manifest.Manifest, error) {
	fields, _ := entry.(map[string]any)
	obj := &unstructured.Unstructured{Object: fields}
	switch gvk := obj.GroupVersionKind(); {
	case gvk.Kind == "" || gvk.Version == "":
		return manifest.Manifest{}, errors.New("is not a Kubernetes object: it needs an apiVersion and a kind")
	case obj.GetName() == "" && obj.GetGenerateName() == "":
		return manifest.Manifest{}, errors.New("needs a metadata.name")
	case namespace == "" && obj.GetNamespace() != "":
		return manifest.Manifest{}, errors.New("has a namespace: put it in a ResourceEnvelope there")
	case obj.GetNamespace() != namespace:
		return manifest.Manifest{}, fmt.Errorf("must have %q, the envelope's own, as its metadata.namespace", namespace)
	case excluded != nil && excluded(gvk):
		return manifest.Manifest{}, fmt.Errorf("is a %s, a kind that this hub does not place", gvk.GroupKind())
	}
	manifest.StripServerFields(obj)
	return manifest.New(obj)
}

// describe names an object, and the envelope that it came in.
func describe(m manifest.Manifest) string {
	if e := m.Envelope; e != nil {
		return fmt.Sprintf("%s in %s", m.ID, manifest.ID{Kind: e.Type, Namespace: e.Namespace, Name: e.Name})
	}
	return m.String()
}
