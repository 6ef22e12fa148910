package plan

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/pkg/cli/files"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/manifest"
)

// manner is how the files would be applied.
type manner struct {
	serverSide, force bool
	manager           string
	// namespace is for the objects that name none. With onlyNamespace, as after -n, they may name no other.
	namespace     string
	onlyNamespace bool
}

// edit is one hub object as it is, which may be nil, and as an apply would leave it.
type edit struct {
	files.Object
	before *unstructured.Unstructured
	// unchecked says why the object is taken as written, without the hub's defaults and checks.
	unchecked string
	deleted   bool
}

func (e edit) changes() bool {
	if e.before == nil || e.deleted {
		return true
	}
	before, after := e.before.DeepCopy(), e.DeepCopy()
	manifest.StripServerFields(before)
	manifest.StripServerFields(after)
	return !reflect.DeepEqual(before.Object, after.Object)
}

// rehearsal applies objects as dry runs.
type rehearsal struct {
	manner
	hub client.Client
	// kinds and namespaces are those that the files define.
	kinds      map[schema.GroupKind]bool
	namespaces sets.Set[string]
}

// rehearse returns what `kubectl apply` would make of the objects, or all that the hub would reject.
func rehearse(ctx context.Context, hub client.Client, how manner, objects []files.Object) ([]edit, error) {
	r := rehearsal{how, client.NewDryRunClient(hub), files.Definitions(objects), sets.New[string]()}
	if r.manager == "" {
		r.manager = map[bool]string{true: "kubectl", false: "kubectl-client-side-apply"}[r.serverSide]
	}
	for _, o := range objects {
		namespaced, known := r.kinds[o.ID().GroupKind()]
		if !known {
			var err error
			if namespaced, err = hub.IsObjectNamespaced(o.Unstructured); meta.IsNoMatchError(err) {
				return nil, o.Errorf("the hub does not serve this kind in %s: check the spelling and the context, or add its CRD to the files", o.GetAPIVersion())
			} else if err != nil {
				return nil, err
			}
		}
		if o.SetNamespace(cmp.Or(o.GetNamespace(), r.namespace)); !namespaced {
			o.SetNamespace("")
		} else if r.onlyNamespace && o.GetNamespace() != r.namespace {
			return nil, o.Errorf("kubectl would not apply it with -n %s: drop -n", r.namespace)
		}
		if o.ID().GroupKind() == namespaceKind {
			r.namespaces.Insert(o.GetName())
		}
	}
	objects, err := files.Distinct(objects)
	if err != nil {
		return nil, err
	}
	edits, faults := make([]edit, len(objects)), make([]error, len(objects))
	_ = view.Each(len(objects), func(i int) (err error) { // faults has every error
		if edits[i], err = r.apply(ctx, objects[i]); err != nil {
			faults[i] = objects[i].Errorf("%s", quotedObject.ReplaceAllString(err.Error(), ""))
		}
		return nil
	})
	return edits, errors.Join(faults...)
}

// quotedObject matches where the API server, refusing a patch, quotes the whole result, which may be a Secret.
var quotedObject = regexp.MustCompile(`patch: Invalid value: "(?:[^"\\]|\\.)*": `)

var namespaceKind = schema.GroupKind{Kind: "Namespace"}

func (r rehearsal) apply(ctx context.Context, o files.Object) (e edit, err error) {
	e = edit{Object: o, before: &unstructured.Unstructured{}}
	e.before.SetGroupVersionKind(o.GroupVersionKind())
	if err = r.hub.Get(ctx, client.ObjectKeyFromObject(o), e.before); err != nil {
		e.before = nil
	}
	var after *unstructured.Unstructured
	if client.IgnoreNotFound(err) == nil {
		after, err = r.send(ctx, o.Unstructured, e.before)
	}
	_, redefined := r.kinds[o.ID().GroupKind()]
	if apierrors.IsNotFound(err) && r.namespaces.Has(o.GetNamespace()) {
		// Nothing can be tried in a namespace that is not there yet, so another stands in.
		stranger := o.DeepCopy()
		stranger.SetNamespace(metav1.NamespaceDefault)
		if after, err = r.create(ctx, stranger); err == nil {
			after.SetNamespace(o.GetNamespace())
		} else if apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) {
			e.unchecked = "its namespace is not on the hub yet"
			return e, nil
		}
	}
	switch {
	case err == nil:
		e.Unstructured = after
	case redefined && (meta.IsNoMatchError(err) || apierrors.IsNotFound(err) && r.namespaces.Has(o.GetNamespace())):
		e.unchecked, err = "its kind is not on the hub yet", nil
	case redefined && (apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)):
		e.unchecked, err = "its CRD is in the files, and the hub's present one says: "+err.Error(), nil
	}
	return e, err
}

func (r rehearsal) create(ctx context.Context, want *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	want = want.DeepCopy()
	return want, r.hub.Create(ctx, want, client.FieldOwner(r.manager), client.FieldValidation(metav1.FieldValidationStrict))
}

func (r rehearsal) send(ctx context.Context, want, have *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if have == nil {
		return r.create(ctx, want)
	}
	kind, options := types.ApplyPatchType, &client.PatchOptions{FieldManager: r.manager, FieldValidation: metav1.FieldValidationStrict}
	patch, err := want.MarshalJSON()
	if r.serverSide {
		options.Force = &r.force
	} else if err == nil {
		kind, patch, err = threeWay(want, have, patch)
	}
	if err != nil {
		return nil, err
	}
	after := have.DeepCopy()
	return after, r.hub.Patch(ctx, after, client.RawPatch(kind, patch), options)
}

// threeWay makes the patch of `kubectl apply`, which also drops what the last apply set and this one does not.
func threeWay(want, have *unstructured.Unstructured, written []byte) (types.PatchType, []byte, error) {
	want = want.DeepCopy()
	want.SetAnnotations(labels.Merge(want.GetAnnotations(), labels.Set{corev1.LastAppliedConfigAnnotation: string(written)}))
	modified, modifiedErr := want.MarshalJSON()
	current, currentErr := have.MarshalJSON()
	if err := errors.Join(modifiedErr, currentErr); err != nil {
		return "", nil, err
	}
	original := []byte(have.GetAnnotations()[corev1.LastAppliedConfigAnnotation])
	typed, err := scheme.Scheme.New(want.GroupVersionKind())
	if err != nil {
		patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(original, modified, current)
		return types.MergePatchType, patch, err
	}
	keys, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return "", nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(original, modified, current, keys, true)
	return types.StrategicMergePatchType, patch, err
}
