//! The static types of CEL, and the signatures that functions are declared with.

use std::fmt;
use std::sync::Arc;

/// What the checker knows about a value before the expression runs.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// Any value. It is checked when the expression runs.
    Dyn,
    /// Nothing is known yet, as of the items of `[]`. It gives way to any other type.
    Open,
    /// `null_type`.
    Null,
    /// `bool`.
    Bool,
    /// `int`, of 64 bits.
    Int,
    /// `uint`, of 64 bits.
    Uint,
    /// `double`.
    Double,
    /// `string`.
    String,
    /// `bytes`.
    Bytes,
    /// `google.protobuf.Duration`.
    Duration,
    /// `google.protobuf.Timestamp`.
    Timestamp,
    /// The type of types.
    Kind,
    /// With the type of its items.
    List(Arc<Type>),
    /// With the types of its keys and its values.
    Map(Arc<Type>, Arc<Type>),
    /// With the type of the value that it may hold.
    Optional(Arc<Type>),
    /// Has functions and no fields, such as `kubernetes.Quantity`.
    Opaque(Arc<str>),
    /// An object whose fields are known.
    Record(Arc<Record>),
    /// `A` or `B` in a signature.
    Parameter(usize),
}

/// The fields of an object type.
#[derive(Debug, PartialEq)]
pub struct Record {
    pub(crate) name: String,
    pub(crate) fields: Vec<(Box<str>, Type)>,
    /// Whether it also has any other field, of a type that is not known.
    pub(crate) open: bool,
}

/// What the parameters of a signature stand for in one call.
pub type Bindings = [Type; 2];

impl Type {
    pub(crate) fn list(item: Type) -> Self {
        Self::List(Arc::new(item))
    }

    pub(crate) fn map(key: Type, value: Type) -> Self {
        Self::Map(Arc::new(key), Arc::new(value))
    }

    pub(crate) fn optional(value: Type) -> Self {
        Self::Optional(Arc::new(value))
    }

    pub(crate) fn record<'f>(
        name: &str,
        fields: impl IntoIterator<Item = (&'f str, Type)>,
    ) -> Self {
        let fields = fields.into_iter().map(|(name, field)| (name.into(), field)).collect();
        Self::Record(Arc::new(Record { name: name.to_owned(), fields, open: false }))
    }

    pub(crate) fn is_dynamic(&self) -> bool {
        matches!(self, Self::Dyn | Self::Open)
    }

    /// What `type()` gives for its values, if that is known.
    pub(crate) fn value_name(&self) -> Option<&str> {
        Some(match self {
            Self::Dyn | Self::Open | Self::Parameter(_) => return None,
            Self::Null => "null_type",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::Double => "double",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Duration => "google.protobuf.Duration",
            Self::Timestamp => "google.protobuf.Timestamp",
            Self::Kind => "type",
            Self::List(_) => "list",
            Self::Map(..) => "map",
            Self::Optional(_) => "optional_type",
            Self::Opaque(name) => name,
            Self::Record(record) => &record.name,
        })
    }

    /// The more general of two types, if a value of one may stand where the other is wanted.
    pub(crate) fn join(&self, other: &Self) -> Option<Self> {
        let nullable = |side: &Self| {
            matches!(
                side,
                Self::Record(_)
                    | Self::Opaque(_)
                    | Self::Optional(_)
                    | Self::Duration
                    | Self::Timestamp
            )
        };
        Some(match (self, other) {
            (Self::Open, known) | (known, Self::Open) => known.clone(),
            (Self::Dyn, _) | (_, Self::Dyn) => Self::Dyn,
            (Self::Null, known) | (known, Self::Null) if nullable(known) => known.clone(),
            (Self::List(a), Self::List(b)) => Self::list(a.join(b)?),
            (Self::Optional(a), Self::Optional(b)) => Self::optional(a.join(b)?),
            (Self::Map(a, x), Self::Map(b, y)) => Self::map(a.join(b)?, x.join(y)?),
            (Self::Record(a), Self::Record(b)) if a.name == b.name => self.clone(),
            (Self::Record(_), _) => return None,
            _ if self == other => self.clone(),
            _ => return None,
        })
    }

    /// Whether the two are one type, as the items of a homogeneous literal must be.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Open, _) | (_, Self::Open) => true,
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => a.is_same(b),
            (Self::Map(a, x), Self::Map(b, y)) => a.is_same(b) && x.is_same(y),
            (Self::Record(a), Self::Record(b)) => a.name == b.name,
            _ => self == other,
        }
    }

    /// Whether `argument` fits this part of a signature, given what earlier parts have bound.
    pub(crate) fn accepts(&self, argument: &Self, bindings: &mut Bindings) -> bool {
        match (self, argument) {
            (Self::Parameter(index), _) => bindings
                .get_mut(*index)
                .is_some_and(|bound| bound.join(argument).map(|joined| *bound = joined).is_some()),
            (Self::List(a), Self::List(b)) | (Self::Optional(a), Self::Optional(b)) => {
                a.accepts(b, bindings)
            }
            (Self::Map(a, x), Self::Map(b, y)) => a.accepts(b, bindings) && x.accepts(y, bindings),
            _ => self.join(argument).is_some(),
        }
    }

    /// This part of a signature with its parameters filled in, or `unbound` where nothing has.
    pub(crate) fn bound(&self, bindings: &Bindings, unbound: &Self) -> Self {
        match self {
            Self::Parameter(index) => bindings
                .get(*index)
                .filter(|bound| **bound != Self::Open)
                .unwrap_or(unbound)
                .clone(),
            Self::List(item) => Self::list(item.bound(bindings, unbound)),
            Self::Optional(value) => Self::optional(value.bound(bindings, unbound)),
            Self::Map(key, value) => {
                Self::map(key.bound(bindings, unbound), value.bound(bindings, unbound))
            }
            other => other.clone(),
        }
    }

    /// How deeply it nests. The compiler bounds that, since a type can double with each variable.
    pub(crate) fn size(&self) -> usize {
        1 + match self {
            Self::List(inner) | Self::Optional(inner) => inner.size(),
            Self::Map(key, value) => key.size() + value.size(),
            _ => 0,
        }
    }

    /// Reads a type as a signature writes it, such as `map<string,list<A>>`, and what follows it.
    fn read(text: &str) -> (Self, &str) {
        let (name, mut rest) = text.split_at(text.find(['<', '>', ',']).unwrap_or(text.len()));
        let mut inner = || {
            let (inner, after) = Self::read(rest.get(1..).unwrap_or_default());
            rest = after.strip_prefix('>').unwrap_or(after);
            inner
        };
        let read = match name {
            "A" => Self::Parameter(0),
            "B" => Self::Parameter(1),
            "list" => Self::list(inner()),
            "map" => Self::map(inner(), inner()),
            "optional" => Self::optional(inner()),
            "dyn" => Self::Dyn,
            "null" => Self::Null,
            "bool" => Self::Bool,
            "int" => Self::Int,
            "uint" => Self::Uint,
            "double" => Self::Double,
            "string" => Self::String,
            "bytes" => Self::Bytes,
            "duration" => Self::Duration,
            "timestamp" => Self::Timestamp,
            "type" => Self::Kind,
            opaque => Self::Opaque(opaque.into()),
        };
        (read, rest)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::List(item) => return write!(f, "list({item})"),
            Self::Map(key, value) => return write!(f, "map({key}, {value})"),
            Self::Optional(value) => return write!(f, "optional_type({value})"),
            Self::Null => "null",
            Self::Duration => "duration",
            Self::Timestamp => "timestamp",
            other => other.value_name().unwrap_or("dyn"),
        })
    }
}

/// One overload of a function.
#[derive(Debug)]
pub struct Signature {
    /// Whether the first parameter stands before the dot.
    pub is_method: bool,
    pub parameters: Vec<Type>,
    pub result: Type,
}

impl Signature {
    /// Reads types with spaces between them: `string . string -> bool` for a method, and
    /// `list<A> int -> A` for a function.
    pub fn read(text: &str) -> Self {
        let mut parameters: Vec<_> = text
            .split(' ')
            .filter(|word| !matches!(*word, "" | "." | "->"))
            .map(|word| Type::read(word).0)
            .collect();
        Self {
            is_method: text.contains(" . "),
            result: parameters.pop().unwrap_or(Type::Dyn),
            parameters,
        }
    }

    /// The type of the result, if the arguments fit.
    pub fn apply(&self, arguments: &[Type]) -> Option<Type> {
        let mut bindings = [Type::Open, Type::Open];
        let fits = self.parameters.len() == arguments.len()
            && self
                .parameters
                .iter()
                .zip(arguments)
                .all(|(wanted, given)| wanted.accepts(given, &mut bindings));
        fits.then(|| self.result.bound(&bindings, &Type::Open))
    }
}
