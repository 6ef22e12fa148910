# Placed content outlives an uninstall, as the placements that refer to it do.
apiVersion: v1
kind: Namespace
metadata:
  name: fleet-payloads
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
---
# The hub agent binds each member to this role. It must never allow list or
# watch: a member may fetch only the names that its own bindings give it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-payload-reader
  namespace: fleet-payloads
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: fleet-payload-writer
  namespace: fleet-payloads
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: fleet-payload-writer
  namespace: fleet-payloads
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: fleet-payload-writer
subjects:
  - {{- include "hub-agent.subject" . | nindent 4 }}
