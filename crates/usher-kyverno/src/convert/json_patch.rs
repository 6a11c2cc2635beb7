//! Lists of `JSONPatch`, and `patchesJson6902`. Kyverno makes the parents that an `add` lacks, and passes over
//! a `remove` of nothing. CEL does neither.

use super::cel::{Cel, EMPTY_LIST, EMPTY_MAP, call, choose, concatenation, literal};
use super::scope::{Scope, Shared, split};
use super::value::{Missing, Value};
use super::{BY_HAND, Converted, CornerCase, refuse};
use crate::variables::Tree;

/// A list of one operation.
pub fn operation(op: &str, path: Cel, other: Option<(&str, Cel)>) -> Cel {
    let fields = [("op", literal(op)), ("path", path)].into_iter().chain(other);
    Cel::List(vec![Cel::Map(
        "JSONPatch",
        fields.map(|(key, value)| (Cel::Name(key.to_owned()), value)).collect(),
    )])
}

pub fn add(path: Cel, value: Cel) -> Cel {
    operation("add", path, Some(("value", value)))
}

pub fn add_unless(condition: Cel, path: Cel, value: Cel) -> Cel {
    choose(condition, EMPTY_LIST, add(path, value))
}

pub fn remove_if(condition: Cel, path: Cel) -> Cel {
    choose(condition, operation("remove", path, None), EMPTY_LIST)
}

/// The JSON pointer of the member `key` of what `path` points to.
pub fn below(path: &Cel, key: &Cel) -> Cel {
    let escaped = key.text().map_or_else(
        || call("jsonpatch.escapeKey", [key.clone()]),
        |it| literal(it.replace('~', "~0").replace('/', "~1")),
    );
    concatenation([path.clone(), literal("/"), escaped])
}

pub fn at_index(path: &Cel, index: Cel) -> Cel {
    concatenation([
        path.clone(),
        literal("/"),
        index.constant().map_or_else(|| call("string", [index]), |it| literal(it.to_string())),
    ])
}

/// Each operation of `patches` with the condition for it, unless a loop gives some.
fn singly(condition: Cel, patches: Cel) -> Option<Vec<(Cel, Cel)>> {
    let parts = match patches {
        Cel::List(all) => return Some(all.into_iter().map(|it| (condition.clone(), it)).collect()),
        Cel::Chain("+", parts) => {
            Vec::from_iter(parts.into_iter().map(|it| singly(condition.clone(), it)))
        }
        Cel::Choose(parts) => {
            let [own, yes, no] = *parts;
            vec![singly(condition.clone() & own.clone(), yes), singly(condition & !own, no)]
        }
        _ => return None,
    };
    parts.into_iter().collect::<Option<Vec<_>>>().map(|it| it.concat())
}

/// The operations that `patches` gives for each item of `list` that meets `condition`.
pub fn for_items(
    shared: &Shared,
    list: Cel,
    [index, item]: [&Cel; 2],
    condition: Cel,
    patches: Cel,
    is_backwards: bool,
) -> Cel {
    if shared.is_for_api_server
        && let Some(singles) = singly(condition.clone(), patches.clone())
    {
        let last = Cel::Chain("-", vec![list.clone().size(), literal(1), index.clone()]);
        let mirrored = |it: Cel| {
            if is_backwards {
                it.replace(index, &last).replace(item, &list.clone().at(last.clone(), false))
            } else {
                it
            }
        };
        let each = |(condition, patch): (Cel, Cel)| {
            let bodies = Some(condition).filter(|it| !it.is(true)).into_iter().chain([patch]);
            list.clone().bound("transformList", &[index, item], bodies.map(mirrored).collect())
        };
        return concatenation(
            singles.into_iter().filter(|(it, _)| !it.is(false) && list != EMPTY_LIST).map(each),
        );
    }
    let (condition, patches) = match patches {
        Cel::Choose(parts) => match *parts {
            [own, yes, no] if yes == EMPTY_LIST => (condition & !own, no),
            [own, yes, no] if no == EMPTY_LIST => (condition & own, yes),
            parts => (condition, Cel::Choose(Box::new(parts))),
        },
        patches => (condition, patches),
    };
    let (body, is_nested) = match patches {
        _ if condition.is(false) || list == EMPTY_LIST => return EMPTY_LIST,
        Cel::List(mut only) if only.len() < 2 => match only.pop() {
            Some(only) => (only, false),
            None => return EMPTY_LIST,
        },
        patches => (patches, true),
    };
    let each = list.bound(
        "transformList",
        &[index, item],
        Some(condition).filter(|it| !it.is(true)).into_iter().chain([body]).collect(),
    );
    let each = if is_backwards { each.method("reverse", []) } else { each };
    if is_nested { each.method("flatten", []) } else { each }
}

/// The index that a part of a pointer stands for, if it is one.
fn index_of(segment: &Cel) -> Option<Cel> {
    match segment {
        Cel::Call(None, "string", inner) if matches!(inner[..], [Cel::Name(_)]) => {
            inner.first().cloned()
        }
        _ => segment.text()?.parse::<i64>().ok().map(literal),
    }
}

/// The value that a part of a pointer leads to, and that part as CEL takes it.
fn step(parent: &Value, segment: &Cel, lists: &[(Cel, Value)]) -> (Value, Cel) {
    let list = parent.or(EMPTY_LIST);
    let Some(index) = index_of(segment) else {
        let key = segment
            .text()
            .map_or(segment.clone(), |it| literal(it.replace("~1", "/").replace("~0", "~")));
        return (parent.member(&key, Missing::Null), segment.clone());
    };
    match index.constant().and_then(|it| it.as_i64()) {
        Some(number @ 0..) => (parent.item_at(number), segment.clone()),
        Some(number) => {
            let item = parent.item_at(number);
            let position = choose(
                item.present.clone(),
                Cel::Chain("-", vec![list.size(), literal(-number)]),
                literal(0),
            );
            (item, call("string", [position]))
        }
        None if let Some((_, element)) = lists.iter().find(|(own, _)| {
            *own == Cel::Index(Box::new(list.clone()), Box::new(index.clone()), false)
        }) =>
        {
            (element.clone(), segment.clone())
        }
        None => {
            let present = index.clone().compare("<", list.size());
            (
                Value {
                    present,
                    ..Value::new(parent.get.clone().at(index, false), parent.of_type.item())
                },
                segment.clone(),
            )
        }
    }
}

impl Scope<'_> {
    /// `lists` has each element of an enclosing `foreach`, under its list at its index.
    pub fn json_patch(
        &self,
        operations: &Tree,
        object: &Value,
        lists: &[(Cel, Value)],
    ) -> Converted<Cel> {
        let operations = match (operations, operations.constant()) {
            (Tree::List(items), _) => {
                items.iter().map(|it| self.tree(it)).collect::<Converted<_>>()?
            }
            (_, Some(list)) => Vec::from_iter(
                list.items().iter().map(|it| Value::constant(&serde_json::json!(it))),
            ),
            _ => return refuse("a variable gives the operations of a patch", BY_HAND),
        };
        let mut patches = Vec::new();
        // Those that an earlier operation has made, each with whether all below it is made too.
        let mut made = Vec::<(Cel, bool)>::new();
        for written in operations {
            let op = written.field("op").get;
            let segments = split(written.field("path").as_text(), '/').split_off(1);
            let mut value = object.clone();
            let mut path = literal("");
            let mut is_made = false;
            for (position, segment) in segments.iter().enumerate() {
                let next = segments.get(position + 1);
                let appends =
                    next.is_none() && op.text() == Some("add") && segment.text() == Some("-1");
                let (child, segment) = if appends {
                    (Value::null(), literal("-"))
                } else {
                    step(&value, segment, lists)
                };
                (value, path) = (child, concatenation([path, literal("/"), segment]));
                is_made |= made.contains(&(path.clone(), true));
                if let Some(next) = next.filter(|_| {
                    op.text() == Some("add") && !is_made && !made.contains(&(path.clone(), false))
                }) {
                    let empty = if next.text() == Some("-") || index_of(next).is_some() {
                        EMPTY_LIST
                    } else {
                        EMPTY_MAP
                    };
                    patches.push(add_unless(value.present.clone(), path.clone(), empty));
                    made.push((path.clone(), false));
                }
            }
            let new = Some(("value", written.field("value").whole()));
            patches.push(match op.text() {
                Some("remove") => remove_if(value.present | literal(is_made), path.clone()),
                // Kyverno's CEL sets a key that is absent, where the original has an error.
                Some("replace")
                    if !value.present.is(true)
                        && !is_made
                        && self.shared.spells(CornerCase::Errors) =>
                {
                    concatenation([
                        operation("remove", path.clone(), None),
                        operation("add", path.clone(), new),
                    ])
                }
                Some(op @ ("add" | "replace")) => operation(op, path.clone(), new),
                Some(op @ ("copy" | "move")) => {
                    operation(op, path.clone(), Some(("from", written.field("from").get)))
                }
                _ => {
                    return refuse(
                        "a test that fails is an error in a rule, and only undoes the patch in CEL",
                        "Turn the test into a precondition.",
                    );
                }
            });
            made.extend((op.text() != Some("remove")).then_some((path, true)));
        }
        Ok(concatenation(patches))
    }
}
