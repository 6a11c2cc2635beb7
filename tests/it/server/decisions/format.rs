//! What a line says.

use std::fs;

use serde_json::{Value, json};

use super::{lines, logging, written};
use crate::support::client::Protocol;
use crate::support::kyverno::{cluster_policy, config_map, pod, showing, yaml};
use crate::support::repo_path;
use crate::support::review::Review;
use crate::support::usher::Launch;

fn as_released() -> Launch {
    let policies = fs::read_to_string(repo_path("tests/fixtures/decision-log-1.yaml")).unwrap();
    logging(&policies).args(["--exception-namespace", "platform"])
}

/// Whether `new` says all that `old` does.
fn extends(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => {
            old.iter().all(|(key, value)| key == "time" || extends(&new[key], value))
        }
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| extends(new, old))
        }
        _ => new == old,
    }
}

/// The fixture is never written again: a change that fails this test needs a new version.
#[tokio::test]
async fn the_released_format_is_still_written() {
    let released = fs::read_to_string(repo_path("tests/fixtures/decision-log-1.jsonl")).unwrap();
    let mut released = lines(&released);
    released.retain(|line| line.get("dropped").is_none());
    let usher = as_released().start().await;
    for line in &released {
        let path = format!("/{}", line["phase"].as_str().unwrap());
        usher.post(&path, &Review(line["review"].clone())).await;
    }
    let now = lines(&written(&usher).await);
    assert_eq!((now.len(), released.len()), (10, 10));
    for (now, released) in now.iter().zip(&released) {
        assert!(extends(now, released), "{now:#}\n{released:#}");
        assert_eq!(now.as_object().unwrap().keys().next_back().unwrap(), "review");
        let time = now["time"].as_str().unwrap();
        assert!(time.len() == 30 && humantime::parse_rfc3339(time).is_ok(), "{time}");
    }
}

#[tokio::test]
async fn a_review_is_copied_as_it_came_but_for_its_line_breaks() {
    let usher = as_released().start().await;
    let review = Review::create(config_map("shop", "a", json!({"text": "two\nlines"})));
    let pretty = format!("{:#}", review.0).replace('\n', "\r\n");
    let mut connection = usher.connect(Protocol::Http1).await;
    let reply = connection.post("/validate", format!("\u{feff}{pretty}\n")).await.unwrap();
    assert_eq!(reply.status, 200);
    assert_eq!(connection.post("/validate", "{}").await.unwrap().status, 400);

    let text = written(&usher).await;
    assert!(text.ends_with(&format!("\"review\":{}}}\n", pretty.replace("\r\n", "  "))), "{text}");
    let [line] = &lines(&text)[..] else { panic!("a refusal is no decision: {text}") };
    assert_eq!((&line["review"], line.get("redacted")), (&review.0, None));
}

#[tokio::test]
async fn of_the_calls_for_one_write_one_leads_in_each_phase() {
    let usher = as_released().start().await;
    let review = Review::create(pod("shop", "app"));
    for path in ["/mutate/fail/cluster", "/validate/fail/cluster", "/validate/ignore/namespaced"] {
        usher.post(path, &review).await;
    }
    let told = |line: &Value| {
        let policies = line["policies"].as_array().unwrap();
        let ran = policies.iter().filter(|it| it["ran"] == true).map(|it| &it["name"]);
        json!([line["lead"], policies.len(), Vec::from_iter(ran)])
    };
    assert_eq!(
        Value::from_iter(lines(&written(&usher).await).iter().map(told)),
        json!([[true, 3, ["defaults"]], [true, 3, ["registries"]], [false, 3, ["team"]]])
    );
}

#[tokio::test]
async fn a_shadow_logs_what_it_would_have_answered() {
    let usher = as_released().args(["--shadow"]).start().await;
    let review = Review::create(pod("shop", "app"));
    assert_eq!(usher.mutate(&review).await.patch(), None);
    assert!(usher.validate(&review).await.allowed());
    let [mutation, validation] = &lines(&written(&usher).await)[..] else { panic!() };
    assert_eq!(json!([mutation["shadow"], mutation["patch"][0]["op"]]), json!([true, "add"]));
    assert_eq!(json!([validation["shadow"], validation["allowed"]]), json!([true, false]));
}

#[tokio::test]
async fn a_lookup_is_logged_once_with_its_error_or_without_a_large_value() {
    let context =
        |name| format!("[{{name: map, configMap: {{name: {name}, namespace: default}}}}]");
    let reading = |name, map| cluster_policy(name, showing("app", &context(map), "{{ map.kind }}"));
    let mut lenient = reading("c", "absent");
    lenient["spec"]["failurePolicy"] = "Ignore".into();
    let large = config_map("default", "large", json!({"x": "x".repeat(300 << 10)}));
    let documents = json!([reading("a", "large"), reading("b", "large"), lenient, large]);
    let usher = logging(&documents.to_string()).start().await;
    usher.validate(&Review::create(pod("default", "app"))).await;

    let line = &lines(&written(&usher).await)[0];
    let expected =
        "[{need: ConfigMap default/large, omitted: size}, {need: ConfigMap default/absent,
        error: 'not found among the documents given, and there is no cluster to ask'}]";
    assert_eq!(line["lookups"], yaml(expected));
    let ignored = &line["results"][2];
    assert_eq!(json!([ignored["result"], ignored["action"]]), json!(["error", "warn"]));
}
