//! Functions that inspect and rearrange lists and maps.

use usher_core::json::Json;

use super::super::value::{as_number, equal, includes, lookup_cost};
use super::{
    ANY, ARRAY, Arguments, Function, OBJECT, Outcome, Parameter, REFERENCE, SCALAR, STRING, Type,
    arithmetic, function,
};

const SEQUENCE: Parameter = &[Type::Array, Type::String];
const COLLECTION: Parameter = &[Type::Object, Type::Array];

pub(super) const FUNCTIONS: &[Function] = &[
    function("length", &[&[Type::String, Type::Array, Type::Object]], length),
    function("contains", &[SEQUENCE, ANY], contains),
    function("reverse", &[SEQUENCE], reverse),
    function("keys", &[OBJECT], |args| {
        Ok(args.env.list(args.value(0).members().iter().map(|(key, _)| Json::String(key)))?)
    }),
    function("values", &[OBJECT], |args| {
        Ok(args.env.list(args.value(0).members().iter().map(|(_, value)| *value))?)
    }),
    function("map", &[REFERENCE, ARRAY], map),
    Function { variadic: true, ..function("merge", &[OBJECT], merge) },
    Function { variadic: true, ..function("not_null", &[ANY], not_null) },
    function("to_array", &[ANY], to_array),
    function("type", &[ANY], type_name),
    function("label_match", &[OBJECT, OBJECT], |args| {
        Ok(Json::Bool(includes(args.env.budget, args.value(1), args.value(0))?))
    }),
    function("lookup", &[COLLECTION, SCALAR], lookup),
    function("items", &[COLLECTION, STRING, STRING], items),
    function("object_from_lists", &[ARRAY, ARRAY], object_from_lists),
];

fn length<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    Ok(Json::Int(match args.value(0) {
        Json::String(text) => text.chars().count(),
        Json::Object(members) => members.len(),
        value => value.items().len(),
    } as i64))
}

fn contains<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let wanted = args.value(1);
    if let Json::String(text) = args.value(0) {
        return Ok(Json::Bool(wanted.as_str().is_some_and(|wanted| text.contains(wanted))));
    }
    for item in args.items(0) {
        args.env.budget.charge(1)?;
        if equal(args.env.budget, *item, wanted)? {
            return Ok(Json::Bool(true));
        }
    }
    Ok(Json::Bool(false))
}

fn reverse<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let Json::String(text) = args.value(0) else {
        return Ok(args.env.list(args.items(0).iter().rev().copied())?);
    };
    let mut reversed = args.env.text();
    text.chars().rev().try_for_each(|c| reversed.push(c.encode_utf8(&mut [0; 4])))?;
    Ok(reversed.finish())
}

fn map<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    let mut results = args.env.room(args.items(1).len())?;
    for item in args.items(1) {
        results.push(args.apply(0, *item)?);
    }
    Ok(Json::Array(results.into_bump_slice()))
}

fn merge<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    args.inflate();
    let mut members = args.env.room(args.values.iter().map(|map| map.members().len()).sum())?;
    members.extend(args.values.iter().flat_map(|map| map.members()));
    Ok(args.env.object(members)?)
}

fn not_null<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    Ok(args.values.iter().copied().find(|value| !value.is_null()).unwrap_or_default())
}

fn to_array<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    if let list @ Json::Array(_) = args.value(0) {
        return Ok(list);
    }
    args.inflate();
    Ok(args.env.list(args.values.iter().copied())?)
}

fn type_name<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    Ok(Json::String(match args.value(0) {
        Json::Null => "null",
        Json::Bool(_) => "boolean",
        Json::Int(_) | Json::Float(_) => "number",
        Json::String(_) => "string",
        Json::Array(_) => "array",
        Json::Object(_) => "object",
    }))
}

fn lookup<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    match (args.value(0), args.value(1)) {
        (map @ Json::Object(members), Json::String(key)) => {
            args.env.budget.charge(lookup_cost(members, key))?;
            Ok(map.at(key))
        }
        (Json::Object(_), _) => Err(args.not_of_type(2, "String")),
        (list, key) => {
            let key = as_number(key).ok_or_else(|| args.not_of_type(2, "Number"))?;
            let index = arithmetic::index(key)
                .map_err(|reason| args.error(format_args!("argument #2: {reason}")))?;
            let item = usize::try_from(index).ok().and_then(|index| list.items().get(index));
            Ok(item.copied().unwrap_or_default())
        }
    }
}

/// A map's members in the order of their keys, or a list's items with their indices.
fn items<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    args.inflate();
    let list = args.items(0);
    let map = args.value(0).members();
    let rounds = map.len().max(1).ilog2() as usize;
    args.env.budget.charge(map.iter().map(|(key, _)| rounds * (1 + key.len() / 32)).sum())?;
    let mut sorted = args.env.room(map.len())?;
    sorted.extend_from_slice_copy(map);
    sorted.sort_unstable_by_key(|(key, _)| *key);

    let mut entries = args.env.room(list.len() + map.len())?;
    let numbered = (0..).map(Json::Int).zip(list.iter().copied());
    for (key, value) in numbered.chain(sorted.iter().map(|(k, value)| (Json::String(k), *value))) {
        let mut entry = args.env.room(2)?;
        entry.extend([(args.text(1), key), (args.text(2), value)]);
        entries.push(args.env.object(entry)?);
    }
    Ok(Json::Array(entries.into_bump_slice()))
}

fn object_from_lists<'a>(args: &Arguments<'a, '_>) -> Outcome<'a> {
    args.inflate();
    let mut members = args.env.room(args.items(0).len())?;
    for (index, key) in args.items(0).iter().enumerate() {
        let key = args.stringify(*key)?.ok_or_else(|| args.not_of_type(1, "StringArray"))?;
        members.push((key, args.items(1).get(index).copied().unwrap_or_default()));
    }
    Ok(args.env.object(members)?)
}
