# Denied by examples/kyverno/policy.yaml for its image tag.
apiVersion: v1
kind: Pod
metadata:
  name: web
  labels:
    team: storefront
spec:
  containers:
    - name: app
      image: nginx:latest
