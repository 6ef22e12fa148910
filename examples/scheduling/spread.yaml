# Two clusters in different regions, in production where possible.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: spread
spec:
  resourceSelectors:
    - group: ""
      version: v1
      kind: Namespace
      name: demo
  policy:
    placementType: PickN
    numberOfClusters: 2
    topologySpreadConstraints:
      - topologyKey: region
        maxSkew: 1
        whenUnsatisfiable: DoNotSchedule
    affinity:
      clusterAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
            preference:
              labelSelector:
                matchLabels:
                  env: prod
