# The ConfigMaps with the label edit are edited once they are placed.
{apiVersion: v1, kind: Namespace, metadata: {name: adopted}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: adopted, labels: {edit: "true"}}, data: {greeting: hello}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: compared}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: compared, labels: {edit: "true"}}, data: {greeting: hello}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: held}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: held, labels: {edit: "true"}}, data: {greeting: hello}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: staged}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: staged, labels: {edit: "true"}}, data: {greeting: hello}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: team}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: team, labels: {edit: "true"}}, data: {greeting: hello}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: undone}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: undone, labels: {edit: "true"}}, data: {greeting: hello}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: shop}}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: settings, namespace: shop}, data: {greeting: "<héllo> & \t bye"}, binaryData: {raw: AAEC}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: hidden, namespace: shop}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: spare, namespace: shop}}
---
{apiVersion: v1, kind: Secret, metadata: {name: password, namespace: shop}, stringData: {password: example}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: web, namespace: shop}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {type: NodePort, selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: peers, namespace: shop}, spec: {clusterIP: None, selector: {app: web}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: shop, annotations: {flotilla.dev/keep: "true"}}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "web:1"}]}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: web, namespace: shop}
spec: {maxReplicas: 5, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, namespace: shop}
spec: {ttlSecondsAfterFinished: 60, template: {spec: {restartPolicy: Never, containers: [{name: migrate, image: "web:1"}]}}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: one, namespace: shop}, spec: {ratio: 0.5, large: 9007199254740993}}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceEnvelope
metadata: {name: quota, namespace: shop}
data:
  quota.yaml: {apiVersion: v1, kind: ResourceQuota, metadata: {name: pods, namespace: shop}, spec: {hard: {pods: "20"}}}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourceEnvelope
metadata: {name: roles}
data:
  role.yaml:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: node-viewer}
    rules: [{apiGroups: [""], resources: [nodes], verbs: [get]}]
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceOverride
metadata: {name: greeting, namespace: shop}
spec:
  placement: {name: shop}
  resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: settings}]
  policy:
    overrideRules:
      - clusterSelector: {clusterSelectorTerms: []}
        jsonPatchOverrides: [{op: add, path: /data/where, value: "${MEMBER-CLUSTER-NAME} in ${MEMBER-CLUSTER-LABEL-KEY-region}"}]
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceOverride
metadata: {name: hide, namespace: shop}
spec:
  resourceSelectors: [{group: "", version: v1, kind: ConfigMap, name: hidden}]
  policy: {overrideRules: [{clusterSelector: {clusterSelectorTerms: [{labelSelector: {matchLabels: {env: staging}}}]}, overrideType: Delete}]}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourceOverride
metadata: {name: staged}
spec:
  clusterResourceSelectors: [{group: "", version: v1, kind: Namespace, name: staged}]
  policy:
    overrideRules:
      - clusterSelector: {clusterSelectorTerms: []}
        jsonPatchOverrides: [{op: add, path: /metadata/labels/env, value: "${MEMBER-CLUSTER-LABEL-KEY-env}"}]
