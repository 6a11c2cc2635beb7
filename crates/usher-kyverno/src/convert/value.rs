//! A value of a rule as CEL computes it. JMESPath has null for what is absent, and CEL has an error, so each
//! value knows when it is there.

use std::rc::Rc;

use serde_json::Value as Json;

use super::Converted;
use super::cel::{Cel, EMPTY_LIST, FALSE, NULL, TRUE, call, choose, literal};
use super::types::{Occurrence, TEXT, Type};

/// What JMESPath would compute.
#[derive(Clone)]
pub struct Value {
    /// It is an error unless the value is `present` and `defined`.
    pub get: Cel,
    /// Whether it is not null.
    pub present: Cel,
    /// Whether the original computes it without an error.
    pub defined: Cel,
    pub total: Total,
    pub of_type: Type,
    /// What `||` puts in its place where it is null or empty.
    pub otherwise: Option<Rc<Value>>,
}

/// An expression for a value that is no error where the value is null.
#[derive(Clone)]
pub enum Total {
    None,
    Optional(Cel),
    /// It gives an empty list.
    OrEmpty(Cel),
}

/// What a key that a map lacks leads to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    Error,
    Null,
}

impl Value {
    pub fn new(get: Cel, of_type: Type) -> Self {
        Self { get, present: TRUE, defined: TRUE, total: Total::None, of_type, otherwise: None }
    }

    pub fn null() -> Self {
        Self { present: FALSE, ..Self::new(NULL, Type::Unknown) }
    }

    pub fn flag(condition: Cel) -> Self {
        Self::new(condition, Type::Bool)
    }

    pub fn text(get: Cel) -> Self {
        Self::new(get, TEXT)
    }

    pub fn constant(json: &Json) -> Self {
        match json {
            Json::Null => Self::null(),
            Json::Object(members) => {
                let members = members.iter().map(|(key, it)| (key.clone(), Self::constant(it)));
                Self::new(literal(json.clone()), Type::Record(members.collect(), None))
            }
            _ => Self::new(literal(json.clone()), Type::of_json(json)),
        }
    }

    /// `self` with other values for some of its members.
    pub fn with_members<'k>(&self, members: impl IntoIterator<Item = (&'k str, Self)>) -> Self {
        let members = members.into_iter().map(|(key, it)| (key.to_owned(), it)).collect();
        Self { of_type: Type::Record(members, Some(Rc::new(self.clone()))), ..self.clone() }
    }

    pub fn with_type(self, of_type: Type) -> Self {
        Self { of_type, ..self }
    }

    /// The same, which is an error unless `condition` holds.
    pub fn defined_if(self, condition: Cel) -> Self {
        Self { defined: condition & self.defined, ..self }
    }

    /// Its value, if that is known.
    pub fn known(&self) -> Option<Json> {
        if self.present.is(false) {
            Some(Json::Null)
        } else {
            self.get.constant().filter(|_| self.present.is(true))
        }
    }

    /// The same where it is present.
    pub fn assumed(&self) -> Self {
        Self { present: TRUE, total: Total::None, otherwise: None, ..self.clone() }
    }

    /// The same, with an error in place of null.
    pub fn required(&self) -> Self {
        match &self.otherwise {
            Some(other) => Self { otherwise: Some(Rc::new(other.required())), ..self.clone() },
            None => self.assumed().defined_if(self.present.clone()),
        }
    }

    /// With `default` in place of null.
    pub fn or(&self, default: Cel) -> Cel {
        match &self.total {
            _ if self.present.is(true) => self.get.clone(),
            _ if self.present.is(false) => default,
            Total::Optional(optional) => optional.clone().method("orValue", [default]),
            Total::OrEmpty(list) if default == EMPTY_LIST => list.clone(),
            _ => choose(self.present.clone(), self.get.clone(), default),
        }
    }

    /// The same value with `default` in place of null.
    pub fn or_constant(&self, default: &Json) -> Self {
        let of_type = match &self.of_type {
            Type::Record(..) => Type::map_of(Type::Unknown),
            Type::Unknown if default.is_array() || default.is_object() => Type::of_json(default),
            known => known.clone(),
        };
        if self.present.is(true) {
            self.assumed()
        } else {
            Self { get: self.or(literal(default.clone())), of_type, ..self.assumed() }
        }
    }

    /// One expression for the value, which may be null.
    pub fn whole(&self) -> Cel {
        match &self.otherwise {
            Some(other) => {
                choose(self.is_own_true(), self.get.clone().dynamic(), other.whole().dynamic())
            }
            None if self.present.is(true) || self.present.is(false) => self.or(NULL),
            None if matches!(self.total, Total::Optional(_)) => self.or(NULL),
            None => choose(self.present.clone(), self.get.clone().dynamic(), NULL),
        }
    }

    /// Whether JMESPath takes it for true.
    pub fn is_true(&self) -> Cel {
        self.is_own_true() | self.otherwise.as_ref().map_or(FALSE, |it| it.is_true())
    }

    fn is_own_true(&self) -> Cel {
        let present = self.present.clone();
        match (&self.of_type, self.of_type.empty()) {
            (Type::Operation(_), _) => present,
            (Type::Bool, _) => self.or(FALSE),
            (Type::Struct(names), _)
                if names
                    .iter()
                    .all(|it| it.ends_with("VolumeSource") && !it.contains("EmptyDir")) =>
            {
                present
            }
            (_, Some(empty)) if empty.is_string() => {
                self.or(literal("")).compare("!=", literal(""))
            }
            (_, Some(empty)) => self.or(literal(empty)).size().compare(">", literal(0)),
            (Type::Unknown, _) => [FALSE, literal("")]
                .into_iter()
                .fold(present, |all, it| all & self.get.clone().compare("!=", it)),
            _ => present,
        }
    }

    /// `self || other`
    pub fn or_else(&self, other: &Self) -> Self {
        let defined = self.defined.clone() & (self.is_true() | other.defined.clone());
        let is_empty = |json: &Json| Type::of_json(json).empty().as_ref() == Some(json);
        let fits = self.of_type.is_like(&other.of_type);
        let result = match (&self.otherwise, other.known()) {
            (Some(own), _) => Self { otherwise: Some(Rc::new(own.or_else(other))), ..self.clone() },
            _ if self.is_true().is(true) => self.clone(),
            _ if self.is_true().is(false) => other.clone(),
            _ if fits
                && matches!(self.of_type, Type::Bool)
                && other.present.is(true)
                && other.otherwise.is_none() =>
            {
                Self::flag(self.is_true() | other.get.clone())
            }
            (_, Some(default)) if is_empty(&default) && (fits || self.of_type.is_unknown()) => {
                self.or_constant(&default)
            }
            (_, Some(default))
                if default.is_number()
                    && (fits || matches!(self.of_type, Type::Unknown | Type::IntOrText)) =>
            {
                self.or_constant(&default)
            }
            _ if other.otherwise.is_none()
                && (fits || self.of_type.is_unknown())
                && !self.of_type.is_list() =>
            {
                let is_own = self.is_own_true();
                let get = choose(is_own.clone(), self.get.clone(), other.get.clone());
                Self {
                    present: is_own | other.present.clone(),
                    ..Self::new(get, self.of_type.clone())
                }
            }
            _ => Self { otherwise: Some(Rc::new(other.clone())), ..self.clone() },
        };
        Self { defined, ..result }
    }

    /// `compute` on each case of the value: null, its own, and that of an `||`. It is given no other null than a known one.
    pub fn cases(&self, compute: &dyn Fn(&Self) -> Converted<Self>) -> Converted<Self> {
        let plain = Self { defined: TRUE, ..self.clone() };
        let (is_own, other) = match &self.otherwise {
            Some(other) => (self.is_own_true(), other.cases(compute)?),
            None if self.present.flag().is_some() => {
                return Ok(compute(&plain)?.defined_if(self.defined.clone()));
            }
            None => (self.present.clone(), compute(&Self::null())?),
        };
        let gives_the_same = |json: &Json| {
            other.known().is_some()
                && compute(&Self::constant(json)).is_ok_and(|it| it.known() == other.known())
        };
        let empty = self
            .of_type
            .empty()
            .or((matches!(self.of_type, Type::Int) && self.otherwise.is_none()).then(|| 0.into()));
        let result = match empty.filter(gives_the_same) {
            Some(empty) => compute(&plain.or_constant(&empty))?,
            None => {
                let own = compute(&plain.assumed())?;
                let get = if other.present.is(false) {
                    own.get
                } else {
                    choose(is_own.clone(), own.get, other.get)
                };
                let value = Self {
                    present: choose(is_own.clone(), own.present, other.present),
                    ..Self::new(get, own.of_type)
                };
                value.defined_if(choose(is_own, own.defined, other.defined))
            }
        };
        Ok(result.defined_if(self.defined.clone()))
    }

    pub fn field(&self, key: &str) -> Self {
        self.member(&literal(key), Missing::Null)
    }

    pub fn path(&self, keys: &[&str]) -> Self {
        keys.iter().fold(self.clone(), |parent, key| parent.field(key))
    }

    /// The member of a map.
    pub fn member(&self, key: &Cel, missing: Missing) -> Self {
        if let Type::Record(members, rest) = &self.of_type {
            let found =
                members.iter().find(|(own, _)| key.text() == Some(own)).map(|(_, it)| it.clone());
            return match (found, rest) {
                (Some(found), _)
                    if missing == Missing::Error && matches!(found.total, Total::Optional(_)) =>
                {
                    found.required()
                }
                (Some(found), _) => found,
                (None, Some(rest)) => rest.member(key, missing),
                (None, None) if key.text().is_some() => {
                    Self::null().defined_if(literal(missing == Missing::Null))
                }
                (None, None) => {
                    self.clone().with_type(Type::map_of(Type::Unknown)).member(key, missing)
                }
            };
        }
        let Some((of_type, occurrence)) =
            self.of_type.member(key.text()).filter(|_| !self.present.is(false))
        else {
            return Self::null().defined_if(self.defined.clone());
        };
        let get = self.get.clone().at(key.clone(), false);
        let has =
            if occurrence == Occurrence::Always { TRUE } else { self.get.clone().has(key.clone()) };
        let is_set =
            if occurrence == Occurrence::Nullable { get.clone().compare("!=", NULL) } else { TRUE };
        let value = Self::new(get, of_type).defined_if(self.defined.clone());
        if missing == Missing::Error && occurrence != Occurrence::Always {
            return Self { present: self.present.clone() & is_set, ..value }
                .defined_if(!self.present.clone() | has);
        }
        let optional = match &self.total {
            _ if occurrence == Occurrence::Nullable => None,
            _ if self.present.is(true) => Some(self.get.clone().at(key.clone(), true)),
            Total::Optional(parent) => Some(parent.clone().at(key.clone(), true)),
            _ => None,
        };
        let present = match &optional {
            Some(optional) if !self.present.is(true) && !has.is(true) => {
                optional.clone().method("hasValue", [])
            }
            _ => self.present.clone() & has & is_set,
        };
        Self { present, total: optional.map_or(Total::None, Total::Optional), ..value }
    }

    /// The item of a list. A negative index counts from the end.
    pub fn item_at(&self, index: i64) -> Self {
        if self.present.is(false) || !self.of_type.is_list() && !self.of_type.is_unknown() {
            return Self::null();
        }
        let list = self.or(EMPTY_LIST);
        let position = if index < 0 {
            Cel::Chain("-", vec![list.clone().size(), literal(-index)])
        } else {
            literal(index)
        };
        let present =
            list.clone().size().compare(">", literal(if index < 0 { -index - 1 } else { index }));
        let total = Total::Optional(list.at(position.clone(), true));
        Self {
            present,
            total,
            ..Self::new(self.get.clone().at(position, false), self.of_type.item())
        }
        .defined_if(self.defined.clone())
    }

    /// A present value as a string. Kyverno writes a map or a list as JSON.
    pub fn as_text(&self) -> Cel {
        match (&self.of_type, self.known()) {
            (_, Some(Json::String(_))) | (Type::Text(_) | Type::Operation(_), _) => {
                self.get.clone()
            }
            (_, Some(other)) => literal(other.to_string()),
            (of_type, _) if of_type.is_list() || of_type.is_map() => {
                call("json.marshal", [self.get.clone().dynamic()])
            }
            _ => call("string", [self.get.clone()]),
        }
    }
}
