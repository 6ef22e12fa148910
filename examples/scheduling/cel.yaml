# Clusters outside staging that run Kubernetes 1.36 or later and have more than two free cores.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: cel
spec:
  resourceSelectors:
    - group: ""
      version: v1
      kind: Namespace
      name: demo
  policy:
    placementType: PickAll
    affinity:
      clusterAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          clusterSelectorTerms:
            - celSelector: >-
                cluster.labels[?'env'].orValue('') != 'staging' &&
                semver(cluster.properties['k8s.io/k8s-version'], true).minor() >= 36 &&
                quantity(cluster.properties['resources.kubernetes-fleet.io/available-cpu']).isGreaterThan(quantity('2'))
