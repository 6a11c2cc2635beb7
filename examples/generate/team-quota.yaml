# Gives each Namespace with the label `team` a ResourceQuota, and keeps it so.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: team-quota
spec:
  evaluation:
    synchronize: {enabled: true}
  matchConstraints:
    objectSelector:
      matchExpressions: [{key: team, operator: Exists}]
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE, UPDATE]
        resources: [namespaces]
  generate:
    - template:
        interpolate: cel
        value: |
          apiVersion: v1
          kind: ResourceQuota
          metadata:
            name: team-(( object.metadata.labels.team ))
            namespace: (( object.metadata.name ))
          spec:
            hard: {pods: "50"}
