apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: images}
spec:
  validationActions: [Warn]
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}]
  variables: [{name: all, expression: "object.spec.containers + object.spec.?initContainers.orValue([])"}]
  validations:
    - expression: variables.all.all(c, image(c.image).registry().matches('\\.example$'))
      messageExpression: "'one of %d images is foreign'.format([size(variables.all)])"
---
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata: {name: checked}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}]
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: "Object{metadata: Object.metadata{labels: {'checked': 'yes'}}}"
