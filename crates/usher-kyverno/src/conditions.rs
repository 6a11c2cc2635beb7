//! Conditions, as `preconditions`, `deny` and exceptions hold them: a list, or `any` and `all`.

use usher_core::json::Json;
use usher_core::request::Operation;
use usher_core::spec::{Field, Severity};
use usher_core::trace::{Kind, Step, excerpt};

use super::fault::{Explain, Result};
use super::operators::{OPERATORS, Operator, Set};
use super::variables::{Scope, Template, Tree};

#[derive(Default)]
pub struct Conditions {
    /// Absent if the key is, and then no obstacle. An empty list is never met.
    any: Option<Vec<Condition>>,
    all: Vec<Condition>,
}

pub struct Condition {
    pub key: Tree,
    operator: &'static (&'static str, Operator),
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

    /// As an exception reads them, where an empty `any` is no condition.
    pub fn without_empty_any(self) -> Self {
        Self { any: self.any.filter(|any| !any.is_empty()), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.any.is_none() && self.all.is_empty()
    }

    /// False only if what they ask of `request.operation` rules out `operation`.
    pub fn may_hold_for(&self, operation: Operation) -> bool {
        let may_hold = |condition: &Condition| condition.verdict_for(operation) != Some(false);
        self.all.iter().all(may_hold)
            && self.any.as_ref().is_none_or(|any| any.is_empty() || any.iter().any(may_hold))
    }

    /// An explanation shows them together as `kind`.
    #[inline]
    pub fn evaluate<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        kind: Kind,
    ) -> Result<(bool, Decisive<'a>)> {
        let cx = scope.cx();
        if self.is_empty() && kind != Kind::Deny {
            return Ok((true, Decisive::new_in(cx.arena)));
        }
        let mark = cx.trace.mark();
        let result = self.decide(scope);
        cx.trace.sum_up(mark, || Step::new(kind, "").answered(result.as_ref().map(|it| it.0)));
        result
    }

    /// Fails if a condition of `any` that need not be evaluated has a variable without a value.
    pub fn render_alternatives<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<()> {
        let mut later = self.any.iter().flatten().skip(1);
        later.try_for_each(|it| it.key.render(scope).and_then(|_| it.value.render(scope)).map(drop))
    }

    fn decide<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<(bool, Decisive<'a>)> {
        let cx = scope.cx();
        let mut met = Decisive::new_in(cx.arena);
        let mut unmet = Decisive::new_in(cx.arena);
        // Whether one of `list` has the answer `decisive`.
        let mut find = |decisive: bool, list: &'a [Condition]| {
            let mut rest = list.iter();
            let name = if decisive { "any" } else { "all" };
            while let Some(condition) = rest.next() {
                let (holds, key) = condition.evaluate(scope, name)?;
                if holds { &mut met } else { &mut unmet }.push((condition, key));
                if holds == decisive {
                    rest.for_each(|later| cx.trace.tell(|| later.step(name).unevaluated()));
                    return Ok(true);
                }
            }
            Result::<_>::Ok(false)
        };
        // Upstream loses an empty `any` when it generates a rule.
        let any =
            self.any.as_ref().filter(|it| !it.is_empty() || scope.subject.template.is_empty());
        let any = any.map_or(Ok(true), |list| find(true, list))?;
        // Upstream tries `all` even when `any` has failed, so an error there still counts.
        let holds = !find(false, &self.all)? && any;
        Ok((holds, if holds { met } else { unmet }))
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
    fn compile(field: &Field<'_>) -> Option<Self> {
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

    /// Known only if it compares `request.operation` with the plain names of operations.
    fn verdict_for(&self, operation: Operation) -> Option<bool> {
        let source = &self.key.sole_query()?.source;
        let (path, default) = source.split_once("||").unwrap_or((source, "''"));
        let default = default.trim().strip_prefix('\'')?.strip_suffix('\'')?;
        if path.trim() != "request.operation" || default.contains('\'') {
            return None;
        }
        let value = self.value.constant()?;
        let (names, is_negated) = match (self.operator.1, &value) {
            (Operator::Equals, Json::String(_)) => (std::slice::from_ref(&value), false),
            (Operator::NotEquals, Json::String(_)) => (std::slice::from_ref(&value), true),
            (Operator::Set(set), Json::Array(names @ [_, ..])) => {
                (*names, matches!(set, Set::NotIn | Set::AnyNotIn | Set::AllNotIn))
            }
            _ => return None,
        };
        let is_plain = |name: &Json<'_>| {
            name.as_str().is_some_and(|text| text.bytes().all(|byte| byte.is_ascii_uppercase()))
        };
        let is_named = names.iter().any(|name| name.text() == operation.as_str());
        names.iter().all(is_plain).then_some(is_named != is_negated)
    }

    fn step(&self, list: &str) -> Step {
        let Self { key, operator: (operator, _), value, .. } = self;
        Step::new(Kind::Condition, format_args!("{list}: {key} {operator} {value}"))
    }

    /// Whether it holds, and the value of its key.
    #[inline]
    fn evaluate<'a>(&'a self, scope: &Scope<'_, 'a>, list: &str) -> Result<(bool, Json<'a>)> {
        let trace = scope.cx().trace;
        let operator = self.operator.0;
        let mark = trace.mark();
        let mut operands = [Json::Null; 2];
        let result = self.compare(scope, &mut operands);
        let [key, value] = &operands;
        trace.sum_up(mark, || match (&result, self.value.constant()) {
            (Ok(holds), Some(_)) => {
                self.step(list).holds(*holds).compared(format_args!("{operator} {value}"), *key)
            }
            (Ok(holds), None) => Step {
                against: Some(excerpt(*value)),
                ..self.step(list).holds(*holds).compared(operator, *key)
            },
            (Err(cause), _) => self.step(list).error(cause),
        });
        Ok((result?, *key))
    }

    /// Leaves the operands where the caller has them, which saves handing them up.
    fn compare<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        [key, value]: &mut [Json<'a>; 2],
    ) -> Result<bool> {
        *key = self
            .key
            .render(scope)
            .during(format_args!("failed to substitute variables in condition key"))?;
        *value = self
            .value
            .render(scope)
            .during(format_args!("failed to substitute variables in condition value"))?;
        scope.cx().budget.charge_for(*key)?;
        if self.value.constant().is_none() {
            scope.cx().budget.charge_for(*value)?;
        }
        Ok(self.operator.1.holds(scope.cx(), *key, *value)?)
    }
}
