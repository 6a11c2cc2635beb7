//! A single value of a pattern: a constant, or text with operators, ranges and wildcards.

use std::borrow::Cow;
use std::cmp::Ordering;

use usher_core::budget::{Budget, Halt};
use usher_core::json::Json;
use usher_expr::quantity::Quantity;
use usher_expr::{duration, wildcard};

/// A value of a pattern that is neither a map nor a list.
pub enum Leaf {
    /// Matches an absent value and every zero value.
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// Any of the alternatives, each of which is all of its tests.
    Text {
        source: Box<str>,
        alternatives: Vec<Box<[Test]>>,
    },
}

/// One part of a text pattern: a comparison or a range.
pub enum Test {
    Compare(Comparison),
    Within(Comparison, Comparison),
    Outside(Comparison, Comparison),
}

/// An operator and its operand, parsed in each way that it may be meant.
pub struct Comparison {
    pub operator: Operator,
    pub text: Box<str>,
    pub duration: Option<i64>,
    pub quantity: Option<Quantity>,
    /// Where the text is just that, so that an integer need not be written out and read back.
    pub integer: Option<i32>,
}

/// How a value must relate to the operand of a comparison.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    More,
    MoreOrEqual,
    Less,
    LessOrEqual,
}

impl Operator {
    pub fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::More => order.is_gt(),
            Self::MoreOrEqual => order.is_ge(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
        }
    }
}

impl Leaf {
    /// The memory that [`Self::new`] takes for a text.
    pub fn bytes(text: &str) -> usize {
        let tests = 1 + text.bytes().filter(|byte| matches!(byte, b'|' | b'&')).count();
        tests * (size_of::<Test>() + 64) + 2 * text.len()
    }

    /// `pattern` is no map or list.
    pub fn new(pattern: Json<'_>) -> Self {
        match pattern {
            Json::Bool(value) => Self::Bool(value),
            Json::Int(value) => Self::Int(value),
            Json::Float(value) => Self::Float(value),
            Json::String(text) => {
                let all = |tests: &str| {
                    tests.split('&').map(|test| Test::new(test.trim_matches(' '))).collect()
                };
                Self::Text { source: text.into(), alternatives: text.split('|').map(all).collect() }
            }
            _ => Self::Null,
        }
    }

    pub fn source(&self) -> Json<'_> {
        match self {
            Self::Null => Json::Null,
            Self::Bool(value) => Json::Bool(*value),
            Self::Int(value) => Json::Int(*value),
            Self::Float(value) => Json::Float(*value),
            Self::Text { source, .. } => Json::String(source),
        }
    }

    pub fn matches(&self, value: Json<'_>, budget: &Budget<'_>) -> Result<bool, Halt> {
        Ok(match (self, value) {
            (Self::Null, _) => {
                matches!(value, Json::Null | Json::Bool(false) | Json::String(""))
                    || value == Json::Int(0)
            }
            (Self::Int(expected), Json::String(text)) => text.parse() == Ok(*expected),
            (Self::Float(expected), Json::String(text)) => text.parse() == Ok(*expected),
            (Self::Text { source, .. }, Json::String(text)) if **source == *text => true,
            (Self::Text { source, .. }, Json::Bool(value))
                if &**source == if value { "true" } else { "false" } =>
            {
                true
            }
            (Self::Text { source, alternatives }, _) => {
                budget.charge(alternatives.len() + wildcard::cost(source, value.text()))?;
                alternatives.iter().any(|tests| tests.iter().all(|test| test.matches(value)))
            }
            _ => self.source() == value,
        })
    }
}

impl Operator {
    /// The one that `text` starts with, and the text after its sign.
    pub fn split(text: &str) -> Option<(Self, &str)> {
        let signs = [
            (">=", Self::MoreOrEqual),
            ("<=", Self::LessOrEqual),
            (">", Self::More),
            ("<", Self::Less),
            ("!", Self::NotEqual),
        ];
        signs.into_iter().find_map(|(sign, operator)| Some((operator, text.strip_prefix(sign)?)))
    }
}

impl Test {
    fn new(text: &str) -> Self {
        if let Some((operator, rest)) = Operator::split(text).filter(|_| text.len() > 1) {
            return Self::Compare(Comparison::new(operator, rest));
        }
        if let Some((low, high)) = bounds(text, "!-") {
            return Self::Outside(
                Comparison::new(Operator::Less, low),
                Comparison::new(Operator::More, high),
            );
        }
        Self::range(text).unwrap_or_else(|| Self::Compare(Comparison::new(Operator::Equal, text)))
    }

    /// The test for a range such as `1-10` or `128Mi-1Gi`, if `text` is one.
    pub fn range(text: &str) -> Option<Self> {
        let (low, high) = bounds(text, "-")?;
        Some(Self::Within(
            Comparison::new(Operator::MoreOrEqual, low),
            Comparison::new(Operator::LessOrEqual, high),
        ))
    }

    pub fn matches(&self, value: Json<'_>) -> bool {
        match self {
            Self::Compare(comparison) => comparison.holds(value),
            Self::Within(low, high) => low.holds(value) && high.holds(value),
            Self::Outside(below, above) => below.holds(value) || above.holds(value),
        }
    }
}

/// The two numbers, each with any unit, that stand around `separator`.
fn bounds<'t>(text: &'t str, separator: &str) -> Option<(&'t str, &'t str)> {
    let is_bound = |bound: &str| {
        let number = bound
            .strip_prefix(['-', '+'])
            .unwrap_or(bound)
            .trim_end_matches(|c: char| c.is_ascii_alphabetic());
        number
            .splitn(2, '.')
            .all(|digits| !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()))
    };
    let at = text.get(1..)?.find(separator)? + 1;
    let low = text.get(..at)?;
    let high = text.get(at + separator.len()..)?;
    (is_bound(low) && is_bound(high)).then_some((low, high))
}

impl Comparison {
    fn new(operator: Operator, text: &str) -> Self {
        let text = text.trim();
        Self {
            operator,
            text: text.into(),
            duration: duration::parse(text),
            quantity: Quantity::parse(text),
            integer: text.parse().ok(),
        }
    }

    /// As durations if both sides are, else as quantities, else as text.
    fn holds(&self, value: Json<'_>) -> bool {
        if let (Json::Int(found), Some(expected)) = (value, self.integer) {
            return self.operator.accepts(found.cmp(&expected.into()));
        }
        let amount: Option<Cow<'_, str>> = match value {
            _ if self.duration.is_none() && self.quantity.is_none() => None,
            Json::Null => Some("0".into()),
            Json::String(text) => Some(text.into()),
            Json::Int(number) => Some(number.to_string().into()),
            Json::Float(number) => Some(format!("{number:.6}").into()),
            _ => None,
        };
        let order = amount.and_then(|amount| {
            let as_durations =
                self.duration.and_then(|expected| Some(duration::parse(&amount)?.cmp(&expected)));
            as_durations.or_else(|| Some(Quantity::parse(&amount)?.cmp(&self.quantity?)))
        });
        if let Some(order) = order {
            return self.operator.accepts(order);
        }
        let text: Cow<'_, str> = match value {
            Json::String(text) => text.into(),
            Json::Bool(value) => if value { "true" } else { "false" }.into(),
            Json::Int(_) | Json::Float(_) => value.to_string().into(),
            _ => return false,
        };
        match self.operator {
            Operator::Equal => wildcard::matches(&self.text, &text),
            Operator::NotEqual => !wildcard::matches(&self.text, &text),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn values_compare_as_durations_quantities_or_text() {
        let arena = Arena::new();
        for (pattern, accepted, refused) in [
            ("'false'", "[false, 'false']", "[true, null, 0]"),
            ("0", "[0, '0']", "[null, false, 1]"),
            ("null", "[null, 0, '', false]", "[a, 1, {}]"),
            ("'?*'", "[a, 0, true]", "['', null, {}]"),
            ("'!*:latest & !*:dev'", "['a:1']", "['a:latest', 'a:dev', null]"),
            ("'a | b*'", "[a, bc]", "[c]"),
            ("'<=1Gi'", "[1024Mi, 5, null]", "[1025Mi, lots]"),
            ("'>1h'", "[61m]", "[60m, 7200]"),
            ("'-5-10'", "[-5, 10, '2.5']", "[11, x]"),
            ("'1Mi!-1Gi'", "[1Ki, 2Gi]", "[1Mi, 1Gi]"),
            ("'>'", "['>']", "[a]"),
        ] {
            let leaf = Leaf::new(yaml(&arena, pattern));
            for (values, expected) in [(accepted, true), (refused, false)] {
                for value in yaml(&arena, values).items() {
                    assert_eq!(
                        leaf.matches(*value, &Budget::offline()),
                        Ok(expected),
                        "{pattern} on {value}"
                    );
                }
            }
        }
    }
}
