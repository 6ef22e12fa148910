{{- if .Values.metricsPort }}
{{- $monitoring := .Values.monitoring }}
{{- $name := print .Release.Name "-metrics" }}
{{- $host := print $name "." .Release.Namespace ".svc" }}
# Prometheus sends its token, so it must be able to verify the agent. An upgrade keeps the certificate.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
type: kubernetes.io/tls
data:
  {{- with (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- toYaml . | nindent 2 }}
  {{- else }}
  {{- $certificate := genSelfSignedCert $host nil (list $host) 3650 }}
  tls.crt: {{ $certificate.Cert | b64enc }}
  tls.key: {{ $certificate.Key | b64enc }}
  {{- end }}
---
# The agent asks the API server who is scraping, and whether they may.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: flotilla:{{ .Release.Name }}:auth-delegator
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {{- include "hub-agent.subject" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: flotilla:metrics-reader
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "hub-agent.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.metricsPort }}, targetPort: metrics}
{{- if $monitoring.prometheusOperator }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "hub-agent.labels" . | fromYaml) $monitoring.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "hub-agent.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      # A placement's namespace is not the agent's.
      honorLabels: true
      tlsConfig:
        serverName: {{ $host }}
        ca:
          secret: {name: {{ $name }}, key: tls.crt}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "hub-agent.labels" . | fromYaml) $monitoring.labels | toYaml | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.grafanaDashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  flotilla.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
{{- end }}
