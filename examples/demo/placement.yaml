# Put the namespace "shop", and all that is in it, on every member.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: shop
spec:
  resourceSelectors:
    - group: ""
      version: v1
      kind: Namespace
      name: shop
  policy:
    placementType: PickAll
