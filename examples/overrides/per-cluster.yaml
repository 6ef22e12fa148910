# One namespace, with differences for each cluster.
apiVersion: v1
kind: Namespace
metadata:
  name: regional
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: regional
data:
  greeting: Hello
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: debugging
  namespace: regional
---
# Variables stand for the cluster's name and labels.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceOverride
metadata:
  name: greeting
  namespace: regional
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: ConfigMap, name: settings}
  policy:
    overrideRules:
      - clusterSelector:
          clusterSelectorTerms: [] # every cluster
        jsonPatchOverrides:
          - op: replace
            path: /data/greeting
            value: Hello from ${MEMBER-CLUSTER-NAME} in ${MEMBER-CLUSTER-LABEL-KEY-region}
---
# Production never receives this object.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceOverride
metadata:
  name: no-debugging
  namespace: regional
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: ConfigMap, name: debugging}
  policy:
    overrideRules:
      - clusterSelector:
          clusterSelectorTerms:
            - labelSelector:
                matchLabels: {env: prod}
        overrideType: Delete
---
# Without NamespaceOnly, this would patch everything in the namespace too.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourceOverride
metadata:
  name: regional-env
spec:
  clusterResourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: regional, selectionScope: NamespaceOnly}
  policy:
    overrideRules:
      - clusterSelector:
          clusterSelectorTerms: []
        jsonPatchOverrides:
          - op: add
            path: /metadata/labels/env
            value: ${MEMBER-CLUSTER-LABEL-KEY-env}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: regional
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: regional}
