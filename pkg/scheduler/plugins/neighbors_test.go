package plugins_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/util/sets"

	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// neighbor returns a placement that is named as its label "app" says.
func neighbor(app string, policy *placement.Policy, clusters ...string) framework.Neighbor {
	return framework.Neighbor{Name: app, Labels: map[string]string{"app": app}, Affinity: policy.Affinity, Clusters: sets.New(clusters...)}
}

func TestNeighbors(t *testing.T) {
	type neighbors = []framework.Neighbor
	anywhere, waits := outcome{Picks: "a(0,0) b(0,0) c(0,0)"}, outcome{Unselected: "a:alone b:alone c:alone"}
	// The placement under test is "web".
	for name, tc := range map[string]struct {
		policy    *placement.Policy
		picks     picks
		neighbors neighbors
		want      outcome
	}{
		"affinity follows any matching placement": {
			policy:    pickAll(seek("db")),
			neighbors: neighbors{neighbor("db", pickFixed("a"), "a"), neighbor("db", pickAll(), "b"), neighbor("cache", pickAll(), "c")},
			want:      outcome{Picks: "a(0,0) b(0,0)", Unselected: "c:alone"},
		},
		"affinity waits for a placement to exist": {policy: pickAll(seek("db")), want: waits},
		"affinity waits for a placement to pick":  {policy: pickAll(seek("db")), neighbors: neighbors{neighbor("db", pickAll())}, want: waits},
		"affinity is not symmetric":               {neighbors: neighbors{neighbor("db", pickAll(seek("web")), "a")}, want: anywhere},
		"the first of a group goes anywhere": {
			policy: pickAll(seek("web")), neighbors: neighbors{neighbor("web", pickAll(seek("web")))}, want: anywhere,
		},
		"the second of a group follows": {
			policy: pickAll(seek("web")), neighbors: neighbors{neighbor("web", pickAll(seek("web")), "b")},
			want: outcome{Picks: "b(0,0)", Unselected: "a:alone c:alone"},
		},
		"the first of a mutual pair goes anywhere": {
			policy: pickAll(seek("db")), neighbors: neighbors{neighbor("db", pickAll(seek("web")))}, want: anywhere,
		},
		"the first of a ring goes anywhere": {
			policy: pickAll(seek("db")), neighbors: neighbors{neighbor("db", pickAll(seek("cache"))), neighbor("cache", pickAll(seek("web")))}, want: anywhere,
		},
		"a ring starts only once": {
			policy: pickAll(seek("db")), neighbors: neighbors{neighbor("db", pickAll(seek("cache"))), neighbor("cache", pickAll(seek("web")), "a")}, want: waits,
		},
		"a placement outside a ring waits for it": {
			policy: pickAll(seek("db")), neighbors: neighbors{neighbor("db", pickAll(seek("db")))}, want: waits,
		},
		"anti-affinity works both ways": {
			policy: pickAll(avoid("db")), neighbors: neighbors{neighbor("db", pickFixed("a"), "a"), neighbor("cache", pickAll(avoid("web")), "b")},
			want: outcome{Picks: "c(0,0)", Unselected: "a:avoided b:avoided"},
		},
		"anti-affinity binds a placement with no policy": {
			neighbors: neighbors{neighbor("db", pickAll(avoid("web")), "a", "b")},
			want:      outcome{Picks: "c(0,0)", Unselected: "a:avoided b:avoided"},
		},
		"picks stay, and incumbents are judged again": {
			policy: pickAll(avoid("db")), picks: picks{picked("a", 0, 0), incumbent("b")}, neighbors: neighbors{neighbor("db", pickAll(), "a", "b")},
			want: outcome{Picks: "a(0,0) c(0,0)", Unselected: "b:avoided"},
		},
		"PickFixed goes where it is told": {
			policy: pickFixed("a"), neighbors: neighbors{neighbor("db", pickAll(avoid("web")), "a")}, want: outcome{Picks: "a(0,0)"},
		},
		"a neighbor's broken selector stalls nobody": {neighbors: neighbors{neighbor("db", pickAll(avoid("not valid")), "a")}, want: anywhere},
	} {
		t.Run(name, func(t *testing.T) {
			req := framework.Request{Labels: map[string]string{"app": "web"}, Picks: tc.picks, Neighbors: tc.neighbors, Now: now}
			if diff := cmp.Diff(tc.want, outcomeOf(compile(t, tc.policy).Schedule(zoned("a", "b", "c").fleet(), req))); diff != "" {
				t.Errorf("Schedule() (-want +got):\n%s", diff)
			}
		})
	}
}

func TestRelated(t *testing.T) {
	db := neighbor("db", pickFixed())
	for name, tc := range map[string]struct {
		policy *placement.Policy
		want   bool
	}{
		"affinity":          {pickAll(seek("db")), true},
		"anti-affinity":     {pickAll(avoid("db")), true},
		"another placement": {pickAll(seek("cache"), avoid("cache")), false},
		"cluster affinity":  {pickAll(requireProd), false},
	} {
		t.Run(name, func(t *testing.T) {
			web := neighbor("web", tc.policy)
			if there, back := framework.Related(web, db), framework.Related(db, web); there != tc.want || back != tc.want {
				t.Errorf("Related() = %t one way and %t the other, want %t", there, back, tc.want)
			}
		})
	}
}
