{{- /* Helm never upgrades what is in crds/, so the CRDs are ordinary templates. */}}
{{- range $path, $_ := .Files.Glob "crd/*.yaml" }}
---
{{ $.Files.Get $path }}
{{- end }}
