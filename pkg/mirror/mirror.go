// Package mirror writes the status of the members' objects to their originals on the hub.
package mirror

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
)

// Mirror serves one placement, and remembers what it has written.
type Mirror struct {
	client client.Client
	// manager is this placement's own, so that two that mirror to one object do not fight either.
	manager  string
	outcomes map[manifest.ID]outcome
}

type outcome struct {
	status [sha256.Size]byte
	// reason and message say why this status is not written, however often one tries.
	reason, message string
}

// New takes a client that reads past any cache.
func New(live client.Client, ref delivery.PlacementRef) *Mirror {
	return &Mirror{client: live, manager: fmt.Sprintf("flotilla-mirror-%.4x", sha256.Sum256([]byte(ref.BindingName())))}
}

// Reset makes the next Sync look at the hub's objects again.
func (m *Mirror) Reset() { m.outcomes = nil }

// Sync mirrors the statuses of the selected objects, and no others whatever a member sends.
// It returns the StatusMirrored condition, and an error if trying again may help.
func (m *Mirror) Sync(ctx context.Context, selected []manifest.Manifest, sources map[manifest.ID]Source) (metav1.Condition, error) {
	condition := metav1.Condition{
		Type: placement.ConditionStatusMirrored, Status: metav1.ConditionTrue, Reason: placement.ReasonMirrored,
		Message: "The hub's workloads show the totals over the clusters. Other kinds show their status if the policy asks for one cluster.",
	}
	refuse := func(reason, message string) {
		if condition.Status == metav1.ConditionTrue {
			condition.Status, condition.Reason, condition.Message = metav1.ConditionFalse, reason, message
		}
	}
	var errs []error
	outcomes := make(map[manifest.ID]outcome, len(sources))
	for _, original := range selected {
		source, found := sources[original.ID]
		if !found {
			continue
		}
		last := m.outcomes[original.ID]
		if sum := source.digest(); last.status != sum {
			var err error
			if last, err = outcomeOf(original.ID, sum, m.write(ctx, original, source)); err != nil {
				if errs = append(errs, err); !apierrors.IsConflict(err) {
					refuse(placement.ReasonMirrorFailed, err.Error())
				}
				continue
			}
		}
		outcomes[original.ID] = last
		if last.reason != "" {
			refuse(last.reason, last.message)
		}
	}
	m.outcomes = outcomes
	return condition, errors.Join(errs...)
}

// outcomeOf judges a write. It returns an error only if trying again may help.
func outcomeOf(id manifest.ID, status [sha256.Size]byte, err error) (outcome, error) {
	switch rival, contested := errors.AsType[rivalError](err); {
	case contested:
		return outcome{status, placement.ReasonMirrorContested, fmt.Sprintf(
			"The status of %s is not mirrored, because %v. Stop that controller and create the object again, or use the destination WorkAPI.", id, rival)}, nil
	case errors.Is(err, errMalformed) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		return outcome{status, placement.ReasonMirrorFailed, fmt.Sprintf("The status of %s is not mirrored: %v", id, err)}, nil
	case err != nil:
		return outcome{}, fmt.Errorf("mirroring the status of %s: %w", id, err)
	}
	return outcome{status: status}, nil
}

// rivalError is the field manager that also writes a status.
type rivalError string

func (e rivalError) Error() string { return string(e) + " writes it on the hub" }

func (m *Mirror) write(ctx context.Context, original manifest.Manifest, source Source) error {
	obj := &unstructured.Unstructured{}
	obj.SetGroupVersionKind(original.GroupVersionKind())
	if err := m.client.Get(ctx, client.ObjectKey{Namespace: original.Namespace, Name: original.Name}, obj); err != nil {
		return client.IgnoreNotFound(err)
	}
	wanted, err := source.statusFor(obj)
	if stored, _ := obj.Object["status"].(map[string]any); err != nil || shows(stored, wanted) {
		return err
	}
	for _, entry := range obj.GetManagedFields() {
		if entry.Subresource == "status" && entry.Manager != m.manager {
			return rivalError(entry.Manager)
		}
	}
	patch, err := json.Marshal([]map[string]any{
		{"op": "replace", "path": "/metadata/resourceVersion", "value": obj.GetResourceVersion()},
		{"op": "add", "path": "/status", "value": wanted},
	})
	if err != nil {
		return err
	}
	// A kind without a status subresource answers NotFound.
	return client.IgnoreNotFound(m.client.Status().Patch(ctx, obj, client.RawPatch(types.JSONPatchType, patch), client.FieldOwner(m.manager)))
}

// shows reports whether a stored status is the wanted one. Built-in kinds do not store a count of zero.
func shows(stored, wanted map[string]any) bool {
	storable := maps.Clone(wanted)
	maps.DeleteFunc(storable, func(field string, value any) bool { return value == int64(0) && stored[field] == nil })
	return maps.EqualFunc(stored, storable, reflect.DeepEqual)
}
