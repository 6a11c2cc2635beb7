# Defines the kind AllowedRegistries, whose constraints say where images may come from.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: allowedregistries
spec:
  crd:
    spec:
      names:
        kind: AllowedRegistries
      validation:
        openAPIV3Schema:
          type: object
          properties:
            prefixes:
              type: array
              items: {type: string}
  targets:
    - target: admission.k8s.gatekeeper.sh
      code:
        - engine: Rego
          source:
            version: v1
            rego: |
              package allowedregistries

              violation contains {"msg": msg} if {
                some container in input.review.object.spec.containers
                not strings.any_prefix_match(container.image, input.parameters.prefixes)
                msg := sprintf("%v is not from %v", [container.image, input.parameters.prefixes])
              }
