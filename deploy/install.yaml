---
# Source: usher/templates/namespace.yaml
apiVersion: v1
kind: Namespace
metadata:
  name: usher
  labels:
    pod-security.kubernetes.io/enforce: restricted

---
# Source: usher/templates/deployment.yaml
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: "usher"
  namespace: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: usher
      app.kubernetes.io/instance: "usher"

---
# Source: usher/templates/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "usher"
  namespace: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
---
# Source: usher/templates/rbac.yaml
# What usher makes at run time is owned by this role, and so goes with it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: ["usher"]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: ["usher"]
    verbs: [list, watch, create, patch, update]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # A shadow's, whose name puts it before all others.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [0-usher]
    verbs: [get, update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: ["usher", kyverno-resource-mutating-webhook-cfg]
    verbs: [get, list, watch]
  # To notice a kind being installed or removed, and for the schemas of custom kinds.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames:
      - clusterpolicies.kyverno.io
      - policies.kyverno.io
      - clustercleanuppolicies.kyverno.io
      - cleanuppolicies.kyverno.io
      - policyexceptions.kyverno.io
      - globalcontextentries.kyverno.io
      - generaterequests.kyverno.io
      - policyviolations.kyverno.io
      - clusterpolicyviolations.kyverno.io
      - validatingpolicies.policies.kyverno.io
      - mutatingpolicies.policies.kyverno.io
      - imagevalidatingpolicies.policies.kyverno.io
      - namespacedvalidatingpolicies.policies.kyverno.io
      - namespacedmutatingpolicies.policies.kyverno.io
      - namespacedimagevalidatingpolicies.policies.kyverno.io
      - generatingpolicies.policies.kyverno.io
      - namespacedgeneratingpolicies.policies.kyverno.io
      - deletingpolicies.policies.kyverno.io
      - namespaceddeletingpolicies.policies.kyverno.io
      - policyexceptions.policies.kyverno.io
      - policyreports.wgpolicyk8s.io
      - clusterpolicyreports.wgpolicyk8s.io
    verbs: [create, patch]
  - apiGroups: [fleet.cattle.io]
    resources: ["policies","gitreporestrictions"]
    verbs: [list, watch]
  - apiGroups: [kyverno.io]
    resources: ["clusterpolicies","policies","clustercleanuppolicies","cleanuppolicies","policyexceptions","globalcontextentries","generaterequests"]
    verbs: [list, watch]
  - apiGroups: [policies.kyverno.io]
    resources: ["validatingpolicies","mutatingpolicies","imagevalidatingpolicies","namespacedvalidatingpolicies","namespacedmutatingpolicies","namespacedimagevalidatingpolicies","generatingpolicies","namespacedgeneratingpolicies","deletingpolicies","namespaceddeletingpolicies","policyexceptions"]
    verbs: [list, watch]
  # To make sure that a policy is gone before anything is deleted with it, and for when it changed.
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies]
    verbs: [get]
  - apiGroups: [policies.kyverno.io]
    resources: [generatingpolicies, namespacedgeneratingpolicies]
    verbs: [get]
  - apiGroups: [kyverno.io]
    resources:
      - clusterpolicies/status
      - policies/status
      - clustercleanuppolicies/status
      - cleanuppolicies/status
    verbs: [patch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - validatingpolicies/status
      - mutatingpolicies/status
      - imagevalidatingpolicies/status
      - namespacedvalidatingpolicies/status
      - namespacedmutatingpolicies/status
      - namespacedimagevalidatingpolicies/status
      - generatingpolicies/status
      - namespacedgeneratingpolicies/status
      - deletingpolicies/status
      - namespaceddeletingpolicies/status
    verbs: [patch]
  # For `roles` and `clusterRoles`.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch]
  # For namespace selectors, parameters, `configMap` entries and Kyverno's own ConfigMap.
  - apiGroups: [""]
    resources: [namespaces, configmaps]
    verbs: [get, list, watch]
  # For the authors of namespaced policies, previews, CEL's `authorizer`, and an `apiCall` that asks
  # what a user may do. A review stores nothing.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [wgpolicyk8s.io]
    resources: ["policyreports","clusterpolicyreports"]
    verbs: [get, list, watch, create, update, delete]
  # What is scanned, and the API server's own policies, which are reported on.
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
  - {"apiGroups":[""],"resources":["configmaps","limitranges","namespaces","persistentvolumeclaims","pods","replicationcontrollers","resourcequotas","serviceaccounts","services"],"verbs":["get","list","watch"]}
  - {"apiGroups":["apps"],"resources":["daemonsets","deployments","replicasets","statefulsets"],"verbs":["get","list","watch"]}
  - {"apiGroups":["batch"],"resources":["cronjobs","jobs"],"verbs":["get","list","watch"]}
  - {"apiGroups":["autoscaling"],"resources":["horizontalpodautoscalers"],"verbs":["get","list","watch"]}
  - {"apiGroups":["networking.k8s.io"],"resources":["ingresses","networkpolicies"],"verbs":["get","list","watch"]}
  - {"apiGroups":["policy"],"resources":["poddisruptionbudgets"],"verbs":["get","list","watch"]}
  - {apiGroups: [fleet.cattle.io], resources: [gitrepos, helmops, bundles], verbs: [get, list]}
---
# Source: usher/templates/rbac.yaml
# Whatever else policies read. To add to it, create a ClusterRole with this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "usher:lookups"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {usher/aggregate-to-lookups: "true"}
    - matchLabels: {usher/lookups-of: "usher"}
    - matchLabels: {rbac.kyverno.io/aggregate-to-admission-controller: "true"}
    - matchLabels: {rbac.kyverno.io/aggregate-to-reports-controller: "true"}
---
# Source: usher/templates/rbac.yaml
# What rules generate or change. To add to it, create a ClusterRole with the first label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "usher:generate"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {usher/aggregate-to-generate: "true"}
    - matchLabels: {usher/generate-of: "usher"}
    - matchLabels: {rbac.kyverno.io/aggregate-to-background-controller: "true"}
---
# Source: usher/templates/rbac.yaml
# Whoever has the role view, edit or admin in a namespace can read its reports.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "usher:view-reports"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [kyverno.io], resources: ["policyviolations","clusterpolicyviolations"], verbs: [get, list, watch]}
  - {apiGroups: [wgpolicyk8s.io], resources: ["policyreports","clusterpolicyreports"], verbs: [get, list, watch]}
---
# Source: usher/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "usher"
subjects:
  - kind: ServiceAccount
    name: "usher"
    namespace: "usher"
---
# Source: usher/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "usher:lookups"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "usher:lookups"
subjects:
  - kind: ServiceAccount
    name: "usher"
    namespace: "usher"
---
# Source: usher/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "usher:generate"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "usher:generate"
subjects:
  - kind: ServiceAccount
    name: "usher"
    namespace: "usher"

---
# Source: usher/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "usher"
  namespace: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
rules:
  # One Lease elects the leader, and each replica has its own.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [kyverno.io]
    resources: [generaterequests]
    verbs: [get, create, patch, delete]
  # To tell a replica that has gone from one that has only lost the API server.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [usher-break-glass]
    verbs: [list, watch]
  # The key without which a GenerateRequest tells no secret.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [usher-generate-key]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [usher-tls]
    verbs: [list, watch, update]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
# Source: usher/templates/rbac.yaml
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "usher"
  namespace: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "usher"
subjects:
  - kind: ServiceAccount
    name: "usher"
    namespace: "usher"
---
# Source: usher/templates/service.yaml
apiVersion: v1
kind: Service
metadata:
  name: "usher"
  namespace: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
spec:
  selector:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
    - {name: admin, port: 8080, targetPort: admin, protocol: TCP}

---
# Source: usher/templates/deployment.yaml
apiVersion: apps/v1
kind: Deployment
metadata:
  name: "usher"
  namespace: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
spec:
  replicas: 2
  # Endpoints learn of a new replica before an old one stops.
  minReadySeconds: 5
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: usher
      app.kubernetes.io/instance: "usher"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: usher
        app.kubernetes.io/instance: "usher"
    spec:
      serviceAccountName: "usher"
      # The variables of a Service called usher would look like flags.
      enableServiceLinks: false
      # The shutdown delay, and the longest request.
      terminationGracePeriodSeconds: 40
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: usher
              app.kubernetes.io/instance: "usher"
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: usher
              app.kubernetes.io/instance: "usher"
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: usher
          image: "registry.invalid/usher:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - serve
            - --register
            - --name=usher
            - --namespace=usher
            - --listen=:8443
            - --admin-listen=:8080
            - --service-port=443
            - --webhook-timeout=10
            - --exclude-namespace=kube-system
            - --watch=fleet,kyverno
            - --max-concurrency=4
            - --generate-rate=50
            - --preview-time=2s
            - --shutdown-delay=5s
            - --log-format=json
            - --log-level=info
            - --install-crds=kyverno.io
            - --install-crds=policies.kyverno.io
            - --install-crds=wgpolicyk8s.io
            - --report=reports,events
            - --report-result=pass,fail,warn,error,skip
            - --scan-interval=1h
            - --max-reports=50000
            - --max-report-mib=256
            - --registry-credential-helper=default,amazon,azure,google,github
            - --image-cache-lifetime=1h
            - --certificate-lifetime=365d
            - --kyverno-config=kyverno/kyverno
          env:
            - name: USHER_POD
              valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}
            # The allocator otherwise keeps freed memory for a second, which adds up in a burst of large requests.
            - {name: MIMALLOC_PURGE_DELAY, value: "100"}
          ports:
            - {name: https, containerPort: 8443, protocol: TCP}
            - {name: admin, containerPort: 8080, protocol: TCP}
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
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
# Source: usher/templates/webhooks.yaml
# usher fills in the webhooks. The object is here so that an uninstall deletes it.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
---
# Source: usher/templates/webhooks.yaml
# usher fills in the webhooks. The object is here so that an uninstall deletes it.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: "usher"
  labels:
    app.kubernetes.io/name: usher
    app.kubernetes.io/instance: "usher"
