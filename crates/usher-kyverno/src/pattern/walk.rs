//! Compares an object with a pattern.
//!
//! The verdict and the first mismatch are upstream's. After that one the walk goes on, only to
//! tell the user of the others.

use std::fmt::{self, Write};

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::program::Context;
use usher_core::trace::{Kind, Step};
use usher_expr::golang::Value;
use usher_expr::wildcard;

use super::leaf::Leaf;
use super::{Key, Map, Node};
use crate::anchor::Anchor;

const MAX_PLACES: usize = 10;

/// What comparing a value with a pattern has found.
pub enum Verdict<'a> {
    Match,
    /// An anchor says that the pattern does not apply, for this reason.
    Skip(String),
    Mismatch(Box<Mismatch<'a>>),
}

/// Where and why a value differs from its pattern.
pub struct Mismatch<'a> {
    /// Such as `/spec/containers/0/image/`. It is empty where upstream reports an error instead of
    /// a failure: when the key of some conditional or existence anchor was nowhere to be found.
    pub path: String,
    pub cause: String,
    /// Each field at fault, such as `spec.containers[0].image`, with its value.
    pub places: Vec<(String, Option<Json<'a>>)>,
}

/// Boxed, so that the result of each step fits into registers.
enum Stop<'a> {
    Skip(Box<Skip>),
    Mismatch(Box<Mismatch<'a>>),
    Halt(Box<Halt>),
}

struct Skip {
    /// Whether it comes straight from an anchor, and no map or list has gathered it yet.
    direct: bool,
    cause: String,
}

impl From<Halt> for Stop<'_> {
    #[cold]
    fn from(halt: Halt) -> Self {
        Self::Halt(Box::new(halt))
    }
}

impl Stop<'_> {
    #[cold]
    fn gathered(skips: &[String]) -> Self {
        Self::Skip(Box::new(Skip { direct: false, cause: skips.join("; ") }))
    }
}

type Walked<'a> = Result<(), Stop<'a>>;

pub fn compare<'a>(
    cx: &Context<'a>,
    pattern: &Node,
    object: Json<'a>,
    within: &[&str],
) -> Result<Verdict<'a>, Halt> {
    let mut walk = Walk { cx, conditions: Vec::new(), gathering: true };
    match walk.descend(pattern, object, within, &Path::Root) {
        Ok(()) => Ok(Verdict::Match),
        Err(Stop::Skip(skip)) => Ok(Verdict::Skip(skip.cause)),
        Err(Stop::Mismatch(mismatch)) => Ok(Verdict::Mismatch(mismatch)),
        Err(Stop::Halt(halt)) => Err(*halt),
    }
}

enum Path<'p> {
    Root,
    Key(&'p Path<'p>, &'p str),
    Index(&'p Path<'p>, usize),
}

/// As upstream writes it.
impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Key(parent, key) => parent.fmt(f).and_then(|()| f.write_str(key)),
            Self::Index(parent, index) => write!(f, "{parent}{index}"),
        }?;
        f.write_char('/')
    }
}

impl Path<'_> {
    fn field(&self) -> String {
        match self {
            Self::Root => String::new(),
            Self::Key(Self::Root, key) => (*key).to_owned(),
            Self::Key(parent, key) => parent.field() + "." + key,
            Self::Index(parent, index) => format!("{}[{index}]", parent.field()),
        }
    }
}

struct Walk<'w, 'a> {
    cx: &'w Context<'a>,
    /// The conditional and existence anchors met so far, and whether each key was ever there.
    conditions: Vec<(&'w Key, bool)>,
    /// Off below an anchor, where a mismatch is no fault of the object.
    gathering: bool,
}

fn go_type(value: Json<'_>) -> &'static str {
    match value {
        Json::Null => "<nil>",
        Json::Bool(_) => "bool",
        Json::Int(_) => "int64",
        Json::Float(_) => "float64",
        Json::String(_) => "string",
        Json::Array(_) => "[]interface {}",
        Json::Object(_) => "map[string]interface {}",
    }
}

impl<'w, 'a> Walk<'w, 'a> {
    #[cold]
    fn mismatch(
        &self,
        path: &Path<'_>,
        (expected, found): (&dyn fmt::Display, Json<'a>),
        cause: fmt::Arguments<'_>,
    ) -> Stop<'a> {
        let step = || Step::new(Kind::Field, path.field()).holds(false);
        self.cx.trace.record(|| step().compared(expected, found));
        let cause = cause.to_string();
        if let Err(halt) = self.cx.budget.charge(100 + cause.len()) {
            return halt.into();
        }
        let complete = self.conditions.iter().all(|(_, seen)| *seen);
        let places =
            self.gathering.then(|| (path.field(), Some(found).filter(|found| !found.is_null())));
        let path = if complete { path.to_string() } else { String::new() };
        Stop::Mismatch(Box::new(Mismatch { path, cause, places: places.into_iter().collect() }))
    }

    #[cold]
    fn not_a_map(&self, path: &Path<'_>, found: Json<'a>) -> Stop<'a> {
        let types = format_args!("Expected map[string]interface {{}}, found {}", go_type(found));
        self.mismatch(
            path,
            (&"a map", found),
            format_args!("pattern and resource have different structures. Path: {path}. {types}"),
        )
    }

    /// Adds to a first mismatch the places of those that follow it.
    #[cold]
    fn gather(
        &mut self,
        first: Stop<'a>,
        rest: usize,
        mut next: impl FnMut(&mut Self, usize) -> Walked<'a>,
    ) -> Stop<'a> {
        let Stop::Mismatch(mut first) = first else { return first };
        for index in 0..if self.gathering { rest } else { 0 } {
            if first.places.len() >= MAX_PLACES {
                break;
            }
            match next(self, index) {
                Err(Stop::Mismatch(mut other)) => first.places.append(&mut other.places),
                Err(Stop::Halt(halt)) => return Stop::Halt(halt),
                Ok(()) | Err(Stop::Skip(_)) => {}
            }
        }
        Stop::Mismatch(first)
    }

    fn quietly(&mut self, pattern: &'w Node, value: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        let gathering = std::mem::replace(&mut self.gathering, false);
        let walked = self.node(pattern, value, path);
        self.gathering = gathering;
        walked
    }

    fn descend(
        &mut self,
        pattern: &'w Node,
        value: Json<'a>,
        keys: &[&str],
        path: &Path<'_>,
    ) -> Walked<'a> {
        match (keys, value) {
            ([], _) => self.node(pattern, value, path),
            ([key, rest @ ..], Json::Object(_)) => {
                self.descend(pattern, value.at(key), rest, &Path::Key(path, key))
            }
            _ => Err(self.not_a_map(path, value)),
        }
    }

    #[inline(always)]
    fn node(&mut self, pattern: &'w Node, value: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        match (pattern, value) {
            (Node::Leaf(leaf), _) => self.leaf(leaf, value, path),
            (Node::Map(map), Json::Object(_)) => self.map(map, value, path),
            (Node::Map(_), _) => Err(self.not_a_map(path, value)),
            (Node::List(patterns), _) => self.list(patterns, value, path),
        }
    }

    #[inline(never)]
    fn list(&mut self, patterns: &'w [Node], value: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        match value {
            Json::Array(items) => match patterns.first() {
                None => Err(self.mismatch(
                    path,
                    (&"a pattern with an item", value),
                    format_args!("pattern Array empty"),
                )),
                Some(Node::Leaf(leaf)) => self.leaf(leaf, value, path),
                Some(first @ Node::Map(_)) => self.items(items, |_| Some(first), path),
                Some(Node::List(_)) if items.len() < patterns.len() => Err(self.mismatch(
                    path,
                    (&format_args!("at least {} items", patterns.len()), value),
                    format_args!("validate Array failed, array length mismatch"),
                )),
                Some(Node::List(_)) => {
                    self.items(items.split_at(patterns.len()).0, |index| patterns.get(index), path)
                }
            },
            _ => {
                let cause = format_args!(
                    "validation rule failed at path {path}, resource does not satisfy the expected overlay pattern"
                );
                Err(self.mismatch(path, (&"a list", value), cause))
            }
        }
    }

    /// Against a list, a single value must match every item.
    #[inline(never)]
    fn leaf(&self, leaf: &Leaf, value: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        let values =
            if let Json::Array(items) = value { items } else { std::slice::from_ref(&value) };
        for item in values {
            if !leaf.matches(*item, self.cx.budget)? {
                let found = Value(self.cx.redacted(value));
                let expected = Value(leaf.source());
                return Err(self.mismatch(
                    path,
                    (&leaf.source(), value),
                    format_args!(
                        "resource value '{found}' does not match '{expected}' at path {path}"
                    ),
                ));
            }
        }
        Ok(())
    }

    /// An item that an anchor skips does not count. If all are skipped, so is the list.
    #[inline(never)]
    fn items(
        &mut self,
        items: &'a [Json<'a>],
        pattern: impl Fn(usize) -> Option<&'w Node>,
        path: &Path<'_>,
    ) -> Walked<'a> {
        let item = |walk: &mut Self, index: usize| match pattern(index).zip(items.get(index)) {
            Some((pattern, item)) => walk.node(pattern, *item, &Path::Index(path, index)),
            None => Ok(()),
        };
        let mut skips = Vec::new();
        for index in 0..items.len() {
            match item(self, index) {
                Ok(()) => {}
                Err(Stop::Skip(skip)) => skips.push(skip.cause),
                Err(stop) => {
                    return Err(self.gather(stop, items.len() - index - 1, |walk, next| {
                        item(walk, index + 1 + next)
                    }));
                }
            }
        }
        if !skips.is_empty() && skips.len() == items.len() {
            return Err(Stop::gathered(&skips));
        }
        Ok(())
    }

    #[inline(never)]
    fn map(&mut self, map: &'w Map, object: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        let keys = map.anchors.len() + map.others.len();
        self.cx.budget.charge(1 + keys * (1 + object.members().len() / 8))?;
        if map.has_conditions {
            self.note_conditions(map, object);
        }
        let rest = |walk: &mut Self, stop, done: usize| {
            let nth = |index| {
                map.anchors.get(index).or_else(|| map.others.get(index - map.anchors.len()))
            };
            walk.gather(stop, keys - done, |walk, next| {
                nth(done + next).map_or(Ok(()), |key| walk.key(key, object, path))
            })
        };
        let mut skips = Vec::new();
        let mut ruled_out = false;
        for (index, key) in map.anchors.iter().enumerate() {
            let mark = self.cx.trace.mark();
            match self.key(key, object, path) {
                Ok(()) => {}
                Err(Stop::Skip(skip)) => {
                    ruled_out |= skip.direct;
                    skips.push(skip.cause);
                }
                Err(Stop::Mismatch(_)) if ruled_out => _ = self.cx.trace.retract(mark),
                Err(stop) => return Err(rest(self, stop, index + 1)),
            }
        }
        if ruled_out || !skips.is_empty() && skips.len() == map.anchors.len() {
            return Err(Stop::gathered(&skips));
        }
        for (index, key) in map.others.iter().enumerate() {
            self.key(key, object, path)
                .map_err(|stop| rest(self, stop, map.anchors.len() + index + 1))?;
        }
        Ok(())
    }

    fn note_conditions(&mut self, map: &'w Map, object: Json<'a>) {
        for key in map
            .anchors
            .iter()
            .filter(|key| matches!(key.anchor, Anchor::Condition | Anchor::Existence))
        {
            let there = key.matching(object).next().is_some();
            match self
                .conditions
                .iter_mut()
                .find(|(known, _)| known.anchor == key.anchor && known.name == key.name)
            {
                Some((_, seen)) => *seen |= there,
                None => self.conditions.push((key, there)),
            }
        }
    }

    /// The commonest cases of [`Self::member`] are settled here.
    #[inline(always)]
    fn key(&mut self, key: &'w Key, object: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        if key.is_wildcard {
            return self.wildcard_key(key, object, path);
        }
        match (key.anchor, object.get(&key.name)) {
            (Anchor::Equality | Anchor::Negation, None) => Ok(()),
            (Anchor::None | Anchor::Equality, Some(value)) if !key.is_any => {
                self.node(&key.value, value, &Path::Key(path, &key.name))
            }
            (_, value) => self.member(key, &key.name, value, path),
        }
    }

    fn wildcard_key(&mut self, key: &'w Key, object: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        let cost = object.members().iter().map(|(name, _)| wildcard::cost(&key.name, name)).sum();
        self.cx.budget.charge(cost)?;
        let mut matching = key.matching(object).peekable();
        if matching.peek().is_none() {
            return self.member(key, &key.name, None, path);
        }
        matching.try_for_each(|(name, value)| self.member(key, name, Some(value), path))
    }

    #[inline(never)]
    fn member(
        &mut self,
        key: &'w Key,
        name: &str,
        value: Option<Json<'a>>,
        parent: &Path<'_>,
    ) -> Walked<'a> {
        let path = &Path::Key(parent, name);
        let trace = self.cx.trace;
        let mark = self.cx.trace.mark();
        let skip = |kind: &str, cause: &str| {
            trace.record_parent(mark, || {
                let step = Step::new(Kind::Anchor, path.field()).holds(false);
                if value.is_some() { step } else { step.compared("a value", Json::Null) }
            });
            let cause = format!("{kind} anchor mismatch: {cause}");
            Stop::Skip(Box::new(Skip { direct: true, cause }))
        };
        match (key.anchor, value) {
            (Anchor::None | Anchor::AddIfAbsent, None | Some(Json::Null)) if key.is_any => {
                let mut stop = self.mismatch(
                    path,
                    (&"any value", Json::Null),
                    format_args!("{parent}/{name} not found"),
                );
                if let Stop::Mismatch(mismatch) = &mut stop
                    && !mismatch.path.is_empty()
                {
                    mismatch.path = parent.to_string();
                }
                Err(stop)
            }
            (Anchor::None, _) if key.is_any => Ok(()),
            (Anchor::None | Anchor::AddIfAbsent, _) | (Anchor::Equality, Some(_)) => {
                self.node(&key.value, value.unwrap_or_default(), path)
            }
            (Anchor::Condition, None) => {
                Err(skip("conditional", "conditional anchor key doesn't exist in the resource"))
            }
            (_, None) => Ok(()),
            (Anchor::Condition | Anchor::Global, Some(value)) => {
                let kind = if key.anchor == Anchor::Global { "global" } else { "conditional" };
                self.quietly(&key.value, value, path).map_err(|stop| match stop {
                    Stop::Skip(inner) => skip(kind, &inner.cause),
                    Stop::Mismatch(mismatch) => skip(kind, &mismatch.cause),
                    halt => halt,
                })
            }
            (Anchor::Negation, Some(value)) => {
                let mut stop = self.mismatch(
                    path,
                    (&"not set", value),
                    format_args!("negation anchor matched in resource: {path} is not allowed"),
                );
                if let Stop::Mismatch(mismatch) = &mut stop {
                    mismatch.path = path.to_string();
                }
                Err(stop)
            }
            (Anchor::Existence, Some(value)) => self.existence(&key.value, value, path),
        }
    }

    /// Each pattern of the list must match some item.
    fn existence(&mut self, patterns: &'w Node, value: Json<'a>, path: &Path<'_>) -> Walked<'a> {
        let (Node::List(patterns), Json::Array(items)) = (patterns, value) else {
            let cause = format_args!(
                "invalid resource type {}: Existence ^ () anchor can be used only on list/array type resource",
                go_type(value)
            );
            return Err(self.mismatch(path, (&"a list", value), cause));
        };
        'patterns: for pattern in patterns {
            let mark = self.cx.trace.mark();
            for (index, item) in
                items.iter().enumerate().filter(|_| matches!(pattern, Node::Map(_)))
            {
                match self.quietly(pattern, *item, &Path::Index(path, index)) {
                    Ok(()) => {
                        self.cx.trace.retract(mark);
                        continue 'patterns;
                    }
                    Err(Stop::Halt(halt)) => return Err(Stop::Halt(halt)),
                    Err(_) => {}
                }
            }
            return Err(self.mismatch(
                path,
                (&"an item that matches the pattern", value),
                format_args!("existence anchor validation failed at path {path}"),
            ));
        }
        Ok(())
    }
}

impl Key {
    fn matching<'a>(&self, object: Json<'a>) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        let named = |name: &str| {
            if self.is_wildcard { wildcard::matches(&self.name, name) } else { *self.name == *name }
        };
        object.members().iter().copied().filter(move |(name, _)| named(name))
    }
}
