//! Terms: scalars, collections, comprehensions, references, calls and operators.

use super::Parser;
use crate::rego::lexer::{Class, Gap};
use crate::rego::tree::{Function, Kind, Node};
use crate::rego::{Checked, Language, built_in, mistake};

/// Each with its precedence and the built-in function that it stands for.
const OPERATORS: [(&str, u8, &str); 14] = [
    ("in", 0, "internal.member_2"),
    ("==", 1, "equal"),
    ("!=", 1, "neq"),
    ("<", 1, "lt"),
    ("<=", 1, "lte"),
    (">", 1, "gt"),
    (">=", 1, "gte"),
    ("|", 2, "or"),
    ("&", 3, "and"),
    ("+", 4, "plus"),
    ("-", 4, "minus"),
    ("*", 5, "mul"),
    ("/", 5, "div"),
    ("%", 5, "rem"),
];

impl<'a> Parser<'a, '_> {
    /// An expression outside a list, where `key, value in collection` may stand.
    pub fn expression(&mut self) -> Checked<Node<'a>> {
        let mut left = self.operand(1)?;
        if self.at(",") && self.is_keyword("in") {
            let value = self.attempt(|parser| {
                parser.take()?;
                let value = parser.operand(1)?;
                Ok(parser.eat("in")?.then_some(value))
            })?;
            if let Some(value) = value {
                let domain = self.operand(1)?;
                left = self.operation("internal.member_3", &[left, value, domain])?;
            }
        }
        self.operators(left, 0)
    }

    /// An expression whose operators have at least this precedence.
    pub fn operand(&mut self, precedence: u8) -> Checked<Node<'a>> {
        let left = self.term()?;
        self.operators(left, precedence)
    }

    fn operators(&mut self, mut left: Node<'a>, least: u8) -> Checked<Node<'a>> {
        while let Some((_, precedence, name)) = OPERATORS
            .into_iter()
            .find(|(symbol, precedence, _)| *precedence >= least && self.at(symbol))
        {
            self.take()?;
            let right = self.operand(precedence + 1)?;
            left = self.operation(name, &[left, right])?;
        }
        Ok(left)
    }

    fn operation(&self, name: &'static str, operands: &[Node<'a>]) -> Checked<Node<'a>> {
        let callee = built_in::find(name, self.language)
            .map_or(Kind::Name(name), |found| Kind::Function(Function::BuiltIn(name, found.1)));
        let callee = Node::leaf(callee, operands.first().map_or(0, |first| first.line));
        self.node(Kind::Call, &[&[callee], operands].concat())
    }

    pub fn term(&mut self) -> Checked<Node<'a>> {
        self.nested(|parser| {
            let head = parser.primary()?;
            parser.suffixes(head)
        })
    }

    fn primary(&mut self) -> Checked<Node<'a>> {
        let token = self.peek();
        let kind = match (token.class, token.text) {
            (Class::String, text) => Kind::String(text),
            (Class::Word, "null") => Kind::Null,
            (Class::Word, word @ ("true" | "false")) => Kind::Bool(word == "true"),
            (Class::Word, name) if name == "contains" || !self.is_keyword(name) => Kind::Name(name),
            (Class::Number, _) | (Class::Symbol, "-" | ".") => return self.number(),
            (Class::Symbol, "$") => return self.template_string(),
            (Class::Symbol, "[") => return self.collection(Kind::Array, "]"),
            (Class::Symbol, "{") => return self.collection(Kind::Set, "}"),
            (Class::Symbol, "(") => {
                self.take()?;
                let inner = self.expression()?;
                return self.expect(")").map(|()| inner);
            }
            _ => return self.unexpected("a term"),
        };
        self.take()?;
        Ok(Node::leaf(kind, token.line))
    }

    /// Each expression is put into a comprehension, so that it may be undefined.
    fn template_string(&mut self) -> Checked<Node<'a>> {
        let line = self.take()?.line;
        let mut parts = vec![Node::leaf(Kind::String(self.take()?.text), line)];
        while self.eat("{")? {
            let value = self.expression()?;
            self.expect("}")?;
            let body = self.node(Kind::Body, &[Node::leaf(Kind::Bool(true), line)])?;
            parts.push(self.node(Kind::Comprehension, &[self.node(Kind::Array, &[value])?, body])?);
            parts.push(Node::leaf(Kind::String(self.take()?.text), line));
        }
        self.expect("$")?;
        self.operation("internal.template_string", &[self.node(Kind::Array, &parts)?])
    }

    fn number(&mut self) -> Checked<Node<'a>> {
        let sign = if self.eat("-")? { "-" } else { "" };
        let is_fraction = self.eat(".")?;
        let token = self.peek();
        let is_malformed =
            if is_fraction { token.text.contains('.') } else { token.text.starts_with("00") };
        if token.class != Class::Number || is_malformed {
            return self.unexpected("a number");
        }
        let written = [sign, if is_fraction { "0." } else { "" }, self.take()?.text].concat();
        Ok(Node::leaf(Kind::Number(self.arena.alloc_str(&written)), token.line))
    }

    /// Keys and arguments follow their term without a space.
    pub fn suffixes(&mut self, head: Node<'a>) -> Checked<Node<'a>> {
        let mut parts = vec![head];
        while self.peek().gap == Gap::None && [".", "[", "("].iter().any(|open| self.at(open)) {
            if matches!(head.kind, Kind::Null | Kind::Bool(_) | Kind::Number(_) | Kind::String(_)) {
                return mistake(head.line, "parse", "illegal ref (head cannot be a scalar)");
            }
            match self.take()?.text {
                "." if self.peek().gap != Gap::None => return self.unexpected("no space"),
                "." if self.language != Language::Opa060 && self.peek().class == Class::Word => {
                    parts.push(Node::leaf(Kind::String(self.take()?.text), head.line));
                }
                "." => parts.push(Node::leaf(Kind::String(self.name()?), head.line)),
                "[" => {
                    parts.push(self.expression()?);
                    self.expect("]")?;
                }
                _ => {
                    let callee = self.reference(&parts)?;
                    let call = self.items(vec![callee], false, ")")?;
                    parts = vec![match (callee.kind, call.len()) {
                        (Kind::Name("set"), 1) => self.node(Kind::Set, &[])?,
                        _ => self.node(Kind::Call, &call)?,
                    }];
                }
            }
        }
        self.reference(&parts)
    }

    fn reference(&self, parts: &[Node<'a>]) -> Checked<Node<'a>> {
        if let [only] = parts { Ok(*only) } else { self.node(Kind::Reference, parts) }
    }

    /// The rest of a list, from the start of an item, and its closing symbol.
    fn items(&mut self, mut all: Vec<Node<'a>>, pairs: bool, end: &str) -> Checked<Vec<Node<'a>>> {
        while !self.at(end) {
            all.push(self.operand(0)?);
            if pairs {
                self.expect(":")?;
                all.push(self.operand(0)?);
            }
            if !self.eat(",")? {
                break;
            }
        }
        self.expect(end).map(|()| all)
    }

    fn collection(&mut self, mut kind: Kind<'a>, end: &str) -> Checked<Node<'a>> {
        self.take()?;
        if self.eat(end)? {
            return self.node(if kind == Kind::Set { Kind::Object } else { kind }, &[]);
        }
        // A comma in front says that a `|` is a union.
        let is_literal = self.eat(",")?;
        let mut first = Vec::new();
        loop {
            let term = self.term()?;
            if !is_literal && let Some(body) = self.comprehension_body(end)? {
                first.push(term);
                return self.node(Kind::Comprehension, &[self.node(kind, &first)?, body]);
            }
            first.push(self.operators(term, 0)?);
            if kind != Kind::Set || !self.eat(":")? {
                break;
            }
            kind = Kind::Object;
        }
        let all = if self.eat(",")? {
            self.items(first, kind == Kind::Object, end)?
        } else {
            self.expect(end).map(|()| first)?
        };
        self.node(kind, &all)
    }

    /// In `[a | b, c]`, the comma shows that the bar was a union.
    fn comprehension_body(&mut self, end: &str) -> Checked<Option<Node<'a>>> {
        let start = self.position;
        if !self.eat("|")? {
            return Ok(None);
        }
        let statements = self.statements(end)?;
        if self.at(",") {
            self.position = start;
            return Ok(None);
        }
        self.expect(end)?;
        self.node(Kind::Body, &statements).map(Some)
    }
}
