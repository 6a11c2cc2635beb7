//! Lists, maps and structs as they are written. Those that hold only constants are folded.

use std::sync::Arc;

use usher_core::json::{Arena, Json, OwnedJson};

use super::{Compiler, Typed};
use crate::cel::node::{Item, Node};
use crate::cel::syntax::{Entry, Expr, Literal};
use crate::cel::{Record, Type};

pub fn type_of(literal: &Literal) -> Type {
    match literal {
        Literal::Null => Type::Null,
        Literal::Bool(_) => Type::Bool,
        Literal::Int(_) => Type::Int,
        Literal::Uint(_) => Type::Uint,
        Literal::Double(_) => Type::Double,
        Literal::String(_) => Type::String,
        Literal::Bytes(_) => Type::Bytes,
    }
}

fn constant(node: &Node) -> Option<Json<'_>> {
    Some(match node {
        Node::Literal(Literal::Null) => Json::Null,
        Node::Literal(Literal::Bool(value)) => Json::Bool(*value),
        Node::Literal(Literal::Int(value)) => Json::Int(*value),
        Node::Literal(Literal::Double(value)) => Json::Float(*value),
        Node::Literal(Literal::String(text)) => Json::String(text),
        Node::Constant(json) => json.get(),
        _ => return None,
    })
}

impl<'c> Compiler<'c> {
    fn item<K>(&mut self, entry: &'c Entry<'c, K>) -> (Item, Type) {
        let (value, found) = if entry.optional {
            self.expect(&entry.value, &Type::optional(Type::Open))
        } else {
            self.expr(&entry.value)
        };
        let found = match found {
            Type::Optional(inner) if entry.optional => (*inner).clone(),
            other => other,
        };
        (Item { value, optional: entry.optional }, found)
    }

    /// The type of all items so far, with one more.
    fn widen(&mut self, at: usize, so_far: Type, next: &Type) -> Type {
        if self.environment.homogeneous && !self.mixes_freely && !so_far.is_same(next) {
            self.fail(at, format!("expected type '{so_far}' but found '{next}'"));
            return so_far;
        }
        so_far.join(next).unwrap_or(Type::Dyn)
    }

    /// With the type of each item.
    pub(super) fn list(&mut self, entries: &'c [Entry<'c, ()>]) -> (Typed, Vec<Type>) {
        let mut items = Vec::new();
        let mut types = Vec::new();
        let mut all = Type::Open;
        for entry in entries {
            let (item, found) = self.item(entry);
            all = self.widen(entry.value.at, all, &found);
            items.push(item);
            types.push(found);
        }
        let constants: Option<Vec<_>> =
            items.iter().map(|item| constant(&item.value).filter(|_| !item.optional)).collect();
        let folded = constants.map(|items| Node::Constant(OwnedJson::new(Json::Array(&items))));
        ((folded.unwrap_or(Node::List(items)), Type::list(all)), types)
    }

    pub(super) fn map(&mut self, entries: &'c [Entry<'c, Expr<'c>>]) -> Typed {
        let mut members = Vec::new();
        let mut keys = Type::Open;
        let mut values = Type::Open;
        for entry in entries {
            let ((key, key_type), (item, found)) = (self.expr(&entry.key), self.item(entry));
            keys = self.widen(entry.key.at, keys, &key_type);
            values = self.widen(entry.value.at, values, &found);
            members.push((key, item));
        }
        let arena = Arena::new();
        let constants: Option<Vec<_>> = members
            .iter()
            .map(|(key, item)| {
                Some((constant(key)?.as_str()?, constant(&item.value).filter(|_| !item.optional)?))
            })
            .collect();
        let distinct = |members: &Vec<(&str, Json<'_>)>| {
            members.iter().map(|(key, _)| key).collect::<foldhash::HashSet<_>>().len()
                == members.len()
        };
        let folded = constants
            .filter(distinct)
            .map(|members| Node::Constant(OwnedJson::new(Json::object(&arena, &members))));
        (folded.unwrap_or(Node::Map(None, members)), Type::map(keys, values))
    }

    pub(super) fn structure(
        &mut self,
        at: usize,
        name: &str,
        fields: &'c [Entry<'c, &'c str>],
    ) -> Typed {
        let declared = match name {
            _ if !self.environment.mutation => return self.undeclared(at, name),
            "JSONPatch" => Type::record(
                name,
                [
                    ("op", Type::String),
                    ("path", Type::String),
                    ("from", Type::String),
                    ("value", Type::Dyn),
                ],
            ),
            _ if name == "Object" || name.starts_with("Object.") => {
                Type::Record(Arc::new(Record {
                    name: name.to_owned(),
                    fields: Vec::new(),
                    open: true,
                }))
            }
            _ => return self.undeclared(at, name),
        };
        let mut members = Vec::new();
        for field in fields {
            let (wanted, (item, found)) =
                (self.field_type(field.value.at, &declared, field.key), self.item(field));
            if wanted.join(&found).is_none() {
                self.fail(
                    field.value.at,
                    format!(
                        "expected type of field '{}' is '{wanted}' but provided type is '{found}'",
                        field.key
                    ),
                );
            }
            members.push((Node::Literal(Literal::String(field.key.into())), item));
        }
        (Node::Map(Some(name.into()), members), declared)
    }
}
