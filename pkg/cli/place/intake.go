package place

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes/scheme"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/cli/files"
	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/pkg/selection"
)

var (
	namespaceKind = schema.GroupKind{Kind: "Namespace"}
	secretKind    = schema.GroupKind{Kind: "Secret"}
)

// intake makes objects fit to be placed.
type intake struct {
	// namespace is for the objects that name none.
	namespace string
	// declared holds the scopes that the user gave.
	declared map[string]string
	// mapper is nil without a hub.
	mapper meta.RESTMapper
	rules  selection.Rules
	warnf  func(string, ...any)
}

// admit returns each object to place once, in its namespace.
func (in intake) admit(objects []files.Object) ([]files.Object, error) {
	defined := files.Definitions(objects)
	for kind, scope := range in.declared {
		if scope != "Cluster" && scope != "Namespaced" {
			return nil, fmt.Errorf("--scope %s=%s: write Cluster or Namespaced after the =", kind, scope)
		}
	}
	var admitted []files.Object
	var faults []error
	for _, o := range objects {
		if in.translateHelm(o) {
			admitted, faults = append(admitted, o), append(faults, in.settle(o, defined))
		}
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	if len(admitted) == 0 {
		return nil, errors.New("the input has nothing to place")
	}
	return files.Distinct(admitted)
}

func (in intake) settle(o files.Object, defined map[schema.GroupKind]bool) error {
	if in.rules.Excludes(o.GroupVersionKind()) || o.ID().IsEnvelope() {
		return o.Errorf("the hub does not place this kind: take it out of the input")
	}
	namespaced, err := in.namespaced(o, defined)
	switch {
	case err != nil:
		return err
	case !namespaced:
		o.SetNamespace("") // charts often give one to every object
	case o.GetNamespace() == "" && in.namespace == "":
		return o.Errorf("it has no namespace: pass -n NAMESPACE")
	case o.GetNamespace() == "":
		o.SetNamespace(in.namespace)
	}
	if home := homeOf(o.ID()); in.rules.Bars(home) {
		return o.Errorf("the namespace %s is reserved, so nothing is placed in it: render the add-on for a namespace of its own, as with `helm template -n NAME`, and pass the same -n here", home)
	}
	if isTokenRequest(o.Unstructured) && (o.Object["data"] != nil || o.Object["stringData"] != nil) {
		return o.Errorf("each cluster issues its own service account tokens: remove the data")
	}
	manifest.StripServerFields(o.Unstructured)
	// They name objects of the cluster that the manifest was exported from.
	o.SetOwnerReferences(nil)
	_, custom := defined[o.ID().GroupKind()]
	return cmp.Or(in.checkMetadata(o, custom), in.checkFields(o))
}

func builtIn(o files.Object) bool {
	group := o.ID().Group
	return scheme.Scheme.Recognizes(o.GroupVersionKind()) || group == "apiextensions.k8s.io" || group == "apiregistration.k8s.io"
}

// freelyNamed lists Kubernetes' own kinds whose names need not be DNS subdomains.
var freelyNamed = strings.Fields(`
	APIService CSIDriver CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle Event IPAddress
	LeaseCandidate PodDisruptionBudget Role RoleBinding StorageVersion`)

// checkMetadata refuses the names, labels and annotations that a member would. No server sees them before.
func (in intake) checkMetadata(o files.Object, custom bool) error {
	rule := validation.NameIsDNSSubdomain
	pathSegment := func(name string, _ bool) []string { return content.IsPathSegmentName(name) }
	switch {
	case !builtIn(o) && !custom:
		if len(rule(o.GetName(), false)) > 0 {
			in.warnf("%v", o.Errorf("a custom resource cannot have this name; only an aggregated API could accept it"))
		}
		rule = pathSegment
	case custom:
	case slices.Contains(freelyNamed, o.GetKind()):
		rule = pathSegment
	case o.GetKind() == "Namespace", o.GetKind() == "Service", o.GetKind() == "StatefulSet":
		rule = validation.NameIsDNSLabel
	}
	if faults := validation.ValidateObjectMetaAccessor(o, o.GetNamespace() != "", rule, field.NewPath("metadata")); len(faults) > 0 {
		return o.Errorf("%w", faults.ToAggregate())
	}
	return nil
}

// checkFields does for Kubernetes' own kinds what the hub cannot do for an envelope's entries.
func (in intake) checkFields(o files.Object) error {
	if !scheme.Scheme.Recognizes(o.GroupVersionKind()) {
		return nil
	}
	encoded, err := o.MarshalJSON()
	if err == nil {
		_, _, err = strictDecoder.Decode(encoded, nil, nil)
	}
	if runtime.IsStrictDecodingError(err) {
		in.warnf("%v; only a newer Kubernetes could accept it", o.Errorf("%w", err))
	} else if err != nil {
		return o.Errorf("%w", err)
	}
	return nil
}

var strictDecoder = serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()

// homeOf is the namespace that an object is, or is in.
func homeOf(id manifest.ID) string {
	if id.GroupKind() == namespaceKind {
		return id.Name
	}
	return id.Namespace
}

// isTokenRequest is true of the Secrets that a cluster fills in, and that the hub would therefore keep to itself.
func isTokenRequest(obj *unstructured.Unstructured) bool {
	return obj.GroupVersionKind().GroupKind() == secretKind && obj.Object["type"] == string(corev1.SecretTypeServiceAccountToken)
}

// clusterScoped lists Kubernetes' own kinds that have no namespace, for when there is no hub to ask.
var clusterScoped = strings.Fields(`
	APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding ClusterTrustBundle
	CustomResourceDefinition DeviceClass DeviceTaintRule FlowSchema IPAddress IngressClass MutatingAdmissionPolicy
	MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume PriorityClass
	PriorityLevelConfiguration ResourcePoolStatusRequest ResourceSlice RuntimeClass ServiceCIDR StorageClass StorageVersion
	StorageVersionMigration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration
	VolumeAttachment VolumeAttributesClass`)

func (in intake) namespaced(o files.Object, defined map[schema.GroupKind]bool) (bool, error) {
	kind := o.ID().GroupKind()
	if scope, found := in.declared[kind.String()]; found {
		return scope == "Namespaced", nil
	} else if namespaced, found := defined[kind]; found {
		return namespaced, nil
	}
	if in.mapper != nil {
		mapping, err := in.mapper.RESTMapping(kind)
		if err == nil {
			return mapping.Scope == meta.RESTScopeNamespace, nil
		} else if !meta.IsNoMatchError(err) {
			return false, o.Errorf("finding its scope: %w", err)
		}
	}
	if builtIn(o) {
		return !slices.Contains(clusterScoped, kind.Kind), nil
	}
	if o.GetNamespace() == "" {
		return false, o.Errorf("the kind and its scope are unknown: check its spelling, add its CRD to the input, or pass --scope %[1]s=Cluster or --scope %[1]s=Namespaced", kind)
	}
	return true, nil
}

// translateHelm stands in for Helm, which is not there to act on its annotations.
// It returns false for a hook that must not run at an install or upgrade.
func (in intake) translateHelm(o files.Object) bool {
	annotations := o.GetAnnotations()
	imply := func(key string) {
		if _, set := annotations[key]; !set {
			annotations[key] = "true"
			o.SetAnnotations(annotations)
		}
	}
	if annotations["helm.sh/resource-policy"] == "keep" {
		imply(placement.KeepAnnotation)
	}
	switch hook := annotations["helm.sh/hook"]; {
	case hook == "":
	case !strings.Contains(hook, "install") && !strings.Contains(hook, "upgrade"):
		in.warnf("%s is left out, as it is a %s hook", o.ID(), hook)
		return false
	case o.GetKind() == "Job" || o.GetKind() == "Pod":
		in.warnf("%s is a %s hook: it runs beside the other objects, once and whenever it changes", o.ID(), hook)
		imply(placement.RecreateAnnotation)
	}
	return true
}
