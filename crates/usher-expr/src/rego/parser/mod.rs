//! Parses both versions of Rego. In the first, some keywords must be imported.
//!
//! Where the grammar is ambiguous the parser tries one reading and goes back. Every token taken is
//! charged, so the budget ends a module that is built to make it go back without end.

mod heads;
mod statements;
mod terms;

use usher_core::budget::{Budget, Halt};
use usher_core::json::Arena;
use usher_core::text::shorten;

use super::lexer::{Class, KEYWORDS, Token};
use super::tree::{Kind, Module, Node};
use super::{Checked, Language, Stop, mistake};

const MAX_DEPTH: u32 = 250;
const TOO_DEEP: Halt = Halt::Limit("250 levels in a Rego module");
const STEPS_PER_TOKEN: usize = 40;
const EXCLUSIVE: &str = "the `rego.v1` import implies `future.keywords`";
const FUTURE_KEYWORDS: [&str; 4] = ["contains", "every", "if", "in"];

struct Parser<'a, 'b> {
    arena: &'a Arena,
    budget: &'b Budget<'b>,
    language: Language,
    tokens: Vec<Token<'a>>,
    position: usize,
    depth: u32,
    /// The future keywords that have been imported so far.
    keywords: Vec<&'static str>,
    module: Module<'a>,
}

pub fn parse<'a>(
    arena: &'a Arena,
    tokens: Vec<Token<'a>>,
    language: Language,
    budget: &Budget<'_>,
) -> Checked<Module<'a>> {
    let strict = language == Language::V1;
    let keywords = if strict { FUTURE_KEYWORDS.to_vec() } else { Vec::new() };
    let module = Module { strict, ..Module::default() };
    let mut parser =
        Parser { arena, budget, language, tokens, position: 0, depth: 0, keywords, module };
    parser.expect("package")?;
    parser.module.package = parser.path()?;
    while parser.peek().class != Class::End {
        if parser.eat("import")? { parser.import()? } else { parser.rule()? }
    }
    Ok(parser.module)
}

impl<'a> Parser<'a, '_> {
    fn peek(&self) -> Token<'a> {
        self.tokens.get(self.position).or(self.tokens.last()).copied().unwrap_or_default()
    }

    fn take(&mut self) -> Checked<Token<'a>> {
        let token = self.peek();
        self.budget.charge(STEPS_PER_TOKEN + token.text.len())?;
        self.position += 1;
        Ok(token)
    }

    fn is_keyword(&self, word: &str) -> bool {
        KEYWORDS.contains(&word) || self.keywords.contains(&word)
    }

    /// Whether a symbol, or a keyword that is in force, comes next.
    fn at(&self, text: &str) -> bool {
        let token = self.peek();
        token.text == text
            && (token.class == Class::Symbol || token.class == Class::Word && self.is_keyword(text))
    }

    fn eat(&mut self, text: &str) -> Checked<bool> {
        Ok(self.at(text) && self.take().map(|_| true)?)
    }

    fn expect(&mut self, text: &str) -> Checked {
        if self.eat(text)? { Ok(()) } else { self.unexpected(text) }
    }

    fn unexpected<T>(&self, expected: &str) -> Checked<T> {
        let Token { class, text, line, .. } = self.peek();
        let found = match class {
            Class::End => "end of module".to_owned(),
            _ => format!("{:?}", shorten(text, 40)),
        };
        let hint = if FUTURE_KEYWORDS.contains(&text) && !self.is_keyword(text) {
            format!(" (hint: import future.keywords.{text})")
        } else {
            String::new()
        };
        mistake(line, "parse", format!("unexpected {found}, expected {expected}{hint}"))
    }

    fn name(&mut self) -> Checked<&'a str> {
        match self.peek() {
            Token { class: Class::Word, text, .. } if !self.is_keyword(text) => {
                Ok(self.take()?.text)
            }
            _ => self.unexpected("a name"),
        }
    }

    /// Tries `read`, and goes back unless it gives something.
    fn attempt<T>(
        &mut self,
        read: impl FnOnce(&mut Self) -> Checked<Option<T>>,
    ) -> Checked<Option<T>> {
        let start = self.position;
        match read(self) {
            Ok(None) | Err(Stop::Mistake(_)) => {
                self.position = start;
                Ok(None)
            }
            other => other,
        }
    }

    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        if self.depth == MAX_DEPTH {
            return Err(TOO_DEEP.into());
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn node(&self, kind: Kind<'a>, children: &[Node<'a>]) -> Checked<Node<'a>> {
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        if height > MAX_DEPTH {
            return Err(TOO_DEEP.into());
        }
        let line = children.first().map_or(self.peek().line, |first| first.line);
        Ok(Node { kind, line, height, children: self.arena.alloc_slice_copy(children) })
    }

    fn path(&mut self) -> Checked<Vec<&'a str>> {
        let term = self.term()?;
        term.words().map_or_else(|| mistake(term.line, "parse", "expected a path of strings"), Ok)
    }

    fn import(&mut self) -> Checked {
        let line = self.peek().line;
        // `future.keywords.in` must be readable after `in` has become a keyword.
        let keywords = std::mem::take(&mut self.keywords);
        let path = self.path()?;
        self.keywords = keywords;
        let alias = if self.eat("as")? { Some(self.name()?) } else { None };
        let imported: &[&str] = match (path.as_slice(), alias) {
            (["data" | "input", ..], _) => {
                let alias = alias.or(path.last().copied()).unwrap_or_default();
                if self.module.strict && self.module.imports.iter().any(|known| known.0 == alias) {
                    return mistake(line, "compile", format!("import must not shadow {alias}"));
                }
                self.budget.charge(self.module.imports.len())?;
                self.module.imports.push((alias, path));
                return Ok(());
            }
            (["rego", "v1"], None) if self.module.strict || self.keywords.is_empty() => {
                self.module.strict = true;
                &FUTURE_KEYWORDS
            }
            (["rego", "v1"], None) => return mistake(line, "parse", EXCLUSIVE),
            (["future", ..], _) if self.module.strict && self.language != Language::V1 => {
                return mistake(line, "parse", EXCLUSIVE);
            }
            (["future", "keywords"], None) => &FUTURE_KEYWORDS,
            (["future", "keywords", "every"], None) => &["every", "in"],
            (["future", "keywords", word], None) if FUTURE_KEYWORDS.contains(word) => &[*word],
            _ => return mistake(line, "parse", format!("invalid import {}", path.join("."))),
        };
        let in_force = |word: &&str| imported.contains(word) || self.keywords.contains(word);
        self.keywords = FUTURE_KEYWORDS.into_iter().filter(in_force).collect();
        Ok(())
    }
}
