# The clusters of the placements labelled app=database, but for those shared with one labelled app=batch.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: placement-affinity
spec:
  resourceSelectors:
    - group: ""
      version: v1
      kind: Namespace
      name: demo
  policy:
    placementType: PickAll
    affinity:
      placementAffinity:
        labelSelector:
          matchLabels:
            app: database
      placementAntiAffinity:
        labelSelector:
          matchLabels:
            app: batch
