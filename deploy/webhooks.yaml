# Sends Fleet's objects to the Service `usher` in the namespace `usher`. Before applying this, set
# each `clientConfig.caBundle` to the base64 of the CA that signed usher's certificate.
#
# Both webhooks fail closed. So that an outage locks nobody out, usher is never asked about:
#   - its own namespace (the namespaceSelector), where policies therefore have no effect;
#   - an update that only removes finalizers (the matchCondition, the same in both webhooks);
#   - a deletion, that of a policy included (the operations).
# The matchCondition ignores `status`, which an update of the main resource cannot change.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: usher
webhooks:
  - name: mutate.usher.usher.svc
    clientConfig:
      service: {name: usher, namespace: usher, port: 443, path: /mutate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - apiGroups: [fleet.cattle.io]
        apiVersions: [v1alpha1]
        resources: [gitrepos, helmops, bundles]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [usher]}
    matchConditions:
      - name: more-than-removing-finalizers
        expression: >-
          !(request.operation == 'UPDATE'
            && oldObject.metadata.?finalizers.orValue([]).exists(f,
                 !(f in object.metadata.?finalizers.orValue([])))
            && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.finalizers)
            && [object, oldObject].all(side,
                 side.all(k, k in ['metadata', 'status'] || object[?k] == oldObject[?k])
                 && side.metadata.all(k,
                      k in ['finalizers', 'generation', 'managedFields', 'resourceVersion']
                      || object.metadata[?k] == oldObject.metadata[?k])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: usher
webhooks:
  - name: validate.usher.usher.svc
    clientConfig:
      service: {name: usher, namespace: usher, port: 443, path: /validate}
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    timeoutSeconds: 10
    rules:
      - apiGroups: [fleet.cattle.io]
        apiVersions: [v1alpha1]
        resources: [gitrepos, helmops, bundles, policies, gitreporestrictions]
        operations: [CREATE, UPDATE]
        scope: Namespaced
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [usher]}
    matchConditions:
      - name: more-than-removing-finalizers
        expression: >-
          !(request.operation == 'UPDATE'
            && oldObject.metadata.?finalizers.orValue([]).exists(f,
                 !(f in object.metadata.?finalizers.orValue([])))
            && object.metadata.?finalizers.orValue([]).all(f, f in oldObject.metadata.finalizers)
            && [object, oldObject].all(side,
                 side.all(k, k in ['metadata', 'status'] || object[?k] == oldObject[?k])
                 && side.metadata.all(k,
                      k in ['finalizers', 'generation', 'managedFields', 'resourceVersion']
                      || object.metadata[?k] == oldObject.metadata[?k])))
