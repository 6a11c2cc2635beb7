{{- if include "usher.makesNamespace" . }}
apiVersion: v1
kind: Namespace
metadata:
  name: usher
  labels:
    pod-security.kubernetes.io/enforce: {{ ternary "privileged" "restricted" .Values.hostNetwork }}
{{- end }}
