package delivery

import (
	"cmp"
	"slices"
	"strings"

	"flotilla.dev/flotilla/apis/placement"
)

// MaxWorkloads is how many workloads one placement can divide or count.
const MaxWorkloads = 1000

// Division is one cluster's part of a placement's replicas.
type Division struct {
	// How the shares were found. Under Duplicated the manifests' own counts stand.
	Type placement.ReplicaSchedulingType `json:"type"`
	// A failover lowers the counts. No person ordered that, so volume claims are kept.
	FailingOver bool `json:"failingOver,omitempty"`
	// A workload that the content lacks is ignored.
	Shares []Share `json:"shares,omitempty"`
}

// Divides reports whether the shares take the place of the manifests' counts.
func (d *Division) Divides() bool { return d != nil && d.Type != placement.Duplicated }

// Runs reports whether the cluster is to run any divided replica.
func (d *Division) Runs() bool {
	return d.Divides() && slices.ContainsFunc(d.Shares, func(s Share) bool { return s.Count > 0 })
}

// Share is one cluster's part of one workload.
type Share struct {
	placement.WorkloadID `json:",inline"`
	ScalePaths           `json:",inline"`
	// How many replicas to run now. It differs from target only during a move.
	Count int32 `json:"count,omitempty"`
	// The cluster's share. Those of all clusters add up to the workload's total.
	Target int32 `json:"target,omitempty"`
	// How many of the target's replicas found room in no cluster.
	Unfit int32 `json:"unfit,omitempty"`
}

// ScalePaths locate the counts of a custom kind, as its scale subresource does.
type ScalePaths struct {
	// Without it, .spec.replicas.
	SpecPath string `json:"specPath,omitempty"`
	// Without it, .status.replicas.
	StatusPath string `json:"statusPath,omitempty"`
}

// SpecFields returns the fields that lead to the count that is asked for.
func (p ScalePaths) SpecFields() []string { return fieldsOf(cmp.Or(p.SpecPath, ".spec.replicas")) }

// StatusFields returns those that lead to the count that exists.
func (p ScalePaths) StatusFields() []string {
	return fieldsOf(cmp.Or(p.StatusPath, ".status.replicas"))
}

func fieldsOf(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }

// ReplicaCount is what a member runs of one workload.
type ReplicaCount struct {
	placement.WorkloadID `json:",inline"`
	// How many the member's object asks for. An autoscaler there may have changed that.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Desired int32 `json:"desired,omitempty"`
	// How many exist.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Created int32 `json:"created,omitempty"`
	// How many are available. It is 0 until the workload's controller has seen the last change.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=2147483647
	Ready int32 `json:"ready,omitempty"`
}
