//! The audit events that a control plane without a kubelet does not write. `cluster::replay` has
//! the others.

use super::*;

fn event(verb: &str, subresource: &str, query: &str, code: u16) -> Value {
    json!({
        "level": "Request", "auditID": "1", "stage": "ResponseComplete", "verb": verb,
        "requestURI": format!("/api/v1/namespaces/shop/pods/a/{subresource}?{query}"),
        "user": {"username": "dev"},
        "objectRef": {
            "resource": "pods", "namespace": "shop", "name": "a", "apiVersion": "v1",
            "subresource": subresource,
        },
        "responseStatus": {"code": code},
        "requestReceivedTimestamp": "2026-03-02T09:41:07.204518Z",
    })
}

#[test]
fn an_exec_is_a_connect_and_a_list_holds_events() {
    let rule = "{match: {resources: {kinds: [Pod/exec]}}, validate: {
        message: '{{ request.operation }} {{ request.object.command }} {{ request.object.tty }}',
        deny: {}}}";
    let policy = [cluster_policy("no-exec", yaml(rule))];
    let exec = event("get", "exec", "command=sh&command=-c+%22id%22&tty=true&stdin=false", 101);
    let mut started = exec.clone();
    started["stage"] = "ResponseStarted".into();
    let items = [started, exec, event("create", "proxy", "", 200)];
    let list = json!({"kind": "EventList", "apiVersion": "audit.k8s.io/v1", "items": items});
    for text in [list.to_string(), format!("{list:#}")] {
        let report = replay(text, &policy, "-o json").json();
        assert_eq!(report["rows"][0]["message"], r#"CONNECT ["sh","-c \"id\""] true"#);
        let skipped = json!([
            {"reason": "a request through a proxy", "events": 1},
            {"reason": "a stage other than ResponseComplete", "events": 1},
        ]);
        assert_eq!((&report["summary"]["decisions"], &report["skipped"]), (&json!(1), &skipped));
    }
}

#[test]
fn an_update_of_an_unseen_object_is_undecided_only_where_the_old_one_counts() {
    let mut update = event("update", "", "", 200);
    update["requestObject"] = labelled("shop", "a", "{app: x}");
    let log = update.to_string();
    let mut strict = requiring("team");
    let undecided = |policy| format!("undecided ClusterPolicy {policy} Pod shop/a");
    assert_rows(&log, &[requiring("app")], &[]);
    assert_rows(&log, std::slice::from_ref(&strict), &[&undecided("require-team")]);
    strict["spec"]["rules"][0]["validate"]["allowExistingViolations"] = false.into();
    assert_rows(&log, &[strict], &["newlyDenied ClusterPolicy require-team Pod shop/a"]);

    let condition =
        "{key: '{{ request.oldObject.metadata.name || `0` }}', operator: Equals, value: a}";
    let frozen = for_pods("frozen", &format!("validate: {{deny: {{conditions: [{condition}]}}}}"));
    assert_rows(&log, &[frozen], &[&undecided("frozen")]);
}

#[test]
fn a_write_without_its_object_is_undecided_for_the_policies_that_could_deny_it() {
    let log =
        ["delete", "deletecollection", "create"].map(|verb| event(verb, "", "", 200).to_string());
    let log = log.join("\n");
    let undecided =
        |policy: Value| replay(&log, &[policy], "-o json").json()["summary"]["undecided"].take();
    assert_eq!(undecided(for_pods("frozen", "validate: {deny: {}}")), 3);
    // A pattern is not held against a deletion.
    let mut pattern = requiring("team");
    assert_eq!(undecided(pattern.clone()), 1);
    pattern["spec"]["rules"][0]["match"]["resources"]["kinds"] = json!(["Service"]);
    assert_eq!(undecided(pattern), 0);
}
