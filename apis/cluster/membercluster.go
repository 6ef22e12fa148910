package cluster

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// MemberCluster admits a cluster to the fleet. Deleting it makes the cluster
// leave; what was placed there stays. Its name is a DNS label of at most 50
// characters.
//
// +kubebuilder:object:root=true
// +kubebuilder:resource:scope=Cluster,shortName=cluster,categories={fleet,fleet-cluster}
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name="Joined",type=string,JSONPath=`.status.conditions[?(@.type=="Joined")].status`
// +kubebuilder:printcolumn:name="Reachable",type=string,JSONPath=`.status.conditions[?(@.type=="Reachable")].status`
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:printcolumn:name="Member-Agent-Last-Seen",type=date,JSONPath=`.status.agentStatus[?(@.type=="MemberAgent")].lastReceivedHeartbeat`
// +kubebuilder:printcolumn:name="Node-Count",type=string,JSONPath=`.status.properties.kubernetes-fleet\.io/node-count.value`
// +kubebuilder:printcolumn:name="Available-CPU",type=string,JSONPath=`.status.resourceUsage.available.cpu`
// +kubebuilder:printcolumn:name="Available-Memory",type=string,JSONPath=`.status.resourceUsage.available.memory`
// +kubebuilder:printcolumn:name="Allocatable-CPU",type=string,JSONPath=`.status.resourceUsage.allocatable.cpu`,priority=1
// +kubebuilder:printcolumn:name="Allocatable-Memory",type=string,JSONPath=`.status.resourceUsage.allocatable.memory`,priority=1
type MemberCluster struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   MemberClusterSpec   `json:"spec"`
	Status MemberClusterStatus `json:"status,omitzero"`
}

// +kubebuilder:object:root=true
type MemberClusterList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []MemberCluster `json:"items"`
}

// MemberClusterSpec says who the member is, and how it may be used.
type MemberClusterSpec struct {
	// The ServiceAccount, User or Group as which the member's agent calls the hub.
	// A ServiceAccount needs a namespace.
	Identity rbacv1.Subject `json:"identity"`
	// How often the agent sends a heartbeat. After three missed ones the cluster is not Reachable.
	// +kubebuilder:default=60
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=600
	HeartbeatPeriodSeconds int32 `json:"heartbeatPeriodSeconds,omitempty"`
	// Keep placements that do not tolerate them from picking this cluster. They evict nothing.
	// +kubebuilder:validation:MaxItems=100
	Taints []Taint `json:"taints,omitempty"`
	// If there are any, new revisions reach the cluster only while one is open.
	// Drift is repaired at all times.
	// +kubebuilder:validation:MaxItems=20
	MaintenanceWindows []MaintenanceWindow `json:"maintenanceWindows,omitempty"`
	// Accepted for compatibility. It has no effect.
	DeleteOptions *DeleteOptions `json:"deleteOptions,omitempty"`
	// Another manager's ClusterProfile for this cluster. Its labels and properties
	// count in scheduling, where the MemberCluster has none of the same name.
	ClusterProfileRef *ClusterProfileRef `json:"clusterProfileRef,omitempty"`
}

// MaintenanceWindow is a recurring time in which a cluster takes new revisions.
type MaintenanceWindow struct {
	// When it opens, as five cron fields, such as "0 22 * * SAT".
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule="self.matches('^ *([-0-9A-Za-z*?/,]+ +){4}[-0-9A-Za-z*?/,]+ *$')",message="must be five cron fields, such as '0 22 * * SAT'; a time zone goes in timeZone"
	Schedule string `json:"schedule"`
	// How long it stays open, such as 4h or 90m.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]{1,6}[hms])+$') && duration(self) > duration('0s') && duration(self) <= duration('8784h')",message="must be from 1s to 8784h, in the units h, m and s, such as 1h30m"
	Duration metav1.Duration `json:"duration"`
	// The schedule's time zone, such as Europe/Paris. Without it, UTC.
	// +kubebuilder:validation:MaxLength=64
	TimeZone string `json:"timeZone,omitempty"`
}

// Taint repels placements.
type Taint struct {
	// What tolerations match, in the form of a label key.
	Key string `json:"key"`
	// What tolerations with operator Equal also compare, in the form of a label value.
	Value string `json:"value,omitempty"`
	// NoSchedule, the only effect.
	// +kubebuilder:validation:Enum=NoSchedule
	Effect corev1.TaintEffect `json:"effect"`
}

// DeleteOptions is accepted for compatibility.
type DeleteOptions struct {
	// Strict or Skip. Neither has an effect.
	// +kubebuilder:default=Strict
	// +kubebuilder:validation:Enum=Skip;Strict
	ValidationMode string `json:"validationMode,omitempty"`
}

// ClusterProfileRef names a ClusterProfile on the hub.
type ClusterProfileRef struct {
	// The ClusterProfile's namespace.
	Namespace string `json:"namespace"`
	// The ClusterProfile's name.
	Name string `json:"name"`
}

// MemberClusterStatus is what the hub knows of a member.
type MemberClusterStatus struct {
	// ReadyToJoin, Joined and Reachable, and whether properties and namespaces were collected.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// What the member's agent reports of itself.
	AgentStatus []AgentStatus `json:"agentStatus,omitempty"`
	// Facts that placements can select and sort by.
	Properties map[string]Property `json:"properties,omitempty"`
	// The sums over the member's nodes.
	ResourceUsage ResourceUsage `json:"resourceUsage,omitzero"`
	// The member's namespaces, if it reports them; each with the placement that made it, or "".
	Namespaces map[string]string `json:"namespaces,omitempty"`
	// What the ClusterProfile in spec.clusterProfileRef adds.
	Imported *ImportedProfile `json:"imported,omitempty"`
}

// ImportedProfile holds the labels and properties of another manager's ClusterProfile.
type ImportedProfile struct {
	Labels     map[string]string `json:"labels,omitempty"`
	Properties map[string]string `json:"properties,omitempty"`
}

// AgentStatus is the state of one agent.
type AgentStatus struct {
	// MemberAgent.
	Type string `json:"type"`
	// Joined and Healthy.
	// +listType=map
	// +listMapKey=type
	Conditions []metav1.Condition `json:"conditions,omitempty"`
	// When the hub saw a heartbeat, by its own clock. While the cluster is
	// Reachable this is refreshed only every few minutes.
	LastReceivedHeartbeat metav1.Time `json:"lastReceivedHeartbeat,omitzero"`
}

// Property is one fact about a cluster.
type Property struct {
	Value string `json:"value"`
	// When the value was first seen.
	ObservationTime metav1.Time `json:"observationTime"`
}

// ResourceUsage sums each resource over a cluster's nodes.
type ResourceUsage struct {
	Capacity    corev1.ResourceList `json:"capacity,omitempty"`
	Allocatable corev1.ResourceList `json:"allocatable,omitempty"`
	// Allocatable, less the requests of the pods that are on a node and not finished.
	Available corev1.ResourceList `json:"available,omitempty"`
	// When these amounts were measured.
	ObservationTime metav1.Time `json:"observationTime,omitzero"`
}

// Agent returns the member agent's status, or nil if it has never reported.
func (s *MemberClusterStatus) Agent() *AgentStatus {
	for i := range s.AgentStatus {
		if s.AgentStatus[i].Type == MemberAgent {
			return &s.AgentStatus[i]
		}
	}
	return nil
}

// SilentSince returns the last contact with a member whose heartbeats have stopped, and zero for any other.
func (mc *MemberCluster) SilentSince() time.Time {
	reachable := meta.FindStatusCondition(mc.Status.Conditions, ConditionReachable)
	if reachable == nil || reachable.Status != metav1.ConditionFalse {
		return time.Time{}
	}
	if agent := mc.Status.Agent(); agent != nil && !agent.LastReceivedHeartbeat.IsZero() {
		return agent.LastReceivedHeartbeat.Time
	}
	return reachable.LastTransitionTime.Time
}

// SkippedInRollouts reports whether rollouts are not to wait for the member.
func (mc *MemberCluster) SkippedInRollouts() bool { return mc.Annotations[SkipAnnotation] == "true" }
