//! The patterns and conditions of Kyverno's rules.

use serde_json::{Map, Value, json};

use super::Random;
use super::grammar::Scope;
use super::shape::Shape;

/// A variable that mostly gives a value of the type `rule`.
pub fn variable(random: &mut Random, scope: &Scope, rule: &str) -> Value {
    let expression = scope.expression(random, rule);
    match random.below(40) {
        0 | 1 => format!("x-{{{{ {expression} }}}}"),
        2 => format!("{{{{ {expression} }}}}{{{{ {} }}}}", scope.short(random, "text")),
        3 => format!("\\{{{{ {} }}}}", scope.expand(random, "@value", 0)),
        4 => format!("{{{{- {expression} }}}}"),
        5 => format!("{{{{ to_upper('{{{{ {} }}}}') }}}}", scope.expand(random, "request", 0)),
        _ => format!("{{{{ {expression} }}}}"),
    }
    .into()
}

pub fn pattern(random: &mut Random, scope: &Scope, shape: &Shape) -> Value {
    if random.percent(3) {
        return random.item(json!(["*", "?*", null, {}, [], "web", 1]));
    }
    match shape {
        Shape::Values(_) => leaf(random, scope, shape),
        Shape::List(item) if random.percent(85) => json!([pattern(random, scope, item)]),
        Shape::List(item) => random.several(|random| pattern(random, scope, item)).into(),
        Shape::Map(_) => map(random, scope, shape),
    }
}

pub fn map(random: &mut Random, scope: &Scope, shape: &Shape) -> Value {
    let mut members = Map::new();
    for field in shape.some_fields(random) {
        let mut name = field.name.clone();
        if ["app", "tier", "note", "wait"].contains(&&*name) && random.percent(15) {
            name = random.pick(&["*", "a*", "t?er", "example.com/*"]).into();
        }
        let key = match random.below(20) {
            0..=4 => format!("=({name})"),
            5 | 6 => format!("({name})"),
            7 => format!("<({name})"),
            8 => format!("X({name})"),
            9..=12 if matches!(field.shape, Shape::List(_)) => format!("^({name})"),
            _ => name,
        };
        members.insert(key, pattern(random, scope, &field.shape));
    }
    members.into()
}

/// A single value of a pattern.
pub fn leaf(random: &mut Random, scope: &Scope, shape: &Shape) -> Value {
    let word = |random: &mut Random| match shape.instance(random) {
        Value::String(text) if !text.contains("{{") && !text.contains("$(") => text,
        Value::String(_) => "web".to_owned(),
        other => other.to_string(),
    };
    match random.below(20) {
        0..=3 => constant(random, shape),
        4 => word(random).into(),
        5 | 6 => random.pick(&["*", "?*", "?*", "*:*", "w?b", "*e*", "!*:latest"]).into(),
        7 | 8 => format!("!{}", word(random)).into(),
        9..=11 => format!("{}{}", random.pick(&[">", ">=", "<", "<= "]), word(random)).into(),
        12 | 13 => format!("{} | {}", word(random), word(random)).into(),
        14 => format!("!{} & !{}", word(random), word(random)).into(),
        15 => format!("{}{}{}", word(random), random.pick(&["-", "!-"]), word(random)).into(),
        16 => random.any_value(),
        17 => random.pick(&["$(./../name)", "$(../a)", "\\$(a)", "{{ @ }}", "?*", "*"]).into(),
        _ => variable(random, scope, "any"),
    }
}

/// A value of the shape that holds no variable or reference.
pub fn constant(random: &mut Random, shape: &Shape) -> Value {
    loop {
        let value = shape.instance(random);
        let text = value.to_string();
        if !text.contains("{{ ") && !text.contains("$(") {
            return value;
        }
    }
}

pub fn conditions(random: &mut Random, scope: &Scope) -> Value {
    let list = |random: &mut Random| random.several(|random| condition(random, scope));
    match random.below(10) {
        0..=3 => json!({"all": list(random)}),
        4..=8 => json!({"any": list(random)}),
        _ => json!({"any": list(random), "all": list(random)}),
    }
}

fn condition(random: &mut Random, scope: &Scope) -> Value {
    let operator = random.pick(&[
        "Equals",
        "Equals",
        "NotEquals",
        "NotEquals",
        "AnyIn",
        "AllIn",
        "AnyNotIn",
        "AllNotIn",
        "In",
        "NotIn",
        "GreaterThan",
        "GreaterThanOrEquals",
        "LessThan",
        "LessThanOrEquals",
        "DurationGreaterThan",
        "DurationLessThanOrEquals",
    ]);
    let wanted = if operator.ends_with("In") && random.percent(40) { "texts" } else { "value" };
    let (path, shape) = scope.path(random, wanted);
    let key = match random.below(10) {
        // These two panic on a list of anything but text, which only a mutation survives.
        _ if ["In", "NotIn"].contains(&operator) && !scope.is_mutation => {
            let text = format!("{{{{ to_string({path}) }}}}");
            random.item(json!([text, text, [text], [text, "web"], [], 1]))
        }
        0 => random.any_value(),
        1..=3 => variable(random, scope, "any"),
        4 => format!("{{{{ {path} }}}}").into(),
        _ => format!("{{{{ {path} || {} }}}}", random.pick(&["''", "''", "`0`", "`[]`"])).into(),
    };
    let value = match random.below(10) {
        0..=2 => random.any_value(),
        3 => variable(random, scope, "any"),
        _ if operator.ends_with("In") => random.several(|it| constant(it, shape.item())).into(),
        _ => constant(random, shape),
    };
    json!({"key": key, "operator": operator, "value": value})
}
