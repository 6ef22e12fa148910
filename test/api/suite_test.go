// Package api_test checks what a hub's API server accepts, refuses and prints
// once the chart is installed. No agent runs.
package api_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	sigsyaml "sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/test/rig"
)

func TestAPI(t *testing.T) {
	RegisterFailHandler(Fail)
	log.SetLogger(GinkgoLogr)
	RunSpecs(t, "API")
}

var (
	hub      *rig.Cluster
	ctx      = context.Background()
	versions = []string{"v1", "v1beta1"}
	strict   = client.FieldValidation("Strict")
)

var _ = BeforeSuite(func() {
	var err error
	hub, err = rig.StartHub(rig.Options{HubValues: rig.Values{
		"tenancy": map[string]any{"trustedUsers": []any{trustedUser}, "trustedGroups": []any{trustedGroup}},
	}})
	Expect(err).NotTo(HaveOccurred())
	DeferCleanup(hub.Close)
})

// accepted stands where an entry would name part of a refusal's message.
const accepted = ""

// kinds maps kinds that share their rules to a valid object of each. Here and in
// the tables, YAML is a flow mapping without its outer braces.
type kinds map[string]string

func (k kinds) only(kind string) kinds { return kinds{kind: k[kind]} }

// object returns a valid object with a new name, in which the fields of spec
// replace those of the same name.
func (k kinds) object(kind, version, spec string) *unstructured.Unstructured {
	GinkgoHelper()
	o := &unstructured.Unstructured{Object: parse(k[kind])}
	if spec != "" {
		maps.Copy(o.Object["spec"].(map[string]any), parse(spec))
	}
	gvk := schema.GroupVersionKind{Group: placement.GroupVersion.Group, Version: version, Kind: kind}
	if kind == "MemberCluster" {
		gvk.Group = cluster.GroupVersion.Group
	}
	o.SetGroupVersionKind(gvk)
	o.SetName("test-" + rand.String(10))
	namespaced, err := hub.Client.IsObjectNamespaced(o)
	Expect(err).NotTo(HaveOccurred())
	if namespaced {
		o.SetNamespace(rig.Namespace)
	}
	return o
}

// each calls try with a new object of each kind in each version.
func (k kinds) each(spec string, try func(*unstructured.Unstructured)) {
	for kind := range k {
		for _, version := range versions {
			By(kind + " " + version)
			try(k.object(kind, version, spec))
		}
	}
}

func (k kinds) creating(spec, want string) {
	k.each(spec, func(o *unstructured.Unstructured) { expectVerdict(tryCreate(o), want) })
}

func (k kinds) naming(name, want string) {
	k.each("", func(o *unstructured.Unstructured) {
		o.SetName(name)
		expectVerdict(tryCreate(o), want)
	})
}

func (k kinds) updating(spec, specPatch, want string) {
	k.each(spec, func(o *unstructured.Unstructured) {
		Expect(hub.Client.Create(ctx, o, strict)).To(Succeed())
		expectVerdict(patch(o, "spec: {"+specPatch+"}", client.DryRunAll), want)
	})
}

func (k kinds) defaulting(spec, want string) {
	k.each(spec, func(o *unstructured.Unstructured) {
		Expect(tryCreate(o)).To(Succeed())
		Expect(o.Object["spec"]).To(BeComparableTo(parse(want)))
	})
}

func tryCreate(o client.Object) error { return hub.Client.Create(ctx, o, strict, client.DryRunAll) }

func patch(o client.Object, fields string, options ...client.PatchOption) error {
	return hub.Client.Patch(ctx, o, mergePatch(fields), append(options, strict)...)
}

func mergePatch(fields string) client.Patch {
	GinkgoHelper()
	data, err := sigsyaml.YAMLToJSON([]byte("{" + fields + "}"))
	Expect(err).NotTo(HaveOccurred())
	return client.RawPatch(types.MergePatchType, data)
}

func expectVerdict(err error, want string) {
	GinkgoHelper()
	if want == accepted {
		Expect(err).NotTo(HaveOccurred())
		return
	}
	Expect(err).To(MatchError(ContainSubstring(want)))
	Expect(err).To(MatchError(apierrors.IsInvalid, "IsInvalid"))
}

func parse(fields string) map[string]any {
	GinkgoHelper()
	var parsed map[string]any
	Expect(yaml.Unmarshal([]byte("{"+fields+"}"), &parsed)).To(Succeed())
	return parsed
}

// repeat joins n copies of item, each with its number in place of every #.
func repeat(n int, item string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = strings.ReplaceAll(item, "#", fmt.Sprintf("%03d", i))
	}
	return strings.Join(items, ", ")
}

func letters(n int) string { return strings.Repeat("x", n) }

// longName is 63 characters once it is numbered.
var longName = letters(60) + "#"

// largeSelector has four labels and four expressions, all with long keys and values.
var largeSelector = "{matchLabels: {" + repeat(4, "example.com/"+longName+": "+longName) + "}, matchExpressions: [" +
	repeat(4, "{key: example.com/"+longName+", operator: In, values: [a"+letters(62)+", b"+letters(62)+"]}") + "]}"
