# Cases that must come out as failed, by the folder or file of their suite. Without `resource`,
# an entry covers every failure of the suite. `cases` is how many it covers, or 0 if the suite cannot be read.

- suite: kyverno-library/istio/add-ambient-mode-namespace/.kyverno-test
  cases: 4
  reason: the suite names a rule that does not exist
- suite: kyverno-library/istio/enforce-ambient-mode-namespace/.kyverno-test
  cases: 5
  reason: the suite names a rule that does not exist
- suite: kyverno-library/other-mpol/prepend-image-registry/.kyverno-test
  cases: 2
  reason: the suite compares a resource with the patched form of another

- suite: kyverno-cli/test-fail/missing-policy
  cases: 1
  reason: the suite is meant to fail
- suite: kyverno-cli/test-fail/missing-resource
  cases: 1
  reason: the suite is meant to fail
- suite: kyverno-cli/test-fail/missing-rule
  cases: 1
  reason: the suite is meant to fail

- suite: kyverno-cli/test-context-resource-ivpol/.kyverno-test
  cases: 0
  reason: the suite names a file that does not exist

# The rule matches and mutates. Kyverno drops the case, as patchedResources lacks the object.
- suite: kyverno-cli/test/secret
  resource: secrete-fail-example
  cases: 1
  reason: the suite expects fail from a mutation that succeeds
- suite: kyverno-cli/test/wildcard_mutate
  resource: wildcard-mutate-fail
  cases: 1
  reason: the suite expects fail from a mutation that succeeds

- suite: kyverno-cli/test-mutating-admission-policy/with-two-params
  cases: 1
  reason: the suite takes selected parameters for one list, where the API server evaluates each
