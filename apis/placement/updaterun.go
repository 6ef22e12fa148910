package placement

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// UpdateRun is a ClusterStagedUpdateRun or a StagedUpdateRun.
//
// +kubebuilder:object:generate=false
type UpdateRun interface {
	Object
	GetSpec() *UpdateRunSpec
	GetStatus() *UpdateRunStatus
}

func (o *ClusterStagedUpdateRun) GetSpec() *UpdateRunSpec     { return &o.Spec }
func (o *ClusterStagedUpdateRun) GetStatus() *UpdateRunStatus { return &o.Status }
func (o *StagedUpdateRun) GetSpec() *UpdateRunSpec            { return &o.Spec }
func (o *StagedUpdateRun) GetStatus() *UpdateRunStatus        { return &o.Status }

// ClusterStagedUpdateRun releases one version of a ClusterResourcePlacement
// whose strategy is External, stage by stage.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=csur,categories={fleet,fleet-placement}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Placement",type=string,JSONPath=`.spec.placementName`
// +kubebuilder:printcolumn:name="Resource-Snapshot-Index",type=string,JSONPath=`.status.resourceSnapshotIndexUsed`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.spec.state`
// +kubebuilder:printcolumn:name="Initialized",type=string,JSONPath=`.status.conditions[?(@.type=="Initialized")].status`
// +kubebuilder:printcolumn:name="Progressing",type=string,JSONPath=`.status.conditions[?(@.type=="Progressing")].status`
// +kubebuilder:printcolumn:name="Succeeded",type=string,JSONPath=`.status.conditions[?(@.type=="Succeeded")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Progressing")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Strategy",type=string,JSONPath=`.spec.stagedRolloutStrategyName`,priority=1
type ClusterStagedUpdateRun struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   UpdateRunSpec   `json:"spec"`
	Status UpdateRunStatus `json:"status,omitzero"`
}

// +kubebuilder:object:root=true
type ClusterStagedUpdateRunList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []ClusterStagedUpdateRun `json:"items"`
}

// StagedUpdateRun releases one version of a ResourcePlacement whose strategy
// is External, stage by stage.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Namespaced,shortName=sur,categories={fleet,fleet-placement}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Placement",type=string,JSONPath=`.spec.placementName`
// +kubebuilder:printcolumn:name="Resource-Snapshot-Index",type=string,JSONPath=`.status.resourceSnapshotIndexUsed`
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.spec.state`
// +kubebuilder:printcolumn:name="Initialized",type=string,JSONPath=`.status.conditions[?(@.type=="Initialized")].status`
// +kubebuilder:printcolumn:name="Progressing",type=string,JSONPath=`.status.conditions[?(@.type=="Progressing")].status`
// +kubebuilder:printcolumn:name="Succeeded",type=string,JSONPath=`.status.conditions[?(@.type=="Succeeded")].status`
// +kubebuilder:printcolumn:name="Reason",type=string,JSONPath=`.status.conditions[?(@.type=="Progressing")].reason`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Strategy",type=string,JSONPath=`.spec.stagedRolloutStrategyName`,priority=1
type StagedUpdateRun struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   UpdateRunSpec   `json:"spec"`
	Status UpdateRunStatus `json:"status,omitzero"`
}

// +kubebuilder:object:root=true
type StagedUpdateRunList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []StagedUpdateRun `json:"items"`
}

// UpdateRunSpec says what to release, and by which strategy. Only state can change.
//
// +kubebuilder:validation:XValidation:rule="self.placementName == oldSelf.placementName && self.stagedRolloutStrategyName == oldSelf.stagedRolloutStrategyName && (has(self.resourceSnapshotIndex) ? self.resourceSnapshotIndex : \"\") == (has(oldSelf.resourceSnapshotIndex) ? oldSelf.resourceSnapshotIndex : \"\")",message="placementName, resourceSnapshotIndex and stagedRolloutStrategyName cannot be changed; create a new run instead"
type UpdateRunSpec struct {
	// The placement, in the run's own scope.
	// +kubebuilder:validation:MaxLength=255
	PlacementName string `json:"placementName"`
	// The resource snapshot to release; an older one rolls back.
	// Without it, the run releases what is on the hub now.
	ResourceSnapshotIndex string `json:"resourceSnapshotIndex,omitempty"`
	// The staged update strategy, in the run's own scope.
	StagedRolloutStrategyName string `json:"stagedRolloutStrategyName"`
	// Initialize only plans. Run proceeds. Stop lets started clusters finish, and can be resumed.
	// +kubebuilder:default=Initialize
	// +kubebuilder:validation:XValidation:rule="self != 'Initialize' || oldSelf == 'Initialize'",message="cannot go back to Initialize, which is also the default; use Stop to pause the run"
	// +kubebuilder:validation:XValidation:rule="self != 'Stop' || oldSelf != 'Initialize'",message="cannot go from Initialize to Stop, as nothing has started; use Run, or delete the run"
	State RunState `json:"state,omitempty"`
}

// +kubebuilder:validation:Enum=Initialize;Run;Stop
type RunState string

const (
	StateInitialize RunState = "Initialize"
	StateRun        RunState = "Run"
	StateStop       RunState = "Stop"
)

// UpdateRunStatus holds the plan, which is fixed at initialization, and the progress.
type UpdateRunStatus struct {
	// Initialized, Progressing and Succeeded.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// The index of the policy snapshot whose picks are updated.
	PolicySnapshotIndexUsed string `json:"policySnapshotIndexUsed,omitempty"`
	// How many clusters the policy asked for.
	PolicyObservedClusterCount int `json:"policyObservedClusterCount,omitempty"`
	// The index of the resource snapshot that is released.
	ResourceSnapshotIndexUsed string `json:"resourceSnapshotIndexUsed,omitempty"`
	// The names of the sealed chunks that hold the overrides as they were at initialization.
	OverrideChunks []string `json:"overrideChunks,omitempty"`
	// The apply strategy that is released.
	AppliedStrategy *ApplyStrategy `json:"appliedStrategy,omitempty"`
	// The staged update strategy as it was at initialization.
	StagedUpdateStrategySnapshot *UpdateStrategySpec `json:"stagedUpdateStrategySnapshot,omitempty"`
	// The stages, in order.
	StagesStatus []StageStatus `json:"stagesStatus,omitempty"`
	// The last stage, which vacates the clusters that are no longer picked.
	DeletionStageStatus *StageStatus `json:"deletionStageStatus,omitempty"`
	// Clusters that were picked after initialization. They wait for the next run.
	PendingClusters []string `json:"pendingClusters,omitempty"`
}

// StageStatus is the progress of one stage.
type StageStatus struct {
	// The stage's name in the strategy.
	StageName string `json:"stageName"`
	// The stage's clusters, in the order of their update.
	// +kubebuilder:default={}
	Clusters []ClusterUpdateStatus `json:"clusters"`
	// The task that comes before the first cluster.
	// +kubebuilder:validation:MaxItems=1
	BeforeStageTaskStatus []StageTaskStatus `json:"beforeStageTaskStatus,omitempty"`
	// The tasks that come after the last cluster.
	// +kubebuilder:validation:MaxItems=2
	AfterStageTaskStatus []StageTaskStatus `json:"afterStageTaskStatus,omitempty"`
	// When the first cluster started.
	StartTime *metav1.Time `json:"startTime,omitempty"`
	// When the last task finished.
	EndTime *metav1.Time `json:"endTime,omitempty"`
	// Progressing and Succeeded.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// ClusterUpdateStatus is the progress of one cluster.
type ClusterUpdateStatus struct {
	ClusterName string `json:"clusterName"`
	// The versions of ClusterResourceOverrides that reach the cluster.
	ClusterResourceOverrideSnapshots []string `json:"clusterResourceOverrideSnapshots,omitempty"`
	// The versions of ResourceOverrides that reach the cluster.
	ResourceOverrideSnapshots []NamespacedName `json:"resourceOverrideSnapshots,omitempty"`
	// Started and Succeeded.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// StageTaskStatus is the progress of one task.
type StageTaskStatus struct {
	Type StageTaskType `json:"type"`
	// The request to approve, for an Approval.
	ApprovalRequestName string `json:"approvalRequestName,omitempty"`
	// ApprovalRequestCreated and ApprovalRequestApproved, or WaitTimeElapsed.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
