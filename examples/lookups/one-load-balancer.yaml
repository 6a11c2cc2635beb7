# A namespace may have one Service of type LoadBalancer.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: one-load-balancer
spec:
  background: false
  rules:
    - name: count
      match:
        any:
          - resources:
              kinds: [Service]
              operations: [CREATE]
      preconditions:
        all:
          - {key: "{{ request.object.spec.type }}", operator: Equals, value: LoadBalancer}
      context:
        - name: existing
          apiCall:
            urlPath: /api/v1/namespaces/{{ request.namespace }}/services
            jmesPath: items[?spec.type == 'LoadBalancer'].metadata.name
      validate:
        failureAction: Enforce
        message: "This namespace already has the load balancer {{ join(', ', existing) }}."
        deny:
          conditions:
            all:
              - {key: "{{ length(existing) }}", operator: GreaterThan, value: 0}
