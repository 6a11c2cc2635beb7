//! Strategic merge patches and JSON patches.

use serde_json::{Map, Value, json};

use super::Random;
use super::grammar::Scope;
use super::patterns::{constant, leaf, variable};
use super::shape::{Shape, Step};

pub fn merge(random: &mut Random, scope: &Scope, shape: &Shape) -> Value {
    let mut members = Map::new();
    for field in shape.some_fields(random) {
        let name = &field.name;
        let is_value = matches!(field.shape, Shape::Values(_));
        let (key, value) = match random.below(25) {
            0..=3 if is_value => (format!("+({name})"), value(random, scope, &field.shape)),
            0 => (format!("+({name})"), constant(random, &field.shape)),
            4 | 5 if is_value => (format!("({name})"), leaf(random, scope, &field.shape)),
            6 if is_value => (format!("<({name})"), leaf(random, scope, &field.shape)),
            7 if random.percent(30) => {
                (format!("({name})"), super::patterns::pattern(random, scope, &field.shape))
            }
            _ => (name.clone(), value(random, scope, &field.shape)),
        };
        members.insert(key, value);
    }
    if random.percent(1) {
        members.insert("$patch".into(), random.item(json!(["replace", "delete", "merge"])));
    }
    members.into()
}

fn value(random: &mut Random, scope: &Scope, shape: &Shape) -> Value {
    match (shape, random.below(40)) {
        (_, 0) => Value::Null,
        (_, 1) => random.any_value(),
        (Shape::Values(_), 2..=13) => {
            let rule = if shape.can_be("number") { "any" } else { "text" };
            variable(random, scope, rule)
        }
        (Shape::Values(_), _) => constant(random, shape),
        (Shape::List(item), _) => random.several(|random| entry(random, scope, item)).into(),
        (Shape::Map(_), _) => merge(random, scope, shape),
    }
}

/// An item of a list, which mostly has the list's merge key, plain or as a condition.
fn entry(random: &mut Random, scope: &Scope, shape: &Shape) -> Value {
    let Shape::Map(fields) = shape else { return value(random, scope, shape) };
    let key = &fields[0];
    let mut entry = match random.below(10) {
        0 => json!({}),
        1..=3 => json!({format!("({})", key.name): random.pick(&["*", "?*", "app", "!app"])}),
        _ if scope.has_element() && key.name == "name" && random.percent(70) => {
            json!({random.pick(&["name", "(name)"]): "{{ element.name }}"})
        }
        _ => json!({&key.name: constant(random, &key.shape)}),
    };
    for (name, value) in merge(random, scope, shape).as_object().unwrap() {
        if name.trim_matches(['+', '<', '(', ')']) != key.name || random.percent(5) {
            entry[name] = value.clone();
        }
    }
    entry
}

/// A JSON pointer into an object of `shape`, with the shape there.
pub fn pointer(
    random: &mut Random,
    shape: &'static Shape,
    index: &str,
) -> (String, &'static Shape) {
    let (steps, shape) = shape.path(random, |_| true).unwrap();
    let mut text = String::new();
    for (position, step) in steps.iter().enumerate() {
        text += "/";
        text += &match step {
            Step::Key(key) => key.replace('/', "~1"),
            Step::Item if position + 1 == steps.len() && random.percent(50) => "-".to_owned(),
            Step::Item => random.pick(&[index, index, index, "0", "1", "-1", "5"]).to_owned(),
        };
    }
    (text, shape)
}

pub fn operation_name(random: &mut Random) -> &'static str {
    random.pick(&[
        "add", "add", "add", "add", "add", "replace", "remove", "remove", "test", "copy", "move",
    ])
}

/// The text of a `patchesJson6902`.
pub fn operations(random: &mut Random, scope: &Scope) -> String {
    let index = if scope.has_element() { "{{ elementIndex }}" } else { "0" };
    let mut text = String::new();
    for _ in 0..random.pick(&[1, 1, 1, 2]) {
        let op = operation_name(random);
        let (path, shape) = pointer(random, scope.object(), index);
        text += &format!("- op: {op}\n  path: {path}\n");
        match op {
            "remove" => {}
            "copy" | "move" => {
                text += &format!("  from: {}\n", pointer(random, scope.object(), index).0)
            }
            _ => text += &format!("  value: {}\n", yaml_value(random, scope, shape)),
        }
    }
    if random.percent(50) {
        text.pop();
    }
    text
}

fn yaml_value(random: &mut Random, scope: &Scope, shape: &Shape) -> String {
    let variable = |random: &mut Random, rule| format!("{{{{ {} }}}}", scope.short(random, rule));
    match random.below(20) {
        0 => random.any_value().to_string(),
        1 => random.pick(&["yes", "010", "1e3", "~", "", "1.0", "web", "'1'"]).to_owned(),
        2 => {
            random.pick(&["|\n    a\n    b", "|-\n    a", ">\n    a\n    b", "|+\n    a\n"]).into()
        }
        3 | 4 => variable(random, "any"),
        5 => variable(random, "text"),
        6 => format!("\"{}\"", variable(random, "text")),
        7 => format!("{}{}", random.pick(&["1", "x-", "-"]), variable(random, "number")),
        8 => format!("{}{}", variable(random, "number"), random.pick(&["0", "Mi", ".5"])),
        9 => format!("\n    name: {}", variable(random, "text")),
        _ => constant(random, shape).to_string(),
    }
}
