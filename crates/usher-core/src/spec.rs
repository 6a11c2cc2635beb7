//! Reads a policy document field by field, and collects every mistake with its path.
//!
//! A getter that finds the wrong type records that and returns nothing, so one pass reports all
//! that is wrong. Null counts as absent, as it does in Kubernetes.

use std::cell::{Cell, RefCell};

use super::access::{Access, FieldAccess, MAX_ACCESSES, TOO_MANY_ACCESSES};
use super::json::Json;

/// What a mistake in a policy leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Legal, but probably not what the author meant.
    Warning,
    /// Refused when the policy is applied. A policy that is already stored runs as upstream runs it.
    Refused,
    /// Refused when the policy is applied, and it cannot run: the requests that it matches follow
    /// its failure policy.
    Broken,
}

/// One mistake in a policy document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// Whether the policy is refused for it, and whether it can run.
    pub severity: Severity,
    /// Such as `spec.rules[0].name`; empty for the whole document.
    pub path: String,
    /// What is wrong, without the path.
    pub message: String,
    /// Its line, for a policy from a file.
    pub line: Option<usize>,
}

impl Diagnostic {
    /// Whether it is about a value of the wrong type, as the getters of [`Field`] report one.
    pub fn is_of_wrong_type(&self) -> bool {
        self.message.starts_with("expected ") && !self.message.starts_with("expected one of")
    }

    /// Whether it is about a feature that usher lacks, as [`Field::unsupported`] reports one.
    pub fn is_unsupported(&self) -> bool {
        self.message.starts_with(UNSUPPORTED)
    }
}

impl std::fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.path.as_str() {
            "" => f.write_str(&self.message),
            path => write!(f, "{path}: {}", self.message),
        }
    }
}

/// Why a policy with these diagnostics cannot run, if it cannot.
pub fn breakage<'d>(diagnostics: impl IntoIterator<Item = &'d Diagnostic>) -> Option<String> {
    let broken = diagnostics.into_iter().filter(|found| found.severity == Severity::Broken);
    let causes: Vec<String> = broken.map(ToString::to_string).collect();
    (!causes.is_empty()).then(|| format!("the policy does not compile: {}", causes.join("; ")))
}

/// Collects the mistakes and the lookups that are found while one document is read.
#[derive(Default)]
pub struct Diagnostics {
    found: RefCell<Vec<Diagnostic>>,
    /// How often a mistake broke the policy, repeats and those past the limit included.
    failures: Cell<usize>,
    lookups: RefCell<Vec<FieldAccess>>,
}

impl Diagnostics {
    /// Of each severity, so that a flood of warnings cannot hide a mistake.
    const LIMIT: usize = 100;

    /// The mistakes, in the order in which they were found.
    pub fn into_vec(self) -> Vec<Diagnostic> {
        self.found.into_inner()
    }

    /// Those found so far, while fields still refer to this.
    pub fn take(&self) -> Vec<Diagnostic> {
        self.found.take()
    }

    /// What [`Field::record_lookup`] has been told so far.
    pub fn take_lookups(&self) -> Vec<FieldAccess> {
        self.lookups.take()
    }
}

/// How the message for a missing feature starts.
pub const UNSUPPORTED: &str = "usher does not support ";

/// A place in a document. The value there may be absent.
#[derive(Clone)]
pub struct Field<'a> {
    /// The value here. Null if it is absent.
    pub json: Json<'a>,
    path: String,
    diagnostics: &'a Diagnostics,
}

impl<'a> Field<'a> {
    /// The top of a document, whose mistakes go to `diagnostics`.
    pub fn root(json: Json<'a>, diagnostics: &'a Diagnostics) -> Self {
        Self { json, path: String::new(), diagnostics }
    }

    /// Such as `spec.rules[0].name`. Empty at the top.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// Runs `read`, and returns beside its result the mistakes that keep what it read from running.
    pub fn watch<T>(&self, read: impl FnOnce() -> T) -> (T, Option<String>) {
        let known = self.diagnostics.found.borrow().len();
        let failures = self.diagnostics.failures.get();
        let result = read();
        let found = self.diagnostics.found.borrow();
        let cause = (self.diagnostics.failures.get() > failures)
            .then(|| breakage(found.iter().skip(known)));
        (
            result,
            cause.map(|cause| cause.unwrap_or_else(|| "the policy does not compile".to_owned())),
        )
    }

    /// The same place with another value.
    pub fn holding(&self, json: Json<'a>) -> Self {
        Self { json, ..self.clone() }
    }

    /// Whether a value other than null stands here.
    pub fn is_set(&self) -> bool {
        !self.json.is_null()
    }

    /// The same place, whose mistakes are collected apart.
    pub fn reporting_to(&self, diagnostics: &'a Diagnostics) -> Self {
        Self { diagnostics, ..self.clone() }
    }

    /// Records a mistake at this place.
    pub fn report(&self, severity: Severity, message: impl Into<String>) {
        self.report_at(self.path.clone(), severity, message);
    }

    /// Records a mistake at `path`, unless it is a repeat or there are too many.
    pub fn report_at(&self, path: String, severity: Severity, message: impl Into<String>) {
        let found = Diagnostic { severity, path, message: message.into(), line: None };
        self.diagnostics.failures.update(|count| count + usize::from(severity == Severity::Broken));
        let mut all = self.diagnostics.found.borrow_mut();
        let alike = all.iter().filter(|known| known.severity == severity).count();
        if alike < Diagnostics::LIMIT && !all.contains(&found) {
            all.push(found);
        }
    }

    /// Records what the lookup that stands here can do. Whatever compiles a lookup calls this, so
    /// that none is missed however deep it is nested.
    pub fn record_lookup(&self, access: impl Into<Access>) {
        let mut lookups = self.diagnostics.lookups.borrow_mut();
        let access = match lookups.len() {
            ..MAX_ACCESSES => access.into(),
            MAX_ACCESSES => Access::Anything(TOO_MANY_ACCESSES),
            _ => return,
        };
        lookups.push(access.at(&self.path));
    }

    /// Records a mistake that keeps the policy from running.
    pub fn fail(&self, message: impl Into<String>) {
        self.report(Severity::Broken, message);
    }

    /// Records a mistake that upstream refuses a policy for, although the policy can run.
    pub fn refuse(&self, message: impl Into<String>) {
        self.report(Severity::Refused, message);
    }

    /// Records that the feature which stands here, if one does, is not implemented.
    pub fn unsupported(&self, feature: &str) {
        if !matches!(self.json, Json::Null | Json::Array([]) | Json::Object([])) {
            self.fail(format!("{UNSUPPORTED}{feature}"));
        }
    }

    fn expected<T>(&self, what: &str) -> Option<T> {
        if self.is_set() {
            self.fail(format!("expected {what}, found {}", self.json.type_name()));
        }
        None
    }

    fn child(&self, key: &str, json: Json<'a>) -> Self {
        let dot = if self.path.is_empty() { "" } else { "." };
        Self { json, path: format!("{}{dot}{key}", self.path), diagnostics: self.diagnostics }
    }

    /// The place under `key`. Records a mistake if something other than a map stands here.
    pub fn get(&self, key: &str) -> Self {
        if !matches!(self.json, Json::Object(_)) {
            self.expected::<()>("a map");
        }
        self.child(key, self.json.at(key))
    }

    /// The members of a map with keys of the author's choice.
    pub fn members(&self) -> Vec<(&'a str, Self)> {
        if !matches!(self.json, Json::Object(_)) {
            self.expected::<()>("a map");
        }
        self.json.members().iter().map(|(key, value)| (*key, self.child(key, *value))).collect()
    }

    /// Requires every key to be one of `known`: a misspelt restriction must not vanish.
    pub fn only(&self, known: &[&str]) -> &Self {
        for (key, field) in self.members().into_iter().filter(|(key, _)| !known.contains(key)) {
            field.fail(format!("unknown field{}", did_you_mean(key, known.iter().copied())));
        }
        self
    }

    /// The places of a list's items. Records a mistake if something else stands here.
    pub fn items(&self) -> Vec<Self> {
        if !matches!(self.json, Json::Array(_)) {
            self.expected::<()>("a list");
        }
        let item = |(index, json): (usize, &Json<'a>)| Self {
            json: *json,
            path: format!("{}[{index}]", self.path),
            diagnostics: self.diagnostics,
        };
        self.json.items().iter().enumerate().map(item).collect()
    }

    /// Calls `found` with each value here or below, and the key that it stands under.
    pub fn visit(&self, key: &str, found: &mut dyn FnMut(&str, &Self)) {
        found(key, self);
        match self.json {
            Json::Array(_) => self.items().iter().for_each(|item| item.visit(key, found)),
            Json::Object(_) => self.members().iter().for_each(|(key, it)| it.visit(key, found)),
            _ => {}
        }
    }

    /// The string here, if there is one. Any other value is a mistake.
    pub fn string(&self) -> Option<&'a str> {
        self.json.as_str().or_else(|| self.expected("a string"))
    }

    /// A string that must be there and not be empty.
    pub fn required_string(&self) -> &'a str {
        if !self.is_set() || self.json.as_str() == Some("") {
            self.fail("a value is required");
        }
        self.string().unwrap_or_default()
    }

    /// The items of a list of strings. A null item is the empty string, as Go decodes it.
    pub fn strings(&self) -> Vec<&'a str> {
        self.items().iter().map(|item| item.string().unwrap_or_default()).collect()
    }

    /// [`Self::strings`], copied so that they outlive the document.
    pub fn owned_strings(&self) -> Vec<Box<str>> {
        self.strings().into_iter().map(Box::from).collect()
    }

    /// The whole number here, if there is one. Any other value is a mistake.
    pub fn integer(&self) -> Option<i64> {
        match self.json {
            Json::Int(value) => Some(value),
            _ => self.expected("a whole number"),
        }
    }

    /// The boolean here, if there is one. Any other value is a mistake.
    pub fn boolean(&self) -> Option<bool> {
        match self.json {
            Json::Bool(value) => Some(value),
            _ => self.expected("true or false"),
        }
    }

    /// The value that goes with the word that stands here.
    pub fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> Option<T> {
        let word = self.string()?;
        let found = choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value);
        if found.is_none() {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            self.fail(format!("expected one of {}, found {word:?}", names.join(", ")));
        }
        found
    }
}

/// The name that `typed` is most likely a slip for.
pub fn nearest<'n>(typed: &str, names: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
    let typed = typed.to_ascii_lowercase();
    names
        .into_iter()
        .filter(|name| name.len().abs_diff(typed.len()) <= 2)
        .map(|name| (strsim::osa_distance(&typed, &name.to_ascii_lowercase()), name))
        .filter(|(distance, name)| *distance <= (name.len() / 4).clamp(1, 2))
        .min()
        .map(|(_, name)| name)
}

/// The end of a message that offers the [`nearest`] name. It is empty if there is none.
pub fn did_you_mean<'n>(typed: &str, names: impl IntoIterator<Item = &'n str>) -> String {
    nearest(typed, names).map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::super::json::Arena;
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn one_pass_reports_every_mistake_once() {
        let arena = Arena::new();
        let diagnostics = Diagnostics::default();
        let root =
            Field::root(yaml(&arena, "{nmaes: [], list: [a, 1], map: x, mode: Up}"), &diagnostics);
        root.only(&["names", "list", "map", "mode"]);
        assert_eq!(root.get("list").strings(), ["a", ""]);
        assert_eq!(root.get("map").get("a").boolean(), None);
        assert_eq!(root.get("map").get("b").string(), None);
        assert_eq!(root.get("mode").one_of(&[("On", 1), ("Off", 0)]), None);
        let messages: Vec<_> = diagnostics.into_vec().iter().map(ToString::to_string).collect();
        assert_eq!(
            messages,
            [
                "nmaes: unknown field; did you mean names?",
                "list[1]: expected a string, found a number",
                "map: expected a map, found a string",
                "mode: expected one of On, Off, found \"Up\"",
            ]
        );
    }
}
