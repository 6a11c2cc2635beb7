# Gives each new Deployment in the namespace `billing` two objects.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: companions
spec:
  rules:
    # usher keeps this object as the rule describes it, and deletes it with the Deployment.
    - name: disruption-budget
      match:
        any:
          - resources:
              kinds: [Deployment]
              namespaces: [billing]
      generate:
        synchronize: true
        apiVersion: policy/v1
        kind: PodDisruptionBudget
        name: "{{ request.object.metadata.name }}"
        namespace: billing
        data:
          spec:
            maxUnavailable: 1
            selector: "{{ request.object.spec.selector }}"
    # usher creates this object, and then leaves it alone.
    - name: settings
      match:
        any:
          - resources:
              kinds: [Deployment]
              namespaces: [billing]
      generate:
        synchronize: false
        apiVersion: v1
        kind: ConfigMap
        name: "{{ request.object.metadata.name }}-settings"
        namespace: billing
        data:
          data:
            logLevel: info
