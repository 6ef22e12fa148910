package plugins_test

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
)

// This file is a second scheduler for PickAll and PickN. It shares no logic with
// the real one, reads MemberClusters directly, and recomputes everything at every step.

// goldTier is the one CEL expression that it knows.
const goldTier = "cluster.labels.tier == 'gold'"

type world struct {
	Members members
	Policy  *placement.Policy
	Request framework.Request
}

func (w world) member(name string) *cluster.MemberCluster {
	if i := slices.IndexFunc(w.Members, func(mc *cluster.MemberCluster) bool { return mc.Name == name }); i >= 0 {
		return w.Members[i]
	}
	return nil
}

func (w world) earlier(name string) framework.Pick {
	if i := slices.IndexFunc(w.Request.Picks, func(p framework.Pick) bool { return p.Cluster == name }); i >= 0 {
		return w.Request.Picks[i]
	}
	return framework.Pick{}
}

func quantityOf(mc *cluster.MemberCluster, name string) (resource.Quantity, bool) {
	if r, ok := strings.CutPrefix(name, cluster.ResourcePropertyPrefix+"available-"); ok {
		q, ok := mc.Status.ResourceUsage.Available[corev1.ResourceName(r)]
		return q, ok
	}
	q, err := resource.ParseQuantity(mc.Status.Properties[name].Value)
	return q, err == nil
}

func selects(selector *metav1.LabelSelector, labels map[string]string) bool {
	for key, value := range selector.MatchLabels {
		if labels[key] != value {
			return false
		}
	}
	return true
}

func naiveMatch(t term, mc *cluster.MemberCluster) (matches, failed bool) {
	if t.LabelSelector != nil && !selects(t.LabelSelector, mc.Labels) {
		return false, false
	}
	if t.PropertySelector != nil {
		for _, r := range t.PropertySelector.MatchExpressions {
			q, ok := quantityOf(mc, r.Name)
			d := q.Cmp(resource.MustParse(r.Values[0]))
			if !ok || !map[placement.PropertyOperator]bool{"Lt": d < 0, "Le": d <= 0, "Eq": d == 0, "Ne": d != 0, "Ge": d >= 0, "Gt": d > 0}[r.Operator] {
				return false, false
			}
		}
	}
	if t.CELSelector == goldTier {
		return mc.Labels["tier"] == "gold", mc.Labels["tier"] == ""
	}
	return true, false
}

// refusal returns the cause for which the filters refuse a cluster, or "".
func (w world) refusal(mc *cluster.MemberCluster) string {
	incumbent := w.earlier(mc.Name).Incumbent && mc.DeletionTimestamp == nil
	if required := w.Policy.Affinity.ClusterAffinity.Required; required != nil && len(required.ClusterSelectorTerms) > 0 {
		var matches, failed bool
		for _, t := range required.ClusterSelectorTerms {
			m, f := naiveMatch(t, mc)
			matches, failed = matches || m, failed || f
		}
		if !matches && !failed {
			return "affinity"
		} else if !matches && !incumbent {
			return "cel"
		}
	}
	agent := mc.Status.Agent()
	_, hasNamespace := mc.Status.Namespaces[w.Request.Namespace]
	switch {
	case mc.DeletionTimestamp != nil:
		return "leaving"
	case !incumbent && !meta.IsStatusConditionTrue(mc.Status.Conditions, cluster.ConditionReachable) && now.Sub(agent.LastReceivedHeartbeat.Time) > 5*time.Minute:
		return "silent"
	case !meta.IsStatusConditionTrue(agent.Conditions, cluster.ConditionJoined):
		return "unjoined"
	case !incumbent && !meta.IsStatusConditionTrue(agent.Conditions, cluster.ConditionHealthy):
		return "unhealthy"
	case w.Request.Namespace != "" && meta.IsStatusConditionTrue(mc.Status.Conditions, cluster.ConditionNamespacesCollected) && !hasNamespace:
		return "namespace"
	case len(mc.Spec.Taints) > 0 && len(w.Policy.Tolerations) == 0:
		return "taint"
	}
	var alone, avoided bool
	if seeks := w.Policy.Affinity.PlacementAffinity; seeks != nil {
		alone = !slices.ContainsFunc(w.Request.Neighbors, func(n framework.Neighbor) bool {
			return n.Clusters.Has(mc.Name) && selects(&seeks.LabelSelector, n.Labels)
		})
	}
	avoids := func(a *placement.Affinity, labels map[string]string) bool {
		return a.PlacementAntiAffinity != nil && selects(&a.PlacementAntiAffinity.LabelSelector, labels)
	}
	for _, n := range w.Request.Neighbors {
		avoided = avoided || n.Clusters.Has(mc.Name) && (avoids(w.Policy.Affinity, n.Labels) || avoids(n.Affinity, w.Request.Labels))
	}
	if alone {
		return "alone"
	} else if avoided {
		return "avoided"
	}
	return ""
}

func (w world) affinityScore(mc *cluster.MemberCluster) (score int32, refusal string) {
	for _, p := range w.Policy.Affinity.ClusterAffinity.Preferred {
		matches, failed := naiveMatch(p.Preference, mc)
		if failed && !w.earlier(mc.Name).Incumbent {
			return 0, "cel"
		}
		share := 1.0
		if sorter := p.Preference.PropertySorter; sorter != nil {
			share = w.share(mc, sorter)
		}
		if matches || (failed && p.Weight > 0) {
			score += int32(math.Round(share * float64(p.Weight)))
		}
	}
	return score, ""
}

func (w world) share(mc *cluster.MemberCluster, sorter *placement.PropertySorter) float64 {
	var all []float64
	for _, other := range w.Members {
		if q, ok := quantityOf(other, sorter.Name); ok {
			all = append(all, q.AsApproximateFloat64())
		}
	}
	q, ok := quantityOf(mc, sorter.Name)
	if !ok || slices.Min(all) == slices.Max(all) {
		return 0
	}
	f := (q.AsApproximateFloat64() - slices.Min(all)) / (slices.Max(all) - slices.Min(all))
	if sorter.SortOrder == placement.Ascending {
		return 1 - f
	}
	return f
}

// counts returns the number of picks in each domain, and the least and greatest of those numbers.
func (w world) counts(key string, chosen picks) (counts map[string]int, lo, hi int) {
	counts = map[string]int{}
	for _, mc := range w.Members {
		if value, ok := mc.Labels[key]; ok {
			counts[value] += bit(slices.ContainsFunc(chosen, func(p framework.Pick) bool { return p.Cluster == mc.Name }))
		}
	}
	if sorted := slices.Sorted(maps.Values(counts)); len(sorted) > 0 {
		lo, hi = sorted[0], sorted[len(sorted)-1]
	}
	return counts, lo, hi
}

func (w world) topologyScore(mc *cluster.MemberCluster, chosen picks) (score int32, refusal string) {
	for _, c := range w.Policy.TopologySpreadConstraints {
		if _, ok := mc.Labels[c.TopologyKey]; !ok {
			continue
		}
		_, lo, hi := w.counts(c.TopologyKey, chosen)
		counts, newLo, newHi := w.counts(c.TopologyKey, append(slices.Clone(chosen), framework.Pick{Cluster: mc.Name}))
		skew := newHi - newLo
		if len(counts) == 1 {
			skew = 1
		}
		switch {
		case skew <= int(*c.MaxSkew):
			score -= int32(skew - (hi - lo))
		case c.WhenUnsatisfiable == placement.DoNotSchedule:
			return 0, "spread"
		default:
			score -= 1000
		}
	}
	return score, ""
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

func byScore(a, b framework.Pick) int {
	return cmp.Or(cmp.Compare(a.Score.TopologySpread, b.Score.TopologySpread), cmp.Compare(a.Score.Affinity, b.Score.Affinity))
}

func byName(a, b framework.Pick) int { return strings.Compare(a.Cluster, b.Cluster) }

// round returns the candidates, best first, and the refusals by name.
func (w world) round(chosen picks) (ranking picks, refusals []string) {
	for _, mc := range slices.SortedFunc(slices.Values(w.Members), func(a, b *cluster.MemberCluster) int { return strings.Compare(a.Name, b.Name) }) {
		if slices.ContainsFunc(chosen, func(p framework.Pick) bool { return p.Cluster == mc.Name }) {
			continue
		}
		p := framework.Pick{Cluster: mc.Name, Started: w.earlier(mc.Name).Started}
		var unscored, skewed string
		if w.Policy.Type() == placement.PickN {
			p.Score.Affinity, unscored = w.affinityScore(mc)
			p.Score.TopologySpread, skewed = w.topologyScore(mc, chosen)
		}
		if cause := cmp.Or(w.refusal(mc), unscored, skewed); cause != "" {
			// What is reported is the cause that will hold once it is no longer an incumbent.
			later := w
			later.Request.Picks = nil
			if w.Policy.Type() == placement.PickN {
				_, unscored = later.affinityScore(mc)
			}
			refusals = append(refusals, mc.Name+":"+cmp.Or(later.refusal(mc), unscored, cause))
		} else {
			ranking = append(ranking, p)
		}
	}
	slices.SortFunc(ranking, func(a, b framework.Pick) int {
		return -cmp.Or(byScore(a, b), bit(w.earlier(a.Cluster).Incumbent)-bit(w.earlier(b.Cluster).Incumbent), byName(a, b))
	})
	return ranking, refusals
}

func (w world) releaseOne(chosen picks) picks {
	slices.SortFunc(chosen, func(a, b framework.Pick) int {
		return cmp.Or(bit(a.Started)-bit(b.Started), byScore(a, b), byName(a, b))
	})
	var best picks
	least := math.MaxInt
	for i := range chosen {
		rest, harm := slices.Delete(slices.Clone(chosen), i, i+1), 0
		for _, c := range w.Policy.TopologySpreadConstraints {
			if _, lo, hi := w.counts(c.TopologyKey, rest); hi-lo > int(*c.MaxSkew) {
				harm += 1 + 100*bit(c.WhenUnsatisfiable == placement.DoNotSchedule)
			}
		}
		if harm < least {
			best, least = rest, harm
		}
	}
	return best
}

// kept returns the picks that a pass starts from.
func (w world) kept() picks {
	return slices.DeleteFunc(slices.Clone(w.Request.Picks), func(p framework.Pick) bool {
		return p.Incumbent || w.member(p.Cluster) == nil || w.member(p.Cluster).DeletionTimestamp != nil
	})
}

func (w world) naive() (picks, outcome) {
	chosen := w.kept()
	var ranking picks
	var refusals []string
	if w.Policy.Type() == placement.PickAll {
		var all picks
		all, refusals = w.round(chosen)
		chosen = append(chosen, all...)
	}
	n := w.Policy.Wanted(len(chosen))
	for len(chosen) > n {
		chosen = w.releaseOne(chosen)
	}
	for len(chosen) < n {
		if ranking, refusals = w.round(chosen); len(ranking) == 0 {
			break
		}
		chosen, ranking = append(chosen, ranking[0]), ranking[1:]
	}
	var unselected []string
	for _, p := range ranking {
		unselected = append(unselected, scored(p.Cluster, p.Score))
	}
	unselected = append(unselected, refusals...)
	slices.SortFunc(chosen, byName)
	o := outcomeOf(framework.Result{Picks: chosen, Fulfilled: len(chosen) == n})
	o.Unselected = strings.Join(unselected[:min(20, len(unselected))], " ")
	return chosen, o
}
