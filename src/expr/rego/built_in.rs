//! The signatures of the built-in functions, and the coarse types that they are written in.

use std::fmt;
use std::sync::LazyLock;

use foldhash::HashMap;

/// Refused under `import rego.v1`.
pub const DEPRECATED: [&str; 11] = [
    "all",
    "any",
    "cast_array",
    "cast_boolean",
    "cast_null",
    "cast_object",
    "cast_set",
    "cast_string",
    "net.cidr_overlap",
    "re_match",
    "set_diff",
];

const KINDS: [(char, &str); 7] = [
    ('0', "null"),
    ('b', "boolean"),
    ('n', "number"),
    ('s', "string"),
    ('a', "array"),
    ('e', "set"),
    ('o', "object"),
];

/// The kinds that a value may have, and those of its items: a bit for each of [`KINDS`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type {
    kinds: u8,
    items: u8,
}

impl Type {
    const ALL: u8 = (1 << KINDS.len()) - 1;
    pub const ANY: Self = Self::of(Self::ALL);
    pub const NULL: Self = Self::of(1);
    pub const BOOLEAN: Self = Self::of(1 << 1);
    pub const NUMBER: Self = Self::of(1 << 2);
    pub const STRING: Self = Self::of(1 << 3);
    pub const ARRAY: Self = Self::of(1 << 4);
    pub const SET: Self = Self::of(1 << 5);
    pub const OBJECT: Self = Self::of(1 << 6);
    pub const COLLECTION: Self = Self::of(0b111 << 4);

    const fn of(kinds: u8) -> Self {
        Self { kinds, items: Self::ALL }
    }

    fn parse(text: &str) -> Self {
        let bits = |letters: &str| {
            let admitted = (0..).zip(KINDS).filter(|(_, kind)| letters.contains([kind.0, '*']));
            admitted.fold(0, |bits, (position, _)| bits | 1 << position)
        };
        let (kinds, items) = text.split_once('/').unwrap_or((text, "*"));
        Self { kinds: bits(kinds), items: bits(items) }
    }

    pub fn or(self, other: Self) -> Self {
        Self { kinds: self.kinds | other.kinds, items: self.items | other.items }
    }

    pub fn holding(self, item: Self) -> Self {
        Self { items: item.kinds, ..self }
    }

    pub fn item(self) -> Self {
        Self::of(self.items)
    }

    /// Whether one value could have both types.
    pub fn meets(self, other: Self) -> bool {
        let shared = self.kinds & other.kinds;
        shared & !Self::COLLECTION.kinds != 0 || shared != 0 && self.items & other.items != 0
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let admitted = (0..).zip(KINDS).filter(|(position, _)| self.kinds & 1 << position != 0);
        f.write_str(&admitted.map(|(_, (_, name))| name).collect::<Vec<_>>().join(" or "))?;
        if self.items == Self::ALL { Ok(()) } else { write!(f, " of {}", self.item()) }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    pub parameters: Vec<Type>,
    pub result: Type,
}

static SIGNATURES: LazyLock<HashMap<&str, Signature>> = LazyLock::new(|| {
    let mut signatures = HashMap::default();
    let lines = include_str!("built_in.txt").lines().filter(|line| !line.starts_with('#'));
    for (types, names) in lines.filter_map(|line| line.split_once(':')) {
        let (parameters, result) = types.split_once("> ").unwrap_or_default();
        let parameters = parameters.split_whitespace().map(Type::parse).collect();
        let signature = Signature { parameters, result: Type::parse(result) };
        signatures.extend(names.split_whitespace().map(|name| (name, signature.clone())));
    }
    signatures
});

pub fn find(name: &str) -> Option<(&'static str, &'static Signature)> {
    SIGNATURES.get_key_value(name).map(|(name, signature)| (*name, signature))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    SIGNATURES.keys().copied()
}
