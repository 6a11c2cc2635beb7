//! The functions of JMESPath that CEL has an equivalent for.

use serde_json::Value as Json;

use super::cel::{self, Cel, EMPTY_LIST, FALSE, NULL, call, choose, literal};
use super::types::{TEXT, Type};
use super::value::Value;
use super::wildcard::Glob;
use super::{BY_HAND, Converted, refuse};

/// Those that take null. For the others it is an error.
const OF_NULL: [&str; 5] = ["not_null", "to_array", "to_number", "to_string", "type"];

pub fn apply(name: &str, arguments: &[Value]) -> Converted<Value> {
    if name == "not_null" {
        let first = |a: Value, b: Value| Value {
            present: a.present.clone() | b.present,
            ..Value::new(a.or(b.get), a.of_type)
        };
        return Ok(arguments
            .iter()
            .cloned()
            .rev()
            .reduce(|later, earlier| first(earlier, later))
            .unwrap_or_else(Value::null));
    }
    let is_searched = |position| name == "contains" && position == 1;
    let prepared = |(position, it): (usize, &Value)| {
        if OF_NULL.contains(&name) || is_searched(position) { it.clone() } else { it.required() }
    };
    in_each_case(name, &[], &Vec::from_iter(arguments.iter().enumerate().map(prepared)))
}

fn in_each_case(name: &str, settled: &[Value], rest: &[Value]) -> Converted<Value> {
    let Some((next, rest)) = rest.split_first() else { return plain(name, settled) };
    next.cases(&|it| in_each_case(name, &[settled, std::slice::from_ref(it)].concat(), rest))
}

/// Go's `$1` and `${1}` are `\1` in CEL.
fn replacement(text: &str) -> Option<String> {
    let mut parts = text.split('$');
    let mut written = parts.next()?.replace('\\', "\\\\");
    for part in parts {
        let (group, rest) =
            part.strip_prefix('{').map_or(part.split_at_checked(1), |it| it.split_once('}'))?;
        let continues =
            !part.starts_with('{') && rest.starts_with(|c: char| c.is_alphanumeric() || c == '_');
        group.parse::<u8>().ok().filter(|it| *it < 10 && !continues)?;
        written += &format!("\\{group}{}", rest.replace('\\', "\\\\"));
    }
    Some(written)
}

fn as_number(value: &Value) -> Cel {
    match &value.of_type {
        Type::Float => value.get.clone(),
        Type::Int => value
            .known()
            .and_then(|it| it.as_f64())
            .map_or_else(|| call("double", [value.get.clone()]), literal),
        _ => call("quantity", [value.as_text()]).method("asApproximateFloat", []),
    }
}

/// Each argument is present, or else known to be null.
fn plain(name: &str, arguments: &[Value]) -> Converted<Value> {
    let get = |value: &Value| value.get.clone();
    let texts = |list| Value::new(list, Type::list_of(TEXT));
    Ok(match (name, arguments) {
        ("length", [it]) => Value::new(get(it).size(), Type::Int),
        ("contains", [whole, part]) if whole.of_type.is_text() => Value::flag(
            if part.of_type.is_text() || part.of_type.is_unknown() && !part.present.is(false) {
                get(whole).method("contains", [get(part)])
            } else {
                FALSE
            },
        ),
        ("contains", [whole, part]) if whole.of_type.is_list() => {
            Value::flag(get(whole).each("exists", |it| it.equals(get(part))))
        }
        ("contains", [whole, part]) => {
            let is_text = call("type", [get(whole)]).equals(cel::name("string"));
            Value::flag(Cel::Choose(Box::new([
                is_text,
                get(whole).method("contains", [get(part)]),
                get(part).among(get(whole)),
            ])))
        }
        ("keys", [map]) => texts(get(map).each("map", |key| key)),
        ("values", [map]) => Value::new(
            get(map).each("map", |key| get(map).at(key, false)),
            Type::list_of(map.of_type.item()),
        ),
        ("items", [map, key_name, value_name]) if !map.of_type.is_list() => {
            let pair = |key: Cel| {
                cel::map([(get(key_name), key.clone()), (get(value_name), get(map).at(key, false))])
            };
            let keys = get(map).each("map", |key| key).method("sort", []).dynamic();
            Value::new(keys.each("map", pair), Type::list_of(Type::map_of(map.of_type.item())))
        }
        ("starts_with", [text, part]) => Value::flag(get(text).method("startsWith", [get(part)])),
        ("ends_with", [text, part]) => Value::flag(get(text).method("endsWith", [get(part)])),
        ("to_upper", [text]) => Value::text(get(text).method("upperAscii", [])),
        ("to_lower", [text]) => Value::text(get(text).method("lowerAscii", [])),
        ("equal_fold", [a, b]) => {
            Value::flag(get(a).method("lowerAscii", []).equals(get(b).method("lowerAscii", [])))
        }
        ("to_boolean", [text]) => Value::flag(call("bool", [get(text).method("lowerAscii", [])])),
        ("to_string", [it]) => Value::text(it.as_text()),
        ("to_array", [it]) if it.of_type.is_list() => it.clone(),
        ("to_array", [it]) if !it.of_type.is_unknown() || it.present.is(false) => Value::new(
            cel::list([if it.present.is(false) { NULL.dynamic() } else { get(it) }]),
            Type::list_of(it.of_type.clone()),
        ),
        ("to_number", [it]) if it.of_type.is_number() || it.present.is(false) => it.clone(),
        ("to_number", [it])
            if let Some(number) = it.get.text().and_then(|it| it.parse::<f64>().ok()) =>
        {
            Value::constant(&number.into())
        }
        ("to_number", [it]) => {
            let present = it.as_text().method(
                "matches",
                [literal(r"^[+-]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)?$")],
            );
            Value { present, ..Value::new(call("double", [get(it)]), Type::Float) }
        }
        ("regex_match", [pattern, text]) => {
            Value::flag(text.as_text().method("matches", [get(pattern)]))
        }
        ("pattern_match", [pattern, text]) => {
            Value::flag(Glob::of(pattern, true).matches(text.as_text()))
        }
        ("regex_replace_all", [pattern, text, new])
            if let Some(new) = new.get.text().and_then(replacement) =>
        {
            Value::text(call("regex.replace", [text.as_text(), get(pattern), literal(new)]))
        }
        ("regex_replace_all_literal", [pattern, text, new])
            if new.get.text().is_some_and(|it| !it.contains('\\')) =>
        {
            Value::text(call("regex.replace", [text.as_text(), get(pattern), get(new)]))
        }
        ("replace_all", [text, old, new]) => {
            Value::text(get(text).method("replace", [get(old), get(new)]))
        }
        ("replace", [text, old, new, count]) => {
            Value::text(get(text).method("replace", [get(old), get(new), get(count)]))
        }
        ("trim_prefix", [text, start]) => Value::text(choose(
            get(text).method("startsWith", [get(start)]),
            get(text).method("substring", [get(start).size()]),
            get(text),
        )),
        ("truncate", [text, length]) => Value::text(choose(
            get(text).size().compare(">", get(length)),
            get(text).method("substring", [literal(0), get(length)]),
            get(text),
        )),
        ("split", [text, separator]) => texts(get(text).method("split", [get(separator)])),
        ("join", [separator, list]) => Value::text(match get(list) {
            Cel::List(items) => cel::concatenation(
                items.into_iter().flat_map(|it| [get(separator), it.without_dyn()]).skip(1),
            ),
            list => list.method("join", [get(separator)]),
        }),
        ("sort" | "reverse", [list]) if list.of_type.is_list() => Value::new(
            if list.get == EMPTY_LIST {
                EMPTY_LIST
            } else {
                // The type checker takes the sorted items of an unknown type for numbers.
                if name == "sort" {
                    get(list).method("sort", []).dynamic()
                } else {
                    get(list).method("reverse", [])
                }
            },
            list.of_type.clone(),
        ),
        ("sum", [list]) if list.of_type.is_list() && !list.of_type.item().is_text() => {
            Value::new(get(list).method("sum", []), Type::Int)
        }
        ("sum", [other]) if other.of_type.is_number() => {
            Value::new(get(other).dynamic().method("sum", []), Type::Int).defined_if(FALSE)
        }
        ("max" | "min", [list]) if list.of_type.is_list() => {
            let present = get(list).size().compare(">", literal(0));
            Value {
                present,
                ..Value::new(
                    get(list).method(if name == "max" { "max" } else { "min" }, []),
                    list.of_type.item(),
                )
            }
        }
        ("add" | "subtract" | "multiply" | "modulo", [a, b])
            if matches!([&a.of_type, &b.of_type], [Type::Int, Type::Int]) =>
        {
            let sign = [("add", "+"), ("subtract", "-"), ("multiply", "*")]
                .into_iter()
                .find(|(own, _)| *own == name);
            Value::new(Cel::Chain(sign.map_or("%", |(_, it)| it), vec![get(a), get(b)]), Type::Int)
        }
        ("divide", [a, b]) if a.of_type.is_like(&b.of_type) => {
            let divisor = as_number(b);
            // A division of doubles by zero is no error in CEL.
            let quotient = Cel::Chain("/", vec![as_number(a), divisor.clone()]);
            Value::new(quotient, Type::Float).defined_if(divisor.compare("!=", literal(0.0)))
        }
        ("label_match", [selector, labels]) => Value::flag(get(selector).each("all", |key| {
            key.clone().among(get(labels))
                & get(labels).at(key.clone(), false).equals(get(selector).at(key, false))
        })),
        ("merge", [map, other]) => merged(map, other),
        ("base64_encode", [text]) => {
            Value::text(call("base64.encode", [call("bytes", [get(text)])]))
        }
        ("base64_decode", [text]) => {
            Value::text(call("string", [call("base64.decode", [get(text)])]))
        }
        ("parse_json", [text]) => Value::new(call("json.unmarshal", [get(text)]), Type::Unknown),
        ("parse_yaml", [text]) => Value::new(call("yaml.parse", [get(text)]), Type::Unknown),
        ("sha256", [text]) => Value::text(call("sha256", [get(text)])),
        ("random", [pattern]) => Value::text(call("random", [get(pattern)])),
        ("time_now" | "time_now_utc", []) => Value::text(call("string", [now_in_seconds()])),
        ("time_since", [layout, start, end]) if layout.get.text() == Some("") => {
            let end = if end.get.text() == Some("") {
                call("time.now", [])
            } else {
                call("timestamp", [get(end)])
            };
            Value::text(call(
                "string",
                [Cel::Chain("-", vec![end, call("timestamp", [get(start)])])],
            ))
        }
        ("semver_compare", [version, range])
            if let Some(holds) = range.get.text().and_then(|it| in_range(version, it)) =>
        {
            Value::flag(holds)
        }
        _ => return refuse(format!("this call of {name} has no equivalent"), BY_HAND),
    })
}

fn now_in_seconds() -> Cel {
    call("time.truncate", [call("time.now", []), call("duration", [literal("1s")])])
}

fn in_range(version: &Value, range: &str) -> Option<Cel> {
    let bound = |text: &str| {
        let signs = [">=", "<=", "!=", "==", ">", "<"];
        let (sign, other) = signs
            .into_iter()
            .find_map(|sign| Some((sign, text.strip_prefix(sign)?)))
            .unwrap_or(("==", text));
        usher_expr::semver::Version::parse(other)?;
        Some(
            call("semver", [version.get.clone()])
                .method("compareTo", [call("semver", [literal(other)])])
                .compare(sign, literal(0)),
        )
    };
    let alternatives = range
        .split("||")
        .map(|all| all.split_whitespace().map(bound).collect::<Option<Vec<_>>>().map(cel::all));
    alternatives.collect::<Option<Vec<_>>>().map(cel::any)
}

/// A member that is null stands for an absent one.
fn merged(map: &Value, other: &Value) -> Value {
    let [key, value] = [Cel::item(), Cel::item()];
    let removed = match &other.of_type {
        Type::Record(members, None)
            if members.iter().all(|(_, it)| it.known() == Some(Json::Null)) =>
        {
            Some(members)
        }
        _ => None,
    };
    let get = match removed {
        Some(members) => {
            let is_kept = !key
                .clone()
                .among(cel::list(members.iter().map(|(name, _)| literal(name.as_str()))));
            map.get.clone().bound("transformMap", &[&key, &value], vec![is_kept, value.clone()])
        }
        None => {
            let keys =
                cel::concatenation([map, other].map(|it| it.get.clone().each("map", |key| key)))
                    .method("distinct", []);
            let member = other.get.clone().at(key.clone(), true).method(
                "orValue",
                [map.get.clone().at(key.clone(), true).method("orValue", [NULL])],
            );
            keys.bound(
                "transformMapEntry",
                &[&value, &key],
                vec![Cel::Map("", vec![(key.clone(), member)])],
            )
        }
    };
    Value::new(get, Type::map_of(map.of_type.item()))
}
