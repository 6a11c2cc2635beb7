//! Checks that every variable is bound: by a parameter, a key of a reference, a unification or the
//! result of a call. The order of statements does not matter, so binding runs to a fixed point.

use foldhash::HashSet;
use usher_core::budget::Budget;

use super::resolve::Resolved;
use super::tree::{Kind, Node};
use super::{Checked, mistake};

const STEPS_PER_NODE: usize = 4;

struct Safety<'r> {
    budget: &'r Budget<'r>,
    names: &'r [&'r str],
    bound: HashSet<usize>,
    /// The same in order, so that the end of a nested body can forget its own.
    trail: Vec<usize>,
}

pub fn check(rule: &Resolved<'_>, budget: &Budget<'_>) -> Checked {
    let mut safety =
        Safety { budget, names: &rule.names, bound: HashSet::default(), trail: Vec::new() };
    safety.body(rule.parameters, rule.body, rule.head)
}

impl Safety<'_> {
    fn body(&mut self, given: &[Node<'_>], body: &[Node<'_>], head: &[Node<'_>]) -> Checked {
        let outer = self.trail.len();
        given.iter().try_for_each(|pattern| self.bind(pattern))?;
        loop {
            let before = self.trail.len();
            body.iter().try_for_each(|statement| self.statement(statement))?;
            head.iter().try_for_each(|term| self.iterate(term))?;
            if self.trail.len() == before {
                break;
            }
        }
        let references = given.iter().filter(|pattern| pattern.kind == Kind::Reference);
        let starts = references.filter_map(|reference| reference.children.first());
        for node in body.iter().chain(head).chain(starts) {
            if let Some((variable, line)) = self.unbound(node)? {
                let name = self.names.get(variable).unwrap_or(&"_");
                return mistake(line, "unsafe_var", format!("var {name} is unsafe"));
            }
        }
        body.iter().chain(head).try_for_each(|node| self.nested_bodies(node))?;
        for variable in self.trail.drain(outer..) {
            self.bound.remove(&variable);
        }
        Ok(())
    }

    fn nested_bodies(&mut self, node: &Node<'_>) -> Checked {
        match (node.kind, node.children) {
            (Kind::Comprehension, [head, body]) => self.body(&[], body.children, head.children),
            (Kind::Every, [domain, body, names @ ..]) => {
                self.nested_bodies(domain)?;
                self.body(names, body.children, &[])
            }
            (_, children) => children.iter().try_for_each(|child| self.nested_bodies(child)),
        }
    }

    /// The first variable that is not bound, outside nested bodies, and its line.
    fn unbound(&self, node: &Node<'_>) -> Checked<Option<(usize, u32)>> {
        self.budget.charge(STEPS_PER_NODE)?;
        match (node.kind, node.children) {
            (Kind::Variable(variable), _) if !self.bound.contains(&variable) => {
                Ok(Some((variable, node.line)))
            }
            (Kind::Comprehension, _) => Ok(None),
            (Kind::Every, [domain, ..]) => self.unbound(domain),
            // From the right, where the cause of an unbound `x := y` stands.
            (_, children) => {
                children.iter().rev().find_map(|child| self.unbound(child).transpose()).transpose()
            }
        }
    }

    fn is_known(&self, nodes: &[Node<'_>]) -> Checked<bool> {
        let first = nodes.iter().find_map(|node| self.unbound(node).transpose());
        Ok(first.transpose()?.is_none())
    }

    fn bind(&mut self, pattern: &Node<'_>) -> Checked {
        let mut leaves = 0;
        pattern.each_in_pattern(&mut |leaf| {
            leaves += 1;
            if let Kind::Variable(variable) = leaf.kind
                && self.bound.insert(variable)
            {
                self.trail.push(variable);
            }
        });
        Ok(self.budget.charge(leaves * STEPS_PER_NODE)?)
    }

    /// Binds the keys of every reference whose head is known.
    fn iterate(&mut self, node: &Node<'_>) -> Checked {
        self.budget.charge(STEPS_PER_NODE)?;
        if node.kind == Kind::Comprehension {
            return Ok(());
        }
        node.children.iter().try_for_each(|child| self.iterate(child))?;
        if let (Kind::Reference, [head, keys @ ..]) = (node.kind, node.children)
            && self.is_known(&[*head])?
        {
            keys.iter().try_for_each(|key| self.bind(key))?;
        }
        Ok(())
    }

    /// A negation binds nothing, but the calls inside its operands are evaluated before it.
    fn hoisted(&mut self, node: &Node<'_>) -> Checked {
        self.budget.charge(STEPS_PER_NODE)?;
        node.children.iter().try_for_each(|child| match child.kind {
            Kind::Call => self.iterate(child),
            Kind::Comprehension => Ok(()),
            _ => self.hoisted(child),
        })
    }

    fn statement(&mut self, node: &Node<'_>) -> Checked {
        match (node.kind, node.children) {
            (Kind::Not, [inner]) => return self.hoisted(inner),
            (Kind::Every, [domain, ..]) => return self.iterate(domain),
            (Kind::With, [inner, values @ ..]) => {
                values.iter().try_for_each(|value| self.iterate(value))?;
                return if self.is_known(values)? { self.statement(inner) } else { Ok(()) };
            }
            _ => self.iterate(node)?,
        }
        let (inputs, outputs) = match (node.kind, node.children) {
            (Kind::Unify, [left, right]) => return self.unify(left, right),
            (Kind::SomeIn, children) => children.split_at(1),
            (Kind::Call, [Node { kind: Kind::Function(function), .. }, arguments @ ..]) => {
                arguments.split_at(function.arity().min(arguments.len()))
            }
            _ => return Ok(()),
        };
        if self.is_known(inputs)? {
            outputs.iter().try_for_each(|output| self.bind(output))?;
        }
        Ok(())
    }

    fn unify(&mut self, left: &Node<'_>, right: &Node<'_>) -> Checked {
        for (from, to) in [(left, right), (right, left)] {
            if self.is_known(&[*from])? {
                return self.bind(to);
            }
        }
        match (left.kind, right.kind) {
            (Kind::Array, Kind::Array) if left.children.len() == right.children.len() => {
                left.children.iter().zip(right.children).try_for_each(|(a, b)| self.unify(a, b))
            }
            (Kind::Object, Kind::Object) => {
                for [key, value] in left.children.as_chunks().0 {
                    self.budget.charge(right.children.len())?;
                    let mut members = right.children.as_chunks().0.iter();
                    if let Some([_, other]) = members.find(|[other, _]| other.kind == key.kind) {
                        self.unify(value, other)?;
                    }
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
