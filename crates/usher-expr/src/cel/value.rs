//! The values of CEL. Each is a `Copy` view, and a part of a request is never converted: a list or
//! a map of JSON stays one, and gives its items out as they are read.

use std::cmp::Ordering;

use base64::Engine;
use usher_core::json::{Arena, Json, Member};

use super::Error;
use super::operators::instant;
use super::syntax::Literal;
use crate::duration;

/// What an expression evaluates to.
#[derive(Clone, Copy, Debug)]
#[repr(u64)] // For speed, as with `Json`.
pub enum Value<'a> {
    /// `null`.
    Null,
    /// A `bool`.
    Bool(bool),
    /// An `int`, which is also what a whole number in JSON becomes.
    Int(i64),
    /// A `uint`.
    Uint(u64),
    /// A `double`.
    Double(f64),
    /// A `string`.
    String(&'a str),
    /// A `bytes`, which need not be UTF-8.
    Bytes(&'a [u8]),
    /// Nanoseconds.
    Duration(i64),
    /// Seconds since 1970, and nanoseconds after that.
    Timestamp(i64, u32),
    /// A type, by its name.
    Type(&'a str),
    /// A list in a document, read in place.
    JsonList(&'a [Json<'a>]),
    /// A map in a document, read in place.
    JsonMap(&'a [Member<'a>]),
    /// A list that the expression has built.
    List(&'a [Value<'a>]),
    /// A map that the expression has built, in the order of insertion.
    Map(&'a [(Value<'a>, Value<'a>)]),
    /// `optional.of(value)` or `optional.none()`.
    Optional(Option<&'a Value<'a>>),
    /// A value of a library's own type, or a struct, whose content is then a map.
    Tagged(&'a Tagged<'a>),
}

/// A value with the name of its type, such as a quantity or a `JSONPatch`.
#[derive(Clone, Copy, Debug)]
pub struct Tagged<'a> {
    pub(crate) name: &'a str,
    pub(crate) content: Value<'a>,
    /// Decides equality where equal values can be written differently.
    pub(crate) equals: Option<fn(Value<'_>, Value<'_>) -> bool>,
}

impl<'a> From<Json<'a>> for Value<'a> {
    #[inline]
    fn from(json: Json<'a>) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(value),
            Json::Int(value) => Self::Int(value),
            Json::Float(value) => Self::Double(value),
            Json::String(text) => Self::String(text),
            Json::Array(items) => Self::JsonList(items),
            Json::Object(members) => Self::JsonMap(members),
        }
    }
}

impl<'a> From<&'a Literal> for Value<'a> {
    #[inline]
    fn from(literal: &'a Literal) -> Self {
        match literal {
            Literal::Null => Self::Null,
            Literal::Bool(value) => Self::Bool(*value),
            Literal::Int(value) => Self::Int(*value),
            Literal::Uint(value) => Self::Uint(*value),
            Literal::Double(value) => Self::Double(*value),
            Literal::String(text) => Self::String(text),
            Literal::Bytes(bytes) => Self::Bytes(bytes),
        }
    }
}

impl<'a> Value<'a> {
    pub(crate) fn list(arena: &'a Arena, items: &[Self]) -> Self {
        Self::List(arena.alloc_slice_copy(items))
    }

    pub(crate) fn optional(arena: &'a Arena, value: Option<Self>) -> Self {
        Self::Optional(value.map(|value| &*arena.alloc(value)))
    }

    /// `content` as a value of the type called `name`.
    pub fn tagged(arena: &'a Arena, name: &'a str, content: Self) -> Self {
        Self::Tagged(arena.alloc(Tagged { name, content, equals: None }))
    }

    pub(crate) fn is_number(self) -> bool {
        matches!(self, Self::Int(_) | Self::Uint(_) | Self::Double(_))
    }

    /// Whether `<` takes values of its type.
    pub(crate) fn has_order(self) -> bool {
        self.is_number()
            || matches!(
                self,
                Self::Bool(_)
                    | Self::String(_)
                    | Self::Bytes(_)
                    | Self::Duration(_)
                    | Self::Timestamp(..)
            )
    }

    pub(crate) fn is_list(self) -> bool {
        matches!(self, Self::JsonList(_) | Self::List(_))
    }

    pub(crate) fn is_map(self) -> bool {
        matches!(self, Self::JsonMap(_) | Self::Map(_))
    }

    /// The items of a list or the entries of a map; 0 for anything else.
    #[inline]
    pub(crate) fn count(self) -> usize {
        match self {
            Self::JsonList(items) => items.len(),
            Self::JsonMap(members) => members.len(),
            Self::List(items) => items.len(),
            Self::Map(entries) => entries.len(),
            _ => 0,
        }
    }

    /// The index and item of a list, or the key and value of a map, at a position.
    #[inline]
    pub(crate) fn entry(self, position: usize) -> Option<(Self, Self)> {
        let index = Self::Int(position as i64);
        match self {
            Self::JsonList(items) => items.get(position).map(|item| (index, (*item).into())),
            Self::List(items) => items.get(position).map(|item| (index, *item)),
            Self::JsonMap(members) => {
                members.get(position).map(|(key, value)| (Self::String(key), (*value).into()))
            }
            Self::Map(entries) => entries.get(position).copied(),
            _ => None,
        }
    }

    pub(crate) fn entries(self) -> impl DoubleEndedIterator<Item = (Self, Self)> + Clone {
        (0..self.count()).filter_map(move |position| self.entry(position))
    }

    /// The items of a list, or the values of a map.
    pub(crate) fn items(self) -> impl DoubleEndedIterator<Item = Self> + Clone {
        self.entries().map(|(_, item)| item)
    }

    /// The value of a map at `key`. Numbers of different types are one key if they are equal.
    #[inline]
    pub(crate) fn get(self, key: Self) -> Option<Self> {
        match (self, key) {
            (Self::JsonMap(members), Self::String(key)) => {
                Json::Object(members).get(key).map(Self::from)
            }
            (Self::Map(entries), _) => {
                entries.iter().rev().find(|(known, _)| *known == key).map(|(_, value)| *value)
            }
            _ => None,
        }
    }

    pub(crate) fn type_name(self) -> &'a str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(..) => "google.protobuf.Timestamp",
            Self::Type(_) => "type",
            Self::JsonList(_) | Self::List(_) => "list",
            Self::JsonMap(_) | Self::Map(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Tagged(tagged) => tagged.name,
        }
    }

    /// Absent for types without an order, and for NaN.
    pub(crate) fn compare(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Int(a), Self::Int(b)) | (Self::Duration(a), Self::Duration(b)) => {
                Some(a.cmp(&b))
            }
            (Self::Uint(a), Self::Uint(b)) => Some(a.cmp(&b)),
            (Self::Double(a), Self::Double(b)) => a.partial_cmp(&b),
            (Self::Int(a), Self::Uint(b)) => Some(i128::from(a).cmp(&b.into())),
            (Self::Int(a), Self::Double(b)) => (a as f64).partial_cmp(&b),
            (Self::Uint(a), Self::Double(b)) => (a as f64).partial_cmp(&b),
            (Self::Uint(_) | Self::Double(_), Self::Int(_) | Self::Uint(_)) => {
                other.compare(self).map(Ordering::reverse)
            }
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(&b)),
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Bytes(a), Self::Bytes(b)) => Some(a.cmp(b)),
            (Self::Timestamp(a, x), Self::Timestamp(b, y)) => Some((a, x).cmp(&(b, y))),
            _ => None,
        }
    }

    /// As JSON, where a struct is an object. The caller has charged for visiting all of it.
    pub fn to_json(self, arena: &'a Arena) -> Result<Json<'a>, Error<'a>> {
        let unfit = |what: &str| {
            Error::Failed(arena.alloc_str(&format!("type conversion error from '{what}' to JSON")))
        };
        Ok(match self {
            Self::Null | Self::Optional(None) => Json::Null,
            Self::Bool(value) => Json::Bool(value),
            Self::Int(value) => Json::Int(value),
            Self::Uint(value) => i64::try_from(value).map_or(Json::Float(value as f64), Json::Int),
            Self::Double(value) if value.fract() == 0.0 && value.abs() < i64::MAX as f64 => {
                Json::Int(value as i64)
            }
            Self::Double(value) if value.is_finite() => Json::Float(value),
            Self::String(text) => Json::String(text),
            Self::Bytes(bytes) => Json::String(
                arena.alloc_str(&base64::engine::general_purpose::STANDARD.encode(bytes)),
            ),
            Self::Duration(nanos) => {
                Json::String(arena.alloc_str(&format!("{}s", duration::seconds(nanos))))
            }
            Self::Timestamp(seconds, nanos) => {
                Json::String(arena.alloc_str(&format!("{:#}", instant(seconds, nanos))))
            }
            Self::JsonList(items) => Json::Array(items),
            Self::JsonMap(members) => Json::Object(members),
            Self::List(items) => Json::array(
                arena,
                &items.iter().map(|item| item.to_json(arena)).collect::<Result<Vec<_>, _>>()?,
            ),
            Self::Map(entries) => {
                let member = |(key, value): &(Self, Self)| match key {
                    Self::String(key) => Ok((*key, value.to_json(arena)?)),
                    other => Err(unfit(other.type_name())),
                };
                Json::object(arena, &entries.iter().map(member).collect::<Result<Vec<_>, _>>()?)
            }
            Self::Optional(Some(value)) => value.to_json(arena)?,
            Self::Tagged(tagged) if tagged.content.is_map() => tagged.content.to_json(arena)?,
            other => return Err(unfit(other.type_name())),
        })
    }
}

/// CEL's equality: numbers of any type by value, and values of different types are unequal.
/// For lists and maps the caller has charged for visiting them.
impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        match (*self, *other) {
            (Self::String(a), Self::String(b)) | (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Null, Self::Null) => true,
            (Self::JsonList(a), Self::JsonList(b)) => Json::Array(a) == Json::Array(b),
            (Self::JsonMap(a), Self::JsonMap(b)) => Json::Object(a) == Json::Object(b),
            (a, b) if a.is_list() && b.is_list() => {
                a.count() == b.count() && a.items().eq(b.items())
            }
            (a, b) if a.is_map() && b.is_map() => {
                a.count() == b.count() && a.entries().all(|(key, value)| b.get(key) == Some(value))
            }
            (Self::Optional(a), Self::Optional(b)) => a == b,
            (Self::Tagged(a), Self::Tagged(b)) => {
                a.name == b.name
                    && a.equals
                        .map_or(a.content == b.content, |equals| equals(a.content, b.content))
            }
            (a, b) => a.compare(b) == Some(Ordering::Equal),
        }
    }
}
