apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: pods}
spec:
  validationFailureAction: Enforce
  background: false
  rules:
    - name: limits
      match:
        any:
          - resources:
              kinds: [Pod]
              namespaceSelector: {matchExpressions: [{key: env, operator: NotIn, values: [dev]}]}
      exclude: {any: [{clusterRoles: [cluster-admin]}, {resources: {selector: {matchLabels: {skip: "*"}}}}]}
      validate:
        message: "{{ request.object.metadata.name || '' }} needs limits"
        pattern:
          spec:
            =(volumes): [{X(hostPath): "null"}]
            containers: [{(name): "?*", image: "!*:latest", resources: {limits: {memory: "<=2Gi"}}}]
    - name: baseline
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate:
        podSecurity: {level: restricted, version: latest, exclude: [{controlName: Capabilities, images: ["busy*"]}]}
    - name: registries
      match: {any: [{resources: {kinds: [Pod]}}]}
      context: [{name: limits, configMap: {name: limits, namespace: default}}]
      validate:
        foreach:
          - list: images.containers.*
            deny:
              conditions:
                any:
                  - {key: "{{ element.registry }}", operator: AnyNotIn, value: ["*.example", docker.io]}
                  - {key: "{{ elementIndex }}", operator: GreaterThan, value: "{{ limits.data.most }}"}
    - name: defaults
      match: {any: [{resources: {kinds: [Pod]}}]}
      mutate:
        patchStrategicMerge:
          metadata: {labels: {+(owner): "{{ request.userInfo.username || 'nobody' }}"}}
          spec: {containers: [{(image): "*busybox*", imagePullPolicy: Always}]}
---
apiVersion: kyverno.io/v1
kind: Policy
metadata: {name: secrets, namespace: default}
spec:
  rules:
    - name: short
      match: {any: [{resources: {kinds: [Secret]}}]}
      validate:
        failureAction: Enforce
        message: "{{ request.object.data }}"
        anyPattern: [{data: {"*": "????"}}, {type: kubernetes.io/*}]
    - name: marked
      match: {any: [{resources: {kinds: [Secret]}}]}
      mutate:
        patchesJson6902: '[{"op": "add", "path": "/metadata/annotations/seen", "value": "yes"}]'
---
apiVersion: kyverno.io/v2
kind: PolicyException
metadata: {name: debug, namespace: default}
spec:
  exceptions: [{policyName: pods, ruleNames: [limits, autogen-*]}]
  match: {any: [{resources: {kinds: [Pod], names: [debug-*]}}]}
