package cluster

// MemberAgent is the type of the member agent's entry in agentStatus.
const MemberAgent = "MemberAgent"

// Marks on a MemberCluster.
const (
	Finalizer = "kubernetes-fleet.io/membercluster-finalizer"
	NameLabel = "kubernetes-fleet.io/member-name"
	// SkipAnnotation, when "true", keeps rollouts from waiting for this cluster.
	SkipAnnotation = "flotilla.dev/skip-in-rollouts"
	// ForceLeaveAnnotation, when "true", keeps a leave from waiting for the member's agent.
	ForceLeaveAnnotation = "flotilla.dev/force-leave"
)

// Condition types. Joined is also an agent's; Healthy is only an agent's.
const (
	ConditionReadyToJoin         = "ReadyToJoin"
	ConditionJoined              = "Joined"
	ConditionReachable           = "Reachable"
	ConditionHealthy             = "Healthy"
	ConditionPropertiesCollected = "ClusterPropertyCollectionSucceeded"
	ConditionNamespacesCollected = "NamespaceCollectionSucceeded"
	ConditionProfileImported     = "ProfileImported"
	ConditionLeaving             = "Leaving"
)

// Well-known properties.
const (
	NodeCountProperty = "kubernetes-fleet.io/node-count"
	VersionProperty   = "k8s.io/k8s-version"
	// ResourcePropertyPrefix, then total-, allocatable- or available- and a
	// resource name, selects an amount in status.resourceUsage.
	ResourcePropertyPrefix = "resources.kubernetes-fleet.io/"
)

// AccessAccount is the usual name of the ServiceAccount on the hub that is a member's identity.
func AccessAccount(member string) string { return member + "-hub-cluster-access" }
