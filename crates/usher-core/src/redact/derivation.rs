//! Follows Secret data through the functions, operators and substitutions of a policy.
//!
//! A text or number that is computed from a secret one is secret. A boolean is not, and neither is
//! what a policy chooses by one: a verdict tells that much anyway.

use foldhash::HashSet;

use super::Redactor;
use super::known::{Address, Known, address};
use super::search::{ACCESS, SHORTEST};
use crate::json::{Arena, Json};
use crate::text::REDACTED;

/// A part of a value that can be secret.
pub enum Leaf<'a> {
    /// A string value.
    Text(&'a str),
    /// Of a map.
    Key(&'a str),
    /// A CEL `bytes` value.
    Bytes(&'a [u8]),
    /// Written out, since a number has no address.
    Number(String),
}

/// A value of a policy language. Its texts must live as long as the evaluation.
pub trait Traversable<'a>: Copy {
    /// Adds the leaves and the values that it directly consists of.
    fn split(self, leaves: &mut Vec<Leaf<'a>>, parts: &mut Vec<Self>);
}

impl<'a> Traversable<'a> for Json<'a> {
    fn split(self, leaves: &mut Vec<Leaf<'a>>, parts: &mut Vec<Self>) {
        match self {
            Json::Null | Json::Bool(_) => {}
            Json::Int(_) | Json::Float(_) => leaves.push(Leaf::Number(self.to_string())),
            Json::String(text) => leaves.push(Leaf::Text(text)),
            Json::Array(items) => parts.extend(items),
            Json::Object(members) => {
                leaves.extend(members.iter().map(|(key, _)| Leaf::Key(key)));
                parts.extend(members.iter().map(|(_, value)| *value));
            }
        }
    }
}

/// Tells a leaf that a function has passed on from one that it has made.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'l> {
    Address(Address),
    Number(&'l str),
}

impl Leaf<'_> {
    fn identity(&self) -> Identity<'_> {
        match self {
            Self::Text(text) | Self::Key(text) => Identity::Address(address(text.as_bytes())),
            Self::Bytes(bytes) => Identity::Address(address(bytes)),
            Self::Number(number) => Identity::Number(number),
        }
    }
}

impl Known {
    /// Without recursion, and only as far as the steps go: a value may be deep, or repeat its parts.
    fn leaves<'a, V: Traversable<'a>>(&self, values: &[V]) -> Vec<Leaf<'a>> {
        let mut leaves = Vec::new();
        let mut parts = values.to_vec();
        while let Some(part) = parts.pop().filter(|_| !self.steps.are_used_up()) {
            let before = leaves.len() + parts.len();
            part.split(&mut leaves, &mut parts);
            self.steps.spend((leaves.len() + parts.len() - before) * ACCESS / 2);
        }
        leaves
    }

    fn has_any(&self, leaves: &[Leaf<'_>]) -> bool {
        let is_secret = |leaf: &Leaf<'_>| match leaf {
            Leaf::Text(text) | Leaf::Key(text) => self.has_text(text),
            Leaf::Bytes(bytes) => {
                self.has_address(bytes) || self.has_text(&String::from_utf8_lossy(bytes))
            }
            Leaf::Number(number) => self.has_number(number),
        };
        leaves.iter().any(is_secret) || self.steps.are_used_up()
    }

    fn add_leaf(&mut self, leaf: &Leaf<'_>) {
        match leaf {
            Leaf::Text(text) if self.add_address(text.as_bytes(), None) => self.add_text(text),
            Leaf::Key(key) if self.add_address(key.as_bytes(), None) => self.add_unsought(key),
            Leaf::Bytes(bytes) if self.add_address(bytes, None) => match str::from_utf8(bytes) {
                Ok(text) => self.add_text(text),
                Err(_) => self.add_base64(bytes),
            },
            Leaf::Number(number) => self.add_number(number),
            Leaf::Text(_) | Leaf::Key(_) | Leaf::Bytes(_) => {}
        }
    }
}

impl Redactor {
    /// Whether any part of `value` is secret.
    #[inline]
    pub fn is_secret<'a>(&self, value: impl Traversable<'a>) -> bool {
        self.is_active() && self.is_any_secret(&[value])
    }

    /// Whether any part of any of `values` is secret.
    #[cold]
    pub fn is_any_secret<'a, V: Traversable<'a>>(&self, values: &[V]) -> bool {
        self.read(|known| known.has_any(&known.leaves(values))).unwrap_or(false)
    }

    /// Records that `output` was computed from `inputs`. If any of those is secret, so is each part of
    /// the output that is not itself a part of an input.
    #[inline]
    pub fn derive<'a, V: Traversable<'a>>(&self, inputs: &[V], output: V) {
        if !self.is_active() {
            return;
        }
        self.write(|known| {
            let made = known.leaves(&[output]);
            if made.is_empty() {
                return;
            }
            let given = known.leaves(inputs);
            if known.has_any(&given) {
                let passed_on: HashSet<_> = given.iter().map(Leaf::identity).collect();
                let new = made.iter().filter(|leaf| !passed_on.contains(&leaf.identity()));
                new.for_each(|leaf| known.add_leaf(leaf));
            }
        });
    }

    /// Takes all of `value` for secret.
    pub fn add_value<'a>(&self, value: impl Traversable<'a>) {
        self.write(|known| known.leaves(&[value]).iter().for_each(|leaf| known.add_leaf(leaf)));
    }

    /// Call this before `value` is copied to where an error may quote it. Its secret keys and
    /// annotations, which are otherwise known only by their addresses, are sought from then on.
    #[inline]
    pub fn expect_copies<'a>(&self, value: impl Traversable<'a>) {
        if !self.is_active() {
            return;
        }
        self.write(|known| {
            for leaf in known.leaves(&[value]) {
                if let Leaf::Text(text) | Leaf::Key(text) = leaf
                    && known.has_address(text.as_bytes())
                    && known.has_unsought(text)
                {
                    known.add_text(text);
                }
            }
        });
    }

    /// Whether `text` is a secret value or was computed from one, and does not merely resemble one.
    #[inline]
    pub fn is_derived(&self, text: &str) -> bool {
        self.is_active() && self.read(|known| known.has_address(text.as_bytes())) == Some(true)
    }
}

/// Follows a text that is put together from pieces, so that its public pieces stay readable.
pub struct Concatenation<'r> {
    redactor: &'r Redactor,
    shown: String,
    is_secret: bool,
    /// Whether a secret piece is too short to be found by a search.
    has_short_piece: bool,
}

impl<'r> Concatenation<'r> {
    /// `start` is what was put together before any Secret took part.
    pub fn new(redactor: &'r Redactor, start: &str) -> Self {
        Self { redactor, shown: start.to_owned(), is_secret: false, has_short_piece: false }
    }

    /// Appends `piece`, and keeps track of whether it is secret.
    pub fn push(&mut self, piece: &str) {
        self.redactor.write(|known| {
            let Some(shown) = known.shown(piece) else { return self.shown.push_str(piece) };
            // A mark for each character would tell how many there are.
            let is_repeated = self.shown.ends_with(REDACTED);
            self.shown
                .push_str(shown.strip_prefix(REDACTED).filter(|_| is_repeated).unwrap_or(shown));
            self.is_secret = true;
            self.has_short_piece |= piece.trim().len() < SHORTEST;
            if known.has_unsought(piece) {
                known.add_text(piece);
            }
        });
    }

    /// Adds `piece`, which is `value` written as JSON.
    pub fn push_json<'a>(&mut self, arena: &'a Arena, value: Json<'a>, piece: &str) {
        let Some(redacted) = self.redactor.computed(arena, value) else {
            return self.shown.push_str(piece);
        };
        self.redactor.add_secret(piece);
        self.shown += &redacted.as_str().map_or_else(|| redacted.to_string(), str::to_owned);
        self.is_secret = true;
        self.has_short_piece |= piece.len() < SHORTEST;
    }

    /// `whole` is the text that the pieces have given.
    pub fn finish(self, whole: &str) {
        self.redactor.write(|known| {
            if self.is_secret {
                known.add_address(whole.as_bytes(), Some(&self.shown));
            }
            if self.has_short_piece {
                known.add_text(whole);
            }
        });
    }
}
