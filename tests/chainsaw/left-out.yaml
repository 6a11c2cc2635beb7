# The Chainsaw tests that are not run, by folder.

skipped:
  - reason: needs a kubelet to run a Pod
    tests:
      - deleting-policies/cel-lib/http-lib
      - generate/clusterpolicy/standard/data/nosync-deprecated/generate-on-subresource-trigger
      - generate/clusterpolicy/standard/data/nosync/generate-on-eviction-subresource-trigger
      - generate/clusterpolicy/standard/data/nosync/generate-on-subresource-trigger
      - generating-policies/context/api-call
      - generating-policies/data/nosync/generate-on-eviction-subresource-trigger
      - generating-policies/data/nosync/generate-on-subresource-trigger
      - mutating-policies/context/api-call/http-get
      - mutating-policies/context/api-call/http-post
      - mutating-policies/context/resource/get
      - reports/admission/update
      - ttl/propagation-policy/background
      - ttl/propagation-policy/foreground
      - ttl/propagation-policy/orphan
      - validate/clusterpolicy/cornercases/external-metrics
      - validate/clusterpolicy/cornercases/external-metrics-deprecated
      - validating-policies/context/api-call/http-get
      - validating-policies/context/api-call/http-post
  - reason: needs the Node of a kubelet, and scripts that the corpus lacks
    tests:
      - mutate/clusterpolicy/standard/existing/mutate-existing-node-status
      - mutate/clusterpolicy/standard/existing/mutate-pod-on-binding-request
      - mutate/clusterpolicy/standard/mutate-node-status
      - mutating-policies/subresources
  - reason: fails against Kyverno 1.19 too, which changes the target as soon as the policy is created
    tests:
      - mutating-policies/existing/skip-background-requests
  - reason: runs a script that the corpus lacks
    tests:
      - validate/clusterpolicy/standard/enforce-deprecated/api-initiated-pod-eviction
      - validate/clusterpolicy/standard/enforce-deprecated/enforce-validate-existing
      - validate/clusterpolicy/standard/enforce/api-initiated-pod-eviction
      - validate/clusterpolicy/standard/enforce/enforce-validate-existing
      - validate/clusterpolicy/standard/enforce/enforce-validate-existing-allow-existing-violations
      - validate/clusterpolicy/standard/enforce/enforce-validate-existing-deny
      - validate/clusterpolicy/standard/enforce/enforce-validate-existing-deprecated
  - reason: uses a step template by a path that does not exist
    tests:
      - cel/http
      - namespaced-validating-policies/match-conditions/failure-policy/default
  - reason: restarts a Deployment of Kyverno's
    tests:
      - generating-policies/existing/sync-generate-existing-restart-background-controller
  - reason: needs an API server that serves MutatingAdmissionPolicy as v1alpha1
    tests:
      - mutating-admission-policy-reports/background/mutating-admission-policy-exclude
  - reason: needs a chart from an outside host
    tests:
      - validate/clusterpolicy/standard/psa/concurrent-policy-execution
  - reason: needs UpdateRequests
    tests:
      - generate/clusterpolicy/cornercases/cpol-data-nosync-rejected-create
      - generate/clusterpolicy/cornercases/cpol-data-trigger-not-present
  - reason: needs ephemeral reports
    tests:
      - background-only/cluster-policy/no-admission-report
      - background-only/cluster-policy/no-admission-report-deprecated
      - background-only/policy/no-admission-report
      - background-only/policy/no-admission-report-deprecated
      - reports/admission/label
  - reason: fails against Kyverno 1.19 too, where `required` denies an image that no policy verifies
    tests:
      - image-validating-policies/context/configmap
      - image-validating-policies/context/globalreference
      - namespaced-image-validating-policies/context/image-data
  - reason: needs a token for a private image on ghcr.io
    tests:
      - verify-images/clusterpolicy/standard/notary-image-verification-secret-from-policy
  - reason: is marked `skip`
    tests:
      - generating-policies/clone/sync/sync-delete-one-source
      - generating-policies/clone/sync/sync-delete-one-trigger
      - generating-policies/clone/sync/sync-delete-policy
      - verify-images/clusterpolicy/standard/update-multi-containers

# Each reason is a row of docs/reference/compatibility.md.
differences:
  - reason: a rule leaves an object that it has not generated; the test creates the target itself
    tests:
      - generate/foreach/clusterpolicy/clone/sync/cpol-clone-sync-create-delete-source
      - generate/foreach/clusterpolicy/clone/sync/cpol-clone-sync-update-source
      - generate/foreach/clusterpolicy/clone/sync/cpol-clone-sync-update-target
  - reason: the cause of a failed lookup is in other words
    tests:
      - globalcontext/apicall-failed
  - reason: a long message is not folded; the test expects a fold to hide it from a search
    tests:
      - validate/clusterpolicy/standard/enforce-deprecated/block-pod-exec-requests
      - validate/clusterpolicy/standard/enforce/block-pod-exec-requests
  - reason: what Kyverno's schemas refuse, usher's webhook refuses in other words
    tests:
      - globalcontext/validate-crd
      - globalcontext/validate-reference
      - image-validating-policies/validation-checks/invalid-action
      - validating-policies/validation-checks/invalid-action
  - reason: a policy may name a kind before the cluster serves it
    tests:
      - webhooks/scale
      - webhooks/unknown-kind
  - reason: usher asks for no right to list a subresource, which cannot be listed
    tests:
      - validating-policies/subresources/block-ephemeral-containers
  - reason: a step reads Kyverno's webhook configuration by its name
    tests:
      - webhook-configurations/cpol-match-conditions-block
      - webhook-configurations/cpol-match-conditions-pass
  - reason: the webhook configurations have one webhook for each hook class
    tests:
      - force-failure-policy-ignore/cluster-policy/fail
      - force-failure-policy-ignore/cluster-policy/fail-deprecated
      - force-failure-policy-ignore/image-validating-policy/fail
      - force-failure-policy-ignore/mutating-policy/fail
      - force-failure-policy-ignore/validating-policy/fail
      - generating-policies/webhook/match-conditions
      - generating-policies/webhook/single
      - image-validating-policies/webhook-configuration/basic/single
      - image-validating-policies/webhook-configuration/combined
      - image-validating-policies/webhook-configuration/ephemeral-containers/single
      - image-validating-policies/webhook-configuration/fine-grained/match-conditions
      - image-validating-policies/webhook-configuration/fine-grained/match-constraints
      - image-validating-policies/webhook-configuration/fine-grained/timeout
      - validating-policies/apply-v1
      - validating-policies/webhook-configuration/basic/match-labels
      - validating-policies/webhook-configuration/basic/multiple
      - validating-policies/webhook-configuration/basic/single
      - validating-policies/webhook-configuration/combined
      - validating-policies/webhook-configuration/fine-grained-tests/match-conditions
      - validating-policies/webhook-configuration/fine-grained-tests/match-constraints
      - validating-policies/webhook-configuration/fine-grained-tests/timeout
      - webhook-configurations/webhook-registration
      - webhooks/all-scale
      - webhooks/clusterpolicy
      - webhooks/double-wildcard
      - webhooks/dyn-op-mutate
      - webhooks/dyn-op-mutate-multiple
      - webhooks/dyn-op-validate
      - webhooks/dyn-op-validate-and-mutate
      - webhooks/dyn-op-validate-multiple
      - webhooks/expected-webhooks
      - webhooks/only-pod
      - webhooks/pod-all-subresources
      - webhooks/pod-exec-subresource
      - webhooks/policy
      - webhooks/policy-clusterpolicy-different-resource-group
      - webhooks/policy-clusterpolicy-namespaced-clusterscoped-resources
      - webhooks/policy-clusterpolicy-namespaced-resources
      - webhooks/policy-clusterpolicy-same-resource
      - webhooks/policy-clusterpolicy-wildcard-resource
      - webhooks/policy-different-resource-group
      - webhooks/policy-wildcard-resource
