//! Reads a spec as protobuf's JSON, and warns of what upstream accepts and later trips over.
//!
//! The result has known fields only, in the order of their message and with defaults filled in.
//! Its numbers and durations are floats, and it holds no null.

use usher_core::budget::{Budget, Halt};
use usher_core::json::{Arena, Json};
use usher_core::spec::{Field, Severity, nearest};
use usher_core::text::shorten;
use usher_expr::promql;
use usher_expr::regex::Regex;

use super::scalar;
use super::schema::{self, Count, Member, STATUS_NAMES, Type};

const PRIVATE_TYPES: &str = "type.googleapis.com/aperture.policy.private.v1.";
/// Beside the length of its path, which is built for it.
const STEPS_PER_FIELD: usize = 20;
const STEPS_PER_MISTAKE: usize = 500;

/// Decodes the messages of one spec by their schema.
pub struct Decoder<'a, 'b> {
    pub arena: &'a Arena,
    pub budget: &'b Budget<'b>,
}

/// A value as a message shows it.
pub fn shown(value: Json<'_>) -> String {
    match value {
        Json::Array(_) | Json::Object(_) => value.type_name().to_owned(),
        Json::String(text) => format!("{:?}", shorten(text, 80)),
        Json::Float(number) => number.to_string(),
        _ => value.to_string(),
    }
}

fn suggestion<'n>(typed: &str, names: impl IntoIterator<Item = &'n str>) -> String {
    nearest(typed, names).map(|name| format!("; did you mean {name}?")).unwrap_or_default()
}

impl<'a> Decoder<'a, '_> {
    fn mismatch(&self, field: &Field<'a>, expected: &str) -> Result<Json<'a>, Halt> {
        self.budget.charge(STEPS_PER_MISTAKE)?;
        field.fail(format!("invalid value: expected {expected}, found {}", shown(field.json)));
        Ok(Json::Null)
    }

    /// Pays for the paths of the items or members of `field`.
    fn charge(&self, field: &Field<'a>) -> Result<(), Halt> {
        let children = field.json.items().len() + field.json.members().len();
        self.budget.charge(children.saturating_mul(STEPS_PER_FIELD + field.path().len()))
    }

    pub fn message(&self, field: &Field<'a>, name: &str) -> Result<Json<'a>, Halt> {
        let Json::Object(written) = field.json else { return self.mismatch(field, "a map") };
        let members = schema::members(name);
        self.charge(field)?;
        self.budget.charge(members.len() * (1 + written.len()))?;
        for (key, _) in written.iter().filter(|(key, _)| members.iter().all(|it| it.name != *key)) {
            self.unknown(&field.get(key), key, members)?;
        }
        let mut decoded = Vec::new();
        let mut chosen = None;
        for member in members {
            let value = match field.json.get(member.name) {
                // A null overrides the default, as a zero does.
                Some(Json::Null) => continue,
                Some(_) => self.member(&field.get(member.name), member)?,
                None => match (member.default, member.of) {
                    (None, _) => continue,
                    (Some(text), Type::Bool) => Json::Bool(text == "true"),
                    (Some(text), of) => self.value(&field.holding(Json::String(text)), of)?,
                },
            };
            if let Some(group) = member.choice
                && let Some(other) = chosen.replace(member.name)
            {
                let message = format!(
                    "oneof {} is already set: {other} excludes {}",
                    group.name, member.name
                );
                field.get(member.name).fail(message);
            }
            decoded.push((member.name, value));
        }
        Ok(Json::object(self.arena, &decoded))
    }

    fn unknown(&self, field: &Field<'a>, key: &str, members: &[Member]) -> Result<(), Halt> {
        self.budget.charge(STEPS_PER_MISTAKE + key.len() + 50 * members.len())?;
        let is_camel_case_of = |member: &&Member| {
            key.starts_with(char::is_lowercase)
                && !key.contains('_')
                && schema::go_name(member.name).get(1..) == key.get(1..)
                && member.name.get(..1) == key.get(..1)
        };
        match members.iter().find(is_camel_case_of) {
            // Upstream merges a spec over its own rendering, which has the field in snake_case.
            Some(member) if field.is_set() || member.choice.is_none() => {
                field.fail(format!("duplicate field {0:?}: write {key} as {0}", member.name))
            }
            _ => {
                let hint = suggestion(key, members.iter().map(|member| member.name));
                field.report(
                    Severity::Warning,
                    format!("unknown field, which Aperture ignores{hint}"),
                );
            }
        }
        Ok(())
    }

    fn member(&self, field: &Field<'a>, member: &Member) -> Result<Json<'a>, Halt> {
        match (member.count, field.json) {
            (Count::One, _) => self.value(field, member.of),
            (Count::List, Json::Array(_)) => {
                self.charge(field)?;
                let items = field.items().into_iter().map(|item| self.value(&item, member.of));
                Ok(Json::array(self.arena, &items.collect::<Result<Vec<_>, _>>()?))
            }
            (Count::Map, Json::Object(_)) => {
                self.charge(field)?;
                let entry = |(key, value)| Ok((key, self.value(&value, member.of)?));
                let entries: Result<Vec<_>, Halt> =
                    field.members().into_iter().map(entry).collect();
                Ok(Json::object(self.arena, &entries?))
            }
            (Count::List, _) => self.mismatch(field, "a list"),
            (Count::Map, _) => self.mismatch(field, "a map"),
        }
    }

    fn value(&self, field: &Field<'a>, of: Type) -> Result<Json<'a>, Halt> {
        let json = field.json;
        self.budget.charge(json.text().len())?;
        let number = |number: Option<f64>, expected: &str| match number {
            Some(number) => Ok(Json::Float(number)),
            None => self.mismatch(field, expected),
        };
        match (of, json) {
            (Type::Message(name), _) => self.message(field, name),
            (Type::Private, Json::Object(_)) => self.private(field),
            (Type::Bool, Json::Bool(_)) => Ok(json),
            (Type::Free, Json::Object(_)) => Ok(Json::Object(&[])),
            (Type::String | Type::Regex | Type::PromQl | Type::Status, Json::String(text)) => {
                if let Some(doubt) = self.doubt(of, text)? {
                    field.report(Severity::Warning, doubt);
                }
                Ok(json)
            }
            (Type::Float, _) => number(scalar::float(json), "a number"),
            (Type::Integer(least, most), _) => {
                let whole = scalar::integer(json).filter(|whole| (least..=most).contains(whole));
                number(whole.map(|it| it as f64), &format!("a whole number from {least} to {most}"))
            }
            (Type::Status, _) => {
                let code = scalar::integer(json).and_then(|code| i32::try_from(code).ok());
                number(code.map(f64::from), "the name or the number of an HTTP status")
            }
            (Type::Duration, _) => number(
                scalar::seconds(json.text()),
                "a google.protobuf.Duration in seconds, such as 60s or 0.5s",
            ),
            (Type::Bool, _) => self.mismatch(field, "true or false"),
            (Type::Free | Type::Private, _) => self.mismatch(field, "a map"),
            (Type::String | Type::Regex | Type::PromQl, _) => self.mismatch(field, "a string"),
        }
    }

    /// Why a string will not work once the policy runs.
    fn doubt(&self, of: Type, text: &str) -> Result<Option<String>, Halt> {
        Ok(match of {
            Type::Regex => match Regex::parse(text, &|steps| self.budget.charge(steps)) {
                // A pattern that is too long to check is no reason to deny.
                Err(Halt::Limit(_)) => None,
                parsed => parsed?.err().map(|error| format!("agents cannot compile this: {error}")),
            },
            Type::PromQl => promql::check(text, self.budget)?
                .err()
                .map(|error| format!("the query does not parse: {error}")),
            Type::Status if !STATUS_NAMES.split(' ').any(|name| name == text) => {
                self.budget.charge(STEPS_PER_MISTAKE)?;
                let hint = suggestion(text, STATUS_NAMES.split(' '));
                Some(format!(
                    "unknown status {}, which Aperture ignores{hint}",
                    shown(Json::String(text))
                ))
            }
            _ => None,
        })
    }

    /// The result has the message under its name, and is empty without a `@type`.
    fn private(&self, field: &Field<'a>) -> Result<Json<'a>, Halt> {
        let Some(url) = field.json.get("@type") else { return Ok(Json::Object(&[])) };
        let name = url.text().strip_prefix(PRIVATE_TYPES).unwrap_or_default();
        let message = format!("private.{name}");
        if schema::members(&message).is_empty() {
            return self.mismatch(&field.get("@type"), "the type of a generated component");
        }
        let inner =
            self.message(&field.holding(field.json.without(self.arena, "@type")), &message)?;
        Ok(Json::object(self.arena, &[(name, inner)]))
    }
}
