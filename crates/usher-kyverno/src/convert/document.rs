//! Puts the expressions of a rule into the document of a policy.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_core::manifest::LAST_APPLIED;
use usher_core::text::digest;

use super::cel::{Cel, name};
use super::request::SUBJECT;
use super::scope::Shared;

pub const API_VERSION: &str = "policies.kyverno.io/v1";
pub const AUTOGEN: &str = "pod-policies.kyverno.io/autogen-controllers";
/// These tell of the original alone.
const DROPPED: [&str; 4] =
    [AUTOGEN, LAST_APPLIED, "kyverno.io/kyverno-version", "policies.kyverno.io/minversion"];
/// Kyverno puts a policy's name into labels.
const MAX_NAME_BYTES: usize = 63;
/// A list that is spelt with more than this gets a name.
const LONG_LIST_BYTES: usize = 70;

/// A map without the members that are null or empty.
pub fn without_empty(mut map: Json) -> Json {
    let is_empty =
        |it: &Json| it.is_null() || *it == json!([]) || *it == json!({}) || *it == json!("");
    map.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !is_empty(value)));
    map
}

/// The members of all `maps`, in their order.
pub fn joined(maps: impl IntoIterator<Item = Json>) -> Json {
    without_empty(maps.into_iter().filter_map(|it| it.as_object().cloned()).flatten().collect())
}

/// A valid name that is made of `parts`.
pub fn policy_name(parts: &[&str]) -> String {
    let whole = Vec::from_iter(parts.iter().copied().filter(|it| !it.is_empty()))
        .join("-")
        .to_ascii_lowercase();
    let words =
        whole.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').filter(|it| !it.is_empty());
    let name = Vec::from_iter(words).join("-");
    match name.get(..MAX_NAME_BYTES - 7).filter(|_| name.len() > MAX_NAME_BYTES) {
        Some(start) => format!(
            "{}-{:06x}",
            start.trim_end_matches(['-', '.']),
            digest(whole.as_bytes()) % (1 << 24)
        ),
        None => name.trim_matches('.').to_owned(),
    }
}

pub fn metadata(original: Document<'_>, name: &str, namespace: Option<&str>) -> Json {
    let metadata = original.at("metadata");
    let annotations =
        metadata.at("annotations").members().iter().filter(|(key, _)| !DROPPED.contains(key));
    let annotations = Json::from_iter(annotations.map(|(key, value)| (*key, json!(value))));
    without_empty(
        json!({"name": name, "namespace": namespace, "labels": metadata.at("labels"), "annotations": annotations}),
    )
}

impl Shared {
    /// `condition` as a match condition has it, if one can: it sees no variables, no Namespace and none of Kyverno's functions.
    pub fn as_match_condition(&self, condition: &Cel) -> Option<Cel> {
        let variables = self.variables.borrow();
        let subject = variables.iter().find(|(name, _)| name == SUBJECT);
        let inlined = subject.map_or(condition.clone(), |(own, it)| {
            condition.clone().replace(&name("variables").field(own), it)
        });
        let is_kyvernos = |it: &Cel| matches!(it, Cel::Call(None, function, _) if function.contains('.') || ["random", "sha256"].contains(function));
        let needs_more =
            ["variables", "namespaceObject"].iter().any(|it| inlined.mentions(&name(it)))
                || inlined.has_part(&is_kyvernos);
        Some(inlined).filter(|_| !needs_more)
    }

    /// Gives a name to each long list that a loop goes over.
    pub fn with_named_lists(&self, expression: Cel) -> Cel {
        match expression {
            Cel::Call(Some(range), function, arguments) if Cel::is_macro(function) => {
                let is_joined =
                    matches!(*range, Cel::Chain("+", _) | Cel::Choose(_) | Cel::List(_));
                let range = match range.list_name().filter(|_| {
                    is_joined && range.to_string().len() > LONG_LIST_BYTES && is_closed(&range)
                }) {
                    Some(last) => self.variable(
                        if last.ends_with("ontainers") { "containers" } else { last },
                        Cel::clone(&range),
                    ),
                    None => self.with_named_lists(*range),
                };
                Cel::Call(
                    Some(Box::new(range)),
                    function,
                    arguments.into_iter().map(|it| self.with_named_lists(it)).collect(),
                )
            }
            other => other.with_parts(&mut |part| self.with_named_lists(part)),
        }
    }

    /// The variables that the other fields of `spec` read, directly or not.
    pub fn used_variables(&self, spec: &Json) -> Vec<Json> {
        let mut text = spec.to_string();
        let mut used = Vec::new();
        for (own, expression) in self.variables.borrow().iter().rev() {
            let word = format!("variables.{own}");
            let is_read = text
                .split(&word)
                .skip(1)
                .any(|rest| !rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'));
            if is_read || self.reserved.contains(own) {
                text += &format!(" {expression} ");
                used.insert(0, json!({"name": own, "expression": expression.wrapped()}));
            }
        }
        used
    }
}

/// Whether it reads the variable of no loop.
fn is_closed(expression: &Cel) -> bool {
    const FIXED: [&str; 5] = ["namespaceObject", "object", "oldObject", "request", "variables"];
    !expression.has_part(&|it| matches!(it, Cel::Name(name) if !FIXED.contains(&&**name)))
}
