package placement

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Policy picks member clusters. A pick stays until the policy is edited, the
// cluster leaves or it is evicted: changes to the cluster do not move it.
type Policy struct {
	// PickAll takes every cluster that passes the filters, PickN the best
	// numberOfClusters of them, and PickFixed those in clusterNames. Immutable.
	// +kubebuilder:default=PickAll
	PlacementType PlacementType `json:"placementType,omitempty"`

	// The clusters that PickFixed takes, whatever their labels and taints.
	// +kubebuilder:validation:MaxItems=100
	ClusterNames []string `json:"clusterNames,omitempty"`

	// How many clusters PickN takes.
	// ---
	// Kubernetes 1.34 does not enforce int32, and one undecodable object stops a whole watch.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	NumberOfClusters *int32 `json:"numberOfClusters,omitempty"`

	// Which clusters are required or preferred. Not allowed with PickFixed.
	Affinity *Affinity `json:"affinity,omitempty"`

	// Spreads the picks of PickN over the values of cluster labels.
	TopologySpreadConstraints []TopologySpreadConstraint `json:"topologySpreadConstraints,omitempty"`

	// The cluster taints that do not keep this placement away. They can only be added.
	// +kubebuilder:validation:MaxItems=100
	Tolerations []Toleration `json:"tolerations,omitempty"`

	// Divides the replicas of the selected workloads among the picked clusters.
	ReplicaScheduling *ReplicaScheduling `json:"replicaScheduling,omitempty"`

	// Replaces a cluster that fails, or shares out its replicas.
	Failover *Failover `json:"failover,omitempty"`
}

// Type returns the placement type, which is PickAll when there is no policy.
func (p *Policy) Type() PlacementType {
	if p == nil || p.PlacementType == "" {
		return PickAll
	}
	return p.PlacementType
}

// Wanted returns how many clusters the policy asks for, given how many it has picked.
func (p *Policy) Wanted(picked int) int {
	switch {
	case p.Type() == PickFixed:
		return len(p.ClusterNames)
	case p.Type() == PickN && p.NumberOfClusters != nil:
		return int(*p.NumberOfClusters)
	}
	return picked
}

// +kubebuilder:validation:Enum=PickAll;PickN;PickFixed
type PlacementType string

const (
	PickAll   PlacementType = "PickAll"
	PickN     PlacementType = "PickN"
	PickFixed PlacementType = "PickFixed"
)

// Affinity relates a placement to clusters and to other placements.
type Affinity struct {
	// Selects clusters by their labels and properties.
	ClusterAffinity *ClusterAffinity `json:"clusterAffinity,omitempty"`
	// Admits only clusters that a matching placement has picked.
	PlacementAffinity *PlacementAffinity `json:"placementAffinity,omitempty"`
	// Keeps this placement and the matching ones on different clusters,
	// whichever is scheduled first.
	PlacementAntiAffinity *PlacementAffinity `json:"placementAntiAffinity,omitempty"`
}

// PlacementAffinity matches other placements of the same scope:
// ClusterResourcePlacements, or the ResourcePlacements of one namespace.
type PlacementAffinity struct {
	// Matches the labels of the other placements.
	LabelSelector metav1.LabelSelector `json:"labelSelector"`
}

// ClusterAffinity filters and ranks clusters.
type ClusterAffinity struct {
	// What a cluster must match to be picked.
	Required *ClusterSelector `json:"requiredDuringSchedulingIgnoredDuringExecution,omitempty"`
	// What ranks a cluster higher or lower, for PickN only. The weights add up.
	Preferred []PreferredClusterSelector `json:"preferredDuringSchedulingIgnoredDuringExecution,omitempty"`
}

// ClusterSelector matches clusters.
type ClusterSelector struct {
	// A cluster must match one of the terms. An empty list matches every cluster.
	// +kubebuilder:validation:MaxItems=10
	ClusterSelectorTerms []ClusterSelectorTerm `json:"clusterSelectorTerms"`
}

// PreferredClusterSelector adds to the score of the clusters that it matches.
type PreferredClusterSelector struct {
	// What a matching cluster gains, or loses if negative.
	// +kubebuilder:validation:Minimum=-100
	// +kubebuilder:validation:Maximum=100
	Weight int32 `json:"weight"`
	// The clusters that get the weight.
	Preference ClusterSelectorTerm `json:"preference"`
}

// ClusterSelectorTerm matches the clusters that satisfy all of its parts.
type ClusterSelectorTerm struct {
	// Matches the MemberCluster's labels.
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`
	// Compares the cluster's properties. For required terms only.
	PropertySelector *PropertySelector `json:"propertySelector,omitempty"`
	// Scales the weight by where a property lies in the fleet's range. For preferred terms only.
	PropertySorter *PropertySorter `json:"propertySorter,omitempty"`
	// A CEL expression over cluster.name, cluster.labels and cluster.properties
	// that must be true, with Kubernetes' quantity and semver functions.
	// +kubebuilder:validation:MaxLength=4096
	CELSelector string `json:"celSelector,omitempty"`
}

// PropertySelector compares cluster properties with quantities.
type PropertySelector struct {
	// All must hold. A cluster that lacks the property fails every operator.
	MatchExpressions []PropertyRequirement `json:"matchExpressions"`
}

// PropertyRequirement is one comparison.
type PropertyRequirement struct {
	// A key of the cluster's status.properties, or resources.kubernetes-fleet.io/
	// followed by total-, allocatable- or available- and a resource name.
	Name string `json:"name"`
	// One of Gt, Ge, Lt, Le, Eq and Ne.
	Operator PropertyOperator `json:"operator"`
	// Exactly one quantity, such as "8Gi".
	// +kubebuilder:validation:MaxItems=1
	Values []string `json:"values"`
}

type PropertyOperator string

const (
	GreaterThan    PropertyOperator = "Gt"
	GreaterOrEqual PropertyOperator = "Ge"
	LessThan       PropertyOperator = "Lt"
	LessOrEqual    PropertyOperator = "Le"
	Equal          PropertyOperator = "Eq"
	NotEqual       PropertyOperator = "Ne"
)

// PropertySorter ranks clusters by a property.
type PropertySorter struct {
	// The property, named as in a property selector.
	Name string `json:"name"`
	// Descending gives the whole weight to the highest value, Ascending to the lowest.
	SortOrder SortOrder `json:"sortOrder"`
}

// +kubebuilder:validation:Enum=Ascending;Descending
type SortOrder string

const (
	Ascending  SortOrder = "Ascending"
	Descending SortOrder = "Descending"
)

// TopologySpreadConstraint evens out the picks over the values of one label.
type TopologySpreadConstraint struct {
	// How many more picks one value may have than another.
	// +kubebuilder:default=1
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=2147483647
	MaxSkew *int32 `json:"maxSkew,omitempty"`
	// The cluster label whose values are the domains, such as region.
	TopologyKey string `json:"topologyKey"`
	// DoNotSchedule refuses a cluster that would exceed maxSkew; ScheduleAnyway ranks it last.
	// +kubebuilder:default=DoNotSchedule
	WhenUnsatisfiable UnsatisfiableAction `json:"whenUnsatisfiable,omitempty"`
}

// +kubebuilder:validation:Enum=DoNotSchedule;ScheduleAnyway
type UnsatisfiableAction string

const (
	DoNotSchedule  UnsatisfiableAction = "DoNotSchedule"
	ScheduleAnyway UnsatisfiableAction = "ScheduleAnyway"
)

// Toleration matches cluster taints.
type Toleration struct {
	// The taint's key. Empty, with operator Exists, it matches every taint.
	Key string `json:"key,omitempty"`
	// Equal also compares the value; Exists does not.
	// +kubebuilder:default=Equal
	// +kubebuilder:validation:Enum=Equal;Exists
	Operator corev1.TolerationOperator `json:"operator,omitempty"`
	// The taint's value, for operator Equal.
	Value string `json:"value,omitempty"`
	// The taint's effect. Empty matches any.
	// +kubebuilder:validation:Enum=NoSchedule
	Effect corev1.TaintEffect `json:"effect,omitempty"`
}
