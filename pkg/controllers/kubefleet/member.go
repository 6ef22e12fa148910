package kubefleet

import (
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
)

// Outdate marks a status that KubeFleet wrote as the last word of an agent that has gone
// silent. The agent's entry stays, as a silent cluster keeps its picks through an edit of a policy.
func Outdate(status *cluster.MemberClusterStatus) {
	if status.Agent() == nil || meta.FindStatusCondition(status.Conditions, cluster.ConditionReachable) != nil {
		return
	}
	const message = "KubeFleet's agent reported last. Install Flotilla's on the member."
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: cluster.ConditionJoined, Status: metav1.ConditionUnknown, Reason: "MemberClusterJoinStateUnknown", Message: message})
	meta.SetStatusCondition(&status.Conditions, metav1.Condition{Type: cluster.ConditionReachable, Status: metav1.ConditionFalse, Reason: "HeartbeatLost", Message: message})
	meta.RemoveStatusCondition(&status.Conditions, "ClusterPropertyProviderStarted")
	meta.RemoveStatusCondition(&status.Conditions, "AKSClusterCostPropertiesCollectionSucceeded")
}
