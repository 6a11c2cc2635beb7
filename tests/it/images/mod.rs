//! Images in a real registry, signed by the real cosign. Here: what the tests share.

mod cache;
mod cases;
mod clouds;
mod commands;
pub mod credentials;
mod guard;
pub mod manifests;
mod outages;
mod protocol;
mod revocation;
mod rules;
pub mod tampering;

use serde_json::{Value, json};

use crate::support::images::cases::{by_key, signed_by_a, signed_by_a_in_cel, verifying};
use crate::support::images::pod_of;
use crate::support::kyverno::yaml;
use crate::support::review::Review;
use crate::support::usher::Usher;

fn with_spec(mut policy: Value, field: &str, value: Value) -> Value {
    policy["spec"][field] = value;
    policy
}

/// The same for the namespace `shop` alone.
fn namespaced(mut policy: Value) -> Value {
    let is_cel = policy["kind"] == "ImageValidatingPolicy";
    policy["kind"] = if is_cel { "NamespacedImageValidatingPolicy" } else { "Policy" }.into();
    policy["metadata"]["namespace"] = "shop".into();
    policy
}

/// The denial of a Pod with these images, or else "allowed".
async fn verdict(usher: &Usher, images: &[&str]) -> String {
    verdict_of(usher, &Review::create(pod_of(images))).await
}

async fn verdict_of(usher: &Usher, review: &Review) -> String {
    let (answer, _) = usher.admit(review).await;
    if answer.allowed() { "allowed".to_owned() } else { answer.message().to_owned() }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}
