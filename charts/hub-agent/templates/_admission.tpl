{{- /*
Opens a policy and binds it; the caller goes on with the items of spec.variables.

Each variable named in "checks" is a list of messages, in which '' means that
nothing is wrong. The first message refuses the request. Checks are variables
of their own because the API server limits the cost of each one.

Status writes never match. Nor does an update that keeps the spec, or one to an
object that is being deleted, so an invalid stored object is never stuck.

Kubernetes 1.34 offers new policies the CEL libraries of 1.33, without flatten()
and distinct(). Hence inner loops pass on only their first message.
*/}}
{{- define "hub-agent.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: flotilla-{{ .name }}
  labels: {{- include "hub-agent.labels" .root | nindent 4 }}
spec:
  policyName: flotilla-{{ .name }}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: flotilla-{{ .name }}
  labels: {{- include "hub-agent.labels" .root | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [{{ .group }}.kubernetes-fleet.io]
        apiVersions: ["*"]
        resources: {{ toJson .resources }}
        operations: [CREATE, UPDATE]
  matchConditions:
    - name: spec-is-new
      expression: oldObject == null || !has(oldObject.metadata.deletionTimestamp) && object.spec != oldObject.spec
  validations:
    {{- range .checks }}
    - expression: variables.{{ . }}.all(m, m == '')
      messageExpression: string(variables.{{ . }}.filter(m, m != '')[?0].orValue('')).replace('\n', ' ')
      message: the {{ . }} check failed on a value that is too long to show; shorten it
    {{- end }}
  variables:
{{- end }}

{{- /* The message for the first fault of the label selector s, or ''. */}}
{{- define "hub-agent.labelSelectorFault" -}}
(
  (s.?matchLabels.orValue({}).map(k, k) + s.?matchExpressions.orValue([]).map(e, e.key))
    .map(k, format.qualifiedName().validate(k).hasValue(),
      'label selector key "%s" is not valid; {{ include "hub-agent.keyForm" . }}'.format([k]))
  + ([dyn(s.?matchLabels.orValue({}).transformList(k, v, v))] + s.?matchExpressions.orValue([]).map(e, e.?values.orValue([])))
    .map(values, values.filter(v, format.labelValue().validate(v).hasValue()))
    .map(bad, size(bad) > 0,
      'label selector value "%s" is not valid; {{ include "hub-agent.valueForm" . }}'.format([bad[0]]))
  + s.?matchExpressions.orValue([]).map(e,
      e.operator in ['In', 'NotIn'] ? (size(e.?values.orValue([])) > 0 ? ''
        : 'label selector operator %s on "%s" needs values; add one, or use Exists or DoesNotExist'.format([e.operator, e.key]))
      : e.operator in ['Exists', 'DoesNotExist'] ? (size(e.?values.orValue([])) == 0 ? ''
        : 'label selector operator %s on "%s" takes no values; remove them, or use In or NotIn'.format([e.operator, e.key]))
      : 'label selector operator "%s" is unknown; use In, NotIn, Exists or DoesNotExist'.format([e.operator]))
).filter(m, m != '')[?0].orValue('')
{{- end }}

{{- define "hub-agent.valueForm" -}}
use at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end
{{- end }}

{{- define "hub-agent.keyForm" -}}
{{ include "hub-agent.valueForm" . }}, after an optional prefix such as example.com/
{{- end }}

{{- /* Only creation is checked, as no update could repair a name. */}}
{{- define "hub-agent.nameFitsLabel" -}}
- name: name
  expression: |-
    [oldObject != null || size(object.metadata.name) <= 63 ? ''
      : 'metadata.name has %d characters, but must fit in a label; use at most 63'.format([size(object.metadata.name)])]
{{- end }}
