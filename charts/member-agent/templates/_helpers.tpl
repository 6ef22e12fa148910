{{- define "member-agent.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "member-agent.labels" -}}
{{ include "member-agent.selector" . }}
app.kubernetes.io/part-of: flotilla
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "member-agent.subject" -}}
kind: ServiceAccount
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
{{- end }}
