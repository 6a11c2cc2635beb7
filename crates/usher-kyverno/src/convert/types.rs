//! What is known of the type of a value, mostly from the table of built-in types.

use std::rc::Rc;

use serde_json::Value as Json;
use usher_core::built_in_types::{self, Presence};
use usher_core::request::Operations;

use super::value::Value;

/// The fields that an API server requires although their types do not tell, by the last part of the type's name.
const REQUIRED: [(&str, &[&str]); 10] = [
    ("*", &["apiVersion", "kind", "jobTemplate", "roleRef", "template"]),
    ("Container", &["image"]),
    ("EphemeralContainer", &["image"]),
    ("PodSpec", &["containers"]),
    ("PolicyRule", &["verbs"]),
    ("PodTemplateSpec", &["spec"]),
    ("JobTemplateSpec", &["spec"]),
    ("HTTPIngressRuleValue", &["paths"]),
    ("HorizontalPodAutoscalerSpec", &["scaleTargetRef"]),
    ("PodDisruptionBudget", &["spec"]),
];
/// The kinds that cannot be without a `spec`.
const WITH_SPEC: [&str; 12] = [
    "CronJob",
    "DaemonSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "Ingress",
    "Job",
    "PersistentVolumeClaim",
    "Pod",
    "ReplicaSet",
    "ReplicationController",
    "Service",
    "StatefulSet",
];

/// Whether a text can hold wildcards that mean something. Kyverno's set operators take either side for the pattern.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wildcards {
    None,
    /// Only `*` alone, as among the verbs of a role.
    Whole,
    Any,
    /// It is the data of a ConfigMap, which may also be a JSON list.
    Configured,
}

/// The type of a value.
#[derive(Clone, Default)]
pub enum Type {
    #[default]
    Unknown,
    Bool,
    Int,
    Float,
    Text(Wildcards),
    /// A manifest may have a number in its place.
    Quantity,
    IntOrText,
    List(Rc<Type>),
    Map(Rc<Type>),
    /// Any of these built-in types.
    Struct(Rc<[&'static str]>),
    /// A map whose listed members are known. The others are those of the value that follows.
    Record(Rc<[(String, Value)]>, Option<Rc<Value>>),
    /// `request.operation`, which is one of these.
    Operation(Operations),
    /// A list of containers, seen as Kyverno's map from their names to their images.
    Images,
    /// The reference of an image, seen as Kyverno's map of its parts.
    Image,
}

pub const TEXT: Type = Type::Text(Wildcards::None);

/// Whether a map has a key.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occurrence {
    Always,
    Optional,
    /// It may be absent, and it may be null.
    Nullable,
}

impl Type {
    pub fn list_of(item: Self) -> Self {
        Self::List(Rc::new(item))
    }

    pub fn map_of(value: Self) -> Self {
        Self::Map(Rc::new(value))
    }

    pub fn of_json(json: &Json) -> Self {
        match json {
            Json::Bool(_) => Self::Bool,
            Json::Number(number) => {
                if number.is_f64() {
                    Self::Float
                } else {
                    Self::Int
                }
            }
            Json::String(_) => Self::Text(Wildcards::Any),
            Json::Array(items) => Self::list_of(Self::common(items.iter().map(Self::of_json))),
            Json::Object(_) => Self::map_of(Self::Unknown),
            Json::Null => Self::Unknown,
        }
    }

    /// `shape` is as the table of built-in types has it, for a field with this `name`.
    pub fn of_shape(shape: &'static str, name: &str) -> Self {
        match shape {
            _ if let Some(item) = shape.strip_prefix('[') => {
                Self::list_of(Self::of_shape(item, name))
            }
            _ if let Some(value) = shape.strip_prefix('{') => {
                Self::map_of(Self::of_shape(value, name))
            }
            "text" | "bytes" => Self::Text(match name {
                "verbs" | "apiGroups" | "resources" | "resourceNames" | "nonResourceURLs" => {
                    Wildcards::Whole
                }
                "host" | "hosts" => Wildcards::Any,
                _ => Wildcards::None,
            }),
            "bool" => Self::Bool,
            "int" => Self::Int,
            "quantity" | "milli-quantity" => Self::Quantity,
            "int-or-text" => Self::IntOrText,
            "any" => Self::Unknown,
            _ => Self::Struct(Rc::new([shape])),
        }
    }

    /// The type of a value that has one of `types`.
    pub fn common(types: impl IntoIterator<Item = Self>) -> Self {
        types.into_iter().reduce(Self::merged).unwrap_or_default()
    }

    fn merged(self, other: Self) -> Self {
        match (self, other) {
            (Self::Struct(a), Self::Struct(b)) => Self::Struct(
                a.iter().chain(b.iter().filter(|it| !a.contains(it))).copied().collect(),
            ),
            (Self::List(a), Self::List(b)) => {
                Self::list_of(Self::merged(Self::clone(&a), Self::clone(&b)))
            }
            (Self::Map(a), Self::Map(b)) => {
                Self::map_of(Self::merged(Self::clone(&a), Self::clone(&b)))
            }
            (Self::Record(..), _) => Self::Unknown,
            (a, b) if a.is_like(&b) => a,
            _ => Self::Unknown,
        }
    }

    /// Whether both are the same sort of JSON value.
    pub fn is_like(&self, other: &Self) -> bool {
        std::mem::discriminant(self) == std::mem::discriminant(other)
            || self.is_map() && other.is_map()
            || self.is_text() && other.is_text()
    }

    pub fn is_map(&self) -> bool {
        matches!(self, Self::Map(_) | Self::Struct(_) | Self::Record(..))
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_) | Self::Quantity | Self::Operation(_))
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Float)
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Unknown)
    }

    pub fn is_list(&self) -> bool {
        matches!(self, Self::List(_))
    }

    /// That of the items of a list, or of the values of a map.
    pub fn item(&self) -> Self {
        if let Self::List(item) | Self::Map(item) = self {
            Self::clone(item)
        } else {
            Self::Unknown
        }
    }

    /// The value of this type that JMESPath takes for false, if it has one.
    pub fn empty(&self) -> Option<Json> {
        match self {
            Self::Bool => Some(false.into()),
            Self::List(_) | Self::Images => Some(Json::Array(Vec::new())),
            _ if self.is_map() => Some(Json::Object(Default::default())),
            _ => self.is_text().then(|| "".into()),
        }
    }

    /// Nothing if no value of this type has members.
    pub fn member(&self, key: Option<&str>) -> Option<(Self, Occurrence)> {
        match (self, key) {
            (Self::Map(value), _) => Some((Self::clone(value), Occurrence::Optional)),
            (Self::Struct(names), Some(key)) => {
                let found = Vec::from_iter(names.iter().map(|name| field_of(name, key)));
                let occurrence = found
                    .iter()
                    .map(|it| it.as_ref().map_or(Occurrence::Optional, |(_, it)| *it))
                    .max()?;
                Some((Self::common(found.into_iter().flatten().map(|(it, _)| it)), occurrence))
            }
            (Self::Unknown, Some("metadata")) => {
                Some((Self::Struct(Rc::new(["meta.v1.ObjectMeta"])), Occurrence::Optional))
            }
            (Self::Unknown | Self::Struct(_), _) => Some((Self::Unknown, Occurrence::Optional)),
            _ => None,
        }
    }
}

/// A manifest that no API server has decoded lacks defaults, so only what validation demands is always there.
fn field_of(owner: &'static str, key: &str) -> Option<(Type, Occurrence)> {
    let fields = built_in_types::fields(owner)?;
    let field = fields.iter().find(|field| field.name == key)?;
    let short = owner.rsplit('.').next().unwrap_or(owner);
    let is_kind = fields.iter().any(|it| it.name == "apiVersion")
        && fields.iter().any(|it| it.name == "metadata");
    let is_listed = REQUIRED.iter().any(|(name, keys)| {
        (*name == short || *name == "*" && (is_kind || key.ends_with("emplate")))
            && keys.contains(&key)
    });
    let is_required =
        is_listed || is_kind && key == "metadata" || WITH_SPEC.contains(&short) && key == "spec";
    let occurrence = match field.presence {
        _ if is_required => Occurrence::Always,
        Presence::Always if field.shape == "text" && !short.ends_with("Info") => Occurrence::Always,
        Presence::Always if field.shape.starts_with(['[', '{']) => Occurrence::Nullable,
        Presence::Nullable => Occurrence::Nullable,
        _ => Occurrence::Optional,
    };
    Some((Type::of_shape(field.shape, key), occurrence))
}
