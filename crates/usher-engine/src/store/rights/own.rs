//! The permissions that usher needs for a policy, and which of them it lacks.
//!
//! Only the types that a policy spells out are asked for. A question that gets no answer, as
//! without a cluster, finds nothing missing.

use std::fmt;

use usher_core::access::{Access, RequiredVerbs, Usage};
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{ACCESS_REVIEWS, Call, Destination, Lookup, LookupQuery};
use usher_core::policy::Policy;
use usher_core::policy_kind::KindRole;
use usher_core::program::Target;

use crate::store::Registry;
use usher_core::permission::Permission;

const OWN_REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";

/// The account that usher has.
#[derive(Clone, Copy)]
pub enum Account<'a> {
    /// Whichever makes the lookups.
    Own,
    /// A ServiceAccount.
    Named {
        /// Its namespace.
        namespace: &'a str,
        /// Its name.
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
    pub is_required: bool,
}

impl fmt::Display for MissingRight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "usher may not {} {}", self.verbs.join(", "), self.objects)
    }
}

impl Registry {
    fn background_verbs(&self, policy: &Policy) -> Vec<RequiredVerbs> {
        self.dialect_of(policy).and_then(|it| it.background_verbs(policy)).unwrap_or_default()
    }

    /// What usher lacks to generate, change and delete the objects that `policy` asks for.
    pub fn missing_for_background_rules(
        &self,
        policy: &Policy,
        lookup: &dyn Lookup,
    ) -> Result<Vec<MissingRight>, Halt> {
        missing(policy, self.background_verbs(policy).into_iter(), Account::Own, lookup)
    }

    /// The same for its lookups too, and for a scan of `scanned`.
    pub fn missing_for_all(
        &self,
        policy: &Policy,
        scanned: &[Target],
        account: Account<'_>,
        lookup: &dyn Lookup,
    ) -> Result<Vec<MissingRight>, Halt> {
        let lookups = policy.lookups.iter();
        let lookups = lookups
            .filter_map(|it| Some(RequiredVerbs::new(&it.field, it.access.objects()?.clone())));
        let all = self.background_verbs(policy).into_iter().chain(lookups);
        missing(
            policy,
            all.chain(RequiredVerbs::for_stored(scanned, Usage::Match)),
            account,
            lookup,
        )
    }
}

fn missing(
    policy: &Policy,
    all: impl Iterator<Item = RequiredVerbs>,
    account: Account<'_>,
    lookup: &dyn Lookup,
) -> Result<Vec<MissingRight>, Halt> {
    let mut missing = Vec::new();
    let mut halt = None;
    for mut needed in all {
        // A configuration is for the whole cluster, wherever it is stored.
        if !policy.id.namespace.is_empty() && policy.kind.role != KindRole::Configuration {
            needed.objects.namespace = policy.id.namespace.to_string();
        }
        for is_required in [true, false] {
            // One round asks all that it can.
            match account.missing(&needed, is_required, lookup) {
                Ok(found) => missing.extend(found.filter(|found| !missing.contains(found))),
                Err(halted) => halt = Some(halted),
            }
        }
    }
    halt.map_or(Ok(missing), Err)
}

impl Account<'_> {
    /// The Secrets that providers read for `policy`, and that this account may not. One that a
    /// cluster-wide policy names without a namespace is in `usual_namespace`.
    pub fn unreadable_secrets(
        self,
        policy: &Policy,
        usual_namespace: &str,
        lookup: &dyn Lookup,
    ) -> Result<Vec<MissingRight>, Halt> {
        let mut missing = Vec::new();
        for read in &policy.lookups {
            let Access::OwnSecret { namespace, name } = &read.access else { continue };
            let namespace =
                [&*policy.id.namespace, namespace].into_iter().find(|it| !it.is_empty());
            let permission =
                Permission::get("", "secrets", namespace.unwrap_or(usual_namespace), name);
            if !name.is_empty() && self.is_refused(&permission, lookup)? {
                let objects = permission.objects();
                missing.push(MissingRight {
                    path: read.field.clone(),
                    verbs: vec!["get"],
                    objects,
                    is_required: true,
                });
            }
        }
        Ok(missing)
    }

    fn missing(
        self,
        needed: &RequiredVerbs,
        is_required: bool,
        lookup: &dyn Lookup,
    ) -> Result<Option<MissingRight>, Halt> {
        let objects = &needed.objects;
        let Some((group, name)) = objects.literal_type() else { return Ok(None) };
        let served =
            lookup.get(&LookupQuery::Served { group, resource: name })?.unwrap_or_default();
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
        let verbs = if is_required { &needed.required } else { &needed.optional };
        let answers: Vec<_> =
            verbs.iter().map(|verb| self.is_refused(&permission(*verb), lookup)).collect();
        let mut refused = Vec::new();
        for (verb, is_refused) in verbs.iter().zip(answers) {
            refused.extend(is_refused?.then_some(*verb));
        }
        let Some(objects) = refused.last().map(|verb| permission(*verb).objects()) else {
            return Ok(None);
        };
        Ok(Some(MissingRight { path: needed.field.clone(), verbs: refused, objects, is_required }))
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
        let answer = lookup.get(&LookupQuery::Call(call))?.unwrap_or_default();
        Ok(answer.at_path(&["status", "allowed"]) == Json::Bool(false))
    }
}
