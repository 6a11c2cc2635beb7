//! Decoding, defaults, field rules and resources.

use super::Expected::{Allowed, Denied, Warned};
use super::{SELECTORS, ask, assert_cases, circuit, policy, serve};
use crate::support::review::Review;

fn flux_meter(fields: &str) -> String {
    format!("{{resources: {{flow_control: {{flux_meters: {{latency: {{{fields}}}}}}}}}}}")
}

fn matcher(fields: &str) -> String {
    flux_meter(&format!("selectors: [{{control_point: a, label_matcher: {{{fields}}}}}]"))
}

#[tokio::test]
async fn a_denial_has_upstreams_words_and_the_path_of_every_mistake() {
    let usher = serve().await;
    let neither = "shop: Key: 'Policy.Circuit' Error:Field validation for 'Circuit' failed on the \
        'required_without' tag: this or resources is required (field spec.circuit)\n\
        Key: 'Policy.Resources' Error:Field validation for 'Resources' failed on the \
        'required_without' tag: this or circuit is required (field spec.resources)";
    let operator = "shop: Key: 'Policy.Circuit.Components[1].Component.Decider.Operator' \
        Error:Field validation for 'Operator' failed on the 'oneof' tag: expected one of gt, lt, \
        gte, lte, eq, neq, found \"ge\" (field spec.circuit.components[1].decider.operator)";
    for (spec, message) in [
        ("null", "shop: empty policy"),
        ("{}", neither),
        ("{circuits: {}}", neither),
        (&circuit("{min: {}}, {decider: {operator: ge}}"), operator),
    ] {
        let answer = ask(&usher, &Review::create(policy(spec))).await;
        assert_eq!((answer.allowed(), answer.message()), (false, message));
        assert_eq!(answer.0["status"]["code"], 400);
    }
}

#[tokio::test]
async fn a_spec_is_protobuf_json() {
    let interval = |text| format!("{{circuit: {{evaluation_interval: {text}}}}}");
    let pid = |fields| circuit(&format!("{{pid_controller: {{parameters: {{{fields}}}}}}}"));
    assert_cases([
        (interval("60s"), Allowed),
        (interval("-0.5s"), Allowed),
        (interval("1m"), Denied("found \"1m\" (field spec.circuit.evaluation_interval)")),
        (interval("60"), Denied("google.protobuf.Duration")),
        ("[]".into(), Denied("expected a map, found a list (field spec)")),
        (
            "{circuit: {evaluationInterval: 1s}}".into(),
            Denied("duplicate field \"evaluation_interval\""),
        ),
        (circuit("{min: {}, max: {}}"), Denied("oneof component is already set")),
        (circuit("{min: null, max: {}}"), Allowed),
        (circuit("null"), Denied("found null (field spec.circuit.components[0])")),
        (pid("kp: '1.5', reset_after_invalid_samples: 2.0"), Allowed),
        (pid("kp: high"), Denied("expected a number")),
        (pid("reset_after_invalid_samples: 3000000000"), Denied("expected a whole number")),
        (circuit("{bool_variable: {constant_output: 'true'}}"), Denied("expected true or false")),
        (circuit("{bool_variable: {config_key: 1}}"), Denied("expected a string")),
    ])
    .await;
}

#[tokio::test]
async fn field_rules_run_after_defaults() {
    let alerter =
        |more| circuit(&format!("{{alerter: {{parameters: {{alert_name: a, {more}}}}}}}"));
    let limiter = |selectors| {
        circuit(&format!(
            "{{flow_control: {{rate_limiter: {{{selectors}, parameters: {{interval: 0s}},
              in_ports: {{bucket_capacity: {{}}, fill_amount: {{}}}}}}}}}}"
        ))
    };
    let buckets = |factor| {
        flux_meter(&format!(
            "{SELECTORS}, exponential_buckets: {{start: 1, count: 1, factor: {factor}}}"
        ))
    };
    let special = "{constant_signal: {special_value: Big}}";
    assert_cases([
        (alerter(""), Allowed),
        (alerter("severity: ''"), Denied("'Severity' failed on the 'oneof' tag")),
        (alerter("severity: null"), Denied("'Severity' failed on the 'oneof' tag")),
        (circuit("{decider: {}}"), Denied("'Operator' failed on the 'oneof' tag")),
        (
            circuit("{gradient_controller: {parameters: {slope: 0}}}"),
            Denied("'Slope' failed on the 'required' tag"),
        ),
        (circuit("{inverter: {in_ports: {}}}"), Denied("'Input' failed on the 'dive' tag")),
        (
            circuit(&format!("{{min: {{in_ports: {{inputs: [{special}]}}}}}}")),
            Denied("Inputs[0].Value.ConstantSignal.Const.SpecialValue'"),
        ),
        (limiter(SELECTORS), Allowed),
        (limiter("selectors: []"), Denied("'Selectors' failed on the 'required' tag")),
        (
            limiter("selectors: [{service: a}]"),
            Denied("'ControlPoint' failed on the 'required' tag"),
        ),
        (buckets("1.1"), Allowed),
        (buckets("1"), Denied("'Factor' failed on the 'gt' tag: expected more than 1, found 1")),
        (
            matcher("match_list: [{key: a, operator: Is}]"),
            Denied("'Operator' failed on the 'oneof' tag"),
        ),
        (
            matcher("expression: {not: {label_equals: {}}}"),
            Denied("'Label' failed on the 'required' tag"),
        ),
        (matcher("expression: {}"), Denied("Expression.Variant' Error:Field validation for 'Variant' failed on the 'required' tag")),
        (matcher("expression: {all: {of: [{label_equals: {}}]}}"), Allowed),
    ])
    .await;
}

#[tokio::test]
async fn an_infra_meter_is_free_form_and_has_one_name() {
    let meters = |name| {
        format!(
            "{{resources: {{infra_meters: {{db: {{receivers: {{a: {{anyThing: [null]}}}}}}}},
              telemetry_collectors: [{{infra_meters: {{{name}: {{}}}}}}]}}}}"
        )
    };
    let repeated = "duplicate infra meter name 'db' found in telemetry_collectors and infra_meters";
    assert_cases([(meters("queue"), Allowed), (meters("db"), Denied(repeated))]).await;
}

#[tokio::test]
async fn what_upstream_accepts_and_trips_over_is_a_warning() {
    let query = |text| circuit(&format!("{{query: {{promql: {{query_string: '{text}'}}}}}}"));
    let regex =
        |text| matcher(&format!("expression: {{label_matches: {{label: a, regex: '{text}'}}}}"));
    let status = |code| {
        circuit(&format!(
            "{{flow_control: {{sampler: {{parameters: {{{SELECTORS}, denied_response_status_code: {code}}}}}}}}}"
        ))
    };
    assert_cases([
        (
            "{circuit: {}, colour: red}".into(),
            Warned("spec.colour: unknown field, which Aperture ignores"),
        ),
        ("{circuit: {componets: []}}".into(), Warned("did you mean components?")),
        (query("sum(rate(hits[1m]))"), Allowed),
        (query("sum(("), Warned("promql.query_string: the query does not parse")),
        (regex("^a+$"), Allowed),
        (regex("("), Warned("label_matches.regex: agents cannot compile this")),
        (status("429"), Allowed),
        (status("Forbiden"), Warned("did you mean Forbidden?")),
    ])
    .await;
}
