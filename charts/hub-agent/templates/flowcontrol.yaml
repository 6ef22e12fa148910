{{- if .Values.flowControl.enabled }}
{{- $members := prepend .Values.flowControl.memberSubjects (dict "kind" "Group" "group" (dict "name" (print "system:serviceaccounts:" .Release.Namespace))) }}
{{- $agent := list (dict "kind" "ServiceAccount" "serviceAccount" (dict "namespace" .Release.Namespace "name" .Release.Name)) }}
{{- $leases := dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "create" "update" "patch") "namespaces" (list "*") }}
{{- $all := dict "apiGroups" (list "*") "resources" (list "*") "verbs" (list "*") "namespaces" (list "*") "clusterScope" true }}
{{- /*
Members that reconnect all at once fill only their own level. Heartbeats, the
leader's lease, the hub agent and people each have another. Idle shares are lent.
*/}}
{{- range $i, $flow := list
  (dict "name" "heartbeats" "shares" 20 "lendable" 0 "subjects" $members "rule" $leases)
  (dict "name" "hub-agent" "shares" 60 "lendable" 50 "subjects" $agent "rule" $all)
  (dict "name" "members" "shares" 60 "lendable" 90 "subjects" $members "rule" $all) }}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: flotilla-{{ $flow.name }}
  labels: {{- include "hub-agent.labels" $ | nindent 4 }}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: {{ $flow.shares }}
    lendablePercent: {{ $flow.lendable }}
    limitResponse:
      type: Queue
      queuing: {queues: 64, handSize: 6, queueLengthLimit: 200}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: flotilla-{{ $flow.name }}
  labels: {{- include "hub-agent.labels" $ | nindent 4 }}
spec:
  # Before Kubernetes' own schema for service accounts, at 9000.
  matchingPrecedence: {{ add 7000 $i }}
  priorityLevelConfiguration: {name: flotilla-{{ $flow.name }}}
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects: {{ toJson $flow.subjects }}
      resourceRules: [{{ toJson $flow.rule }}]
{{- end }}
{{- end }}
