//! Kubernetes' label selectors.

mod text;

use std::fmt;

use usher_core::json::Json;
use usher_core::spec::Field;

pub use self::text::Requirement;

#[derive(Clone, Debug, Default)]
pub struct Selector {
    pub labels: Vec<(Box<str>, Box<str>)>,
    expressions: Vec<(Box<str>, Operator, Vec<Box<str>>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

const OPERATORS: [(&str, Operator); 4] = [
    ("In", Operator::In),
    ("NotIn", Operator::NotIn),
    ("Exists", Operator::Exists),
    ("DoesNotExist", Operator::DoesNotExist),
];

impl Selector {
    /// Absent if the field is. An empty selector selects everything.
    pub fn compile(field: &Field<'_>) -> Option<Self> {
        field.only(&["matchLabels", "matchExpressions"]).is_set().then(|| {
            let label = |(key, value): (&str, Field<'_>)| {
                (key.into(), value.string().unwrap_or_default().into())
            };
            let expression = |item: Field<'_>| {
                let key = item.only(&["key", "operator", "values"]).get("key").required_string();
                item.get("operator").required_string();
                let operator = item.get("operator").one_of(&OPERATORS)?;
                let values = item.get("values").owned_strings();
                match (operator, values.is_empty()) {
                    (Operator::In | Operator::NotIn, true) => {
                        item.get("values").fail("In and NotIn need values")
                    }
                    (Operator::Exists | Operator::DoesNotExist, false) => {
                        item.get("values").fail("Exists and DoesNotExist take no values")
                    }
                    _ => {}
                }
                Some((key.into(), operator, values))
            };
            Self {
                labels: field.get("matchLabels").members().into_iter().map(label).collect(),
                expressions: field
                    .get("matchExpressions")
                    .items()
                    .into_iter()
                    .filter_map(expression)
                    .collect(),
            }
        })
    }

    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.expressions.is_empty()
    }

    pub fn matches(&self, labels: Json<'_>) -> bool {
        self.labels.iter().all(|(key, value)| labels.at(key).as_str() == Some(value))
            && self.expressions_match(labels)
    }

    /// Whether `labels` meet `matchExpressions`. Kyverno compares `matchLabels` in its own way.
    pub fn expressions_match(&self, labels: Json<'_>) -> bool {
        self.expressions.iter().all(|(key, operator, values)| {
            let value = labels.get(key);
            let listed =
                || value.is_some_and(|value| values.iter().any(|listed| **listed == *value.text()));
            match operator {
                Operator::In => listed(),
                Operator::NotIn => !listed(),
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        })
    }
}

/// As `kubectl --selector` takes it.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions = self.expressions.iter().map(|(key, operator, values)| match operator {
            Operator::In => format!("{key} in ({})", values.join(",")),
            Operator::NotIn => format!("{key} notin ({})", values.join(",")),
            Operator::Exists => key.to_string(),
            Operator::DoesNotExist => format!("!{key}"),
        });
        f.write_str(&Vec::from_iter(labels.chain(expressions)).join(","))
    }
}
