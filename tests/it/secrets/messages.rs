//! Denials and errors: the Secret's data goes, and everything else stays.

use serde_json::{Value, json};

use super::{denying, denying_in_cel, secret, shown_alike, with_lookup};
use crate::support::kyverno::{pod, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

/// Each row is `what the policy says => a part of the denial`.
async fn assert_denials(rows: &str, policy: impl Fn(&str, &str) -> Value) {
    let rows =
        Vec::from_iter(rows.trim().lines().map(|row| row.trim().split_once(" => ").unwrap()));
    let policies = rows.iter().enumerate().map(|(index, row)| policy(&format!("p{index}"), row.0));
    let shown = shown_alike(&Vec::from_iter(policies), "/validate").await;
    let wrong = rows.iter().zip(&shown).filter(|(row, shown)| !shown.denial.contains(row.1));
    let wrong = Vec::from_iter(wrong.map(|(row, shown)| (row, &shown.denial)));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[tokio::test]
async fn what_jmespath_makes_of_a_secret_is_redacted() {
    let rows = r#"
        is {{ s.data.pw }}. => is [redacted].
        is {{ pw }}. => is [redacted].
        is {{ to_lower(pw) }}. => is [redacted].
        is {{ split(pw, ':')[1] }}. => is [redacted].
        is {{ split(pw, '') }}. => is ["[redacted]","[redacted]",
        is {{ split(pw, '')[0] }}{{ split(pw, '')[1] }}-{{ split(pw, '')[2] }}. => is [redacted]-[redacted].
        is {{ truncate(pw, `2`) }}. => is [redacted].
        is {{ replace_all(pw, ':', '') }}. => is [redacted].
        is {{ regex_replace_all('(.)', pw, '$1 ') }}. => is [redacted].
        is {{ join('+', ['a', pw]) }}. => is [redacted].
        is {{ sha256(pw) }}. => is [redacted].
        is {{ add(to_number(base64_decode(s.data.pin)), `1`) }}. => is [redacted].
        is {{ keys(parse_json(base64_decode(s.data.doc))) }}. => is ["[redacted]"].
        is {{ parse_yaml(base64_decode(s.data.doc)) }}. => is {"[redacted]":["[redacted]"]}.
        is {{ to_lower('{{ split(pw, '')[0] }}') }}. => is [redacted].
        {{ keys(pw) }} => Invalid type for: [redacted], expected
        {{ keys(split(pw, '')) }} => Invalid type for: [[redacted] [redacted]
        {{ time_to_cron(pw) }} => time_to_cron'': failed on [redacted]
        {{ x509_decode(pw) }} => x509_decode'': failed on [redacted]
        {{ request.object."{{ truncate(pw, `2`) }}" }} => Unknown key "[redacted]"
        {{ request.{{ pw }} }} => incorrect query [redacted]"#;
    assert_denials(rows, denying).await;
}

#[tokio::test]
async fn what_is_no_secret_stays_readable_beside_one() {
    // The Secret has the value `admin`.
    let rows = r#"
        ask an admin about {{ pw }} => ask an admin about [redacted]
        {{ s.metadata.name }} has {{ sort(keys(s.data)) }} => db has ["doc","pin","pw","user"]
        {{ length(s.data) }} for {{ to_upper(request.object.spec.containers[0].image) }} => 4 for APP:1
        {{ starts_with(pw, 'a') }} => false
        {{ pw }} {{ to_boolean(request.namespace) }} => provided: ''shop''"#;
    assert_denials(rows, denying).await;
    let rows = r#"
        'ask an admin about ' + variables.pw => ask an admin about [redacted]
        variables.pw + ' in ' + object.metadata.namespace.upperAscii() => [redacted] in SHOP
        variables.pw + string(size(object.spec.containers)) => [redacted]1"#;
    assert_denials(rows, denying_in_cel).await;
}

#[tokio::test]
async fn what_cel_makes_of_a_secret_is_redacted() {
    let rows = r#"
        'is ' + variables.pw + '.' => is [redacted].
        'is ' + variables.pw.lowerAscii() + '.' => is [redacted].
        'is ' + variables.pw.split(':')[1] + '.' => is [redacted].
        'is ' + variables.pw.charAt(0) + variables.pw.charAt(1) + '-' + variables.pw.charAt(2) + '.' => is [redacted]-[redacted].
        variables.pw.substring(0, 1) => failed: [redacted]
        variables.pw.split('').map(c, c + ' ').join() => failed: [redacted]
        '%x'.format([variables.pw]) => failed: [redacted]
        base64.encode(bytes(variables.pw) + b'x') => failed: [redacted]
        string(int(variables.pw.charAt(2)) * 3 + 100) => failed: [redacted]
        string({variables.pw.charAt(0): 1}.map(key, key)[0]) => failed: [redacted]
        string(resource.List('v1', 'secrets', 'shop').items[0].data.pw) => failed: [redacted]
        string(globalContext.Get('all', 'upper')) => failed: [redacted]
        string(timestamp(variables.pw)) => timestamp() failed on [redacted]
        {'a': 'b'}[variables.pw.charAt(0)] => no such key: [redacted]
        ['a'][int(variables.pw.charAt(2))] => no such key: [redacted]"#;
    assert_denials(rows, denying_in_cel).await;
}

#[tokio::test]
async fn each_part_of_a_rule_is_covered() {
    let rows = r#"
        {context: [{name: g, globalReference: {name: all.upper}}], validate: {message: 'is {{ g }}.', deny: {}}} => is [redacted].
        {context: [{name: v, variable: {value: '{{ truncate(pw, `1`) }}x'}}], validate: {message: 'is {{ v }}.', deny: {}}} => is [redacted]x.
        {context: [{name: c, apiCall: {urlPath: '/api/v1/namespaces/shop/pods/{{ truncate(pw, `2`) }}'}}], validate: {deny: {conditions: [{key: '{{ c }}', operator: Equals, value: a}]}}} => raw url: [redacted]
        {context: [{name: c, configMap: {namespace: shop, name: '{{ truncate(pw, `4`) }}'}}], validate: {deny: {conditions: [{key: '{{ c }}', operator: Equals, value: a}]}}} => configmap shop/[redacted]
        {validate: {pattern: {spec: {'{{ truncate(pw, `5`) }}': a}}}} => /spec/[redacted]/
        {validate: {pattern: {metadata: {^(none): [{}], name: '{{ truncate(pw, `1`) }}'}}}} => does not match [redacted]
        {context: [{name: c, configMap: {namespace: shop, name: '{{ keys(parse_json(base64_decode(s.data.doc)))[0] }}'}}], validate: {deny: {conditions: [{key: '{{ c }}', operator: Equals, value: a}]}}} => configmap shop/[redacted]
        {context: [{name: g, globalReference: {name: "{{ replace_all(pw, ':', '.') }}"}}], validate: {deny: {conditions: [{key: '{{ g }}', operator: Equals, value: a}]}}} => key=[redacted]
        {validate: {pattern: {spec: '{{ parse_json(base64_decode(s.data.doc)) }}'}}} => /spec/[redacted]/
        {validate: {pattern: {spec: {'{{ s.metadata.annotations.former }}': a}}}} => /spec/[redacted]/
        {validate: {foreach: [{list: "split(pw, '')", deny: {}}], message: 'has {{ element }}.'}} => has [redacted]."#;
    assert_denials(rows, |name, rule| with_lookup(name, yaml(rule))).await;
}

#[tokio::test]
async fn a_secret_given_as_params_is_in_no_denial_warning_or_audit_annotation() {
    let mut documents = yaml(
        "- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: p}
  spec:
    paramKind: {apiVersion: v1, kind: Secret}
    matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [pods], operations: [CREATE]}]}
    validations: [{expression: 'false', messageExpression: \"'is ' + params.data.pw.lowerAscii()\"}]
    auditAnnotations: [{key: k, valueExpression: 'string(params.data.pw).substring(0, 2)'}]",
    );
    for action in ["Deny", "Warn"] {
        documents.as_array_mut().unwrap().push(yaml(&format!(
            "{{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {{name: {}}},
              spec: {{policyName: p, validationActions: [{action}], paramRef: {{name: db, parameterNotFoundAction: Deny}}}}}}",
            action.to_lowercase()
        )));
    }
    documents.as_array_mut().unwrap().push(secret(0));
    let usher = Usher::launch().policies(&documents.to_string()).start().await;
    let answer = usher.validate(&Review::create(pod("shop", "a"))).await;
    assert!(answer.message().ends_with("is [redacted]"), "{answer:?}");
    assert!(answer.warnings()[0].ends_with("is [redacted]"), "{answer:?}");
    assert_eq!(answer.0["auditAnnotations"]["p_k"], json!("[redacted]"));
}

#[tokio::test]
async fn more_secret_data_than_an_async_worker_may_track_leaves_the_message_readable() {
    let mut large = secret(0);
    (0..3000)
        .for_each(|number| large["data"][format!("k{number}")] = format!("{number:0400}").into());
    let documents = json!([large, denying("a", "is {{ to_lower(pw) }}.")]);
    let usher = Usher::launch().policies(&documents.to_string()).start().await;
    let answer = usher.validate(&Review::create(pod("shop", "a"))).await;
    assert!(answer.message().contains("is [redacted]."), "{answer:?}");
}
