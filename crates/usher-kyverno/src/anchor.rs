//! The marks around a key of a pattern that change what it means.

/// The mark around a key of a pattern or a patch, such as `=(name)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Anchor {
    /// `key`
    None,
    /// `(key)`: the siblings apply only if this matches.
    Condition,
    /// `<(key)`: the whole pattern applies only if this matches.
    Global,
    /// `=(key)`: must match if it is there.
    Equality,
    /// `^(key)`: some item of the list must match.
    Existence,
    /// `X(key)`: must not be there.
    Negation,
    /// `+(key)`: a mutation adds it unless it is there.
    AddIfAbsent,
}

impl Anchor {
    /// The anchor of a key, and the key without it.
    #[inline]
    pub fn split(key: &str) -> (Self, &str) {
        if key.as_bytes().last().is_some_and(u8::is_ascii_alphanumeric) {
            return (Self::None, key);
        }
        let marked = key.trim();
        let (anchor, start) = match marked.as_bytes() {
            [b'(', _, .., b')'] => (Self::Condition, 1),
            [b'<', b'(', _, .., b')'] => (Self::Global, 2),
            [b'=', b'(', _, .., b')'] => (Self::Equality, 2),
            [b'^', b'(', _, .., b')'] => (Self::Existence, 2),
            [b'X', b'(', _, .., b')'] => (Self::Negation, 2),
            [b'+', b'(', _, .., b')'] => (Self::AddIfAbsent, 2),
            _ => return (Self::None, key),
        };
        (anchor, marked.get(start..marked.len() - 1).unwrap_or_default())
    }
}
