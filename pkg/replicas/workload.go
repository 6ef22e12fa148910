// Package replicas divides the replicas of workloads among clusters, and moves them without a dip.
// Only Find does I/O.
package replicas

import (
	"context"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/render"
)

// Workload is an object with a scale subresource.
type Workload struct {
	ID placement.WorkloadID
	delivery.ScalePaths
	Total int32
	// Demand is what one replica requests.
	Demand Resources
	// Withdrawn is true for one that is no longer on the hub.
	Withdrawn bool
}

// ErrTooMany is returned for a selection with more workloads than a binding can list.
var ErrTooMany = fmt.Errorf("replicaScheduling covers at most %d workloads; divide them among several placements", delivery.MaxWorkloads)

var builtIn = []schema.GroupKind{
	{Group: "apps", Kind: "Deployment"}, {Group: "apps", Kind: "StatefulSet"}, {Group: "apps", Kind: "ReplicaSet"}, {Kind: "ReplicationController"},
}

// Find returns the workloads among some objects and in their envelopes. A custom kind is
// looked up among the same objects, and then on the hub.
func Find(ctx context.Context, hub client.Client, selected []manifest.Manifest) ([]Workload, error) {
	var objects []manifest.Manifest
	for _, set := range render.New(delivery.PlacementRef{}, selected, nil, nil).For("", nil).Sets {
		objects = append(objects, set.Manifests...)
	}
	var workloads []Workload
	scales, seen := map[schema.GroupVersionKind]*delivery.ScalePaths{}, map[manifest.ID]bool{}
	for _, m := range objects {
		paths, known := scales[m.GroupVersionKind()]
		if !known {
			var err error
			if paths, err = scaleOf(ctx, hub, objects, m.GroupVersionKind()); err != nil {
				return nil, fmt.Errorf("finding out whether %s can be scaled: %w", m.ID, err)
			}
			scales[m.GroupVersionKind()] = paths
		}
		if paths == nil || seen[m.ID] {
			continue
		}
		obj, err := m.Object()
		if err != nil {
			return nil, err
		}
		total, found, _ := unstructured.NestedInt64(obj.Object, paths.SpecFields()...)
		if !found {
			total = 1 // as Kubernetes has it
		}
		seen[m.ID] = true
		workloads = append(workloads, Workload{ID: placement.WorkloadID(m.ID), ScalePaths: *paths, Total: int32(min(max(total, 0), math.MaxInt32)), Demand: demandOf(m)})
	}
	if len(workloads) > delivery.MaxWorkloads {
		return nil, ErrTooMany
	}
	return workloads, nil
}

// Union adds to the hub's workloads those that only an earlier snapshot has, as far as a binding has room.
func Union(workloads, others []Workload) []Workload {
	known := make(map[placement.WorkloadID]bool, len(workloads))
	for _, w := range workloads {
		known[w.ID] = true
	}
	union := slices.Clip(workloads)
	for _, w := range others {
		if w.Withdrawn = true; !known[w.ID] {
			union = append(union, w)
		}
	}
	return union[:min(len(union), delivery.MaxWorkloads)]
}

// scaleOf returns nil for a kind without a scale subresource.
func scaleOf(ctx context.Context, hub client.Client, objects []manifest.Manifest, kind schema.GroupVersionKind) (*delivery.ScalePaths, error) {
	if slices.Contains(builtIn, kind.GroupKind()) {
		return &delivery.ScalePaths{}, nil
	}
	crd, err := definitionOf(ctx, hub, objects, kind)
	for _, v := range crd.Spec.Versions {
		if v.Name == kind.Version && v.Subresources != nil && v.Subresources.Scale != nil {
			return &delivery.ScalePaths{SpecPath: v.Subresources.Scale.SpecReplicasPath, StatusPath: v.Subresources.Scale.StatusReplicasPath}, nil
		}
	}
	return nil, err
}

// definitionOf returns an empty definition for a kind that has none.
func definitionOf(ctx context.Context, hub client.Client, objects []manifest.Manifest, kind schema.GroupVersionKind) (crd apiextensionsv1.CustomResourceDefinition, err error) {
	if scheme.Scheme.IsGroupRegistered(kind.Group) || kind.Group == apiextensionsv1.GroupName {
		return crd, nil
	}
	for _, m := range objects {
		if m.GroupKind() == apiextensionsv1.Kind("CustomResourceDefinition") && strings.HasSuffix(m.Name, "."+kind.Group) {
			var placed apiextensionsv1.CustomResourceDefinition
			if json.Unmarshal(m.JSON, &placed) == nil && placed.Spec.Group == kind.Group && placed.Spec.Names.Kind == kind.Kind {
				return placed, nil
			}
		}
	}
	mapping, err := hub.RESTMapper().RESTMapping(kind.GroupKind())
	if meta.IsNoMatchError(err) {
		return crd, nil
	} else if err != nil {
		return crd, err
	}
	err = hub.Get(ctx, client.ObjectKey{Name: mapping.Resource.GroupResource().String()}, &crd)
	return crd, client.IgnoreNotFound(err)
}

func demandOf(m manifest.Manifest) Resources {
	var workload struct {
		Spec struct{ Template corev1.PodTemplateSpec }
	}
	// A custom kind may have something else there, and then counts only as a pod.
	_ = json.Unmarshal(m.JSON, &workload)
	return requestsOf(workload.Spec.Template.Spec)
}

// Pin keeps scaling from making a revision: a workload that differs from its
// released manifest in nothing but its count is replaced by that manifest.
func Pin(selected, released *manifest.Set, workloads []Workload) *manifest.Set {
	if released == nil || selected.Sum == released.Sum {
		return selected
	}
	paths := map[manifest.ID]delivery.ScalePaths{}
	for _, w := range workloads {
		paths[manifest.ID(w.ID)] = w.ScalePaths
	}
	before := map[manifest.ID]manifest.Manifest{}
	for _, m := range released.Manifests {
		if _, scalable := paths[m.ID]; scalable {
			before[m.ID] = m
		}
	}
	pinned := slices.Clone(selected.Manifests)
	for i, m := range pinned {
		if old, found := before[m.ID]; found && old.Digest != m.Digest && SameButForCount(old, m, paths[m.ID]) {
			pinned[i] = old
		}
	}
	return manifest.NewSet(pinned)
}

// SameButForCount reports whether two versions of a workload differ in nothing else.
func SameButForCount(a, b manifest.Manifest, paths delivery.ScalePaths) bool {
	return unscaled(a, paths) == unscaled(b, paths)
}

// unscaled returns an object's JSON with its count at zero.
func unscaled(m manifest.Manifest, paths delivery.ScalePaths) string {
	if obj, err := m.Object(); err == nil && unstructured.SetNestedField(obj.Object, int64(0), paths.SpecFields()...) == nil {
		m, _ = manifest.New(obj) // it was just decoded
	}
	return string(m.JSON)
}
