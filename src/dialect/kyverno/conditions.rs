//! Conditions, as `preconditions`, `deny` and exceptions hold them: a list, or `any` and `all`.

use super::fault::{Explain, Result};
use super::operators::{OPERATORS, Operator};
use super::variables::{Scope, Template, Tree};
use crate::model::json::Json;
use crate::model::spec::{Field, Severity};

#[derive(Default)]
pub struct Conditions {
    /// Absent if the key is, and then no obstacle. An empty list is never met.
    any: Option<Vec<Condition>>,
    all: Vec<Condition>,
}

pub struct Condition {
    pub key: Tree,
    operator: Operator,
    pub value: Tree,
    pub message: Template,
}

/// The conditions that decided, each with the value of its key.
pub type Decisive<'a> = bumpalo::collections::Vec<'a, (&'a Condition, Json<'a>)>;

impl Conditions {
    pub fn compile(field: &Field<'_>) -> Self {
        let list =
            |field: &Field<'_>| field.items().iter().filter_map(Condition::compile).collect();
        match field.json {
            Json::Array(_) => Self { any: None, all: list(field) },
            _ => {
                let any = field.only(&["any", "all"]).get("any");
                Self { any: any.is_set().then(|| list(&any)), all: list(&field.get("all")) }
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.any.is_none() && self.all.is_empty()
    }

    pub fn evaluate<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<(bool, Decisive<'a>)> {
        let arena = scope.cx().arena;
        let (mut met, mut unmet) = (Decisive::new_in(arena), Decisive::new_in(arena));
        let mut test = |condition: &'a Condition| {
            let (holds, key) = condition.evaluate(scope)?;
            if holds { &mut met } else { &mut unmet }.push((condition, key));
            Result::<_>::Ok(holds)
        };
        let mut holds = self.any.is_none();
        for condition in self.any.iter().flatten() {
            if test(condition)? {
                holds = true;
                break;
            }
        }
        // Upstream tries `all` even when `any` has failed, so an error there still counts.
        for condition in &self.all {
            if !test(condition)? {
                holds = false;
                break;
            }
        }
        Ok((holds, if holds { met } else { unmet }))
    }
}

fn read_operator(name: &str, field: &Field<'_>) -> Option<Operator> {
    const INVALID: &str = "entered value of `operator` is invalid";
    let found = OPERATORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    match found {
        None if name.is_empty() => {}
        None => {
            let names = OPERATORS.map(|(known, _)| known).join(", ");
            field.fail(format!("{INVALID}; expected one of {names}, found {name:?}"));
        }
        Some((known, _)) if *known != name => field.refuse(format!("{INVALID}; write {known}")),
        Some(("In" | "NotIn", _)) => field.report(
            Severity::Warning,
            format!("Operator {name} has been deprecated and will be removed soon. That is Kyverno's plan; its successors are All{name} and Any{name}"),
        ),
        Some(_) => {}
    }
    found.map(|(_, operator)| *operator)
}

impl Condition {
    fn compile(field: &Field<'_>) -> Option<Self> {
        let written = field.only(&["key", "operator", "value", "message"]).get("operator");
        let name = written.required_string();
        let (key, value) = (Tree::compile(&field.get("key")), Tree::compile(&field.get("value")));
        let operator = read_operator(name, &written)?;
        if key.sole_query().is_some_and(|query| &*query.source == "request.operation")
            && let Some(value) = value.constant()
        {
            let known =
                |word: &Json<'_>| ["CREATE", "UPDATE", "DELETE", "CONNECT"].contains(&word.text());
            if !known(&value) && (value.items().is_empty() || !value.items().iter().all(known)) {
                field.get("value").report(
                    Severity::Warning,
                    "request.operation is always CREATE, UPDATE, DELETE or CONNECT",
                );
            }
        }
        Some(Self { key, operator, value, message: Template::read(&field.get("message")) })
    }

    fn evaluate<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<(bool, Json<'a>)> {
        let key = self
            .key
            .render(scope)
            .during(format_args!("failed to substitute variables in condition key"))?;
        let value = self
            .value
            .render(scope)
            .during(format_args!("failed to substitute variables in condition value"))?;
        scope.cx().budget.charge_for(key)?;
        if self.value.constant().is_none() {
            scope.cx().budget.charge_for(value)?;
        }
        Ok((self.operator.holds(scope.cx(), key, value)?, key))
    }
}
