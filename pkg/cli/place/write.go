package place

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/plan"
	"flotilla.dev/flotilla/pkg/cli/view"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/selection"
)

// step is what became of one hub object.
type step struct {
	manifest.ID
	Action string `json:"action"`
	// Entries is how many objects an envelope holds.
	Entries int `json:"entries,omitempty"`
}

func newStep(obj *unstructured.Unstructured, action string) step {
	s := step{ID: idOf(obj), Action: action}
	if data, _ := obj.Object["data"].(map[string]any); s.IsEnvelope() {
		s.Entries = len(data)
	}
	return s
}

// writer makes the hub hold an add-on.
type writer struct {
	hub   *view.Hub
	rules selection.Rules
	name  string
	warnf func(string, ...any)
}

// change is one write. Without want it is a deletion, and without have a creation.
type change struct{ have, want *unstructured.Unstructured }

// try makes every change as a dry run, but for those in a namespace that is not there yet.
func (w *writer) try(ctx context.Context, changes []change) (writes []plan.Write, err error) {
	unsaved := sets.New[string]()
	for _, c := range changes {
		write := plan.Write{Before: c.have, After: c.want}
		if c.have == nil && idOf(c.want).GroupKind() == namespaceKind {
			unsaved.Insert(c.want.GetName())
		}
		if c.have != nil || !unsaved.Has(c.want.GetNamespace()) {
			result, _, err := w.make(ctx, client.NewDryRunClient(w.hub), c)
			if err != nil {
				return nil, err
			}
			if c.have != nil && c.want != nil {
				write.After = result
			}
		}
		writes = append(writes, write)
	}
	return writes, nil
}

// write stops at the first failure, and returns what it has done.
func (w *writer) write(ctx context.Context, changes []change) (steps []step, err error) {
	for _, c := range changes {
		obj, action, err := w.make(ctx, w.hub, c)
		if err != nil {
			return steps, fmt.Errorf("%w\nRun the same command again to finish", err)
		}
		steps = append(steps, newStep(obj, action))
	}
	return steps, nil
}

// make carries out a change, unless the object has changed hands since it was read.
func (w *writer) make(ctx context.Context, hub client.Client, c change) (obj *unstructured.Unstructured, action string, err error) {
	strict := client.FieldValidation(metav1.FieldValidationStrict)
	action = "updated"
	switch {
	case c.want == nil:
		obj, action = c.have, "deleted"
		err = client.IgnoreNotFound(hub.Delete(ctx, obj, client.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}))
	case idOf(c.want).GroupKind() == namespaceKind:
		obj = c.want.DeepCopy()
		err = hub.Apply(ctx, client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("kubectl-fleet/"+w.name))
	case c.have == nil:
		obj = c.want.DeepCopy()
		err = hub.Create(ctx, obj, strict)
	case c.want.GroupVersionKind() == placementKind:
		// A patch, as the status changes at any time.
		obj = c.have.DeepCopy()
		if err = patchSpec(ctx, hub, obj, c.want); obj.GetGeneration() == c.have.GetGeneration() {
			action = "unchanged"
		}
	default:
		obj = c.want.DeepCopy()
		obj.SetResourceVersion(c.have.GetResourceVersion())
		obj.SetFinalizers(c.have.GetFinalizers())
		err = hub.Update(ctx, obj, strict)
	}
	switch {
	case err != nil:
		return nil, "", fmt.Errorf("writing %s: %w", idOf(obj), err)
	case c.have == nil:
		action = "created"
	case c.want != nil && obj.GetResourceVersion() == c.have.GetResourceVersion():
		action = "unchanged"
	}
	return obj, action, nil
}

// patchSpec changes only what the input and the flags speak of. The rest of a placement is the user's to edit.
func patchSpec(ctx context.Context, hub client.Writer, have, want *unstructured.Unstructured) error {
	var before, wanted placement.ClusterResourcePlacement
	convert := runtime.DefaultUnstructuredConverter.FromUnstructured
	if err := errors.Join(convert(have.Object, &before), convert(want.Object, &wanted)); err != nil {
		return err
	}
	after := before.DeepCopy()
	after.Spec.ResourceSelectors, after.Spec.Policy = wanted.Spec.ResourceSelectors, amend(after.Spec.Policy, wanted.Spec.Policy)
	patch, err := client.MergeFrom(&before).Data(after)
	if err != nil {
		return err
	}
	return hub.Patch(ctx, have, client.RawPatch(client.Merge.Type(), patch))
}
