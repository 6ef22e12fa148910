{{- define "hub-agent.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "hub-agent.labels" -}}
{{ include "hub-agent.selector" . }}
app.kubernetes.io/part-of: flotilla
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "hub-agent.subject" -}}
kind: ServiceAccount
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}
