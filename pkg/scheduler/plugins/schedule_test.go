package plugins_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

type picks = []framework.Pick

type scenario struct {
	policy    *placement.Policy
	members   members
	namespace string
	picks     picks
	want      outcome
}

func runScenarios(t *testing.T, scenarios map[string]scenario) {
	for name, tc := range scenarios {
		t.Run(name, func(t *testing.T) {
			got := compile(t, tc.policy).Schedule(tc.members.fleet(), framework.Request{Namespace: tc.namespace, Picks: tc.picks, Now: now})
			if diff := cmp.Diff(tc.want, outcomeOf(got)); diff != "" {
				t.Errorf("Schedule() (-want +got):\n%s", diff)
			}
		})
	}
}

func TestWorkedExamples(t *testing.T) {
	gold, eu, spot := label("gold", "y"), label("eu", "y"), label("spot", "y")
	byNodes := members{member("a", property(nodeCount, "2")), member("b", property(nodeCount, "4")), member("c", property(nodeCount, "10")), member("d")}
	unusableZone := append(zoned("a1", "a2", "a3"), member("b1", label("zone", "b"), tainted))
	named := func(name string) term { return cel("cluster.name == '" + name + "'") }
	one, two := tolerate(placement.Toleration{Key: "one"}), tolerate(placement.Toleration{Key: "two"})
	allProd := members{member("a", prod), member("b", prod), member("c", prod)}
	relabelled := members{member("a", dev), member("b", prod), member("c", prod)}

	runScenarios(t, map[string]scenario{
		"01 PickAll reports the first filter that fails": {
			policy:  pickAll(requireProd),
			members: members{member("a", prod), member("b", dev, tainted), member("c", prod, tainted), member("d", prod, tainted, silent)},
			want:    outcome{Picks: "a(0,0)", Unselected: "b:affinity c:taint d:silent"},
		},
		"02 the greater name wins": {
			policy:  pickN(2),
			members: members{member("c1"), member("c2"), member("c9"), member("c10")},
			want:    outcome{Picks: "c2(0,0) c9(0,0)", Unselected: "c10(0,0) c1(0,0)"},
		},
		"03 weights add up": {
			policy:  pickN(2, prefer(50, labelled("gold", "y")), prefer(20, labelled("eu", "y")), prefer(-30, labelled("spot", "y"))),
			members: members{member("a", gold, eu, spot), member("b", gold), member("c", eu), member("d", spot)},
			want:    outcome{Picks: "a(0,40) b(0,50)", Unselected: "c(0,20) d(0,-30)"},
		},
		"04 a descending sorter": {
			policy: pickN(3, prefer(50, sorting(nodeCount, placement.Descending))), members: byNodes,
			want: outcome{Picks: "b(0,13) c(0,50) d(0,0)", Unselected: "a(0,0)"},
		},
		"04 an ascending sorter": {
			policy: pickN(3, prefer(50, sorting(nodeCount, placement.Ascending))), members: byNodes,
			want: outcome{Picks: "a(0,50) b(0,38) d(0,0)", Unselected: "c(0,0)"},
		},
		"04 a negative sorter": {
			policy: pickN(3, prefer(-50, sorting(nodeCount, placement.Descending))), members: byNodes,
			want: outcome{Picks: "a(0,0) b(0,-13) d(0,0)", Unselected: "c(0,-50)"},
		},
		"05 a sorter's range covers every cluster": {
			policy:  pickN(1, prefer(100, inProd(sorting(availableCPU, placement.Descending)))),
			members: members{member("a", prod, available("cpu", "10")), member("b", prod, available("cpu", "20")), member("z", dev, available("cpu", "110"))},
			want:    outcome{Picks: "b(0,10)", Unselected: "z(0,0) a(0,0)"},
		},
		"06 property selectors": {
			policy: pickAll(require(inProd(comparing(availableMemory, "Ge", "8Gi")), comparing(nodeCount, "Gt", "5"))),
			members: members{
				member("a", prod, available("memory", "8192Mi"), property(nodeCount, "1")),
				member("b", prod, available("memory", "8G"), property(nodeCount, "5")),
				member("c", dev, property(nodeCount, "6")),
				member("d", prod),
			},
			want: outcome{Picks: "a(0,0) c(0,0)", Unselected: "b:affinity d:affinity"},
		},
		"07 spread": {
			policy: pickN(4, overZones), members: zoned("a1", "a2", "b1", "b2"),
			want: outcome{Picks: "a1(1,0) a2(1,0) b1(-1,0) b2(-1,0)"},
		},
		"08 scaling down keeps the spread": {
			policy: pickN(2, overZones), members: zoned("a1", "a2", "b1", "b2"),
			picks: picks{picked("a1", 1, 0), picked("a2", 1, 0), picked("b1", -1, 0), picked("b2", -1, 0)},
			want:  outcome{Picks: "a2(1,0) b2(-1,0)"},
		},
		"09 spread beats affinity": {
			policy: pickN(3, overZones, prefer(90, named("a1")), prefer(80, named("a2")), prefer(10, named("b1"))), members: zoned("a1", "a2", "b1", "c1"),
			want: outcome{Picks: "a1(-1,90) b1(0,10) c1(1,0)", Unselected: "a2:spread"},
		},
		"10 an unusable domain caps the others": {
			policy: pickN(3, overZones), members: unusableZone,
			want: outcome{Picks: "a3(-1,0)", Unselected: "a1:spread a2:spread b1:taint", Unfulfilled: true},
		},
		"10 unless the constraint is soft": {
			policy: pickN(3, spread("zone", 1, placement.ScheduleAnyway)), members: unusableZone,
			want: outcome{Picks: "a1(-1000,0) a2(-1000,0) a3(-1,0)", Unselected: "b1:taint"},
		},
		"11 an unlabelled cluster outranks level domains": {
			policy: pickN(1, overZones, prefer(100, named("a1"))), members: append(zoned("a1", "b1"), member("x")),
			want: outcome{Picks: "x(0,0)", Unselected: "a1(-1,100) b1(-1,0)"},
		},
		"12a newcomers move nothing": {
			policy: pickN(1, requireProd), members: allProd, picks: picks{picked("a", 0, 0)},
			want: outcome{Picks: "a(0,0)"},
		},
		"12b an incumbent wins a tie": {
			policy: pickN(1, requireProd, one), members: allProd, picks: picks{incumbent("a")},
			want: outcome{Picks: "a(0,0)", Unselected: "c(0,0) b(0,0)"},
		},
		"12c a label moves nothing": {
			policy: pickN(1, requireProd, one), members: relabelled, picks: picks{picked("a", 0, 0)},
			want: outcome{Picks: "a(0,0)"},
		},
		"12d an incumbent is filtered again": {
			policy: pickN(1, requireProd, one, two), members: relabelled, picks: picks{incumbent("a")},
			want: outcome{Picks: "c(0,0)", Unselected: "b(0,0) a:affinity"},
		},
		"12e one point unseats an incumbent": {
			policy: pickN(1, requireProd, one, two, prefer(1, named("b"))), members: relabelled, picks: picks{incumbent("c")},
			want: outcome{Picks: "b(0,1)", Unselected: "c(0,0) a:affinity"},
		},
		"12f a deleted pick is replaced": {
			policy: pickN(1, requireProd, one, two, prefer(1, named("b"))), members: members{relabelled[0], relabelled[2]}, picks: picks{picked("b", 0, 1)},
			want: outcome{Picks: "c(0,0)", Unselected: "a:affinity"},
		},
		"13 incumbency lasts through all rounds": {
			policy: pickN(2, overZones, one), members: zoned("a1", "a2", "b1", "b2"), picks: picks{incumbent("a1"), incumbent("b1")},
			want: outcome{Picks: "a1(1,0) b1(-1,0)", Unselected: "a2(1,0) b2:spread"},
		},
		"14 PickFixed": {
			policy: pickFixed("c", "ghost", "a", "b"), members: members{member("a", tainted), member("b", notJoined), member("c")},
			want: outcome{Picks: "a(0,0) c(0,0)", Unselected: "b:unjoined ghost:unknown", Unfulfilled: true},
		},
		"15 namespace affinity": {
			namespace: "shop", members: members{member("a", namespaces(true, "shop")), member("b", namespaces(true, "other")), member("c")},
			want: outcome{Picks: "a(0,0) c(0,0)", Unselected: "b:namespace"},
		},
	})
}

func TestFilters(t *testing.T) {
	slow := func(mc *cluster.MemberCluster) { mc.Spec.HeartbeatPeriodSeconds = 600 }
	noHealth := func(mc *cluster.MemberCluster) {
		meta.RemoveStatusCondition(&mc.Status.Agent().Conditions, cluster.ConditionHealthy)
	}
	imported := func(mc *cluster.MemberCluster) {
		mc.Status.Imported = &cluster.ImportedProfile{Labels: map[string]string{"env": "prod"}, Properties: map[string]string{nodeCount: "9"}}
	}
	taints := members{member("a", taint("gpu", "a100")), member("b", taint("gpu", "t4")), member("c", taint("gpu", "a100"), taint("edge", ""))}

	scenarios := map[string]scenario{
		"eligibility is tested in order": {
			members: members{
				member("a", leaving, noAgent), member("b", noAgent), member("c", silent, notJoined),
				member("d", notJoined, unhealthy), member("e", unhealthy), member("f", noHealth),
			},
			want: outcome{Unselected: "a:leaving b:unreported c:silent d:unjoined e:unhealthy f:unhealthy"},
		},
		"a heartbeat may be five minutes or three periods old, and any age while Reachable": {
			members: members{
				member("a", heartbeat(5*time.Minute, false)), member("b", heartbeat(5*time.Minute+time.Second, false)),
				member("c", slow, heartbeat(30*time.Minute, false)), member("d", slow, heartbeat(31*time.Minute, false)),
				member("e", heartbeat(time.Hour, true)),
			},
			want: outcome{Picks: "a(0,0) c(0,0) e(0,0)", Unselected: "b:silent d:silent"},
		},
		"a cluster may be unhealthy for five minutes": {
			members: members{member("a", agentCondition(cluster.ConditionHealthy, false, 5*time.Minute))},
			want:    outcome{Picks: "a(0,0)"},
		},
		"a truncated list of namespaces refuses nothing, and an empty one does": {
			namespace: "shop", members: members{member("a", namespaces(false, "other")), member("b", namespaces(true))},
			want: outcome{Picks: "a(0,0)", Unselected: "b:namespace"},
		},
		"a ClusterResourcePlacement needs no namespace": {
			members: members{member("a", namespaces(true))},
			want:    outcome{Picks: "a(0,0)"},
		},
		"Equal compares key and value": {
			policy: pickAll(tolerate(placement.Toleration{Key: "gpu", Value: "a100"})), members: taints,
			want: outcome{Picks: "a(0,0)", Unselected: "b:taint c:taint"},
		},
		"Exists compares the key": {
			policy: pickAll(tolerate(placement.Toleration{Key: "gpu", Operator: "Exists", Effect: corev1.TaintEffectNoSchedule})), members: taints,
			want: outcome{Picks: "a(0,0) b(0,0)", Unselected: "c:taint"},
		},
		"Exists without a key tolerates all": {
			policy: pickAll(tolerate(placement.Toleration{Operator: "Exists"})), members: taints,
			want: outcome{Picks: "a(0,0) b(0,0) c(0,0)"},
		},
		"another effect tolerates nothing": {
			policy: pickAll(tolerate(placement.Toleration{Operator: "Exists", Effect: corev1.TaintEffectNoExecute})), members: taints,
			want: outcome{Unselected: "a:taint b:taint c:taint"},
		},
		"no terms admit all":       {policy: pickAll(require()), members: zoned("a"), want: outcome{Picks: "a(0,0)"}},
		"an empty term admits all": {policy: pickAll(require(term{})), members: zoned("a"), want: outcome{Picks: "a(0,0)"}},
		"a resource's name may have hyphens": {
			policy:  pickAll(require(comparing(cluster.ResourcePropertyPrefix+"available-ephemeral-storage", "Gt", "1Gi"))),
			members: members{member("a", available("ephemeral-storage", "2Gi")), member("b")},
			want:    outcome{Picks: "a(0,0)", Unselected: "b:affinity"},
		},
		"quantities compare exactly": {
			policy:  pickAll(require(comparing("bytes", "Gt", "9007199254740992"))),
			members: members{member("a", property("bytes", "9007199254740993")), member("b", property("bytes", "8Pi"))},
			want:    outcome{Picks: "a(0,0)", Unselected: "b:affinity"},
		},
		"a bad value counts as missing": {
			policy: pickN(1, prefer(10, sorting(nodeCount, placement.Ascending))),
			members: members{
				member("a", property(nodeCount, "1")), member("b", property(nodeCount, "2")),
				member("c", property(nodeCount, "many")), member("d", property(nodeCount, "1e-999999999")),
			},
			want: outcome{Picks: "a(0,10)", Unselected: "d(0,0) c(0,0) b(0,0)"},
		},
		"imported labels and properties count under the cluster's own": {
			policy:  pickAll(require(inProd(comparing(nodeCount, "Eq", "9")))),
			members: members{member("a", imported), member("b", imported, dev), member("c", imported, property(nodeCount, "1"))},
			want:    outcome{Picks: "a(0,0)", Unselected: "b:affinity c:affinity"},
		},
		"PickAll neither scores nor spreads": {
			policy: pickAll(overZones, prefer(10, term{})), members: zoned("a1", "a2", "a3", "b1"),
			want: outcome{Picks: "a1(0,0) a2(0,0) a3(0,0) b1(0,0)"},
		},
	}
	sizes := members{member("1", property("size", "1")), member("2", property("size", "2000m")), member("3", property("size", "3")), member("x")}
	for operator, want := range map[placement.PropertyOperator]outcome{
		"Lt": {Picks: "1(0,0)", Unselected: "2:affinity 3:affinity x:affinity"},
		"Le": {Picks: "1(0,0) 2(0,0)", Unselected: "3:affinity x:affinity"},
		"Eq": {Picks: "2(0,0)", Unselected: "1:affinity 3:affinity x:affinity"},
		"Ne": {Picks: "1(0,0) 3(0,0)", Unselected: "2:affinity x:affinity"},
		"Ge": {Picks: "2(0,0) 3(0,0)", Unselected: "1:affinity x:affinity"},
		"Gt": {Picks: "3(0,0)", Unselected: "1:affinity 2:affinity x:affinity"},
	} {
		scenarios["operator "+string(operator)] = scenario{policy: pickAll(require(comparing("size", operator, "2"))), members: sizes, want: want}
	}
	runScenarios(t, scenarios)
}

func TestStickiness(t *testing.T) {
	troubled := members{member("a", prod, silent), member("b", prod, unhealthy), member("c", prod, notJoined), member("d", prod, tainted), member("e", prod, leaving)}
	incumbents := picks{incumbent("a"), incumbent("b"), incumbent("c"), incumbent("d"), incumbent("e")}
	settled := picks{picked("a", 0, 0), picked("b", 0, 0), picked("c", 0, 0), picked("d", 0, 0), picked("e", 0, 0)}
	runScenarios(t, map[string]scenario{
		"picks outlast everything but leaving": {
			policy: pickAll(require(labelled("env", "dev"))), members: troubled, picks: settled,
			want: outcome{Picks: "a(0,0) b(0,0) c(0,0) d(0,0)", Unselected: "e:affinity"},
		},
		"incumbents outlast silence and bad health": {
			policy: pickAll(requireProd), members: troubled, picks: incumbents,
			want: outcome{Picks: "a(0,0) b(0,0)", Unselected: "c:unjoined d:taint e:leaving"},
		},
		"PickFixed keeps an ineligible pick": {
			policy: pickFixed("a", "c"), members: troubled, picks: picks{settled[0], settled[2]},
			want: outcome{Picks: "a(0,0) c(0,0)"},
		},
		"PickFixed keeps a silent incumbent that it still names": {
			policy: pickFixed("e", "a", "a"), members: troubled, picks: incumbents,
			want: outcome{Picks: "a(0,0)", Unselected: "e:leaving", Unfulfilled: true},
		},
		"PickFixed without names releases all": {policy: pickFixed(), members: troubled, picks: incumbents},
		"PickN of none releases all":           {policy: pickN(0), members: troubled, picks: settled},
		"a silent pick counts when N rises, and keeps its scores": {
			policy: pickN(2), members: members{member("a", silent), member("b"), member("c")}, picks: picks{picked("a", 0, 7)},
			want: outcome{Picks: "a(0,7) c(0,0)", Unselected: "b(0,0)"},
		},
		"a leaving pick is replaced at once": {
			policy: pickN(1), members: members{member("a"), member("b", leaving)}, picks: picks{picked("b", 0, 0)},
			want: outcome{Picks: "a(0,0)", Unselected: "b:leaving"},
		},
		"scaling down releases the unstarted, then by topology, affinity and name": {
			policy: pickN(1), members: zoned("a", "b", "c", "d", "e"),
			picks: picks{picked("a", 0, 5), picked("b", 0, 5), picked("c", 0, 4), picked("d", -1, 99), {Cluster: "e", Score: placement.ClusterScore{TopologySpread: 9}}},
			want:  outcome{Picks: "b(0,5)"},
		},
		"scaling down goes in order when every release breaks the spread": {
			policy: pickN(4, overZones), members: zoned("a1", "b1", "b2", "b3", "b4"),
			picks: picks{picked("a1", 0, 0), picked("b1", 0, 0), picked("b2", 0, 0), picked("b3", 0, 0), picked("b4", 0, 0)},
			want:  outcome{Picks: "b1(0,0) b2(0,0) b3(0,0) b4(0,0)"},
		},
		"scaling down breaks a soft constraint before a hard one": {
			policy: pickN(3, overZones, spread("env", 1, placement.ScheduleAnyway)),
			members: members{
				member("a1", label("zone", "a"), prod), member("b1", label("zone", "b"), dev),
				member("b2", label("zone", "b"), label("env", "test")), member("c1", label("zone", "c"), prod),
			},
			picks: picks{picked("a1", 0, 0), picked("b1", 0, 0), picked("b2", 0, 0), picked("c1", 0, 0)},
			want:  outcome{Picks: "a1(0,0) b2(0,0) c1(0,0)"},
		},
	})
}

func TestUnselectedIsCapped(t *testing.T) {
	var fleet members
	var names []string
	for i := range 50 {
		names = append(names, fmt.Sprintf("c%02d", i))
		if fleet = append(fleet, member(names[i])); i >= 19 {
			notJoined(fleet[i])
		}
	}
	for name, tc := range map[string]struct {
		policy      *placement.Policy
		want        int
		first, last string
	}{
		"PickAll":   {nil, 20, "c19:unjoined", "c38:unjoined"},
		"PickN":     {pickN(1), 20, "c17(0,0)", "c20:unjoined"},
		"PickFixed": {pickFixed(names...), 31, "c19:unjoined", "c49:unjoined"},
	} {
		t.Run(name, func(t *testing.T) {
			got := strings.Fields(outcomeOf(compile(t, tc.policy).Schedule(fleet.fleet(), framework.Request{Now: now})).Unselected)
			if len(got) != tc.want || got[0] != tc.first || got[len(got)-1] != tc.last {
				t.Errorf("Unselected = %v, want %d from %s to %s", got, tc.want, tc.first, tc.last)
			}
		})
	}
}

func TestReasons(t *testing.T) {
	s := compile(t, pickN(2, overZones, require(comparing(nodeCount, "Gt", "0")), prefer(10, sorting("cost", placement.Ascending))))
	nodes, zoneA := property(nodeCount, "3"), label("zone", "a")
	result := s.Schedule(members{
		member("a1", nodes, zoneA), member("a2", nodes, zoneA, property("cost", "1")), member("b1", nodes, label("zone", "b"), property("cost", "dear")),
		member("b2", nodes, label("zone", "b"), property("cost", "2")), member("bad", property(nodeCount, "many")), member("gpu", nodes, tainted),
	}.fleet(), framework.Request{Now: now})
	var got []string
	for _, p := range result.Picks {
		got = append(got, s.Decision(p).Reason)
	}
	for _, d := range result.Unselected {
		got = append(got, d.Reason)
	}
	want := []string{
		`Picked a2 (topology score -1, affinity score 10)`,
		`Picked b2 (topology score 1, affinity score 0)`,
		`Outranked: b1 (topology score 1, affinity score 0); its property "cost" is not a quantity, and counts as missing`,
		`ClusterUnschedulable, a1: with it the spread over "zone" would exceed maxSkew 1`,
		`ClusterUnschedulable, bad: it does not match the required cluster affinity; its property "kubernetes-fleet.io/node-count" is not a quantity, and counts as missing`,
		`ClusterUnschedulable, gpu: its taint gpu=a100:NoSchedule is not tolerated`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("reasons (-want +got):\n%s", diff)
	}
}
