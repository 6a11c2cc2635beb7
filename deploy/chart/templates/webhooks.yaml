{{- $annotations := dict }}
{{- range $key, $value := .Values.webhook.annotations }}
{{- if include "usher.isForInstaller" $key }}{{ $_ := set $annotations $key $value }}{{ end }}
{{- end }}
{{- range list "Mutating" "Validating" }}
---
# usher fills in the webhooks. The object is here so that an uninstall deletes it.
apiVersion: admissionregistration.k8s.io/v1
kind: {{ . }}WebhookConfiguration
{{ include "usher.metadata" (dict "root" $ "clusterScoped" true) }}
  {{- with $annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
