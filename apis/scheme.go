// Package apis registers every kind that Flotilla serves.
package apis

import (
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
	"flotilla.dev/flotilla/apis/placement"
)

// NewScheme returns a scheme with Flotilla's kinds and Kubernetes' own.
func NewScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, apiextensionsv1.AddToScheme, cluster.AddToScheme, placement.AddToScheme, delivery.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
	return scheme
}
