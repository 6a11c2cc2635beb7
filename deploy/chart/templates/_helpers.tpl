{{- define "usher.name" -}}
{{ .Values.name | default .Release.Name }}
{{- end }}

{{/* No policy governs usher's namespace, so that is `default` only if the values say so. */}}
{{- define "usher.makesNamespace" -}}
{{ if and (not .Values.namespace) (eq .Release.Namespace "default") }}true{{ end }}
{{- end }}

{{- define "usher.namespace" -}}
{{ if include "usher.makesNamespace" . }}usher{{ else }}{{ .Values.namespace | default .Release.Namespace }}{{ end }}
{{- end }}

{{- define "usher.selector" -}}
app.kubernetes.io/name: usher
app.kubernetes.io/instance: {{ include "usher.name" . | quote }}
{{- end }}

{{/* The metadata of an object. It takes `root`, and optionally `suffix`, `labels` and `clusterScoped`. */}}
{{- define "usher.metadata" -}}
metadata:
  name: {{ print (include "usher.name" .root) (.suffix | default "") | quote }}
  {{- if not .clusterScoped }}
  namespace: {{ include "usher.namespace" .root | quote }}
  {{- end }}
  labels:
    {{- include "usher.selector" .root | nindent 4 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* The groups whose CustomResourceDefinitions usher installs, as a JSON list. */}}
{{- define "usher.crdGroups" -}}
{{- $groups := list }}
{{- range $group, $wanted := .Values.crds }}
{{- $dialect := ternary $.Values.dialects.fleet $.Values.dialects.kyverno (eq $group "fleet.cattle.io") }}
{{- $feature := ternary $.Values.reports $dialect (eq $group "wgpolicyk8s.io") }}
{{- if eq $group "openreports.io" }}{{ $feature = dict "enabled" (and $.Values.reports.enabled (has "openreports" $.Values.reports.forms)) }}{{ end }}
{{- if eq $group "gatekeeper.sh" }}{{ $feature = $.Values.dialects.gatekeeper | default dict }}{{ end }}
{{- if and $wanted $feature.enabled }}{{ $groups = append $groups $group }}{{ end }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/* The resources that usher has definitions for, by group. */}}
{{- define "usher.resources" -}}
fleet.cattle.io: [policies, gitreporestrictions]
kyverno.io:
  - clusterpolicies
  - policies
  - clustercleanuppolicies
  - cleanuppolicies
  - policyexceptions
  - globalcontextentries
  - generaterequests
policies.kyverno.io:
  - validatingpolicies
  - mutatingpolicies
  - imagevalidatingpolicies
  - namespacedvalidatingpolicies
  - namespacedmutatingpolicies
  - namespacedimagevalidatingpolicies
  - generatingpolicies
  - namespacedgeneratingpolicies
  - deletingpolicies
  - namespaceddeletingpolicies
  - policyexceptions
{{- end }}

{{/* The same for the kinds in which findings are stored. */}}
{{- define "usher.findings" -}}
kyverno.io: [policyviolations, clusterpolicyviolations]
wgpolicyk8s.io: [policyreports, clusterpolicyreports]
{{- if has "openreports" .Values.reports.forms }}
openreports.io: [reports, clusterreports]
{{- end }}
{{- end }}

{{/*
Whether Helm, Argo CD or Flux reads the annotation with this key from the manifest. The chart writes those on the
webhook configurations, and usher all others: a field that both write would fail a server-side apply.
*/}}
{{- define "usher.isForInstaller" -}}
{{ if regexMatch "(^|\\.)(helm\\.sh|argoproj\\.io|fluxcd\\.io)/" . }}true{{ end }}
{{- end }}

{{/* The arguments of the container, one to a line. */}}
{{- define "usher.args" -}}
{{- $dialects := .Values.dialects }}
{{- $watched := list }}
{{- if $dialects.fleet.enabled }}{{ $watched = append $watched "fleet" }}{{ end }}
{{- if ($dialects.gatekeeper).enabled }}{{ $watched = append $watched "gatekeeper" }}{{ end }}
{{- if $dialects.kyverno.enabled }}{{ $watched = append $watched "kyverno" }}{{ end }}
{{- $args := list "serve" "--register"
  (print "--name=" (include "usher.name" .))
  (print "--namespace=" (include "usher.namespace" .))
  (print "--listen=:" (int .Values.ports.webhook))
  (print "--admin-listen=:" (int .Values.ports.admin))
  (print "--service-port=" (int .Values.service.port))
  (print "--webhook-timeout=" (int .Values.webhook.timeoutSeconds))
  (print "--exclude-namespace=" (join "," .Values.webhook.excludeNamespaces))
  (print "--watch=" (join "," $watched))
  (print "--max-concurrency=" (int .Values.maxConcurrency))
  (print "--generate-rate=" (int .Values.generate.writesPerSecond))
  (print "--preview-time=" (ternary .Values.preview.time "0s" .Values.preview.enabled))
  "--shutdown-delay=5s"
  (print "--log-format=" .Values.log.format)
  (print "--log-level=" .Values.log.level) }}
{{- $lists := dict
  "install-crds" (include "usher.crdGroups" . | fromJsonArray)
  "allow-service" .Values.lookups.allowServices
  "allow-namespaced-service" .Values.lookups.allowNamespacedServices
  "allow-registry" .Values.images.allowRegistries
  "image-pull-secret" .Values.images.pullSecrets
  "exception-namespace" $dialects.kyverno.exceptionNamespaces
  "fleet-exempt-user" $dialects.fleet.exemptUsers }}
{{- range $flag, $values := $lists }}
{{- range $values }}{{ $args = append $args (printf "--%s=%s" $flag .) }}{{ end }}
{{- end }}
{{- with .Values.reports }}
{{- $args = append $args (print "--report=" (ternary (join "," .forms) "" .enabled)) }}
{{- if .enabled }}
{{- $args = concat $args (list
  (print "--report-result=" (join "," .results))
  (print "--scan-interval=" .scanInterval)
  (print "--max-reports=" (int .maxCount))
  (print "--max-report-mib=" (int .maxMiB))) }}
{{- end }}
{{- end }}
{{- if and $dialects.kyverno.enabled (.Values.cleanup).delete }}
{{- range $rule := .Values.cleanup.delete }}
{{- range $group := $rule.apiGroups }}
{{- range $rule.resources }}{{ $args = append $args (printf "--cleanup=%s.%s" . $group) }}{{ end }}
{{- end }}
{{- end }}
{{- $args = append $args (print "--cleanup-rate=" (int (.Values.cleanup.deletesPerSecond | default 10))) }}
{{- end }}
{{- if $dialects.kyverno.forceFailurePolicyIgnore }}{{ $args = append $args "--force-failure-policy-ignore" }}{{ end }}
{{- with .Values.images }}
{{- $args = concat $args (list
  (print "--registry-credential-helper=" (join "," .credentialHelpers))
  (print "--image-cache-lifetime=" .cacheLifetime)) }}
{{- if .caConfigMap }}{{ $args = append $args "--registry-ca-file=/registry-ca/ca.crt" }}{{ end }}
{{- if .trustedRootConfigMap }}{{ $args = append $args "--trusted-root=/trusted-root/trusted_root.json" }}{{ end }}
{{- with .tuf.mirror }}{{ $args = append $args (print "--tuf-mirror=" .) }}{{ end }}
{{- if .tuf.rootConfigMap }}{{ $args = append $args "--tuf-root=/tuf-root/root.json" }}{{ end }}
{{- end }}
{{- with .Values.decisionLog }}
{{- if eq .output "stdout" }}{{ $args = append $args "--decision-log=-" }}{{ end }}
{{- if eq .output "file" }}
{{- $args = concat $args (list
  "--decision-log=/decisions/decisions.jsonl"
  (print "--decision-log-mib=" (int .maxMiB))
  (print "--decision-log-keep=" (int .keep))) }}
{{- end }}
{{- end }}
{{- range $key, $value := .Values.webhook.annotations }}
{{- if not (include "usher.isForInstaller" $key) }}
{{- $args = append $args (printf "--webhook-annotation=%s=%s" $key $value) }}
{{- end }}
{{- end }}
{{- if .Values.takeover.shadow }}{{ $args = append $args "--shadow" }}{{ end }}
{{- range $stage := list "validation" "mutation" "generation" }}
{{- $word := get $.Values.takeover $stage | toString | replace "false" "off" }}
{{- if ne $word "true" }}{{ $args = append $args (printf "--%s=%s" $stage $word) }}{{ end }}
{{- end }}
{{- with .Values.takeover.leavePolicies }}{{ $args = append $args (print "--leave-policies=" .) }}{{ end }}
{{- with .Values.webhook.url }}{{ $args = append $args (print "--webhook-url=" .) }}{{ end }}
{{- if .Values.webhook.clientCAConfigMap }}{{ $args = append $args "--client-ca=/client-ca/ca.crt" }}{{ end }}
{{- if .Values.certificates.certManager.enabled }}
{{- $args = concat $args (list "--tls-cert=/tls/tls.crt" "--tls-key=/tls/tls.key") }}
{{- else }}
{{- $args = append $args (print "--certificate-lifetime=" .Values.certificates.lifetime) }}
{{- end }}
{{- if $dialects.kyverno.enabled }}{{ $args = append $args (print "--kyverno-config=" $dialects.kyverno.config) }}{{ end }}
{{- if ($dialects.gatekeeper).enabled }}
{{- with $dialects.gatekeeper }}
{{- with .namespace }}{{ $args = append $args (print "--gatekeeper-namespace=" .) }}{{ end }}
{{- with .failurePolicy }}{{ $args = append $args (print "--gatekeeper-failure-policy=" .) }}{{ end }}
{{- range .exemptNamespaces }}{{ $args = append $args (print "--gatekeeper-exempt-namespace=" .) }}{{ end }}
{{- range .operations }}{{ $args = append $args (print "--gatekeeper-operation=" .) }}{{ end }}
{{- if .preferRego }}{{ $args = append $args "--gatekeeper-prefer-rego" }}{{ end }}
{{- end }}
{{- end }}
{{- if $dialects.native.enabled }}{{ $args = append $args "--enforce-native-policies" }}{{ end }}
{{- if $dialects.hnc.enabled }}{{ $args = append $args (print "--hnc-namespace=" $dialects.hnc.namespace) }}{{ end }}
{{- if $dialects.aperture.enabled }}{{ $args = append $args (print "--aperture-namespace=" $dialects.aperture.namespace) }}{{ end }}
{{- concat $args .Values.extraArgs | toYaml }}
{{- end }}
