//! The statements of a body.

use super::Parser;
use crate::rego::lexer::Gap;
use crate::rego::tree::{Function, Kind, Node};
use crate::rego::{Checked, mistake};

/// The domain and the patterns of `a in b` or `a, b in c`.
fn membership(node: Node<'_>) -> Option<(&Node<'_>, &[Node<'_>])> {
    let (callee, operands) = node.children.split_first()?;
    let Kind::Function(Function::BuiltIn(name, _)) = callee.kind else { return None };
    operands.split_last().filter(|_| name.starts_with("internal.member"))
}

impl<'a> Parser<'a, '_> {
    /// `{ statements }`.
    pub fn block(&mut self) -> Checked<Node<'a>> {
        self.expect("{")?;
        let statements = self.nested(|parser| parser.statements("}"))?;
        self.expect("}")?;
        self.node(Kind::Body, &statements)
    }

    /// Stops before `end`, or before whatever cannot start another statement.
    pub fn statements(&mut self, end: &str) -> Checked<Vec<Node<'a>>> {
        if self.at(end) {
            return mistake(self.peek().line, "parse", "found empty body");
        }
        let mut all = vec![self.statement()?];
        while self.eat(";")? || self.peek().gap == Gap::Line && !self.at(end) && !self.at(",") {
            all.push(self.statement()?);
        }
        Ok(all)
    }

    pub fn statement(&mut self) -> Checked<Node<'a>> {
        let statement = if self.eat("some")? {
            self.some()?
        } else if self.eat("every")? {
            self.every()?
        } else if self.eat("not")? {
            let negated = self.equation()?;
            self.node(Kind::Not, &[negated])?
        } else {
            self.equation()?
        };
        let mut parts = vec![statement];
        while statement.kind != Kind::Some && self.eat("with")? {
            parts.push(self.term()?);
            self.expect("as")?;
            parts.push(self.expression()?);
        }
        if parts.len() == 1 { Ok(statement) } else { self.node(Kind::With, &parts) }
    }

    fn equation(&mut self) -> Checked<Node<'a>> {
        let left = self.expression()?;
        let kind = if self.at(":=") { Kind::Assign } else { Kind::Unify };
        if !self.eat(":=")? && !self.eat("=")? {
            return match left.children {
                [Node { kind: Kind::Name(name @ ("eq" | "assign")), .. }, a, b]
                    if left.kind == Kind::Call =>
                {
                    self.node(if *name == "eq" { Kind::Unify } else { Kind::Assign }, &[*a, *b])
                }
                _ => Ok(left),
            };
        }
        let right = self.expression()?;
        self.node(kind, &[left, right])
    }

    fn some(&mut self) -> Checked<Node<'a>> {
        let first = self.expression()?;
        if let Some((domain, patterns)) = membership(first) {
            return self.node(Kind::SomeIn, &[&[*domain], patterns].concat());
        }
        if !matches!(first.kind, Kind::Name(_)) {
            return mistake(first.line, "parse", "expected variables, or `x in xs`, after some");
        }
        let mut names = vec![first];
        while self.eat(",")? {
            names.push(Node::leaf(Kind::Name(self.name()?), first.line));
        }
        self.node(Kind::Some, &names)
    }

    fn every(&mut self) -> Checked<Node<'a>> {
        let header = self.expression()?;
        let is_name = |node: &Node<'_>| matches!(node.kind, Kind::Name(_));
        let Some((domain, names)) = membership(header).filter(|found| found.1.iter().all(is_name))
        else {
            return mistake(header.line, "parse", "expected `x[, y] in xs { ... }` after every");
        };
        let body = self.block()?;
        self.node(Kind::Every, &[&[*domain, body], names].concat())
    }
}
