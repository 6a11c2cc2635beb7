//! Aperture's Policy, through the webhook and the commands. Here: what the cases share.

mod circuit;
mod classifiers;
mod fields;
mod offline;
mod request_checks;

use serde_json::{Value, json};

use crate::cli::yaml;
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;

pub const NAMESPACE: &str = "aperture-system";
const PATH: &str = "/validate/policy";
const SELECTORS: &str = "selectors: [{control_point: ingress}]";

pub async fn serve() -> Usher {
    Usher::launch().args(["--aperture-namespace", NAMESPACE]).start().await
}

/// The Policy `shop`.
fn policy(spec: &str) -> Value {
    json!({
        "apiVersion": "fluxninja.com/v1alpha1",
        "kind": "Policy",
        "metadata": {"name": "shop", "namespace": NAMESPACE},
        "spec": yaml(spec),
    })
}

fn circuit(components: &str) -> String {
    format!("{{circuit: {{components: [{components}]}}}}")
}

fn classifier(fields: &str) -> String {
    format!("{{resources: {{flow_control: {{classifiers: [{{{SELECTORS}, {fields}}}]}}}}}}")
}

fn rego(module: &str) -> String {
    classifier(&format!("rego: {{labels: {{tier: {{}}}}, module: {}}}", json!(module)))
}

async fn ask(usher: &Usher, review: &Review) -> Answer {
    Answer::read(review, &usher.post(PATH, review).await)
}

enum Expected {
    Allowed,
    /// With one warning, which holds this.
    Warned(&'static str),
    /// With a message that holds this.
    Denied(&'static str),
}

/// Each spec must get the same answer on upstream's path and on `/validate`.
async fn assert_cases(cases: impl IntoIterator<Item = (String, Expected)>) {
    let (usher, mut failures) = (serve().await, Vec::new());
    for (spec, expected) in cases {
        let review = Review::create(policy(&spec));
        let answer = ask(&usher, &review).await;
        assert_eq!(answer.0, usher.validate(&review).await.0);
        let is_right = match (expected, answer.allowed(), answer.warnings().as_slice()) {
            (Expected::Allowed, true, []) => true,
            (Expected::Warned(part), true, [warning]) => warning.contains(part),
            (Expected::Denied(part), false, _) => {
                answer.message().starts_with("shop: ") && answer.message().contains(part)
            }
            _ => false,
        };
        failures
            .extend((!is_right).then(|| format!("{spec:.300}\n  {:.600}", answer.0.to_string())));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
