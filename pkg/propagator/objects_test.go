package propagator_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"flotilla.dev/flotilla/pkg/manifest"
	"flotilla.dev/flotilla/test/rig"
)

var ctx = context.Background()

func expand(text string) string { return strings.NewReplacer("$NS", ns, "\t", " ").Replace(text) }

func decode(doc string) *unstructured.Unstructured {
	GinkgoHelper()
	encoded, err := yaml.YAMLToJSON([]byte(expand(doc)))
	Expect(err).NotTo(HaveOccurred(), doc)
	obj := &unstructured.Unstructured{}
	Expect(obj.UnmarshalJSON(encoded)).To(Succeed())
	return obj
}

func manifests(docs ...string) []manifest.Manifest {
	GinkgoHelper()
	var all []manifest.Manifest
	for _, doc := range docs {
		m, err := manifest.New(decode(doc))
		Expect(err).NotTo(HaveOccurred())
		all = append(all, m)
	}
	return all
}

// object makes a manifest in the test's namespace.
func object(apiVersion, kind, name, body string) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, namespace: $NS}, %s}", apiVersion, kind, name, body)
}

// global makes a cluster-scoped manifest.
func global(apiVersion, kind, name, body string) string {
	return strings.Replace(object(apiVersion, kind, name, body), ", namespace: $NS", "", 1)
}

func withMeta(doc, fields string) string {
	return strings.Replace(doc, "metadata: {", "metadata: {"+fields+", ", 1)
}

func in(namespace, doc string) string {
	return strings.Replace(doc, "namespace: $NS", "namespace: "+namespace, 1)
}

func namespace(name string) string { return global("v1", "Namespace", name, "") }

func configMap(name, data string) string { return object("v1", "ConfigMap", name, "data: {"+data+"}") }

func deployment(spec, container string) string {
	return object("apps/v1", "Deployment", "web", `spec: {selector: {matchLabels: {app: web}},
		template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, `+container+`}]}}, `+spec+`}`)
}

func job(spec string) string {
	return object("batch/v1", "Job", "once", `spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: c}]}}, `+spec+`}`)
}

func claim(size string) string {
	return object("v1", "PersistentVolumeClaim", "data", "spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: "+size+"}}}")
}

const anySchema = "{type: object, x-kubernetes-preserve-unknown-fields: true}"

// definition makes a CRD for the kind Widget, in the test's own group.
func definition(versions ...string) string {
	if versions == nil {
		versions = []string{version("v1", true, anySchema)}
	}
	return global("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.$NS.example.com",
		"spec: {group: $NS.example.com, scope: Namespaced, names: {kind: Widget, plural: widgets}, versions: ["+strings.Join(versions, ",")+"]}")
}

func version(name string, storage bool, schema string) string {
	return fmt.Sprintf("{name: %s, served: true, storage: %t, subresources: {status: {}}, schema: {openAPIV3Schema: %s}}", name, storage, schema)
}

func widget(name, spec string) string {
	return object("$NS.example.com/v1", "Widget", name, "spec: {"+spec+"}")
}

// create makes an object on the member, once its kind is served.
func create(manager, doc string) {
	GinkgoHelper()
	Eventually(func() error { return member.Client.Create(ctx, decode(doc), client.FieldOwner(manager)) }).Should(Succeed())
}

func patch(manager, doc, change string) {
	GinkgoHelper()
	Expect(member.Client.Patch(ctx, decode(doc), patchOf(change), client.FieldOwner(manager))).To(Succeed())
}

func patchStatus(doc, status string) {
	GinkgoHelper()
	Expect(member.Client.Status().Patch(ctx, decode(doc), patchOf("{status: {"+status+"}}"))).To(Succeed())
}

// patchOf reads a merge patch or, from a list, a JSON patch.
func patchOf(change string) client.Patch {
	GinkgoHelper()
	encoded, err := yaml.YAMLToJSON([]byte(expand(change)))
	Expect(err).NotTo(HaveOccurred())
	if encoded[0] == '[' {
		return client.RawPatch(types.JSONPatchType, encoded)
	}
	return client.RawPatch(types.MergePatchType, encoded)
}

func destroy(doc string) {
	GinkgoHelper()
	Expect(member.Client.Delete(ctx, decode(doc), client.PropagationPolicy("Background"))).To(Succeed())
}

// fetch returns the member's copy of an object, or nil.
func fetch(doc string) *unstructured.Unstructured {
	GinkgoHelper()
	obj := decode(doc)
	err := member.Client.Get(ctx, client.ObjectKeyFromObject(obj), obj)
	if apierrors.IsNotFound(err) {
		return nil
	}
	Expect(err).NotTo(HaveOccurred())
	return obj
}

// field returns a reader of the member's value at a path such as spec/ports/0.
func field(doc, path string) func() any {
	return func() any {
		obj := fetch(doc)
		if obj == nil {
			return nil
		}
		var value any = obj.Object
		for step := range strings.SplitSeq(path, "/") {
			if list, isList := value.([]any); isList {
				i, _ := strconv.Atoi(step)
				value = list[i]
			} else {
				fields, _ := value.(map[string]any)
				value = fields[step]
			}
		}
		return value
	}
}

func value(doc, path string) any { return field(doc, path)() }

func uid(doc string) any { return value(doc, "metadata/uid") }

// intact checks that the object is still the one that it was, and is not being deleted.
func intact(doc string, was any) {
	GinkgoHelper()
	Expect(was).NotTo(BeNil())
	Expect(uid(doc)).To(Equal(was))
	Expect(value(doc, "metadata/deletionTimestamp")).To(BeNil())
}

func placedBy(doc string) string { return fetch(doc).GetAnnotations()["flotilla.dev/placement"] }

// ownedByStranger returns metadata with a reference to a new owner.
func ownedByStranger() string {
	create("operator", configMap("stranger", ""))
	return fmt.Sprintf("ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: stranger, uid: %s}]", uid(configMap("stranger", "")))
}

func inventories() []corev1.Secret {
	GinkgoHelper()
	var list corev1.SecretList
	Expect(member.Client.List(ctx, &list, client.InNamespace(rig.Namespace), client.MatchingLabels{"flotilla.dev/inventory": ns})).To(Succeed())
	return list.Items
}
