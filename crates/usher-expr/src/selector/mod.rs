//! Kubernetes' label selectors.
//!
//! [`Requirement::admits`] decides every match. Requirements are read from a `LabelSelector` object
//! by [`Selector::compile`], and from text by [`Requirement::parse_all`].

mod text;

use std::fmt;

use usher_core::json::Json;
use usher_core::spec::Field;

/// A `LabelSelector` object.
#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// The keys and values of `matchLabels`.
    pub labels: Vec<(Box<str>, Box<str>)>,
    /// `matchExpressions`
    pub expressions: Vec<Requirement>,
}

/// A test of one label, or of one field in a field selector.
#[derive(Clone, Debug)]
pub struct Requirement {
    /// The label or field to look at.
    pub key: Box<str>,
    /// How its value is tested.
    pub operator: Operator,
    /// Empty where only the presence of the key counts.
    pub values: Vec<Box<str>>,
}

/// How a [`Requirement`] tests a value. An absent key meets each negated operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    /// `key=value` or `key==value`, which only text has.
    Equals,
    /// `key!=value`, which only text has.
    NotEquals,
    /// `key in (a,b)`.
    In,
    /// `key notin (a,b)`.
    NotIn,
    /// `key`.
    Exists,
    /// `!key`.
    DoesNotExist,
}

impl Requirement {
    /// Whether `found`, the value under the key if there is one, meets the requirement.
    pub fn admits(&self, found: Option<&str>) -> bool {
        let is_listed = || found.is_some_and(|found| self.values.iter().any(|it| **it == *found));
        match self.operator {
            Operator::Equals | Operator::In => is_listed(),
            Operator::NotEquals | Operator::NotIn => !is_listed(),
            Operator::Exists => found.is_some(),
            Operator::DoesNotExist => found.is_none(),
        }
    }

    /// Whether the map `labels` meets the requirement.
    pub fn matches(&self, labels: Json<'_>) -> bool {
        self.admits(labels.get(&self.key).map(Json::text))
    }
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
                Some(Requirement { key: key.into(), operator, values })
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

    /// Whether it has no requirement, and so selects everything.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.expressions.is_empty()
    }

    /// Whether the map `labels` meets both `matchLabels` and `matchExpressions`.
    pub fn matches(&self, labels: Json<'_>) -> bool {
        self.labels.iter().all(|(key, value)| labels.at(key).as_str() == Some(value))
            && self.expressions_match(labels)
    }

    /// Whether `labels` meet `matchExpressions`. Kyverno compares `matchLabels` in its own way.
    pub fn expressions_match(&self, labels: Json<'_>) -> bool {
        self.expressions.iter().all(|requirement| requirement.matches(labels))
    }
}

/// As `kubectl --selector` takes it.
impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let expressions = self.expressions.iter().map(ToString::to_string);
        f.write_str(&Vec::from_iter(labels.chain(expressions)).join(","))
    }
}
