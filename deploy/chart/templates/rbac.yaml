{{- $name := include "usher.name" . }}
{{- $dialects := .Values.dialects }}
{{- $resources := include "usher.resources" . | fromYaml }}
{{- $findings := include "usher.findings" . | fromYaml }}
{{- $runsGatekeeper := ($dialects.gatekeeper).enabled }}
{{- $runsCel := or $dialects.kyverno.enabled $runsGatekeeper $dialects.native.enabled -}}
apiVersion: v1
kind: ServiceAccount
{{ include "usher.metadata" (dict "root" .) }}
{{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
{{- end }}
---
# What usher makes at run time is owned by this role, and so goes with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "usher.metadata" (dict "root" . "clusterScoped" true) }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ quote $name }}]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [{{ quote $name }}]
    verbs: [list, watch, create, patch, update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # A shadow's, whose name puts it before all others.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [0-{{ $name }}]
    verbs: [get, update{{ if .Values.takeover.shadow }}, list, watch, create, patch{{ end }}]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [{{ quote $name }}{{ if $dialects.kyverno.enabled }}, kyverno-resource-mutating-webhook-cfg{{ end }}]
    verbs: [get, list, watch]
  # To notice a kind being installed or removed, and for the schemas of custom kinds.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  {{- if $runsGatekeeper }}
  {{- $groups := list }}
  {{- range list "config" "constraints" "expansion" "externaldata" "mutations" "syncset" "templates" }}
  {{- $groups = append $groups (print . ".gatekeeper.sh") }}
  {{- end }}
  - {apiGroups: {{ toJson $groups }}, resources: ["*"], verbs: [get, list, watch]}
  {{- if not .Values.takeover.shadow }}
  - {apiGroups: {{ toJson $groups }}, resources: ["*/status"], verbs: [patch]}
  # Each template defines a kind, and RBAC cannot confine a right to the definitions of one group.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [create, patch]}
  {{- end }}
  {{- if not .Values.reports.enabled }}
  # For the audit and the inventory.
  {{- range .Values.reports.read }}
  - {{ merge (dict "verbs" (list "list" "watch")) . | toJson }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if without (include "usher.crdGroups" . | fromJsonArray) "gatekeeper.sh" }}
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      {{- range $group := include "usher.crdGroups" . | fromJsonArray }}
      {{- range concat (get $resources $group | default list) (get $findings $group | default list) }}
      - {{ . }}.{{ $group }}
      {{- end }}
      {{- end }}
    verbs: [create, patch]
  {{- end }}
  {{- if $dialects.fleet.enabled }}
  - apiGroups: [fleet.cattle.io]
    resources: {{ get $resources "fleet.cattle.io" | toJson }}
    verbs: [list, watch]
  {{- end }}
  {{- if $dialects.kyverno.enabled }}
  {{- range list "kyverno.io" "policies.kyverno.io" }}
  - apiGroups: [{{ . }}]
    resources: {{ get $resources . | toJson }}
    verbs: [list, watch]
  {{- end }}
  # To make sure that a policy is gone before anything is deleted with it, and for when it changed.
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies]
    verbs: [get]
  - apiGroups: [policies.kyverno.io]
    resources: [generatingpolicies, namespacedgeneratingpolicies]
    verbs: [get]
  {{- range $group := list "kyverno.io" "policies.kyverno.io" }}
  - apiGroups: [{{ $group }}]
    resources:
      {{- range get $resources $group }}
      {{- if hasSuffix "policies" . }}
      - {{ . }}/status
      {{- end }}
      {{- end }}
    verbs: [patch]
  {{- end }}
  # For `roles` and `clusterRoles`.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch]
  {{- end }}
  {{- if $dialects.native.enabled }}
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
  {{- end }}
  {{- if $runsCel }}
  # For namespace selectors, parameters, `configMap` entries and Kyverno's own ConfigMap.
  - apiGroups: [""]
    resources: [namespaces, configmaps]
    verbs: [get, list, watch]
  {{- end }}
  {{- if or $runsCel $dialects.fleet.enabled .Values.preview.enabled }}
  # For the authors of namespaced policies, previews, CEL's `authorizer`, and an `apiCall` that asks
  # what a user may do. A review stores nothing.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
  {{- if .Values.reports.enabled }}
  {{- range $form, $group := dict "reports" "wgpolicyk8s.io" "openreports" "openreports.io" "violations" "kyverno.io" }}
  {{- if has $form $.Values.reports.forms }}
  - apiGroups: [{{ $group }}]
    resources: {{ get $findings $group | toJson }}
    verbs: [get, list, watch, create, update, delete]
  {{- end }}
  {{- end }}
  # What is scanned, and the API server's own policies, which are reported on.
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
  {{- range ternary .Values.reports.read list $runsCel }}
  - {{ merge (dict "verbs" (list "get" "list" "watch")) . | toJson }}
  {{- end }}
  {{- if $dialects.fleet.enabled }}
  - {apiGroups: [fleet.cattle.io], resources: [gitrepos, helmops, bundles], verbs: [get, list]}
  {{- end }}
  {{- if $dialects.hnc.enabled }}
  - {apiGroups: [hnc.x-k8s.io], resources: [hncconfigurations, hierarchyconfigurations], verbs: [get, list]}
  {{- end }}
  {{- if $dialects.aperture.enabled }}
  - {apiGroups: [fluxninja.com], resources: [policies], verbs: [get, list]}
  {{- end }}
  {{- else if .Values.preview.enabled }}
  # What a policy is tried on when it is applied.
  {{- range ternary .Values.reports.read list $runsCel }}
  - {{ merge (dict "verbs" (list "list")) . | toJson }}
  {{- end }}
  {{- if $dialects.fleet.enabled }}
  - {apiGroups: [fleet.cattle.io], resources: [gitrepos, helmops, bundles], verbs: [list]}
  {{- end }}
  {{- end }}
  {{- if $dialects.hnc.enabled }}
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [hnc.x-k8s.io]
    resources: [hierarchyconfigurations]
    verbs: [list, watch]
  {{- range $dialects.hnc.types }}
  - {{ merge (dict "verbs" (list "list")) . | toJson }}
  {{- end }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "usher.metadata" (dict "root" .) }}
rules:
  # One Lease elects the leader, and each replica has its own.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  {{- if $dialects.kyverno.enabled }}
  - apiGroups: [kyverno.io]
    resources: [generaterequests]
    verbs: [get, create, patch, delete]
  {{- end }}
  # To tell a replica that has gone from one that has only lost the API server.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ $name }}-break-glass]
    verbs: [list, watch]
  # The key without which a GenerateRequest tells no secret.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-generate-key]
    verbs: [list, watch, create, patch]
  {{- if not .Values.certificates.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $name }}-tls]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  {{- end }}
{{- $bindings := list (list "Role" "") (list "ClusterRole" "") }}
{{- if or $runsCel .Values.lookups.read }}
{{- $bindings = append $bindings (list "ClusterRole" ":lookups") }}
---
# Whatever else policies read. To add to it, create a ClusterRole with this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "usher.metadata" (dict "root" . "suffix" ":lookups" "clusterScoped" true) }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {usher/aggregate-to-lookups: "true"}
    - matchLabels: {usher/lookups-of: {{ quote $name }}}
    {{- if and $dialects.kyverno.enabled .Values.takeover.kyvernoRoles }}
    - matchLabels: {rbac.kyverno.io/aggregate-to-admission-controller: "true"}
    - matchLabels: {rbac.kyverno.io/aggregate-to-reports-controller: "true"}
    {{- end }}
{{- with .Values.lookups.read }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "usher.metadata" (dict "root" $ "suffix" ":lookups:values" "clusterScoped" true "labels" (dict "usher/lookups-of" $name)) }}
rules:
  {{- range . }}
  - {{ merge (dict "verbs" (list "get" "list" "watch")) . | toJson }}
  {{- end }}
{{- end }}
{{- end }}
{{- if $dialects.kyverno.enabled }}
{{- $bindings = append $bindings (list "ClusterRole" ":generate") }}
---
# What rules generate or change. To add to it, create a ClusterRole with the first label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "usher.metadata" (dict "root" . "suffix" ":generate" "clusterScoped" true) }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {usher/aggregate-to-generate: "true"}
    - matchLabels: {usher/generate-of: {{ quote $name }}}
    {{- if .Values.takeover.kyvernoRoles }}
    - matchLabels: {rbac.kyverno.io/aggregate-to-background-controller: "true"}
    {{- end }}
{{- with .Values.generate.write }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "usher.metadata" (dict "root" $ "suffix" ":generate:values" "clusterScoped" true "labels" (dict "usher/generate-of" $name)) }}
rules:
  {{- range . }}
  - {{ merge (dict "verbs" (list "get" "list" "watch" "create" "update" "patch" "delete")) . | toJson }}
  {{- end }}
{{- end }}
{{- end }}
{{- if and $dialects.kyverno.enabled (.Values.cleanup).delete }}
{{- $bindings = append $bindings (list "ClusterRole" ":cleanup") }}
---
# What policies and the TTL label may delete.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "usher.metadata" (dict "root" . "suffix" ":cleanup" "clusterScoped" true) }}
rules:
  {{- range .Values.cleanup.delete }}
  - {{ merge (dict "verbs" (ternary (list "list" "watch") (list "list" "watch" "delete") $.Values.takeover.shadow)) . | toJson }}
  {{- end }}
{{- end }}
{{- if .Values.reports.enabled }}
---
# Whoever has the role view, edit or admin in a namespace can read its reports.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
{{ include "usher.metadata" (dict "root" . "suffix" ":view-reports" "clusterScoped" true "labels" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) }}
rules:
  {{- range $group, $kinds := $findings }}
  {{- if or $dialects.kyverno.enabled (ne $group "kyverno.io") (has "violations" $.Values.reports.forms) }}
  - {apiGroups: [{{ $group }}], resources: {{ toJson $kinds }}, verbs: [get, list, watch]}
  {{- end }}
  {{- end }}
{{- end }}
{{- range $bindings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first . }}Binding
{{ include "usher.metadata" (dict "root" $ "suffix" (last .) "clusterScoped" (ne (first .) "Role")) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ first . }}
  name: {{ print $name (last .) | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $name }}
    namespace: {{ include "usher.namespace" $ | quote }}
{{- end }}
