package placer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
)

const parallelWrites = 16

func (p *pass) listBindings(ctx context.Context, ref delivery.PlacementRef) ([]delivery.ClusterBinding, error) {
	var list delivery.ClusterBindingList
	if err := p.client.List(ctx, &list, client.MatchingFields{metav1.ObjectNameField: ref.BindingName()}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("reading the bindings of %s: %w", ref, err)
	}
	return list.Items, nil
}

// isMember is false for a cluster that is leaving. It keeps its objects, so its bindings are left alone.
func (p *pass) isMember(cluster string) bool {
	m := p.clusters.members[cluster]
	return m != nil && !m.scheduling.Health.Leaving
}

func (p *pass) observeBindings(ctx context.Context) error {
	bindings, err := p.ownBindings(ctx)
	p.clusters = p.fleet.current()
	for i := range bindings {
		b := &bindings[i]
		if !p.isMember(b.Cluster()) || b.Namespace != delivery.MemberNamespace(b.Cluster()) {
			continue
		}
		s := p.newSlot(b.Cluster())
		if b.Finished() {
			s.finished, s.spec.Decision = b, b.Spec.Decision
		} else {
			s.binding, s.spec = b, b.Spec
		}
		p.slots = append(p.slots, s)
	}
	sortSlots(p.slots)
	return err
}

// writeBindings writes those that differ. One failure stops no other.
func (p *pass) writeBindings(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for _, s := range p.slots {
		if s.finished != nil || len(s.layouts) > 0 || !s.stands() {
			group.Go(func() error {
				if s.failure = p.writeBinding(ctx, s); mayHaveHappened(s.failure) {
					p.doubted.Store(p.ref, nil)
				}
				return s.failure
			})
		}
	}
	err := group.Wait()
	if p.memory != nil {
		p.rememberBindings()
	}
	return err
}

// stands reports whether the binding already is as it should be.
func (s *slot) stands() bool {
	if s.binding == nil || s.binding.UID == "" {
		return !s.needed()
	}
	// Unedited fields still point to the same values, which makes the first test the usual one.
	return s.needed() && (s.spec == s.binding.Spec || equality.Semantic.DeepEqual(s.spec, s.binding.Spec))
}

func (p *pass) writeBinding(ctx context.Context, s *slot) error {
	for _, layout := range s.layouts {
		if err := p.Store.Put(ctx, layout); err != nil {
			return err
		}
	}
	err := p.deleteBinding(ctx, s.finished)
	written := &delivery.ClusterBinding{Namespace: delivery.MemberNamespace(s.cluster), Name: p.ref.BindingName()}
	switch {
	case err != nil:
	case s.stands():
		written = s.binding
	case !s.needed():
		written, err = nil, p.deleteBinding(ctx, s.binding)
	case s.binding == nil || s.binding.UID == "":
		s.spec.DeepCopyInto(&written.Spec)
		err = p.client.Create(ctx, written)
	default:
		if err = p.replaceSpec(ctx, written, s); err != nil {
			err = errors.Join(err, p.dropOversizedReport(ctx, s.binding))
		}
	}
	if err != nil {
		return fmt.Errorf("writing the binding of cluster %s: %w", s.cluster, err)
	}
	s.binding = written
	return nil
}

func (p *pass) deleteBinding(ctx context.Context, b *delivery.ClusterBinding) error {
	if b == nil {
		return nil
	}
	return client.IgnoreNotFound(p.client.Delete(ctx, b, client.Preconditions{UID: &b.UID}))
}

// replaceSpec is conditional on the generation rather than the resourceVersion,
// so that it never conflicts with the member's reports. It also turns off field
// management, which a binding has no use for and which slows every write of it.
func (p *pass) replaceSpec(ctx context.Context, into *delivery.ClusterBinding, s *slot) error {
	spec, err := json.Marshal(s.spec)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/uid","value":%q},{"op":"test","path":"/metadata/generation","value":%d},`+
		`{"op":"add","path":"/metadata/managedFields","value":[{}]},{"op":"replace","path":"/spec","value":%s}]`,
		s.binding.UID, s.binding.Generation, spec)
	return p.client.Patch(ctx, into, client.RawPatch(types.JSONPatchType, patch))
}

// dropOversizedReport makes room in a binding that its member has filled to the limit of
// an object's size. The member agent's own reports stay below a third of this bound.
func (p *pass) dropOversizedReport(ctx context.Context, b *delivery.ClusterBinding) error {
	if report, err := json.Marshal(b.Status); err != nil || len(report) < 1<<20 {
		return err
	}
	emptied := &delivery.ClusterBinding{Namespace: b.Namespace, Name: b.Name}
	return p.client.Status().Patch(ctx, emptied, client.RawPatch(types.MergePatchType, []byte(`{"status":null}`)))
}
