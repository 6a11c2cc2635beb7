//! Keeps the data of a Secret out of what is said about it.

use base64::Engine;

use super::answer::MAX_MESSAGE_BYTES;
use crate::model::budget::{Halt, Lane};
use crate::model::json::Json;
use crate::model::lookup::{Holds, Need};
use crate::model::outcome::Outcome;
use crate::model::program::Context;
use crate::model::text::REDACTED;

/// Replacing anything shorter would garble the message, and show the value by what is missing.
pub const SHORTEST: usize = 3;

/// The bytes that may be searched for one request. A text that there is no time for is hidden whole.
const MAX_SEARCHED: usize = 128 << 20;

/// Replaces each value of the Secret, encoded or not, wherever a policy has put it into a message,
/// a finding or an audit annotation.
pub fn redact<'a>(cx: &Context<'a>, outcomes: &mut [Outcome<'a>]) -> Result<(), Halt> {
    let is_silent = |outcome: &Outcome<'_>| {
        outcome.message.is_empty() && outcome.findings.is_empty() && outcome.annotations.is_empty()
    };
    let (arena, request) = (cx.arena, cx.request);
    if !request.is_about_a_secret() || outcomes.iter().all(is_silent) {
        return Ok(());
    }
    let values = secret_values([request.object, request.old_object]);
    let cost = |text: &str| values.len() * (16 + text.len().min(MAX_MESSAGE_BYTES));
    let texts = outcomes.iter().flat_map(|outcome| {
        let annotations = outcome.annotations.iter().map(|(_, value)| value);
        outcome.findings.iter().chain(annotations).chain([&outcome.message])
    });
    if texts.map(|text| cost(text)).sum::<usize>() > 1 << 20 {
        cx.budget.require(Lane::Blocking)?;
    }
    let mut left = MAX_SEARCHED;
    let mut hide = |text: &'a str| match left.checked_sub(cost(text)) {
        _ if text.is_empty() => text,
        Some(rest) => {
            left = rest;
            let hidden = without(&values, text, MAX_MESSAGE_BYTES);
            hidden.map_or(text, |hidden| arena.alloc_str(&hidden))
        }
        None => REDACTED,
    };
    for outcome in outcomes {
        outcome.message = hide(outcome.message);
        outcome.findings =
            arena.alloc_slice_fill_iter(outcome.findings.iter().map(|finding| hide(finding)));
        outcome.annotations = arena.alloc_slice_fill_iter(
            outcome.annotations.iter().map(|(key, value)| (*key, hide(value))),
        );
    }
    Ok(())
}

/// The first `limit` bytes of `text`, with marks for `values`. Nothing if that is `text` itself.
///
/// Each value is sought in the original, since one may occur in the mark that replaces another.
pub fn without(values: &[String], text: &str, limit: usize) -> Option<String> {
    let shown = text.floor_char_boundary(limit);
    // By the position of each byte, where the longest value that starts there ends.
    let mut ends = Vec::new();
    for value in values.iter().filter(|value| value.len() <= text.len()) {
        let searched = text.split_at(text.floor_char_boundary(shown + value.len())).0;
        for (start, _) in searched.match_indices(value.as_str()) {
            ends.resize(shown, 0);
            if let Some(end) = ends.get_mut(start) {
                *end = (start + value.len()).max(*end);
            }
        }
    }
    if ends.is_empty() && shown == text.len() {
        return None;
    }
    let (mut hidden, mut done) = (String::new(), 0);
    for (start, end) in ends.into_iter().enumerate().filter(|(_, end)| *end > 0) {
        if let Some(before) = text.get(done..start) {
            hidden.extend([before, REDACTED]);
        }
        done = done.max(end);
    }
    hidden.push_str(text.get(done..shown).unwrap_or_default());
    hidden.push_str(if done.max(shown) < text.len() { "..." } else { "" });
    Some(hidden)
}

/// The Secrets in an object or a list. The items of a list need not say their kind, so the lookup
/// that gave it counts too.
pub fn secrets_in<'a>(need: Option<&Need<'_>>, json: Json<'a>) -> Vec<Json<'a>> {
    let gives_secrets = |need: &Need<'_>| match need.holds() {
        Holds::Secrets => true,
        Holds::Objects => false,
        // A service has only its address to go by.
        Holds::Anything => need.to_string().contains("/secrets"),
    };
    let are_secrets = json.at("kind").text() == "SecretList" || need.is_some_and(gives_secrets);
    let items = json.items().iter().chain(json.at("items").items()).copied();
    let is_secret =
        |it: &Json<'_>| it.at("kind").text() == "Secret" || are_secrets && it.get("data").is_some();
    [json].into_iter().chain(items).filter(is_secret).collect()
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
    values.sort_unstable_by(|a, b| (b.len(), a).cmp(&(a.len(), b)));
    values.dedup();
    values
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::json::Arena;
    use crate::model::json::testing::yaml;
    use crate::model::lookup::{Call, Destination, Shared};

    #[test]
    fn secrets_are_found_in_each_form_of_an_answer() {
        let arena = Arena::new();
        for (resource, answer, expected) in [
            (None, "{kind: Secret, data: {}}", 1),
            (None, "{kind: ConfigMap, data: {}}", 0),
            (None, "[{kind: Secret, data: {}}, {kind: ConfigMap, data: {}}]", 1),
            (None, "{kind: List, items: [{kind: Secret}, {kind: Secret}]}", 2),
            (None, "{kind: SecretList, items: [{data: {}}, {data: {}}]}", 2),
            (Some("secrets"), "[{data: {}}, {data: {}}]", 2),
            (Some("configmaps"), "[{data: {}}, {data: {}}]", 0),
        ] {
            let need = resource.map(|resource| Need::Shared {
                source: Shared::Objects { group: "", version: "v1", resource, namespace: "" },
                name: "entry",
            });
            assert_eq!(secrets_in(need.as_ref(), yaml(&arena, answer)).len(), expected, "{answer}");
        }
    }

    #[test]
    fn a_name_does_not_make_a_secret() {
        let arena = Arena::new();
        let call = |destination| Need::Call(Call { destination, body: None });
        let api = |path| call(Destination::ApiServer(path));
        let service = |url| call(Destination::Service { url, headers: &[], ca_bundle: "" });
        for (need, expected) in [
            (Need::ConfigMap { namespace: "shop", name: "secrets-policy", templated: false }, 0),
            (api("/api/v1/namespaces/secrets/configmaps/limits"), 0),
            (api("/apis/acme.test/v1/secretstores"), 0),
            (api("/api/v1/namespaces/shop/secrets/token"), 1),
            (api("/api/v1/secrets?limit=1"), 1),
            (service("https://a.test/v1/secrets/token"), 1),
            (service("https://a.test/v1/limits"), 0),
        ] {
            let found = secrets_in(Some(&need), yaml(&arena, "{data: {a: b}}"));
            assert_eq!(found.len(), expected, "{need}");
        }
    }

    #[test]
    fn values_are_sought_in_the_text_and_never_in_a_mark() {
        let values = ["hunter2", "2fast", "red", "act"].map(String::from);
        let hide = |text: &str| without(&values, text, MAX_MESSAGE_BYTES);
        assert_eq!(hide("nothing"), None);
        assert_eq!(hide("required, exact").unwrap(), "requi[redacted], ex[redacted]");
        assert_eq!(hide("é hunter2fast redred").unwrap(), "é [redacted] [redacted][redacted]");

        let padding = "x".repeat(MAX_MESSAGE_BYTES - 3);
        assert_eq!(
            hide(&format!("{padding}hunter2 red")).unwrap(),
            padding.clone() + "[redacted]..."
        );
        assert_eq!(hide(&format!("{padding}xxx red")).unwrap(), padding + "xxx...");
    }
}
