//! Finds the keys of an expression that its data can never have.

use super::Expression;
use super::tree::{Items, Node, Step};
use crate::schema::{Shape, UnknownField};

impl Expression {
    /// The shape of its result on `data`. Each key that cannot be there is added to `unknown`.
    pub fn shape<'a>(&self, data: &Shape<'a>, unknown: &mut Vec<UnknownField>) -> Shape<'a> {
        shape(&self.0, data, unknown)
    }
}

fn shape<'a>(node: &Node, data: &Shape<'a>, unknown: &mut Vec<UnknownField>) -> Shape<'a> {
    let mut each = |nodes: &[Node]| Vec::from_iter(nodes.iter().map(|it| shape(it, data, unknown)));
    match node {
        Node::Path(steps) => {
            let end = steps.iter().try_fold(data.clone(), |parent, step| match step {
                Step::Key(key) => parent.field(key),
                Step::Index(_) => Ok(parent.item()),
            });
            end.map_err(|mistake| unknown.push(mistake)).unwrap_or_default()
        }
        Node::Constant(_) | Node::Text(_) => Shape::of_scalar(),
        Node::Literal(json, _) => Shape::of_literal(json.get()),
        Node::Chain(pair) | Node::Pipe(pair) => {
            let [first, next] = &**pair;
            shape(next, &shape(first, data, unknown), unknown)
        }
        Node::Or(choices) => {
            let mut of_choices = Vec::new();
            let shapes = Vec::from_iter(choices.iter().map(|it| shape(it, data, &mut of_choices)));
            // A choice may be meant for another kind, as long as one path is for this one.
            let paths = choices.iter().filter(|it| matches!(it, Node::Path(_))).count();
            let has_other = paths > of_choices.len();
            unknown.extend(of_choices.into_iter().filter(|it| !has_other || it.is_misspelt()));
            Shape::one_of(shapes)
        }
        Node::And(pair) => each(&**pair).pop().unwrap_or_default(),
        Node::Not(inner) => {
            shape(inner, data, unknown);
            Shape::of_scalar()
        }
        Node::Compare(_, pair) => {
            each(&**pair);
            Shape::of_scalar()
        }
        Node::Project(projection) => {
            let mut item = shape(&projection.source, data, unknown).item();
            match &projection.items {
                Items::Flattened => item = item.flattened(),
                Items::Matching(condition) => drop(shape(condition, &item, unknown)),
                Items::All | Items::Values | Items::Slice(_) => {}
            }
            shape(&projection.each, &item, unknown).in_list()
        }
        Node::Select(selection) => {
            let values = each(&selection.values);
            if selection.keys.is_some() { Shape::Unknown } else { Shape::one_of(values).in_list() }
        }
        Node::Call(call) => {
            let arguments = each(&call.arguments);
            if call.name() == "not_null" { Shape::one_of(arguments) } else { Shape::Unknown }
        }
        Node::Reference(_) => Shape::Unknown,
    }
}
