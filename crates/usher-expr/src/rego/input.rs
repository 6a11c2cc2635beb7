//! Finds the keys that modules read from parts of `input` which can never have them.
//!
//! It follows values through variables, rules and calls. A function is followed once for each call, and a
//! key in it is unknown only if it is so in every call.

use std::collections::BTreeMap;

use foldhash::HashMap;
use usher_core::budget::{Budget, Halt};

use super::resolve::Resolved;
use super::tree::{self, Function, Kind, Node};
use super::{FirstLines, Language, checked};
use crate::schema::{Shape, UnknownField};

const MAX_DEPTH: usize = 100;
const STEPS_PER_NODE: usize = 50;

/// A key that is read in vain.
pub struct UnknownRead {
    /// The position of the module among those given.
    pub module: usize,
    /// In that module, from 1.
    pub line: u32,
    key: String,
    /// What is read.
    pub field: UnknownField,
}

impl UnknownRead {
    /// What tells it from other reads of the same modules.
    pub fn place(&self) -> (usize, u32, String) {
        (self.module, self.line, self.key.clone())
    }
}

/// The keys that `sources` read in vain from an `input` of this shape. Modules that do not compile, or
/// that take too long to follow, have none.
pub fn unknown_reads(sources: &[&str], language: Language, input: &Shape<'_>) -> Vec<UnknownRead> {
    let budget = &Budget::offline();
    let found = checked(sources, language, budget, |_, rules| {
        let mut walk = Walk {
            rules,
            input,
            budget,
            depth: 0,
            documents: HashMap::default(),
            reads: BTreeMap::new(),
        };
        for rule in rules.iter().filter(|rule| rule.path.last() == Some(&"violation")) {
            walk.document(rule.document)?;
        }
        let first_lines = FirstLines::of(sources);
        let located = |((line, key), field): ((_, &str), Option<UnknownField>)| {
            let (module, line) = first_lines.locate(line);
            Some(UnknownRead { module, line, key: key.to_owned(), field: field? })
        };
        Ok(walk.reads.into_iter().filter_map(located).collect())
    });
    found.ok().and_then(Result::ok).unwrap_or_default()
}

struct Walk<'w, 'r, 's> {
    rules: &'w [Resolved<'r>],
    input: &'w Shape<'s>,
    budget: &'w Budget<'w>,
    depth: usize,
    documents: HashMap<usize, Shape<'s>>,
    /// By line and key. It is absent once any value that reaches there may have the key.
    reads: BTreeMap<(u32, &'r str), Option<UnknownField>>,
}

/// The shapes of a rule's variables.
type Variables<'s> = HashMap<usize, Shape<'s>>;

fn bind<'s>(variables: &mut Variables<'s>, pattern: Option<&Node<'_>>, shape: Shape<'s>) {
    if let Some(Kind::Variable(variable)) = pattern.map(|node| node.kind) {
        variables.entry(variable).or_insert(shape);
    }
}

impl<'r, 's> Walk<'_, 'r, 's> {
    fn document(&mut self, document: usize) -> Result<Shape<'s>, Halt> {
        if !self.documents.contains_key(&document) {
            let shape = self.values(document, &[])?;
            self.documents.insert(document, shape);
        }
        Ok(self.documents.get(&document).cloned().unwrap_or_default())
    }

    /// What the rules of a document give for `arguments`.
    fn values(&mut self, document: usize, arguments: &[Shape<'s>]) -> Result<Shape<'s>, Halt> {
        let mut values = Vec::new();
        self.budget.charge(self.rules.len())?;
        for rule in self.rules.iter().filter(|rule| rule.document == document) {
            let variables = &mut Variables::default();
            for (parameter, argument) in rule.parameters.iter().zip(arguments) {
                bind(variables, Some(parameter), argument.clone());
            }
            self.each(rule.body, variables)?;
            values.push(match (&self.each(rule.head, variables)?[..], rule.shape) {
                ([member], tree::Shape::Set) => member.clone().in_list(),
                ([value], _) => value.clone(),
                _ => Shape::Unknown,
            });
        }
        Ok(Shape::one_of(values))
    }

    fn each(
        &mut self,
        nodes: &[Node<'r>],
        variables: &mut Variables<'s>,
    ) -> Result<Vec<Shape<'s>>, Halt> {
        nodes.iter().map(|node| self.node(node, variables)).collect()
    }

    fn node(&mut self, node: &Node<'r>, variables: &mut Variables<'s>) -> Result<Shape<'s>, Halt> {
        self.budget.charge(STEPS_PER_NODE)?;
        if self.depth > MAX_DEPTH {
            return Err(Halt::Limit("100 levels of calls"));
        }
        self.depth += 1;
        let shape = self.shape(node, variables)?;
        self.depth -= 1;
        Ok(shape)
    }

    fn shape(&mut self, node: &Node<'r>, variables: &mut Variables<'s>) -> Result<Shape<'s>, Halt> {
        Ok(match (node.kind, node.children) {
            (Kind::Null | Kind::Bool(_) | Kind::Number(_) | Kind::String(_), _)
            | (Kind::Object, []) => Shape::of_scalar(),
            (Kind::Input, _) => self.input.clone(),
            (Kind::Variable(variable), _) => variables.get(&variable).cloned().unwrap_or_default(),
            (Kind::Rule(document), _) => self.document(document)?,
            (Kind::Reference, [head, keys @ ..]) => {
                let parent = self.node(head, variables)?;
                if let Kind::Rule(document) = head.kind
                    && self
                        .rules
                        .iter()
                        .any(|it| it.document == document && it.shape == tree::Shape::Set)
                {
                    bind(variables, keys.first(), parent.item());
                }
                self.below(parent, keys, variables)?
            }
            (Kind::Array | Kind::Set, items) => {
                Shape::one_of(self.each(items, variables)?).in_list()
            }
            (Kind::Comprehension, [head, body]) => {
                self.node(body, variables)?;
                self.node(head, variables)?
            }
            (Kind::Unify, [left, right]) => {
                let of_right = self.node(right, variables)?;
                let of_left = self.node(left, variables)?;
                bind(variables, Some(left), of_right);
                bind(variables, Some(right), of_left);
                Shape::Unknown
            }
            (Kind::SomeIn, [domain, patterns @ ..]) => {
                let item = self.node(domain, variables)?.item();
                bind(variables, patterns.last(), item);
                Shape::Unknown
            }
            (Kind::Every, [domain, body, names @ ..]) => {
                let item = self.node(domain, variables)?.item();
                bind(variables, names.last(), item);
                self.node(body, variables)?
            }
            (Kind::Call, [Node { kind: Kind::Function(function), .. }, arguments @ ..]) => {
                let (arguments, result) = arguments.split_at(function.arity().min(arguments.len()));
                let shape = self.call(*function, arguments, variables)?;
                bind(variables, result.first(), shape.clone());
                shape
            }
            // The statement may see another input.
            (Kind::With, _) => Shape::Unknown,
            (Kind::Not, inner) => {
                self.each(inner, &mut variables.clone())?;
                Shape::Unknown
            }
            (_, children) => {
                self.each(children, variables)?;
                Shape::Unknown
            }
        })
    }

    fn call(
        &mut self,
        function: Function<'_>,
        arguments: &[Node<'r>],
        variables: &mut Variables<'s>,
    ) -> Result<Shape<'s>, Halt> {
        let shapes = self.each(arguments, variables)?;
        match (function, arguments, &shapes[..]) {
            (Function::Defined { document, .. }, ..) => self.values(document, &shapes),
            (Function::BuiltIn("object.get", _), [_, key, _], [parent, _, default]) => {
                let found = match key.kind {
                    Kind::Array => self.below(parent.clone(), key.children, variables)?,
                    Kind::String(_) => self.below(parent.clone(), &[*key], variables)?,
                    _ => Shape::Unknown,
                };
                Ok(Shape::one_of([found, default.clone()]))
            }
            (Function::BuiltIn("array.concat" | "or", _), ..) => Ok(Shape::one_of(shapes)),
            _ => Ok(Shape::Unknown),
        }
    }

    fn below(
        &mut self,
        mut shape: Shape<'s>,
        keys: &[Node<'r>],
        variables: &mut Variables<'s>,
    ) -> Result<Shape<'s>, Halt> {
        for key in keys {
            let Some(name) = key.string() else {
                self.node(key, variables)?;
                shape = shape.item();
                continue;
            };
            let found = shape.field(name);
            let read = self.reads.entry((key.line, name)).or_insert_with(|| found.clone().err());
            read.take_if(|_| found.is_ok());
            shape = found.unwrap_or_default();
        }
        Ok(shape)
    }
}
