# Takes the placement of budget.yaml off a cluster. Taint the cluster first, or it may be picked again.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacementEviction
metadata:
  name: guarded-off-member-3
spec:
  placementName: guarded
  clusterName: member-3
