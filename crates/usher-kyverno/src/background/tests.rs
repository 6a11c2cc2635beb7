use usher_core::json::{Arena, Json};
use usher_core::spec::{Diagnostics, Field};
use usher_core::testing::yaml;

use super::Reads;
use crate::cel::CelPolicy;
use crate::policy::Compiled;
use crate::spec::PolicySpec;

fn words(reads: Reads) -> String {
    let Reads { sender, old_object, data, chance, .. } = reads;
    let all = [(sender, "sender"), (old_object, "old"), (data, "data"), (chance, "chance")];
    Vec::from_iter(all.iter().filter(|(is_read, _)| *is_read).map(|(_, word)| *word)).join(" ")
}

fn reads_of_rule(parts: &str, text: &str) -> String {
    let arena = Arena::new();
    let generate = format!(
        "{{apiVersion: v1, kind: ConfigMap, name: a, data: {{a: {}}}}}",
        Json::String(text)
    );
    let rule = format!(
        "{{name: r, match: {{resources: {{kinds: [Secret]}}}}, generate: {generate}, {parts}}}"
    );
    let document = yaml(&arena, &format!("spec: {{rules: [{rule}]}}"));
    let diagnostics = Diagnostics::default();
    let spec = PolicySpec::parse(&Field::root(document, &diagnostics));
    assert_eq!(spec.rules[0].breakage, None, "{parts} {text}");
    words(Compiled::new(spec).background_rules[0].reads)
}

#[test]
fn a_rule_reads_what_its_variables_lead_to_however_they_are_spelt() {
    for (text, expected) in [
        ("userInfo, oldObject and random() in plain text", ""),
        ("{{ request.object.spec.serviceAccountName }}", ""),
        ("{{ request.object.metadata.labels.userInfo || 'oldObject' }}", ""),
        ("{{ request | object.metadata.name }}", ""),
        ("{{ request.object.spec.ports[?oldObject].userInfo }}", ""),
        ("{{ time_since('', request.object.spec.a, '2020-01-01T00:00:00Z') }}", ""),
        ("{{ serviceAccountNamespace }}", "sender"),
        (r#"{{ request."roles" }}"#, "sender"),
        ("{{ request.{name: userInfo.username} }}", "sender"),
        ("{{ request.oldObject.metadata.name }}", "sender old"),
        ("{{ to_string(request) }}", "sender old data"),
        (r#"{{ request.object."data".a }}"#, "data"),
        ("{{ request.object | data.a }}", "data"),
        ("{{ request.object }}", "data"),
        ("{{ random ('[a-z]{4}') }}", "chance"),
        ("{{ time_since('', request.object.spec.a, '') }}", "chance"),
        ("{{ request.object.metadata.labels.{{ request.name }} }}", ""),
        ("{{ request.object.spec.ports[{{ request.object.spec.index }}] }}", ""),
        ("{{ request.object.{{ request.name }} }}", "data"),
        ("{{ request.object.spec.{{ request.userInfo.uid }} }}", "sender"),
    ] {
        assert_eq!(reads_of_rule("", text), expected, "{text}");
    }
}

#[test]
fn the_context_and_the_preconditions_count() {
    for (parts, expected) in [
        ("context: [{name: it, variable: {jmesPath: request.object}}]", "data"),
        ("context: [{name: it, variable: {value: {}, jmesPath: request.userInfo}}]", ""),
        (r"context: [{name: it, variable: {value: 'by \{{ request.userInfo.uid }}'}}]", "sender"),
        ("context: [{name: it, apiCall: {urlPath: /version, jmesPath: time_now()}}]", "chance"),
        ("context: [{name: it, configMap: {name: '{{ serviceAccountName }}'}}]", "sender"),
        ("preconditions: [{key: a, operator: Equals, value: '{{ request.options }}'}]", "sender"),
    ] {
        assert_eq!(reads_of_rule(parts, "a"), expected, "{parts}");
    }
}

#[test]
fn a_policy_in_cel_reads_what_its_expressions_select() {
    for (expression, expected) in [
        ("object.spec.userInfo == 'oldObject'", ""),
        ("request.userInfo.username", "sender"),
        ("request.oldObject.metadata.name", "sender old"),
        ("object['data'].size()", "data"),
        ("has(object.data)", "data"),
        ("[object].map(it, it.data)", "data"),
        ("time.now()", "chance"),
    ] {
        let arena = Arena::new();
        let spec = format!(
            "spec: {{evaluation: {{mutateExisting: {{enabled: true}}}},
              variables: [{{name: a, expression: {}}}]}}",
            Json::String(expression)
        );
        let diagnostics = Diagnostics::default();
        let policy =
            CelPolicy::compile("MutatingPolicy", &Field::root(yaml(&arena, &spec), &diagnostics));
        assert_eq!(words(policy.background_rules[0].reads), expected, "{expression}");
    }
}
