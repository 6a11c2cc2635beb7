# Lets Pods named debug-* in the namespace `tools` use any image tag.
apiVersion: kyverno.io/v2
kind: PolicyException
metadata:
  name: debug-pods
  namespace: policy-exceptions
spec:
  exceptions:
    - policyName: pod-basics
      ruleNames: [pinned-images]
  match:
    any:
      - resources:
          kinds: [Pod]
          namespaces: [tools]
          names: ["debug-*"]
