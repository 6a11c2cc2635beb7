//! Patterns: a document that an object must resemble, with anchors on its keys.
//!
//! Compiling parses every key and value and puts the keys in the order in which upstream tries
//! them, which decides the path in a message. [`walk`] then compares.

pub mod leaf;
mod walk;

use usher_core::budget::{Budget, Halt};
use usher_core::compile_budget;
use usher_core::json::Json;
use usher_core::program::Context;
use usher_expr::pod_controller::with_template_namespace;
use usher_expr::wildcard;
pub use walk::{Mismatch, Verdict};

use self::leaf::Leaf;
use super::anchor::Anchor;
use super::fault::Result;
use super::variables::{Scope, Tree};

/// One value of a compiled pattern.
pub enum Node {
    Leaf(Leaf),
    List(Vec<Node>),
    Map(Map),
}

/// A map of a pattern, with its keys in the order in which upstream tries them.
pub struct Map {
    /// Those with an anchor that can decide whether the rest applies.
    anchors: Vec<Key>,
    others: Vec<Key>,
    /// Whether an anchor stands here or anywhere below.
    has_anchors: bool,
    /// Whether a key here has a conditional or an existence anchor.
    has_conditions: bool,
}

struct Key {
    anchor: Anchor,
    name: Box<str>,
    /// A label or annotation with a wildcard, which stands for every key that it matches.
    is_wildcard: bool,
    /// The plain pattern `*`, which any value but null meets.
    is_any: bool,
    value: Node,
}

/// Where wildcards in keys count.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Elsewhere,
    Metadata,
    Labels,
}

impl Node {
    fn new(pattern: Json<'_>) -> Self {
        Self::at(pattern, Place::Elsewhere)
    }

    /// Compiles a pattern during a request.
    pub fn build(pattern: Json<'_>, budget: &Budget<'_>) -> Result<Self, Halt> {
        budget.charge_for(pattern)?;
        budget.charge_memory(Self::bytes(pattern))?;
        Ok(Self::new(pattern))
    }

    /// The memory that the compiled `pattern` takes.
    fn bytes(pattern: Json<'_>) -> usize {
        let items = pattern.items().iter().map(|item| Self::bytes(*item));
        let members = pattern.members().iter().map(|(key, value)| key.len() + Self::bytes(*value));
        let own = 2 * size_of::<Key>() + pattern.as_str().map_or(0, Leaf::bytes);
        own + items.chain(members).sum::<usize>()
    }

    pub fn compare<'a>(&self, cx: &Context<'a>, value: Json<'a>) -> Result<Verdict<'a>, Halt> {
        walk::compare(cx, self, value, &[])
    }

    fn at(pattern: Json<'_>, place: Place) -> Self {
        match pattern {
            Json::Array(items) => Self::List(items.iter().map(|item| Self::new(*item)).collect()),
            Json::Object(members) => Self::Map(Map::new(members, place)),
            leaf => Self::Leaf(Leaf::new(leaf)),
        }
    }

    /// Whether it has a key for `metadata.namespace`.
    fn names_namespace(&self) -> bool {
        self.below("metadata").flat_map(|metadata| metadata.below("namespace")).next().is_some()
    }

    /// The values of the keys `name`, whatever their anchors.
    fn below(&self, name: &'static str) -> impl Iterator<Item = &Self> {
        let map = if let Self::Map(map) = self { Some(map) } else { None };
        let keys = map.into_iter().flat_map(Map::keys);
        keys.filter(move |key| *key.name == *name).map(|key| &key.value)
    }

    fn has_anchors(&self) -> bool {
        match self {
            Self::Leaf(_) => false,
            Self::List(items) => items.iter().any(Self::has_anchors),
            Self::Map(map) => map.has_anchors,
        }
    }
}

impl Map {
    fn keys(&self) -> impl Iterator<Item = &Key> {
        self.anchors.iter().chain(&self.others)
    }

    fn new(members: &[(&str, Json<'_>)], place: Place) -> Self {
        let mut sorted = members.to_vec();
        sorted.sort_by_key(|(key, _)| *key);
        let mut anchors = Vec::new();
        let mut early = Vec::new();
        let mut late = Vec::new();
        for (written, value) in sorted {
            let (anchor, name) = match Anchor::split(written) {
                (Anchor::AddIfAbsent, _) => (Anchor::None, written),
                split => split,
            };
            let below = match (place, name) {
                (_, "metadata") => Place::Metadata,
                (Place::Metadata, "labels" | "annotations") => Place::Labels,
                _ => Place::Elsewhere,
            };
            let key = Key {
                anchor,
                name: name.into(),
                is_wildcard: place == Place::Labels && wildcard::has_wildcard(name),
                is_any: anchor == Anchor::None && value == Json::String("*"),
                value: Node::at(value, below),
            };
            match anchor {
                Anchor::Global => early.push(key),
                Anchor::None if key.value.has_anchors() => early.push(key),
                Anchor::None => late.push(key),
                _ => anchors.push(key),
            }
        }
        let has_anchors = !anchors.is_empty() || !early.is_empty();
        let has_conditions =
            anchors.iter().any(|key| matches!(key.anchor, Anchor::Condition | Anchor::Existence));
        // Keys that may turn out to skip the pattern go first, and those in reverse.
        early.reverse();
        early.append(&mut late);
        Self { anchors, others: early, has_anchors, has_conditions }
    }
}

/// A pattern of a rule. One with variables is compiled for each request, after they are filled in.
pub enum Pattern {
    Fixed(Node),
    Templated(Tree),
}

impl Pattern {
    pub fn compile(tree: Tree) -> Self {
        let fixed =
            tree.constant().filter(|json| compile_budget::charge(Node::bytes(*json)).is_ok());
        fixed.map(Node::new).map_or(Self::Templated(tree), Self::Fixed)
    }

    /// Fails if a variable has no value.
    pub fn render<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<()> {
        match self {
            Self::Fixed(_) => Ok(()),
            Self::Templated(tree) => tree.render(scope).map(drop),
        }
    }

    /// Compares what stands below the keys `within` in `object`.
    pub fn check<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        object: Json<'a>,
        within: &[&'a str],
    ) -> Result<Verdict<'a>> {
        let cx = scope.cx();
        let built;
        let node = match self {
            Self::Fixed(node) => node,
            Self::Templated(tree) => {
                let rendered = tree.render(scope)?;
                cx.redactor.expect_copies(rendered);
                built = Node::build(rendered, cx.budget)?;
                &built
            }
        };
        if within.is_empty() || !node.names_namespace() {
            return Ok(walk::compare(cx, node, object, within)?);
        }
        let object = with_template_namespace(cx.arena, object, within, cx.request.namespace);
        Ok(walk::compare(cx, node, object, within)?)
    }
}
