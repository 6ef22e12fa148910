package placement

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// UpdateStrategy is a ClusterStagedUpdateStrategy or a StagedUpdateStrategy.
//
// +kubebuilder:object:generate=false
type UpdateStrategy interface {
	Object
	GetSpec() *UpdateStrategySpec
}

func (o *ClusterStagedUpdateStrategy) GetSpec() *UpdateStrategySpec { return &o.Spec }
func (o *StagedUpdateStrategy) GetSpec() *UpdateStrategySpec        { return &o.Spec }

// ClusterStagedUpdateStrategy divides clusters into the stages of a ClusterStagedUpdateRun.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=csus,categories={fleet,fleet-placement}
// +kubebuilder:subresource:status
type ClusterStagedUpdateStrategy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self.stages.all(s, type(s.maxConcurrency) != int || s.maxConcurrency >= 1 && s.maxConcurrency <= 2147483647)",message="maxConcurrency must be a number from 1 to 2147483647, or a percentage",fieldPath=".stages"
	// +kubebuilder:validation:XValidation:rule="self.stages.all(s, (!has(s.beforeStageTasks) || s.beforeStageTasks.all(t, !has(t.waitTime) || duration(t.waitTime) <= duration('876000h'))) && (!has(s.afterStageTasks) || s.afterStageTasks.all(t, !has(t.waitTime) || duration(t.waitTime) <= duration('876000h'))))",message="waitTime must be at most 876000h; to wait without limit, use an Approval",fieldPath=".stages"
	Spec UpdateStrategySpec `json:"spec"`
}

// +kubebuilder:object:root=true
type ClusterStagedUpdateStrategyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterStagedUpdateStrategy `json:"items"`
}

// StagedUpdateStrategy divides clusters into the stages of a StagedUpdateRun.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=sus,categories={fleet,fleet-placement}
type StagedUpdateStrategy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +kubebuilder:validation:XValidation:rule="self.stages.all(s, type(s.maxConcurrency) != int || s.maxConcurrency >= 1 && s.maxConcurrency <= 2147483647)",message="maxConcurrency must be a number from 1 to 2147483647, or a percentage",fieldPath=".stages"
	// +kubebuilder:validation:XValidation:rule="self.stages.all(s, (!has(s.beforeStageTasks) || s.beforeStageTasks.all(t, !has(t.waitTime) || duration(t.waitTime) <= duration('876000h'))) && (!has(s.afterStageTasks) || s.afterStageTasks.all(t, !has(t.waitTime) || duration(t.waitTime) <= duration('876000h'))))",message="waitTime must be at most 876000h; to wait without limit, use an Approval",fieldPath=".stages"
	Spec UpdateStrategySpec `json:"spec"`
}

// +kubebuilder:object:root=true
type StagedUpdateStrategyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []StagedUpdateStrategy `json:"items"`
}

// UpdateStrategySpec is a list of stages.
type UpdateStrategySpec struct {
	// The stages, in order. Each picked cluster must be in exactly one.
	// +kubebuilder:validation:MaxItems=31
	Stages []Stage `json:"stages"`

	ProgressDeadline `json:",inline"`
}

// Stage is a group of clusters that is updated before the next begins.
type Stage struct {
	// The stage's name, in lower-case letters and digits. A run fails if two stages share one.
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]+$`
	Name string `json:"name"`
	// The stage's clusters. {} matches all; without a selector it has none.
	LabelSelector *metav1.LabelSelector `json:"labelSelector,omitempty"`
	// A cluster label whose integer values give the order. Without it, the names do.
	SortingLabelKey *string `json:"sortingLabelKey,omitempty"`
	// How many clusters update at once: a number, or a percentage of the stage,
	// rounded down but at least 1.
	// +kubebuilder:default=1
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:Pattern=`^(100|[1-9][0-9]?)%$`
	MaxConcurrency *intstr.IntOrString `json:"maxConcurrency,omitempty"`
	// An Approval to wait for before the first cluster starts.
	// +kubebuilder:validation:MaxItems=1
	BeforeStageTasks []StageTask `json:"beforeStageTasks,omitempty"`
	// An Approval, a TimedWait or both, to wait for after the last cluster succeeds.
	// +kubebuilder:validation:MaxItems=2
	AfterStageTasks []StageTask `json:"afterStageTasks,omitempty"`
}

// StageTask is something that a stage waits for.
type StageTask struct {
	// Approval waits until a person approves a request; TimedWait waits for waitTime.
	Type StageTaskType `json:"type"`
	// How long a TimedWait lasts, in the units h, m and s, such as 1h30m.
	// ---
	// The pattern also covers a run's copy, in which Go writes 0.5s as 500ms.
	// +kubebuilder:validation:MaxLength=64
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(?:(?:0|[1-9][0-9]*)(\.[0-9]+)?(?:ns|µs|ms|s|m|h))+$`
	WaitTime *metav1.Duration `json:"waitTime,omitempty"`
}

// +kubebuilder:validation:Enum=TimedWait;Approval
type StageTaskType string

const (
	TimedWaitTask StageTaskType = "TimedWait"
	ApprovalTask  StageTaskType = "Approval"
)
