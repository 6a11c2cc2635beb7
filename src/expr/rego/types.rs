//! Finds values that can never have the type that they are used as.
//!
//! A type here is the kinds of a value and of its items. That is coarser than OPA's types, which
//! know each member of an object, so what this pass refuses OPA refuses too, and not the reverse.

use foldhash::HashMap;

use super::built_in::Type;
use super::resolve::Resolved;
use super::tree::{Function, Kind, Node, Shape};
use super::{Checked, mistake};
use crate::model::budget::Budget;

struct Checker<'r> {
    budget: &'r Budget<'r>,
    documents: HashMap<usize, Type>,
    /// The type that each variable had where it first stood.
    variables: HashMap<usize, Type>,
}

/// `order` has each rule after those that it reads.
pub fn check(rules: &[Resolved<'_>], order: &[usize], budget: &Budget<'_>) -> Checked {
    let mut checker =
        Checker { budget, documents: HashMap::default(), variables: HashMap::default() };
    for rule in order.iter().filter_map(|position| rules.get(*position)) {
        checker.variables = HashMap::default();
        checker.all(rule.parameters)?;
        rule.body.iter().try_for_each(|statement| checker.statement(statement))?;
        let value = checker.all(rule.head)?.pop().unwrap_or(Type::ANY);
        let value = if rule.shape == Shape::Set { Type::SET.holding(value) } else { value };
        let known = checker.documents.entry(rule.document).or_insert(value);
        *known = known.or(value);
    }
    Ok(())
}

impl Checker<'_> {
    fn all(&mut self, nodes: &[Node<'_>]) -> Checked<Vec<Type>> {
        nodes.iter().map(|node| self.infer(node)).collect()
    }

    /// Only a comparison that is a statement must have operands of one type.
    fn statement(&mut self, node: &Node<'_>) -> Checked {
        match (node.kind, node.children) {
            (Kind::Not, [inner]) => self.statement(inner),
            (
                Kind::Call,
                [Node { kind: Kind::Function(Function::BuiltIn("equal", _)), .. }, a, b],
            ) => matching(self.infer(a)?, self.infer(b)?, node.line),
            _ => self.infer(node).map(drop),
        }
    }

    fn document(&self, position: usize) -> Type {
        self.documents.get(&position).copied().unwrap_or(Type::ANY)
    }

    fn infer(&mut self, node: &Node<'_>) -> Checked<Type> {
        self.budget.charge(10)?;
        let holding = |collection: Type, items: &mut dyn Iterator<Item = Type>| {
            collection.holding(items.reduce(Type::or).unwrap_or(Type::ANY))
        };
        Ok(match (node.kind, node.children) {
            (Kind::Null, _) => Type::NULL,
            (Kind::Bool, _) => Type::BOOLEAN,
            (Kind::Number(_), _) => Type::NUMBER,
            (Kind::String(_), _) => Type::STRING,
            (Kind::Variable(variable), _) => *self.variables.entry(variable).or_insert(Type::ANY),
            (Kind::Rule(position), _) => self.document(position),
            (Kind::Array, items) => holding(Type::ARRAY, &mut self.all(items)?.into_iter()),
            (Kind::Set, items) => holding(Type::SET, &mut self.all(items)?.into_iter()),
            (Kind::Object, members) => {
                holding(Type::OBJECT, &mut self.all(members)?.into_iter().skip(1).step_by(2))
            }
            (Kind::Comprehension, [head, body]) => {
                let outer = self.variables.clone();
                self.budget.charge(outer.len())?;
                let collection = self.infer(body).and_then(|_| self.infer(head))?;
                self.variables = outer;
                collection
            }
            (Kind::Reference, [head, keys @ ..]) => self.reference(head, keys)?,
            (Kind::Call, [Node { kind: Kind::Function(function), .. }, arguments @ ..]) => {
                self.call(*function, arguments)?
            }
            (Kind::Unify, [left, right]) => self.unify(left, right).map(|()| Type::BOOLEAN)?,
            (Kind::SomeIn, [domain, keys @ .., value]) => {
                let item = self.reference(domain, &[Node::leaf(Kind::Document, node.line)])?;
                self.all(keys)?;
                self.fit(value, item).map(|()| Type::BOOLEAN)?
            }
            (Kind::Body, statements) => {
                statements.iter().try_for_each(|statement| self.statement(statement))?;
                Type::BOOLEAN
            }
            (_, children) => self.all(children).map(|_| Type::ANY)?,
        })
    }

    fn reference(&mut self, head: &Node<'_>, keys: &[Node<'_>]) -> Checked<Type> {
        let mut value = self.infer(head)?;
        for key in self.all(keys)? {
            let is_array = !value.meets(Type::SET.or(Type::OBJECT));
            if !value.meets(Type::COLLECTION) || is_array && !key.meets(Type::NUMBER) {
                return mistake(
                    head.line,
                    "type",
                    format!("undefined ref: no such key in {value}"),
                );
            }
            value = value.item();
        }
        Ok(value)
    }

    fn call(&mut self, function: Function<'_>, arguments: &[Node<'_>]) -> Checked<Type> {
        let (inputs, output) = arguments.split_at(function.arity().min(arguments.len()));
        let given = self.all(inputs)?;
        let result = match function {
            Function::Print => Type::ANY,
            Function::Defined { document, .. } => self.document(document),
            Function::BuiltIn(name, signature) => {
                for ((found, wanted), input) in given.iter().zip(&signature.parameters).zip(inputs)
                {
                    if !found.meets(*wanted) {
                        let message =
                            format!("{name}: invalid argument(s): have {found}, want {wanted}");
                        return mistake(input.line, "type", message);
                    }
                }
                signature.result
            }
        };
        output.iter().try_for_each(|output| self.fit(output, result))?;
        Ok(result)
    }

    fn unify(&mut self, left: &Node<'_>, right: &Node<'_>) -> Checked {
        match (left.kind, right.kind) {
            (Kind::Array, Kind::Array) if left.children.len() != right.children.len() => {
                mistake(left.line, "type", "match error: the arrays differ in length")
            }
            (Kind::Array, Kind::Array) => {
                left.children.iter().zip(right.children).try_for_each(|(a, b)| self.unify(a, b))
            }
            (_, Kind::Variable(variable)) if !self.variables.contains_key(&variable) => {
                self.infer(left).and_then(|value| self.fit(right, value))
            }
            _ => self.infer(right).and_then(|value| self.fit(left, value)),
        }
    }

    /// Gives a new variable its type, or holds anything else against it.
    fn fit(&mut self, pattern: &Node<'_>, value: Type) -> Checked {
        if let Kind::Variable(variable) = pattern.kind {
            self.variables.entry(variable).or_insert(value);
        }
        matching(self.infer(pattern)?, value, pattern.line)
    }
}

fn matching(left: Type, right: Type, line: u32) -> Checked {
    match left.meets(right) {
        true => Ok(()),
        false => mistake(line, "type", format!("match error: left {left}, right {right}")),
    }
}
