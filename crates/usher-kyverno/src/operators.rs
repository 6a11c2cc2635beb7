//! The operators of conditions.
//!
//! Operands that an operator cannot compare make it false, also where it is a negation. Wildcards
//! count on both sides of a set operator.

use std::borrow::Cow;
use std::cmp::Ordering;

use usher_core::budget::Halt;
use usher_core::json::{self, Json};
use usher_core::program::Context;
use usher_expr::golang::Value;
use usher_expr::quantity::Quantity;
use usher_expr::semver::Version;
use usher_expr::{duration, wildcard};

use super::pattern::leaf::{Operator as Order, Test};

/// How a condition compares its key with its value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equals,
    NotEquals,
    Set(Set),
    Compare(Order),
    CompareDurations(Order),
}

/// The operators that ask whether values are in a list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Set {
    In,
    NotIn,
    AnyIn,
    AllIn,
    AnyNotIn,
    AllNotIn,
}

pub static OPERATORS: [(&str, Operator); 18] = [
    ("Equal", Operator::Equals),
    ("Equals", Operator::Equals),
    ("NotEqual", Operator::NotEquals),
    ("NotEquals", Operator::NotEquals),
    ("In", Operator::Set(Set::In)),
    ("NotIn", Operator::Set(Set::NotIn)),
    ("AnyIn", Operator::Set(Set::AnyIn)),
    ("AllIn", Operator::Set(Set::AllIn)),
    ("AnyNotIn", Operator::Set(Set::AnyNotIn)),
    ("AllNotIn", Operator::Set(Set::AllNotIn)),
    ("GreaterThan", Operator::Compare(Order::More)),
    ("GreaterThanOrEquals", Operator::Compare(Order::MoreOrEqual)),
    ("LessThan", Operator::Compare(Order::Less)),
    ("LessThanOrEquals", Operator::Compare(Order::LessOrEqual)),
    ("DurationGreaterThan", Operator::CompareDurations(Order::More)),
    ("DurationGreaterThanOrEquals", Operator::CompareDurations(Order::MoreOrEqual)),
    ("DurationLessThan", Operator::CompareDurations(Order::Less)),
    ("DurationLessThanOrEquals", Operator::CompareDurations(Order::LessOrEqual)),
];

impl Operator {
    /// The caller has charged for the size of both operands.
    pub fn holds<'a>(self, cx: &Context<'a>, key: Json<'a>, value: Json<'a>) -> Result<bool, Halt> {
        Ok(match self {
            _ if key.is_null() => false,
            Self::Equals | Self::NotEquals => {
                cx.budget.charge(wildcard::cost(value.text(), key.text()))?;
                equal(key, value) == (self == Self::Equals)
            }
            Self::Set(set) => set.holds(cx, key, value)?.unwrap_or(false),
            Self::Compare(order) => compare(key, value).is_some_and(|found| order.accepts(found)),
            Self::CompareDurations(order) => {
                let nanos =
                    |side: Json<'_>| side.as_str().map_or_else(|| seconds(side), duration::parse);
                nanos(key)
                    .zip(nanos(value))
                    .is_some_and(|(key, value)| order.accepts(key.cmp(&value)))
            }
        })
    }
}

fn number(value: Json<'_>) -> Option<f64> {
    match value {
        Json::Int(value) => Some(value as f64),
        Json::Float(value) => Some(value),
        Json::String(text) => text.parse().ok(),
        _ => None,
    }
}

/// A number as whole seconds, in nanoseconds.
fn seconds(value: Json<'_>) -> Option<i64> {
    number(value)
        .filter(|_| value.as_str().is_none())
        .map(|value| (value as i64).saturating_mul(duration::SECOND))
}

/// The order of two durations. One side may be a number of seconds.
fn compare_durations(key: Json<'_>, value: Json<'_>) -> Option<Ordering> {
    let written =
        |side: Json<'_>| side.as_str().filter(|text| *text != "0").and_then(duration::parse);
    match (written(key), written(value)) {
        (None, None) => None,
        (a, b) => Some(a.or_else(|| seconds(key))?.cmp(&b.or_else(|| seconds(value))?)),
    }
}

fn equal(key: Json<'_>, value: Json<'_>) -> bool {
    match (key, value) {
        (Json::String(text), _) => match (compare_durations(key, value), value.as_str()) {
            (Some(order), _) => order.is_eq(),
            (None, None) => false,
            (None, Some(expected)) => match Quantity::parse(text) {
                Some(quantity) => {
                    Quantity::parse(expected).is_some_and(|other| other.cmp(&quantity).is_eq())
                }
                None => wildcard::matches(expected, text),
            },
        },
        (Json::Int(_) | Json::Float(_), Json::String(_)) => number(key) == number(value),
        _ => key == value,
    }
}

/// As durations, quantities, numbers or versions: the first that fits.
fn compare(key: Json<'_>, value: Json<'_>) -> Option<Ordering> {
    let quantities =
        || Some(Quantity::parse(key.as_str()?)?.cmp(&Quantity::parse(value.as_str()?)?));
    compare_durations(key, value).or_else(quantities).or_else(|| match number(key) {
        // Text that is a number counts as seconds too, though only as the key.
        Some(key) => {
            compare_durations(Json::Float(key), value).or_else(|| key.partial_cmp(&number(value)?))
        }
        None => Some(Version::parse(key.as_str()?)?.cmp(&Version::parse(value.as_str()?)?)),
    })
}

fn word(value: Json<'_>) -> Cow<'_, str> {
    value.as_str().map_or_else(|| Value(value).to_string().into(), Cow::Borrowed)
}

/// Whether any of `values` matches `key`, with either as the pattern.
fn resembles(cx: &Context<'_>, key: &str, values: &[Json<'_>]) -> Result<bool, Halt> {
    let key_is_pattern = wildcard::has_wildcard(key);
    for value in values {
        let value = word(*value);
        cx.budget.charge(
            wildcard::cost(&value, key)
                + if key_is_pattern { wildcard::cost(key, &value) } else { 0 },
        )?;
        if wildcard::matches(&value, key) || key_is_pattern && wildcard::matches(key, &value) {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Set {
    fn is_negative(self) -> bool {
        matches!(self, Self::NotIn | Self::AnyNotIn | Self::AllNotIn)
    }

    fn is_deprecated(self) -> bool {
        matches!(self, Self::In | Self::NotIn)
    }

    /// Absent if the operands do not fit.
    fn holds<'a>(
        self,
        cx: &Context<'a>,
        key: Json<'a>,
        value: Json<'a>,
    ) -> Result<Option<bool>, Halt> {
        let keys = match key {
            Json::Object(_) => return Ok(None),
            Json::Array(keys) => keys,
            _ => {
                return Ok(self
                    .contains(cx, &word(key), value)?
                    .map(|found| found != self.is_negative()));
            }
        };
        let single = [value];
        let values = match value {
            Json::Array(values) => values,
            Json::String(_) if keys == single => {
                return Ok(Some(self.is_deprecated() || !self.is_negative()));
            }
            Json::String(text) => {
                if let Some(range) = Test::range(text).filter(|_| !self.is_deprecated()) {
                    return self.quantify(keys, |key| Ok(self.in_range(&range, key))).map(Some);
                }
                let Some(values) = self.list_in(cx, text) else { return Ok(None) };
                values
            }
            Json::Int(_) | Json::Float(_) | Json::Bool(_)
                if matches!(self, Self::AnyIn | Self::AnyNotIn) =>
            {
                &single
            }
            _ => return Ok(None),
        };
        if !self.is_deprecated() {
            return self.quantify(keys, |key| resembles(cx, key, values)).map(Some);
        }
        if values.iter().any(|value| value.as_str().is_none()) {
            return Ok(None);
        }
        let per_key = values.iter().map(|value| 1 + value.text().len() / 64).sum();
        cx.budget.charge(keys.len().saturating_mul(per_key))?;
        self.quantify(keys, |key| Ok(values.contains(&Json::String(key)))).map(Some)
    }

    /// `AnyNotIn` asks for a value outside the range, and text that is no number is not outside.
    fn in_range(self, range: &Test, key: &str) -> bool {
        let comparable = || Quantity::parse(key).is_some() || duration::parse(key).is_some();
        range.matches(Json::String(key)) || self == Self::AnyNotIn && !comparable()
    }

    fn quantify(
        self,
        keys: &[Json<'_>],
        mut is_member: impl FnMut(&str) -> Result<bool, Halt>,
    ) -> Result<bool, Halt> {
        // The answer is settled by the first key whose membership is `decisive`.
        let (decisive, answer) = match self {
            Self::AnyIn => (true, true),
            Self::AllNotIn => (true, false),
            Self::In | Self::AllIn => (false, false),
            Self::NotIn | Self::AnyNotIn => (false, true),
        };
        for key in keys {
            if is_member(&word(*key))? == decisive {
                return Ok(answer);
            }
        }
        Ok(!answer)
    }

    fn contains<'a>(
        self,
        cx: &Context<'a>,
        key: &str,
        value: Json<'a>,
    ) -> Result<Option<bool>, Halt> {
        let Json::String(text) = value else {
            return matches!(value, Json::Array(_))
                .then(|| resembles(cx, key, value.items()))
                .transpose();
        };
        cx.budget.charge(wildcard::cost(text, key))?;
        Ok(match Test::range(text).filter(|_| !self.is_deprecated()) {
            _ if wildcard::matches(text, key) => Some(true),
            Some(range) => Some(range.matches(Json::String(key))),
            None => self.list_in(cx, text).map(|values| values.contains(&Json::String(key))),
        })
    }

    /// Text is a JSON list of strings, or, where it is no JSON at all, a list of itself.
    fn list_in<'a>(self, cx: &Context<'a>, text: &'a str) -> Option<&'a [Json<'a>]> {
        match json::parse(cx.arena, text) {
            Ok(Json::Null) => Some(&[]),
            Ok(Json::Array(items)) => {
                items.iter().all(|item| item.as_str().is_some()).then_some(items)
            }
            Err(_) if !self.is_deprecated() => Some(cx.arena.alloc([Json::String(text)])),
            _ => None,
        }
    }
}
