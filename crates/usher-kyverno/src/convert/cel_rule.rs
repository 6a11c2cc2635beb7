//! `validate.cel`, whose expressions stay as their author wrote them, but for the paths into a Pod template.

use serde_json::json;
use usher_core::json::Json;

use super::cel::{Cel, call, literal, name};
use super::request::Requests;
use super::scope::Scope;
use super::validate::{Validation, one_line};
use super::value::Value;
use super::{BY_HAND, Converted, refuse};

/// Rewrites the expressions of one rule.
pub struct CelRule<'c> {
    pub scope: &'c Scope<'c>,
    pub requests: &'c Requests<'c>,
    /// The rule as it is written.
    pub rule: Json<'c>,
}

/// `text` with each `word` that starts a path replaced by what `new` makes of the rest after it.
fn replace_roots(text: &str, word: &str, new: &dyn Fn(&str) -> Option<String>) -> String {
    let is_of_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut result = String::new();
    let mut done = 0;
    for (start, _) in text.match_indices(word) {
        let (before, rest) = (
            text.get(..start).unwrap_or_default(),
            text.get(start + word.len()..).unwrap_or_default(),
        );
        let is_root = !before.ends_with(|c| is_of_word(c) || ".?'\"".contains(c))
            && !rest.starts_with(is_of_word);
        if let Some(new) = is_root.then(|| new(rest)).flatten() {
            result += text.get(done..start).unwrap_or_default();
            result += &new;
            done = start + word.len();
        }
    }
    result + text.get(done..).unwrap_or_default()
}

fn leads_to_template(rest: &str) -> bool {
    let rest = rest.trim_start().trim_start_matches(['.', '?']);
    let of_metadata = rest.strip_prefix("metadata").map(|it| it.trim_start_matches(['.', '?']));
    rest.starts_with("spec") || of_metadata.is_some_and(|it| !it.starts_with("name"))
}

impl<'c> CelRule<'c> {
    fn block(&self) -> Json<'c> {
        self.rule.at_path(&["validate", "cel"])
    }

    pub fn variable_names(rule: Json<'_>) -> Vec<String> {
        rule.at_path(&["validate", "cel", "variables"])
            .items()
            .iter()
            .map(|it| it.at("name").text().to_owned())
            .collect()
    }

    fn expression(&self, source: Json<'_>) -> Converted<Cel> {
        let mut text = source.text().trim().to_owned();
        for (word, variable) in [("object", "pod"), ("oldObject", "oldPod")]
            .into_iter()
            .filter(|_| self.requests.have_controllers())
        {
            let pod = || self.requests.pod(self.scope.shared, variable, &name(word)).to_string();
            text = replace_roots(&text, word, &|rest| leads_to_template(rest).then(pod));
        }
        if self.block().get("paramKind").is_some() {
            let params = self.params()?.to_string();
            text = replace_roots(&text, "params", &|_| Some(params.clone()));
        }
        Ok(Cel::Written(text))
    }

    fn params(&self) -> Converted<Cel> {
        let [kind, reference] = ["paramKind", "paramRef"].map(|key| self.block().at(key));
        if reference.at("name").text().is_empty()
            || reference.at("parameterNotFoundAction").text() == "Allow"
        {
            return refuse(
                "only parameters that are required and have a name can become a lookup",
                BY_HAND,
            );
        }
        let namespace = match reference.at("namespace").text() {
            "" if kind.at("kind").text() == "ConfigMap" => {
                self.requests.namespace().or(literal(""))
            }
            namespace => literal(namespace),
        };
        let resource = literal(usher_core::kinds::plural(kind.at("kind").text()));
        let collection =
            self.scope.collection(literal(kind.at("apiVersion").text()), resource, namespace);
        Ok(self.scope.shared.variable(
            "params",
            call("resource.Get", [collection, vec![literal(reference.at("name").text())]].concat()),
        ))
    }

    pub fn preconditions(&self) -> Converted<Vec<(String, Value)>> {
        let condition = |it: &Json<'_>| {
            Ok((
                it.at("name").text().to_owned(),
                Value::flag(self.expression(it.at("expression"))?),
            ))
        };
        self.rule.at("celPreconditions").items().iter().map(condition).collect()
    }

    /// It also declares the variables.
    pub fn validations(&self) -> Converted<Vec<Validation>> {
        for variable in self.block().at("variables").items() {
            let expression = self.expression(variable.at("expression"))?;
            self.scope
                .shared
                .variables
                .borrow_mut()
                .push((variable.at("name").text().to_owned(), expression));
        }
        let validation = |it: &Json<'_>| {
            let message = it.get("message").unwrap_or(self.rule.at_path(&["validate", "message"]));
            let worded = it.get("messageExpression").map(|it| self.expression(it)).transpose()?;
            let others = json!({"messageExpression": worded.map(|it| it.to_string()), "reason": it.at("reason")});
            Ok(Validation {
                others,
                ..Validation::new(
                    self.expression(it.at("expression"))?,
                    one_line(literal(message.text())),
                )
            })
        };
        self.block().at("expressions").items().iter().map(validation).collect()
    }

    pub fn annotations(&self) -> Converted<Vec<(String, Cel)>> {
        let annotation = |it: &Json<'_>| {
            Ok((it.at("key").text().to_owned(), self.expression(it.at("valueExpression"))?))
        };
        self.block().at("auditAnnotations").items().iter().map(annotation).collect()
    }
}
