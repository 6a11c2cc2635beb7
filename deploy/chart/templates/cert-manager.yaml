{{- with .Values.certificates.certManager }}
{{- if .enabled }}
{{- $name := include "usher.name" $ }}
{{- $host := printf "%s.%s.svc" $name (include "usher.namespace" $) }}
{{- with $.Values.webhook.url }}{{ $host = (urlParse .).hostname }}{{ end }}
{{- if not .issuerRef }}
apiVersion: cert-manager.io/v1
kind: Issuer
{{ include "usher.metadata" (dict "root" $) }}
spec:
  selfSigned: {}
{{- end }}
---
# usher registers the CA itself, so nothing is to inject it.
apiVersion: cert-manager.io/v1
kind: Certificate
{{ include "usher.metadata" (dict "root" $) }}
spec:
  secretName: {{ $name }}-issued
  commonName: usher
  {{ ternary "ipAddresses" "dnsNames" (regexMatch "^[0-9.]+$|:" $host) }}: [{{ quote $host }}]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  issuerRef: {{ .issuerRef | default (dict "name" $name "kind" "Issuer") | toJson }}
{{- end }}
{{- end }}
