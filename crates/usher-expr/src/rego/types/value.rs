//! The type of a value, down to its members. A type is small: what would outgrow [`MAX_SIZE`] is
//! known by its kind alone, so no operation here takes more steps than the product of two sizes.

use std::fmt;
use std::sync::Arc;

/// In nested types.
const MAX_SIZE: usize = 256;

/// What the checker knows about a Rego value.
#[derive(Clone, PartialEq, Eq)]
pub enum Type {
    Any,
    Null,
    Boolean,
    Number,
    String,
    Set(Arc<Type>),
    /// An array of any length.
    List(Arc<Type>),
    /// An array with exactly these items.
    Tuple(Arc<[Type]>),
    /// An object with any keys of the first type.
    Map(Arc<[Type; 2]>),
    /// An object with exactly these keys, which are sorted, and a value for each.
    Record(Arc<[Box<str>]>, Arc<[Type]>),
    /// Two or more, of which none is `Any` or a union.
    Union(Arc<[Type]>),
}

/// A key that is written out.
#[derive(Clone, Copy)]
pub enum Key<'a> {
    Index(usize),
    Name(&'a str),
}

impl Type {
    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(Arc::new([key, value]))
    }

    /// What admits each of `all`. Nothing if there are none.
    pub fn union(all: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut distinct = Vec::new();
        let mut size = 1;
        for one in all {
            for option in one.options() {
                if !distinct.contains(option) {
                    size += option.size();
                    distinct.push(option.clone());
                }
                if *option == Self::Any || size > MAX_SIZE {
                    return Some(Self::Any);
                }
            }
        }
        if distinct.len() > 1 { Some(Self::Union(distinct.into())) } else { distinct.pop() }
    }

    fn options(&self) -> &[Self] {
        if let Self::Union(all) = self { all } else { std::slice::from_ref(self) }
    }

    pub fn size(&self) -> usize {
        let parts: &[Self] = match self {
            Self::Set(item) | Self::List(item) => std::slice::from_ref(item),
            Self::Tuple(all) | Self::Record(_, all) | Self::Union(all) => all,
            Self::Map(pair) => pair.as_slice(),
            _ => &[],
        };
        1 + parts.iter().map(Self::size).sum::<usize>()
    }

    /// A new collection, or only its kind if it is too large.
    pub fn bounded(self) -> Self {
        match self {
            _ if self.size() <= MAX_SIZE => self,
            Self::Set(_) => Self::Set(Self::Any.into()),
            Self::List(_) | Self::Tuple(_) => Self::List(Self::Any.into()),
            _ => Self::map(Self::Any, Self::Any),
        }
    }

    /// The types of its keys and of its values. Nothing for a scalar.
    pub fn entries(&self) -> Option<[Self; 2]> {
        let of_one = |option: &Self| match option {
            Self::Any => Some([Self::Any, Self::Any]),
            Self::Set(item) => Some([Self::clone(item), Self::clone(item)]),
            Self::List(item) => Some([Self::Number, Self::clone(item)]),
            Self::Tuple(all) => Some([Self::Number, Self::union(all.iter().cloned())?]),
            Self::Map(pair) => Some(<[Self; 2]>::clone(pair)),
            Self::Record(_, all) => Some([Self::String, Self::union(all.iter().cloned())?]),
            _ => None,
        };
        let (keys, values): (Vec<_>, Vec<_>) =
            self.options().iter().filter_map(of_one).map(<(_, _)>::from).unzip();
        Some([Self::union(keys)?, Self::union(values)?])
    }

    /// The type of what it has under `key`, if it can have that key.
    pub fn at(&self, key: Key<'_>) -> Option<Self> {
        Self::union(self.options().iter().filter_map(|option| match (option, key) {
            (Self::Tuple(all), Key::Index(index)) => all.get(index).cloned(),
            (Self::Record(names, all), Key::Name(name)) => {
                all.get(names.binary_search_by(|known| (**known).cmp(name)).ok()?).cloned()
            }
            _ => {
                let [keys, values] = option.entries()?;
                let kind = if let Key::Index(_) = key { Self::Number } else { Self::String };
                keys.meets(&kind).then_some(values)
            }
        }))
    }

    /// Whether one value could have both types.
    pub fn meets(&self, other: &Self) -> bool {
        let pairwise =
            |a: &[Self], b: &[Self]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.meets(b));
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) => true,
            (Self::Union(all), one) | (one, Self::Union(all)) => {
                all.iter().any(|option| option.meets(one))
            }
            (Self::Set(a), Self::Set(b)) | (Self::List(a), Self::List(b)) => a.meets(b),
            (Self::Tuple(a), Self::Tuple(b)) => pairwise(a, b),
            (Self::Record(left, a), Self::Record(right, b)) => left == right && pairwise(a, b),
            (Self::Map(a), Self::Map(b)) => {
                let ([_, a], [_, b]) = (&**a, &**b);
                a.meets(b)
            }
            (Self::Tuple(all), Self::List(item)) | (Self::List(item), Self::Tuple(all)) => {
                all.iter().all(|one| one.meets(item))
            }
            (Self::Record(_, all), Self::Map(pair)) | (Self::Map(pair), Self::Record(_, all)) => {
                let [_, value] = &**pair;
                all.iter().all(|one| one.meets(value))
            }
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |all: &[Self], separator| {
            all.iter().map(Self::to_string).collect::<Vec<_>>().join(separator)
        };
        match self {
            Self::Any => f.write_str("any"),
            Self::Null => f.write_str("null"),
            Self::Boolean => f.write_str("boolean"),
            Self::Number => f.write_str("number"),
            Self::String => f.write_str("string"),
            Self::Set(item) => write!(f, "set[{item}]"),
            Self::List(item) => write!(f, "array[{item}]"),
            Self::Tuple(all) => write!(f, "array<{}>", joined(all, ", ")),
            Self::Map(pair) => write!(f, "object[{}]", joined(pair.as_slice(), ": ")),
            Self::Record(names, all) => {
                let member = |(name, value)| format!("{name}: {value}");
                let members: Vec<_> = names.iter().zip(all.iter()).map(member).collect();
                write!(f, "object<{}>", members.join(", "))
            }
            Self::Union(all) => f.write_str(&joined(all, " or ")),
        }
    }
}
