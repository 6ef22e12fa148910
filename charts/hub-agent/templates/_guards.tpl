{{- /*
Opens a policy that judges who asks, and binds it once for each of "selectors",
or to everything. The caller goes on with spec.matchConstraints.
*/}}
{{- define "hub-agent.guard" -}}
{{- range $suffix, $selector := .selectors | default (dict "" dict) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flotilla-{{ $.name }}{{ $suffix }}
  labels: {{- include "hub-agent.labels" $.root | nindent 4 }}
spec:
  policyName: flotilla-{{ $.name }}
  validationActions: [Deny]
  {{- with $selector }}
  matchResources:
    namespaceSelector:
      matchLabels: {{ toJson . }}
  {{- end }}
---
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flotilla-{{ .name }}
  labels: {{- include "hub-agent.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
{{- end }}

{{- /* True unless the agent, a controller of the control plane or someone in the values asks. */}}
{{- define "hub-agent.unlisted" -}}
{{- $users := list (printf "system:serviceaccount:%s:%s" .Release.Namespace .Release.Name) "system:apiserver" "system:kube-controller-manager" }}
{{- range list "namespace-controller" "generic-garbage-collector" "root-ca-cert-publisher" "service-account-controller" "storage-version-migrator-controller" }}
{{- $users = append $users (print "system:serviceaccount:kube-system:" .) }}
{{- end -}}
!(request.userInfo.username in {{ concat $users .Values.tenancy.trustedUsers | toJson }})
{{- with .Values.tenancy.trustedGroups }} && !request.userInfo.?groups.orValue([]).exists(g, g in {{ toJson . }}){{ end }}
{{- end }}

{{- /* An admin is whoever may do everything, by any group or authorizer. */}}
{{- define "hub-agent.untrusted" -}}
{{ include "hub-agent.unlisted" . }} && !authorizer.group('*').resource('*').check('*').allowed()
{{- end }}

{{- define "hub-agent.refuseUntrusted" -}}
validations:
  - expression: "false"
    reason: Forbidden
    message: {{ . }}; ask a cluster admin, who can also list you in the hub chart's tenancy.trustedUsers
{{- end }}

{{- /*
Opens a policy on what tenants write. It passes over those who have nothing to gain:
whoever may create a ClusterResourcePlacement, or may do everything in the namespace.
The caller goes on with the items of spec.variables, and may use variables.admin.

An expression can afford two authorizer checks, and a policy 28. A messageExpression can make none.
*/}}
{{- define "hub-agent.tenantPolicy" -}}
{{ include "hub-agent.guard" . }}
  matchConstraints:
    resourceRules:
      - apiGroups: [placement.kubernetes-fleet.io]
        apiVersions: ["*"]
        resources: {{ toJson .resources }}
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: tenant
      expression: |-
        {{ include "hub-agent.unlisted" .root }}
        && !authorizer.group('placement.kubernetes-fleet.io').resource('clusterresourceplacements').check('create').allowed()
        && !authorizer.group('*').resource('*').namespace(request.namespace).check('*').allowed()
  variables:
    - name: versions
      expression: "[dyn(object), dyn(oldObject)].filter(o, o != null)"
{{- end }}

{{- /* Defines variables.admin: whether the author holds what stands for the default role. */}}
{{- define "hub-agent.adminVariables" -}}
{{- $rights := .Values.tenancy.defaultRoleRights }}
{{- if or (empty $rights) (gt (len $rights) 20) }}
{{- fail "tenancy.defaultRoleRights needs from 1 to 20 entries" }}
{{- end }}
{{- range $i, $right := $rights }}
{{- $words := splitList " " $right }}
{{- $resource := splitList "." (last $words) }}
- name: holds{{ $i }}
  expression: authorizer.group({{ rest $resource | join "." | toJson }}).resource({{ first $resource | toJson }}).namespace(request.namespace).check({{ first $words | toJson }}).allowed()
{{- end }}
- name: admin
  expression: {{ range $i, $_ := $rights }}{{ if $i }} && {{ end }}variables.holds{{ $i }}{{ end }}
{{- end }}

{{- /*
Defines variables.carried: the objects that an envelope holds or an override selects,
before and after the request. Taking one away changes the members too.
*/}}
{{- define "hub-agent.carriedVariables" -}}
- name: carriedByVersion
  expression: |-
    variables.versions.map(o, request.resource.resource == 'resourceenvelopes'
      ? o.data.transformList(key, e, has(e.kind) && has(e.apiVersion), {
          'group': e.apiVersion.contains('/') ? e.apiVersion.split('/')[0] : '',
          'kind': string(e.kind),
          'binds': e.kind == 'RoleBinding' ? string(e.?roleRef.?kind.orValue('')) + '/' + string(e.?roleRef.?name.orValue('')) : ''})
      : o.spec.resourceSelectors.map(s, {'group': string(s.group), 'kind': string(s.kind), 'binds': ''}))
- name: carried
  expression: variables.carriedByVersion[0] + variables.carriedByVersion[?1].orValue([])
{{- end }}

{{- /*
Defines the variable "name": the distinct strings of the variable "of", sorted if there
are at most "max". Maps have no order, and a message must speak of the entry that was checked.
*/}}
{{- define "hub-agent.sortedSet" -}}
- name: {{ .name }}
  expression: |-
    [variables.{{ .of }}.transformList(i, s, variables.{{ .of }}.indexOf(s) == i, s)].map(set, size(set) > {{ .max }} ? set
      : set.transformList(rank, unused, set.filter(s, size(set.filter(other, other < s)) == rank)[0]))[0]
{{- end }}
