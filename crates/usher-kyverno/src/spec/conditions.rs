//! Conditions, as `preconditions`, `deny` and exceptions hold them: a list, or `any` and `all`.

use usher_core::json::Json;
use usher_core::spec::{Field, Severity};

use crate::operators::{OPERATORS, Operator};
use crate::variables::{Template, Tree};

/// They hold if one of `any` does, and each of `all`.
#[derive(Default)]
pub struct Conditions {
    /// Absent if the key is, and then no obstacle. An empty list is never met.
    pub any: Option<Vec<Condition>>,
    pub all: Vec<Condition>,
}

/// One comparison of a key with a value.
pub struct Condition {
    pub key: Tree,
    pub operator: &'static (&'static str, Operator),
    pub value: Tree,
    pub message: Template,
}

impl Conditions {
    pub fn parse(field: &Field<'_>) -> Self {
        let list = |field: &Field<'_>| field.items().iter().filter_map(Condition::parse).collect();
        match field.json {
            Json::Array(_) => Self { any: None, all: list(field) },
            _ => {
                let any = field.only(&["any", "all"]).get("any");
                Self { any: any.is_set().then(|| list(&any)), all: list(&field.get("all")) }
            }
        }
    }

    /// As an exception reads them, where an empty `any` is no condition.
    pub fn without_empty_any(self) -> Self {
        Self { any: self.any.filter(|any| !any.is_empty()), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.any.is_none() && self.all.is_empty()
    }
}

fn read_operator(name: &str, field: &Field<'_>) -> Option<&'static (&'static str, Operator)> {
    const INVALID: &str = "entered value of `operator` is invalid";
    let found = OPERATORS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
    match found {
        None if name.is_empty() => {}
        None => {
            let names = OPERATORS.each_ref().map(|(known, _)| *known).join(", ");
            field.fail(format!("{INVALID}; expected one of {names}, found {name:?}"));
        }
        Some((known, _)) if *known != name => field.refuse(format!("{INVALID}; write {known}")),
        Some(("In" | "NotIn", _)) => field.report(
            Severity::Warning,
            format!("Operator {name} has been deprecated and will be removed soon. That is Kyverno's plan; its successors are All{name} and Any{name}"),
        ),
        Some(_) => {}
    }
    found
}

impl Condition {
    fn parse(field: &Field<'_>) -> Option<Self> {
        let written = field.only(&["key", "operator", "value", "message"]).get("operator");
        let name = written.required_string();
        let key = Tree::compile(&field.get("key"));
        let value = Tree::compile(&field.get("value"));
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
}
