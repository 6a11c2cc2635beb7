//! Plans terms and patterns. A reference with a key that is not bound adds a step that iterates.

use std::sync::{Arc, OnceLock};

use super::statements::{Obstacle, Planned, Planner};
use super::{Call, Callee, DocumentId, Form, InventoryRead, Iteration, Pattern, Step, Term};
use crate::regex::Regex;
use crate::rego::tree::{Function, Kind, Node};
use crate::rego::value::Number;
use crate::rego::{library, mistake};

const STEPS_PER_NODE: usize = 20;
/// So many lead to an object in a namespace.
const MAX_INVENTORY_KEYS: usize = 5;

/// `term[key]`.
fn with_key(term: Term, key: Term) -> Term {
    match term {
        Term::Path(start, mut keys) => {
            keys.push(key);
            Term::Path(start, keys)
        }
        start => Term::Path(start.into(), vec![key]),
    }
}

impl<'a> Planner<'_, 'a> {
    pub fn terms(&mut self, nodes: &[Node<'a>]) -> Planned<Vec<Term>> {
        self.in_any_order(nodes, Self::term)
    }

    pub fn term(&mut self, node: &Node<'a>) -> Planned<Term> {
        self.budget.charge(STEPS_PER_NODE)?;
        Ok(match (node.kind, node.children) {
            (Kind::Null, _) => Term::Null,
            (Kind::Bool(value), _) => Term::Bool(value),
            (Kind::Number(text), _) => match Number::parse(text) {
                Some(number) => Term::Number(number),
                None => mistake(node.line, "parse", "number too big")?,
            },
            (Kind::String(text), _) => {
                self.budget.charge(text.len())?;
                Term::String(text.into())
            }
            (Kind::Variable(variable), _) if self.is_bound(variable) => Term::Slot(variable),
            (Kind::Variable(variable), _) => return Err(Obstacle::Unbound(variable, node.line)),
            (Kind::Input, _) => Term::Input,
            (Kind::Data, _) => Term::Document(DocumentId(0)),
            (Kind::Rule(position), _) => self.rule_value(position)?,
            (Kind::Reference, [Node { kind: Kind::Data, .. }, keys @ ..]) => {
                self.below_data(keys)?
            }
            (Kind::Reference, [head, keys @ ..]) => {
                let is_call = head.kind == Kind::Call;
                let start = if is_call && !self.may_bind {
                    self.evaluated_first(head)?
                } else {
                    self.term(head)?
                };
                self.follow(start, keys)?
            }
            (Kind::Array, items) => Term::Array(self.terms(items)?),
            (Kind::Set, members) => Term::Set(self.terms(members)?),
            (Kind::Object, parts) => Term::Object(self.terms(parts)?),
            (Kind::Comprehension, [head, body]) => {
                let (steps, head) = self.nested(node, |planner| {
                    planner.body(body.children)?;
                    planner.term(head)
                })?;
                Term::Comprehension(head.into(), steps, node.line)
            }
            (Kind::Call, [Node { kind: Kind::Function(function), .. }, arguments @ ..]) => {
                // A call within a negation is evaluated before it, and may bind.
                let may_bind = std::mem::replace(&mut self.may_bind, true);
                let arguments = self.terms(arguments)?;
                self.may_bind = may_bind;
                self.call(*function, arguments, node.line)?
            }
            _ => mistake(node.line, "compile", "expected a term")?,
        })
    }

    fn rule_value(&mut self, position: usize) -> Planned<Term> {
        let Some((id, keys)) = self.places.get(&position) else { return Ok(Term::Null) };
        self.follow(Term::Document(*id), keys)
    }

    /// Goes down the documents as far as the keys are constant, so that no other rule is evaluated.
    fn below_data(&mut self, keys: &[Node<'a>]) -> Planned<Term> {
        let mut id = DocumentId(0);
        let mut rest = keys;
        while let Some(document) = self.program.documents.get(id.0)
            && document.form == Form::Object
            && document.rules.is_empty()
            && let [Node { kind: Kind::String(key), .. }, later @ ..] = rest
        {
            let Some(child) = document.children.get(*key) else {
                let start = match keys {
                    [Node { kind: Kind::String("inventory"), .. }, below @ ..] => {
                        self.inventory(below)?
                    }
                    _ => Term::BaseData,
                };
                return self.follow(start, keys);
            };
            (id, rest) = (*child, later);
        }
        self.follow(Term::Document(id), rest)
    }

    /// `keys` follow `data.inventory`.
    fn inventory(&mut self, keys: &[Node<'a>]) -> Planned<Term> {
        let mut known = Vec::new();
        for key in keys.iter().take(MAX_INVENTORY_KEYS) {
            let steps = self.steps.len();
            let without_steps = self.attempt(|planner| {
                let term = planner.term(key)?;
                if planner.steps.len() == steps {
                    Ok(term)
                } else {
                    Err(Obstacle::Unbound(0, key.line))
                }
            });
            known.push(match without_steps {
                Err(Obstacle::Unbound(..)) => None,
                term => Some(term?),
            });
        }
        Ok(Term::Inventory(InventoryRead { keys: known, search: OnceLock::new() }.into()))
    }

    fn follow(&mut self, mut term: Term, keys: &[Node<'a>]) -> Planned<Term> {
        for key in keys {
            let mut is_open = false;
            key.each_in_pattern(&mut |leaf| {
                is_open |= matches!(leaf.kind, Kind::Variable(it) if !self.is_bound(it))
            });
            term = if is_open {
                let around = std::mem::take(&mut self.postponed);
                let value = self.pattern(key).map(|key| self.each_of(term, key));
                let value = value.and_then(|value| self.compare_postponed().map(|()| value));
                self.postponed = around;
                value?
            } else if self.may_bind {
                with_key(term, self.term(key)?)
            } else {
                with_key(term, self.evaluated_first(key)?)
            };
        }
        Ok(term)
    }

    /// The slot that has each value of `domain` in turn.
    fn each_of(&mut self, domain: Term, key: Pattern) -> Term {
        let slot = self.new_slot();
        self.steps.push(Step::Iterate(Box::new(Iteration {
            domain,
            key,
            value: Pattern::Bind(slot),
        })));
        Term::Slot(slot)
    }

    /// The caller adds the step that matches it, and then calls [`Self::compare_postponed`].
    pub fn pattern(&mut self, node: &Node<'a>) -> Planned<Pattern> {
        self.budget.charge(STEPS_PER_NODE)?;
        Ok(match (node.kind, node.children) {
            (Kind::Variable(variable), _) if !self.is_bound(variable) => {
                self.bind(variable, node.line)?
            }
            (Kind::Array, items) => {
                Pattern::Array(items.iter().map(|item| self.pattern(item)).collect::<Planned<_>>()?)
            }
            (Kind::Object, parts) => {
                let (keys, values): (Vec<_>, Vec<_>) =
                    parts.as_chunks().0.iter().map(|[key, value]| (*key, *value)).unzip();
                let keys = self.terms(&keys)?;
                let values =
                    values.iter().map(|value| self.pattern(value)).collect::<Planned<Vec<_>>>()?;
                Pattern::Object(keys.into_iter().zip(values).collect())
            }
            (_, []) => Pattern::Equal(self.term(node)?),
            // It may read what the pattern binds.
            _ => {
                let slot = self.new_slot();
                self.postponed.push((slot, *node));
                Pattern::Bind(slot)
            }
        })
    }

    pub fn callee(&self, function: Function<'_>, line: u32) -> Planned<Callee> {
        let found = match function {
            Function::Defined { document, .. } => {
                self.places.get(&document).map(|(id, _)| Callee::Defined(*id))
            }
            Function::BuiltIn(name, _) => library::find(name).map(Callee::BuiltIn),
            Function::Print => None,
        };
        let name = match function {
            Function::Defined { name, .. } | Function::BuiltIn(name, _) => name,
            Function::Print => "print",
        };
        let missing =
            || mistake(line, "type", format!("usher does not support the function {name}"));
        Ok(found.map_or_else(missing, Ok)?)
    }

    pub fn call(
        &mut self,
        function: Function<'_>,
        arguments: Vec<Term>,
        line: u32,
    ) -> Planned<Term> {
        if let Function::Defined { document, arity: 0, .. } = function {
            return self.rule_value(document);
        }
        let callee = self.callee(function, line)?;
        let mut regex = None;
        if let Callee::BuiltIn(built_in) = callee
            && let Some(Term::String(pattern)) =
                built_in.pattern.and_then(|position| arguments.get(position))
        {
            regex = Regex::new(pattern, &|steps| self.budget.charge(steps))?.ok().map(Arc::new);
        }
        let call = Term::Call(Box::new(Call { callee, arguments, regex }));
        // The library gives all the results of `walk` as one array.
        let has_many = matches!(function, Function::BuiltIn("walk", _));
        Ok(if has_many { self.each_of(call, Pattern::Anything) } else { call })
    }
}
