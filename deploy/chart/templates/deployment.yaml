{{- $image := .Values.image }}
{{- $volumes := dict }}
{{- if .Values.certificates.certManager.enabled }}
{{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" (print (include "usher.name" .) "-issued"))) }}
{{- end }}
{{- if eq .Values.decisionLog.output "file" }}
{{- $_ := set $volumes "decisions" (.Values.decisionLog.volume | default (dict "emptyDir" dict)) }}
{{- end }}
{{- $configMaps := dict
  "client-ca" .Values.webhook.clientCAConfigMap
  "registry-ca" .Values.images.caConfigMap
  "trusted-root" .Values.images.trustedRootConfigMap
  "tuf-root" .Values.images.tuf.rootConfigMap }}
{{- range $name, $configMap := $configMaps }}
{{- with $configMap }}{{ $_ := set $volumes $name (dict "configMap" (dict "name" .)) }}{{ end }}
{{- end }}
{{- range $name, $source := .Values.extraVolumes }}
{{- $_ := set $volumes (print "extra-" $name) $source }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
{{ include "usher.metadata" (dict "root" .) }}
spec:
  replicas: {{ int .Values.replicas }}
  # Endpoints learn of a new replica before an old one stops.
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # A third replica would need a third node, since it takes the node's ports.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels:
      {{- include "usher.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "usher.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "usher.name" . | quote }}
      # The variables of a Service called usher would look like flags.
      enableServiceLinks: false
      # The shutdown delay, and the longest request.
      terminationGracePeriodSeconds: 40
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- range $key, $value := pick .Values "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- with $image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "usher.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- /* OpenShift gives each Pod a group of its namespace, and refuses any other. */}}
        {{- if and $volumes.decisions (not (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
      containers:
        - name: usher
          image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}"
          imagePullPolicy: {{ $image.pullPolicy }}
          args:
            {{- include "usher.args" . | nindent 12 }}
          env:
            - name: USHER_POD
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            {{- if not (contains "\"name\":\"MIMALLOC_PURGE_DELAY\"" (toJson .Values.extraEnv)) }}
            # The allocator otherwise keeps freed memory for a second, which adds up in a burst of large requests.
            - {name: MIMALLOC_PURGE_DELAY, value: "100"}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: https, containerPort: {{ int .Values.ports.webhook }}, protocol: TCP}
            - {name: admin, containerPort: {{ int .Values.ports.admin }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- with $volumes }}
          volumeMounts:
            {{- range $name, $_ := . }}
            - {name: {{ $name }}, mountPath: /{{ regexReplaceAll "^extra-" $name "extra/" }}, readOnly: {{ ne $name "decisions" }}}
            {{- end }}
      volumes:
        {{- range $name, $source := . }}
        - {{ merge (dict "name" $name) $source | toJson }}
        {{- end }}
      {{- end }}
{{- if .Values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "usher.metadata" (dict "root" .) }}
spec:
  maxUnavailable: {{ .Values.disruptionBudget.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "usher.selector" . | nindent 6 }}
{{- end }}
