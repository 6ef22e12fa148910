package plugins_test

import (
	"strings"
	"testing"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
	"flotilla.dev/flotilla/pkg/scheduler/plugins"
)

func TestCELExpressions(t *testing.T) {
	fleet := members{member("edge-1", prod, label("zone", "a"), label("rack", "7"), label("gpu", "t4"),
		property(cluster.VersionProperty, "v1.37.2"), property("huge", "1e-999999999"), available("memory", "8Gi"))}.fleet()
	const hundred = "[0,1,2,3,4,5,6,7,8,9].all(a, [0,1,2,3,4,5,6,7,8,9].all(b, "
	const fails = "a required celSelector fails on it: "
	for expression, want := range map[string]string{
		`cluster.name.startsWith('edge-') && cluster.labels.env == 'prod'`:                                  "",
		`'gpu' in cluster.labels && !has(cluster.labels.tier)`:                                              "",
		`cluster.labels[?'tier'].orValue('none') == 'none'`:                                                 "",
		`cluster.name.split('-')[1] == '1' && size(cluster.labels) == 4`:                                    "",
		`cluster.labels.map(key, key) == ['env', 'gpu', 'rack', 'zone']`:                                    "",
		`semver(cluster.properties['k8s.io/k8s-version'], true).isGreaterThan(semver('1.9.0'))`:             "",
		`quantity(cluster.properties['` + availableMemory + `']).compareTo(quantity('8192Mi')) == 0`:        "",
		`isQuantity(cluster.properties['` + availableMemory + `']) && !isQuantity(cluster.properties.huge)`: "",
		`cluster.labels.env == 'dev'`:                                                                       "it does not match the required cluster affinity",
		`cluster.labels.tier == 'gold'`:                                                                     fails + "no such key: tier",
		`quantity(cluster.properties.huge).isLessThan(quantity('1'))`:                                       fails + "a value is not a quantity",
		`semver(cluster.properties['k8s.io/k8s-version']).major() > 0`:                                      fails + "Invalid character(s) found in major number a value",
		hundred + hundred + hundred + "cluster.name != ''))))))":                                            fails + "operation cancelled: actual cost limit exceeded",
	} {
		t.Run(expression, func(t *testing.T) {
			got := ""
			for _, d := range compile(t, pickAll(require(cel(expression)))).Schedule(fleet, framework.Request{Now: now}).Unselected {
				got = strings.TrimPrefix(d.Reason, "ClusterUnschedulable, edge-1: ")
			}
			if got != want {
				t.Errorf("refusal = %q, want %q", got, want)
			}
		})
	}
}

func TestCELFailures(t *testing.T) {
	gold := cel(`cluster.labels.tier == 'gold'`)
	fleet := members{member("a", prod), member("b", label("tier", "gold")), member("c", label("tier", "tin"))}
	runScenarios(t, map[string]scenario{
		"keep a cluster from being newly picked": {
			policy: pickAll(require(gold)), members: fleet,
			want: outcome{Picks: "b(0,0)", Unselected: "a:cel c:affinity"},
		},
		"release no pick": {
			policy: pickAll(require(gold)), members: fleet, picks: picks{picked("a", 0, 0)},
			want: outcome{Picks: "a(0,0) b(0,0)", Unselected: "c:affinity"},
		},
		"release no incumbent": {
			policy: pickAll(require(gold)), members: fleet, picks: picks{incumbent("a"), incumbent("c")},
			want: outcome{Picks: "a(0,0) b(0,0)", Unselected: "c:affinity"},
		},
		"do not matter if another term matches": {
			policy: pickAll(require(gold, labelled("env", "prod"))), members: fleet,
			want: outcome{Picks: "a(0,0) b(0,0)", Unselected: "c:affinity"},
		},
		"do not matter if the rest of the term does not match": {
			policy: pickAll(require(inProd(gold))), members: members{member("a", dev)}, picks: picks{incumbent("a")},
			want: outcome{Unselected: "a:affinity"},
		},
		"in a preferred term keep a cluster from being newly picked": {
			policy: pickN(3, prefer(10, gold)), members: fleet,
			want: outcome{Picks: "b(0,10) c(0,0)", Unselected: "a:cel", Unfulfilled: true},
		},
		"give an incumbent a preferred term's weight": {
			policy: pickN(1, prefer(10, gold)), members: fleet, picks: picks{incumbent("a")},
			want: outcome{Picks: "a(0,10)", Unselected: "b(0,10) c(0,0)"},
		},
		"spare an incumbent a preferred term's penalty": {
			policy: pickN(1, prefer(-10, gold)), members: fleet, picks: picks{incumbent("a")},
			want: outcome{Picks: "a(0,0)", Unselected: "c(0,0) b(0,-10)"},
		},
	})
}

func TestCELSeesChangesBetweenPasses(t *testing.T) {
	s := compile(t, pickAll(require(cel(`cluster.labels.env == 'prod'`))))
	for _, step := range []struct {
		members members
		want    outcome
	}{
		{members{member("b", prod)}, outcome{Picks: "b(0,0)"}},
		{members{member("b", dev)}, outcome{Unselected: "b:affinity"}},
		{members{member("a"), member("b", prod)}, outcome{Picks: "b(0,0)", Unselected: "a:cel"}},
	} {
		if got := outcomeOf(s.Schedule(step.members.fleet(), framework.Request{Now: now})); got != step.want {
			t.Errorf("Schedule() = %+v, want %+v", got, step.want)
		}
	}
}

func TestCompileQuotesTheMistake(t *testing.T) {
	twoBadLabels := labelled("env", "not valid")
	twoBadLabels.LabelSelector.MatchLabels["app"] = "nor this"
	for name, tc := range map[string]struct {
		policy *placement.Policy
		want   string
	}{
		"CEL syntax":        {pickAll(require(term{}, cel("cluster.name =="))), `clusterSelectorTerms[1].celSelector: Invalid value: "cluster.name ==": line 1, column 16: Syntax error`},
		"CEL field":         {pickAll(require(cel("cluster.nmae == 'a'"))), "undefined field 'nmae'"},
		"CEL types":         {pickAll(require(cel("cluster.properties.nodes > 3"))), "applied to '(string, int)'"},
		"CEL result":        {pickN(1, prefer(1, cel("cluster.name"))), `[0].preference.celSelector: Invalid value: "cluster.name": must give a bool, not string`},
		"CEL quantity":      {pickAll(require(cel("quantity(cluster.properties.a).isLessThan(quantity('8GB'))"))), `the argument of quantity: "8GB" is not a quantity`},
		"CEL version":       {pickAll(require(cel("semver(cluster.properties.a, true).isLessThan(semver('1.37'))"))), "the argument of semver: No Major.Minor.Patch"},
		"CEL regexp":        {pickAll(require(cel("cluster.name.matches('(')"))), "invalid matches argument"},
		"labels":            {pickAll(require(twoBadLabels)), `labelSelector.matchLabels: Invalid value: "nor this"`},
		"quantity":          {pickAll(require(comparing(nodeCount, "Gt", "8GB"))), `matchExpressions[0].values[0]: Invalid value: "8GB": must be a quantity`},
		"huge quantity":     {pickAll(require(comparing(nodeCount, "Gt", "1e999999999"))), `Invalid value: "1e999999999"`},
		"no value":          {pickAll(require(comparing(nodeCount, "Gt"))), "must hold exactly one quantity"},
		"operator":          {pickAll(require(comparing(nodeCount, "In", "1"))), `Unsupported value: "In": supported values: "Eq", "Ge"`},
		"resource":          {pickAll(require(comparing(cluster.ResourcePropertyPrefix+"free-cpu", "Gt", "1"))), `free-cpu": must end in total-`},
		"sorter's name":     {pickN(1, prefer(1, sorting("", placement.Ascending))), "propertySorter.name: Required value"},
		"sort order":        {pickN(1, prefer(1, sorting(nodeCount, "Up"))), `Unsupported value: "Up"`},
		"skew":              {pickN(1, spread("zone", 0, "")), "topologySpreadConstraints[0].maxSkew: Invalid value: 0"},
		"affinity":          {pickAll(seek("a b")), `placementAffinity.labelSelector.matchLabels: Invalid value: "a b"`},
		"anti-affinity":     {pickAll(avoid("a b")), `placementAntiAffinity.labelSelector.matchLabels: Invalid value: "a b"`},
		"PickN without N":   {&placement.Policy{PlacementType: placement.PickN}, "numberOfClusters"},
		"type of placement": {&placement.Policy{PlacementType: "PickSome"}, `"PickSome"`},
	} {
		t.Run(name, func(t *testing.T) {
			if _, err := plugins.Default().Compile(tc.policy); err == nil || !strings.Contains(err.Error(), tc.want) {
				t.Errorf("Compile() = %v, want an error with %q", err, tc.want)
			}
		})
	}
}
