# What governs the namespace `shop`. The last release runs these too.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: team}
spec:
  background: false
  rules:
    - name: stamp
      match: {any: [{resources: {kinds: [ConfigMap], namespaces: [shop]}}]}
      mutate: {patchStrategicMerge: {metadata: {labels: {stamped: "true"}}}}
    - name: require-team
      match: {any: [{resources: {kinds: [ConfigMap], namespaces: [shop], operations: [CREATE]}}]}
      validate:
        failureAction: Enforce
        message: a team is required
        pattern: {metadata: {labels: {team: "?*"}}}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: owner}
spec:
  rules:
    - name: require-owner
      match: {any: [{resources: {kinds: [Pod], namespaces: [shop]}}]}
      validate:
        failureAction: Audit
        message: an owner is required
        pattern: {metadata: {labels: {owner: "?*"}}}
---
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: password}
spec:
  rules:
    - name: password
      match: {any: [{resources: {kinds: [Namespace], names: ["bank*"]}}]}
      generate:
        apiVersion: v1
        kind: ConfigMap
        namespace: "{{request.object.metadata.name}}"
        name: password
        synchronize: true
        data: {data: {password: "{{random('[a-z]{20}')}}"}}
