//! Labels, extractors and Rego.

use super::Expected::{Allowed, Denied};
use super::{ask, assert_cases, classifier, policy, rego, serve};
use crate::support::review::Review;

fn labelled(label: &str, extractor: &str) -> String {
    classifier(&format!("rules: {{'{label}': {{extractor: {{{extractor}}}}}}}"))
}

#[tokio::test]
async fn a_label_with_an_extractor_must_be_able_to_name_a_rule() {
    let host = "from: request.http.host";
    let invalid = "failed to compile \"shop\" rules: failed to compile extractors to rego: \
        invalid label name: user-id (allowed chars are alphanumeric and underscore";
    assert_cases([
        (labelled("user-id", host), Denied(invalid)),
        (classifier("rules: {user-id: {}}"), Allowed),
        (classifier("rules: {a/b: {}}"), Denied("invalid label name: cannot contain '/'")),
        (classifier("rules: {'': {}}"), Denied("'Rules[]' failed on the 'required' tag")),
        (labelled("default", host), Denied("cannot be Rego keyword")),
        (labelled("count", host), Allowed),
        (
            labelled("count", "from: request.http.bearer"),
            Denied("(bug) failed to compile classification rules"),
        ),
        (labelled("equal", "path_templates: {template_values: {/a: b}}"), Denied("(bug) failed")),
        (labelled("gte", "path_templates: {template_values: {/a: b}}"), Allowed),
        (labelled("input", host), Denied("(bug) failed to compile classification rules")),
    ])
    .await;
}

#[tokio::test]
async fn an_extractor_must_read_what_a_request_has() {
    let extractor = |fields: &str| labelled("tier", fields);
    let from = |path| extractor(&format!("from: {path}"));
    let pointer =
        |text| extractor(&format!("json: {{from: request.http.body, pointer: '{text}'}}"));
    let template =
        |text| extractor(&format!("path_templates: {{template_values: {{'{text}': a}}}}"));
    assert_cases([
        (extractor(""), Denied("invalid extractor for label tier: no variant set")),
        (from("request.http.headers.x-tier"), Allowed),
        (from("metadataContext.filterMetadata.a.b"), Allowed),
        (from("source.address.socketAddress.portValue"), Allowed),
        (
            from("request.http.headers"),
            Denied("request.http.headers exists but points to an object"),
        ),
        (from("metadataContext.filterMetadata"), Denied("exists but points to an object")),
        (
            from("request.http.scheme"),
            Denied("unknown attribute request.http.scheme: no such field scheme"),
        ),
        (from("request.http.path.a"), Denied("cannot descend into string")),
        (extractor("address: {from: source.address}"), Allowed),
        (extractor("address: {from: source}"), Denied("source cannot be used with type address")),
        (extractor("jwt: {from: request.http.bearer, json_pointer: /roles/0}"), Allowed),
        (
            extractor("jwt: {from: request.http.bearer, json_pointer: sub}"),
            Denied("extractor.jwt.json_pointer)"),
        ),
        (pointer("/a~1b"), Allowed),
        (pointer("a"), Denied("invalid start of json pointer: \"a\"")),
        (pointer("/a~0b"), Denied("invalid ~-escape in json pointer \"a~0b\"")),
        (pointer("/007"), Denied("starts with two zeros")),
        (from(r#""request.http.headers.a\a""#), Denied("cannot be written in Rego")),
        (
            extractor(r#"path_templates: {template_values: {/a: "\0"}}"#),
            Denied("cannot be written in Rego"),
        ),
        (template("/shop/{id}/*"), Allowed),
        (
            template("/shop/{id}/cart"),
            Denied("parametrized segments must come after stagic segments"),
        ),
        (template("/*/cart"), Denied("* must be last segment in \"/*/cart\"")),
        (template("/a{id}"), Denied("invalid parameter syntax in segment \"a{id}\"")),
    ])
    .await;
}

#[tokio::test]
async fn a_rego_module_must_compile() {
    let unknown = "failed to compile raw rego module, query: package p\\ntier := nope(1): \
        failed to compile rego: line 2: rego_type_error: undefined function nope";
    let long = format!("package p\n{}\ntier := tier", "#".repeat(9000));
    assert_cases([
        (rego("package p\ntier := 1"), Allowed),
        (rego("package p\nother := 1"), Allowed),
        (rego("tier := 1"), Denied("failed to get package name from rego module")),
        (
            rego("# The package for: tiers\npackage p"),
            Denied("\"for:\" follows the first `package`"),
        ),
        (rego("package p\ntier := nope(1)"), Denied(unknown)),
        (rego(&long), Denied("##...: failed to compile rego: line 3: rego_recursion_error")),
        (
            classifier("rego: {labels: {a-b: {}}, module: package p}"),
            Denied("\"a-b\" is not a valid label name"),
        ),
        (classifier("rego: {module: package p}"), Denied("'Labels' failed on the 'gt' tag")),
    ])
    .await;
}

#[tokio::test]
async fn a_module_past_a_limit_is_denied_by_name() {
    let deep = rego(&format!("package p\ntier := {}", "[".repeat(500_000)));
    let answer = ask(&serve().await, &Review::create(policy(&deep))).await;
    let message = "the evaluation is past the limit of 250 levels in a Rego module";
    assert_eq!((answer.allowed(), answer.message()), (false, message));
}
