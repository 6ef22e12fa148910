# One replica leads; the others stand by, and hold no cache.
replicaCount: 2

# How long the selected objects must be quiet before an edit becomes a revision.
resourceChangesCollectionDuration: 500ms
# The least time between two revisions of one placement.
resourceSnapshotCreationMinimumInterval: 0s
# When this share of the members is silent, failover suspects the hub and moves nothing. Above 1, it never does.
failoverSilentShare: 0.5

# How long stored content is kept after its last use.
payloadGracePeriod: 5m

# How long a leaving member may stay silent before it is removed anyway.
forceDeleteWaitTime: 15m
# How old a heartbeat may be before the member's ClusterProfile turns unhealthy.
clusterUnhealthyThreshold: 3m

# APIs that are never placed, or the only ones that are, as "group",
# "group/version" or "group/version/Kind" joined by semicolons. Set at most one.
skippedPropagatingAPIs: ""
allowedPropagatingAPIs: ""
# Namespaces that are never placed, joined by semicolons.
skippedPropagatingNamespaces: ""

# Whether the hub runs workloads of its own. If not, Pods and ReplicaSets are refused
# outside kube-*, fleet-* and the release's namespace.
enableWorkload: false
# Whether to publish to the Cluster Inventory API (multicluster.x-k8s.io).
enableClusterInventoryAPIs: true

tenancy:
  # The ClusterRole that bounds a ResourcePlacement which names no ServiceAccount.
  defaultRole: admin
  # Admission cannot ask who holds a whole role. Whoever has these rights in a
  # namespace counts as holding it there, so change the two together. At most 20.
  defaultRoleRights:
    - create rolebindings.rbac.authorization.k8s.io
    - create roles.rbac.authorization.k8s.io
    - impersonate serviceaccounts
    - list secrets
    - create secrets
    - create deployments.apps
    - create networkpolicies.networking.k8s.io
    - delete persistentvolumeclaims
  # ClusterRoles within the default role. Its holders may bind them in a ResourceEnvelope.
  bindableRoles: [admin, edit, view]
  # Who passes the guard policies, beside cluster admins: a backup tool, for example.
  trustedUsers: []
  trustedGroups: []

image:
  # No image is published: name the one that you built and pushed.
  repository: localhost/flotilla/hubagent
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Ports for Prometheus metrics and for Go profiles; 0 is off.
# Profiles are served on loopback, for kubectl port-forward.
metricsPort: 0
pprofPort: 0

# These need metricsPort.
monitoring:
  # A ServiceMonitor and alert rules.
  prometheusOperator: false
  grafanaDashboard: false
  labels: {}

# Gives heartbeats, the hub agent and members each their own share of the API server.
flowControl:
  enabled: true
  # Members' identities beside the ServiceAccounts of the release's namespace,
  # such as {kind: Group, group: {name: fleet-members}}.
  memberSubjects: []

logVerbosity: 0

# Further arguments for the agent. They come last, so they win.
extraArgs: []

# Enough for about 10,000 bindings; add 10 MiB for each further thousand.
resources:
  requests:
    cpu: 100m
    memory: 192Mi
nodeSelector: {}
tolerations: []
affinity: {}
