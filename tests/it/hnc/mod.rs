//! HNC's validators, on a server whose files stand for the cluster, and in `usher apply`.

mod apply;
mod conflicts;
mod hierarchy;
mod types;

use serde_json::Value;

use crate::support::hnc::{CONFIG_PATH, HIERARCHY_PATH, mode, object, stream, tree};
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

async fn serving(documents: &[Value], flags: &[&str]) -> Usher {
    let launch = Usher::launch().policies(&stream(documents));
    launch.args(["--hnc-namespace", "hnc-system"]).args(flags).start().await
}

/// The answer, which must be the same on `/validate` and on upstream's path.
async fn ask(usher: &Usher, review: &Review) -> Answer {
    let is_config = review.0["request"]["kind"]["kind"] == "HNCConfiguration";
    let path = if is_config { CONFIG_PATH } else { HIERARCHY_PATH };
    let review = &review.clone();
    let answer = Answer::read(review, &usher.post(&format!("{path}?timeout=30s"), review).await);
    assert_eq!(
        answer.0,
        Answer::read(review, &usher.post("/validate?timeout=30s", review).await).0
    );
    answer
}

fn verdict(answer: &Answer) -> (u64, &str) {
    let code = answer.0["status"]["code"].as_u64().unwrap();
    assert_eq!(answer.allowed(), code == 200, "{answer:?}");
    (code, answer.message())
}

fn token(namespace: &str) -> Value {
    object("Secret", namespace, "token")
}

/// The usual tree, with documents that add to it or replace its own.
fn tree_with(documents: impl IntoIterator<Item = Value>) -> Vec<Value> {
    tree().into_iter().chain(documents).collect()
}

/// The tree with a `token` in `org` and one in `team`.
fn pair_with(documents: impl IntoIterator<Item = Value>) -> Vec<Value> {
    tree_with([token("org"), token("team")].into_iter().chain(documents))
}

fn change(resource: &str, from: &str, to: &str) -> Review {
    Review::update(mode(resource, from), mode(resource, to))
}

/// `object` with one entry of its `labels` or `annotations`.
fn marked(mut object: Value, map: &str, key: &str, value: &str) -> Value {
    object["metadata"][map][key] = value.into();
    object
}
