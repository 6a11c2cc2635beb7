# What the Chainsaw tests take for granted of a cluster with Kyverno.
apiVersion: v1
kind: Namespace
metadata: {name: kyverno}
---
apiVersion: v1
kind: Namespace
metadata: {name: add-on}
---
# Tests expect a scan to find a Deployment that they have not made, as it does in a cluster of kind's.
apiVersion: apps/v1
kind: Deployment
metadata: {name: add-on, namespace: add-on}
spec:
  replicas: 0
  selector: {matchLabels: {app: add-on}}
  template:
    metadata: {labels: {app: add-on}}
    spec: {containers: [{name: app, image: "app:1"}]}
---
# Tests patch it. It filters what usher filters without one.
apiVersion: v1
kind: ConfigMap
metadata: {name: kyverno, namespace: kyverno}
data:
  excludeGroups: system:nodes
  resourceFilters: >-
    [*/*,kube-system,*] [*/*,kube-public,*] [*/*,kube-node-lease,*] [Event,*,*] [Node/*,*,*]
    [APIService/*,*,*] [TokenReview,*,*] [SubjectAccessReview,*,*] [SelfSubjectAccessReview,*,*]
    [Binding,*,*] [Pod/binding,*,*] [ReplicaSet/*,*,*]
---
# Scripts tidy up with `kubectl delete ur`, which fails if the kind is unknown. usher never makes one.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: updaterequests.kyverno.io}
spec:
  group: kyverno.io
  scope: Namespaced
  names: {kind: UpdateRequest, plural: updaterequests, shortNames: [ur]}
  versions:
    - {name: v2, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
---
# The rights that Kyverno's controllers have in its own test runs, beyond those on its own kinds.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: chainsaw:granted
  labels: {chainsaw/granted: "true"}
rules:
  - apiGroups: ["*"]
    resources:
      [clusterrolebindings, clusterroles, configmaps, limitranges, namespaces, networkpolicies, nodes,
       nodes/status, pods, resourcequotas, rolebindings, roles, secrets]
    verbs: [get, list, create, update, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings, clusterroles, rolebindings, roles]
    verbs: [watch]
  - apiGroups: [""]
    resources: [pods/ephemeralcontainers]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io, resource.k8s.io]
    resources: [ingressclasses, ingresses, resourceclaims, resourceclaimtemplates]
    verbs: [create, update, patch, delete]
---
# With those, all that `view` can read, and the roles that a test labels as part of Kyverno.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "chainsaw:all"}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {chainsaw/granted: "true"}
    - matchLabels: {rbac.authorization.k8s.io/aggregate-to-view: "true"}
    - matchLabels: {app.kubernetes.io/instance: kyverno, app.kubernetes.io/part-of: kyverno}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "chainsaw:all"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "chainsaw:all"}
subjects:
  - {kind: ServiceAccount, name: kyverno-background-controller, namespace: kyverno}
---
# A policy asks what Kyverno's other account may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "chainsaw:admission"}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {app.kubernetes.io/instance: kyverno, app.kubernetes.io/component: admission-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "chainsaw:admission"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "chainsaw:admission"}
subjects:
  - {kind: ServiceAccount, name: kyverno-admission-controller, namespace: kyverno}
