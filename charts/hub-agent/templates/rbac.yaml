apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:{{ .Release.Name }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
rules:
  # A placement may select any kind, and have its members' status mirrored back.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: ["*"]
    resources: ["*/status"]
    verbs: [patch]
  # Users create and delete these; the agent writes their status and finalizers.
  - apiGroups: [placement.kubernetes-fleet.io, cluster.kubernetes-fleet.io]
    resources: ["*"]
    verbs: [update, patch]
  - apiGroups: [placement.kubernetes-fleet.io]
    resources:
      - clusterresourcesnapshots
      - resourcesnapshots
      - clusterschedulingpolicysnapshots
      - schedulingpolicysnapshots
      - clusterresourceplacementstatuses
      - clusterapprovalrequests
      - approvalrequests
    verbs: [create, delete]
  - apiGroups: [flotilla.dev]
    resources: ["*"]
    verbs: [create, update, patch, delete, deletecollection]
  # To ask what a ResourcePlacement's account may do.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # Each member gets a namespace, its rights there and a heartbeat Lease.
  # Without "escalate" and "bind", the agent can grant only what it holds.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, update, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, update, patch, delete]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [multicluster.x-k8s.io]
    resources: [clusterprofiles, clusterprofiles/status, placementdecisions]
    verbs: [create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla:{{ .Release.Name }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flotilla:{{ .Release.Name }}
subjects:
  - {{- include "hub-agent.subject" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
rules:
  # The sealing key, made once and never changed.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name | quote }}
subjects:
  - {{- include "hub-agent.subject" . | nindent 4 }}
