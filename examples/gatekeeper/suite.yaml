apiVersion: test.gatekeeper.sh/v1alpha1
kind: Suite
metadata:
  name: registries
tests:
  - name: own-registry
    template: template.yaml
    constraint: constraint.yaml
    cases:
      - name: from-docker-hub
        object: ../resources/pod-latest.yaml
        assertions:
          - violations: 1
            message: is not from
