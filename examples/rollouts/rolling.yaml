# Each edit reaches one cluster at a time, and halts where it is not available.
apiVersion: v1
kind: Namespace
metadata:
  name: paced
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: paced
data:
  greeting: hello
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: paced
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: paced}
  strategy:
    rollingUpdate:
      maxUnavailable: 1
      maxSurge: 1
  # The namespace's own users can follow it: kubectl get crps -n paced
  statusReportingScope: NamespaceAccessible
