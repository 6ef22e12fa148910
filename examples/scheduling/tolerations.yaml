# Every cluster, also those with the taint dedicated=gpu.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: tolerations
spec:
  resourceSelectors:
    - group: ""
      version: v1
      kind: Namespace
      name: demo
  policy:
    placementType: PickAll
    tolerations:
      - key: dedicated
        operator: Equal
        value: gpu
