# The account that usher runs as. It can read policies and nothing else.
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
  # To notice a policy kind being installed or removed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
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
