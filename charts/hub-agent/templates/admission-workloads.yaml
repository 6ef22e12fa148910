{{- if not .Values.enableWorkload }}
{{- $name := "flotilla-no-workloads" }}
{{- $reserved := print "^(kube-|fleet-|" .Release.Namespace "$)" }}
{{- if not (lookup "admissionregistration.k8s.io/v1" "ValidatingAdmissionPolicy" "" $name) }}
{{- range (lookup "v1" "Pod" "" "").items }}
{{- if not (or (regexMatch $reserved .metadata.namespace) (has .status.phase (list "Succeeded" "Failed"))) }}
{{- fail (printf "this cluster runs workloads, such as Pod %s/%s, and the hub would keep their Pods from being replaced: set enableWorkload=true, or use a cluster of its own for the hub" .metadata.namespace .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
# What is put on the hub is meant for the members, and must not run here too.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: ["*"], resources: [pods], operations: [CREATE]}
      - {apiGroups: [apps], apiVersions: ["*"], resources: [replicasets], operations: [CREATE]}
  validations:
    - expression: request.namespace.matches('{{ $reserved }}')
      message: the hub runs no workloads; place a Deployment on the members, or set enableWorkload=true in the hub's chart
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "hub-agent.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
