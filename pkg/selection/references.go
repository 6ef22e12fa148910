package selection

import (
	"bytes"
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"flotilla.dev/flotilla/pkg/manifest"
)

// references maps the objects that pod templates refer to, to the first workload that
// cannot do without each. That is the zero ID for one that is optional to all.
type references map[manifest.ID]manifest.ID

// referencesOf leaves out what the envelopes among the manifests carry themselves.
func referencesOf(manifests []manifest.Manifest) (references, error) {
	refs, carried := references{}, sets.New[manifest.ID]()
	for _, m := range manifests {
		if m.Namespace == "" || !m.IsEnvelope() && !bytes.Contains(m.JSON, []byte(`"containers":[`)) {
			continue
		}
		obj, err := m.Object()
		if err != nil {
			return nil, err
		}
		referrer{refs, m.ID}.walk(obj.Object, nil)
		if entries, _ := obj.Object["data"].(map[string]any); m.IsEnvelope() {
			for _, entry := range entries {
				var inner unstructured.Unstructured
				inner.Object, _ = entry.(map[string]any)
				carried.Insert(manifest.ID{Group: inner.GroupVersionKind().Group, Kind: inner.GetKind(), Namespace: m.Namespace, Name: inner.GetName()})
			}
		}
	}
	for id := range carried {
		delete(refs, id)
	}
	return refs, nil
}

// referrer notes the references of one object, all of which lie in its own namespace.
type referrer struct {
	refs references
	id   manifest.ID
}

// walk takes any map for a pod's spec that has containers and fits that type, which finds it in custom
// kinds and envelopes too. Templated are the volumes that a StatefulSet replaces with claims of its own.
func (r referrer) walk(value any, templated []string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			r.walk(item, templated)
		}
	case map[string]any:
		var pod corev1.PodSpec
		if _, has := value["containers"].([]any); has && runtime.DefaultUnstructuredConverter.FromUnstructured(value, &pod) == nil {
			pod.Volumes = slices.DeleteFunc(pod.Volumes, func(v corev1.Volume) bool { return slices.Contains(templated, v.Name) })
			r.pod(pod)
			return
		}
		templates, _ := value["volumeClaimTemplates"].([]any)
		for _, template := range templates {
			fields, _ := template.(map[string]any)
			name, _, _ := unstructured.NestedString(fields, "metadata", "name")
			templated = append(slices.Clip(templated), name)
		}
		for _, field := range value {
			r.walk(field, templated)
		}
	}
}

func (r referrer) add(kind, name string, optional *bool) {
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return // it is unset, or a placeholder that a custom kind's controller fills in
	}
	id := manifest.ID{Kind: kind, Namespace: r.id.Namespace, Name: name}
	first := r.refs[id]
	if (optional == nil || !*optional) && (first.Name == "" || r.id.String() < first.String()) {
		first = r.id
	}
	r.refs[id] = first
}

func (r referrer) configMap(name string, optional *bool) { r.add("ConfigMap", name, optional) }
func (r referrer) secret(name string, optional *bool)    { r.add("Secret", name, optional) }

func (r referrer) pod(pod corev1.PodSpec) {
	r.add("ServiceAccount", cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount), nil)
	for _, ref := range pod.ImagePullSecrets {
		r.secret(ref.Name, nil)
	}
	for _, c := range slices.Concat(pod.InitContainers, pod.Containers) {
		r.environment(c)
	}
	for _, v := range pod.Volumes {
		r.volume(v.VolumeSource)
	}
}

func (r referrer) environment(c corev1.Container) {
	for _, from := range c.EnvFrom {
		configMap, secret := orZero(from.ConfigMapRef), orZero(from.SecretRef)
		r.configMap(configMap.Name, configMap.Optional)
		r.secret(secret.Name, secret.Optional)
	}
	for _, variable := range c.Env {
		from := orZero(variable.ValueFrom)
		configMap, secret := orZero(from.ConfigMapKeyRef), orZero(from.SecretKeyRef)
		r.configMap(configMap.Name, configMap.Optional)
		r.secret(secret.Name, secret.Optional)
	}
}

func (r referrer) volume(v corev1.VolumeSource) {
	r.add(claimKind.Kind, orZero(v.PersistentVolumeClaim).ClaimName, nil)
	r.configMap(orZero(v.ConfigMap).Name, orZero(v.ConfigMap).Optional)
	r.secret(orZero(v.Secret).SecretName, orZero(v.Secret).Optional)
	for _, source := range orZero(v.Projected).Sources {
		r.configMap(orZero(source.ConfigMap).Name, orZero(source.ConfigMap).Optional)
		r.secret(orZero(source.Secret).Name, orZero(source.Secret).Optional)
	}
	r.secret(orZero(v.AzureFile).SecretName, nil)
	for _, credentials := range []*corev1.LocalObjectReference{
		orZero(v.CSI).NodePublishSecretRef, orZero(v.ISCSI).SecretRef, orZero(v.FlexVolume).SecretRef, orZero(v.Cinder).SecretRef,
		orZero(v.CephFS).SecretRef, orZero(v.RBD).SecretRef, orZero(v.ScaleIO).SecretRef, orZero(v.StorageOS).SecretRef,
	} {
		r.secret(orZero(credentials).Name, nil)
	}
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
