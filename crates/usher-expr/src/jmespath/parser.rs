//! Parses by precedence. It accepts what upstream accepts, which includes arguments and map
//! entries without commas between them, and bounds the height of the tree.

use std::borrow::Cow;
use std::cell::Cell;
use std::mem;

use usher_core::json::{Arena, Json, OwnedJson};

use super::SyntaxError;
use super::functions::Call;
use super::lexer::{Kind, Token, tokenize};
use super::tree::{Comparison, Items, Node, Projection, Step};
use crate::encoding::parse_json;

const MAX_HEIGHT: usize = 128;
const PATTERN_STEPS: usize = 1_000_000;

type Parsed<T = Node> = Result<T, SyntaxError>;

pub fn parse(text: &str) -> Parsed {
    let mut tokens = tokenize(text)?;
    tokens.reverse();
    let mut parser = Parser { tokens, depth: 0, height: 0, patterns: Cell::new(PATTERN_STEPS) };
    let node = parser.expression(0)?;
    match parser.peek(0) {
        Kind::Eof => Ok(node),
        kind => fail(format_args!("Unexpected token at the end of the expression: {kind}")),
    }
}

fn fail<T>(message: impl std::fmt::Display) -> Parsed<T> {
    Err(SyntaxError::new(message))
}

/// How tightly a token holds what stands to its left.
fn power(kind: Kind) -> u8 {
    match kind {
        Kind::Pipe => 1,
        Kind::Or => 2,
        Kind::And => 3,
        Kind::Eq | Kind::Ne | Kind::Lt | Kind::Lte | Kind::Gt | Kind::Gte => 5,
        Kind::Flatten => 9,
        Kind::Star => 20,
        Kind::Filter => 21,
        Kind::Dot => 40,
        Kind::Not => 45,
        Kind::Lbrace => 50,
        Kind::Lbracket => 55,
        Kind::Lparen => 60,
        _ => 0,
    }
}

struct Parser<'t> {
    /// The next token is the last.
    tokens: Vec<Token<'t>>,
    /// How many expressions are open.
    depth: usize,
    /// The height of what the innermost of them has read.
    height: usize,
    /// An expression may be compiled during a request, so the work on its regular expressions is
    /// bounded. Those past the bound are compiled when they run, on the request's budget.
    patterns: Cell<usize>,
}

impl<'t> Parser<'t> {
    fn peek(&self, ahead: usize) -> Kind {
        self.tokens.iter().rev().nth(ahead).map_or(Kind::Eof, |(kind, _)| *kind)
    }

    fn next(&mut self) -> Token<'t> {
        self.tokens.pop().unwrap_or((Kind::Eof, Cow::Borrowed("")))
    }

    fn take(&mut self, kind: Kind) -> bool {
        self.tokens.pop_if(|(next, _)| *next == kind).is_some()
    }

    fn expect(&mut self, kind: Kind) -> Parsed<()> {
        if self.take(kind) {
            Ok(())
        } else {
            fail(format_args!("Expected {kind}, received: {}", self.peek(0)))
        }
    }

    fn check_height(&self) -> Parsed<()> {
        if self.depth.max(self.height) > MAX_HEIGHT {
            fail(format_args!("nesting is past the limit of {MAX_HEIGHT} levels"))
        } else {
            Ok(())
        }
    }

    fn expression(&mut self, floor: u8) -> Parsed {
        let outer = mem::take(&mut self.height);
        self.depth += 1;
        self.check_height()?;
        let mut node = self.prefix()?;
        self.height += 1;
        while power(self.peek(0)) > floor {
            let extends = matches!((&node, self.peek(0)), (Node::Or(_), Kind::Or));
            node = self.infix(node)?;
            self.height += usize::from(!extends && !matches!(node, Node::Path(_)));
            self.check_height()?;
        }
        self.depth -= 1;
        self.height = self.height.max(outer);
        Ok(node)
    }

    fn prefix(&mut self) -> Parsed {
        let (kind, text) = self.next();
        Ok(match kind {
            Kind::QuotedIdentifier if self.peek(0) == Kind::Lparen => {
                return fail("Can't have quoted identifier as function Name.");
            }
            Kind::UnquotedIdentifier | Kind::QuotedIdentifier => {
                Node::Path(vec![Step::Key(text.into())])
            }
            Kind::StringLiteral => Node::Text(text.into()),
            Kind::JsonLiteral => literal(&text)?,
            Kind::Current => Node::CURRENT,
            Kind::Star => self.project(Node::CURRENT, Items::Values, Kind::Star)?,
            Kind::Flatten => self.project(Node::CURRENT, Items::Flattened, kind)?,
            Kind::Filter => self.filter(Node::CURRENT)?,
            Kind::Lbrace => self.map()?,
            Kind::Lbracket => match (self.peek(0), self.peek(1)) {
                (Kind::Number | Kind::Colon, _) | (Kind::Star, Kind::Rbracket) => {
                    self.bracket(Node::CURRENT)?
                }
                _ => self.list()?,
            },
            Kind::Expref => Node::Reference(Box::new(self.expression(0)?)),
            Kind::Not => Node::Not(Box::new(self.expression(power(kind))?)),
            Kind::Lparen => {
                let inner = self.expression(0)?;
                self.expect(Kind::Rparen)?;
                inner
            }
            Kind::Eof => return fail("Incomplete expression"),
            _ => return fail(format_args!("Invalid token: {kind}")),
        })
    }

    fn infix(&mut self, left: Node) -> Parsed {
        let (kind, _) = self.next();
        let join: fn(Box<[Node; 2]>) -> Node = match kind {
            Kind::Dot if self.take(Kind::Star) => return self.project(left, Items::Values, kind),
            Kind::Dot => return Ok(left.then(self.after_dot(power(kind))?)),
            Kind::Flatten => return self.project(left, Items::Flattened, kind),
            Kind::Filter => return self.filter(left),
            Kind::Lbracket => return self.bracket(left),
            Kind::Lparen => return self.call(&left),
            Kind::Or => {
                let mut choices = if let Node::Or(choices) = left { choices } else { vec![left] };
                choices.push(self.expression(power(kind))?);
                return Ok(Node::Or(choices));
            }
            Kind::Pipe => Node::Pipe,
            Kind::And => Node::And,
            Kind::Eq => |pair| Node::Compare(Comparison::Equal, pair),
            Kind::Ne => |pair| Node::Compare(Comparison::NotEqual, pair),
            Kind::Lt => |pair| Node::Compare(Comparison::Less, pair),
            Kind::Lte => |pair| Node::Compare(Comparison::LessOrEqual, pair),
            Kind::Gt => |pair| Node::Compare(Comparison::Greater, pair),
            Kind::Gte => |pair| Node::Compare(Comparison::GreaterOrEqual, pair),
            _ => return fail(format_args!("Unexpected token: {kind}")),
        };
        Ok(join(Box::new([left, self.expression(power(kind))?])))
    }

    fn after_dot(&mut self, floor: u8) -> Parsed {
        match self.peek(0) {
            Kind::UnquotedIdentifier | Kind::QuotedIdentifier | Kind::Star => {
                self.expression(floor)
            }
            _ if self.take(Kind::Lbracket) => self.list(),
            _ if self.take(Kind::Lbrace) => self.map(),
            _ => fail("Expected identifier, lbracket, or lbrace"),
        }
    }

    /// Reads what is to run on each item: all that binds more tightly than `opener`.
    fn project(&mut self, source: Node, items: Items, opener: Kind) -> Parsed {
        let each = match self.peek(0) {
            next if power(next) <= power(Kind::Flatten) => Node::CURRENT,
            Kind::Lbracket | Kind::Filter => self.expression(power(opener))?,
            _ if self.take(Kind::Dot) => self.after_dot(power(opener))?,
            _ => return fail("Error"),
        };
        Ok(Node::Project(Box::new(Projection { source, items, each })))
    }

    fn filter(&mut self, source: Node) -> Parsed {
        let condition = self.expression(0)?;
        self.expect(Kind::Rbracket)?;
        self.project(source, Items::Matching(condition), Kind::Filter)
    }

    /// An index, a slice or `[*]`.
    fn bracket(&mut self, source: Node) -> Parsed {
        let items = match (self.peek(0), self.peek(1)) {
            (Kind::Colon, _) | (Kind::Number, Kind::Colon) => Items::Slice(self.bounds()?),
            (Kind::Number, _) => {
                let index = self.number()?;
                self.expect(Kind::Rbracket)?;
                return Ok(source.then(Node::Path(vec![Step::Index(index)])));
            }
            _ => self.expect(Kind::Star).map(|()| Items::All)?,
        };
        self.expect(Kind::Rbracket)?;
        self.project(source, items, Kind::Star)
    }

    fn bounds(&mut self) -> Parsed<[Option<i64>; 3]> {
        let mut bounds = [None; 3];
        for bound in &mut bounds {
            while self.peek(0) == Kind::Number {
                *bound = Some(self.number()?);
            }
            match self.peek(0) {
                Kind::Rbracket => break,
                _ if self.take(Kind::Colon) => {}
                kind => return fail(format_args!("Expected tColon or tNumber, received: {kind}")),
            }
        }
        Ok(bounds)
    }

    fn number(&mut self) -> Parsed<i64> {
        let (_, text) = self.next();
        let reason = if text == "-" { "invalid syntax" } else { "value out of range" };
        text.parse().map_err(|_| SyntaxError(format!("strconv.Atoi: parsing {text:?}: {reason}")))
    }

    fn list(&mut self) -> Parsed {
        let mut values = vec![self.expression(0)?];
        while !self.take(Kind::Rbracket) {
            self.expect(Kind::Comma)?;
            values.push(self.expression(0)?);
        }
        Ok(Node::select(None, values))
    }

    fn map(&mut self) -> Parsed {
        let mut keys = Vec::new();
        let mut values = Vec::new();
        loop {
            let (Kind::UnquotedIdentifier | Kind::QuotedIdentifier, key) = self.next() else {
                return fail("Expected tQuotedIdentifier or tUnquotedIdentifier");
            };
            self.expect(Kind::Colon)?;
            keys.push(key.into());
            values.push(self.expression(0)?);
            if !self.take(Kind::Comma) && self.take(Kind::Rbrace) {
                return Ok(Node::select(Some(keys), values));
            }
        }
    }

    fn call(&mut self, callee: &Node) -> Parsed {
        let mut arguments = Vec::new();
        while !self.take(Kind::Rparen) {
            arguments.push(self.expression(0)?);
            self.take(Kind::Comma);
        }
        if let Node::Path(steps) = callee
            && let [Step::Key(name)] = steps.as_slice()
        {
            return Ok(Node::Call(Box::new(Call::new(name, arguments, &self.patterns))));
        }
        fail("Expected a function name before tLparen")
    }
}

fn literal(text: &str) -> Parsed {
    let arena = Arena::new();
    Ok(match parse_json(&arena, text).map_err(SyntaxError)? {
        Json::Null => Node::Constant(Json::Null),
        Json::Bool(value) => Node::Constant(Json::Bool(value)),
        Json::Int(value) => Node::Constant(Json::Int(value)),
        Json::Float(value) => Node::Constant(Json::Float(value)),
        Json::Array([]) => Node::Constant(Json::Array(&[])),
        Json::Object([]) => Node::Constant(Json::Object(&[])),
        Json::String(text) => Node::Text(text.into()),
        value => Node::Literal(Box::new(OwnedJson::new(value)), text.len() * 4),
    })
}
