//! Compares numbers, quantities, durations and versions.

use usher_expr::duration;
use usher_expr::quantity::Quantity;
use usher_expr::semver::Version;

use super::cel::{Cel, FALSE, TRUE, call, literal};
use super::types::Type;
use super::value::Value;
use crate::pattern::leaf::Operator;

const DURATION: &str = "^(0|-?([0-9.]+(ns|us|ms|s|m|h))+)$";

pub fn sign(operator: Operator) -> &'static str {
    match operator {
        Operator::Equal => "==",
        Operator::NotEqual => "!=",
        Operator::More => ">",
        Operator::MoreOrEqual => ">=",
        Operator::Less => "<",
        Operator::LessOrEqual => "<=",
    }
}

/// Whether a constant is an amount, and so is not compared as text.
pub fn is_amount(text: &str) -> bool {
    Quantity::parse(text).is_some() || duration::parse(text).is_some()
}

/// What two present values can be compared as.
pub struct Amounts {
    /// Whether they can be compared at all.
    pub are_comparable: Cel,
    left: Cel,
    right: Cel,
}

/// A number, or a constant that spells one.
fn number(value: &Value) -> Option<Cel> {
    let spelt = value.get.text().and_then(|it| it.parse::<serde_json::Number>().ok());
    if value.of_type.is_number() { Some(value.get.clone()) } else { spelt.map(literal) }
}

/// `valid` tells whether the text of a value can be given to `parse`.
fn parsed(values: [&Value; 2], valid: impl Fn(&Value) -> Cel, parse: &'static str) -> Amounts {
    let [left, right] = values.map(|it| call(parse, [it.as_text()]));
    let are_comparable = valid(values[0]) & valid(values[1]);
    if parse == "duration" {
        Amounts { are_comparable, left, right }
    } else {
        Amounts { are_comparable, left: left.method("compareTo", [right]), right: literal(0) }
    }
}

impl Amounts {
    pub fn new(left: &Value, right: &Value) -> Self {
        let values = [left, right];
        let any_constant =
            |test: fn(&str) -> bool| values.iter().filter_map(|it| it.get.text()).any(test);
        if let (Some(a), Some(b), true) =
            (number(left), number(right), left.of_type.is_number() || right.of_type.is_number())
        {
            let is_float = |it: &Cel, of: &Value| {
                matches!(of.of_type, Type::Float) || it.constant().is_some_and(|it| it.is_f64())
            };
            let has_float = is_float(&a, left) || is_float(&b, right);
            let [left, right] = [(a, left), (b, right)].map(|(it, of)| {
                match it.constant().and_then(|it| it.as_f64()) {
                    _ if !has_float || is_float(&it, of) => it,
                    Some(constant) => literal(constant),
                    None => call("double", [it]),
                }
            });
            return Self { are_comparable: TRUE, left, right };
        }
        if any_constant(|it| duration::parse(it).is_some() && Quantity::parse(it).is_none()) {
            return Self::of_durations(left, right);
        }
        if any_constant(|it| Version::parse(it).is_some()) {
            let valid = |it: &Value| {
                it.get.text().map_or_else(
                    || call("isSemver", [it.as_text()]),
                    |text| literal(Version::parse(text).is_some()),
                )
            };
            return parsed(values, valid, "semver");
        }
        let valid = |it: &Value| match (&it.of_type, it.get.text()) {
            (_, Some(text)) => literal(Quantity::parse(text).is_some()),
            (Type::Int | Type::Float, _) => TRUE,
            (Type::Quantity, _) if !it.get.mentions(&literal("")) => TRUE,
            (Type::Text(_) | Type::Quantity | Type::Unknown | Type::IntOrText, _) => {
                call("isQuantity", [it.as_text()])
            }
            _ => FALSE,
        };
        parsed(values, valid, "quantity")
    }

    pub fn of_durations(left: &Value, right: &Value) -> Self {
        let is_difference = |it: &Value| matches!(&it.get, Cel::Call(None, "string", inner) if matches!(inner[..], [Cel::Chain("-", _)]));
        let in_seconds = |it: &Value| {
            if it.of_type.is_number() {
                Value::text(super::cel::concatenation([it.as_text(), literal("s")]))
            } else {
                it.clone()
            }
        };
        let valid = |it: &Value| {
            if is_difference(it) {
                TRUE
            } else {
                it.as_text().method("matches", [literal(DURATION)])
            }
        };
        parsed([&in_seconds(left), &in_seconds(right)], valid, "duration")
    }

    /// False if they cannot be compared.
    pub fn hold(self, operator: Operator) -> Cel {
        self.are_comparable & self.left.compare(sign(operator), self.right)
    }
}
