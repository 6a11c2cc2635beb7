//! Aperture's own policies: each is allowed as it stands, and denied with one field broken.

use serde_json::{Value, json};

use super::{Tally, corpus, entries, read};
use crate::aperture::{NAMESPACE, serve};
use crate::cli::yaml;
use crate::support::client::Protocol;
use crate::support::review::{Answer, Review};

const BREAKAGES_PER_POLICY: usize = 40;

/// A JSON pointer, a value that is wrong there, and the path that a denial must name.
type Breakage = (String, Value, String);

fn breakages(value: &Value, pointer: &str, path: &str, found: &mut Vec<Breakage>) {
    let key = pointer.rsplit('/').next().unwrap();
    let mut wrong = vec![if value.is_array() { json!("text") } else { json!([]) }];
    match value {
        // What these hold is free-form.
        _ if matches!(key, "receivers" | "processors") => {}
        Value::Object(members) => members.iter().for_each(|(key, member)| {
            let pointer = format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"));
            breakages(member, &pointer, &format!("{path}.{key}"), found);
        }),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| {
            breakages(item, &format!("{pointer}/{index}"), &format!("{path}[{index}]"), found);
        }),
        Value::Number(_) => wrong.push(json!("many")),
        _ => {}
    }
    wrong.extend(match key {
        "signal_name" if pointer.contains("/in_ports/") => Some(json!("NOTHING_PRODUCES_THIS")),
        "control_point" | "alert_name" => Some(json!("")),
        "operator" | "severity" | "from" => Some(json!("other")),
        "selectors" | "steps" => Some(json!([])),
        "slope" => Some(json!(0)),
        "module" => Some(json!(format!("{}\nextra := nope(1)", value.as_str().unwrap()))),
        _ if key.ends_with("interval") || key.ends_with("_window") => Some(json!("1m")),
        _ => None,
    });
    found.extend(wrong.into_iter().map(|wrong| (pointer.to_owned(), wrong, path.to_owned())));
}

#[tokio::test]
async fn policies_pass_and_their_breakages_are_denied() {
    let Some(folder) = corpus::find("aperture/valid") else { return };
    let usher = serve().await;
    let mut connection = usher.connect(Protocol::Http1).await;
    let mut ask = async |policy: Value| {
        let review = Review::create(policy).with("namespace", NAMESPACE);
        Answer::read(&review, &connection.post("/validate/policy", review.bytes()).await.unwrap())
    };
    let (mut valid, mut broken) = (Tally::default(), Tally::default());
    let mut rng = fastrand::Rng::with_seed(33);
    for file in entries(&folder) {
        let policy = yaml(&read(&file));
        let answer = ask(policy.clone()).await;
        valid.check(answer.allowed() && answer.warnings().is_empty(), || {
            format!("{file:?}: {answer:?}")
        });

        let mut all = Vec::new();
        breakages(&policy["spec"], "/spec", "spec", &mut all);
        for (pointer, wrong, path) in rng.choose_multiple(all, BREAKAGES_PER_POLICY) {
            let mut policy = policy.clone();
            *policy.pointer_mut(&pointer).unwrap() = wrong.clone();
            let answer = ask(policy).await;
            let is_named = answer.message().contains(&format!("(field {path})"));
            broken.check(!answer.allowed() && is_named, || {
                format!("{file:?}: {path}: {wrong}: {answer:?}")
            });
        }
    }
    valid.finish("aperture", 33);
    broken.finish("aperture-broken", 1200);
}
