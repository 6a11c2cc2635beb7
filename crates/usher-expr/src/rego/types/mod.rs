//! Finds values that can never have the type that they are used as.
//!
//! As in OPA, a variable keeps the type that it has where it first stands, and a function's
//! parameter takes its type from its first use. What this pass cannot tell is `Any`, so what it
//! refuses OPA refuses too.

mod value;

use foldhash::HashMap;
use usher_core::budget::Budget;
use usher_core::text::shorten;

use self::value::Key;
pub use self::value::Type;
use super::resolve::Resolved;
use super::tree::{Function, Kind, Node, Shape};
use super::{Checked, mistake};

/// For each part of a type that is inferred.
const STEPS: usize = 10;
/// An object with a longer key is known only by the types of its keys and values.
const MAX_KEY_BYTES: usize = 128;
const MAX_SHOWN_BYTES: usize = 200;

struct Checker<'r> {
    budget: &'r Budget<'r>,
    /// The types of each document's parameters, and then that of its value.
    documents: HashMap<usize, Vec<Type>>,
    variables: HashMap<usize, Type>,
    /// The variables below this are parameters.
    parameters: usize,
}

/// `order` has each rule after those that it reads.
pub fn check(rules: &[Resolved<'_>], order: &[usize], budget: &Budget<'_>) -> Checked {
    let (documents, variables) = Default::default();
    let mut checker = Checker { budget, documents, variables, parameters: 0 };
    for rule in order.iter().filter_map(|position| rules.get(*position)) {
        (checker.variables, checker.parameters) = (HashMap::default(), rule.bound_by_parameters);
        rule.body.iter().try_for_each(|statement| checker.statement(statement))?;
        let value = checker.all(rule.head)?.pop().unwrap_or(Type::Any);
        let mut types = checker.all(rule.parameters)?;
        types.push(match rule.shape {
            Shape::Set => Type::Set(value.into()).bounded(),
            _ => value,
        });
        for (new, known) in types.iter_mut().zip(checker.signature(rule.document)) {
            budget.charge(new.size() * known.size())?;
            *new = either([known, new.clone()]);
        }
        checker.documents.insert(rule.document, types);
    }
    Ok(())
}

fn either(all: impl IntoIterator<Item = Type>) -> Type {
    Type::union(all).unwrap_or(Type::Any)
}

fn shown(value: &Type) -> String {
    shorten(&value.to_string(), MAX_SHOWN_BYTES).into_owned()
}

fn is_literal(node: &Node<'_>) -> bool {
    matches!(node.kind, Kind::Array | Kind::Set | Kind::Object)
}

fn written_key<'a>(node: &Node<'a>) -> Option<Key<'a>> {
    match node.kind {
        Kind::String(name) => Some(Key::Name(name)),
        Kind::Number(digits) => digits.parse().ok().map(Key::Index),
        _ => None,
    }
}

/// The type of a collection that is written out, from those of its children.
fn literal(node: &Node<'_>, parts: Vec<Type>) -> Type {
    let whole = match node.kind {
        Kind::Set => Type::Set(either(parts).into()),
        Kind::Array if parts.is_empty() => Type::List(Type::Any.into()),
        Kind::Array => Type::Tuple(parts.into()),
        _ => {
            let column = |first| parts.iter().skip(first).step_by(2).cloned();
            let name = |key: &Node<'_>| {
                key.string().filter(|name| name.len() <= MAX_KEY_BYTES).map(Box::<str>::from)
            };
            match node.children.iter().step_by(2).map(name).collect::<Option<Vec<_>>>() {
                Some(names) if !names.is_empty() => {
                    // Of two members with one key, the last counts.
                    let members =
                        std::collections::BTreeMap::from_iter(names.into_iter().zip(column(1)));
                    let (names, values): (Vec<_>, Vec<_>) = members.into_iter().unzip();
                    Type::Record(names.into(), values.into())
                }
                // OPA takes a set for an array when it is a key.
                _ if node.children.iter().step_by(2).any(is_literal) => {
                    Type::map(Type::Any, either(column(1)))
                }
                _ => Type::map(either(column(0)), either(column(1))),
            }
        }
    };
    whole.bounded()
}

impl Checker<'_> {
    fn all(&mut self, nodes: &[Node<'_>]) -> Checked<Vec<Type>> {
        nodes.iter().map(|node| self.infer(node)).collect()
    }

    fn signature(&self, document: usize) -> Vec<Type> {
        self.documents.get(&document).cloned().unwrap_or_default()
    }

    fn meet(&self, a: &Type, b: &Type) -> Checked<bool> {
        self.budget.charge(a.size() * b.size())?;
        Ok(a.meets(b))
    }

    /// The variable that `node` is, if that has no type yet.
    fn untyped(&self, node: &Node<'_>) -> Option<usize> {
        let Kind::Variable(variable) = node.kind else { return None };
        (!self.variables.contains_key(&variable)).then_some(variable)
    }

    fn is_open_parameter(&self, node: &Node<'_>) -> bool {
        self.untyped(node).is_some_and(|variable| variable < self.parameters)
    }

    /// Only a comparison that is a statement must have operands of one type.
    fn statement(&mut self, node: &Node<'_>) -> Checked {
        match (node.kind, node.children) {
            (Kind::Not | Kind::With, [inner, values @ ..]) => {
                self.all(values)?;
                self.statement(inner)
            }
            (
                Kind::Call,
                [Node { kind: Kind::Function(Function::BuiltIn("equal", _)), .. }, a, b],
            ) => {
                // It binds nothing, so any other variable gets its type somewhere else.
                for operand in [a, b] {
                    if self.untyped(operand).is_some() && !self.is_open_parameter(operand) {
                        self.infer(operand)?;
                    }
                }
                self.unify(a, b)
            }
            (Kind::Unify, [left, right]) => self.unify(left, right),
            (Kind::SomeIn, [domain, keys @ .., value]) => {
                let any = [Node::leaf(Kind::Unknown, node.line)];
                let item = self.reference(domain, if keys.is_empty() { &any } else { keys })?;
                self.fit(value, &item)
            }
            (Kind::Every, [domain, body, ..]) => {
                self.infer(domain)?;
                self.skim(body)
            }
            _ => self.infer(node).map(drop),
        }
    }

    /// In the body of an `every`, OPA checks references and comprehensions but no call.
    fn skim(&mut self, node: &Node<'_>) -> Checked {
        self.budget.charge(STEPS)?;
        let is_flat = || node.children.iter().all(|part| part.children.is_empty());
        match node.kind {
            Kind::Variable(_) | Kind::Comprehension => self.infer(node).map(drop),
            Kind::Reference if is_flat() => self.infer(node).map(drop),
            _ => node.children.iter().try_for_each(|child| self.skim(child)),
        }
    }

    fn infer(&mut self, node: &Node<'_>) -> Checked<Type> {
        let found = match (node.kind, node.children) {
            (Kind::Null, _) => Type::Null,
            (Kind::Bool(_), _) => Type::Boolean,
            (Kind::Number(_), _) => Type::Number,
            (Kind::String(_), _) => Type::String,
            (Kind::Variable(variable), _) => {
                self.variables.entry(variable).or_insert(Type::Any).clone()
            }
            (Kind::Rule(position), _) => self.signature(position).pop().unwrap_or(Type::Any),
            (_, children) if is_literal(node) => literal(node, self.all(children)?),
            (Kind::ReplaceDocument(_) | Kind::ReplaceFunction(_), [value]) => self.infer(value)?,
            (Kind::Comprehension, [head, body]) => self.comprehension(head, body)?,
            (Kind::Reference, [head, keys @ ..]) => self.reference(head, keys)?,
            (Kind::Call, [Node { kind: Kind::Function(function), .. }, arguments @ ..]) => {
                self.call(*function, arguments, node.line)?
            }
            _ => Type::Any,
        };
        self.budget.charge(STEPS * found.size())?;
        Ok(found)
    }

    fn comprehension(&mut self, head: &Node<'_>, body: &Node<'_>) -> Checked<Type> {
        let outer = self.variables.clone();
        self.budget.charge(outer.len())?;
        body.children.iter().try_for_each(|statement| self.statement(statement))?;
        let mut parts = self.all(head.children)?;
        self.variables = outer;
        let value = parts.pop().unwrap_or(Type::Any);
        let whole = match parts.pop() {
            Some(key) => Type::map(key, value),
            None if head.kind == Kind::Set => Type::Set(value.into()),
            None => Type::List(value.into()),
        };
        Ok(whole.bounded())
    }

    fn reference(&mut self, head: &Node<'_>, keys: &[Node<'_>]) -> Checked<Type> {
        let mut value = self.infer(head)?;
        for key in keys {
            self.budget.charge(STEPS * value.size())?;
            let inside = match (written_key(key), value.entries()) {
                (Some(key), _) => value.at(key),
                (None, Some([keys, values])) => self.admits(&keys, key)?.is_ok().then_some(values),
                (None, None) => None,
            };
            let Some(inside) = inside else {
                let message = format!("undefined ref: no such key in {}", shown(&value));
                return mistake(head.line, "type", message);
            };
            value = inside;
        }
        Ok(value)
    }

    /// Holds a key or an argument against the type that is wanted. The error is its own type.
    fn admits(&mut self, wanted: &Type, node: &Node<'_>) -> Checked<Result<(), Type>> {
        if let Some(variable) = self.untyped(node) {
            self.variables.insert(variable, wanted.clone());
        }
        let found = if is_literal(node) { self.constants(node)? } else { self.infer(node)? };
        Ok(if self.meet(&found, wanted)? { Ok(()) } else { Err(found) })
    }

    /// Inside an argument that is written out OPA trusts only constants, and widens each variable.
    fn constants(&mut self, node: &Node<'_>) -> Checked<Type> {
        match node.kind {
            Kind::Null | Kind::Bool(_) | Kind::Number(_) | Kind::String(_) => self.infer(node),
            _ if is_literal(node) => {
                let parts = node.children.iter().map(|child| self.constants(child));
                let whole = literal(node, parts.collect::<Checked<_>>()?);
                self.budget.charge(STEPS * whole.size())?;
                Ok(whole)
            }
            Kind::Variable(variable) => {
                self.variables.insert(variable, Type::Any);
                self.infer(node)
            }
            _ => self.infer(node).map(|_| Type::Any),
        }
    }

    fn call(&mut self, function: Function<'_>, arguments: &[Node<'_>], line: u32) -> Checked<Type> {
        let (name, mut wanted) = match function {
            Function::Print => return Ok(Type::Any),
            Function::Defined { name, document, .. } => (name, self.signature(document)),
            Function::BuiltIn(name, signature) => {
                (name, signature.parameters.iter().chain([&signature.result]).cloned().collect())
            }
        };
        let result = wanted.pop().unwrap_or(Type::Any);
        if matches!(function, Function::Defined { arity: 0, .. })
            && !matches!(result, Type::Any | Type::Union(_))
        {
            return mistake(line, "type", format!("undefined function {name}"));
        }
        let (inputs, output) = arguments.split_at(function.arity().min(arguments.len()));
        // What is nested in a call is evaluated before it, so bare variables come last.
        let (bare, nested): (Vec<_>, Vec<_>) =
            inputs.iter().zip(&wanted).partition(|(input, _)| self.untyped(input).is_some());
        for (input, wanted) in nested.into_iter().chain(bare) {
            if self.untyped(input).is_some() && !self.is_open_parameter(input) {
                self.infer(input)?;
            } else if let Err(found) = self.admits(wanted, input)? {
                let found = shown(&found);
                let wanted = shown(wanted);
                let message = format!("{name}: invalid argument(s): have {found}, want {wanted}");
                return mistake(input.line, "type", message);
            }
        }
        output.iter().try_for_each(|output| self.fit(output, &result))?;
        Ok(result)
    }

    /// Whether a pattern has a variable without a type.
    fn is_open(&self, pattern: &Node<'_>) -> Checked<bool> {
        let mut open = false;
        let mut leaves = 0;
        pattern.each_in_pattern(&mut |leaf| {
            (open, leaves) = (open || self.untyped(leaf).is_some(), leaves + 1);
        });
        self.budget.charge(leaves)?;
        Ok(open)
    }

    fn unify(&mut self, left: &Node<'_>, right: &Node<'_>) -> Checked {
        let (pattern, other) = match (left.kind, right.kind) {
            (Kind::Array, Kind::Array) if left.children.len() == right.children.len() => {
                let mut pairs = left.children.iter().zip(right.children);
                return pairs.try_for_each(|(a, b)| self.unify(a, b));
            }
            _ if self.is_open(right)? && !self.is_open(left)? => (right, left),
            _ => (left, right),
        };
        let value = self.infer(other)?;
        self.fit(pattern, &value)
    }

    /// Gives the new variables of a pattern their types, and holds the rest against `value`.
    fn fit(&mut self, pattern: &Node<'_>, value: &Type) -> Checked {
        if self.is_open(pattern)? {
            self.bind(pattern, value)?;
        }
        let own = self.infer(pattern)?;
        if self.meet(&own, value)? {
            return Ok(());
        }
        let message = format!("match error: left {}, right {}", shown(&own), shown(value));
        mistake(pattern.line, "type", message)
    }

    fn bind(&mut self, pattern: &Node<'_>, value: &Type) -> Checked {
        self.budget.charge(STEPS * value.size())?;
        let at = |key: Option<Key<'_>>| key.and_then(|key| value.at(key)).unwrap_or(Type::Any);
        match pattern.kind {
            // One that has a type already is widened, as OPA does next to a new variable.
            Kind::Variable(variable) => {
                let known = self.variables.remove(&variable);
                self.variables.insert(variable, either(known.into_iter().chain([value.clone()])));
            }
            Kind::Array => {
                for (index, item) in pattern.children.iter().enumerate() {
                    self.bind(item, &at(Some(Key::Index(index))))?;
                }
            }
            Kind::Object => {
                for [key, item] in pattern.children.as_chunks().0 {
                    self.bind(item, &at(written_key(key)))?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
