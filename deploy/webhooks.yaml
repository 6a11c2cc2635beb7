# Sends every write to the Service `usher` in the namespace `usher`. Before applying this, set each
# `clientConfig.caBundle` to the base64 of the CA that signed usher's certificate.
#
# A Kyverno rule can match any resource and subresource, so all are sent. Each phase has a webhook
# for the policies that fail closed and one for those that do not.
#
# So that an outage locks nobody out, usher is never asked about these, and no policy governs them:
#   - its own namespace and kube-system;
#   - Leases, and the reviews by which components check tokens and rights;
#   - the API server's own writes, and a Node joining or reporting, without which usher has nowhere
#     to run;
#   - an update that only removes finalizers. The condition ignores `status` in an update of the
#     main resource, which cannot change it;
#   - the deletion of a policy.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: usher
webhooks:
  - name: mutate.usher.usher.svc
    clientConfig:
      service: {name: usher, namespace: usher, port: 443, path: /mutate/fail}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules: &everything
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: [CREATE, UPDATE]
    namespaceSelector: &namespaces
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [usher, kube-system]}
    matchConditions: &conditions
      - name: no-lease-or-review
        expression: >-
          !(request.resource.group == 'coordination.k8s.io' && request.resource.resource == 'leases'
            || request.resource.group in ['authentication.k8s.io', 'authorization.k8s.io'])
      - name: not-the-cluster-starting
        expression: >-
          !(request.userInfo.?username.orValue('') == 'system:apiserver'
            || request.resource.resource in ['nodes', 'csinodes', 'certificatesigningrequests']
               && request.resource.group in ['', 'storage.k8s.io', 'certificates.k8s.io']
               && request.userInfo.?groups.orValue([]).exists(g, g in
                    ['system:nodes', 'system:bootstrappers', 'system:serviceaccounts:kube-system']))
      - name: more-than-removing-finalizers
        expression: >-
          !(request.operation == 'UPDATE'
            && oldObject.?metadata.?finalizers.orValue([]).exists(f,
                 !(f in object.metadata.?finalizers.orValue([])))
            && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.finalizers)
            && [object, oldObject].all(side,
                 side.all(k, k == 'metadata' || k == 'status' && !has(request.subResource)
                      || object[?k] == oldObject[?k])
                 && side.metadata.all(k,
                      k in ['finalizers', 'generation', 'managedFields', 'resourceVersion']
                      || object.metadata[?k] == oldObject.metadata[?k])))
      - name: more-than-finalizing-a-namespace
        expression: >-
          !(request.resource.group == '' && request.resource.resource == 'namespaces'
            && request.?subResource.orValue('') == 'finalize'
            && ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(k,
                 object.metadata[?k] == oldObject.metadata[?k]))
  - name: mutate-ignore.usher.usher.svc
    clientConfig:
      service: {name: usher, namespace: usher, port: 443, path: /mutate/ignore}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 10
    reinvocationPolicy: IfNeeded
    rules: *everything
    namespaceSelector: *namespaces
    matchConditions: *conditions
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: usher
webhooks:
  - name: validate.usher.usher.svc
    clientConfig:
      service: {name: usher, namespace: usher, port: 443, path: /validate/fail}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    rules: &everything
      - apiGroups: ["*"]
        apiVersions: ["*"]
        resources: ["*/*"]
        operations: [CREATE, UPDATE, DELETE, CONNECT]
    namespaceSelector: &namespaces
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [usher, kube-system]}
    matchConditions: &conditions
      - name: no-lease-or-review
        expression: >-
          !(request.resource.group == 'coordination.k8s.io' && request.resource.resource == 'leases'
            || request.resource.group in ['authentication.k8s.io', 'authorization.k8s.io'])
      - name: not-the-cluster-starting
        expression: >-
          !(request.userInfo.?username.orValue('') == 'system:apiserver'
            || request.resource.resource in ['nodes', 'csinodes', 'certificatesigningrequests']
               && request.resource.group in ['', 'storage.k8s.io', 'certificates.k8s.io']
               && request.userInfo.?groups.orValue([]).exists(g, g in
                    ['system:nodes', 'system:bootstrappers', 'system:serviceaccounts:kube-system']))
      - name: more-than-removing-finalizers
        expression: >-
          !(request.operation == 'UPDATE'
            && oldObject.?metadata.?finalizers.orValue([]).exists(f,
                 !(f in object.metadata.?finalizers.orValue([])))
            && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.finalizers)
            && [object, oldObject].all(side,
                 side.all(k, k == 'metadata' || k == 'status' && !has(request.subResource)
                      || object[?k] == oldObject[?k])
                 && side.metadata.all(k,
                      k in ['finalizers', 'generation', 'managedFields', 'resourceVersion']
                      || object.metadata[?k] == oldObject.metadata[?k])))
      - name: more-than-finalizing-a-namespace
        expression: >-
          !(request.resource.group == '' && request.resource.resource == 'namespaces'
            && request.?subResource.orValue('') == 'finalize'
            && ['labels', 'annotations', 'finalizers', 'ownerReferences'].all(k,
                 object.metadata[?k] == oldObject.metadata[?k]))
      - name: no-deletion-of-a-policy-or-in-fleet
        expression: >-
          !(request.operation == 'DELETE'
            && request.resource.group in ['fleet.cattle.io', 'kyverno.io', 'policies.kyverno.io'])
  - name: validate-ignore.usher.usher.svc
    clientConfig:
      service: {name: usher, namespace: usher, port: 443, path: /validate/ignore}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 10
    rules: *everything
    namespaceSelector: *namespaces
    matchConditions: *conditions
  # Fleet's policies never deny a deletion, so an outage must not. A Kyverno rule still may.
  - name: validate-fleet-deletions.usher.usher.svc
    clientConfig:
      service: {name: usher, namespace: usher, port: 443, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Ignore
    timeoutSeconds: 10
    rules:
      - apiGroups: [fleet.cattle.io]
        apiVersions: ["*"]
        resources: ["*"]
        operations: [DELETE]
    namespaceSelector: *namespaces
    matchConditions:
      - name: no-policy
        expression: "!(request.resource.resource in ['policies', 'gitreporestrictions'])"
