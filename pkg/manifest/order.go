package manifest

import (
	"cmp"
	"slices"
)

var kindOrder = []string{
	"PriorityClass", "Namespace", "NetworkPolicy", "ResourceQuota", "LimitRange", "PodDisruptionBudget",
	"ServiceAccount", "Secret", "ConfigMap", "StorageClass", "PersistentVolume", "PersistentVolumeClaim",
	"CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding", "Service",
	"DaemonSet", "Pod", "ReplicationController", "ReplicaSet", "Deployment", "HorizontalPodAutoscaler",
	"StatefulSet", "Job", "CronJob", "IngressClass", "Ingress", "APIService",
	"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration",
}

func rank(kind string) int {
	if i := slices.Index(kindOrder, kind); i >= 0 {
		return i
	}
	return len(kindOrder)
}

// Compare orders manifests as snapshots list them: what others depend on comes first.
func Compare(a, b Manifest) int {
	if a.Kind != b.Kind || a.Group != b.Group || a.Version != b.Version {
		return cmp.Or(
			cmp.Compare(rank(a.Kind), rank(b.Kind)),
			cmp.Compare(a.Group+"/"+a.Version, b.Group+"/"+b.Version),
			cmp.Compare(a.Kind, b.Kind),
		)
	}
	if a.Namespace != b.Namespace {
		return cmp.Compare(a.Namespace+"/", b.Namespace+"/")
	}
	return cmp.Compare(a.Name, b.Name)
}
