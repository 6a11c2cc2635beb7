//! The permissions that usher needs for a policy, and which of them it lacks.
//!
//! Only the types that a policy spells out are asked for. A question that gets no answer, as
//! without a cluster, finds nothing missing.

use std::fmt;

use crate::model::access::{ObjectAccess, Usage};
use crate::model::background::{Duty, Upkeep};
use crate::model::budget::Halt;
use crate::model::json::Json;
use crate::model::lookup::{ACCESS_REVIEWS, Call, Destination, Lookup, Need};
use crate::model::permission::Permission;
use crate::model::policy::Policy;
use crate::model::program::Target;
use crate::store::duties;

const OWN_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// The account that usher has.
#[derive(Clone, Copy)]
pub enum Account<'a> {
    /// Whichever makes the lookups.
    Own,
    Named {
        namespace: &'a str,
        name: &'a str,
    },
}

/// Verbs that usher may not use on one resource.
#[derive(PartialEq, Eq)]
pub struct MissingRight {
    /// The field that asks for it. Empty for triggers and scans.
    pub path: String,
    verbs: Vec<&'static str>,
    objects: String,
    /// Whether the rule cannot work without it. Otherwise it only notices changes late.
    pub is_vital: bool,
}

impl fmt::Display for MissingRight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "usher may not {} {}", self.verbs.join(", "), self.objects)
    }
}

/// The verbs that usher needs for one access.
struct Needed {
    field: String,
    objects: ObjectAccess,
    vital: Vec<&'static str>,
    optional: Vec<&'static str>,
}

impl Needed {
    fn new(field: &str, objects: ObjectAccess, upkeep: Option<Upkeep>) -> Self {
        let is_synchronized = upkeep.is_some_and(|upkeep| upkeep.synchronized);
        let mut vital = match objects.usage {
            Usage::Get | Usage::Trigger { for_existing: false } => vec!["get"],
            Usage::List => vec!["list"],
            Usage::Watch => vec!["list", "watch"],
            Usage::Post | Usage::Review => vec!["create"],
            Usage::Generate { synchronized: true } => vec!["get", "create", "update", "delete"],
            Usage::Generate { synchronized: false } => vec!["get", "create"],
            Usage::Clone | Usage::Trigger { for_existing: true } => vec!["get", "list"],
            Usage::Update => vec!["get", "list", "update"],
            Usage::Mutate(_) | Usage::Match => Vec::new(),
        };
        if matches!(objects.usage, Usage::Generate { .. })
            && upkeep.is_some_and(|it| it.server_side)
        {
            vital.push("patch");
        }
        let mut optional = match objects.usage {
            // For a scan.
            Usage::Match => vec!["get", "list"],
            // To see changes at once, and a trigger that is gone.
            Usage::Trigger { .. } if upkeep.is_some() => vec!["list", "watch"],
            Usage::Trigger { .. } => vec!["watch"],
            _ if is_synchronized => vec!["list", "watch"],
            _ => Vec::new(),
        };
        optional.retain(|verb| !vital.contains(verb));
        Self { field: field.to_owned(), objects, vital, optional }
    }
}

/// For the stored objects that requests are about.
fn for_stored(targets: &[Target], usage: Usage, upkeep: Option<Upkeep>) -> Vec<Needed> {
    let main = targets.iter().filter(|target| target.subresource.admits(""));
    main.map(|target| Needed::new("", ObjectAccess::of_target(usage, target), upkeep)).collect()
}

fn for_duty(duty: &Duty) -> impl Iterator<Item = Needed> {
    let written = duty
        .accesses
        .iter()
        .filter_map(|it| Some(Needed::new(&it.field, it.access.objects()?.clone(), duty.upkeep)));
    let trigger = Usage::Trigger { for_existing: duty.for_existing };
    written.chain(for_stored(&duty.triggers, trigger, duty.upkeep))
}

/// For generating and changing other objects.
pub fn missing_for_duties(policy: &Policy, lookup: &dyn Lookup) -> Result<Vec<MissingRight>, Halt> {
    missing(policy, duties(policy).iter().flat_map(for_duty), Account::Own, lookup)
}

/// The same for its lookups too, and for a scan of `scanned`.
pub fn missing_for_all(
    policy: &Policy,
    scanned: &[Target],
    account: Account<'_>,
    lookup: &dyn Lookup,
) -> Result<Vec<MissingRight>, Halt> {
    let lookups = policy.lookups.iter();
    let lookups =
        lookups.filter_map(|it| Some(Needed::new(&it.field, it.access.objects()?.clone(), None)));
    let all = duties(policy).iter().flat_map(for_duty).chain(lookups);
    missing(policy, all.chain(for_stored(scanned, Usage::Match, None)), account, lookup)
}

fn missing(
    policy: &Policy,
    all: impl Iterator<Item = Needed>,
    account: Account<'_>,
    lookup: &dyn Lookup,
) -> Result<Vec<MissingRight>, Halt> {
    let mut missing = Vec::new();
    let mut halt = None;
    for mut needed in all {
        if !policy.id.namespace.is_empty() {
            needed.objects.namespace = policy.id.namespace.to_string();
        }
        for is_vital in [true, false] {
            // One round asks all that it can.
            match account.missing(&needed, is_vital, lookup) {
                Ok(found) => missing.extend(found.filter(|found| !missing.contains(found))),
                Err(halted) => halt = Some(halted),
            }
        }
    }
    halt.map_or(Ok(missing), Err)
}

impl Account<'_> {
    fn missing(
        self,
        needed: &Needed,
        is_vital: bool,
        lookup: &dyn Lookup,
    ) -> Result<Option<MissingRight>, Halt> {
        let objects = &needed.objects;
        let Some((group, name)) = objects.literal_type() else { return Ok(None) };
        let served = lookup.get(&Need::Served { group, resource: name })?.unwrap_or_default();
        let group = served.at("group").text();
        if served.is_null() || !objects.group.admits(group) {
            return Ok(None);
        }
        let is_namespaced = served.at("namespaced") == Json::Bool(true);
        let namespace = if is_namespaced { &*objects.namespace } else { "" };
        let permission = |verb| {
            // A target is found by its main resource.
            let is_main = objects.usage == Usage::Update && verb != "update";
            let subresource = objects.subresource.only().filter(|_| !is_main);
            Permission {
                subresource: subresource.unwrap_or_default().to_owned(),
                ..Permission::new(verb, group, served.at("resource").text(), namespace)
            }
        };
        let verbs = if is_vital { &needed.vital } else { &needed.optional };
        let answers: Vec<_> =
            verbs.iter().map(|verb| self.is_refused(&permission(*verb), lookup)).collect();
        let mut refused = Vec::new();
        for (verb, is_refused) in verbs.iter().zip(answers) {
            refused.extend(is_refused?.then_some(*verb));
        }
        let Some(objects) = refused.last().map(|verb| permission(*verb).objects()) else {
            return Ok(None);
        };
        Ok(Some(MissingRight { path: needed.field.clone(), verbs: refused, objects, is_vital }))
    }

    fn is_refused(self, permission: &Permission, lookup: &dyn Lookup) -> Result<bool, Halt> {
        let (path, review) = match self {
            Self::Own => (OWN_REVIEWS, permission.review(Json::Null)),
            Self::Named { namespace, name } => {
                let username = format!("system:serviceaccount:{namespace}:{name}");
                let own_group = format!("system:serviceaccounts:{namespace}");
                let groups = ["system:authenticated", "system:serviceaccounts", &own_group]
                    .map(Json::String);
                let user =
                    [("username", Json::String(&username)), ("groups", Json::Array(&groups))];
                (ACCESS_REVIEWS, permission.review(Json::Object(&user)))
            }
        };
        let body = review.to_string();
        let call = Call { destination: Destination::ApiServer(path), body: Some(&body) };
        let answer = lookup.get(&Need::Call(call))?.unwrap_or_default();
        Ok(answer.at_path(&["status", "allowed"]) == Json::Bool(false))
    }
}
