# Between them, they use every part of a policy, a selector and an apply strategy, as those are hashed.
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: shop}
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, labelSelector: {matchLabels: {team: shop}}}
    - {group: apiextensions.k8s.io, version: v1, kind: CustomResourceDefinition, name: widgets.example.com}
    - {group: placement.kubernetes-fleet.io, version: v1, kind: ClusterResourceEnvelope, name: roles}
  policy:
    placementType: PickN
    numberOfClusters: 1
    affinity:
      clusterAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          clusterSelectorTerms:
            - labelSelector: {matchExpressions: [{key: env, operator: Exists}]}
              propertySelector: {matchExpressions: [{name: kubernetes-fleet.io/node-count, operator: Ge, values: ["0"]}]}
              celSelector: cluster.name != ''
        preferredDuringSchedulingIgnoredDuringExecution:
          - {weight: 20, preference: {labelSelector: {matchLabels: {region: east}}}}
          - {weight: 10, preference: {propertySorter: {name: kubernetes-fleet.io/node-count, sortOrder: Descending}}}
      placementAntiAffinity: {labelSelector: {matchLabels: {app: batch}}}
    topologySpreadConstraints: [{topologyKey: region}]
    tolerations: [{key: closed, value: "yes", effect: NoSchedule}]
  strategy:
    rollingUpdate: {unavailablePeriodSeconds: 0}
    applyStrategy:
      ignoreFields: [{kind: Widget, paths: [/spec/ratio]}]
      healthChecks: [{kind: PersistentVolumeClaim, available: "true"}, {kind: Widget, available: object.spec.ratio > 0.0}]
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourcePlacement
metadata: {name: adopted}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: adopted}]
  policy: {placementType: PickFixed, clusterNames: [member-1]}
  statusReportingScope: NamespaceAccessible
  strategy:
    applyStrategy: {type: ServerSideApply, serverSideApplyConfig: {force: true}, whenToApply: IfNotDrifted, allowCoOwnership: true}
    deleteStrategy: {propagationPolicy: Abandon}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: compared}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: compared}]
  strategy: {applyStrategy: {type: ReportDiff, comparisonOption: FullComparison}}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: held}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: held}]
  strategy: {rollingUpdate: {maxUnavailable: 0}}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: undone}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: undone}]
  policy: {affinity: {placementAffinity: {labelSelector: {matchLabels: {app: team}}}}}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: staged}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: staged}]
  strategy: {type: External}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata: {name: team, labels: {app: team}}
spec:
  resourceSelectors: [{group: "", version: v1, kind: Namespace, name: team, selectionScope: NamespaceOnly}]
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourcePlacement
metadata: {name: settings, namespace: team}
spec:
  resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}]
  strategy: {reportBackStrategy: {type: Mirror, destination: WorkAPI}}
