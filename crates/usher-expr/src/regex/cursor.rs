//! The read position in a pattern, and the tokens that mean the same wherever they stand:
//! character escapes and repeat counts.
//!
//! The cursor also meters the work done on a pattern's behalf, so that parsing stays bounded where
//! a few bytes stand for a large table.

use super::error::{Error, Problem};

/// Go's allowance for the class bounds and literal characters of one pattern.
const MAX_WORK: usize = (128 << 20) / 4;

/// Reads a pattern from left to right, and counts the work that it causes.
pub(super) struct Cursor<'p> {
    pattern: &'p str,
    rest: &'p str,
    /// Bytes from the last `:]` to the end of the pattern.
    last_posix_end: Option<usize>,
    work: usize,
}

impl<'p> Cursor<'p> {
    pub(super) fn new(pattern: &'p str) -> Self {
        let last_posix_end = pattern.rfind(":]").map(|at| pattern.len() - at);
        Self { pattern, rest: pattern, last_posix_end, work: 0 }
    }

    /// The unread text. It doubles as a mark for [`Self::blame_since`].
    pub(super) fn rest(&self) -> &'p str {
        self.rest
    }

    pub(super) fn next(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let next = chars.next();
        self.rest = chars.as_str();
        next
    }

    pub(super) fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Reads through `end` and returns what came before it. Reads nothing if `end` never comes.
    pub(super) fn until(&mut self, end: &str) -> Option<&'p str> {
        let (before, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(before)
    }

    /// Reads the text after a `\Q`, which runs to `\E` or to the end of the pattern.
    pub(super) fn quoted(&mut self) -> &'p str {
        self.until(r"\E").unwrap_or_else(|| std::mem::take(&mut self.rest))
    }

    /// Reads `[:name:]` and returns the name.
    pub(super) fn posix_name(&mut self) -> Option<&'p str> {
        let inside = self.rest.strip_prefix("[:")?;
        // Without this, each of many unclosed `[:` would search the whole pattern.
        if inside.len() < self.last_posix_end? {
            return None;
        }
        self.rest = inside;
        self.until(":]")
    }

    /// Reads the `n}`, `n,}` or `n,m}` after a `{`. Reads nothing if the brace is a literal.
    pub(super) fn counts(&mut self) -> Option<(u32, Option<u32>)> {
        let (min, rest) = decimal(self.rest)?;
        let (max, rest) = match rest.strip_prefix(',') {
            None => (Some(min), rest),
            Some(rest) => decimal(rest).map_or((None, rest), |(max, rest)| (Some(max), rest)),
        };
        self.rest = rest.strip_prefix('}')?;
        Some((min, max))
    }

    /// Reads the character escape whose backslash, at `start`, has been read.
    ///
    /// The result is a code point and not a `char`, because Go lets a pattern name a surrogate.
    pub(super) fn escape(&mut self, start: &str) -> Result<u32, Error> {
        let code = match self.next().ok_or_else(|| Problem::TrailingBackslash.at(""))? {
            'a' => Some(0x07),
            't' => Some(0x09),
            'n' => Some(0x0A),
            'v' => Some(0x0B),
            'f' => Some(0x0C),
            'r' => Some(0x0D),
            'x' => self.hex(),
            digit @ '0'..='7' => self.octal(digit),
            c => (c.is_ascii() && !c.is_ascii_alphanumeric()).then_some(c.into()),
        };
        code.ok_or_else(|| self.blame_since(start, Problem::Escape))
    }

    fn octal(&mut self, first: char) -> Option<u32> {
        let more = self.rest.chars().take(2).take_while(|c| c.is_digit(8)).count();
        // A lone `\1` to `\7` would be a backreference.
        if more == 0 && first != '0' {
            return None;
        }
        (0..more).try_fold(first.to_digit(8)?, |code, _| Some(code * 8 + self.next()?.to_digit(8)?))
    }

    fn hex(&mut self) -> Option<u32> {
        if !self.eat("{") {
            // Both are read before either is checked, because the error quotes both.
            let high = self.next()?;
            let low = self.next()?;
            return Some(high.to_digit(16)? * 16 + low.to_digit(16)?);
        }
        let mut code = self.next()?.to_digit(16)?;
        while !self.eat("}") {
            code = code * 16 + self.next()?.to_digit(16)?;
            if code > char::MAX.into() {
                return None;
            }
        }
        Some(code)
    }

    /// Accounts for `work` class bounds, characters or nodes built or copied.
    pub(super) fn charge(&mut self, work: usize) -> Result<(), Error> {
        self.work += work;
        if self.work > MAX_WORK { Err(self.blame_all(Problem::TooLarge)) } else { Ok(()) }
    }

    /// An error that quotes what was read since [`Self::rest`] returned `mark`.
    pub(super) fn blame_since(&self, mark: &str, problem: Problem) -> Error {
        problem.at(mark.strip_suffix(self.rest).unwrap_or(mark))
    }

    /// An error that quotes the whole pattern.
    pub(super) fn blame_all(&self, problem: Problem) -> Error {
        problem.at(self.pattern)
    }
}

/// Splits off a number without leading zeros. It saturates, so that overflow is just a bad count.
fn decimal(text: &str) -> Option<(u32, &str)> {
    let (digits, rest) =
        text.split_at_checked(text.bytes().take_while(u8::is_ascii_digit).count())?;
    let well_formed = digits == "0" || !(digits.is_empty() || digits.starts_with('0'));
    well_formed.then(|| (digits.parse().unwrap_or(u32::MAX), rest))
}
