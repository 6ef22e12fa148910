// Package cluster holds the MemberCluster kind, served as v1 and v1beta1 with one schema.
//
// +kubebuilder:object:generate=true
// +groupName=cluster.kubernetes-fleet.io
// +versionName=v1beta1
package cluster

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the version that is stored, and that the agents speak.
var GroupVersion = schema.GroupVersion{Group: "cluster.kubernetes-fleet.io", Version: "v1beta1"}

// OwnerVersion is the version for owner references. The garbage collector watches
// it, and would fetch an owner that was named by another.
var OwnerVersion = schema.GroupVersion{Group: GroupVersion.Group, Version: "v1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&MemberCluster{}, &MemberClusterList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
