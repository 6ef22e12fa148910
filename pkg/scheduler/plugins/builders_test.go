package plugins_test

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/placement"
	"flotilla.dev/flotilla/pkg/scheduler/framework"
	"flotilla.dev/flotilla/pkg/scheduler/plugins"
)

const (
	nodeCount       = cluster.NodeCountProperty
	availableCPU    = cluster.ResourcePropertyPrefix + "available-cpu"
	availableMemory = cluster.ResourcePropertyPrefix + "available-memory"
)

var now = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

// failer is a *testing.T, a *testing.B or a *rapid.T.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

type (
	members []*cluster.MemberCluster
	trait   func(*cluster.MemberCluster)
	clause  func(*placement.Policy)
)

// member returns an eligible cluster.
func member(name string, traits ...trait) *cluster.MemberCluster {
	mc := &cluster.MemberCluster{
		Name: name, Labels: map[string]string{},
		Spec: cluster.MemberClusterSpec{HeartbeatPeriodSeconds: 60},
		Status: cluster.MemberClusterStatus{
			Properties:    map[string]cluster.Property{},
			ResourceUsage: cluster.ResourceUsage{Available: corev1.ResourceList{}},
			AgentStatus:   []cluster.AgentStatus{{Type: cluster.MemberAgent}},
		},
	}
	heartbeat(0, true)(mc)
	agentCondition(cluster.ConditionJoined, true, time.Hour)(mc)
	agentCondition(cluster.ConditionHealthy, true, time.Hour)(mc)
	for _, t := range traits {
		t(mc)
	}
	return mc
}

// zoned returns clusters whose zone is the first letter of their name.
func zoned(names ...string) members {
	var all members
	for _, name := range names {
		all = append(all, member(name, label("zone", name[:1])))
	}
	return all
}

func label(key, value string) trait {
	return func(mc *cluster.MemberCluster) { mc.Labels[key] = value }
}

func property(name, value string) trait {
	return func(mc *cluster.MemberCluster) { mc.Status.Properties[name] = cluster.Property{Value: value} }
}

func available(name corev1.ResourceName, amount string) trait {
	return func(mc *cluster.MemberCluster) { mc.Status.ResourceUsage.Available[name] = resource.MustParse(amount) }
}

func taint(key, value string) trait {
	return func(mc *cluster.MemberCluster) {
		mc.Spec.Taints = append(mc.Spec.Taints, cluster.Taint{Key: key, Value: value, Effect: corev1.TaintEffectNoSchedule})
	}
}

func setCondition(conditions *[]metav1.Condition, kind string, status bool, age time.Duration) {
	c := metav1.Condition{Type: kind, Status: metav1.ConditionFalse, LastTransitionTime: metav1.NewTime(now.Add(-age))}
	if status {
		c.Status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, c)
}

func heartbeat(age time.Duration, reachable bool) trait {
	return func(mc *cluster.MemberCluster) {
		mc.Status.Agent().LastReceivedHeartbeat = metav1.NewTime(now.Add(-age))
		setCondition(&mc.Status.Conditions, cluster.ConditionReachable, reachable, 0)
	}
}

func agentCondition(kind string, status bool, age time.Duration) trait {
	return func(mc *cluster.MemberCluster) { setCondition(&mc.Status.Agent().Conditions, kind, status, age) }
}

func namespaces(complete bool, names ...string) trait {
	return func(mc *cluster.MemberCluster) {
		setCondition(&mc.Status.Conditions, cluster.ConditionNamespacesCollected, complete, 0)
		mc.Status.Namespaces = map[string]string{}
		for _, name := range names {
			mc.Status.Namespaces[name] = ""
		}
	}
}

var (
	prod      = label("env", "prod")
	dev       = label("env", "dev")
	tainted   = taint("gpu", "a100")
	silent    = heartbeat(6*time.Minute, false)
	notJoined = agentCondition(cluster.ConditionJoined, false, 0)
	unhealthy = agentCondition(cluster.ConditionHealthy, false, 6*time.Minute)
)

func leaving(mc *cluster.MemberCluster) { mc.DeletionTimestamp = &metav1.Time{Time: now} }
func noAgent(mc *cluster.MemberCluster) { mc.Status.AgentStatus = nil }

func (m members) fleet() *framework.Fleet {
	var clusters []*framework.Cluster
	for _, mc := range m {
		clusters = append(clusters, framework.NewCluster(mc))
	}
	return framework.NewFleet(clusters)
}

func pickAll(clauses ...clause) *placement.Policy {
	p := &placement.Policy{Affinity: &placement.Affinity{ClusterAffinity: &placement.ClusterAffinity{}}}
	for _, c := range clauses {
		c(p)
	}
	return p
}

func pickN(n int32, clauses ...clause) *placement.Policy {
	p := pickAll(clauses...)
	p.PlacementType, p.NumberOfClusters = placement.PickN, &n
	return p
}

func pickFixed(names ...string) *placement.Policy {
	return &placement.Policy{PlacementType: placement.PickFixed, ClusterNames: names}
}

type term = placement.ClusterSelectorTerm

func selecting(key, value string) *metav1.LabelSelector {
	return &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
}

func labelled(key, value string) term { return term{LabelSelector: selecting(key, value)} }
func cel(expression string) term      { return term{CELSelector: expression} }

func comparing(name string, operator placement.PropertyOperator, values ...string) term {
	return term{PropertySelector: &placement.PropertySelector{
		MatchExpressions: []placement.PropertyRequirement{{Name: name, Operator: operator, Values: values}},
	}}
}

func sorting(name string, order placement.SortOrder) term {
	return term{PropertySorter: &placement.PropertySorter{Name: name, SortOrder: order}}
}

func inProd(t term) term {
	t.LabelSelector = selecting("env", "prod")
	return t
}

func require(terms ...term) clause {
	return func(p *placement.Policy) {
		p.Affinity.ClusterAffinity.Required = &placement.ClusterSelector{ClusterSelectorTerms: terms}
	}
}

var requireProd = require(labelled("env", "prod"))

func prefer(weight int32, t term) clause {
	return func(p *placement.Policy) {
		affinity := p.Affinity.ClusterAffinity
		affinity.Preferred = append(affinity.Preferred, placement.PreferredClusterSelector{Weight: weight, Preference: t})
	}
}

func spread(key string, maxSkew int32, action placement.UnsatisfiableAction) clause {
	return func(p *placement.Policy) {
		p.TopologySpreadConstraints = append(p.TopologySpreadConstraints,
			placement.TopologySpreadConstraint{TopologyKey: key, MaxSkew: new(maxSkew), WhenUnsatisfiable: action})
	}
}

var overZones = spread("zone", 1, placement.DoNotSchedule)

func tolerate(t placement.Toleration) clause {
	return func(p *placement.Policy) { p.Tolerations = append(p.Tolerations, t) }
}

func seek(app string) clause {
	return func(p *placement.Policy) {
		p.Affinity.PlacementAffinity = &placement.PlacementAffinity{LabelSelector: *selecting("app", app)}
	}
}

func avoid(app string) clause {
	return func(p *placement.Policy) {
		p.Affinity.PlacementAntiAffinity = &placement.PlacementAffinity{LabelSelector: *selecting("app", app)}
	}
}

// picked is a pick whose rollout has begun.
func picked(name string, topology, affinity int32) framework.Pick {
	return framework.Pick{Cluster: name, Started: true, Score: placement.ClusterScore{TopologySpread: topology, Affinity: affinity}}
}

func incumbent(name string) framework.Pick {
	return framework.Pick{Cluster: name, Started: true, Incumbent: true}
}

func compile(t failer, policy *placement.Policy) *framework.Scheduler {
	t.Helper()
	s, err := plugins.Default().Compile(policy)
	if err != nil {
		t.Fatalf("Compile() = %v", err)
	}
	return s
}

// outcome is a Result in brief: "a(1,50)" has scores, and "b:taint" is refused.
type outcome struct {
	Picks, Unselected string
	Unfulfilled       bool
}

// causes gives a word for each refusal, by a phrase of its reason.
var causes = map[string]string{
	"required cluster affinity": "affinity",
	"celSelector fails":         "cel",
	"leaving":                   "leaving",
	"never reported":            "unreported",
	"heartbeats":                "silent",
	"not joined":                "unjoined",
	"healthy":                   "unhealthy",
	"no namespace":              "namespace",
	"not tolerated":             "taint",
	"placement affinity":        "alone",
	"anti-affinity":             "avoided",
	"maxSkew":                   "spread",
	"no MemberCluster":          "unknown",
}

func scored(name string, score placement.ClusterScore) string {
	return fmt.Sprintf("%s(%d,%d)", name, score.TopologySpread, score.Affinity)
}

func brief(d placement.ClusterDecision) string {
	if d.ClusterScore != nil {
		return scored(d.ClusterName, *d.ClusterScore)
	}
	for phrase, word := range causes {
		if strings.HasPrefix(d.Reason, "ClusterUnschedulable, ") && strings.Contains(d.Reason, phrase) {
			return d.ClusterName + ":" + word
		}
	}
	return d.Reason
}

func outcomeOf(r framework.Result) outcome {
	var picks, unselected []string
	for _, p := range r.Picks {
		picks = append(picks, scored(p.Cluster, p.Score))
	}
	for _, d := range r.Unselected {
		unselected = append(unselected, brief(d))
	}
	return outcome{strings.Join(picks, " "), strings.Join(unselected, " "), !r.Fulfilled}
}
