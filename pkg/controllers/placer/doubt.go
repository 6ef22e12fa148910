package placer

import (
	"context"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
)

// mayHaveHappened reports whether a write that failed could have been stored. So could one that is refused
// as a duplicate or for a stale generation: client-go sends a write again when the server says to retry.
func mayHaveHappened(err error) bool {
	return err != nil && !apierrors.IsNotFound(err) && !apierrors.IsForbidden(err)
}

// ownBindings lists the placement's bindings: after a write in doubt, past the cache until that has caught up.
// The client waits only for writes that it saw succeed, and a cache without this one would spend its budget again.
func (p *pass) ownBindings(ctx context.Context) ([]delivery.ClusterBinding, error) {
	cached, err := p.listBindings(ctx, p.ref)
	if _, doubted := p.doubted.Load(p.ref); err != nil || !doubted {
		return cached, err
	}
	var live delivery.ClusterBindingList
	if err := p.live.List(ctx, &live, client.MatchingFields{metav1.ObjectNameField: p.ref.BindingName()}); err != nil {
		return nil, fmt.Errorf("reading the bindings of %s after a failed write: %w", p.ref, err)
	}
	if maps.Equal(generations(cached), generations(live.Items)) {
		p.doubted.Delete(p.ref)
	}
	return live.Items, nil
}

func generations(bindings []delivery.ClusterBinding) map[types.UID]int64 {
	byUID := make(map[types.UID]int64, len(bindings))
	for i := range bindings {
		byUID[bindings[i].UID] = bindings[i].Generation
	}
	return byUID
}
