{{- /* The right to get the Secrets that images.pullSecrets and images.readSecrets name. */}}
{{- $byNamespace := dict }}
{{- range concat .Values.images.pullSecrets .Values.images.readSecrets }}
{{- $_ := set $byNamespace (dir .) (append (get $byNamespace (dir .) | default list) (base .)) }}
{{- end }}
{{- range $namespace, $names := $byNamespace }}
{{- $isEverywhere := eq $namespace "*" }}
{{- $kind := ternary "ClusterRole" "Role" $isEverywhere }}
{{- $metadata := include "usher.metadata" (dict "root" $ "suffix" ":image-secrets" "clusterScoped" true) }}
{{- if not $isEverywhere }}{{ $metadata = printf "%s\n  namespace: %q" $metadata $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ $metadata }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
    {{- if not (has "*" $names) }}
    resourceNames: {{ uniq $names | toJson }}
    {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ print (include "usher.name" $) ":image-secrets" | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "usher.name" $ | quote }}
    namespace: {{ include "usher.namespace" $ | quote }}
{{- end }}
