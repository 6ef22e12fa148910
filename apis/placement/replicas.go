package placement

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ReplicaScheduling says how the replicas of Deployments, StatefulSets and other kinds with a
// scale subresource are spread. The hub object's count is the total, and changing it is no rollout.
//
// +kubebuilder:validation:XValidation:rule="self.type == 'Weighted' || !has(self.weights)",message="only type Weighted takes weights; set that type, or remove them"
type ReplicaScheduling struct {
	// Duplicated runs the whole count on every cluster. Weighted divides it by weights,
	// Capacity by how many such pods still fit, and Packed among as few clusters as fit.
	// +kubebuilder:default=Duplicated
	Type ReplicaSchedulingType `json:"type,omitempty"`
	// A cluster has the weight of the first entry that matches it, or else 0. Without entries, all weigh the same.
	// +kubebuilder:validation:MaxItems=100
	Weights []ClusterWeight `json:"weights,omitempty"`
}

// +kubebuilder:validation:Enum=Duplicated;Weighted;Capacity;Packed
type ReplicaSchedulingType string

const (
	Duplicated ReplicaSchedulingType = "Duplicated"
	Weighted   ReplicaSchedulingType = "Weighted"
	Capacity   ReplicaSchedulingType = "Capacity"
	Packed     ReplicaSchedulingType = "Packed"
)

// ClusterWeight gives each of some clusters a weight.
//
// +kubebuilder:validation:XValidation:rule="has(self.clusterNames) != has(self.labelSelector)",message="needs either clusterNames or a labelSelector"
type ClusterWeight struct {
	// The clusters, by name.
	// +kubebuilder:validation:MaxItems=100
	ClusterNames []string `json:"clusterNames,omitempty"`
	// The clusters, by label. {} matches all.
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`
	// The weight of each of them.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=1000000
	Weight int32 `json:"weight"`
}

// Scheduling returns the policy's replicaScheduling, or nil.
func (p *Policy) Scheduling() *ReplicaScheduling {
	if p == nil {
		return nil
	}
	return p.ReplicaScheduling
}

// Divides reports whether each cluster runs only a share of the replicas.
func (p *Policy) Divides() bool {
	s := p.Scheduling()
	return s != nil && s.Type != "" && s.Type != Duplicated
}

// WorkloadID names an object that has replicas.
type WorkloadID struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// WorkloadStatus totals one workload over the clusters.
type WorkloadStatus struct {
	WorkloadID `json:",inline"`
	// How many replicas are asked for.
	Desired int32 `json:"desired"`
	// How many are available, on members that are not silent.
	Ready int32 `json:"ready"`
	// How many found room in no cluster.
	Unfit int32 `json:"unfit,omitempty"`
	// The clusters that have or run any, as many as fit.
	Clusters []ClusterReplicas `json:"clusters,omitempty"`
}

// ClusterReplicas is one cluster's part of a workload.
type ClusterReplicas struct {
	ClusterName string `json:"clusterName"`
	// The cluster's share.
	Desired int32 `json:"desired"`
	// How many replicas are available there.
	Ready int32 `json:"ready"`
}
