//! The rules of single fields, worded as upstream's validator words them and then in plain terms.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::spec::Field;

use super::{Spec, SpecValidator};
use crate::aperture::decode::shown;
use crate::aperture::schema::{self, Count, Member, Rule, Type, go_name};

/// The stage that checks each field against the rules in its schema.
pub struct FieldRules;

impl SpecValidator for FieldRules {
    fn validate(&self, spec: &Spec<'_>) -> Result<(), Halt> {
        check_message(spec, &spec.root, schema::ROOT, schema::ROOT)
    }
}

/// `owner` is the path of Go names that leads to the field `name`.
pub fn failure(owner: &str, name: &str, tag: &str, advice: &str) -> String {
    format!(
        "Key: '{owner}.{name}' Error:Field validation for '{name}' failed on the '{tag}' tag: {advice}"
    )
}

fn check_message(
    spec: &Spec<'_>,
    field: &Field<'_>,
    message: &str,
    owner: &str,
) -> Result<(), Halt> {
    let members = schema::members(message);
    let options = || members.iter().filter_map(|member| Some((member.name, member.choice?)));
    if let Some((_, group)) = options().next()
        && group.required
        && options().all(|(name, _)| field.json.at(name).is_null())
    {
        let names: Vec<&str> = options().map(|(name, _)| name).collect();
        let advice = format!("one of {} is required", names.join(", "));
        spec.refuse(field, failure(owner, &go_name(group.name), "required", &advice))?;
    }
    for member in members {
        let value = field.json.at(member.name);
        let broken = match member.choice {
            Some(_) if value.is_null() => continue,
            _ => member.rules.iter().find_map(|rule| violation(*rule, member, value, field.json)),
        };
        let has_inside = member.filled || member.checked && matches!(member.of, Type::Message(_));
        if broken.is_none() && (value.is_null() || !has_inside) {
            continue;
        }
        spec.budget.charge(owner.len())?;
        let owner = member
            .choice
            .map_or(owner.to_owned(), |group| format!("{owner}.{}", go_name(group.name)));
        let field = field.get(member.name);
        let name = go_name(member.name);
        match broken {
            Some((tag, advice)) => spec.refuse(&field, failure(&owner, &name, tag, &advice))?,
            None => check_inside(spec, &field, member, &owner, &name)?,
        }
    }
    Ok(())
}

fn check_inside(
    spec: &Spec<'_>,
    field: &Field<'_>,
    member: &Member,
    owner: &str,
    name: &str,
) -> Result<(), Halt> {
    let enter = |item: &Field<'_>, name: &str| match member.of {
        Type::Message(message) => check_message(spec, item, message, &format!("{owner}.{name}")),
        _ => Ok(()),
    };
    match member.count {
        Count::One => enter(field, name),
        Count::List => (0..)
            .zip(field.items())
            .try_for_each(|(index, item)| enter(&item, &format!("{name}[{index}]"))),
        Count::Map => field.members().into_iter().try_for_each(|(key, item)| {
            let name = format!("{name}[{key}]");
            if member.filled && (key.is_empty() || item.json == Json::String("")) {
                spec.refuse(&item, failure(owner, &name, "required", "a key or a value is empty"))?;
            }
            enter(&item, &name)
        }),
    }
}

/// Upstream's name for a rule that `value` breaks, and what to do about it.
fn violation(
    rule: Rule,
    member: &Member,
    value: Json<'_>,
    parent: Json<'_>,
) -> Option<(&'static str, String)> {
    // An absent number is zero, and a collection counts by its length.
    let size = match value {
        Json::Float(number) => number,
        _ => (value.items().len() + value.members().len() + value.text().len()) as f64,
    };
    let bounded = |tag, holds: bool, relation: &str, bound: f64| {
        let what = if member.count == Count::One { "" } else { " items" };
        (!holds).then(|| (tag, format!("expected {relation} {bound}{what}, found {size}")))
    };
    match rule {
        Rule::Required(tag) => match (member.count, member.of) {
            // Upstream's maps are never absent. Each that is required has a bound too.
            (Count::Map, _) => None,
            (Count::One, Type::Message(_) | Type::Duration) => {
                value.is_null().then_some("a value is required")
            }
            (Count::One, Type::Float) => {
                (size == 0.0).then_some("a number other than 0 is required")
            }
            _ => (size == 0.0).then_some("a value that is not empty is required"),
        }
        .map(|advice| (tag, advice.to_owned())),
        Rule::RequiredUnless(other) => (value.is_null() && parent.at(other).is_null())
            .then(|| ("required_without", format!("this or {other} is required"))),
        Rule::Above(bound) => bounded("gt", size > bound, "more than", bound),
        Rule::AtLeast(bound) => bounded("gte", size >= bound, "at least", bound),
        Rule::AtMost(bound) => bounded("lte", size <= bound, "at most", bound),
        Rule::OneOf(words) => words.split('|').all(|word| word != value.text()).then(|| {
            let found = if value.is_null() { "nothing".to_owned() } else { shown(value) };
            ("oneof", format!("expected one of {}, found {found}", words.replace('|', ", ")))
        }),
    }
}
