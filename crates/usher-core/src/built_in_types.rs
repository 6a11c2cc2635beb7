//! The table of built-in types, which says how an API server writes each field as JSON.
//!
//! A line of `built_in_types.txt` is a kind with the name of its type, or a type with its fields. A field is
//! its name, the sign of its [`Presence`], and its shape. A shape is a scalar or a type, after a `[`
//! for each list and a `{` for each map around it.

use std::sync::LazyLock;

use foldhash::HashMap;

/// What is written for a field that has no value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// `=`: the field is left out, also if it is `0`, `false`, `""`, `[]` or an empty map.
    OmitsZero,
    /// `?`: the field is left out. A zero is a value.
    Optional,
    /// `~`: the field is null.
    Nullable,
    /// `!`: the field has the zero of its shape.
    Always,
}

/// One field of a built-in type.
pub struct Field {
    /// As JSON has it.
    pub name: &'static str,
    /// What is written if it has no value.
    pub presence: Presence,
    /// Such as `text` or `[core.v1.Container`.
    pub shape: &'static str,
}

#[derive(Default)]
struct Table {
    kinds: HashMap<&'static str, &'static str>,
    types: HashMap<&'static str, Vec<Field>>,
}

static TABLE: LazyLock<Table> = LazyLock::new(|| {
    let mut table = Table::default();
    for line in include_str!("built_in_types.txt").lines().filter(|line| !line.starts_with('#')) {
        let (name, rest) = line.split_once(' ').unwrap_or((line, ""));
        if name.contains('/') {
            table.kinds.insert(name, rest);
        } else {
            table.types.insert(name, rest.split(' ').filter_map(Field::parse).collect());
        }
    }
    table
});

impl Field {
    fn parse(text: &'static str) -> Option<Self> {
        let signs = [
            ('=', Presence::OmitsZero),
            ('?', Presence::Optional),
            ('~', Presence::Nullable),
            ('!', Presence::Always),
        ];
        signs.into_iter().find_map(|(sign, presence)| {
            let (name, shape) = text.split_once(sign)?;
            Some(Self { name, presence, shape })
        })
    }
}

/// The name of the type of a built-in kind, such as `apps.v1.Deployment`.
pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static str> {
    TABLE.kinds.get(format!("{api_version}/{kind}").as_str()).copied()
}

/// Nothing if `name` is no type.
pub fn fields(name: &str) -> Option<&'static [Field]> {
    TABLE.types.get(name).map(Vec::as_slice)
}

/// The `apiVersion` and the name of each built-in kind, in any order.
pub fn kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.kinds.keys().filter_map(|name| name.rsplit_once('/'))
}

/// The name of each type, in any order.
pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.types.keys().copied()
}
