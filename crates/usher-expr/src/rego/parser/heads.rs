//! Rules: their heads, and the bodies and `else` branches that follow.

use super::Parser;
use crate::rego::lexer::Gap;
use crate::rego::tree::{Kind, Node, Role, Rule, Shape};
use crate::rego::{Checked, built_in, mistake};

/// Whether a name stands in `node` outside any comprehension.
fn has_names(node: &Node<'_>) -> bool {
    matches!(node.kind, Kind::Name(_) | Kind::Call)
        || node.kind != Kind::Comprehension && node.children.iter().any(has_names)
}

impl<'a> Parser<'a, '_> {
    pub fn rule(&mut self) -> Checked {
        let (mut rule, has_value) = self.head()?;
        let refuse = |message| mistake(rule.line, "parse", message);
        if rule.role == Role::Default {
            let is_name = |node: &Node<'_>| matches!(node.kind, Kind::Name(_));
            if has_names(&rule.value) || !rule.parameters.iter().all(is_name) {
                return refuse("illegal default rule (value must be a constant)");
            }
            self.module.rules.push(rule);
            return Ok(());
        }
        let has_if = self.at("if");
        let strict = self.module.strict;
        let has_body = has_if || self.at("{");
        if strict && has_body && !has_if {
            return refuse("`if` keyword is required before rule body");
        }
        if !has_value && !has_body {
            let is_built_in =
                rule.keys.is_empty() && built_in::find(rule.name, self.language).is_some();
            if is_built_in || rule.shape == Shape::Value && (strict || rule.keys.is_empty()) {
                return self.unexpected("a value or a body");
            }
        }
        // Without `if`, `p[x]` and `p.x` add to a set.
        if let ([member], Shape::Value, false) = (rule.keys, rule.shape, has_if || has_value) {
            rule = Rule { keys: &[], shape: Shape::Set, value: *member, ..rule };
        }
        if has_body {
            rule.body = self.body()?;
        }
        self.module.rules.push(rule);
        if has_body && self.at("else") {
            return self.branches(rule, has_if);
        }
        while has_body && self.at("{") {
            let body = self.block()?.children;
            self.module.rules.push(Rule { body, ..rule });
        }
        Ok(())
    }

    /// Also tells whether the head gives a value or a member.
    fn head(&mut self) -> Checked<(Rule<'a>, bool)> {
        let line = self.peek().line;
        let role = if self.eat("default")? { Role::Default } else { Role::Plain };
        let name = Node::leaf(Kind::Name(self.name()?), line);
        // Only here may a space come before the first key or the parameters.
        if let Some(token) = self.tokens.get_mut(self.position) {
            token.gap = Gap::None;
        }
        let head = self.suffixes(name)?;
        let (reference, mut shape, parameters) = match (head.kind, head.children) {
            (Kind::Call, [callee, rest @ ..]) if !rest.is_empty() => {
                (*callee, Shape::Function(rest.len()), rest)
            }
            (Kind::Call, [callee]) => (*callee, Shape::Value, &[][..]),
            _ => (head, Shape::Value, &[][..]),
        };
        let Some((name, keys)) = reference.named() else {
            return mistake(line, "parse", "expected rule head name");
        };
        if head.kind != Kind::Call && self.eat("contains")? {
            shape = Shape::Set;
        }
        let has_value = shape == Shape::Set || self.eat(":=")? || self.eat("=")?;
        let value = if has_value { self.expression()? } else { Node::leaf(Kind::Bool(true), line) };
        let rule = Rule { line, name, keys, shape, role, parameters, value, body: &[] };
        Ok((rule, has_value || head.kind == Kind::Call && self.at("{")))
    }

    fn body(&mut self) -> Checked<&'a [Node<'a>]> {
        if !self.eat("if")? {
            return Ok(self.block()?.children);
        }
        // After `if`, braces are a body unless they can only be part of a statement.
        let statement = if self.at("{") {
            self.attempt(|parser| {
                Ok(Some(parser.statement()?).filter(|statement| statement.kind != Kind::Set))
            })?
        } else {
            Some(self.statement()?)
        };
        match statement {
            Some(statement) => Ok(self.arena.alloc_slice_copy(&[statement])),
            None => Ok(self.block()?.children),
        }
    }

    fn branches(&mut self, rule: Rule<'a>, has_if: bool) -> Checked {
        let is_partial = rule.shape == Shape::Set
            || rule.keys.iter().any(has_names)
            || rule.shape == Shape::Value && rule.keys.len() == 1 && !has_if;
        if is_partial {
            return mistake(rule.line, "parse", "else keyword cannot be used on partial rules");
        }
        while self.at("else") {
            let line = self.take()?.line;
            let has_value = self.eat(":=")? || self.eat("=")?;
            let value =
                if has_value { self.expression()? } else { Node::leaf(Kind::Bool(true), line) };
            if !self.eat("if")? {
                if has_value && !self.at("{") {
                    self.module.rules.push(Rule {
                        line,
                        value,
                        body: &[],
                        role: Role::Else,
                        ..rule
                    });
                    break;
                } else if self.module.strict || !self.at("{") {
                    return self.unexpected("a value or `if`");
                }
            }
            let body = if self.at("{") {
                self.block()?.children
            } else {
                self.arena.alloc_slice_copy(&[self.statement()?])
            };
            self.module.rules.push(Rule { line, value, body, role: Role::Else, ..rule });
        }
        Ok(())
    }
}
