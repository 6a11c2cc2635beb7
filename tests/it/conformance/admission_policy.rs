//! Reviews that kube-apiserver sent, with what its own ValidatingAdmissionPolicy plugin answered.

use serde_json::{Value, json};

use super::{Tally, corpus, entries, is_fetched, read};
use crate::support::client::Protocol;
use crate::support::usher::Usher;

const CASES: usize = 494;

#[tokio::test]
async fn admission_policy() {
    if is_fetched() {
        let skipped = [("the recorded reviews have no public source".to_owned(), CASES)].into();
        return Tally { skipped, ..Tally::default() }.finish("admission-policy", 0);
    }
    let Some(folder) = corpus::find("admission-policy") else { return };
    let (definition, mut tally) = (read(&folder.join("params-crd.yaml")), Tally::default());
    for control in entries(&folder).into_iter().filter(|path| path.is_dir()) {
        let policies = format!("{definition}\n---\n{}", read(&control.join("policies.yaml")));
        let usher = Usher::launch().policies(&policies).start().await;
        let mut connection = usher.connect(Protocol::Http1).await;
        for line in read(&control.join("cases.jsonl")).lines() {
            let case: Value = serde_json::from_str(line).unwrap();
            let reply =
                connection.post("/validate", case["review"].to_string()).await.unwrap().json();
            let (found, expected) = (&reply["response"], &case["expected"]);
            let message =
                |status: &Value| status["message"].as_str().unwrap_or_default().to_owned();
            let right = found["allowed"] == expected["allowed"]
                && *found.get("warnings").unwrap_or(&json!([])) == expected["warnings"]
                && ["code", "reason"].iter().all(|key| found["status"][key] == expected[key])
                && message(&found["status"]).starts_with(&message(expected));
            tally.check(right, || {
                format!("{}: {}: {found}, not {expected}", control.display(), case["name"])
            });
        }
    }
    tally.finish("admission-policy", CASES);
}
