//! What a line has of the world, and what it lacks.

use super::*;
use crate::support::api::namespace;
use crate::support::fleet;
use crate::support::kyverno::config_map;

fn banning(map: &str) -> Value {
    let context = format!("context: [{{name: c, configMap: {{name: {map}, namespace: default}}}}]");
    let condition = "{key: '{{ request.name }}', operator: Equals, value: '{{ c.data.name }}'}";
    for_pods("ban", &format!("{context}, validate: {{deny: {{conditions: [{condition}]}}}}"))
}

fn pods() -> [Review; 2] {
    ["a", "b"].map(|name| Review::create(pod("shop", name)))
}

#[tokio::test]
async fn documents_answer_first_then_the_line_and_else_it_is_undecided() {
    let banned = |name| config_map("default", "banned", json!({"name": name}));
    let log = record(&[banning("banned"), banned("a")], &[], &BARE[1..], &pods()).await;
    assert_rows(&log, &[banning("banned")], &[]);
    let swapped =
        ["newlyAllowed ClusterPolicy ban Pod shop/a", "newlyDenied ClusterPolicy ban Pod shop/b"];
    assert_rows(&log, &[banning("banned"), banned("b")], &swapped);

    let undecided = ["a", "b"].map(|name| format!("undecided ClusterPolicy ban Pod shop/{name}"));
    let report = assert_rows(&log, &[banning("other")], &[&undecided[0], &undecided[1]]);
    assert_eq!(report["missing"], json!([{"what": "ConfigMap default/other", "decisions": 2}]));
    assert_eq!(replay(&log, &[banning("other")], "--allow-undecided").code, 0);
    // A denial by another policy needs no answer.
    let denied = ["newlyDenied ClusterPolicy require-team Pod shop/b"];
    assert_rows(&log, &[banning("other"), requiring("team")], &denied);
}

#[tokio::test]
async fn a_namespace_is_not_taken_to_have_no_labels() {
    let log = record(&[], &[], &BARE, &pods()[..1]).await;
    let mut policy = requiring("team");
    policy["spec"]["rules"][0]["match"]["resources"]["namespaceSelector"] =
        json!({"matchLabels": {"stage": "live"}});
    let policy = [policy];
    let report = assert_rows(&log, &policy, &["undecided ClusterPolicy require-team Pod shop/a"]);
    assert_eq!(report["rows"][0]["message"], "labels of Namespace shop");

    let output = Scratch::new()
        .file("log", log)
        .file("policy.yaml", stream(&policy))
        .file("cluster.yaml", namespace("shop", json!({"stage": "live"})).to_string())
        .run("replay log --policies policy.yaml --context-file cluster.yaml -o json");
    assert_eq!(rows(&output), ["newlyDenied ClusterPolicy require-team Pod shop/a"]);
}

#[tokio::test]
async fn redacted_data_gives_no_false_difference() {
    let for_secrets = |mut policy: Value| {
        policy["spec"]["rules"][0]["match"]["resources"]["kinds"] = json!(["Secret"]);
        policy
    };
    let strong = for_secrets(for_pods("strong", "validate: {pattern: {data: {key: 'Z29vZC*'}}}"));
    let copy = "mutate: {patchStrategicMerge: {data: {copy: '{{ request.object.data.key }}x'}}}";
    let copy = for_secrets(for_pods("copy", copy));
    let secret = |(name, value): (&str, &str)| {
        let metadata = json!({"namespace": "shop", "name": name});
        Review::create(
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": value}}),
        )
    };
    let writes = [("good", "Z29vZC1vbmU="), ("weak", "d2Vhay1vbmU=")].map(secret);
    let log = record(&[strong.clone(), copy.clone()], &[], &BARE, &writes).await;
    assert!(!log.contains("Z29vZC1vbmU"));
    assert_rows(&log, &[strong.clone(), copy.clone()], &[]);

    let labels = [strong.clone(), copy.clone(), for_secrets(requiring("team"))];
    assert_rows(&log, &labels, &["newlyDenied ClusterPolicy require-team Secret shop/good"]);
    let mut stricter = strong;
    stricter["spec"]["rules"][0]["validate"]["pattern"]["data"]["key"] = "Z29vZC1*".into();
    let unsure =
        ["good", "weak"].map(|it| format!("undecided ClusterPolicy strong Secret shop/{it}"));
    assert_rows(&log, &[stricter, copy], &[&unsure[0], &unsure[1]]);
}

#[tokio::test]
async fn a_redacted_url_gives_no_false_difference() {
    let pattern = "{metadata: {annotations: {db: 'postgres://app:long-*'}}}";
    let policy = for_pods("passwords", &format!("validate: {{pattern: {pattern}}}"));
    let mut pod = labelled("shop", "a", "{team: a}");
    pod["metadata"]["annotations"] = json!({"db": "postgres://app:long-one@db.test/a"});
    let log = record(std::slice::from_ref(&policy), &[], &BARE, &[Review::create(pod)]).await;
    assert!(!log.contains("long-one"));
    assert_rows(&log, &[policy, requiring("team")], &[]);
}

#[tokio::test]
async fn a_document_that_turns_policies_of_two_classes_is_a_difference() {
    let mut second = with(banning("bans"), "failurePolicy", "Ignore");
    second["metadata"]["name"] = "second".into();
    let documents = |name| {
        [banning("bans"), second.clone(), config_map("default", "bans", json!({"name": name}))]
    };
    let log = record(&documents("none"), &[], &VALIDATING, &pods()[..1]).await;
    let denied = ["ban", "second"].map(|it| format!("newlyDenied ClusterPolicy {it} Pod shop/a"));
    assert_rows(&log, &documents("a"), &[&denied[0], &denied[1]]);
}

#[tokio::test]
async fn a_new_policy_that_may_read_a_redacted_field_is_undecided() {
    let repo = fleet::git_repo("bank", json!({"repo": "https://acme@git.example/a"}));
    let secret = yaml(
        "{apiVersion: v1, kind: Secret, metadata: {name: s, namespace: bank}, data: {a: TEVBSw==}}",
    );
    let log = record(&[], &[], &BARE[1..], &[repo, secret].map(Review::create)).await;
    let whole = yaml(
        r#"{match: {resources: {kinds: [Secret]}}, validate: {deny: {conditions: [
        {key: "{{ contains(to_string(request.object), 'TEVBS') }}", operator: Equals, value: true}]}}}"#,
    );
    let allowing =
        |it| fleet::policy("bank", "p", json!({"gitRepo": {"allowedRepoPatterns": [it]}}));
    for policy in
        [cluster_policy("p", whole), allowing("https://[^a].*"), allowing("https://acme@.*")]
    {
        let summary = replay(&log, &[policy], "-o json").json()["summary"].take();
        assert_eq!([&summary["undecided"], &summary["unchanged"]], [1, 1], "{summary}");
    }
}

#[tokio::test]
async fn what_a_policy_makes_of_a_secret_is_not_shown() {
    let injecting = for_pods(
        "inject",
        "context: [{name: s, apiCall: {urlPath: /api/v1/namespaces/bank/secrets/db, jmesPath: data.pw}}],
        mutate: {patchStrategicMerge: {metadata: {annotations:
            {a: '{{ base64_decode(s) }}', b: '{{ to_upper(base64_decode(s)) }}'}}}}",
    );
    let telling = for_pods(
        "tell",
        "validate: {message: '{{ request.object.metadata.annotations }}', deny: {}}",
    );
    let secret = yaml(
        "{apiVersion: v1, kind: Secret, metadata: {name: db, namespace: bank}, data: {pw: aHVudGVyMg==}}",
    );
    let log = record(&[], &[], &BARE[..1], &pods()[..1]).await;
    for policies in [vec![injecting.clone(), secret.clone()], vec![injecting, secret, telling]] {
        let scratch = Scratch::new().file("log", &log).file("p.yaml", stream(&policies));
        for line in [
            "replay log --policies p.yaml",
            "replay log --policies p.yaml -o html",
            "explain p.yaml --review log",
            "explain p.yaml --review log -o json",
        ] {
            let text = scratch.run(line).stdout.to_lowercase();
            assert!(text.contains("[redacted]") && !text.contains("hunter2"), "{line}: {text}");
        }
    }
}
