{{- $tenancy := .Values.tenancy }}
{{- $asAdmin := printf "as someone with the role %s here (%s)" $tenancy.defaultRole (join ", " $tenancy.defaultRoleRights) }}
{{- /*
The hub agent holds a ResourcePlacement to what its account may do. This holds its
author to that account: also the one that it had, whose objects an edit can remove.
*/}}
{{- include "hub-agent.tenantPolicy" (dict "root" . "name" "tenant-accounts" "resources" (list "resourceplacements")) }}
    {{- include "hub-agent.adminVariables" . | nindent 4 }}
    - name: accounts
      expression: variables.versions.map(o, o.spec.?strategy.?applyStrategy.?serviceAccountName.orValue(''))
  validations:
    - expression: "!('' in variables.accounts) || variables.admin"
      reason: Forbidden
      message: {{ printf "a ResourcePlacement without applyStrategy.serviceAccountName acts as the role %s; name a ServiceAccount that you may impersonate, or ask %s" $tenancy.defaultRole $asAdmin | quote }}
    {{- range until 2 }}
    - expression: |-
        variables.accounts[?{{ . }}].orValue('') == '' ||
        authorizer.group('').resource('serviceaccounts').namespace(request.namespace).name(variables.accounts[{{ . }}]).check('impersonate').allowed()
      reason: Forbidden
      messageExpression: |-
        'this ResourcePlacement acts as ServiceAccount %s, so you need the right to impersonate it'.format([variables.accounts[?{{ . }}].orValue('')])
    {{- end }}
---
{{- /* These act with their placement's account, which admission cannot look up. */}}
{{- include "hub-agent.tenantPolicy" (dict "root" . "name" "tenant-operations" "resources" (list "stagedupdateruns" "resourceplacementevictions")) }}
    {{- include "hub-agent.adminVariables" . | nindent 4 }}
  validations:
    - expression: |-
        variables.admin && authorizer.group('').resource('serviceaccounts').namespace(request.namespace).check('impersonate').allowed() ||
        authorizer.group('placement.kubernetes-fleet.io').resource('resourceplacements').namespace(request.namespace)
          .name(variables.versions[0].spec.placementName).check('operate').allowed()
      reason: Forbidden
      messageExpression: |-
        'this acts with the rights of ResourcePlacement %s, so you need the verb "operate" on that, or to be an admin of the namespace'
          .format([variables.versions[0].spec.placementName])
---
{{- /*
A ClusterResourcePlacement of the whole namespace picks up its envelopes and overrides
with no account to bound them, so their author must hold the rights.
*/}}
{{- $maxKinds := 6 }}
{{- $carriers := list "resourceenvelopes" "resourceoverrides" }}
{{- include "hub-agent.tenantPolicy" (dict "root" . "name" "tenant-kinds" "resources" $carriers) }}
    {{- include "hub-agent.carriedVariables" . | nindent 4 }}
    # Admission cannot ask for a kind's resource. The hub agent guesses alike.
    - name: guessed
      expression: |-
        variables.carried.map(c, string(c.group) + '/' + [c.kind.lowerAscii()].map(k,
          k == 'endpoints' ? k
          : k.matches('(s|x|z|ch|sh)$') ? k + 'es'
          : k.matches('[^aeiou]y$') ? k.substring(0, size(k) - 1) + 'ies'
          : k + 's')[0])
    {{- include "hub-agent.sortedSet" (dict "name" "paths" "of" "guessed" "max" $maxKinds) | nindent 4 }}
    - name: resources
      expression: variables.paths.map(path, path.split('/', 2))
    - name: names
      expression: "variables.resources.map(r, r[0] == '' ? r[1] : r[1] + '.' + r[0])"
  validations:
    - expression: size(variables.resources) <= {{ $maxKinds }}
      reason: Forbidden
      message: your rights can be checked for at most {{ $maxKinds }} kinds, counting those before an edit; split this by kind, or ask someone with all rights in the namespace
    {{- range $i := until $maxKinds }}
    {{- range list (list "get" "patch") (list "create" "delete") }}
    - expression: |-
        size(variables.resources) <= {{ $i }} || {{ toJson . }}.all(verb,
          authorizer.group(variables.resources[{{ $i }}][0]).resource(variables.resources[{{ $i }}][1]).namespace(request.namespace).check(verb).allowed())
      reason: Forbidden
      messageExpression: |-
        'this changes %s on members, so you need to get, create, patch and delete them in this namespace of the hub'.format([variables.names[?{{ $i }}].orValue('')])
    {{- end }}
    {{- end }}
---
{{- $maxRoles := 4 }}
{{- include "hub-agent.tenantPolicy" (dict "root" . "name" "tenant-roles" "resources" $carriers) }}
    {{- include "hub-agent.carriedVariables" . | nindent 4 }}
    {{- include "hub-agent.adminVariables" . | nindent 4 }}
    - name: rbac
      expression: variables.carried.filter(c, c.group == 'rbac.authorization.k8s.io')
    - name: enveloped
      expression: request.resource.resource == 'resourceenvelopes'
    - name: mayUseAnyAccount
      expression: variables.admin && authorizer.group('').resource('serviceaccounts').namespace(request.namespace).check('impersonate').allowed()
    # An override grants nothing by leaving objects out. The hub agent judges what one does to a ResourcePlacement.
    - name: grants
      expression: |-
        size(variables.rbac) > 0 && (variables.enveloped || variables.versions.exists(o,
          o.spec.policy.overrideRules.exists(r, r.overrideType != 'Delete')
          && !(o.spec.?placement.?scope.orValue('') == 'Namespaced' && variables.mayUseAnyAccount)))
    - name: bound
      expression: "variables.enveloped ? variables.rbac.map(c, c.kind == 'RoleBinding', string(c.binds)) : []"
    {{- include "hub-agent.sortedSet" (dict "name" "roles" "of" "bound" "max" $maxRoles) | nindent 4 }}
  validations:
    - expression: |-
        !variables.grants || !variables.rbac.exists(c, c.kind == 'Role') ||
        authorizer.group('rbac.authorization.k8s.io').resource('roles').namespace(request.namespace).check('escalate').allowed()
      reason: Forbidden
      message: to carry or patch a Role you need the verb "escalate" on roles; create the Role on the hub instead, or limit the override to a ResourcePlacement
    - expression: |-
        variables.enveloped || !variables.grants || !variables.rbac.exists(c, c.kind == 'RoleBinding') || ['roles', 'clusterroles'].all(roles,
          authorizer.group('rbac.authorization.k8s.io').resource(roles).namespace(request.namespace).check('bind').allowed())
      reason: Forbidden
      message: to patch a RoleBinding you need the verb "bind" on all roles and clusterroles; limit the override to a ResourcePlacement instead
    - expression: size(variables.roles) <= {{ $maxRoles }}
      reason: Forbidden
      message: your rights can be checked for at most {{ $maxRoles }} bound roles, counting those before an edit; split the envelope
    {{- $bindable := list }}
    {{- range $tenancy.bindableRoles }}{{ $bindable = append $bindable (print "ClusterRole/" .) }}{{ end }}
    {{- range until $maxRoles }}
    - expression: |-
        size(variables.roles) <= {{ . }} || variables.roles[{{ . }}] in {{ toJson $bindable }} && variables.admin ||
        authorizer.group('rbac.authorization.k8s.io').resource(variables.roles[{{ . }}].startsWith('Role/') ? 'roles' : 'clusterroles')
          .namespace(request.namespace).name(variables.roles[{{ . }}].split('/', 2)[1]).check('bind').allowed()
      reason: Forbidden
      messageExpression: |-
        'to carry a RoleBinding to %s you need the verb "bind" on that role; create the RoleBinding on the hub instead'.format([variables.roles[?{{ . }}].orValue('')])
    {{- end }}
