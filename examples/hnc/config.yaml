# Denied: Nodes are cluster-scoped, so HNC cannot propagate them.
apiVersion: hnc.x-k8s.io/v1alpha2
kind: HNCConfiguration
metadata:
  name: config
spec:
  resources:
    - {resource: configmaps, mode: Propagate}
    - {resource: nodes, mode: Propagate}
