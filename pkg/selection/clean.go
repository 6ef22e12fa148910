package selection

import (
	"bytes"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/payload"
)

const boundByController = "pv.kubernetes.io/bound-by-controller"

// ManifestOf cleans an object in place. One that must stay on the hub gets no JSON.
func ManifestOf(obj *unstructured.Unstructured) (manifest.Manifest, error) {
	if !clean(obj) {
		return manifest.Manifest{}, nil
	}
	return manifest.New(obj)
}

// clean strips what the hub added to an object. It returns false for one that
// must not leave the hub at all.
func clean(obj *unstructured.Unstructured) bool {
	switch obj.GroupVersionKind().GroupKind() {
	case schema.GroupKind{Kind: "Secret"}:
		// The hub agent may be installed in a namespace that is not reserved, and its key opens every payload.
		if obj.Object["type"] == string(corev1.SecretTypeServiceAccountToken) || obj.GetName() == payload.KeySecret {
			return false
		}
	case serviceKind:
		cleanService(obj)
	case claimKind:
		cleanVolumeBinding(obj, "volumeName")
		if declared := declaredFields(obj); !declared.Empty() && !declared.Has(fieldpath.MakePathOrDie("spec", "storageClassName")) {
			remove(obj, "spec", "storageClassName") // the hub's default class
		}
	case schema.GroupKind{Kind: "PersistentVolume"}:
		cleanVolumeBinding(obj, "claimRef")
		remove(obj, "spec", "claimRef", "uid")
		remove(obj, "spec", "claimRef", "resourceVersion")
	case schema.GroupKind{Group: "batch", Kind: "Job"}:
		cleanJob(obj)
	case schema.GroupKind{Group: "apps", Kind: "DaemonSet"}:
		remove(obj, "metadata", "annotations", "deprecated.daemonset.template.generation")
	case schema.GroupKind{Group: "rbac.authorization.k8s.io", Kind: "ClusterRole"}:
		if obj.Object["aggregationRule"] != nil {
			remove(obj, "rules") // each cluster gathers its own
		}
	}
	obj.SetOwnerReferences(nil)
	manifest.StripServerFields(obj)
	return true
}

func remove(obj *unstructured.Unstructured, path ...string) {
	unstructured.RemoveNestedField(obj.Object, path...)
}

// declaredFields returns the fields that some client wrote. What the API server
// allocates belongs to no field manager.
func declaredFields(obj *unstructured.Unstructured) *fieldpath.Set {
	declared := fieldpath.NewSet()
	for _, entry := range obj.GetManagedFields() {
		owned := fieldpath.NewSet()
		if entry.FieldsV1 != nil && owned.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) == nil {
			declared = declared.Union(owned)
		}
	}
	return declared
}

func cleanService(obj *unstructured.Unstructured) {
	spec, _ := obj.Object["spec"].(map[string]any)
	if spec["clusterIP"] != corev1.ClusterIPNone {
		delete(spec, "clusterIP")
		delete(spec, "clusterIPs")
	}
	if obj.GetUID() == "" {
		return // no API server has seen it, so nothing was allocated
	}
	declared := declaredFields(obj)
	for _, field := range []string{"healthCheckNodePort", "ipFamilies"} {
		if !declared.Has(fieldpath.MakePathOrDie("spec", field)) {
			delete(spec, field)
		}
	}
	ports, _ := spec["ports"].([]any)
	for _, item := range ports {
		port, _ := item.(map[string]any)
		key := fieldpath.KeyByFields("port", port["port"], "protocol", port["protocol"])
		if !declared.Has(fieldpath.MakePathOrDie("spec", "ports", key, "nodePort")) {
			delete(port, "nodePort")
		}
	}
}

// cleanVolumeBinding drops the field that ties claim and volume, unless a person set it.
func cleanVolumeBinding(obj *unstructured.Unstructured, field string) {
	if _, bound := obj.GetAnnotations()[boundByController]; bound {
		remove(obj, "spec", field)
	}
	for _, key := range []string{
		boundByController, "pv.kubernetes.io/bind-completed", "volume.kubernetes.io/selected-node",
		"volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner",
	} {
		remove(obj, "metadata", "annotations", key)
	}
}

func cleanJob(obj *unstructured.Unstructured) {
	if manual, _, _ := unstructured.NestedBool(obj.Object, "spec", "manualSelector"); manual {
		return
	}
	// An empty selector would be a change of an immutable field on the member.
	remove(obj, "spec", "selector")
	remove(obj, "spec", "template", "metadata", "creationTimestamp")
	for _, key := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
		remove(obj, "metadata", "labels", key)
		remove(obj, "spec", "template", "metadata", "labels", key)
	}
}
