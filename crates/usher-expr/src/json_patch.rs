//! Applies RFC 6902 operations. A negative index counts from the end.

use std::borrow::Cow;

use usher_core::budget::{Budget, Halt};
use usher_core::json::{Arena, Json, MAX_DEPTH, pointer};

/// Why a patch was not applied.
#[derive(Debug, PartialEq, Eq)]
pub enum Error {
    /// An operation is malformed, or its path leads nowhere. Holds the message.
    Failed(String),
    /// A `test` found another value at this path.
    TestFailed(String),
    /// The evaluation as a whole must stop.
    Halt(Halt),
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Add(Json<'a>),
    Replace(Json<'a>),
    Remove,
}

/// The values that `op` may have.
pub const OPERATIONS: [&str; 6] = ["add", "remove", "replace", "move", "copy", "test"];

/// What happens when a path does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leniency {
    /// It is an error, as in the API server.
    Strict,
    /// `add` makes missing parents, and `remove` of nothing is no error.
    Kyverno,
}

/// Applies patches without changing the original document.
pub struct Patcher<'a> {
    /// Whose rules apply to a path that does not exist.
    pub leniency: Leniency,
    /// Holds the patched document.
    pub arena: &'a Arena,
    /// All work is charged to it.
    pub budget: &'a Budget<'a>,
}

fn steps(pointer: &str) -> Result<Vec<Cow<'_, str>>, Error> {
    let failed = |cause| Err(Error::Failed(format!("path {pointer} {cause}")));
    let steps = pointer.split('/').skip(1);
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return failed("must begin with a forward slash");
    }
    if steps.clone().count() > MAX_DEPTH {
        return failed("is nested too deeply");
    }
    Ok(steps.map(pointer::unescape).collect())
}

/// The position that `step` names among `count` of them.
fn index(step: &str, count: usize) -> Option<usize> {
    let index: isize = step.parse().ok()?;
    if index < 0 { count.checked_add_signed(index) } else { Some(index as usize) }
        .filter(|index| *index < count)
}

fn child<'a>(parent: Json<'a>, step: &str) -> Option<Json<'a>> {
    match parent {
        Json::Array(items) => items.get(index(step, items.len())?).copied(),
        _ => parent.get(step),
    }
}

/// What a `test` compares. A key that a map lacks is null, and a missing parent or item is nothing.
fn tested<'a>(document: Json<'a>, steps: &[Cow<'_, str>]) -> Option<Json<'a>> {
    let Some((last, parents)) = steps.split_last() else { return Some(document) };
    match parents.iter().try_fold(document, |parent, step| child(parent, step))? {
        parent @ Json::Object(_) => Some(parent.at(last)),
        parent => child(parent, last),
    }
}

impl<'a> Patcher<'a> {
    /// `operation` is one item of a patch.
    pub fn apply(&self, document: Json<'a>, operation: Json<'a>) -> Result<Json<'a>, Error> {
        let lacks = |key: &str| Error::Failed(format!("the operation has no {key}"));
        let text = |key| operation.at(key).as_str().ok_or_else(|| lacks(key));
        let op = text("op")?;
        let path = text("path")?;
        let missing = |path| {
            Error::Failed(format!("{op} operation does not apply: doc is missing path: {path}"))
        };
        let read =
            |path| Ok(steps(path)?.iter().try_fold(document, |parent, step| child(parent, step)));
        let edit = |document, path, edit| {
            self.edit(document, &steps(path)?, edit)?.ok_or_else(|| missing(path))
        };
        let value = || operation.get("value").ok_or_else(|| lacks("value"));
        match op {
            "add" => edit(document, path, Edit::Add(value()?)),
            "replace" => edit(document, path, Edit::Replace(value()?)),
            "remove" if self.leniency == Leniency::Kyverno && read(path)?.is_none() => {
                let (parent, last) = path.rsplit_once('/').unwrap_or_default();
                let is_list = matches!(read(parent)?, Some(Json::Array(_)));
                if is_list && last.parse::<isize>().is_err() {
                    Err(missing(path))
                } else {
                    Ok(document)
                }
            }
            "remove" => edit(document, path, Edit::Remove),
            "move" | "copy" => {
                let from = text("from")?;
                // The API server's library copies null from a key that a map lacks.
                let copies_null = op == "copy" && self.leniency == Leniency::Strict;
                let moved = if copies_null { tested(document, &steps(from)?) } else { read(from)? };
                let moved = moved.ok_or_else(|| missing(from))?;
                // A copy shares its source, so a few of them could describe a huge document.
                self.budget.charge_for(moved).map_err(Error::Halt)?;
                let rest =
                    if op == "move" { edit(document, from, Edit::Remove)? } else { document };
                // Only `add` makes missing parents.
                let strict = Self { leniency: Leniency::Strict, ..*self };
                strict.edit(rest, &steps(path)?, Edit::Add(moved))?.ok_or_else(|| missing(path))
            }
            "test" => match tested(document, &steps(path)?) {
                None => Err(missing(path)),
                Some(found) if found == operation.at("value") => Ok(document),
                Some(_) => Err(Error::TestFailed(path.to_owned())),
            },
            _ => Err(Error::Failed(format!("unsupported operation {op}"))),
        }
    }

    /// Nothing if the path leads nowhere.
    fn edit(
        &self,
        parent: Json<'a>,
        steps: &[Cow<'_, str>],
        edit: Edit<'a>,
    ) -> Result<Option<Json<'a>>, Error> {
        let [step, rest @ ..] = steps else {
            return Ok(if let Edit::Add(value) | Edit::Replace(value) = edit {
                Some(value)
            } else {
                None
            });
        };
        self.budget
            .charge(8 * (1 + parent.items().len() + parent.members().len()))
            .map_err(Error::Halt)?;
        let adds = matches!(edit, Edit::Add(_));
        let parent = match parent {
            Json::Null if self.leniency == Leniency::Strict => return Ok(None),
            Json::Null if adds && (step == "-" || step.parse::<isize>().is_ok()) => {
                Json::Array(&[])
            }
            Json::Null if adds => Json::Object(&[]),
            parent => parent,
        };
        let old = child(parent, step);
        if old.is_none() && !adds {
            return Ok(None);
        }
        let new = match self.edit(old.unwrap_or_default(), rest, edit)? {
            None if !rest.is_empty() => return Ok(None),
            new => new,
        };
        Ok(match (parent, new) {
            (Json::Object(_), Some(new)) => {
                Some(parent.with(self.arena, self.arena.alloc_str(step), new))
            }
            (Json::Object(_), None) => Some(parent.without(self.arena, step)),
            (Json::Array(items), _) => {
                let inserts = adds && (rest.is_empty() || old.is_none());
                let at = if step == "-" {
                    Some(items.len())
                } else {
                    index(step, items.len() + usize::from(inserts))
                };
                at.map(|at| {
                    let (before, after) = items.split_at(at);
                    let after = after.iter().skip(usize::from(!inserts));
                    Json::array(
                        self.arena,
                        &before.iter().chain(&new).chain(after).copied().collect::<Vec<_>>(),
                    )
                })
            }
            _ => None,
        })
    }
}

/// A result that the API server could not decode fails the request even under `Ignore`.
pub fn check_result<'a>(before: Json<'a>, after: Json<'a>) -> Result<Json<'a>, String> {
    check_type(before, after)?;
    if nests_past(before, after, MAX_DEPTH) {
        return Err(format!("the patched object is nested past the limit of {MAX_DEPTH} levels"));
    }
    Ok(after)
}

/// The same after merging `patch` below the keys `within`. A merge puts no value deeper than the
/// patch has it, and a patch is quicker to measure than its result.
pub fn check_merge<'a>(
    before: Json<'a>,
    after: Json<'a>,
    (within, patch): (&[&str], Json<'_>),
) -> Result<Json<'a>, String> {
    if nests_past(Json::Null, patch, MAX_DEPTH - within.len()) {
        check_result(before, after)
    } else {
        check_type(before, after)
    }
}

fn check_type<'a>(before: Json<'a>, after: Json<'a>) -> Result<Json<'a>, String> {
    let is_kept = matches!(after, Json::Object(_))
        && ["apiVersion", "kind"].iter().all(|key| before.at(key) == after.at(key));
    if is_kept { Ok(after) } else { Err("the patch changes the type of the object".to_owned()) }
}

/// Looks only at what `after` does not share with `before`.
fn nests_past(before: Json<'_>, after: Json<'_>, levels: usize) -> bool {
    let below = |before: Json<'_>, after: Json<'_>| {
        let is_new = matches!(after, Json::Object(_) | Json::Array(_)) && !before.is(after);
        levels == 0 || is_new && nests_past(before, after, levels - 1)
    };
    match (before, after) {
        _ if before.is(after) => false,
        (_, Json::Object(new)) => new.iter().enumerate().any(|(index, (_, value))| {
            below(before.members().get(index).map_or(Json::Null, |(_, old)| *old), *value)
        }),
        (_, Json::Array(new)) => new.iter().enumerate().any(|(index, item)| {
            below(before.items().get(index).copied().unwrap_or_default(), *item)
        }),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use usher_core::json::diff;
    use usher_core::testing::{random, yaml};

    use super::*;

    #[test]
    fn is_lenient_where_upstream_is() {
        let arena = &Arena::new();
        let budget = &Budget::offline();
        let document = yaml(arena, "{l: [a, b], m: {k: v}}");
        let missing = |op: &str, path: &str| {
            Err(format!("{op} operation does not apply: doc is missing path: {path}"))
        };
        for (operation, expected) in [
            ("{op: add, path: /x/a~1b/-, value: 1}", Ok("{l: [a, b], m: {k: v}, x: {a/b: [1]}}")),
            ("{op: add, path: /x/0/k, value: 1}", Ok("{l: [a, b], m: {k: v}, x: [{k: 1}]}")),
            ("{op: add, path: /x/-1/z/-1, value: 1}", Ok("{l: [a, b], m: {k: v}, x: [{z: [1]}]}")),
            ("{op: add, path: /l/-1, value: c}", Ok("{l: [a, b, c], m: {k: v}}")),
            ("{op: add, path: /l/0, value: c}", Ok("{l: [c, a, b], m: {k: v}}")),
            ("{op: remove, path: /l/-1}", Ok("{l: [a], m: {k: v}}")),
            ("{op: remove, path: /x/y}", Ok("{l: [a, b], m: {k: v}}")),
            ("{op: move, from: /m/k, path: /l/1}", Ok("{l: [a, v, b], m: {}}")),
            ("{op: add, path: /l/3, value: c}", missing("add", "/l/3")),
            ("{op: add, path: /m/k/deeper, value: c}", missing("add", "/m/k/deeper")),
            ("{op: replace, path: /m/x, value: c}", missing("replace", "/m/x")),
            ("{op: copy, from: /m/k, path: /x/y}", missing("copy", "/x/y")),
            ("{op: remove, path: /l/-}", missing("remove", "/l/-")),
            ("{op: test, path: /m/x, value: null}", Ok("{l: [a, b], m: {k: v}}")),
            ("{op: test, path: /x/y, value: null}", missing("test", "/x/y")),
            ("{op: test, path: /l/2, value: c}", missing("test", "/l/2")),
        ] {
            let expected = expected.map(|text| yaml(arena, text)).map_err(Error::Failed);
            assert_eq!(
                Patcher { arena, budget, leniency: Leniency::Kyverno }
                    .apply(document, yaml(arena, operation)),
                expected,
                "{operation}"
            );
        }
    }

    #[test]
    fn applies_any_diff() {
        let mut rng = fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let arena = &Arena::new();
            let budget = &Budget::offline();
            let from = random(arena, &mut rng, 3);
            let to = random(arena, &mut rng, 3);
            let text = arena.alloc_str(&serde_json::to_string(&diff(from, to)).unwrap());
            let mut operations = usher_core::json::parse(arena, text).unwrap().items().iter();
            assert_eq!(
                operations.try_fold(from, |value, operation| Patcher {
                    arena,
                    budget,
                    leniency: Leniency::Kyverno
                }
                .apply(value, *operation)),
                Ok(to)
            );
        }
    }
}
