// Package delivery holds the kinds through which the hub and a member talk. The hub
// writes their spec and the member writes their status.
//
// +kubebuilder:object:generate=true
// +groupName=flotilla.dev
// +versionName=v1
package delivery

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion is the version that is stored, and that the agents speak.
var GroupVersion = schema.GroupVersion{Group: "flotilla.dev", Version: "v1"}

// AddToScheme registers this package's kinds.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&ClusterBinding{}, &ClusterBindingList{},
		&Membership{}, &MembershipList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
