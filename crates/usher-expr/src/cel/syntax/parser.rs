//! A recursive-descent parser. It bounds both its own recursion and the height of what it builds.

use super::lexer::{Token, tokens};
use super::{Entry, Expr, Issue, Kind, Literal};

/// The limits of cel-go.
const MAX_DEPTH: usize = 250;
const MAX_CHARACTERS: usize = 100_000;

const RESERVED: [&str; 17] = [
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];

/// From the loosest to the tightest, each symbol with the name of its function.
const LEVELS: [&[(&str, &str)]; 5] = [
    &[("||", "_||_")],
    &[("&&", "_&&_")],
    &[
        ("==", "_==_"),
        ("!=", "_!=_"),
        ("<", "_<_"),
        ("<=", "_<=_"),
        (">", "_>_"),
        (">=", "_>=_"),
        ("in", "@in"),
    ],
    &[("+", "_+_"), ("-", "_-_")],
    &[("*", "_*_"), ("/", "_/_"), ("%", "_%_")],
];

type Parsed<'s> = Result<Expr<'s>, Issue>;

pub fn parse(source: &str) -> Parsed<'_> {
    let size = source.chars().count();
    if size > MAX_CHARACTERS {
        return Err(Issue {
            at: 0,
            message: format!(
                "expression code point size exceeds limit: size: {size}, limit {MAX_CHARACTERS}"
            ),
        });
    }
    let mut parser = Parser { source, tokens: tokens(source)?, next: 0, depth: 0 };
    let expr = parser.expr()?;
    if *parser.peek(0) == Token::End { Ok(expr) } else { Err(parser.unexpected("<EOF>")) }
}

struct Parser<'s> {
    source: &'s str,
    tokens: Vec<(Token<'s>, usize, usize)>,
    next: usize,
    depth: usize,
}

fn too_deep(at: usize) -> Issue {
    Issue { at, message: format!("expression recursion limit exceeded: {MAX_DEPTH}") }
}

fn node(at: usize, kind: Kind<'_>) -> Parsed<'_> {
    let below = match &kind {
        Kind::Literal(_) | Kind::Name(_) => None,
        Kind::Select { operand, .. } => Some(operand.height),
        Kind::Call { target, arguments, .. } => {
            target.as_deref().into_iter().chain(arguments).map(|expr| expr.height).max()
        }
        Kind::List(items) => items.iter().map(|item| item.value.height).max(),
        Kind::Map(entries) => {
            entries.iter().map(|entry| entry.key.height.max(entry.value.height)).max()
        }
        Kind::Struct { fields, .. } => fields.iter().map(|field| field.value.height).max(),
    };
    let height = 1 + below.unwrap_or(0);
    if height > MAX_DEPTH { Err(too_deep(at)) } else { Ok(Expr { at, text: "", kind, height }) }
}

fn operator<'s>(at: usize, name: &'s str, arguments: Vec<Expr<'s>>) -> Parsed<'s> {
    node(at, Kind::Call { target: None, name, arguments })
}

impl<'s> Parser<'s> {
    fn peek(&self, ahead: usize) -> &Token<'s> {
        self.tokens.get(self.next + ahead).map_or(&Token::End, |(token, _, _)| token)
    }

    fn at(&self) -> usize {
        self.tokens.get(self.next).map_or(self.source.len(), |(_, at, _)| *at)
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let found = matches!(self.peek(0), Token::Symbol(next) if *next == symbol);
        self.next += usize::from(found);
        found
    }

    fn expect(&mut self, symbol: &str) -> Result<(), Issue> {
        if self.eat(symbol) { Ok(()) } else { Err(self.unexpected(&format!("'{symbol}'"))) }
    }

    fn unexpected(&self, expected: &str) -> Issue {
        let written =
            self.tokens.get(self.next).and_then(|(_, from, to)| self.source.get(*from..*to));
        let found = written.filter(|written| !written.is_empty()).unwrap_or("<EOF>");
        Issue {
            at: self.at(),
            message: format!("Syntax error: mismatched input '{found}' expecting {expected}"),
        }
    }

    /// `expr` with its text, which runs from `start` to the last token that was read.
    fn written(&self, start: usize, mut expr: Expr<'s>) -> Expr<'s> {
        let last = self.next.checked_sub(1).and_then(|last| self.tokens.get(last));
        if let (Some((_, _, end)), "") = (last, expr.text) {
            expr.text = self.source.get(start..*end).unwrap_or_default();
        }
        expr
    }

    fn expr(&mut self) -> Parsed<'s> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(too_deep(self.at()));
        }
        let start = self.at();
        let mut expr = self.binary(0)?;
        let at = self.at();
        if self.eat("?") {
            let chosen = self.binary(0)?;
            self.expect(":")?;
            expr = operator(at, "_?_:_", vec![expr, chosen, self.expr()?])?;
        }
        self.depth -= 1;
        Ok(self.written(start, expr))
    }

    fn binary(&mut self, level: usize) -> Parsed<'s> {
        let Some(symbols) = LEVELS.get(level) else { return self.unary() };
        let start = self.at();
        let mut operands = vec![self.binary(level + 1)?];
        let mut first = None;
        loop {
            let at = self.at();
            let Some((_, name)) = symbols.iter().find(|(symbol, _)| self.eat(symbol)) else {
                break;
            };
            operands.push(self.binary(level + 1)?);
            // A long chain of `&&` or `||` is one node, and so no deeper than a short one.
            match symbols.len() {
                1 => first = first.or(Some((at, *name))),
                _ => operands = vec![self.written(start, operator(at, name, operands)?)],
            }
        }
        match first {
            Some((at, name)) => Ok(self.written(start, operator(at, name, operands)?)),
            None => operands.pop().ok_or_else(|| self.unexpected("an expression")),
        }
    }

    fn unary(&mut self) -> Parsed<'s> {
        let at = self.at();
        let signed = matches!(self.peek(1), Token::Int(_) | Token::Literal(Literal::Double(_)));
        let (symbol, name) = match self.peek(0) {
            Token::Symbol("!") => ("!", "!_"),
            Token::Symbol("-") if !signed => ("-", "-_"),
            _ => return self.member(),
        };
        let mut odd = false;
        while self.eat(symbol) {
            odd = !odd;
        }
        let operand = self.member()?;
        Ok(if odd { self.written(at, operator(at, name, vec![operand])?) } else { operand })
    }

    fn field(&mut self) -> Result<&'s str, Issue> {
        let (Token::Name(name) | Token::Quoted(name)) = *self.peek(0) else {
            return Err(self.unexpected("IDENTIFIER"));
        };
        self.next += 1;
        Ok(name)
    }

    fn member(&mut self) -> Parsed<'s> {
        let start = self.at();
        let mut expr = self.primary()?;
        loop {
            expr = self.written(start, expr);
            let at = self.at();
            expr = if self.eat(".") {
                let optional = self.eat("?");
                let field = self.field()?;
                let open = self.at();
                if !optional && self.eat("(") {
                    node(
                        open,
                        Kind::Call {
                            target: Some(Box::new(expr)),
                            name: field,
                            arguments: self.arguments()?,
                        },
                    )?
                } else {
                    node(at, Kind::Select { operand: Box::new(expr), field, optional })?
                }
            } else if self.eat("[") {
                let name = if self.eat("?") { "_[?_]" } else { "_[_]" };
                let index = self.expr()?;
                self.expect("]")?;
                operator(at, name, vec![expr, index])?
            } else if let Some(name) =
                (*self.peek(0) == Token::Symbol("{")).then(|| expr.qualified_name()).flatten()
            {
                self.next += 1;
                node(
                    at,
                    Kind::Struct {
                        name,
                        fields: self.entries("}", |parser| parser.keyed(Self::field))?,
                    },
                )?
            } else {
                return Ok(expr);
            };
        }
    }

    fn primary(&mut self) -> Parsed<'s> {
        let at = self.at();
        let negative = self.eat("-");
        let token = self.peek(0).clone();
        let starts = matches!(
            token,
            Token::Literal(_)
                | Token::Int(_)
                | Token::Name(_)
                | Token::Symbol("(" | "[" | "{" | ".")
        );
        if !starts
            || negative && !matches!(token, Token::Int(_) | Token::Literal(Literal::Double(_)))
        {
            return Err(self.unexpected("an expression"));
        }
        self.next += 1;
        let kind = match token {
            Token::Int(digits) => {
                let value =
                    i64::try_from(if negative { -i128::from(digits) } else { digits.into() });
                Kind::Literal(Literal::Int(
                    value.map_err(|_| Issue { at, message: "invalid int literal".to_owned() })?,
                ))
            }
            Token::Literal(Literal::Double(value)) if negative => {
                Kind::Literal(Literal::Double(-value))
            }
            Token::Literal(literal) => Kind::Literal(literal),
            Token::Symbol("(") => {
                let inner = self.expr()?;
                return self.expect(")").map(|()| inner);
            }
            Token::Symbol("[") => Kind::List(self.entries("]", |_| Ok(()))?),
            Token::Symbol("{") => Kind::Map(self.entries("}", |parser| parser.keyed(Self::expr))?),
            Token::Name(name) => return self.name(at, name),
            _ => {
                let start = self.at();
                let name = self.field()?;
                return self.name(
                    at,
                    self.source
                        .get(at..start + name.len())
                        .filter(|_| start == at + 1)
                        .unwrap_or(name),
                );
            }
        };
        node(at, kind)
    }

    fn name(&mut self, at: usize, name: &'s str) -> Parsed<'s> {
        if RESERVED.contains(&name) {
            return Err(Issue { at, message: format!("reserved identifier: {name}") });
        }
        let open = self.at();
        if self.eat("(") {
            operator(open, name, self.arguments()?)
        } else {
            node(at, Kind::Name(name))
        }
    }

    fn arguments(&mut self) -> Result<Vec<Expr<'s>>, Issue> {
        let mut arguments = Vec::new();
        while !self.eat(")") {
            if !arguments.is_empty() && !self.eat(",") {
                return Err(self.unexpected("')'"));
            }
            arguments.push(self.expr()?);
        }
        Ok(arguments)
    }

    fn keyed<K>(&mut self, key: fn(&mut Self) -> Result<K, Issue>) -> Result<K, Issue> {
        let key = key(self)?;
        self.expect(":").map(|()| key)
    }

    /// Up to and past `close`. A comma may follow the last.
    fn entries<K>(
        &mut self,
        close: &str,
        key: fn(&mut Self) -> Result<K, Issue>,
    ) -> Result<Vec<Entry<'s, K>>, Issue> {
        let mut entries = Vec::new();
        while !self.eat(close) {
            if entries.is_empty() && self.eat(",") {
                return self.expect(close).map(|()| entries);
            }
            let optional = self.eat("?");
            entries.push(Entry { key: key(self)?, value: self.expr()?, optional });
            if !self.eat(",") {
                return self.expect(close).map(|()| entries);
            }
        }
        Ok(entries)
    }
}
