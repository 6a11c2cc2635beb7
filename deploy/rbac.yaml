# The account that usher runs as. It reads policies and what they commonly look up. It cannot read
# a Secret, and it can change nothing.
apiVersion: v1
kind: Namespace
metadata:
  name: usher
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: usher
  namespace: usher
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: usher
rules:
  - apiGroups: [fleet.cattle.io]
    resources: [policies, gitreporestrictions]
    verbs: [list, watch]
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, policies, policyexceptions, globalcontextentries]
    verbs: [list, watch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - mutatingpolicies
      - validatingpolicies
      - namespacedmutatingpolicies
      - namespacedvalidatingpolicies
      - policyexceptions
      # Not supported. They are read so that what they forbid does not pass unnoticed.
      - imagevalidatingpolicies
      - namespacedimagevalidatingpolicies
    verbs: [list, watch]
  # Only with --enforce-native-policies.
  - apiGroups: [admissionregistration.k8s.io]
    resources:
      - mutatingadmissionpolicies
      - mutatingadmissionpolicybindings
      - validatingadmissionpolicies
      - validatingadmissionpolicybindings
    verbs: [list, watch]
  # For namespaceSelector, `configMap` entries and Kyverno's own ConfigMap.
  - apiGroups: [""]
    resources: [namespaces, configmaps]
    verbs: [get, list, watch]
  # For `roles` and `clusterRoles`.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, clusterrolebindings]
    verbs: [list, watch]
  # For CEL's `authorizer`, and an `apiCall` that asks what a user may do. A review stores nothing.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # To notice a policy kind being installed or removed, and for the schemas of custom kinds.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: usher
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: usher
subjects:
  - kind: ServiceAccount
    name: usher
    namespace: usher
---
# Whatever else policies read, by `apiCall`, GlobalContextEntry, `paramKind` or CEL's `resource`. It
# starts empty: to add to it, create a ClusterRole with this label.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: usher:lookups
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {usher/aggregate-to-lookups: "true"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: usher:lookups
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: usher:lookups
subjects:
  - kind: ServiceAccount
    name: usher
    namespace: usher
