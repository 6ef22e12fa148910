package api_test

import (
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const deleteRule = `policy: {overrideRules: [{overrideType: Delete}]}`

var overrides = kinds{
	"ClusterResourceOverride": `spec: {clusterResourceSelectors: [{` + roleKind + `, name: a}], ` + deleteRule + `}`,
	"ResourceOverride":        `spec: {resourceSelectors: [{group: apps, version: v1, kind: Deployment, name: a}], ` + deleteRule + `}`,
}

var envelopes = kinds{"ClusterResourceEnvelope": `data: {a: {}}`, "ResourceEnvelope": `data: {a: {}}`}

func withRules(rules string) string { return "policy: {overrideRules: [" + rules + "]}" }

func onClusters(terms string) string {
	return withRules("{overrideType: Delete}, {overrideType: Delete, clusterSelector: {clusterSelectorTerms: [" + terms + "]}}")
}

func patching(patches string) string { return withRules("{jsonPatchOverrides: [" + patches + "]}") }

var _ = Describe("An override", func() {
	cro, ro := overrides.only("ClusterResourceOverride"), overrides.only("ResourceOverride")

	It("may have a long name", func() { overrides.naming(letters(253), accepted) })

	DescribeTable("selects",
		func(selectors, want string) {
			cro.creating("clusterResourceSelectors: ["+selectors+"]", want)
			ro.creating("resourceSelectors: ["+selectors+"]", want)
		},
		Entry("20 objects", repeat(20, "{"+roleKind+", name: "+longName+"}"), accepted),
		Entry("21 objects", repeat(21, "{"+roleKind+", name: r#}"), "at most 20 items"),
		Entry("nothing", ``, "at least 1 items"),
		Entry("an empty name", `{`+roleKind+`, name: ""}`, "give the selector of kind ClusterRole a name"),
		Entry("an object twice", repeat(2, "{"+roleKind+", name: a}"), `ClusterRole "a" is selected twice`),
	)

	DescribeTable("of cluster scope has", cro.creating,
		Entry("a label selector", `clusterResourceSelectors: [{`+roleKind+`, labelSelector: {}}]`, "no labelSelector"),
		Entry("a namespace in two scopes", `clusterResourceSelectors: [{`+namespaceKind+`, name: a}, {`+namespaceKind+`, name: a, selectionScope: NamespaceOnly}]`, accepted),
		Entry("a ResourcePlacement", `placement: {name: a, scope: Namespaced}`, "use scope Cluster"),
	)

	DescribeTable("of a namespace has", ro.creating,
		Entry("a ResourcePlacement", `placement: {name: a, scope: Namespaced}`, accepted),
		Entry("a nameless placement", `placement: {}`, "placement.name: Required"),
	)

	DescribeTable("has", overrides.creating,
		Entry("no rule", withRules(``), "at least 1 items"),
		Entry("21 rules", withRules(repeat(21, "{overrideType: Delete}")), "at most 20 items"),
		Entry("a JSONPatch rule without a patch", withRules(`{overrideType: Delete}, {}`), "overrideRules[1]: a JSONPatch rule needs"),
		Entry("a Delete rule with a patch", withRules(`{overrideType: Delete, jsonPatchOverrides: [{op: remove, path: /a}]}`), "a Delete rule takes no"),
		Entry("no terms", onClusters(``), accepted),
		Entry("no list of terms", withRules(`{overrideType: Delete, clusterSelector: {}}`), "clusterSelectorTerms: Required"),
		Entry("an empty term", onClusters(`{}`), "overrideRules[1]: each term needs a labelSelector"),
		Entry("a property selector", onClusters(`{labelSelector: {}, propertySelector: {matchExpressions: []}}`), "by label only"),
		Entry("a property sorter", onClusters(`{labelSelector: {}, propertySorter: {name: a, sortOrder: Ascending}}`), "by label only"),
		Entry("a CEL selector", onClusters(`{labelSelector: {}, celSelector: "true"}`), "by label only"),
		Entry("21 patches", patching(repeat(21, "{op: remove, path: /a}")), "at most 20 items"),
		Entry("a move", patching(`{op: move, path: /a}`), `Unsupported value: "move"`),
		Entry("a removal with a value", patching(`{op: remove, path: /a, value: ""}`), `remove on "/a" takes no value`),
		Entry("a removal with null", patching(`{op: remove, path: /a, value: null}`), accepted),
		Entry("an addition of nothing", patching(`{op: add, path: /a}, {op: replace, path: /a, value: null}`), accepted),
		Entry("20 rules of 10 terms and 20 patches", withRules(repeat(20,
			"{clusterSelector: {clusterSelectorTerms: ["+repeat(10, "{labelSelector: "+largeSelector+"}")+"]}, jsonPatchOverrides: ["+
				repeat(20, "{op: add, path: /metadata/annotations/"+letters(253)+"~1"+longName+", value: v}")+"]}")), accepted),
	)

	DescribeTable("patches the path",
		func(path, want string) {
			overrides.creating(patching(`{op: remove, path: /a}, {op: add, path: "`+path+`", value: 1}`), want)
		},
		EntryDescription("%[1]q"),
		Entry(nil, "/metadata/labels", accepted),
		Entry(nil, "/metadata/annotations/a.io~1b", accepted),
		Entry(nil, "/spec/template/metadata/name", accepted),
		Entry(nil, "/data/ a b", accepted),
		Entry(nil, "/statuses/-", accepted),
		Entry(nil, "", "must start with"),
		Entry(nil, "spec/a", `path "spec/a" must start with`),
		Entry(nil, "/", "no blank segment"),
		Entry(nil, "/spec/", "no blank segment"),
		Entry(nil, "/spec/ /a", "no blank segment"),
		Entry(nil, "/kind", "cannot be overridden"),
		Entry(nil, "/apiVersion", "cannot be overridden"),
		Entry(nil, "/status/a", "cannot be overridden"),
		Entry(nil, "/metadata", "cannot be overridden"),
		Entry(nil, "/metadata/name", "cannot be overridden"),
		Entry(nil, "/metadata/labelsx", "cannot be overridden"),
	)

	DescribeTable("is never too deep to be listed",
		func(depth int, opening, closing, want string) {
			ro.creating(patching(`{op: add, path: /a, value: `+strings.Repeat(opening, depth)+`null, 1.5, true`+strings.Repeat(closing, depth)+`}`), want)
		},
		Entry("a hundred levels", 50, "{a: [", "]}", accepted),
		Entry("too many lists", 9000, "[", "]", "split it"),
	)

	DescribeTable("is edited", overrides.updating,
		Entry("to change its rules", `placement: {name: a}`, patching(`{op: remove, path: /a}`), accepted),
		Entry("to break its rules", ``, patching(`{op: remove, path: /kind}`), "cannot be overridden"),
		Entry("to add a placement", ``, `placement: {name: a}`, "create a new override"),
		Entry("to change the placement", `placement: {name: a}`, `placement: {name: b}`, "create a new override"),
		Entry("to remove the placement", `placement: {name: a}`, `placement: null`, "create a new override"),
	)

	It("keeps its generation when null values are applied again", func() {
		overrides.each(patching(`{op: remove, path: /a, value: null}, {op: add, path: /a, value: null}`), func(o *unstructured.Unstructured) {
			for range 2 {
				applied := o.DeepCopy()
				Expect(hub.Client.Apply(ctx, client.ApplyConfigurationFromUnstructured(applied), client.FieldOwner("test"))).To(Succeed())
				Expect(applied.GetGeneration()).To(BeEquivalentTo(1))
			}
		})
	})

	It("gets defaults", func() {
		selector := selecting(roleKind + ", name: a")
		ro.defaulting(selector+`, placement: {name: a}, `+patching(`{op: remove, path: /a}`),
			selector+`, placement: {name: a, scope: Cluster}, `+withRules(`{overrideType: JSONPatch, jsonPatchOverrides: [{op: remove, path: /a}]}`))
	})
})

var _ = DescribeTable("An envelope holds",
	func(data, want string) {
		envelopes.each("", func(o *unstructured.Unstructured) {
			o.Object["data"] = parse(data)
			expectVerdict(tryCreate(o), want)
			Expect(o.Object["data"]).To(BeComparableTo(parse(data)))
		})
	},
	Entry("any objects, as they are written", repeat(50, `k#: {metadata: {unknown: 1}, spec: {a: null}}`), accepted),
	Entry("51 objects", repeat(51, `k#: {}`), "at most 50"),
	Entry("nothing", ``, "at least 1 properties"),
	Entry("text", `a: "kind: Secret"`, "must be of type object"),
)
