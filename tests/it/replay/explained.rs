//! `usher explain --review`.

use super::*;
use crate::support::kyverno::config_map;

fn explain(file: impl AsRef<[u8]>, documents: &[Value], flags: &str) -> Output {
    let scratch = Scratch::new().file("log", file).file("p.yaml", stream(documents));
    scratch.run(&format!("explain p.yaml --review log {flags}"))
}

#[track_caller]
fn assert_says(output: &Output, code: i32, parts: &[&str]) {
    let said = format!("{}{}", output.stdout, output.stderr);
    assert!(output.code == code && parts.iter().all(|part| said.contains(part)), "{said}");
}

#[test]
fn a_review_reads_alike_in_any_layout() {
    let review: Value =
        serde_json::from_str(&crate::cli::example("reviews/gitrepo-denied.json")).unwrap();
    let policies: Vec<Value> =
        serde_saphyr::from_multiple(&crate::cli::example("policies/fleet.yaml")).unwrap();
    let (compact, indented) = (review.to_string(), format!("{review:#}"));
    let expected = explain(&compact, &policies, "");
    assert_says(&expected, 1, &["denied: CREATE of GitRepo", "(log:1)", "fail: Policy"]);
    let layouts = [
        format!("\u{feff}{}", indented.replace('\n', "\r\n")),
        compact.replacen(',', ",\n", 1),
        serde_saphyr::to_string(&review).unwrap(),
        indented,
    ];
    for text in layouts {
        assert_eq!(explain(&text, &policies, "").stdout, expected.stdout, "{text}");
    }
    let manifest = pod("shop", "a").to_string();
    assert_says(&explain(manifest, &policies, ""), 2, &["log:1", "a manifest goes to --resource"]);
    assert_says(&explain("", &policies, ""), 2, &["log:1: no request"]);
}

#[tokio::test]
async fn a_line_has_its_user_and_lookups_and_no_second_mutation() {
    let listed = for_pods(
        "listed",
        "context: [{name: users, configMap: {name: users, namespace: shop}}],
        validate: {deny: {conditions: {any: [
            {key: '{{ request.userInfo.username }}', operator: NotEquals, value: '{{ users.data.only }}'}]}}}",
    );
    let policies = [listed, defaulting("team", "web")];
    let users = |name| config_map("shop", "users", json!({"only": name}));
    let writes = ["ann", "bob"].map(|user| Review::create(pod("shop", user)).user(user));
    let log = record(&[&policies[..], &[users("ann")]].concat(), &[], &BARE, &writes).await;

    assert_says(
        &explain(&log, &policies, "--line 2"),
        0,
        &["allowed: CREATE of Pod shop/ann by ann"],
    );
    let denied = explain(&log, &policies, "--line 4");
    assert_says(&denied, 1, &["by bob (log:4)", r#""only":"ann""#, "note: the object has had"]);
    assert!(!denied.stdout.contains("add-team"), "{denied:?}");
    let documents = [&policies[..], &[users("bob")]].concat();
    assert_says(&explain(&log, &documents, "--line 4"), 0, &[r#""only":"bob""#]);

    // The mutating call has looked nothing up.
    let early = explain(&log, &policies, "--line 1 -o json").json();
    let note = "answered as for a manifest, since the log lacks it: ConfigMap shop/users";
    assert_eq!(early["resources"][0]["notes"], json!([note]));
    assert_eq!(early["resources"][0]["rules"][0]["patch"][0]["op"], "add");

    assert_says(&explain(&log, &policies, ""), 2, &["several requests; choose one with --line"]);
    assert_says(&explain(&log, &policies, "--line 5"), 2, &["log:5: no request starts"]);
}

#[test]
fn an_audit_event_has_the_old_object_of_an_earlier_one() {
    let event = |verb: &str, team: &str| {
        let object = labelled("shop", "a", &format!("{{team: {team}}}"));
        json!({
            "auditID": verb, "stage": "ResponseComplete", "verb": verb, "user": {"username": "ann"},
            "objectRef": {"resource": "pods", "namespace": "shop", "name": "a", "apiVersion": "v1"},
            "responseStatus": {"code": 200}, "requestObject": object, "responseObject": object,
            "requestReceivedTimestamp": "2026-03-02T09:41:07Z",
        })
    };
    let log = format!("{}\n{}\n", event("get", "web"), event("update", "data"));
    let fixed = [for_pods(
        "fixed",
        "validate: {allowExistingViolations: false, pattern: {metadata: {labels: {team: '{{ request.oldObject.metadata.labels.team }}'}}}}",
    )];
    assert_says(
        &explain(&log, &fixed, "--line 2"),
        1,
        &[r#"expected "web""#, r#"found    "data""#],
    );
    assert_says(&explain(&log, &fixed, "--line 1"), 2, &["log:1: this is a read"]);
}
