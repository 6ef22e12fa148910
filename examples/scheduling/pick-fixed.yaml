# Two clusters by name, whatever their labels and taints.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: pick-fixed
spec:
  resourceSelectors:
    - group: ""
      version: v1
      kind: Namespace
      name: demo
  policy:
    placementType: PickFixed
    clusterNames: [member-1, member-3]
