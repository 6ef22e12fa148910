package plugins_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
	_ "flotilla.dev/flotilla/test/seeded"
)

var _ = flag.Set("rapid.checks", "500")

func oneOf[T any](t *rapid.T, what string, choices ...T) T {
	return choices[rapid.IntRange(0, len(choices)-1).Draw(t, what)]
}

func plain(*cluster.MemberCluster) {}

// aspects are the ways in which clusters differ, each with its choices.
var aspects = [][]trait{
	{prod, prod, dev, plain},
	{label("zone", "a"), label("zone", "b"), label("zone", "c"), label("zone", ""), plain},
	{label("tier", "gold"), label("tier", "tin"), plain},
	{property(nodeCount, "1"), property(nodeCount, "2000m"), property(nodeCount, "7"), property(nodeCount, "many"), plain},
	{available("cpu", "500m"), available("cpu", "2"), available("cpu", "64"), plain},
	{plain, plain, plain, plain, plain, tainted},
	{plain, plain, namespaces(true, "shop"), namespaces(false), namespaces(true)},
	{plain, plain, plain, plain, heartbeat(time.Hour, true), heartbeat(time.Minute, false), silent, unhealthy, notJoined, leaving},
}

func drawTraits(t *rapid.T) []trait {
	var traits []trait
	for _, choices := range aspects {
		traits = append(traits, oneOf(t, "trait", choices...))
	}
	return traits
}

func drawTerm(t *rapid.T) term {
	result := term{
		LabelSelector: oneOf(t, "labels", nil, selecting("env", "prod"), selecting("zone", "a")),
		CELSelector:   oneOf(t, "cel", "", "", "", goldTier),
	}
	if oneOf(t, "compares", false, false, true) {
		operator := oneOf[placement.PropertyOperator](t, "operator", "Lt", "Le", "Eq", "Ne", "Ge", "Gt")
		result.PropertySelector = comparing(oneOf(t, "property", nodeCount, availableCPU), operator, "2").PropertySelector
	}
	return result
}

func drawPolicy(t *rapid.T) *placement.Policy {
	nothing := func(*placement.Policy) {}
	clauses := []clause{
		require(rapid.SliceOfN(rapid.Custom(drawTerm), 0, 2).Draw(t, "required")...),
		oneOf(t, "toleration", nothing, tolerate(placement.Toleration{Key: "gpu", Value: "a100"})),
		oneOf(t, "neighbors", nothing, nothing, nothing, avoid("db"), seek("db")),
	}
	for range rapid.IntRange(0, 3).Draw(t, "preferences") {
		preference := drawTerm(t)
		preference.PropertySorter = oneOf(t, "sorter", term{}, sorting(nodeCount, placement.Ascending), sorting(availableCPU, placement.Descending)).PropertySorter
		clauses = append(clauses, prefer(rapid.Int32Range(-100, 100).Draw(t, "weight"), preference))
	}
	for range rapid.IntRange(0, 3).Draw(t, "constraints") {
		clauses = append(clauses, spread(oneOf(t, "key", "zone", "tier", "env"), oneOf[int32](t, "maxSkew", 1, 1, 2),
			oneOf(t, "action", placement.DoNotSchedule, placement.ScheduleAnyway)))
	}
	if oneOf(t, "all", false, false, false, true) {
		return pickAll(clauses...)
	}
	return pickN(oneOf[int32](t, "n", 5, 3, 8, 12, 2, 1, 0), clauses...)
}

// drawWorld also returns the traits of the first member.
func drawWorld(t *rapid.T) (world, []trait) {
	w := world{Policy: drawPolicy(t), Request: framework.Request{
		Namespace: oneOf(t, "namespace", "", "shop"),
		Labels:    map[string]string{"app": "web"},
		Picks:     oneOf(t, "gone", nil, picks{picked("gone", 0, 0)}),
		Neighbors: []framework.Neighbor{neighbor("db", pickAll()), neighbor("cache", pickAll(avoid("web"))), neighbor("queue", pickAll(avoid("web")))},
		Now:       now,
	}}
	var first []trait
	pickOdds := oneOf(t, "pick odds", 0, 2, 6)
	for i := range oneOf(t, "size", 8, 16, 4, 32, 1) {
		name, traits := fmt.Sprint("c", i), drawTraits(t)
		if w.Members = append(w.Members, member(name, traits...)); i == 0 {
			first = traits
		}
		if rapid.IntRange(0, 9).Draw(t, "picked") < pickOdds {
			p := picked(name, oneOf[int32](t, "topology", -1, 0, 1), oneOf[int32](t, "affinity", 0, 10))
			p.Incumbent, p.Started = oneOf(t, "incumbent", false, false, true), rapid.Bool().Draw(t, "started")
			w.Request.Picks = append(w.Request.Picks, p)
		}
		for _, n := range oneOf(t, "neighbors there", nil, []int{0}, nil, []int{0}, []int{0}, []int{1}, []int{0, 1, 2}) {
			w.Request.Neighbors[n].Clusters.Insert(name)
		}
	}
	return w, first
}

func (w world) schedule(t *rapid.T) framework.Result {
	return compile(t, w.Policy).Schedule(w.Members.fleet(), w.Request)
}

func mustEqual[T any](t *rapid.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func TestFastPathEqualsNaive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, _ := drawWorld(t)
		got := w.schedule(t)
		wantPicks, want := w.naive()
		mustEqual(t, "outcome", want, outcomeOf(got))
		mustEqual(t, "picks", wantPicks, got.Picks)
	})
}

func TestOrderDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, _ := drawWorld(t)
		want := w.schedule(t)
		w.Members = rapid.Permutation(w.Members).Draw(t, "members")
		w.Request.Picks = rapid.Permutation(w.Request.Picks).Draw(t, "picks")
		w.Request.Neighbors = rapid.Permutation(w.Request.Neighbors).Draw(t, "neighbors")
		given := slices.Clone(w.Request.Picks)
		mustEqual(t, "result", want, w.schedule(t))
		mustEqual(t, "the caller's picks", given, w.Request.Picks)
	})
}

func TestSecondPassChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, _ := drawWorld(t)
		first := w.schedule(t)
		w.Request.Picks = first.Picks
		second := w.schedule(t)
		mustEqual(t, "picks", first.Picks, second.Picks)
		mustEqual(t, "fulfilled", first.Fulfilled, second.Fulfilled)
		if second.Ranked {
			mustEqual(t, "unselected", first.Unselected, second.Unselected)
		}
	})
}

func TestHardConstraintsHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, _ := drawWorld(t)
		kept, got := w.kept(), w.schedule(t)
		n := w.Policy.Wanted(len(got.Picks))
		if len(got.Picks) > n || got.Fulfilled != (len(got.Picks) == n) {
			t.Fatalf("%d picks of %d, fulfilled %t", len(got.Picks), n, got.Fulfilled)
		}
		stayed := 0
		for _, p := range got.Picks {
			if slices.Contains(kept, p) {
				stayed++
			} else if cause := w.refusal(w.member(p.Cluster)); cause != "" {
				t.Fatalf("picked %s despite %s", p.Cluster, cause)
			}
		}
		mustEqual(t, "picks that stayed", min(n, len(kept)), stayed)
		if w.Policy.Type() == placement.PickAll || len(kept) > n {
			return
		}
		for _, c := range w.Policy.TopologySpreadConstraints {
			_, wasLo, wasHi := w.counts(c.TopologyKey, kept)
			counts, lo, hi := w.counts(c.TopologyKey, got.Picks)
			if c.WhenUnsatisfiable == placement.DoNotSchedule && hi-lo > max(int(*c.MaxSkew), wasHi-wasLo) {
				t.Fatalf("the picks by %s are %v, and maxSkew is %d", c.TopologyKey, counts, *c.MaxSkew)
			}
		}
	})
}

func TestAffectedIsSound(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, traits := drawWorld(t)
		if oneOf(t, "fixed", false, false, false, false, true) {
			w.Policy = pickFixed(oneOf(t, "named", "c0", "c1"))
		}
		s, before, want := compile(t, w.Policy), framework.NewCluster(w.Members[0]), w.schedule(t)
		for i, choices := range aspects {
			changed := slices.Clone(traits)
			changed[i] = oneOf(t, "change", choices...)
			if w.Members[0] = member("c0", changed...); !s.Affected(before, framework.NewCluster(w.Members[0])) {
				mustEqual(t, "result", want, s.Schedule(w.Members.fleet(), w.Request))
			}
		}
	})
}

func TestExplainAgreesWithSchedule(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, _ := drawWorld(t)
		s, result := compile(t, w.Policy), w.schedule(t)
		decisions, selected := map[string]placement.ClusterDecision{}, 0
		for _, e := range s.Explain(w.Members.fleet(), w.Request) {
			decisions[e.Decision.ClusterName] = e.Decision
			selected += bit(e.Decision.Selected)
		}
		mustEqual(t, "clusters", len(w.Members), len(decisions))
		mustEqual(t, "selected", len(result.Picks), selected)
		for _, p := range result.Picks {
			mustEqual(t, "pick", s.Decision(p), decisions[p.Cluster])
		}
		for _, d := range result.Unselected {
			mustEqual(t, "unselected", d, decisions[d.ClusterName])
		}
	})
}
