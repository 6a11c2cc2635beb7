# The name of the Service and the webhook configurations, and the start of every other name.
# Empty is the name of the release.
name: ""
# No policy governs usher's own namespace, so it should hold nothing else. Empty is the namespace of
# the release, unless that is `default`: then the chart makes the namespace `usher`.
namespace: ""

image:
  # Whoever controls this image gets usher's rights. A released chart has the repository that it was
  # published with. In the sources it is under `.invalid`, which nobody can register.
  repository: registry.invalid/usher
  # Empty is the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2
# Evaluations that run at once in one replica. The memory limit is sized for this.
maxConcurrency: 4
resources:
  requests: {cpu: 100m, memory: 64Mi}
  limits: {memory: 512Mi}
priorityClassName: ""
# For a control plane that cannot reach Pod addresses. Such a Pod does not pass the restricted level.
hostNetwork: false
ports: {webhook: 8443, admin: 8080}
service: {port: 443}
disruptionBudget: {enabled: true, maxUnavailable: 1}
# Empty spreads the replicas over nodes and zones where that is possible.
topologySpreadConstraints: []
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
podLabels: {}
podAnnotations: {}
log: {format: json, level: info}
extraArgs: []
extraEnv: []
# Volumes by name, such as `docker: {secret: {secretName: config}}`. Each is mounted read-only at /extra/NAME.
extraVolumes: {}
# For a workload identity, such as eks.amazonaws.com/role-arn.
serviceAccount: {annotations: {}}

# A dialect that is off has no rights, and its policies in the cluster are not read.
dialects:
  kyverno:
    enabled: true
    # Kyverno's ConfigMap, which need not exist.
    config: kyverno/kyverno
    # The namespaces whose PolicyExceptions count, or "*".
    exceptionNamespaces: []
    # Gives every policy the failure policy Ignore, as Kyverno's forceFailurePolicyIgnore does.
    forceFailurePolicyIgnore: false
  # See docs/guide/migrate-from-gatekeeper.md. usher then gets the right to create and change any CustomResourceDefinition,
  # since each template defines one.
  gatekeeper:
    enabled: false
    # The namespace whose Config counts.
    namespace: gatekeeper-system
    # Those that may get the label admission.gatekeeper.sh/ignore. A name may start or end with *.
    exemptNamespaces: []
    # Fail denies while usher is down, or a constraint or mutator cannot run.
    failurePolicy: Ignore
    # DELETE and CONNECT, if constraints are to see them.
    operations: []
    # For the templates that have both Rego and CEL.
    preferRego: false
  fleet:
    enabled: true
    exemptUsers: []
  # The API server enforces its own admission policies. This runs them in usher too.
  native:
    enabled: false
  hnc:
    enabled: false
    namespace: hnc-system
    # The types that may be made to propagate. usher lists each for conflicts, and denies if it cannot.
    types:
      - {apiGroups: [""], resources: [configmaps, limitranges, resourcequotas, serviceaccounts]}
      - {apiGroups: [networking.k8s.io], resources: [networkpolicies]}
  aperture:
    enabled: false
    namespace: aperture-controller

# usher creates those of these CustomResourceDefinitions that are missing. It changes none that
# something else has installed, and deletes none. Fleet's chart refuses one that it did not make.
crds:
  kyverno.io: true
  policies.kyverno.io: true
  fleet.cattle.io: false
  gatekeeper.sh: true
  wgpolicyk8s.io: true
  # Only if reports.forms has openreports.
  openreports.io: true

# Background scans, and what findings are written as.
reports:
  enabled: true
  # Of reports (PolicyReport), openreports (Report of openreports.io), violations (PolicyViolation) and events.
  forms: [reports, events]
  results: [pass, fail, warn, error, skip]
  scanInterval: 1h
  # Of all reports and violations together.
  maxCount: 50000
  maxMiB: 256
  # What scans and previews may read besides lookups.read, if the dialect kyverno, gatekeeper or native is on.
  # Policies can read it too.
  read:
    - apiGroups: [""]
      resources: [configmaps, limitranges, namespaces, persistentvolumeclaims, pods, replicationcontrollers,
                  resourcequotas, serviceaccounts, services]
    - {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets]}
    - {apiGroups: [batch], resources: [cronjobs, jobs]}
    - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers]}
    - {apiGroups: [networking.k8s.io], resources: [ingresses, networkpolicies]}
    - {apiGroups: [policy], resources: [poddisruptionbudgets]}

lookups:
  # What policies may read besides Namespaces and ConfigMaps, as {apiGroups, resources}. A ClusterRole
  # with the label usher/aggregate-to-lookups: "true" adds to it.
  read: []
  # The URL prefixes that cluster-wide policies may call.
  allowServices: []
  # Those that namespaced policies may call too.
  allowNamespacedServices: []

# For policies that verify images or read their metadata. See docs/guide/images.md.
images:
  # Registries, as HOST or HOST:PORT, that may be at a loopback or link-local address or speak plain HTTP.
  allowRegistries: []
  # A ConfigMap with the key ca.crt, which has more CAs to trust.
  caConfigMap: ""
  # Pull Secrets for all cluster-wide policies, as NAMESPACE/NAME. usher gets the right to read each.
  pullSecrets: []
  # More Secrets that usher may read, for the keys and pull Secrets that policies and Pods name. Each is
  # NAMESPACE/NAME, NAMESPACE/* or */*.
  readSecrets: []
  credentialHelpers: [default, amazon, azure, google, github]
  cacheLifetime: 1h
  # A ConfigMap with the key trusted_root.json, in place of the built-in root of Sigstore's public instance.
  trustedRootConfigMap: ""
  # Or a TUF repository, and a ConfigMap with its root.json unless it is a mirror of Sigstore's.
  tuf: {mirror: "", rootConfigMap: ""}

generate:
  # What rules may generate or change, as {apiGroups, resources}. A ClusterRole with the label
  # usher/aggregate-to-generate: "true" adds to it.
  write: []
  # A fifth as many objects may be deleted.
  writesPerSecond: 50

# For DeletingPolicies, cleanup policies and the label cleanup.kyverno.io/ttl. See docs/reference/cleanup.md.
cleanup:
  # What they may delete, as {apiGroups, resources}. Nothing else is ever deleted for them.
  delete: []
  deletesPerSecond: 10

# Applying a policy warns of what it would do to existing objects. See docs/reference/preview.md.
preview:
  # It lets usher list what reports.read names, also if reports are off.
  enabled: true
  time: 2s

# One JSON line for each verdict, with the whole request. See docs/reference/decision-log.md.
decisionLog:
  # "", stdout or file.
  output: ""
  # For a file: the size at which it rotates, and how many older ones are kept.
  maxMiB: 100
  keep: 4
  # The source of its volume, of which each replica needs its own. Empty is an emptyDir.
  volume: {}

# For running beside Kyverno. See docs/guide/migrate-from-kyverno.md.
takeover:
  # Allow everything, patch nothing and fail open. What usher would have done is logged and counted.
  shadow: false
  # The parts of Kyverno's policies that usher runs.
  validation: true
  # true, false, or standby: only while Kyverno's mutating webhook is not registered.
  mutation: true
  generation: true
  # A label selector for the policies that are left to another engine.
  leavePolicies: ""
  # Take the rights of the ClusterRoles with Kyverno's rbac.kyverno.io/aggregate-to-* labels.
  kyvernoRoles: true

webhook:
  # Registered in place of the Service.
  url: ""
  timeoutSeconds: 10
  # Besides usher's own.
  excludeNamespaces: [kube-system]
  # For both webhook configurations, besides admissions.enforcer/disabled: "true" and what Kyverno's
  # ConfigMap asks for.
  annotations: {}
  # A ConfigMap with the key ca.crt. Only callers with a client certificate from that CA get in.
  clientCAConfigMap: ""

certificates:
  # Of the CA and the pair that usher makes. Both are replaced after half of it.
  lifetime: 365d
  certManager:
    enabled: false
    # Empty is a self-signed Issuer of the chart's.
    issuerRef: {}

monitoring:
  # Without honorLabels, Prometheus renames the namespace of a policy to exported_namespace.
  serviceMonitor: {enabled: false, interval: 30s, honorLabels: true, labels: {}}
  # They select the series by the labels that the ServiceMonitor gives them.
  alerts: {enabled: false, labels: {}}
  dashboard: {enabled: false, labels: {grafana_dashboard: "1"}}
