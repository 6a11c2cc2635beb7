//! What an expression can read, write or call, from the calls in its compiled tree.

use usher_core::access::{Access, ObjectAccess, ObjectType, Usage};
use usher_core::kinds::split_api_version;
use usher_core::program::Name;

use super::Program;
use super::node::{Call, Node};
use super::syntax::Literal;
use crate::api_path::is_name;

impl Program {
    pub(crate) fn accesses(&self) -> Vec<Access> {
        let calls = self.nodes().filter_map(|node| match node {
            Node::Call(call) => of_call(call),
            _ => None,
        });
        calls.collect()
    }

    /// The first of `names` that it calls.
    pub(crate) fn calls_any(&self, names: &[&str]) -> Option<&str> {
        self.nodes().find_map(|node| match node {
            Node::Call(call) => Some(&*call.name).filter(|name| names.contains(name)),
            _ => None,
        })
    }

    /// Whether it calls one of `names` with one argument alone.
    pub(crate) fn calls_with_one_argument(&self, names: &[&str]) -> bool {
        self.nodes().any(|node| {
            matches!(node, Node::Call(call) if names.contains(&&*call.name) && call.arguments.len() == 1)
        })
    }

    /// Whether it reads the variable at this position of its environment.
    pub(crate) fn reads_variable(&self, position: usize) -> bool {
        self.nodes().any(|node| matches!(node, Node::Variable(read) if *read == position))
    }

    /// Each node, before those below it.
    fn nodes(&self) -> impl Iterator<Item = &Node> {
        let mut pending = vec![&self.root];
        std::iter::from_fn(move || {
            let node = pending.pop()?;
            pending.extend(children(node).into_iter().rev());
            Some(node)
        })
    }
}

pub(super) fn children(node: &Node) -> Vec<&Node> {
    match node {
        Node::Literal(_)
        | Node::Scalar(_)
        | Node::Constant(_)
        | Node::TypeName(_)
        | Node::Variable(_)
        | Node::Local(_) => Vec::new(),
        Node::Select(operand, _)
        | Node::Has(operand, _)
        | Node::Not(operand)
        | Node::Marked(_, operand) => vec![operand],
        Node::Index { operand, index, optional: _ } => vec![operand, index],
        Node::Logic(_, operands) => operands.iter().collect(),
        Node::Choose(operands) => operands.iter().collect(),
        Node::Binary(_, operands) | Node::Or { operands, .. } | Node::Bind { operands, .. } => {
            operands.iter().collect()
        }
        Node::Call(call) => call.arguments.iter().collect(),
        Node::List(items) => items.iter().map(|item| &item.value).collect(),
        Node::Map(_, entries) => {
            entries.iter().flat_map(|(key, item)| [key, &item.value]).collect()
        }
        Node::Loop(each) => {
            [&each.range].into_iter().chain(&each.filter).chain([&each.body]).collect()
        }
    }
}

fn literal(node: Option<&Node>) -> Option<&str> {
    match node? {
        Node::Literal(Literal::String(text)) => Some(text),
        _ => None,
    }
}

pub(super) fn of_call(call: &Call) -> Option<Access> {
    let arguments = call.arguments.as_slice();
    let last = arguments.last();
    let before_last = arguments.split_last().map_or(arguments, |(_, others)| others);
    Some(match &*call.name.to_ascii_lowercase() {
        "resource.get" => of_resource(Usage::Get, before_last, literal(last)).into(),
        "resource.list" => of_resource(Usage::List, arguments, None).into(),
        "resource.post" => of_resource(Usage::Post, before_last, None).into(),
        "http.get" | "http.post" => service(arguments.first()),
        // The methods of a client. A dynamic receiver could itself be the URL.
        "get" | "post" => match arguments {
            [Node::Call(client), url, ..] if client.name.eq_ignore_ascii_case("http.client") => {
                service(Some(url))
            }
            _ => service(None),
        },
        "image.getmetadata"
        | "getimagedata"
        | "verifyimagesignatures"
        | "verifyattestationsignatures" => Access::Registry,
        "globalcontext.get" => {
            Access::GlobalEntry(literal(arguments.first()).map_or(Name::Any, Name::new))
        }
        "check" => {
            ObjectAccess::of_resource(Usage::Review, "authorization.k8s.io", "subjectaccessreviews")
                .into()
        }
        _ => return None,
    })
}

fn service(url: Option<&Node>) -> Access {
    Access::Service { url: literal(url).unwrap_or_default().to_owned() }
}

/// `place` is an API version and a resource, or the result of `resource.ToGVR`, and then perhaps a
/// namespace.
fn of_resource(usage: Usage, place: &[Node], name: Option<&str>) -> ObjectAccess {
    let (objects, rest) = match place {
        [Node::Call(call), rest @ ..] if call.name.eq_ignore_ascii_case("resource.togvr") => {
            let api_version = literal(call.arguments.first());
            let kind = literal(call.arguments.get(1)).filter(|kind| is_name(kind));
            if api_version.is_none() || kind.is_none() {
                return widest(usage, Name::Any);
            }
            (ObjectAccess::of_kind(usage, api_version, kind), rest)
        }
        [Node::Literal(Literal::String(api_version)), resource, rest @ ..] => {
            let group = split_api_version(api_version).0;
            let objects = literal(Some(resource)).and_then(|it| of_path(usage, group, it));
            let Some(objects) = objects else { return widest(usage, Name::new(group)) };
            (objects, rest)
        }
        _ => return widest(usage, Name::Any),
    };
    ObjectAccess {
        namespace: literal(rest.first()).unwrap_or_default().to_owned(),
        name: name.unwrap_or_default().to_owned(),
        ..objects
    }
}

/// A resource may hold slashes, so a list can get one object, and a get can list.
fn widest(usage: Usage, group: Name) -> ObjectAccess {
    ObjectAccess::widest(if usage == Usage::List { Usage::Get } else { usage }, group)
}

/// Nothing if the slashes in `resource` could lead anywhere but to a subresource of it.
fn of_path(usage: Usage, group: &str, resource: &str) -> Option<ObjectAccess> {
    let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let is_plain = subresource.is_empty()
        || usage != Usage::List && resource != "namespaces" && is_name(subresource);
    let object_type = ObjectType::Resource(resource.to_owned());
    is_plain.then(|| ObjectAccess {
        subresource: Name::new(subresource),
        ..ObjectAccess::new(usage, Name::new(group), object_type)
    })
}
