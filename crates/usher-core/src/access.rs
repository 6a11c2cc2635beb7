//! What a policy can read, write or call with usher's rights, as its compiled form tells.
//!
//! The description may say more than a policy does, and never less. usher's own missing rights, the
//! check of a policy's author and the list of `usher check` all follow from it.

use super::kinds::split_api_version;
use super::program::{Name, Target};
use super::request::Operations;

/// How many accesses of one policy are told apart.
pub const MAX_ACCESSES: usize = 1024;
/// The cause of the [`Access::Anything`] that stands for the others.
pub const TOO_MANY_ACCESSES: &str = "is past the limit of 1024 reads and writes";

/// One thing that a policy can do.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    /// Reads or writes objects of the API server.
    Objects(ObjectAccess),
    /// Calls a URL that starts with `url`. An empty one is any.
    Service {
        /// The part of the URL that no request can change.
        url: String,
    },
    /// Reads image registries, whichever a request or a variable names.
    Registry,
    /// Has a provider read a Secret. None of its data reaches the policy.
    OwnSecret {
        /// Empty for the one that goes with the policy.
        namespace: String,
        /// Empty if a variable decides it.
        name: String,
    },
    /// Reads the GlobalContextEntry of this name, or any.
    GlobalEntry(Name),
    /// There is no telling. The text completes "the policy ...".
    Anything(&'static str),
}

/// An access, and the path of the field that asks for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldAccess {
    /// Such as `spec.rules[0].context[1].apiCall`.
    pub field: String,
    /// What that field makes the policy do.
    pub access: Access,
}

/// All that one policy can do.
#[derive(Default, PartialEq, Eq)]
pub struct Reach {
    /// Each with the field that asks for it.
    pub accesses: Vec<FieldAccess>,
    /// Whether its reads and writes are made in its own namespace or not at all.
    pub is_confined: bool,
}

/// A use of objects of the API server.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectAccess {
    /// What is done with them.
    pub usage: Usage,
    /// Their API group. The empty name is the core group.
    pub group: Name,
    /// Their kind or resource, whichever the policy names.
    pub object_type: ObjectType,
    /// The empty name is the main resource.
    pub subresource: Name,
    /// Empty for any.
    pub namespace: String,
    /// Empty for any.
    pub name: String,
    /// The `roleRef` that is written, should the objects be role bindings.
    pub role: RoleRef,
    /// Whether this is the widest case of a type or path that has a variable in it.
    pub is_widened: bool,
}

/// How a policy names a type of object.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ObjectType {
    /// A wildcard, or a name that a variable decides.
    Any,
    /// Such as `Deployment`.
    Kind(String),
    /// Such as `deployments`.
    Resource(String),
}

/// A role that a binding names. An empty part is any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RoleRef {
    /// `Role` or `ClusterRole`.
    pub kind: String,
    /// The role's `metadata.name`.
    pub name: String,
}

/// What is done with objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Usage {
    /// One is read by its name.
    Get,
    /// Many are read in one request.
    List,
    /// They are read from a cache.
    Watch,
    /// A body is posted to the resource.
    Post,
    /// A SubjectAccessReview is made, which no namespace confines.
    Review,
    /// They are created by a generate rule.
    Generate {
        /// Whether they are then also updated and deleted.
        synchronized: bool,
        /// Whether an update of the trigger writes them again, also if they are not synchronized.
        rewritten: bool,
    },
    /// They are the sources of generated objects.
    Clone,
    /// Stored ones are changed.
    Update,
    /// Stored ones are deleted.
    Delete,
    /// Their content can go into other objects, or to a service.
    Trigger {
        /// Whether stored objects trigger the rule too, and not only new requests.
        for_existing: bool,
    },
    /// They are changed at admission.
    Mutate(Operations),
    /// They are only judged.
    Match,
}

impl Access {
    /// Attributes it to the policy's field at this path.
    pub fn at(self, field: &str) -> FieldAccess {
        FieldAccess { field: field.to_owned(), access: self }
    }

    /// The use of objects, unless it is another sort of access.
    pub fn objects(&self) -> Option<&ObjectAccess> {
        if let Self::Objects(objects) = self { Some(objects) } else { None }
    }
}

impl From<ObjectAccess> for Access {
    fn from(objects: ObjectAccess) -> Self {
        Self::Objects(objects)
    }
}

impl ObjectAccess {
    /// Of the main resource, whatever the namespace and name.
    pub fn new(usage: Usage, group: Name, object_type: ObjectType) -> Self {
        Self {
            usage,
            group,
            object_type,
            subresource: Name::new(""),
            namespace: String::new(),
            name: String::new(),
            role: RoleRef::default(),
            is_widened: false,
        }
    }

    /// A use of any object of `resource`, in any namespace.
    pub fn of_resource(usage: Usage, group: &str, resource: &str) -> Self {
        Self::new(usage, Name::new(group), ObjectType::Resource(resource.to_owned()))
    }

    /// Of whatever a variable may name in `group`.
    pub fn widest(usage: Usage, group: Name) -> Self {
        Self {
            subresource: Name::Any,
            is_widened: true,
            ..Self::new(usage, group, ObjectType::Any)
        }
    }

    /// Each part is absent if a variable gives it. An empty `api_version` is that of any group.
    pub fn of_kind(usage: Usage, api_version: Option<&str>, kind: Option<&str>) -> Self {
        let group = match api_version {
            None | Some("" | "*") => Name::Any,
            Some(api_version) => Name::new(split_api_version(api_version).0),
        };
        let Some(kind) = kind else { return Self::widest(usage, group) };
        let object_type = if Name::new(kind) == Name::Any {
            ObjectType::Any
        } else {
            ObjectType::Kind(kind.into())
        };
        Self { is_widened: api_version.is_none(), ..Self::new(usage, group, object_type) }
    }

    /// Of the objects that the requests of `target` are about.
    pub fn of_target(usage: Usage, target: &Target) -> Self {
        let object_type = match (&target.parent, &target.resource) {
            (Name::Is(kind), _) => ObjectType::Kind(kind.to_string()),
            (_, Name::Is(resource)) => ObjectType::Resource(resource.to_string()),
            _ => ObjectType::Any,
        };
        Self {
            subresource: target.subresource.clone(),
            ..Self::new(usage, target.group.clone(), object_type)
        }
    }

    /// The group and the name to look the type up by, if the policy spells it out. An empty group
    /// is the first that has the name.
    pub fn literal_type(&self) -> Option<(&str, &str)> {
        let name = self.object_type.name().filter(|_| !self.is_widened)?;
        Some((self.group.only().unwrap_or_default(), name))
    }
}

impl ObjectType {
    /// The kind or resource as the policy writes it, unless any will do.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Any => None,
            Self::Kind(name) | Self::Resource(name) => Some(name),
        }
    }
}

/// The verbs that usher's own account needs for one access.
pub struct RequiredVerbs {
    /// The field that asks for them. Empty for triggers and scans.
    pub field: String,
    /// What they are used on.
    pub objects: ObjectAccess,
    /// Without these the rule cannot work.
    pub required: Vec<&'static str>,
    /// Without these it only notices changes late.
    pub optional: Vec<&'static str>,
}

impl RequiredVerbs {
    /// Those that the usage of `objects` takes.
    pub fn new(field: &str, objects: ObjectAccess) -> Self {
        let (required, optional): (&[_], &[_]) = match objects.usage {
            Usage::Get => (&["get"], &[]),
            Usage::List => (&["list"], &[]),
            Usage::Watch => (&["list", "watch"], &[]),
            Usage::Post | Usage::Review => (&["create"], &[]),
            Usage::Generate { synchronized: true, .. } => {
                (&["get", "create", "update", "delete"], &[])
            }
            Usage::Generate { rewritten: true, .. } => (&["get", "create", "update"], &[]),
            Usage::Generate { .. } => (&["get", "create"], &[]),
            Usage::Clone => (&["get", "list"], &[]),
            Usage::Trigger { for_existing: false } => (&["get"], &["watch"]),
            Usage::Trigger { for_existing: true } => (&["get", "list"], &["watch"]),
            Usage::Update => (&["get", "list", "update"], &[]),
            Usage::Delete => (&["list", "delete"], &[]),
            Usage::Mutate(_) => (&[], &[]),
            // For a scan.
            Usage::Match => (&[], &["get", "list"]),
        };
        Self {
            field: field.to_owned(),
            objects,
            required: required.to_vec(),
            optional: optional.to_vec(),
        }
    }

    /// For the stored objects that requests are about.
    pub fn for_stored(targets: &[Target], usage: Usage) -> impl Iterator<Item = Self> {
        let main = targets.iter().filter(|target| target.subresource.admits(""));
        main.map(move |target| Self::new("", ObjectAccess::of_target(usage, target)))
    }
}
