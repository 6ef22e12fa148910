package plugins_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

func TestExplain(t *testing.T) {
	fleet := members{
		member("a1", prod, label("zone", "a"), property(nodeCount, "2")),
		member("a2", dev, label("zone", "a"), property(nodeCount, "4"), tainted),
		member("b1", prod, label("zone", "b"), property(nodeCount, "10")),
	}.fleet()
	clauses := []clause{overZones, require(labelled("env", "prod"), comparing(nodeCount, "Gt", "5")), prefer(40, sorting(nodeCount, placement.Descending))}
	for name, tc := range map[string]struct {
		policy  *placement.Policy
		picks   picks
		cluster string
		want    []string
	}{
		"every plugin speaks, also after a refusal": {
			policy: pickN(2, clauses...), cluster: "a2",
			want: []string{
				"ClusterUnschedulable, a2: it does not match the required cluster affinity",
				`RequiredAffinity refuses: term 1 needs env=prod, and the label is "dev"; term 2 needs kubernetes-fleet.io/node-count Gt 5, and the property is 4`,
				"Eligibility +0: ",
				"Taints refuses: its taint gpu=a100:NoSchedule is not tolerated",
				"PreferredAffinity +10: term 1 (+10) matches, and kubernetes-fleet.io/node-count is 4 in a range of 2 to 10",
				"TopologySpread +1: zone=a has 0 of the picks, where domains have 0 to 1 and maxSkew is 1",
			},
		},
		"a pick is judged as if it were the last": {
			policy: pickN(2, overZones), cluster: "b1",
			want: []string{
				"Picked b1 (topology score -1, affinity score 0)", "Eligibility +0: ", "Taints +0: ",
				"TopologySpread +1: zone=b has 0 of the picks, where domains have 0 to 1 and maxSkew is 1",
			},
		},
		"a kept pick shows what would refuse it now": {
			picks: picks{picked("a2", 0, 0)}, cluster: "a2",
			want: []string{"Picked a2 (topology score 0, affinity score 0)", "kept", "Eligibility +0: ", "Taints refuses: its taint gpu=a100:NoSchedule is not tolerated"},
		},
		"a settled placement needs no better cluster": {
			policy: pickN(1), picks: picks{picked("a1", 0, 0)}, cluster: "b1",
			want: []string{"Not needed: b1 (topology score 0, affinity score 0); the placement has all its clusters", "Eligibility +0: ", "Taints +0: "},
		},
		"scaling down": {
			policy: pickN(1), picks: picks{picked("a1", 0, 0), picked("b1", 0, 0)}, cluster: "a1",
			want: []string{"Released a1 to scale down", "Eligibility +0: ", "Taints +0: "},
		},
		"a named cluster":    {policy: pickFixed("a2"), cluster: "a2", want: []string{"Picked a2 by name", "Eligibility +0: "}},
		"an unnamed cluster": {policy: pickFixed("a2"), cluster: "a1", want: []string{"ClusterUnschedulable, a1: it is not in clusterNames"}},
		"an unknown cluster": {cluster: "ghost", want: []string{"ClusterUnschedulable, ghost: no MemberCluster has this name"}},
	} {
		t.Run(name, func(t *testing.T) {
			e := compile(t, tc.policy).Explain(fleet, framework.Request{Picks: tc.picks, Now: now}, tc.cluster)[0]
			got := []string{e.Decision.Reason}
			if e.Kept {
				got = append(got, "kept")
			}
			for _, v := range e.Verdicts {
				if v.Refused {
					got = append(got, fmt.Sprintf("%s refuses: %s", v.Plugin, v.Reason))
				} else {
					got = append(got, fmt.Sprintf("%s %+d: %s", v.Plugin, v.Score, v.Reason))
				}
			}
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("Explain() (-want +got):\n%s", diff)
			}
		})
	}
}

// TestAffectedIsSound shows that no change is missed; this shows that few are reported in vain.
func TestAffected(t *testing.T) {
	a := func(traits ...trait) *framework.Cluster { return framework.NewCluster(member("a", traits...)) }
	few, many, zoneB := property(nodeCount, "1"), property(nodeCount, "9"), label("zone", "b")
	byNodes := prefer(1, sorting(nodeCount, placement.Descending))
	for name, tc := range map[string]struct {
		policy        *placement.Policy
		before, after *framework.Cluster
		want          bool
	}{
		"a heartbeat":                               {nil, a(heartbeat(time.Hour, true)), a(), false},
		"falling silent":                            {nil, a(), a(silent), true},
		"a new cluster":                             {nil, nil, a(), true},
		"a cluster that is gone":                    {nil, a(), nil, true},
		"no cluster at all":                         {pickFixed("a"), nil, nil, false},
		"entering the required affinity":            {pickAll(requireProd), a(dev), a(prod), true},
		"a label outside it":                        {pickAll(requireProd), a(dev), a(label("env", "test")), false},
		"health, taints and namespaces outside it":  {pickAll(requireProd), a(dev), a(dev, silent, tainted, namespaces(true)), false},
		"a preferred label outside it":              {pickN(1, requireProd, prefer(1, labelled("zone", "b"))), a(dev), a(dev, zoneB), false},
		"leaving outside it, as it may be a pick":   {pickAll(requireProd), a(dev), a(dev, leaving), true},
		"a domain outside it":                       {pickN(1, requireProd, overZones), a(dev), a(dev, zoneB), true},
		"a sorted property outside it":              {pickN(1, requireProd, byNodes), a(dev, few), a(dev, many), true},
		"a sorted property that PickAll ignores":    {pickAll(byNodes), a(few), a(many), false},
		"an unused label":                           {pickAll(requireProd), a(prod), a(prod, zoneB), false},
		"an unused property":                        {pickN(1, byNodes), a(few), a(few, available("cpu", "1")), false},
		"a property that stays above the threshold": {pickAll(require(comparing(nodeCount, "Gt", "0"))), a(few), a(many), false},
		"a property that CEL does not read":         {pickAll(require(cel("cluster.name == 'a'"))), a(few), a(many), false},
		"a tolerated taint":                         {pickAll(tolerate(placement.Toleration{Operator: "Exists"})), a(), a(tainted), false},
		"a cluster that PickFixed does not name":    {pickFixed("b"), nil, a(), false},
		"labels and taints of one that it does":     {pickFixed("a"), a(), a(prod, tainted), false},
		"its joining":                               {pickFixed("a"), a(notJoined), a(), true},
	} {
		t.Run(name, func(t *testing.T) {
			if got := compile(t, tc.policy).Affected(tc.before, tc.after); got != tc.want {
				t.Errorf("Affected() = %t, want %t", got, tc.want)
			}
		})
	}
}
