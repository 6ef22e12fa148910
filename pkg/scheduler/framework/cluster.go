package framework

import (
	"errors"
	"maps"
	"regexp"
	"slices"
	"sync/atomic"
	"time"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"flotilla.dev/flotilla/apis/cluster"
)

// grace is how long a cluster may be silent or unhealthy and still be picked.
const grace = 5 * time.Minute

// Cluster is what scheduling sees of a MemberCluster, parsed once by NewCluster.
// It is shared between passes and must not be changed.
type Cluster struct {
	Name   string
	Labels map[string]string
	// Properties includes the amounts named resources.kubernetes-fleet.io/....
	Properties map[string]string
	Taints     []cluster.Taint
	// Namespaces is nil unless the cluster reports a complete list.
	Namespaces sets.Set[string]
	Health     Health

	serial uint64
	// A pass over a large fleet is bound by cache misses, so labels and
	// quantities are also kept flat and in order, with names that all clusters share.
	flatLabels    flatLabels
	quantityNames []unique.Handle[string]
	quantities    []resource.Quantity
}

var serials atomic.Uint64

// Health is the state of a cluster's membership. Equal states compare equal with ==.
type Health struct {
	// Leaving is whether the MemberCluster is being deleted.
	Leaving bool
	// Reported is whether its agent has ever reported, and Joined whether it has joined.
	Reported, Joined bool
	// SilentAfter is when its last heartbeat gets too old, and zero while it is Reachable.
	SilentAfter time.Time
	// UnhealthyAfter is when it has been unhealthy for too long, and zero while it is healthy.
	UnhealthyAfter time.Time
}

// NewCluster parses a MemberCluster, and keeps no reference into it. Imported
// labels and properties count where the cluster has none of the same name.
func NewCluster(mc *cluster.MemberCluster) *Cluster {
	c := &Cluster{
		Name:       mc.Name,
		Labels:     map[string]string{},
		Properties: map[string]string{},
		Taints:     slices.Clone(mc.Spec.Taints),
		Health:     healthOf(mc),
		serial:     serials.Add(1),
	}
	if imported := mc.Status.Imported; imported != nil {
		maps.Copy(c.Labels, imported.Labels)
		maps.Copy(c.Properties, imported.Properties)
	}
	maps.Copy(c.Labels, mc.Labels)
	for name, property := range mc.Status.Properties {
		c.Properties[name] = property.Value
	}
	usage := mc.Status.ResourceUsage
	for kind, amounts := range map[string]corev1.ResourceList{"total-": usage.Capacity, "allocatable-": usage.Allocatable, "available-": usage.Available} {
		for name, amount := range amounts {
			c.Properties[cluster.ResourcePropertyPrefix+kind+string(name)] = amount.String()
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Properties)) {
		if q, err := ParseQuantity(c.Properties[name]); err == nil {
			c.quantityNames, c.quantities = append(c.quantityNames, unique.Make(name)), append(c.quantities, q)
		}
	}
	c.flatLabels = make(flatLabels, 0, len(c.Labels))
	for _, key := range slices.Sorted(maps.Keys(c.Labels)) {
		c.flatLabels = append(c.flatLabels, label{unique.Make(key), unique.Make(c.Labels[key])})
	}
	if meta.IsStatusConditionTrue(mc.Status.Conditions, cluster.ConditionNamespacesCollected) {
		c.Namespaces = sets.KeySet(mc.Status.Namespaces)
	}
	return c
}

func healthOf(mc *cluster.MemberCluster) Health {
	h := Health{Leaving: mc.DeletionTimestamp != nil}
	agent := mc.Status.Agent()
	if agent == nil {
		return h
	}
	h.Reported = true
	h.Joined = meta.IsStatusConditionTrue(agent.Conditions, cluster.ConditionJoined)
	// The heartbeat in status lags by minutes while the cluster is Reachable.
	if !meta.IsStatusConditionTrue(mc.Status.Conditions, cluster.ConditionReachable) {
		period := time.Duration(mc.Spec.HeartbeatPeriodSeconds) * time.Second
		h.SilentAfter = agent.LastReceivedHeartbeat.Add(max(grace, 3*period)).UTC()
	}
	switch healthy := meta.FindStatusCondition(agent.Conditions, cluster.ConditionHealthy); {
	case healthy == nil:
		h.UnhealthyAfter = time.Unix(0, 0).UTC()
	case healthy.Status != metav1.ConditionTrue:
		h.UnhealthyAfter = healthy.LastTransitionTime.Add(grace).UTC()
	}
	return h
}

// Quantity returns a property, unless the cluster lacks it or it is not a quantity.
func (c *Cluster) Quantity(property string) (resource.Quantity, bool) {
	for i, name := range c.quantityNames {
		if name.Value() == property {
			return c.quantities[i], true
		}
	}
	return resource.Quantity{}, false
}

// LabelSet returns Labels in the form that is fastest to read across a fleet.
func (c *Cluster) LabelSet() labels.Labels { return &c.flatLabels }

// Serial differs for every Cluster that NewCluster has returned. It lets a plugin
// remember a costly answer between passes without keeping the cluster alive.
func (c *Cluster) Serial() uint64 { return c.serial }

type label struct{ key, value unique.Handle[string] }

type flatLabels []label

func (f *flatLabels) Lookup(key string) (string, bool) {
	for _, l := range *f {
		if l.key.Value() == key {
			return l.value.Value(), true
		}
	}
	return "", false
}

func (f *flatLabels) Has(key string) bool {
	_, ok := f.Lookup(key)
	return ok
}

func (f *flatLabels) Get(key string) string {
	value, _ := f.Lookup(key)
	return value
}

// SchedulesLike reports whether no policy could tell the two apart. Either may be nil.
func (c *Cluster) SchedulesLike(other *Cluster) bool {
	if c == nil || other == nil {
		return c == other
	}
	return c.Name == other.Name && c.Health == other.Health &&
		maps.Equal(c.Labels, other.Labels) && maps.Equal(c.Properties, other.Properties) &&
		slices.Equal(c.Taints, other.Taints) && c.SameNamespaces(other)
}

// SameNamespaces reports whether the same is known of both clusters' namespaces.
func (c *Cluster) SameNamespaces(other *Cluster) bool {
	return (c.Namespaces == nil) == (other.Namespaces == nil) && c.Namespaces.Equal(other.Namespaces)
}

var (
	hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d\d`)
	errHuge      = errors.New("quantities must have at most 64 characters and an exponent below 100")
)

// ParseQuantity is resource.ParseQuantity with bounded work. Merely comparing
// 1e999999999 with 1 would write out all of its digits.
func ParseQuantity(text string) (resource.Quantity, error) {
	if len(text) > 64 || hugeExponent.MatchString(text) {
		return resource.Quantity{}, errHuge
	}
	return resource.ParseQuantity(text)
}
