package selection

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"
)

// kind is one version of a kind that can be listed and watched.
type kind struct {
	schema.GroupVersionKind
	plural     string
	namespaced bool
	unsaved    bool // only a preview's CustomResourceDefinition defines it
}

func (k kind) resource() schema.GroupVersionResource { return k.GroupVersion().WithResource(k.plural) }

var (
	namespaces  = kind{GroupVersionKind: namespaceKind.WithVersion("v1"), plural: "namespaces"}
	services    = kind{GroupVersionKind: serviceKind.WithVersion("v1"), plural: "services", namespaced: true}
	definitions = kind{GroupVersionKind: apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"), plural: "customresourcedefinitions"}
	apiServices = kind{GroupVersionKind: schema.FromAPIVersionAndKind("apiregistration.k8s.io/v1", "APIService"), plural: "apiservices"}
)

// catalog is what the hub served at one moment.
type catalog struct {
	served    map[schema.GroupVersionKind]kind
	preferred map[schema.GroupKind]kind
	// unknown holds the groups that did not answer. Their kinds are not absent.
	unknown map[string]schema.GroupVersion
}

func discover(client discovery.DiscoveryInterface) (*catalog, error) {
	c := &catalog{map[schema.GroupVersionKind]kind{}, map[schema.GroupKind]kind{}, map[string]schema.GroupVersion{}}
	groups, lists, err := client.ServerGroupsAndResources()
	if partial, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
		for gv := range partial.Groups {
			if gv.Version > c.unknown[gv.Group].Version {
				c.unknown[gv.Group] = gv
			}
		}
	} else if err != nil {
		return nil, fmt.Errorf("discovering the hub's kinds: %w", err)
	}
	resources := map[string][]metav1.APIResource{}
	for _, list := range lists {
		resources[list.GroupVersion] = list.APIResources
	}
	for _, group := range groups {
		if _, unknown := c.unknown[group.Name]; unknown {
			continue
		}
		for _, version := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
			c.add(schema.GroupVersion{Group: group.Name, Version: version.Version}, resources[version.GroupVersion])
		}
	}
	return c, nil
}

func (c *catalog) add(gv schema.GroupVersion, resources []metav1.APIResource) {
	for _, r := range resources {
		if strings.Contains(r.Name, "/") || !slices.Contains(r.Verbs, "list") || !slices.Contains(r.Verbs, "watch") {
			continue
		}
		k := kind{GroupVersionKind: gv.WithKind(r.Kind), plural: r.Name, namespaced: r.Namespaced}
		c.served[k.GroupVersionKind] = k
		if _, seen := c.preferred[k.GroupKind()]; !seen {
			c.preferred[k.GroupKind()] = k
		}
	}
}

// definition is what a CustomResourceDefinition serves, the preferred version first.
type definition struct {
	schema.GroupKind
	versions []kind
}

func definitionOf(obj *unstructured.Unstructured) (definition, error) {
	var crd apiextensionsv1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &crd); err != nil {
		return definition{}, err
	}
	d := definition{Group: crd.Spec.Group, Kind: crd.Spec.Names.Kind}
	for _, v := range crd.Spec.Versions {
		if v.Served {
			d.versions = append(d.versions, kind{d.WithVersion(v.Name), crd.Spec.Names.Plural, crd.Spec.Scope == apiextensionsv1.NamespaceScoped, true})
		}
	}
	slices.SortFunc(d.versions, func(a, b kind) int { return version.CompareKubeAwareVersionStrings(b.Version, a.Version) })
	return d, nil
}

// define adds the versions of an unsaved definition. Stored objects can be read only at a version that is served today.
func (c *catalog) define(d definition) {
	for _, k := range d.versions {
		if _, known := c.preferred[d.GroupKind]; !known {
			c.preferred[d.GroupKind] = k
		}
		if _, served := c.served[k.GroupVersionKind]; !served {
			c.served[k.GroupVersionKind] = c.preferred[d.GroupKind]
		}
	}
}

// hint suggests what someone may have meant by a kind that is not served.
func (c *catalog) hint(gvk schema.GroupVersionKind) string {
	var near []string
	for _, k := range c.preferred {
		if strings.EqualFold(k.Kind, gvk.Kind) || strings.EqualFold(k.plural, gvk.Kind) {
			near = append(near, fmt.Sprintf("group %q, version %s, kind %s", k.Group, k.Version, k.Kind))
		}
	}
	if len(near) == 0 {
		return "correct it, or install its CustomResourceDefinition"
	}
	return "did you mean " + slices.Min(near) + "?"
}
