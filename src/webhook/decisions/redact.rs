//! Keeps Secrets, tokens and credentials out of a line, in two passes.
//!
//! The first replaces what is secret by where it stands, and remembers the values. The second
//! replaces those values wherever a policy has copied them. Both copy only what they change, and
//! give nothing for a value that they leave as it is.

use std::cell::{Cell, RefCell};

use base64::Engine;

use super::credentials::{is_credential, outside_urls};
use crate::engine::{SHORTEST_SECRET, without_secrets};
use crate::model::json::{self, Arena, Json};
use crate::model::lookup::Holds;
use crate::model::manifest::LAST_APPLIED;
use crate::model::text::{REDACTED, REDACTED_BASE64, one_line};

/// In a document, a shorter value such as `admin` or `true` is most likely there by chance.
const SHORTEST_IN_DOCUMENTS: usize = 8;
/// The bytes that are searched for one line. Any further text is hidden whole.
const MAX_SEARCHED: usize = 16 << 20;

pub struct Redactor<'a> {
    arena: &'a Arena,
    values: RefCell<Vec<String>>,
    searchable: Cell<usize>,
    /// Whether the first pass is within a document that a string holds.
    is_quoted: Cell<bool>,
}

fn has_secret_in_yaml(text: &str) -> bool {
    let is_secret = |rest: &str| rest.trim_start_matches([' ', '"', '\'']).starts_with("Secret");
    text.contains("Secret") && text.split("kind:").skip(1).any(is_secret)
}

impl<'a> Redactor<'a> {
    pub fn new(arena: &'a Arena) -> Self {
        Self {
            arena,
            values: RefCell::default(),
            searchable: MAX_SEARCHED.into(),
            is_quoted: false.into(),
        }
    }

    /// In each form in which a message may have it.
    pub fn remember(&self, value: &str) {
        if value.len() < SHORTEST_SECRET {
            return;
        }
        let mut values = self.values.borrow_mut();
        values.push(value.to_owned());
        if value.contains(|c: char| c.is_control() || "'\"\\".contains(c)) {
            let quoted = Json::String(value).to_string();
            let in_json = quoted.get(1..quoted.len() - 1).unwrap_or_default();
            // Kyverno's denial is YAML, which doubles a quote and indents each line.
            let (in_warning, in_yaml) = (one_line(value), value.replace('\'', "''"));
            let forms = [in_json, &in_warning, &in_yaml].into_iter().chain(value.lines());
            values.extend(forms.filter(|form| *form != value).map(str::to_owned));
        }
    }

    /// For Secrets that are too large to be read: any text may hold their values.
    pub fn distrust_all_text(&self) {
        self.searchable.set(0);
        self.remember(REDACTED);
    }

    /// The first pass.
    pub fn document(&self, json: Json<'a>, holds: Holds) -> Option<Json<'a>> {
        let kind = match json {
            Json::String(text) => return self.string(text, holds).map(Json::String),
            _ => json.at("kind").text(),
        };
        let holds = if matches!(kind, "Secret" | "SecretList") { Holds::Secrets } else { holds };
        let first = self.values.borrow().len();
        let redacted = self.children(json, |key, value| match (key, kind, holds) {
            ("data", _, Holds::Secrets) => self.hide(value, REDACTED_BASE64),
            ("stringData", _, Holds::Secrets) => self.hide(value, REDACTED),
            (LAST_APPLIED, _, Holds::Secrets) if !value.text().starts_with('{') => {
                self.hide(value, REDACTED)
            }
            ("spec", "Bundle", _) => self.bundle(value),
            ("spec", "TokenReview", _) | ("status", "TokenRequest", _) => {
                self.document(value, Holds::Anything)
            }
            (_, _, Holds::Anything) if value.as_str().is_some() && is_credential(key) => {
                self.hide(value, REDACTED)
            }
            _ => self.document(value, holds),
        })?;
        let repeated = (holds == Holds::Secrets).then(|| self.repeats(redacted, first));
        repeated.flatten().or(Some(redacted))
    }

    /// Some controllers repeat the data of a Secret in its annotations.
    pub fn repeats(&self, secret: Json<'a>, first: usize) -> Option<Json<'a>> {
        self.children(secret, |key, it| (key == "metadata").then(|| self.in_metadata(it, first))?)
    }

    /// Fleet ships manifests as text, which may be encoded and compressed.
    fn bundle(&self, spec: Json<'a>) -> Option<Json<'a>> {
        let content = |key, _| (key == "content").then_some(Json::String(REDACTED));
        self.children(spec, |key, value| match key {
            "resources" => self.children(value, |_, resource| self.children(resource, content)),
            _ => self.document(value, Holds::Objects),
        })
    }

    /// A string may hold a whole object, as the annotations of kubectl and kapp do.
    fn string(&self, text: &'a str, holds: Holds) -> Option<&'a str> {
        let may_hide = || ["\"Secret", "\"Bundle\""].iter().any(|kind| text.contains(kind));
        if !text.trim_start().starts_with(['{', '[']) || holds != Holds::Secrets && !may_hide() {
            if has_secret_in_yaml(text) {
                return Some(REDACTED);
            }
            return outside_urls(text).map(|clean| &*self.arena.alloc_str(&clean));
        }
        // Only one level, which bounds the depth.
        let Some(quoted) = json::parse(self.arena, text).ok().filter(|_| !self.is_quoted.get())
        else {
            return Some(REDACTED);
        };
        self.is_quoted.set(true);
        let redacted = self.document(quoted, holds);
        self.is_quoted.set(false);
        redacted.map(|json| &*self.arena.alloc_str(&json.to_string()))
    }

    /// Replaces every value, and keeps the keys.
    fn hide(&self, json: Json<'a>, mark: &'static str) -> Option<Json<'a>> {
        match json {
            Json::Null => None,
            Json::Array(_) | Json::Object(_) => self.children(json, |_, it| self.hide(it, mark)),
            Json::String(text) => {
                let base64 = base64::engine::general_purpose::STANDARD;
                self.remember(text.trim());
                match (mark, base64.decode(text)) {
                    (REDACTED_BASE64, Ok(bytes)) => {
                        self.remember(String::from_utf8_lossy(&bytes).trim())
                    }
                    _ => self.remember(&base64.encode(text)),
                }
                Some(Json::String(mark))
            }
            Json::Bool(_) | Json::Int(_) | Json::Float(_) => Some(Json::String(mark)),
        }
    }

    /// The second pass, for a message.
    pub fn text(&self, text: &'a str) -> Option<&'a str> {
        self.prose(text, SHORTEST_SECRET)
    }

    /// The second pass, for the name of a lookup, by which a replay finds its answer.
    pub fn address(&self, text: &'a str) -> Option<&'a str> {
        self.prose(text, SHORTEST_IN_DOCUMENTS)
    }

    fn prose(&self, text: &'a str, shortest: usize) -> Option<&'a str> {
        let hidden = self.without_values(text, 0, shortest);
        let clean = outside_urls(hidden.unwrap_or(text));
        clean.map(|clean| &*self.arena.alloc_str(&clean)).or(hidden)
    }

    /// The second pass, for what a policy has written.
    pub fn written(&self, json: Json<'a>) -> Option<Json<'a>> {
        self.in_strings(json, 0, SHORTEST_SECRET)
    }

    /// The second pass, for an object. What names it stays.
    pub fn copies(&self, json: Json<'a>) -> Option<Json<'a>> {
        if json.as_str().is_some() {
            return self.in_strings(json, 0, SHORTEST_IN_DOCUMENTS);
        }
        self.children(json, |key, value| match key {
            "apiVersion" | "kind" => None,
            "metadata" => self.in_metadata(value, 0),
            _ => self.in_strings(value, 0, SHORTEST_IN_DOCUMENTS),
        })
    }

    fn in_metadata(&self, metadata: Json<'a>, first: usize) -> Option<Json<'a>> {
        self.children(metadata, |key, value| match key {
            // The first pass has seen to kubectl's, where a key must not be taken for a value.
            "annotations" | "labels" => self.children(value, |key, value| match key {
                LAST_APPLIED if value.text().contains("\"kind\":\"Secret\"") => None,
                _ => self.in_strings(value, first, SHORTEST_IN_DOCUMENTS),
            }),
            _ => None,
        })
    }

    fn in_strings(&self, json: Json<'a>, first: usize, shortest: usize) -> Option<Json<'a>> {
        match json {
            _ if self.values.borrow().len() <= first => None,
            Json::String(REDACTED | REDACTED_BASE64) => None,
            Json::String(text) => self.without_values(text, first, shortest).map(Json::String),
            _ => self.children(json, |_, value| self.in_strings(value, first, shortest)),
        }
    }

    /// Seeks the values from the position `first` on.
    fn without_values(&self, text: &'a str, first: usize, shortest: usize) -> Option<&'a str> {
        let values = self.values.borrow();
        let values = values.get(first..).filter(|it| !it.is_empty() && text.len() >= shortest)?;
        let fits = |value: &&String| (shortest..=text.len()).contains(&value.len());
        let affordable = self.searchable.get().checked_sub(values.len()).and_then(|left| {
            let sought = Vec::from_iter(values.iter().filter(fits));
            Some((left.checked_sub(sought.len() * (32 + text.len()))?, sought))
        });
        self.searchable.set(affordable.as_ref().map_or(0, |(left, _)| *left));
        let Some((_, sought)) = affordable else { return Some(REDACTED) };
        let found = Vec::from_iter(sought.into_iter().filter(|it| text.contains(*it)).cloned());
        found.first()?;
        // The engine's own marks stay whole.
        let hide = |piece: &str| {
            without_secrets(&found, piece, piece.len()).unwrap_or_else(|| piece.to_owned())
        };
        let hidden = Vec::from_iter(text.split(REDACTED).map(hide)).join(REDACTED);
        (hidden != text).then(|| &*self.arena.alloc_str(&hidden))
    }

    /// `review` with `change` made to the members of its request.
    pub fn in_request(
        &self,
        review: Json<'a>,
        change: impl Fn(&'a str, Json<'a>) -> Option<Json<'a>>,
    ) -> Option<Json<'a>> {
        self.children(review, |_, request| self.children(request, &change))
    }

    /// `json` with each member or item that `change` gives a value for. An item has an empty key.
    fn children(
        &self,
        json: Json<'a>,
        change: impl Fn(&'a str, Json<'a>) -> Option<Json<'a>>,
    ) -> Option<Json<'a>> {
        match json {
            Json::Array(items) => self.changed(items, |item| change("", item)).map(Json::Array),
            Json::Object(members) => self
                .changed(members, |(key, value)| Some((key, change(key, value)?)))
                .map(Json::Object),
            _ => None,
        }
    }

    fn changed<T: Copy>(&self, all: &[T], change: impl Fn(T) -> Option<T>) -> Option<&'a [T]> {
        let mut copy = None;
        for (position, new) in
            all.iter().enumerate().filter_map(|(at, old)| Some((at, change(*old)?)))
        {
            let copy = copy.get_or_insert_with(|| self.arena.alloc_slice_copy(all));
            *copy.get_mut(position)? = new;
        }
        copy.map(|copy| &*copy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::json::testing::yaml;

    #[test]
    fn what_is_secret_by_its_place_is_replaced_and_keys_stay() {
        use Holds::{Anything, Objects, Secrets};
        for (holds, text, expected) in [
            (Objects, "{kind: ConfigMap, data: {token: a}}", None),
            (
                Objects,
                "{kind: Bundle, spec: {resources: [{name: a, content: H4sI, encoding: base64+gz}]}}",
                Some(
                    "{kind: Bundle, spec: {resources: [{name: a, content: '[redacted]', encoding: base64+gz}]}}",
                ),
            ),
            (
                Objects,
                r#"{a: "kind: 'Secret'\ndata: {a: b}", b: ' {"kind":"Secret","stringData":{"a":"b"}}', c: 'kind: Pod'}"#,
                Some(
                    r#"{a: '[redacted]', b: '{"kind":"Secret","stringData":{"a":"[redacted]"}}', c: 'kind: Pod'}"#,
                ),
            ),
            (
                Objects,
                "{kind: List, items: [{kind: Secret, data: {a: b, c: null}, stringData: {d: 1}}]}",
                Some(
                    "{kind: List, items: [{kind: Secret, data: {a: W3JlZGFjdGVkXQ==, c: null}, stringData: {d: '[redacted]'}}]}",
                ),
            ),
            (
                Objects,
                "{kind: SecretList, items: [{data: {a: bG9uZyBlbm91Z2g=}, metadata: {name: long enough, annotations: {b: is long enough}}}]}",
                Some(
                    "{kind: SecretList, items: [{data: {a: W3JlZGFjdGVkXQ==}, metadata: {name: long enough, annotations: {b: 'is [redacted]'}}}]}",
                ),
            ),
            (
                Secrets,
                r#"[[a, b, {x: '{"stringData":{"a":"b"}}', y: '{"data": broken'}]]"#,
                Some(r#"[[a, b, {x: '{"stringData":{"a":"[redacted]"}}', y: '[redacted]'}]]"#),
            ),
            (
                Objects,
                "[{kind: TokenReview, spec: {token: a}}, {kind: TokenRequest, status: {token: b}}]",
                Some(
                    "[{kind: TokenReview, spec: {token: '[redacted]'}}, {kind: TokenRequest, status: {token: '[redacted]'}}]",
                ),
            ),
            (
                Anything,
                "{a: {access_token: b, c: d}}",
                Some("{a: {access_token: '[redacted]', c: d}}"),
            ),
        ] {
            let arena = Arena::new();
            let redacted = Redactor::new(&arena).document(yaml(&arena, text), holds);
            assert_eq!(redacted, expected.map(|expected| yaml(&arena, expected)), "{text}");
        }
    }

    #[test]
    fn a_value_is_found_in_each_form_and_text_past_the_limit_is_hidden_whole() {
        let arena = Arena::new();
        let redactor = Redactor::new(&arena);
        assert_eq!(redactor.text("nothing"), None);
        redactor.document(yaml(&arena, r#"{stringData: {a: "x\"\ny", b: red}}"#), Holds::Secrets);
        assert_eq!(
            redactor.text("x\"\ny, x\\\"\\ny, x\"\\ny, cmVk, [redacted]"),
            Some("[redacted], [redacted], [redacted], [redacted], [redacted]")
        );
        assert_eq!(redactor.text("nothing"), None);
        assert_eq!(redactor.text(arena.alloc_str(&"z".repeat(MAX_SEARCHED))), Some(REDACTED));
        assert_eq!(redactor.text("nothing"), Some(REDACTED));
    }
}
