{{- if not .Values.confineToNamespaces }}
# It grants nothing. Helm lets one release own it, and two agents under one
# hub.name would take each other's objects for their own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:one-agent-for-each-hub-name:{{ .Values.hub.name }}
  labels: {{- include "member-agent.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:{{ .Release.Name }}
  labels: {{- include "member-agent.labels" . | nindent 4 }}
rules:
  # The hub may place any kind, roles and their bindings included.
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla:{{ .Release.Name }}
  labels: {{- include "member-agent.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: flotilla:{{ .Release.Name }}
subjects:
  - {{- include "member-agent.subject" . | nindent 4 }}
{{- else }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "member-agent.labels" . | nindent 4 }}
rules:
  # Inventories, and the hub's token.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "member-agent.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ .Release.Name | quote }}
subjects:
  - {{- include "member-agent.subject" . | nindent 4 }}
{{- if .Values.metricsPort }}
---
# The agent asks the API server who is scraping, and whether they may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla:{{ .Release.Name }}:auth-delegator
  labels: {{- include "member-agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {{- include "member-agent.subject" . | nindent 4 }}
{{- end }}
{{- range uniq .Values.confineToNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: flotilla:{{ $.Release.Name }}
  namespace: {{ quote . }}
  labels: {{- include "member-agent.labels" $ | nindent 4 }}
rules:
  - apiGroups: ["*"]
    resources: ["*"]
    verbs: ["*"]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: flotilla:{{ $.Release.Name }}
  namespace: {{ quote . }}
  labels: {{- include "member-agent.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: flotilla:{{ $.Release.Name }}
subjects:
  - {{- include "member-agent.subject" $ | nindent 4 }}
{{- end }}
{{- end }}
