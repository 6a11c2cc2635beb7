//! The functions that make calls: what they send, and what they make of the answer.

use super::{run, table, table_of};
use crate::cel::Flavor;

/// The outcome of a row is the calls that it makes, or its error if it makes none.
fn calls(confined_to: Option<&str>, rows: &str) {
    table_of(rows, |source| match run(Flavor::Kyverno, confined_to, source) {
        (outcome, calls) if calls.is_empty() => outcome,
        (_, calls) => calls.join("; "),
    });
}

#[test]
fn the_authorizer_asks_for_a_review() {
    let review = r#"/apis/authorization.k8s.io/v1/subjectaccessreviews {"apiVersion":"authorization.k8s.io/v1","kind":"SubjectAccessReview","spec""#;
    calls(None, &r#"
        authorizer.group('').resource('pods').namespace('a').labelSelector('x=y').check('list') => REVIEW:{"resourceAttributes":{"verb":"list","version":"*","resource":"pods","namespace":"a","labelSelector":{"rawSelector":"x=y"}},"user":"dev","groups":["team"],"uid":"u1","extra":{"scope":["a"]}}}
        authorizer.serviceAccount('a', 'b').path('/healthz').check('get') => REVIEW:{"nonResourceAttributes":{"path":"/healthz","verb":"get"},"user":"system:serviceaccount:a:b","groups":["system:serviceaccounts","system:serviceaccounts:a"]}}
        authorizer.path(' ') => path must not be empty
        authorizer.serviceAccount('a.b', 'c') => Invalid service account namespace
    "#.replace("REVIEW", review));
    table(
        Flavor::Kubernetes,
        r#"
        [authorizer.path('/').check('get')].map(d, '%s'.format([[d.allowed(), d.reason(), d.errored()]])) => ["[true, \"by a role\", false]"]
        [authorizer.path('/broken').check('get')].map(d, '%s'.format([[d.allowed(), d.error(), d.errored()]])) => ["[false, \"connection refused\", true]"]
        authorizer.path('/slow').check('get').allowed() || true => the evaluation must start again once a lookup is answered
        [1, 2, 3].all(x, authorizer.path('/').check('get').allowed()) => operation cancelled: actual cost limit exceeded
    "#,
    );
}

#[test]
fn resources_are_named_by_segments() {
    calls(
        None,
        r#"
        resource.Get('v1', 'pods', 'a', 'b') => /api/v1/namespaces/a/pods/b
        resource.get('apps/v1', 'deployments/scale', 'a', 'b') => /apis/apps/v1/namespaces/a/deployments/b/scale
        resource.List('v1', 'nodes', '', {'z': '1', 'a.io/b': ''}) => /api/v1/nodes?labelSelector=a%2Eio%2Fb%3D%2Cz%3D1
        resource.List(resource.ToGVR('mice.io/v1', 'Mouse'), 'a') => /apis/mice.io/v1; /apis/mice.io/v1/namespaces/a/mice
        resource.Post('x.io/v1', 'reviews', {'a': 1}) => /apis/x.io/v1/reviews {"a":1}
        resource.Get('v1', 'pods', 'a', '..') => ".." is not a valid name
        resource.Get('v1', 'pods', 'a', '') => "" is not a valid name
        resource.Get('v1', 'pods', 'a', 'b/log') => "b/log" is not a valid name
        resource.Get('v1', 'pods', 'a%2fb', 'c') => "a%2fb" is not a valid name
        resource.List('v1', 'pods?watch=1', '') => "pods?watch=1" is not a valid name
        resource.List('a/b/c', 'pods', '') => "b/c" is not a valid name
        resource.List('v1', 'pods', '', {'a': 'b,c'}) => failed to list resource: "b,c" is not valid in a label
        resource.Get('v1', 'pods/proxy', 'a', 'b') => path /api/v1/namespaces/a/pods/b/proxy leads beyond the API server
    "#,
    );
}

#[test]
fn a_namespaced_policy_stays_in_its_namespace() {
    calls(
        Some("own"),
        r#"
        resource.Get('v1', 'secrets', 's') => /api/v1/namespaces/own/secrets/s
        resource.List('v1', 'secrets') => /api/v1/namespaces/own/secrets
        resource.List('v1', 'secrets', 'own') => /api/v1/namespaces/own/secrets
        resource.Post('v1', 'events', {'a': 1}) => /api/v1/namespaces/own/events {"a":1}
        resource.List('v1', 'secrets', '') => path /api/v1/secrets does not contain a namespace segment, which is required for namespaced policies
        resource.Get('v1', 'secrets', 'b', 's') => path /api/v1/namespaces/b/secrets/s refers to namespace b, which is different from the policy namespace own
        resource.List('v1', 'namespaces/b/secrets', '') => path /api/v1/namespaces/b/secrets refers to namespace b, which is different from the policy namespace own
        resource.List('v1', '../b/secrets') => ".." is not a valid name
        http.Get('https://a.test') => http calls are not allowed in namespaced policies
    "#,
    );
}

#[test]
fn answers_become_values() {
    calls(
        None,
        r#"
        http.Client('CA').Post('https://a.test', [1], {'k': 'v'}) => https://a.test [("k", "v")] CA [1]
    "#,
    );
    table(
        Flavor::Kyverno,
        r#"
        resource.Get('v1', 'pods', 'a', 'absent') => null
        resource.Get('v1', 'pods', 'a', 'broken') => failed to get resource: connection refused
        resource.List('v1', 'pods', 'slow') == null || true => the evaluation must start again once a lookup is answered
        resource.ToGVR('mice.io/v1', 'Rat') => no matches for kind "Rat" in version "mice.io/v1"
        http.Get('https://a.test').statusCode => 200
        http.get('https://a.test/numbers').body[1] / 4.0 => 0.5
        http.Get('https://a.test/teapot') => {"body":null,"statusCode":418}
        http.Get('https://a.test/broken') => request failed: connection refused
    "#,
    );
}
