//! What deletes stored objects: cleanup policies, DeletingPolicies and the TTL label.
//!
//! A policy is a program of the phase `Cleanup`, whose pass says that an object is to be deleted. Nothing
//! here deletes anything.

mod label_check;
mod policy;
mod schedule;
pub mod ttl;
mod verdict;

use std::str::FromStr;

use jiff::Timestamp;
use usher_core::access::{Access, FieldAccess, ObjectAccess, RequiredVerbs, Usage};
use usher_core::policy::Policy;
use usher_core::program::{Name, Target};
use usher_core::request::Operations;
use usher_core::spec::Field;

pub(crate) use self::label_check::{LABEL_HOOKS, TtlLabelGuard, label_programs};
pub(crate) use self::policy::{CleanupPolicy, CleanupRunner};
pub use self::schedule::Schedule;
pub(crate) use self::schedule::Syntax;
pub(crate) use self::verdict::{Deleter, Judge, Verdict};
use crate::cel::CelPolicy;

/// What a server says of a policy or a label that would delete objects, unless it has been told to.
pub const OFF: &str = "usher deletes nothing without --cleanup";

/// Said of a policy that has a wildcard for its resources.
pub(crate) const WILDCARD: &str = "as in Kyverno, a wildcard deletes nothing; name each group, version and resource, or each kind";

/// The values of a deletion's `propagationPolicy`.
const PROPAGATIONS: [(&str, &str); 3] =
    [("Foreground", "Foreground"), ("Background", "Background"), ("Orphan", "Orphan")];

/// The resources whose objects a server may delete. By default there are none.
#[derive(Clone, Default)]
pub struct Deletable(pub Vec<ResourceName>);

/// A resource with its group, such as `jobs.batch`. Either may be `*`, and `*` alone is all.
#[derive(Clone)]
pub struct ResourceName {
    group: Name,
    resource: Name,
}

impl FromStr for ResourceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (resource, group) =
            text.split_once('.').unwrap_or((text, if text == "*" { "*" } else { "" }));
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        if resource.is_empty()
            || [resource, group].iter().any(|it| *it != "*" && !it.bytes().all(is_plain))
        {
            return Err("expected a resource such as pods or jobs.batch");
        }
        Ok(Self { group: Name::new(group), resource: Name::new(resource) })
    }
}

impl Deletable {
    /// Whether there are any.
    pub fn is_on(&self) -> bool {
        !self.0.is_empty()
    }

    /// Whether this resource is among them.
    pub fn includes(&self, group: &str, resource: &str) -> bool {
        self.0.iter().any(|it| it.group.admits(group) && it.resource.admits(resource))
    }

    /// Why no object of this resource is deleted, unless it is among them.
    pub fn obstacle(&self, group: &str, resource: &str) -> Option<String> {
        let dot = if group.is_empty() { "" } else { "." };
        let unnamed = || format!("--cleanup does not name {resource}{dot}{group}");
        (!self.includes(group, resource))
            .then(|| if self.is_on() { unnamed() } else { OFF.to_owned() })
    }

    /// The writes of their objects.
    pub fn targets(&self) -> Vec<Target> {
        let target = |it: &ResourceName| Target {
            resource: it.resource.clone(),
            subresource: Name::Any,
            ..Target::writes(it.group.spelt(), "*")
        };
        self.0.iter().map(target).collect()
    }
}

/// What is known of a policy that deletes, without evaluating it.
pub struct Deletion {
    /// Absent if it has a mistake.
    pub schedule: Option<Schedule>,
    /// Absent for the default of each resource.
    pub propagation: Option<&'static str>,
    /// The resources that it lists. Upstream lists each by its exact name, so a wildcard names none.
    pub targets: Vec<Target>,
    /// Those that it matches in a test, where nothing is listed.
    matched: Vec<Target>,
    /// When a cluster stored it.
    pub created: Option<Timestamp>,
}

/// Whether a namespaced policy may set the TTL label, which takes its author's right to delete.
pub(crate) fn names_ttl_label(document: &Field<'_>) -> bool {
    !document.json.at_path(&["metadata", "namespace"]).is_null()
        && document.json.at("spec").to_string().contains("cleanup.kyverno.io")
}

/// Nothing for a policy that deletes nothing.
pub fn deletion_of(policy: &Policy) -> Option<&Deletion> {
    let of_cel = || policy.body.downcast_ref::<CelPolicy>()?.deletion.as_ref();
    policy.body.downcast_ref().map(|it: &CleanupPolicy| &it.deletion).or_else(of_cel)
}

impl Deletion {
    pub(crate) fn parse(
        document: &Field<'_>,
        syntax: Syntax,
        matched: Vec<Target>,
        named: Vec<Target>,
    ) -> Self {
        let spec = document.get("spec");
        let as_stored = |it: Target| Target { operations: Operations::WRITES, ..it };
        Self {
            schedule: Schedule::parse(&spec.get("schedule"), syntax),
            propagation: spec.get("deletionPropagationPolicy").one_of(&PROPAGATIONS),
            targets: named.into_iter().map(as_stored).collect(),
            matched: matched.into_iter().map(as_stored).collect(),
            created: document.json.at_path(&["metadata", "creationTimestamp"]).text().parse().ok(),
        }
    }

    /// Whether it lists this version of a resource. `first_group` is the first that serves its kind, which a
    /// kind without a group stands for.
    pub fn lists(&self, [group, version, kind, resource]: [&str; 4], first_group: &str) -> bool {
        self.targets.iter().any(|it| {
            it.subresource.admits("")
                && it.version.admits(version)
                && it.kind.admits(kind)
                && it.resource.admits(resource)
                && it.group.admits(group)
                && (it.group != Name::Any || group == first_group)
        })
    }

    pub(crate) fn required_verbs(&self) -> Vec<RequiredVerbs> {
        RequiredVerbs::for_stored(&self.targets, Usage::Delete).collect()
    }

    pub(crate) fn accesses(&self, field: &str) -> impl Iterator<Item = FieldAccess> {
        let main = self.targets.iter().filter(|target| target.subresource.admits(""));
        main.map(|target| Access::from(ObjectAccess::of_target(Usage::Delete, target)).at(field))
    }
}
