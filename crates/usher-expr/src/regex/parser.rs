//! The structure of a pattern: groups, flags, alternation and repetition.
//!
//! One pass from left to right reports the first problem, as Go does. Open groups are kept on the
//! heap, so no pattern can exhaust the stack.

use std::collections::BTreeSet;
use std::mem;

use regex_syntax::hir::{Class, ClassUnicode, Dot, Hir, Look};

use super::class::{self, Case};
use super::cursor::Cursor;
use super::error::{Error, Problem};
use super::node::{MAX_COPIES, Node};

/// Parses a pattern in Go's syntax.
///
/// The tree matches only UTF-8, and is shallow enough to recurse over. Where groups share a name,
/// which Go allows and `regex_automata` does not, the first keeps it. A group under `{0}` is
/// dropped from the tree, but the others keep their numbers.
pub(crate) fn parse(pattern: &str) -> Result<Hir, Error> {
    let mut parser = Parser {
        cursor: Cursor::new(pattern),
        group: Group::default(),
        enclosing: Vec::new(),
        captures: 0,
        names: BTreeSet::new(),
        last_repeat: None,
    };
    while !parser.cursor.rest().is_empty() {
        parser.token()?;
    }
    let root = mem::take(&mut parser.group).finish();
    let root = parser.limit(root)?;
    if !parser.enclosing.is_empty() {
        return Err(parser.cursor.blame_all(Problem::UnclosedGroup));
    }
    Ok(root.into_hir())
}

#[derive(Clone, Copy, Default)]
struct Flags {
    case: Case,
    multi_line: bool,
    dot_matches_newline: bool,
    ungreedy: bool,
}

/// What has been read of one group, or of the pattern outside all groups.
#[derive(Default)]
struct Group {
    flags: Flags,
    capture: Option<(u32, Option<Box<str>>)>,
    /// The alternatives before the last `|`.
    branches: Vec<Node>,
    /// The current alternative, up to `text`.
    items: Vec<Node>,
    /// Literal characters that follow `items`, held back to make one node.
    text: String,
}

impl Group {
    fn push(&mut self, node: Node) {
        self.flush_text();
        self.items.push(node);
    }

    /// Takes the operand of a repetition operator.
    fn pop(&mut self) -> Option<Node> {
        self.text.pop().map(|last| Node::text(last.into())).or_else(|| self.items.pop())
    }

    fn flush_text(&mut self) {
        if !self.text.is_empty() {
            self.items.push(Node::text(mem::take(&mut self.text)));
        }
    }

    fn end_branch(&mut self) {
        self.flush_text();
        self.branches.push(Node::concat(mem::take(&mut self.items)));
    }

    fn finish(mut self) -> Node {
        self.end_branch();
        let body = Node::alternation(self.branches);
        match self.capture {
            Some((index, name)) => body.capture(index, name),
            None => body,
        }
    }
}

struct Parser<'p> {
    cursor: Cursor<'p>,
    group: Group,
    enclosing: Vec<Group>,
    captures: u32,
    names: BTreeSet<&'p str>,
    /// Where the previous token began, if it was a repetition operator.
    last_repeat: Option<&'p str>,
}

impl<'p> Parser<'p> {
    fn token(&mut self) -> Result<(), Error> {
        let start = self.cursor.rest();
        let last_repeat = self.last_repeat.take();
        let flags = self.group.flags;
        if let Some(class) = class::escaped(&mut self.cursor, flags.case)? {
            self.class(class);
            return Ok(());
        }
        match self.cursor.next() {
            Some('(') => self.open(start)?,
            Some(')') => self.close()?,
            Some('|') => self.group.end_branch(),
            Some('*') => self.repeat(0, None, start, last_repeat)?,
            Some('+') => self.repeat(1, None, start, last_repeat)?,
            Some('?') => self.repeat(0, Some(1), start, last_repeat)?,
            Some('{') => match self.cursor.counts() {
                Some((min, max)) => self.repeat(min, max, start, last_repeat)?,
                None => self.literal('{'.into()),
            },
            Some('^') if flags.multi_line => self.leaf(Hir::look(Look::StartLF)),
            Some('^') => self.leaf(Hir::look(Look::Start)),
            Some('$') if flags.multi_line => self.leaf(Hir::look(Look::EndLF)),
            Some('$') => self.leaf(Hir::look(Look::End)),
            Some('.') if flags.dot_matches_newline => self.leaf(Hir::dot(Dot::AnyChar)),
            Some('.') => self.leaf(Hir::dot(Dot::AnyCharExceptLF)),
            Some('[') => {
                let class = class::bracketed(&mut self.cursor, start, flags.case)?;
                self.class(class);
            }
            Some('\\') => self.backslash(start)?,
            Some(c) => self.literal(c.into()),
            None => {}
        }
        Ok(())
    }

    fn backslash(&mut self, start: &str) -> Result<(), Error> {
        const ASSERTIONS: [(&str, Look); 4] = [
            ("A", Look::Start),
            ("z", Look::End),
            ("b", Look::WordAscii),
            ("B", Look::WordAsciiNegate),
        ];
        if let Some((_, look)) = ASSERTIONS.iter().find(|(letter, _)| self.cursor.eat(letter)) {
            self.leaf(Hir::look(*look));
        } else if self.cursor.eat("Q") {
            self.cursor.quoted().chars().for_each(|c| self.literal(c.into()));
        } else {
            let code = self.cursor.escape(start)?;
            self.literal(code);
        }
        Ok(())
    }

    fn literal(&mut self, code: u32) {
        match (char::from_u32(code), self.group.flags.case) {
            (Some(c), Case::Exact) => self.group.text.push(c),
            (_, case) => self.class(class::literal(code, case)),
        }
    }

    fn class(&mut self, class: ClassUnicode) {
        self.leaf(Hir::class(Class::Unicode(class)));
    }

    fn leaf(&mut self, hir: Hir) {
        self.group.push(Node::leaf(hir));
    }

    /// Applies the operator at `start`. The order of the checks decides which error is reported.
    fn repeat(
        &mut self,
        min: u32,
        max: Option<u32>,
        start: &'p str,
        last_repeat: Option<&str>,
    ) -> Result<(), Error> {
        if !(min..=MAX_COPIES).contains(&max.unwrap_or(min)) {
            return Err(self.cursor.blame_since(start, Problem::RepeatCount));
        }
        let greedy = self.cursor.eat("?") == self.group.flags.ungreedy;
        if let Some(last) = last_repeat {
            return Err(self.cursor.blame_since(last, Problem::DoubleRepeat));
        }
        let blame = |problem| self.cursor.blame_since(start, problem);
        let operand = self.group.pop().ok_or_else(|| blame(Problem::NothingToRepeat))?;
        let node = operand.repeat(min, max, greedy).ok_or_else(|| blame(Problem::RepeatCount))?;
        let node = self.limit(node)?;
        self.group.push(node);
        self.last_repeat = Some(start);
        Ok(())
    }

    /// Reads what follows the `(` at `start`.
    fn open(&mut self, start: &str) -> Result<(), Error> {
        // Go takes a `(?<` or `(?P<` that ends the pattern for a bad flag.
        let cut_short = matches!(self.cursor.rest(), "?<" | "?P<");
        if !cut_short && (self.cursor.eat("?<") || self.cursor.eat("?P<")) {
            let name = self.cursor.until(">").ok_or_else(|| Problem::GroupName.at(start))?;
            if name.is_empty() || !name.bytes().all(regex_syntax::is_word_byte) {
                return Err(self.cursor.blame_since(start, Problem::GroupName));
            }
            let name = self.names.insert(name).then(|| name.into());
            self.enter_capture(name);
        } else if self.cursor.eat("?") {
            self.flags().ok_or_else(|| self.cursor.blame_since(start, Problem::GroupSyntax))?;
        } else {
            self.enter_capture(None);
        }
        Ok(())
    }

    /// Reads the rest of `(?flags)` or `(?flags:`, stopping after a character that does not fit.
    fn flags(&mut self) -> Option<()> {
        let mut flags = self.group.flags;
        let mut on = true;
        let mut previous = '?';
        loop {
            let c = self.cursor.next()?;
            match c {
                'i' => flags.case = if on { Case::Folded } else { Case::Exact },
                'm' => flags.multi_line = on,
                's' => flags.dot_matches_newline = on,
                'U' => flags.ungreedy = on,
                '-' if on => on = false,
                ':' | ')' if previous != '-' => {
                    if c == ':' {
                        self.enter();
                    }
                    self.group.flags = flags;
                    return Some(());
                }
                _ => return None,
            }
            previous = c;
        }
    }

    fn enter(&mut self) {
        let inner = Group { flags: self.group.flags, ..Group::default() };
        self.enclosing.push(mem::replace(&mut self.group, inner));
    }

    fn enter_capture(&mut self, name: Option<Box<str>>) {
        self.enter();
        self.captures += 1;
        self.group.capture = Some((self.captures, name));
    }

    fn close(&mut self) -> Result<(), Error> {
        let outer =
            self.enclosing.pop().ok_or_else(|| self.cursor.blame_all(Problem::UnopenedGroup))?;
        let node = mem::replace(&mut self.group, outer).finish();
        let node = self.limit(node)?;
        // Nested `(?:` add no height, but each level copies the ones inside it.
        self.cursor.charge(node.width())?;
        self.group.push(node);
        Ok(())
    }

    fn limit(&self, node: Node) -> Result<Node, Error> {
        node.within_limits().map_err(|problem| self.cursor.blame_all(problem))
    }
}
