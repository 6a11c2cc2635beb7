//! The marks around a key of a pattern that change what it means.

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
    pub fn split(key: &str) -> (Self, &str) {
        let parts = key.trim().strip_suffix(')').and_then(|key| key.split_once('('));
        let Some((mark, inner)) = parts.filter(|(_, inner)| !inner.is_empty()) else {
            return (Self::None, key);
        };
        let anchor = match mark {
            "" => Self::Condition,
            "<" => Self::Global,
            "=" => Self::Equality,
            "^" => Self::Existence,
            "X" => Self::Negation,
            "+" => Self::AddIfAbsent,
            _ => return (Self::None, key),
        };
        (anchor, inner)
    }
}
