//! The types of the objects that an expression can hand to `generator.Apply`, from its compiled tree.

use usher_core::access::{Access, ObjectAccess, ObjectType, Usage};
use usher_core::json::Json;
use usher_core::program::Name;

use super::node::{Fold, Node, Operator};
use super::reach::{children, of_call};
use super::syntax::Literal;
use super::{OF_GENERATING_POLICIES, Program, Value};

/// With more types than this, a value may hold any.
const MAX_TYPES: usize = 64;

/// The types of the objects that a value is, or holds as a list.
#[derive(Clone)]
pub struct ObjectTypes(Option<Vec<(Name, ObjectType)>>);

impl ObjectTypes {
    /// For a value that holds no object.
    pub const NONE: Self = Self(Some(Vec::new()));
    /// For one of which nothing is known.
    pub const ANY: Self = Self(None);

    /// Each part is absent if it is computed.
    pub fn of_kind(api_version: Option<&str>, kind: Option<&str>) -> Self {
        if kind.is_some_and(|kind| kind.ends_with("List")) {
            return Self::ANY;
        }
        Self::of_access(ObjectAccess::of_kind(Usage::Match, api_version, kind))
    }

    fn of_access(objects: ObjectAccess) -> Self {
        Self((!objects.is_widened).then(|| vec![(objects.group, objects.object_type)]))
    }

    fn of_constant(json: Json<'_>) -> Self {
        match json {
            Json::Object(_) => {
                Self::of_kind(json.at("apiVersion").as_str(), json.at("kind").as_str())
            }
            _ => json.items().iter().copied().map(Self::of_constant).collect(),
        }
    }

    /// Each type with this use.
    pub fn accesses(&self, usage: Usage) -> Vec<ObjectAccess> {
        let Some(types) = &self.0 else {
            return vec![ObjectAccess {
                subresource: Name::new(""),
                ..ObjectAccess::widest(usage, Name::Any)
            }];
        };
        types
            .iter()
            .cloned()
            .map(|(group, of_type)| ObjectAccess::new(usage, group, of_type))
            .collect()
    }

    /// Whether an object of this group, kind and resource is of one of the types.
    pub fn admits(&self, group: &str, kind: &str, resource: &str) -> bool {
        let admits = |(own, of_type): &(Name, ObjectType)| {
            own.admits(group) && of_type.name().is_none_or(|name| [kind, resource].contains(&name))
        };
        self.0.as_ref().is_none_or(|types| types.iter().any(admits))
    }
}

/// The union.
impl FromIterator<Self> for ObjectTypes {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let add = |all: Option<Vec<_>>, part: Self| {
            let mut all = all?;
            for one in part.0? {
                all.extend((!all.contains(&one)).then_some(one));
            }
            Some(all).filter(|all| all.len() <= MAX_TYPES)
        };
        Self(parts.into_iter().fold(Some(Vec::new()), add))
    }
}

/// One pass over a tree.
struct Walk<'w> {
    variable: &'w dyn Fn(usize) -> ObjectTypes,
    locals: Vec<ObjectTypes>,
    generated: Vec<ObjectTypes>,
}

impl Program {
    /// The types of its own value, and of what it generates. `variable` gives those of the variable at a
    /// position.
    pub(crate) fn object_types(&self, variable: &dyn Fn(usize) -> ObjectTypes) -> [ObjectTypes; 2] {
        let locals = vec![ObjectTypes::ANY; self.locals];
        let mut walk = Walk { variable, locals, generated: Vec::new() };
        [walk.types(&self.root), walk.generated.into_iter().collect()]
    }
}

fn text(node: &Node) -> Option<&str> {
    match node {
        Node::Literal(Literal::String(text)) => Some(text),
        Node::Scalar(Value::String(text)) => Some(text),
        Node::Call(call) if matches!(&*call.name, "dyn" | "string") => {
            text(call.arguments.first()?)
        }
        _ => None,
    }
}

impl Walk<'_> {
    fn bind(&mut self, local: usize, types: ObjectTypes) {
        self.locals.get_mut(local).into_iter().for_each(|slot| *slot = types.clone());
    }

    fn types(&mut self, node: &Node) -> ObjectTypes {
        match node {
            Node::Constant(json) => return ObjectTypes::of_constant(json.get()),
            Node::Literal(_) | Node::Scalar(_) => return ObjectTypes::NONE,
            Node::Variable(position) => return (self.variable)(*position),
            Node::Local(local) => {
                return self.locals.get(*local).cloned().unwrap_or(ObjectTypes::ANY);
            }
            Node::Bind { local, operands, .. } => {
                let [value, body] = &**operands;
                let value = self.types(value);
                self.bind(*local, value);
                return self.types(body);
            }
            Node::Loop(each) => {
                let range = self.types(&each.range);
                self.bind(each.local, ObjectTypes::ANY);
                self.bind(each.local + usize::from(each.two_variables), range);
                each.filter.iter().for_each(|filter| drop(self.types(filter)));
                let body = self.types(&each.body);
                return if each.fold == Fold::List { body } else { ObjectTypes::ANY };
            }
            _ => {}
        }
        let mut parts = Vec::from_iter(children(node).into_iter().map(|child| self.types(child)));
        match node {
            Node::List(_) | Node::Binary(Operator::Add, _) | Node::Or { .. } => {
                parts.into_iter().collect()
            }
            Node::Choose(_) => parts.into_iter().skip(1).collect(),
            Node::Select(_, fields) if fields.iter().all(|(name, _)| &**name == "items") => {
                parts.into_iter().collect()
            }
            Node::Map(_, entries) => {
                let at = |key| text(&entries.iter().find(|(it, _)| text(it) == Some(key))?.1.value);
                ObjectTypes::of_kind(at("apiVersion"), at("kind"))
            }
            Node::Call(call) if matches!(&*call.name, "dyn" | "flatten") => {
                parts.into_iter().collect()
            }
            Node::Call(call) if OF_GENERATING_POLICIES.contains(&&*call.name) => {
                self.generated.extend(parts.pop());
                ObjectTypes::NONE
            }
            Node::Call(call) => match of_call(call) {
                Some(Access::Objects(read)) if matches!(read.usage, Usage::Get | Usage::List) => {
                    ObjectTypes::of_access(read)
                }
                _ => ObjectTypes::ANY,
            },
            _ => ObjectTypes::ANY,
        }
    }
}
