//! Fleet's decisions, each through the webhook and through `usher apply`.

use serde_json::{Value, json};

use crate::cli::{Scratch, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

enum Expect {
    Allow,
    /// Allowed, with this `spec`.
    Patch(&'static str),
    /// Denied, with exactly these violations in this order.
    Deny(&'static [&'static str]),
}
use Expect::{Allow, Deny, Patch};

const REQUIRED: &str = "serviceAccount is required by Policy but is not set";
const BUNDLE_REQUIRED: &str = "serviceAccount is required by Policy but is not set on the Bundle";
const REQUIRE: &str = "P p {requireServiceAccount: true}";
const REQUIRE_CI: &str = "P p {requireServiceAccount: true, gitRepo: {defaultServiceAccount: ci}}";
const ONLY_CI: &str = "P p {allowedServiceAccounts: [ci]}";
const OLD_AND_NEW: &str =
    "R r {allowedServiceAccounts: [old]}; P p {allowedServiceAccounts: [new]}";
const OLD_REFUSED: &str = "disallowed serviceAccount old: old not in allowed set [new]";
const SECRETS: &str =
    "P p {gitRepo: {defaultClientSecretName: k1, allowedClientSecretNames: [k1]}}";
const SELECTOR: &str = "R r {allowedTargetNamespaceSelector: {}}";
const CHARTS: &str = "P p {helmOp: {allowedChartPatterns: ['web-.*']}}";
const ROOT_TARGET: &str =
    "{serviceAccount: ci, targets: [{name: us}, {name: eu, serviceAccount: root}]}";
const ROOT_REFUSED: &str =
    "disallowed serviceAccount root in target eu: root not in allowed set [ci]";

/// The governing objects (`P` a Policy, `R` a GitRepoRestriction), the kind and spec, the result.
#[rustfmt::skip]
const CREATIONS: &[(&str, &str, &str, Expect)] = &[
    // The other rows have Policies, each in a namespace of its own.
    ("", "GitRepo", "{}", Allow),
    (REQUIRE, "GitRepo", "{}", Deny(&[REQUIRED])),
    (REQUIRE_CI, "GitRepo", "{}", Patch("{serviceAccount: ci}")),
    (REQUIRE_CI, "GitRepo", "{serviceAccount: ops}", Allow),
    (REQUIRE_CI, "HelmOp", "{}", Deny(&[REQUIRED])),
    (REQUIRE_CI, "Bundle", "{}", Deny(&[BUNDLE_REQUIRED])),
    (ONLY_CI, "GitRepo", "{}", Allow),
    (ONLY_CI, "HelmOp", "{}", Allow),
    (ONLY_CI, "Bundle", "{}", Allow),
    ("P p {allowedServiceAccounts: [ci], gitRepo: {defaultServiceAccount: ops}}", "GitRepo", "{}", Deny(&["disallowed serviceAccount ops: ops not in allowed set [ci]"])),
    ("P b {allowedServiceAccounts: [x]}; P a {allowedServiceAccounts: ['y', x]}", "GitRepo", "{serviceAccount: z}", Deny(&["disallowed serviceAccount z: z not in allowed set [y x x]"])),
    ("P a {allowedServiceAccounts: [x]}; P b {allowedServiceAccounts: null}", "GitRepo", "{serviceAccount: z}", Deny(&["disallowed serviceAccount z: z not in allowed set [x]"])),
    ("P p2 {gitRepo: {defaultServiceAccount: two}}; P p10 {gitRepo: {defaultServiceAccount: ten}}", "GitRepo", "{}", Patch("{serviceAccount: ten}")),
    ("R z {defaultServiceAccount: old}; P a {gitRepo: {defaultServiceAccount: new}}", "GitRepo", "{}", Patch("{serviceAccount: old}")),
    (OLD_AND_NEW, "GitRepo", "{serviceAccount: old}", Allow),
    (OLD_AND_NEW, "HelmOp", "{serviceAccount: old}", Deny(&[OLD_REFUSED])),
    (OLD_AND_NEW, "Bundle", "{serviceAccount: old}", Deny(&[OLD_REFUSED])),
    (r"P p {gitRepo: {allowedRepoPatterns: ['https://git\.acme\.test/.*']}}", "GitRepo", "{repo: 'https://git.acme.test/a'}", Allow),
    (r"P p {gitRepo: {allowedRepoPatterns: ['acme\.test']}}", "GitRepo", "{repo: 'https://acme.test/a'}", Deny(&[r"disallowed repo https://acme.test/a: https://acme.test/a not in allowed set [acme\.test]"])),
    (r"R r {allowedRepoPatterns: ['acme\.test']}", "GitRepo", "{repo: 'https://other.test/acme.test'}", Allow),
    ("P p {gitRepo: {allowedRepoPatterns: ['red|blue']}}", "GitRepo", "{repo: redx}", Deny(&["disallowed repo redx: redx not in allowed set [red|blue]"])),
    ("P p {gitRepo: {allowedRepoPatterns: ['repo(1']}}", "GitRepo", "{repo: 'repo(1'}", Allow),
    ("P p {gitRepo: {allowedRepoPatterns: ['(', '.*']}}", "GitRepo", "{repo: r}", Deny(&["disallowed repo r: policy failed to compile regex \"(\": error parsing regexp: missing closing ): `^(?:()$`"])),
    ("P p {gitRepo: {allowedRepoPatterns: ['.*', '(']}}", "GitRepo", "{repo: r}", Allow),
    ("R r {allowedRepoPatterns: ['(']}; P p {gitRepo: {allowedRepoPatterns: ['.*']}}", "GitRepo", "{repo: r}", Allow),
    ("R r {allowedRepoPatterns: [aaa]}; P p {gitRepo: {allowedRepoPatterns: [bbb]}}", "GitRepo", "{repo: c}", Deny(&["disallowed repo c: c not in allowed set [aaa]"])),
    (SECRETS, "GitRepo", "{}", Patch("{clientSecretName: k1}")),
    (SECRETS, "GitRepo", "{clientSecretName: k2}", Deny(&["disallowed clientSecretName k2: k2 not in allowed set [k1]"])),
    ("R r {allowedTargetNamespaces: [web]}", "GitRepo", "{}", Deny(&["empty targetNamespace denied, because allowedTargetNamespaces restriction is present"])),
    (SELECTOR, "GitRepo", "{}", Deny(&["empty targetNamespace denied, because allowedTargetNamespaceSelector restriction is present"])),
    (SELECTOR, "GitRepo", "{targetNamespace: db}", Allow),
    ("R r {allowedTargetNamespaces: [web], allowedTargetNamespaceSelector: {}}", "GitRepo", "{targetNamespace: db}", Deny(&["disallowed targetNamespace db: db not in allowed set [web]"])),
    ("P p {requireServiceAccount: true, gitRepo: {allowedRepoPatterns: [a]}}", "GitRepo", "{repo: b}", Deny(&["disallowed repo b: b not in allowed set [a]", REQUIRED])),
    ("P p {requireServiceAccount: true, helmOp: {allowedHelmRepoPatterns: [a]}}", "HelmOp", "{helm: {repo: b}}", Deny(&[REQUIRED, "disallowed helm repo b: b not in allowed set [a]"])),
    ("P p {helmOp: {defaultServiceAccount: h, defaultHelmSecretName: s}}", "HelmOp", "{}", Patch("{serviceAccount: h, helmSecretName: s}")),
    (CHARTS, "HelmOp", "{helm: {chart: db}}", Deny(&["disallowed helm chart db: db not in allowed set [web-.*]"])),
    (CHARTS, "HelmOp", "{helm: {repo: 'oci://acme.test/db'}}", Allow),
    (r"P p {helmOp: {allowedHelmRepoPatterns: ['https://charts\.acme\.test']}}", "HelmOp", "{helm: {chart: 'https://x.test/c.tgz'}}", Allow),
    (ONLY_CI, "HelmOp", ROOT_TARGET, Deny(&[ROOT_REFUSED])),
    (ONLY_CI, "Bundle", ROOT_TARGET, Deny(&[ROOT_REFUSED])),
    (REQUIRE, "Bundle", "{targets: [{serviceAccount: ci}]}", Deny(&[BUNDLE_REQUIRED])),

    (CHARTS, "HelmOp", "{targets: [{name: eu, helm: {chart: db}}]}", Deny(&["disallowed helm chart db in target eu: db not in allowed set [web-.*]"])),
    ("P p {helmOp: {allowedHelmRepoPatterns: [a]}}", "HelmOp", "{targets: [{helm: {repo: b}}]}", Deny(&["disallowed helm repo b in target : b not in allowed set [a]"])),
    ("P p {helmOp: {allowedHelmSecretNames: [a]}}", "HelmOp", "{helmSecretName: b}", Deny(&["disallowed helmSecretName b: b not in allowed set [a]"])),
    ("R r {allowedRepoPatterns: ['(']}", "GitRepo", "{repo: r}", Deny(&["disallowed repo r: GitRepoRestriction failed to compile regex '(': error parsing regexp: missing closing ): `(`"])),
    (r"P p {gitRepo: {allowedRepoPatterns: ['v\d']}}", "GitRepo", "{repo: v٣}", Deny(&[r"disallowed repo v٣: v٣ not in allowed set [v\d]"])),
    (REQUIRE_CI, "GitRepo", "null", Patch("{serviceAccount: ci}")),
    (REQUIRE_CI, "GitRepo", "{serviceAccount: ''}", Patch("{serviceAccount: ci}")),
    (ONLY_CI, "GitRepo", "{serviceAccount: 7}", Deny(&["expected a string, found a number"])),
    ("P p {allowedServiceAcounts: [ci]}", "Bundle", "{}", Deny(&["the policy does not compile: allowedServiceAcounts: unknown field; did you mean allowedServiceAccounts?"])),
];

fn object(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "fleet.cattle.io/v1alpha1", "kind": kind, "metadata": {"name": name, "namespace": namespace}})
}

fn subject(kind: &str, namespace: &str, spec: &str) -> Value {
    let mut subject = object(kind, namespace, "app");
    subject["spec"] = yaml(spec);
    subject
}

fn governing(namespace: &str, objects: &str) -> String {
    let document = |text: &str| {
        let [kind, name, fields] = text.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        let mut document =
            object(if kind == "P" { "Policy" } else { "GitRepoRestriction" }, namespace, name);
        document.as_object_mut().unwrap().append(yaml(fields).as_object_mut().unwrap());
        format!("---\n{document}\n")
    };
    objects.split_terminator("; ").map(document).collect()
}

/// Upstream's part of each line of a denial.
fn violations(message: &str) -> Vec<&str> {
    message.lines().map(|line| line.rsplit_once(" (").unwrap().0).collect()
}

#[tokio::test]
async fn creations_get_upstreams_verdict_from_the_webhook_and_the_command() {
    let rows = || CREATIONS.iter().enumerate().map(|(index, row)| (format!("n{index}"), row));
    let policies: String = rows().map(|(namespace, row)| governing(&namespace, row.0)).collect();
    let subjects: Vec<_> =
        rows().map(|(namespace, row)| subject(row.1, &namespace, row.2)).collect();
    let usher = Usher::launch().policies(&policies).start().await;
    let scratch =
        Scratch::new().file("p.yaml", &policies).file("r.json", json!(subjects).to_string());
    let applied = scratch.run("apply p.yaml --resource r.json -o json").json();

    for (index, (namespace, (objects, kind, spec, expect))) in rows().enumerate() {
        let (sent, case) = (&subjects[index], format!("{objects} / {kind} {spec}"));
        let stored = usher.mutate(&Review::create(sent.clone())).await.patched(sent);
        let answer = usher.validate(&Review::create(stored.clone())).await;
        match expect {
            Allow => assert_eq!((answer.message(), &stored), ("", sent), "{case}"),
            Patch(spec) => assert_eq!(
                (answer.message(), &stored),
                ("", &subject(kind, &namespace, spec)),
                "{case}"
            ),
            Deny(expected) => assert_eq!(violations(answer.message()), *expected, "{case}"),
        }
        assert_eq!(usher.mutate(&Review::create(stored.clone())).await.patch(), None, "{case}");

        let offline = &applied["resources"][index];
        assert_eq!(offline["allowed"], answer.allowed(), "{case}");
        assert_eq!(offline["message"].as_str().unwrap_or_default(), answer.message(), "{case}");
        assert_eq!(offline.get("patched").unwrap_or(sent), &stored, "{case}");
    }
}

#[tokio::test]
async fn an_object_older_than_its_policy_is_checked_only_when_a_checked_field_changes() {
    let policy = "P p {requireServiceAccount: true, gitRepo: {defaultClientSecretName: k}}";
    let usher = Usher::launch().policies(&governing("a", policy)).start().await;
    let mut old = subject("GitRepo", "a", "{repo: r, pollingInterval: 1m, serviceAccount: ''}");
    old["metadata"]["finalizers"] = json!(["fleet.cattle.io/gitrepo-finalizer"]);
    old["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    let rewritten = subject("GitRepo", "a", "{repo: r, pollingInterval: 1m0s}");
    let mut moved = old.clone();
    moved["spec"]["repo"] = json!("other");

    for review in [
        Review::update(old.clone(), rewritten),
        Review::update(old.clone(), moved.clone()).with("subResource", "status"),
        Review::delete(old.clone()),
    ] {
        assert_eq!(usher.mutate(&review).await.patch(), None);
        assert!(usher.validate(&review).await.allowed());
    }
    let review = Review::update(old, moved);
    assert_eq!(
        usher.mutate(&review).await.patched(review.object())["spec"]["clientSecretName"],
        "k"
    );
    assert_eq!(violations(usher.validate(&review).await.message()), [REQUIRED]);
}

#[tokio::test]
async fn a_changed_target_is_checked_and_named() {
    let usher = Usher::launch().policies(&governing("a", ONLY_CI)).start().await;
    let old = subject("Bundle", "a", "{serviceAccount: ci, targets: [{name: eu}]}");
    let answer = usher.validate(&Review::update(old, subject("Bundle", "a", ROOT_TARGET))).await;
    let origin = "(Policy a/p, rule allowedServiceAccounts, field spec.targets[1].serviceAccount)";
    assert_eq!(answer.message(), format!("{ROOT_REFUSED} {origin}"));
}

#[tokio::test]
async fn only_the_exact_exempt_user_is_left_alone() {
    let launch = Usher::launch().policies(&governing("a", REQUIRE));
    let usher = launch.args(["--fleet-exempt-user", "fleet-controller"]).start().await;
    for (user, allowed) in [("fleet-controller", true), ("fleet-controller2", false), ("", false)] {
        let review = Review::create(subject("Bundle", "a", "{}")).user(user);
        assert_eq!(usher.validate(&review).await.allowed(), allowed, "{user}");
    }
}

#[tokio::test]
async fn a_policy_is_checked_among_its_neighbours_when_applied() {
    let usher = Usher::launch().policies(&governing("a", ONLY_CI)).start().await;
    let policy = |text: &str| yaml(&governing("a", text));

    let clashing = policy("P q {helmOp: {defaultServiceAccount: ops}}");
    let answer = usher.validate(&Review::create(clashing)).await;
    assert!(answer.allowed());
    assert_eq!(
        answer.warnings(),
        [
            "helmOp.defaultServiceAccount: a HelmOp that gets the default serviceAccount will be denied: \
         ops not in allowed set [ci]"
        ]
    );
    let replacing = policy("P p {helmOp: {defaultServiceAccount: ops}}");
    assert_eq!(usher.validate(&Review::create(replacing)).await.warnings(), [""; 0]);

    let broken = policy("R r {allowedRepoPatterns: [a, 'b**']}");
    assert_eq!(
        usher.validate(&Review::create(broken.clone())).await.message(),
        "GitRepoRestriction a/r is invalid: allowedRepoPatterns[1]: GitRepoRestriction failed to \
         compile regex 'b**': error parsing regexp: invalid nested repetition operator: `**`"
    );
    let mut held = broken.clone();
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    assert!(usher.validate(&Review::update(held, broken.clone())).await.allowed());
    assert!(usher.validate(&Review::delete(broken)).await.allowed());

    let patterns = vec!["a{1000}".repeat(400); 3];
    let huge = policy(&format!("R r {{allowedRepoPatterns: {patterns:?}}}"));
    let answer = usher.validate(&Review::create(huge)).await;
    assert!(answer.message().ends_with("the compiled patterns are past the limit of 4 MiB"));
}
