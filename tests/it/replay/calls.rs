//! One write is several calls, and each difference must show once.

use serde_json::Value;

use super::*;
use crate::support::kyverno::policy;

fn writes() -> [Review; 2] {
    [labelled("shop", "good", "{team: a, tier: b}"), labelled("shop", "bare", "{app: x}")]
        .map(Review::create)
}

async fn by_class(documents: &[Value]) -> String {
    record(documents, &[], &[&MUTATING[..], &VALIDATING].concat(), &writes()).await
}

fn open(policy: Value) -> Value {
    with(policy, "failurePolicy", "Ignore")
}

#[tokio::test]
async fn a_policy_counts_once_whichever_class_it_had_or_gets() {
    let own = policy("shop", "own", requiring("app")["spec"]["rules"][0].clone());
    let rest = [own, defaulting("a", "1"), open(defaulting("b", "2"))];
    let and = |more: &[Value]| [&rest[..], more].concat();
    let log = by_class(&and(&[audited(requiring("team"))])).await;
    assert_rows(&log, &and(&[audited(requiring("team"))]), &[]);
    let denied = |policy| format!("newlyDenied ClusterPolicy {policy} Pod shop/bare");
    assert_rows(&log, &and(&[requiring("team")]), &[&denied("require-team")]);
    assert_rows(&log, &and(&[open(requiring("tier"))]), &[&denied("require-tier")]);
    assert_rows(&log, &rest[1..], &["newlyAllowed Policy shop/own Pod shop/good"]);
    // The write that `own` denies is not denied anew.
    let both = ["newlyDenied ClusterPolicy require-zone Pod shop/bare"];
    assert_rows(&log, &and(&[open(requiring("zone"))]), &both);
}

#[tokio::test]
async fn a_write_is_newly_allowed_only_if_no_other_call_denies_it() {
    let log = by_class(&[requiring("team"), open(requiring("tier"))]).await;
    assert_rows(&log, &[open(requiring("tier"))], &[]);
    let allowed = |policy| format!("newlyAllowed ClusterPolicy {policy} Pod shop/bare");
    assert_rows(&log, &[], &[&allowed("require-team"), &allowed("require-tier")]);
}

#[tokio::test]
async fn a_policy_in_two_classes_is_no_difference() {
    let mut mixed = requiring("team");
    let mut second = requiring("tier")["spec"]["rules"][0].clone();
    second["name"] = "second".into();
    second["validate"]["failureAction"] = "Audit".into();
    second["match"]["resources"]["kinds"] = json!(["Po*"]);
    mixed["spec"]["rules"].as_array_mut().unwrap().push(second);
    let mixed = [mixed];
    let log = by_class(&mixed).await;
    let first = yaml(log.lines().next().unwrap());
    assert_eq!(first["policies"].as_array().unwrap().len(), 2, "{first}");
    assert_rows(&log, &mixed, &[]);
}

#[tokio::test]
async fn a_new_mutation_comes_before_a_new_validation() {
    let patched = ["patchedDifferently ClusterPolicy add-team Pod shop/bare"];
    let denied = ["newlyDenied ClusterPolicy require-team Pod shop/bare"];
    // With `--register`, a phase in which no policy matches has no call.
    for (before, paths) in [
        (vec![], &BARE[..]),
        (vec![audited(requiring("zone"))], &BARE[1..]),
        (vec![defaulting("zone", "z")], &BARE[..1]),
        (vec![defaulting("zone", "z"), requiring("zone")], &BARE),
    ] {
        let log = record(&before, &[], paths, &writes()).await;
        let and = |more: &[Value]| [&before[..], more].concat();
        assert_rows(&log, &and(&[requiring("team")]), &denied);
        let report =
            assert_rows(&log, &and(&[defaulting("team", "a"), requiring("team")]), &patched);
        assert_eq!(report["rows"][0]["message"], r#"sets /metadata/labels/team to "a""#);
    }
}

#[tokio::test]
async fn a_changed_or_removed_mutation_reaches_validation() {
    let only = |team: &str| {
        let pattern = format!("{{metadata: {{labels: {{team: 'a | {team}'}}}}}}");
        for_pods("teams", &format!("validate: {{pattern: {pattern}}}"))
    };
    let log = by_class(&[defaulting("team", "old"), only("old")]).await;
    let patched = ["patchedDifferently ClusterPolicy add-team Pod shop/bare"];
    let denied = ["newlyDenied ClusterPolicy teams Pod shop/bare"];
    // The validating call has the old default, which the new one would not replace.
    assert_rows(&log, &[defaulting("team", "new"), only("new")], &patched);
    assert_rows(&log, &[defaulting("team", "new"), only("old")], &denied);
    assert_rows(&log, &[defaulting("team", "old"), only("new")], &denied);
    assert_rows(&log, &[only("old")], &denied);
    assert_rows(&log, &[], &patched);
}

#[tokio::test]
async fn a_mutation_that_denied_is_followed_by_the_validations_that_never_ran() {
    let broken = defaulting("x", "{{ request.object.nothing }}");
    let log = record(&[broken.clone(), requiring("team")], &[], &BARE, &writes()).await;
    assert_rows(&log, &[broken, requiring("team")], &[]);
    assert_rows(&log, &[requiring("team")], &["newlyAllowed ClusterPolicy add-x Pod shop/good"]);
}

#[tokio::test]
async fn the_clock_is_the_recorded_one_and_random_values_may_differ() {
    let stamp =
        "mutate: {patchStrategicMerge: {metadata: {annotations: {at: '{{ time_now_utc() }}'}}}}";
    let stamp = [for_pods("stamp", stamp)];
    let log = record(&stamp, &[], &BARE[..1], &writes()[..1]).await;
    assert_rows(&log, &stamp, &[]);
    let mut line = yaml(&log);
    line["time"] = "2020-02-03T04:05:06.000000007Z".into();
    let report = replay(line.to_string(), &stamp, "-o json").json();
    let message = r#"changes /metadata/annotations/at to "2020-02-03T04:05:06Z""#;
    assert_eq!(report["rows"][0]["message"], message);

    let random = |label| [defaulting(label, "{{ random(''[a-z]{20}'') }}")];
    let log = record(&random("id"), &[], &BARE, &writes()[..1]).await;
    assert_rows(&log, &random("id"), &[]);
    let moved =
        ["key", "id"].map(|it| format!("patchedDifferently ClusterPolicy add-{it} Pod shop/good"));
    assert_rows(&log, &random("key"), &[&moved[0], &moved[1]]);
}

#[tokio::test]
async fn a_random_or_redacted_value_hides_no_other_change() {
    let annotating = |url: &str| {
        let merge = format!("{{metadata: {{annotations: {{proxy: '{url}'}}}}}}");
        for_pods("proxy", &format!("mutate: {{patchStrategicMerge: {merge}}}"))
    };
    let random = defaulting("id", "{{ random(''[a-z]{20}'') }}");
    let policies = |user, url| [defaulting("user", user), annotating(url), random.clone()];
    let proxy = "http://svc@proxy.test";
    let log = record(&policies("app", proxy), &[], &BARE[..1], &writes()[..1]).await;
    assert_rows(&log, &policies("app", proxy), &[]);
    let differs = |name| format!("patchedDifferently ClusterPolicy {name} Pod shop/good");
    assert_rows(&log, &policies("root", proxy), &[&differs("add-user")]);
    assert_rows(&log, &policies("app", "http://svc@other.test"), &[&differs("proxy")]);

    let filters = json!({"resourceFilters": "[Pod,shop,*]"});
    let config = crate::support::kyverno::config_map("kyverno", "kyverno", filters);
    let filtered = [&policies("app", proxy)[..], &[config]].concat();
    assert_eq!(replay(&log, &filtered, "-o json").json()["summary"]["patchedDifferently"], 1);
}
