package api_test

import (
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
)

const (
	namespaceKind = `group: "", version: v1, kind: Namespace`
	roleKind      = `group: rbac.authorization.k8s.io, version: v1, kind: ClusterRole`
	pickN         = `placementType: PickN, numberOfClusters: 2`
	accessible    = `statusReportingScope: NamespaceAccessible, `
)

var placements = kinds{
	"ClusterResourcePlacement": `spec: {resourceSelectors: [{` + namespaceKind + `, name: app}]}`,
	"ResourcePlacement":        `spec: {resourceSelectors: [{group: "", version: v1, kind: ConfigMap}]}`,
}

func selecting(selectors ...string) string {
	return "resourceSelectors: [{" + strings.Join(selectors, "}, {") + "}]"
}

func required(terms string) string {
	return "requiredDuringSchedulingIgnoredDuringExecution: {clusterSelectorTerms: [" + terms + "]}"
}

func preferred(term string) string {
	return "preferredDuringSchedulingIgnoredDuringExecution: [{weight: 10, preference: " + term + "}]"
}

func withAffinity(clusterAffinity string) string {
	return "policy: {" + pickN + ", affinity: {clusterAffinity: {" + clusterAffinity + "}}}"
}

// comparing makes a term of comparisons such as "cpu Gt 1".
func comparing(comparisons ...string) string {
	var items []string
	for _, c := range comparisons {
		words := strings.Fields(c)
		items = append(items, fmt.Sprintf("{name: %q, operator: %s, values: [%q]}", words[0], words[1], words[2]))
	}
	return "{propertySelector: {matchExpressions: [" + strings.Join(items, ", ") + "]}}"
}

func tolerating(tolerations string) string { return "policy: {tolerations: [" + tolerations + "]}" }

func fixedOn(names string) string {
	return "policy: {placementType: PickFixed, clusterNames: [" + names + "]}"
}

var _ = Describe("A placement", func() {
	DescribeTable("is named", placements.naming,
		Entry("in 63 characters", letters(63), accepted),
		Entry("with a dot", "a.b", accepted),
		Entry("in 64 characters", letters(64), "has 64 characters"),
	)

	DescribeTable("selects", placements.creating,
		Entry("nothing", `resourceSelectors: []`, "at least 1 items"),
		Entry("101 times", "resourceSelectors: ["+repeat(101, "{"+roleKind+", name: r#}")+"]", "at most 100 items"),
		Entry("one object twice", selecting(roleKind+", name: a", roleKind+", name: a"), accepted),
		Entry("a kind that is not served", selecting("group: example.com, version: v1, kind: Later"), accepted),
		Entry("by name and label", selecting(roleKind, roleKind+", name: a, labelSelector: {}"), "resourceSelectors[1]"),
		Entry("by label, with an empty name", selecting(roleKind+`, name: "", labelSelector: {}`), accepted),
		Entry("inside a named namespace", selecting(namespaceKind+", name: a, selectionScope: NamespaceWithResourceSelectors", roleKind), accepted),
		Entry("inside a nameless namespace", selecting(namespaceKind+", labelSelector: {}, selectionScope: NamespaceWithResourceSelectors"), "give it a name"),
		Entry("inside one namespace of two", selecting(namespaceKind+", name: a, selectionScope: NamespaceWithResourceSelectors", namespaceKind+", name: b"), "single Namespace selector"),
		Entry("another kind with that scope", selecting(roleKind+", selectionScope: NamespaceWithResourceSelectors"), accepted),
	)

	DescribeTable("picks", placements.creating,
		Entry("fixed clusters", fixedOn("a, b.example.com, "+letters(63)), accepted),
		Entry("no fixed cluster", fixedOn(""), accepted),
		Entry("a cluster twice", fixedOn("a, b, a"), `clusterNames[2]: "a" is listed twice`),
		Entry("an invalid name", fixedOn("a, B_"), `clusterNames[1]: "B_" cannot name`),
		Entry("a long name", fixedOn(letters(64)), "cannot name a cluster"),
		Entry("101 clusters", fixedOn(repeat(101, "c#")), "at most 100 items"),
		Entry("fixed, with affinity", `policy: {placementType: PickFixed, affinity: {}}`, "PickFixed takes only"),
		Entry("fixed, with a number", `policy: {placementType: PickFixed, numberOfClusters: 1}`, "PickFixed takes only"),
		Entry("fixed, with a spread", `policy: {placementType: PickFixed, topologySpreadConstraints: [{topologyKey: a}]}`, "PickFixed takes only"),
		Entry("fixed, with a toleration", `policy: {placementType: PickFixed, tolerations: [{key: a}]}`, "PickFixed takes only"),
		Entry("fixed, with empty lists", `policy: {placementType: PickFixed, tolerations: [], topologySpreadConstraints: []}`, accepted),
		Entry("all, with names", `policy: {clusterNames: [a]}`, "PickAll, the default"),
		Entry("all, with a number", `policy: {numberOfClusters: 1}`, "PickAll, the default"),
		Entry("all, with a spread", `policy: {topologySpreadConstraints: [{topologyKey: a}]}`, "PickAll, the default"),
		Entry("all, with a required term", "policy: {affinity: {clusterAffinity: {"+required("{labelSelector: {}}")+"}}}", accepted),
		Entry("all, with a preferred term", "policy: {affinity: {clusterAffinity: {"+preferred("{labelSelector: {}}")+"}}}", "PickAll ranks no clusters"),
		Entry("all, by other placements", `policy: {affinity: {placementAffinity: {labelSelector: {}}, placementAntiAffinity: {labelSelector: {}}}}`, accepted),
		Entry("N, by other placements", `policy: {`+pickN+`, affinity: {placementAffinity: {labelSelector: {}}, placementAntiAffinity: {labelSelector: {}}}}`, accepted),
		Entry("0", `policy: {placementType: PickN, numberOfClusters: 0}`, accepted),
		Entry("-1", `policy: {placementType: PickN, numberOfClusters: -1}`, "greater than or equal to 0"),
		Entry("more than the agents could decode", `policy: {placementType: PickN, numberOfClusters: 2147483648}`, "numberOfClusters"),
		Entry("N without a number", `policy: {placementType: PickN}`, "PickN needs numberOfClusters"),
		Entry("N, with names", `policy: {`+pickN+`, clusterNames: [a]}`, "takes no clusterNames"),
		Entry("N, with no skew", `policy: {`+pickN+`, topologySpreadConstraints: [{topologyKey: a, maxSkew: 0}]}`, "greater than or equal to 1"),
		Entry("N, with more skew than the agents could decode", `policy: {`+pickN+`, topologySpreadConstraints: [{topologyKey: a, maxSkew: 2147483648}]}`, "maxSkew"),
		Entry("by CEL", withAffinity(required(`{celSelector: "true"}`)+", "+preferred(`{celSelector: "true"}`)), accepted),
		Entry("by 11 terms", withAffinity(required(repeat(11, "{}"))), "at most 10 items"),
		Entry("by a weight of 101", withAffinity("preferredDuringSchedulingIgnoredDuringExecution: [{weight: 101, preference: {}}]"), "less than or equal to 100"),
		Entry("by a required sorter", withAffinity(required("{propertySorter: {name: cost, sortOrder: Ascending}}")), `propertySorter on "cost"`),
		Entry("by a preferred comparison", withAffinity(preferred(comparing("cost Lt 1"))), "preferred term cannot have a propertySelector"),
		Entry("by a comparison without a value", withAffinity(required("{propertySelector: {matchExpressions: [{name: a, operator: Eq, values: []}]}}")), "compared with nothing"),
		Entry("by alternatives in separate terms", withAffinity(required(comparing("a Eq 1")+", "+comparing("a Eq 2"))), accepted),
	)

	DescribeTable("names the property",
		func(name, want string) {
			placements.creating(withAffinity(required("{}, "+comparing("a Gt 1", name+" Gt 1"))), want)
			placements.creating(withAffinity(preferred(`{propertySorter: {name: "`+name+`", sortOrder: Ascending}}`)), want)
		},
		EntryDescription("%[1]s"),
		Entry(nil, "Cost_1", accepted),
		Entry(nil, "kubernetes.azure.com/vm-sizes/Standard_D2/count", accepted),
		Entry(nil, letters(40)+"."+letters(40)+"/count", accepted),
		Entry(nil, "resources.kubernetes-fleet.io/total-cpu", accepted),
		Entry(nil, "resources.kubernetes-fleet.io/allocatable-memory", accepted),
		Entry(nil, "resources.kubernetes-fleet.io/available-ephemeral-storage", accepted),
		Entry(nil, "resources.kubernetes-fleet.io/free-cpu", `free-cpu" names no resource amount`),
		Entry(nil, "resources.kubernetes-fleet.io/total-", "names no resource amount"),
		Entry(nil, "resources.kubernetes-fleet.io/total-c$u", "names no resource amount"),
		Entry(nil, letters(40)+"."+letters(40), "is not valid"),
		Entry(nil, "a/"+letters(64), "is not valid"),
		Entry(nil, "a//b", `"a//b" is not valid`),
	)

	DescribeTable("compares",
		func(comparisons, want string) {
			placements.creating(withAffinity(required(comparing(strings.Split(comparisons, ", ")...))), want)
		},
		EntryDescription("%[1]s"),
		Entry(nil, "a Gt 500m, a Lt 1e3, a Ne 2, a Eq 3", accepted),
		Entry(nil, "a Ge 1Ki, a Le 1024, a Eq 1Ki, a Eq 1024", accepted),
		Entry(nil, "a Eq 1, b Eq 2", accepted),
		Entry(nil, "a Ne 1, a Ne 1, a Ge 1", accepted),
		Entry(nil, "a In 1", `operator "In" on property "a"`),
		Entry(nil, "a Eq 1, a Eq many", `value "many"`),
		Entry(nil, "a Eq 1e100", "not a usable quantity"),
		Entry(nil, "a Eq 1, a Eq 2", "both Eq 2 and Eq 1"),
		Entry(nil, "a Ne 1000m, a Eq 1", "both Eq 1 and Ne 1000m"),
		Entry(nil, "a Ge 2, a Le 1", "both Ge 2 and Le 1"),
		Entry(nil, "a Gt 1, a Le 1", "both Gt 1 and Le 1"),
		Entry(nil, "a Lt 1, a Ge 1", "both Ge 1 and Lt 1"),
		Entry(nil, "a Eq 1, a Gt 1", "both Gt 1 and Eq 1"),
		Entry(nil, "a Eq 2, a Le 1", "both Eq 2 and Le 1"),
	)

	DescribeTable("tolerates",
		func(tolerations, want string) { placements.creating(tolerating(tolerations), want) },
		Entry("everything", `{operator: Exists}`, accepted),
		Entry("one key in several ways", `{key: a.io/b}, {key: a.io/b, value: c}, {key: a.io/b, operator: Exists}, {key: a.io/b, effect: NoSchedule}`, accepted),
		Entry("any value, with a value", `{key: a, operator: Exists, value: b}`, "Exists takes no value"),
		Entry("a value without a key", `{value: b}`, "needs a key"),
		Entry("an invalid key", `{key: a}, {key: "a b"}`, `tolerations[1]: key "a b"`),
		Entry("an invalid value", `{key: a, value: "-"}`, `value "-"`),
		Entry("the same twice", `{key: a}, {key: a, operator: Equal, value: ""}`, `"a" is listed twice`),
		Entry("another effect", `{key: a, effect: NoExecute}`, `"NoSchedule"`),
		Entry("101 taints", repeat(101, "{key: k#}"), "at most 100 items"),
	)

	DescribeTable("has the strategy",
		func(strategy, want string) { placements.creating("strategy: {"+strategy+"}", want) },
		EntryDescription("%[1]s"),
		Entry(nil, `rollingUpdate: {maxSurge: 0, maxUnavailable: 0, unavailablePeriodSeconds: 0}`, accepted),
		Entry(nil, `rollingUpdate: {maxSurge: "100%", maxUnavailable: "0%"}`, accepted),
		Entry(nil, `rollingUpdate: {maxSurge: -1}`, "from 0 to"),
		Entry(nil, `rollingUpdate: {maxUnavailable: -1}`, "from 0 to"),
		Entry(nil, `rollingUpdate: {maxSurge: 2147483648}`, "from 0 to"),
		Entry(nil, `rollingUpdate: {maxUnavailable: 2147483648}`, "from 0 to"),
		Entry(nil, `rollingUpdate: {maxSurge: "101%"}`, "should match"),
		Entry(nil, `rollingUpdate: {unavailablePeriodSeconds: -1}`, "greater than or equal to 0"),
		Entry(nil, `type: External`, accepted),
		Entry(nil, `type: External, rollingUpdate: {}`, "does not apply to type External"),
		Entry(nil, `applyStrategy: {type: ServerSideApply, serverSideApplyConfig: {force: true}}`, accepted),
		Entry(nil, `applyStrategy: {serverSideApplyConfig: {}}`, "does not apply to type ClientSideApply"),
		Entry(nil, `reportBackStrategy: {}`, accepted),
		Entry(nil, `reportBackStrategy: {type: Mirror, destination: WorkAPI}`, accepted),
		Entry(nil, `reportBackStrategy: {type: Mirror}`, "needs a destination"),
	)

	DescribeTable("is edited", placements.updating,
		Entry("to add a PickAll policy", ``, `policy: {}`, accepted),
		Entry("to add a PickN policy", ``, `policy: {`+pickN+`}`, "made without a policy"),
		Entry("to remove the policy", `policy: {}`, `policy: null`, "cannot be removed"),
		Entry("to change the type", `policy: {`+pickN+`}`, `policy: {placementType: PickAll, numberOfClusters: null}`, "placementType"),
		Entry("to change the number", `policy: {`+pickN+`}`, `policy: {numberOfClusters: 5}`, accepted),
		Entry("to add a toleration", tolerating(`{key: a, value: ""}`), tolerating(`{key: b}, {key: a}`), accepted),
		Entry("to change a toleration", tolerating(`{key: a}`), tolerating(`{key: a, value: b}`), `keep the toleration of "a"`),
		Entry("to remove the tolerations", tolerating(`{operator: Exists}`), `policy: {tolerations: null}`, "only be added to"),
		Entry("to become External", `strategy: {rollingUpdate: {}}`, `strategy: {type: External, rollingUpdate: null}`, accepted),
		Entry("to become External with limits", `strategy: {rollingUpdate: {}}`, `strategy: {type: External}`, "set it to null"),
		Entry("to leave External", `strategy: {type: External}`, `strategy: {type: RollingUpdate}`, "must stay External"),
		Entry("to drop an External strategy", `strategy: {type: External}`, `strategy: null`, "must stay External"),
		Entry("to select something else", `strategy: {type: External}`, selecting(roleKind), accepted),
	)

	Context("that reports in its namespace", func() {
		crp := placements.only("ClusterResourcePlacement")
		DescribeTable("selects", crp.creating,
			Entry("it and more", accessible+selecting(roleKind, namespaceKind+", name: a"), accepted),
			Entry("none", accessible+selecting(roleKind), "exactly one Namespace selector"),
			Entry("two", accessible+selecting(namespaceKind+", name: a", namespaceKind+", name: b"), "exactly one Namespace selector"),
			Entry("it without a name", accessible+selecting(namespaceKind), "give the Namespace selector a name"),
		)
		DescribeTable("is edited", crp.updating,
			Entry("to start", ``, accessible, "cannot be changed"),
			Entry("to stop", accessible, `statusReportingScope: null`, "cannot be changed"),
			Entry("to select more", accessible, selecting(roleKind, namespaceKind+", name: app"), accepted),
			Entry("to move", accessible, selecting(namespaceKind+", name: other"), `from "app" to "other"`),
		)
		It("has no such rules as a ResourcePlacement", func() {
			placements.only("ResourcePlacement").updating(``, accessible, accepted)
		})
	})

	Context("of the greatest size", func() {
		selectors := "resourceSelectors: [" + repeat(100, "{"+roleKind+", labelSelector: "+largeSelector+"}") + "], "
		It("picks by terms and tolerations", func() {
			comparisons := strings.Split(repeat(30, "example.com/"+letters(63)+" Ge 1#"), ", ")
			term := strings.Replace(comparing(comparisons...), "{", "{labelSelector: "+largeSelector+", ", 1)
			tolerations := repeat(100, "{key: "+letters(63)+".example.com/"+longName+", value: "+longName+"}")
			placements.updating(selectors+"policy: {"+pickN+", tolerations: ["+tolerations+"], affinity: {clusterAffinity: {"+
				required(repeat(10, term))+", "+preferred("{labelSelector: "+largeSelector+"}")+"}}}", `revisionHistoryLimit: 1`, accepted)
		})
		It("picks by name", func() {
			placements.creating(selectors+fixedOn(repeat(100, longName)), accepted)
		})
	})

	DescribeTable("gets defaults", placements.defaulting,
		Entry("only beside the fields that it has", selecting(roleKind),
			selecting(roleKind+", selectionScope: NamespaceWithResources")+", revisionHistoryLimit: 10, statusReportingScope: ClusterScopeOnly"),
		Entry("in each block",
			selecting(roleKind)+`, policy: {`+pickN+`, tolerations: [{key: a}], topologySpreadConstraints: [{topologyKey: a}]},
			strategy: {rollingUpdate: {}, applyStrategy: {}, deleteStrategy: {}, reportBackStrategy: {}}`,
			selecting(roleKind+", selectionScope: NamespaceWithResources")+`, revisionHistoryLimit: 10, statusReportingScope: ClusterScopeOnly,
			policy: {`+pickN+`, tolerations: [{key: a, operator: Equal}],
				topologySpreadConstraints: [{topologyKey: a, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}]},
			strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: "25%", maxUnavailable: "25%", unavailablePeriodSeconds: 60},
				applyStrategy: {type: ClientSideApply, comparisonOption: PartialComparison, whenToApply: Always, whenToTakeOver: Always},
				deleteStrategy: {propagationPolicy: Delete}, reportBackStrategy: {type: Disabled}}`),
	)
})

var _ = Describe("A label selector", func() {
	DescribeTable("has",
		func(fields, want string) {
			placements.creating(selecting(roleKind, roleKind+", labelSelector: {"+fields+"}"), want)
			overrides.creating(onClusters("{labelSelector: {}}, {labelSelector: {"+fields+"}}"), want)
		},
		EntryDescription("%[1]s"),
		Entry(nil, `matchLabels: {a.io/b: c, d: ""}, matchExpressions: [{key: a, operator: NotIn, values: [b]}, {key: b, operator: Exists, values: []}]`, accepted),
		Entry(nil, `matchLabels: {a/b/c: d}`, `key "a/b/c" is not valid`),
		Entry(nil, `matchLabels: {a: "b\nc"}`, `value "b c" is not valid`),
		Entry("an enormous value", `matchLabels: {a: `+letters(6000)+`}`, "too long to show"),
		Entry(nil, `matchExpressions: [{key: "", operator: Exists}]`, `key "" is not valid`),
		Entry(nil, `matchExpressions: [{key: a, operator: In, values: [b, "c d"]}]`, `value "c d" is not valid`),
		Entry(nil, `matchExpressions: [{key: a, operator: In}]`, `In on "a" needs values`),
		Entry(nil, `matchExpressions: [{key: a, operator: DoesNotExist, values: [b]}]`, "takes no values"),
		Entry(nil, `matchExpressions: [{key: a, operator: Gt, values: ["1"]}]`, `"Gt" is unknown`),
	)

	const invalid = `{labelSelector: {matchLabels: {a: "-"}}}`
	DescribeTable("is checked", func(spec string) { placements.creating(spec, `value "-" is not valid`) },
		Entry("in a required term", withAffinity(required(invalid))),
		Entry("in a preferred term", withAffinity(preferred(invalid))),
		Entry("in placementAffinity", "policy: {affinity: {placementAffinity: "+invalid+"}}"),
		Entry("in placementAntiAffinity", "policy: {affinity: {placementAntiAffinity: "+invalid+"}}"),
	)
})
