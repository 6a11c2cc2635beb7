apiVersion: v1
kind: Service
{{ include "usher.metadata" (dict "root" .) }}
spec:
  selector:
    {{- include "usher.selector" . | nindent 4 }}
  ports:
    - {name: https, port: {{ int .Values.service.port }}, targetPort: https, protocol: TCP}
    - {name: admin, port: {{ int .Values.ports.admin }}, targetPort: admin, protocol: TCP}
