//! The HTML report, in headless Chromium.

use serde_json::{Value, json};

use crate::cli::{Scratch, example, policy};
use crate::replay::{defaulting, labelled, record, requiring};
use crate::support::browser::Browser;
use crate::support::review::Review;
use crate::support::{cluster, repo_path, wait};

async fn open(scratch: Scratch, line: &str) -> (Scratch, Browser) {
    let output = scratch.run(line);
    assert_eq!((output.code, output.stderr.as_str()), (1, ""));
    let scratch = scratch.file("report.html", output.stdout);
    let browser = Browser::open(&scratch.path("report.html")).await;
    (scratch, browser)
}

async fn range(browser: &Browser) -> String {
    browser.texts("#range").await.remove(0)
}

fn list(items: impl Iterator<Item = Value>) -> String {
    cluster::list(items.collect()).to_string()
}

const SHOP: &str = r#"
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: pinned-images}
spec:
  rules:
    - name: no-latest
      match: {any: [{resources: {kinds: [Pod]}}]}
      validate: {message: Pin the image to a version., pattern: {spec: {containers: [{image: "!*:latest"}]}}}
---
apiVersion: policies.kyverno.io/v1
kind: ValidatingPolicy
metadata: {name: unprivileged}
spec:
  validationActions: [Deny]
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  validations:
    - expression: object.spec.containers.all(c, c.securityContext.privileged == false)
      message: Containers may not be privileged.
"#;

/// `UPDATE_DOCS=1 cargo test` takes the screenshot for the docs.
#[tokio::test]
async fn the_page_has_totals_charts_and_rows_that_open() {
    let pod = |n: usize| {
        let namespace = ["shop", "billing", "shop", "search", "ci", "shop", "billing"][n % 7];
        let labels = if n % 4 == 1 { json!({}) } else { json!({"team": namespace}) };
        let image =
            format!("registry.example/app:{}", if n.is_multiple_of(3) { "latest" } else { "1.4" });
        let container =
            json!({"name": "app", "image": image, "securityContext": {"privileged": n % 21 == 4}});
        json!({"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]},
            "metadata": {"name": format!("app-{n}"), "namespace": namespace, "labels": labels}})
    };
    let scratch = Scratch::new()
        .file("p/shop.yaml", SHOP)
        .file("p/team.yaml", example("roll-out/require-team.yaml"))
        .file("pods.json", list((0..420).map(pod)));
    let (_scratch, browser) = open(scratch, "apply p -r pods.json -o html").await;

    let totals = browser.texts("#totals li").await;
    assert_eq!(totals[..2], ["20 manifests denied", "400 allowed"]);
    assert_eq!([&totals[3], &totals[6]], ["265 results fail", "995 pass"]);
    assert_eq!(range(&browser).await, "1 to 100 of 1,260");
    let bars = "[...document.querySelectorAll('#by-policy button')].map(it => it.title)";
    assert_eq!(
        browser.evaluate(bars).await,
        json!([
            "pinned-images: 140 fail, 280 pass",
            "require-team: 105 fail, 315 pass",
            "unprivileged: 20 fail, 400 pass"
        ])
    );
    assert_eq!(browser.texts("#by-namespace .name").await[..2], ["shop", "billing"]);

    browser.click("#rows tr:nth-child(4) button").await;
    let opened = browser.texts("#rows pre").await;
    assert!(opened[0].contains("item 0 of object.spec.containers"), "{opened:?}");
    assert!(opened[0].contains("expected == false\n"), "{opened:?}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(repo_path("docs/guide/report.png"), browser.screenshot().await).unwrap();
    }
    browser.click("#rows tr:nth-child(4) button").await;
    assert_eq!(browser.texts("#rows pre").await, [""; 0]);

    browser.click("#results input[value=pass]").await;
    assert_eq!(range(&browser).await, "1 to 100 of 265");
    browser.click("#by-policy button:nth-child(3)").await;
    assert_eq!(range(&browser).await, "1 to 20 of 20");
    assert_eq!(browser.texts("#by-namespace button").await, ["ci20"]);
    browser.type_into("#search", "PRIVILEGED app-25").await;
    assert_eq!(range(&browser).await, "1 to 2 of 2");
    browser.type_into("#search", "x").await;
    assert_eq!(range(&browser).await, "No results");
    browser.click("button[type=reset]").await;
    wait::until("all rows", async || range(&browser).await == "1 to 100 of 1,260").await;
    assert_eq!(browser.console().await, json!([]));
}

#[tokio::test]
async fn names_and_messages_stay_text() {
    let attack = r#"</script><!--<img src=x onerror="document.title='taken'">&amp;"#;
    let deny = "validate: {message: '{{ request.object.data.m }}', pattern: {data: {m: safe}}}";
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"m": attack},
        "metadata": {"name": attack, "namespace": attack}});
    let broken = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": attack}, "spec": {"rules": 1}});
    let scratch = Scratch::new()
        .file("p/a.yaml", policy("ConfigMap", deny))
        .file("p/<b>.json", broken.to_string())
        .file("r.json", object.to_string());
    let (_scratch, browser) = open(scratch, "apply p -r r.json -o html").await;

    browser.click("#rows button").await;
    for selector in ["#notes", "#by-namespace .name", "#namespace", "#rows tr.row", "#rows pre"] {
        let texts = browser.texts(selector).await;
        assert!(texts[0].contains(attack), "{selector}: {texts:?}");
    }
    let foreign = "[document.title, document.querySelectorAll('img, #notes b').length, \
        document.scripts.length, performance.getEntriesByType('resource').length]";
    assert_eq!(browser.evaluate(foreign).await, json!(["usher apply", 0, 2, 0]));
    assert_eq!(browser.console().await, json!([]));
}

#[tokio::test]
async fn fifty_thousand_results_are_a_small_document_that_filters_and_turns_pages() {
    let rule = |n| {
        json!({"name": format!("r{n}"), "match": {"resources": {"kinds": ["ConfigMap"]}},
            "validate": {"pattern": {"data": {format!("k{n}"): "?*"}}}})
    };
    let policy = |n| {
        json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy",
            "metadata": {"name": format!("p{n}")}, "spec": {"rules": [rule(n)]}})
    };
    let map = |n| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"k0": "v"},
            "metadata": {"name": format!("m{n:04}"), "namespace": format!("n{}", n % 250)}})
    };
    let scratch = Scratch::new()
        .file("p.json", list((0..20).map(policy)))
        .file("r.json", list((0..2500).map(map)));
    let (_scratch, browser) = open(scratch, "apply p.json -r r.json -o html").await;

    assert_eq!(range(&browser).await, "1 to 100 of 50,000");
    let elements = browser.evaluate("document.querySelectorAll('*').length").await;
    assert!(elements.as_u64().unwrap() < 2500, "{elements}");
    browser.click("#next").await;
    assert_eq!(range(&browser).await, "101 to 200 of 50,000");
    browser.type_into("#search", "m2499 p19").await;
    assert_eq!(range(&browser).await, "1 to 1 of 1");
    browser.click("#rows button").await;
    assert!(browser.texts("#rows pre").await[0].contains("field data.k19: false"));
}

#[tokio::test]
async fn a_difference_of_a_replay_opens_to_its_explanation() {
    let writes = [("a", "{tier: x}"), ("b", "{team: x}"), ("c", "{tier: x, team: x, app: x}")]
        .map(|(name, labels)| Review::create(labelled("shop", name, labels)).user("<b>ann"));
    let log = record(&[requiring("tier")], &[], &["/mutate", "/validate"], &writes).await;
    let mut idle = requiring("port");
    idle["spec"]["rules"][0]["match"]["resources"]["kinds"] = json!(["Service"]);
    let policies = list([requiring("team"), defaulting("app", "web"), idle].into_iter());
    let scratch = Scratch::new().file("log", log).file("p.json", policies);
    let (_scratch, browser) = open(scratch, "replay log --policies p.json -o html").await;

    assert_eq!(browser.texts("#totals li").await[1], "1 newly allowed");
    let idle = "Rules that never matched: ClusterPolicy require-port, rule rule";
    assert_eq!(browser.texts("#notes li").await, [idle]);
    browser.click("#rows button").await;
    let denied = browser.texts("#rows pre").await.remove(0);
    assert!(denied.starts_with("newly denied CREATE Pod shop/a by <b>ann (log:"), "{denied}");
    assert!(denied.contains("field metadata.labels.team: false"), "{denied}");
    browser.type_into("#search", "patched shop/b").await;
    browser.click("#rows button").await;
    let patched = browser.texts("#rows pre").await.remove(0);
    assert!(patched.contains("diff:") && patched.contains("+    app: web"), "{patched}");
    assert_eq!(browser.console().await, json!([]));
}
