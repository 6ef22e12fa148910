# Two of the clusters, of which evictions must leave one available.
apiVersion: v1
kind: Namespace
metadata:
  name: guarded
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: guarded
data:
  greeting: hello
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: guarded
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: guarded}
  policy:
    placementType: PickN
    numberOfClusters: 2
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacementDisruptionBudget
metadata:
  name: guarded # the placement's name
spec:
  minAvailable: 1
