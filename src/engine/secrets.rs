//! Keeps the data of a Secret out of what is said about it.

use base64::Engine;

use crate::model::json::{Arena, Json};
use crate::model::outcome::Outcome;
use crate::model::request::Request;

/// Replacing anything shorter would garble the message, and show the value by what is missing.
const SHORTEST: usize = 3;

/// Replaces each value of the Secret, encoded or not, wherever a policy has put it into a message,
/// a finding or an audit annotation.
pub fn redact<'a>(arena: &'a Arena, request: &Request<'a>, outcomes: &mut [Outcome<'a>]) {
    let is_silent = |outcome: &Outcome<'_>| {
        outcome.message.is_empty() && outcome.findings.is_empty() && outcome.annotations.is_empty()
    };
    if !request.is_about_a_secret() || outcomes.iter().all(is_silent) {
        return;
    }
    let values = secret_values([request.object, request.old_object]);
    let hide = |mut text: &'a str| {
        for value in &values {
            if text.contains(value) {
                text = arena.alloc_str(&text.replace(value, "[redacted]"));
            }
        }
        text
    };
    for outcome in outcomes {
        outcome.message = hide(outcome.message);
        outcome.findings =
            arena.alloc_slice_fill_iter(outcome.findings.iter().map(|finding| hide(finding)));
        outcome.annotations = arena.alloc_slice_fill_iter(
            outcome.annotations.iter().map(|(key, value)| (*key, hide(value))),
        );
    }
}

/// The values that two versions of a Secret hold, encoded and not, the longest first.
pub fn secret_values(versions: [Json<'_>; 2]) -> Vec<String> {
    let mut values = Vec::new();
    for object in versions {
        for (_, value) in
            object.at("data").members().iter().chain(object.at("stringData").members())
        {
            let decoded = base64::engine::general_purpose::STANDARD.decode(value.text()).ok();
            values.extend(decoded.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned()));
            values.push(value.text().to_owned());
        }
    }
    values.retain(|value| value.len() >= SHORTEST);
    // One value may hold another.
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values
}
