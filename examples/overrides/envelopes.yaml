# A quota and a role that take effect on the members, and not on the hub.
apiVersion: v1
kind: Namespace
metadata:
  name: team
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ResourceEnvelope
metadata:
  name: quota
  namespace: team
data:
  quota.yaml:
    apiVersion: v1
    kind: ResourceQuota
    metadata:
      name: pods
      namespace: team
    spec:
      hard: {pods: "20"}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourceEnvelope
metadata:
  name: team-roles
data:
  role.yaml:
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: node-viewer
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
---
apiVersion: placement.kubernetes-fleet.io/v1
kind: ClusterResourcePlacement
metadata:
  name: team
spec:
  resourceSelectors:
    - {group: "", version: v1, kind: Namespace, name: team} # brings the ResourceEnvelope along
    - {group: placement.kubernetes-fleet.io, version: v1, kind: ClusterResourceEnvelope, name: team-roles}
