package membercluster

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"flotilla.dev/flotilla/apis/cluster"
	"flotilla.dev/flotilla/apis/delivery"
)

const (
	reasonReadyToJoin    = "MemberClusterReadyToJoin"
	reasonNotReadyToJoin = "MemberClusterNotReadyToJoin"
	reasonDuplicate      = "MemberClusterDuplicate"
	reasonHeartbeatLost  = "HeartbeatLost"

	// Keys are the one thing in a Membership that its schema cannot bound.
	maxKeyLength = 317
)

// facts are what a status is made from.
type facts struct {
	now        time.Time
	conditions []metav1.Condition
	report     delivery.MembershipStatus
	contact    contact
	// alias is the other name under which the cluster has joined, if there is one.
	alias string
	// imported is nil if the profile could not be read.
	imported *cluster.ImportedProfile
}

// computeStatus takes every time from the hub's clock, and keeps those of what has not changed.
func computeStatus(member *cluster.MemberCluster, f facts) cluster.MemberClusterStatus {
	status := *member.Status.DeepCopy()
	now := metav1.NewTime(f.now.Truncate(time.Second))
	set := func(list *[]metav1.Condition, conditions ...metav1.Condition) {
		for _, c := range conditions {
			c.LastTransitionTime = now
			meta.SetStatusCondition(list, c)
		}
		for i := range *list {
			(*list)[i].ObservedGeneration = member.Generation
		}
	}
	set(&status.Conditions, f.conditions...)
	set(&status.Conditions, reachable(f.contact))
	if member.Spec.ClusterProfileRef == nil {
		status.Imported = nil
		meta.RemoveStatusCondition(&status.Conditions, cluster.ConditionProfileImported)
	} else if f.imported != nil {
		status.Imported = f.imported
	}

	joined, agentJoined := joinedConditions(f.report.State, f.alias)
	// The last report outlives the Membership, which goes with the namespace during a leave.
	if f.report.State != "" || status.Agent() == nil {
		set(&status.Conditions, joined)
	}
	if f.report.State != "" {
		if status.Agent() == nil {
			status.AgentStatus = append(status.AgentStatus, cluster.AgentStatus{Type: cluster.MemberAgent})
		}
		agent, seen := status.Agent(), f.report.Observation
		mirror := func(list *[]metav1.Condition, conditionType string, outcome *delivery.Outcome, ok, failed string) {
			switch {
			case outcome == nil:
				meta.RemoveStatusCondition(list, conditionType)
			case outcome.OK:
				set(list, condition(conditionType, metav1.ConditionTrue, ok, outcome.Message))
			default:
				set(list, condition(conditionType, metav1.ConditionFalse, failed, outcome.Message))
			}
		}
		set(&agent.Conditions, agentJoined)
		mirror(&agent.Conditions, cluster.ConditionHealthy, seen.Health, "InternalMemberClusterHealthy", "InternalMemberClusterUnhealthy")
		mirror(&status.Conditions, cluster.ConditionPropertiesCollected, seen.PropertyCollection, "PropertiesCollected", "Degraded")
		mirror(&status.Conditions, cluster.ConditionNamespacesCollected, seen.NamespaceCollection, "Succeeded", "Degraded")
		status.Properties = properties(status.Properties, seen.Properties, now)
		status.ResourceUsage = resourceUsage(status.ResourceUsage, seen.Resources, now)
		status.Namespaces = plain(seen.Namespaces)
	}

	if agent := status.Agent(); agent != nil {
		set(&agent.Conditions)
		stale := f.contact.last.Sub(agent.LastReceivedHeartbeat.Time) >= refreshEvery
		if stale || !equality.Semantic.DeepEqual(status, member.Status) {
			agent.LastReceivedHeartbeat = metav1.NewTime(f.contact.last.Truncate(time.Second))
		}
	}
	return status
}

func condition(conditionType string, status metav1.ConditionStatus, reason, message string) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: status, Reason: reason, Message: delivery.Clip(message)}
}

func isSilent(status *cluster.MemberClusterStatus) bool {
	return meta.IsStatusConditionFalse(status.Conditions, cluster.ConditionReachable)
}

func reachable(c contact) metav1.Condition {
	switch {
	case c.last.IsZero():
		return condition(cluster.ConditionReachable, metav1.ConditionUnknown, "NoHeartbeatYet", "The member's agent has not called the hub yet.")
	case c.silent:
		return condition(cluster.ConditionReachable, metav1.ConditionFalse, reasonHeartbeatLost,
			"The last heartbeat came at "+c.last.UTC().Format(time.RFC3339)+". Check the member's agent, its credentials and its route to the hub.")
	default:
		return condition(cluster.ConditionReachable, metav1.ConditionTrue, "HeartbeatReceived", "Heartbeats are arriving.")
	}
}

func joinedConditions(state delivery.MembershipState, alias string) (ofCluster, ofAgent metav1.Condition) {
	status, reason, message := metav1.ConditionUnknown, "MemberClusterJoinStateUnknown", "The member's agent has not reported yet."
	switch {
	case state == delivery.Joined && alias != "":
		status, reason = metav1.ConditionFalse, reasonDuplicate
		message = "The cluster has already joined as " + alias + ", so nothing is placed on it under this name. Make one of the two leave."
	case state == delivery.Joined:
		status, reason, message = metav1.ConditionTrue, "MemberClusterJoined", "The member's agent has joined."
	case state == delivery.Left:
		status, reason, message = metav1.ConditionFalse, "MemberClusterLeft", "The member's agent has left."
	}
	return condition(cluster.ConditionJoined, status, reason, message), condition(cluster.ConditionJoined, status, "Internal"+reason, message)
}

func plain[V ~string](reported map[string]V) map[string]string {
	values := make(map[string]string, len(reported))
	for name, value := range reported {
		if len(name) <= maxKeyLength {
			values[name] = string(value)
		}
	}
	return values
}

func properties(old map[string]cluster.Property, reported map[string]delivery.PropertyValue, now metav1.Time) map[string]cluster.Property {
	current := make(map[string]cluster.Property, len(reported))
	for name, value := range plain(reported) {
		property, known := old[name]
		if !known || property.Value != value {
			property = cluster.Property{Value: value, ObservationTime: now}
		}
		current[name] = property
	}
	return current
}

func resourceUsage(old cluster.ResourceUsage, reported map[corev1.ResourceName]delivery.Amounts, now metav1.Time) cluster.ResourceUsage {
	usage := cluster.ResourceUsage{
		Capacity: corev1.ResourceList{}, Allocatable: corev1.ResourceList{}, Available: corev1.ResourceList{},
		ObservationTime: old.ObservationTime,
	}
	for name, amounts := range reported {
		put := func(list corev1.ResourceList, amount delivery.Amount) {
			if quantity, err := resource.ParseQuantity(string(amount)); err == nil && len(name) <= maxKeyLength {
				list[name] = quantity
			}
		}
		put(usage.Capacity, amounts.Capacity)
		put(usage.Allocatable, amounts.Allocatable)
		put(usage.Available, amounts.Available)
	}
	if equality.Semantic.DeepEqual(usage, old) {
		return old
	}
	usage.ObservationTime = now
	return usage
}
