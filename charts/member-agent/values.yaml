# The name of this cluster's MemberCluster on the hub. Required.
clusterName: ""

hub:
  # Scopes the agent's record of what it placed. Changing it orphans those objects.
  name: hub
  # A Secret in the release's namespace, and its key that holds a kubeconfig for the hub.
  # If its entry "token" is a ServiceAccount token that expires, the agent renews it there.
  kubeconfigSecret: hub-kubeconfig
  kubeconfigKey: kubeconfig

# By default the agent may apply any kind anywhere. List existing namespaces
# here to give it rights in those alone, and none at cluster scope.
confineToNamespaces: []

# Further field managers whose fields the agent takes over when it adopts an object.
takeOverFieldManagers: []

# Whether to tell the hub which namespaces exist, so that a ResourcePlacement
# picks this cluster only if its own does.
reportNamespaces: false

image:
  # No image is published: name the one that you built and pushed.
  repository: localhost/flotilla/memberagent
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Ports for Prometheus metrics and for Go profiles; 0 is off.
# Profiles are served on loopback, for kubectl port-forward.
metricsPort: 0
pprofPort: 0

logVerbosity: 0

# Further arguments for the agent. They come last, so they win.
extraArgs: []

# Enough for about 1,500 placed objects; add 10 MiB for each further thousand.
resources:
  requests:
    cpu: 50m
    memory: 64Mi
nodeSelector: {}
tolerations: []
affinity: {}
