package show

import (
	"context"
	"errors"
	"reflect"
	"sync"

	"github.com/spf13/cobra"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/cli/session"
	"flotilla.dev/flotilla/pkg/manifest"
)

// Neither is base64, so a Secret that was printed hidden cannot be applied over the real one.
const (
	hidden        = "(hidden)"
	hiddenChanged = "(hidden, changed)"
)

// Reveal reports whether a Secret's values may be shown. Nil shows none.
type Reveal func(namespace, name string) bool

// AddSecretsFlag gives a command --show-secrets, for Permitted.
func AddSecretsFlag(cmd *cobra.Command, asked *bool) {
	cmd.Flags().BoolVar(asked, "show-secrets", false, "Show the values of the Secrets that you may read on the hub")
}

// Permitted asks the hub, once for each Secret, whether the user may read it, and warns if not.
func Permitted(ctx context.Context, s *session.Session, hub client.Writer, asked bool) Reveal {
	if !asked {
		return nil
	}
	var answers sync.Map
	return func(namespace, name string) bool {
		answer, _ := answers.LoadOrStore(namespace+"/"+name, sync.OnceValue(func() bool {
			review := &authorizationv1.SelfSubjectAccessReview{}
			review.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "get", Resource: "secrets", Namespace: namespace, Name: name}
			err := hub.Create(ctx, review)
			if err == nil && !review.Status.Allowed {
				err = errors.New("you may not get it on the hub")
			}
			if err != nil {
				s.Warnf("Secret %s/%s stays hidden: %v", namespace, name, err)
			}
			return err == nil
		}))
		return answer.(func() bool)()
	}
}

// Object decodes a manifest, with its secrets hidden.
func Object(m manifest.Manifest, reveal Reveal) (*unstructured.Unstructured, error) {
	obj, err := m.Object()
	if err == nil {
		hide(obj.Object, nil, reveal)
	}
	return obj, err
}

// hide replaces the values of a Secret, or of the Secrets in an envelope. It marks
// those that differ from the object before, which may be nil and is left as it is.
func hide(object, before map[string]any, reveal Reveal) {
	obj := unstructured.Unstructured{Object: object}
	gvk := obj.GroupVersionKind()
	switch id := (manifest.ID{Group: gvk.Group, Kind: gvk.Kind}); {
	case id.IsEnvelope():
		entries := child(object, "data")
		for key := range entries {
			hide(child(entries, key), child(child(before, "data"), key), reveal)
		}
	case id == manifest.ID{Kind: "Secret"} && (reveal == nil || !reveal(obj.GetNamespace(), obj.GetName())):
		hideValues(object, before, "data")
		hideValues(object, before, "stringData")
		// Tools keep copies of the whole Secret there.
		hideValues(child(object, "metadata"), child(before, "metadata"), "annotations")
	}
}

func hideValues(parent, before map[string]any, field string) {
	values := child(parent, field)
	if values == nil && parent[field] != nil {
		parent[field] = hidden // an envelope's entry may have any shape
	}
	for key, value := range values {
		values[key] = hidden
		if old, found := child(before, field)[key]; found && !reflect.DeepEqual(old, value) {
			values[key] = hiddenChanged
		}
	}
}

func child(parent map[string]any, key string) map[string]any {
	fields, _ := parent[key].(map[string]any)
	return fields
}
