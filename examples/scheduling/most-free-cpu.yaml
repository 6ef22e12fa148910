# The two clusters with the most free CPU, of those with at least 8Gi of free memory.
# Being in the east is worth a fifth of the fleet's range of free CPU.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: most-free-cpu
spec:
  resourceSelectors:
    - group: ""
      version: v1
      kind: Namespace
      name: demo
  policy:
    placementType: PickN
    numberOfClusters: 2
    affinity:
      clusterAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          clusterSelectorTerms:
            - propertySelector:
                matchExpressions:
                  - name: resources.kubernetes-fleet.io/available-memory
                    operator: Ge
                    values: [8Gi]
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            preference:
              propertySorter:
                name: resources.kubernetes-fleet.io/available-cpu
                sortOrder: Descending
          - weight: 20
            preference:
              labelSelector:
                matchLabels:
                  region: east
