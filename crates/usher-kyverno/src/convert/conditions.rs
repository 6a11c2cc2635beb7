//! Conditions and their operators.

use serde_json::Value as Json;
use usher_core::request::Operation;
use usher_expr::wildcard::has_wildcard;

use super::amounts::{Amounts, is_amount};
use super::cel::{self, Cel, FALSE, TRUE, all, any, call, literal};
use super::pattern::leaf_test;
use super::scope::Scope;
use super::types::{Type, Wildcards};
use super::value::Value;
use super::wildcard::{Glob, any_matches};
use super::{Converted, CornerCase};
use crate::operators::{Operator, Set};
use crate::pattern::leaf::{Operator as Order, Test};
use crate::spec::{Condition, Conditions};

/// A list of strings.
const JSON_LIST: &str = r#"^\s*\[\s*("([^"\\]|\\.)*"\s*,?\s*)*\]\s*$"#;

/// `first && next`, in which an error in `first` counts whatever `next` is.
pub fn both(first: Value, next: Value) -> Value {
    let defined = first.defined.clone() & (!first.get.clone() | next.defined.clone());
    let fails_too =
        (!first.defined.clone() & next.defined.clone()).is(false) || first.defined == next.defined;
    let get =
        if first.defined.is(true) || fails_too || next.get.is(true) || first.get.flag().is_some() {
            first.get & next.get
        } else {
            Cel::Choose(Box::new([first.get, next.get, FALSE]))
        };
    Value::flag(get).defined_if(defined)
}

pub fn negated(value: Value) -> Value {
    Value { get: !value.get.clone(), ..value }
}

impl Scope<'_> {
    pub fn conditions(&self, conditions: &Conditions) -> Converted<Value> {
        let each = |list: &[Condition]| {
            list.iter().map(|it| self.condition(it)).collect::<Converted<Vec<_>>>()
        };
        let in_order = |list: Vec<Value>| {
            list.into_iter().rev().fold(Value::flag(TRUE), |next, first| both(first, next))
        };
        let of_all = in_order(each(&conditions.all)?);
        let Some(alternatives) = conditions.any.as_deref().map(each).transpose()? else {
            return Ok(of_all);
        };
        let mut of_any = negated(in_order(alternatives.iter().cloned().map(negated).collect()));
        if !self.shared.spells(CornerCase::Errors) && !self.shared.ignores_errors {
            of_any.get = any(alternatives.into_iter().map(|it| it.get));
        }
        if of_any.defined.is(true) || of_all.defined.is(true) || of_any.defined == of_all.defined {
            return Ok(if of_any.defined.is(true) {
                both(of_all, of_any)
            } else {
                both(of_any, of_all)
            });
        }
        // Kyverno evaluates both, so an error in either counts.
        let get = Cel::Compare(
            "==",
            Box::new([Cel::List(vec![of_any.get, of_all.get]), literal([true, true])]),
        );
        Ok(Value::flag(get).defined_if(of_any.defined & of_all.defined))
    }

    fn condition(&self, condition: &Condition) -> Converted<Value> {
        let key = self.tree(&condition.key)?;
        let value = self.tree(&condition.value)?;
        let holds = |key: &Value| {
            value.cases(&|value| Ok(Value::flag(self.holds(condition.operator.1, key, value))))
        };
        if let (Type::Operation(possible), Some(_)) = (&key.of_type, value.known()) {
            let possible = Vec::from_iter(
                Operation::ALL
                    .into_iter()
                    .filter(|it| possible.contains(*it))
                    .map(|it| Json::from(it.as_str())),
            );
            let met = Vec::from_iter(
                possible
                    .iter()
                    .filter(|it| holds(&Value::constant(it)).is_ok_and(|it| it.get.is(true)))
                    .cloned(),
            );
            return Ok(Value::flag(if met == possible {
                TRUE
            } else {
                key.get.among(literal(met))
            }));
        }
        key.cases(&holds)
    }

    /// Each operand is present, or else known to be null.
    fn holds(&self, operator: Operator, key: &Value, value: &Value) -> Cel {
        match operator {
            _ if key.present.is(false) => FALSE,
            _ if value.present.is(false) => literal(operator == Operator::NotEquals),
            Operator::Equals => self.equal(key, value),
            Operator::NotEquals => !self.equal(key, value),
            Operator::Set(set) => self.in_set(set, key, value),
            Operator::Compare(order) => Amounts::new(key, value).hold(order),
            Operator::CompareDurations(order) => Amounts::of_durations(key, value).hold(order),
        }
    }

    /// Whether wildcards in a computed `value` count.
    pub fn is_pattern(&self, value: &Value) -> bool {
        self.shared.spells(CornerCase::Wildcards)
            && !matches!(value.of_type, Type::Int | Type::Bool)
            && !is_plain_name(&value.get)
            || matches!(value.of_type, Type::Text(Wildcards::Any | Wildcards::Configured))
    }

    fn equal(&self, key: &Value, value: &Value) -> Cel {
        let same = || key.get.clone().equals(value.get.clone());
        let is_scalar = |it: &Value| {
            it.of_type.is_text() || matches!(it.of_type, Type::Unknown | Type::IntOrText)
        };
        match (&key.of_type, value.get.text()) {
            (Type::Bool, _) if let Some(flag) = value.get.flag() => {
                if flag {
                    key.get.clone()
                } else {
                    !key.get.clone()
                }
            }
            (Type::Int | Type::Float, _) if value.of_type.is_number() || is_scalar(value) => {
                Amounts::new(key, value).hold(Order::Equal)
            }
            (_, Some(text)) if is_scalar(key) && is_amount(text) => {
                Amounts::new(key, value).hold(Order::Equal)
            }
            (Type::Quantity, None) if matches!(value.of_type, Type::Quantity) => {
                Amounts::new(key, value).hold(Order::Equal)
            }
            _ if is_scalar(key) && is_scalar(value) => {
                let glob = Glob::of(value, self.is_pattern(value));
                if value.of_type.is_unknown() && glob.has_wildcard() {
                    let is_text =
                        |it: &Value| call("type", [it.get.clone()]).equals(cel::name("string"));
                    return same() | is_text(key) & is_text(value) & glob.matches(key.as_text());
                }
                // Kyverno compares a key that is a quantity only with another.
                let is_excluded = glob.has_wildcard()
                    && self.shared.spells(CornerCase::Wildcards)
                    && value.get.text().is_some()
                    && key.get.text().is_none();
                match glob.has_wildcard() {
                    false => same(),
                    true if is_excluded => {
                        glob.matches(key.as_text()) & !call("isQuantity", [key.as_text()])
                    }
                    true => glob.matches(key.as_text()),
                }
            }
            _ if key.of_type.is_like(&value.of_type)
                || key.of_type.is_unknown()
                || value.of_type.is_unknown() =>
            {
                same()
            }
            _ => FALSE,
        }
    }

    fn in_set(&self, set: Set, key: &Value, value: &Value) -> Cel {
        let is_negative = matches!(set, Set::NotIn | Set::AnyNotIn | Set::AllNotIn);
        let takes_scalar = key.of_type.is_list() && matches!(set, Set::AnyIn | Set::AnyNotIn);
        let is_scalar = value.of_type.is_number() || matches!(value.of_type, Type::Bool);
        if key.of_type.is_map() || value.of_type.is_map() || is_scalar && !takes_scalar {
            return FALSE;
        }
        let value = &if is_scalar {
            super::scope::list_of(std::slice::from_ref(value))
        } else {
            value.clone()
        };
        let is_member = |key: &Value| self.is_member(key, value);
        // NotIn is false for a text that is no JSON list.
        let needs_list =
            matches!(set, Set::NotIn) && value.of_type.is_text() && value.get.text().is_none();
        let fits = if needs_list {
            value.get.clone().method("startsWith", [literal("[")])
        } else {
            self.is_list_or_word(key, value)
        };
        let for_list = |keys: Cel| {
            let quantifier = if matches!(set, Set::AnyIn | Set::AnyNotIn | Set::NotIn) {
                "exists"
            } else {
                "all"
            };
            let test = |item: Value| if is_negative { !is_member(&item) } else { is_member(&item) };
            match keys.constant() {
                Some(Json::Array(items)) => {
                    let tests = items.iter().map(|it| test(Value::constant(it)));
                    if quantifier == "all" { all(tests) } else { any(tests) }
                }
                _ => keys.each(quantifier, |item| test(Value::new(item, key.of_type.item()))),
            }
        };
        fits & match &key.of_type {
            Type::List(_) => for_list(key.get.clone()),
            _ if is_negative => !is_member(key),
            _ => is_member(key),
        }
    }

    /// A text that is JSON and no list makes every set operator false, unless it is the key itself.
    fn is_list_or_word(&self, key: &Value, value: &Value) -> Cel {
        let is_computed_text = value.of_type.is_text() && value.get.text().is_none();
        if !self.shared.spells(CornerCase::Wildcards) || !is_computed_text || key.of_type.is_list()
        {
            return TRUE;
        }
        !value.as_text().method("matches", [literal("^(true|false|-?(0|[1-9][0-9]*))$")])
            | key.as_text().equals(value.as_text())
    }

    fn is_member(&self, key: &Value, value: &Value) -> Cel {
        match (value.known(), &value.of_type) {
            (Some(Json::Array(items)), _) => self.among_constants(key, &items),
            (Some(Json::String(text)), _) => {
                match (Test::range(&text), serde_json::from_str::<Vec<Json>>(&text)) {
                    (Some(range), _) => leaf_test(&range, key),
                    (_, Ok(items)) => self.among_constants(key, &items),
                    _ if text.is_empty() => key.as_text().equals(literal("")),
                    _ => self.among_constants(key, &[text.into()]),
                }
            }
            (_, Type::List(_) | Type::Unknown) => value.get.clone().each("exists", |item| {
                self.resembles(key, &Value::new(item, value.of_type.item()))
            }),
            (_, Type::Text(Wildcards::Configured)) => {
                let is_listed = key.as_text().among(call("json.unmarshal", [value.get.clone()]));
                let is_list = if self.shared.spells(CornerCase::Errors) {
                    value.get.clone().method("matches", [literal(JSON_LIST)])
                } else {
                    value.get.clone().method("startsWith", [literal("[")])
                };
                Glob::of(value, true).matches(key.as_text()) | is_list & is_listed
            }
            _ => Glob::of(value, self.is_pattern(value)).matches(key.as_text()),
        }
    }

    fn among_constants(&self, key: &Value, items: &[Json]) -> Cel {
        let is_native = !key.of_type.is_text()
            && items.iter().all(|it| Type::of_json(it).is_like(&key.of_type));
        if is_native {
            return match (&key.of_type, items) {
                (Type::Bool, [only]) => self.equal(key, &Value::constant(only)),
                _ => key.get.clone().among(literal(items)),
            };
        }
        let words = Vec::from_iter(
            items.iter().filter_map(|it| Value::constant(it).as_text().text().map(str::to_owned)),
        );
        let is_whole = matches!(key.of_type, Type::Text(Wildcards::Whole))
            && !self.shared.spells(CornerCase::Wildcards);
        let mut globs = Vec::from_iter(words.iter().map(|it| Glob::new(it)));
        globs.extend((is_whole && !words.is_empty()).then(|| Glob::plain("*")));
        let as_pattern = match key.get.text() {
            Some(text) => literal(
                has_wildcard(text)
                    && words.iter().any(|it| usher_expr::wildcard::matches(text, it)),
            ),
            None if self.is_pattern(key) => cel::list(words.iter().map(|it| literal(it.as_str())))
                .each("exists", |it| Glob::of(key, true).matches(it)),
            None => FALSE,
        };
        any_matches(&globs, &key.as_text()) | as_pattern
    }

    /// Either may be the pattern.
    fn resembles(&self, key: &Value, item: &Value) -> Cel {
        if let Some(constant) = key.known() {
            return self.among_constants(item, &[constant]);
        }
        let is_whole = |it: &Value| {
            if matches!(it.of_type, Type::Text(Wildcards::Whole)) {
                it.get.clone().equals(literal("*"))
            } else {
                FALSE
            }
        };
        let [of_key, of_item] = [key, item].map(|it| Glob::of(it, self.is_pattern(it)));
        let tests = [(of_item, key), (of_key, item)]
            .map(|(glob, other)| glob.has_wildcard().then(|| glob.matches(other.as_text())));
        let same = || {
            if key.of_type.is_like(&item.of_type)
                || key.of_type.is_unknown()
                || item.of_type.is_unknown()
            {
                item.get.clone().equals(key.get.clone())
            } else {
                item.as_text().equals(key.as_text())
            }
        };
        let plain = tests.iter().all(Option::is_none).then(same);
        any(tests.into_iter().flatten().chain(plain).chain([is_whole(key), is_whole(item)]))
    }
}

/// Whether it is the name of an object or of a namespace, which has no wildcard.
fn is_plain_name(expression: &Cel) -> bool {
    matches!(expression.list_name(), Some("name" | "namespace" | "kind"))
}
