package placement

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Approval is a ClusterApprovalRequest or an ApprovalRequest.
//
// +kubebuilder:object:generate=false
type Approval interface {
	Object
	GetSpec() *ApprovalSpec
	GetStatus() *ApprovalStatus
}

func (o *ClusterApprovalRequest) GetSpec() *ApprovalSpec     { return &o.Spec }
func (o *ClusterApprovalRequest) GetStatus() *ApprovalStatus { return &o.Status }
func (o *ApprovalRequest) GetSpec() *ApprovalSpec            { return &o.Spec }
func (o *ApprovalRequest) GetStatus() *ApprovalStatus        { return &o.Status }

// ClusterApprovalRequest is what a ClusterStagedUpdateRun waits on at an Approval task.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=careq,categories={fleet,fleet-placement}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Update-Run",type=string,JSONPath=`.spec.parentStageRollout`
// +kubebuilder:printcolumn:name="Stage",type=string,JSONPath=`.spec.targetStage`
// +kubebuilder:printcolumn:name="Approved",type=string,JSONPath=`.status.conditions[?(@.type=="Approved")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ClusterApprovalRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ApprovalSpec   `json:"spec"`
	Status ApprovalStatus `json:"status,omitzero"`
}

// +kubebuilder:object:root=true
type ClusterApprovalRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterApprovalRequest `json:"items"`
}

// ApprovalRequest is what a StagedUpdateRun waits on at an Approval task.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=areq,categories={fleet,fleet-placement}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Update-Run",type=string,JSONPath=`.spec.parentStageRollout`
// +kubebuilder:printcolumn:name="Stage",type=string,JSONPath=`.spec.targetStage`
// +kubebuilder:printcolumn:name="Approved",type=string,JSONPath=`.status.conditions[?(@.type=="Approved")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
type ApprovalRequest struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   ApprovalSpec   `json:"spec"`
	Status ApprovalStatus `json:"status,omitzero"`
}

// +kubebuilder:object:root=true
type ApprovalRequestList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ApprovalRequest `json:"items"`
}

// ApprovalSpec says what is to be approved. Immutable.
//
// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="cannot be changed; to approve, set the Approved condition in the status"
type ApprovalSpec struct {
	// The update run.
	ParentStageRollout string `json:"parentStageRollout"`
	// The stage.
	TargetStage string `json:"targetStage"`
}

// ApprovalStatus holds the answer.
type ApprovalStatus struct {
	// To approve, set Approved to True with the current observedGeneration.
	// The hub then adds ApprovalAccepted, after which it cannot be withdrawn.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
