apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: pod-basics
policies:
  - ../policy.yaml
resources:
  - resources.yaml
results:
  - policy: pod-basics
    rule: default-team
    kind: Pod
    resources: [web]
    patchedResources: patched.yaml
    result: pass
  - policy: pod-basics
    rule: pinned-images
    kind: Pod
    resources: [web]
    result: pass
  - policy: pod-basics
    rule: pinned-images
    kind: Deployment
    resources: [worker]
    result: fail
