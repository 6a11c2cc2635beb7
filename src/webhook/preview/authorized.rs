//! Lookups with the rights of a policy's author, so that a count tells nothing that they could not
//! have read. Nothing is written, and no service is called.

use std::cell::RefCell;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::{plural, split_api_version};
use usher_core::lookup::{ACCESS_REVIEWS, Call, Destination, Found, Lookup, LookupQuery, Shared};
use usher_core::service;

use super::access::{Access, AccessReviewer};

const NO_SERVICE: &str = "a preview calls no service";

/// Why an evaluation has stopped. It is kept apart, since a policy can absorb a failed lookup.
pub enum BlockedLookup {
    Unreviewed(Access),
    Refused(String),
}

/// Passes on a lookup only if the author of the policy may read its answer.
pub struct AuthorizedLookup<'g> {
    pub source: &'g dyn Lookup,
    pub rights: &'g AccessReviewer<'g>,
    pub blocked: &'g RefCell<Option<BlockedLookup>>,
}

impl Lookup for AuthorizedLookup<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let access = match *query {
            // Any user may read discovery.
            LookupQuery::KindOf { .. }
            | LookupQuery::ResourceOf { .. }
            | LookupQuery::Served { .. }
            | LookupQuery::Resources { .. } => {
                return self.source.get(query);
            }
            // The user of a preview has no roles.
            LookupQuery::Roles { .. } => return Ok(Ok(Json::Object(&[]))),
            LookupQuery::NamespaceLabels(name) | LookupQuery::Exemption { namespace: name, .. } => {
                Ok(Access::get("", "namespaces", "", name))
            }
            LookupQuery::Synced(query) => {
                let group = split_api_version(query.api_version).0;
                Ok(Access::list(group, &plural(query.kind), query.namespace.unwrap_or_default()))
            }
            LookupQuery::Provider(query) if query.provider == service::PROVIDER => Err(NO_SERVICE),
            LookupQuery::ConfigMap { namespace, name, .. } => {
                Ok(Access::get("", "configmaps", namespace, name))
            }
            LookupQuery::Object { group, resource, namespace, name, .. } => {
                Ok(Access::get(group, resource, namespace, name))
            }
            LookupQuery::Listed(table, _)
            | LookupQuery::Watched(table)
            | LookupQuery::WatchedRow { table, .. } => {
                Ok(Access::list(table.group, table.resource, ""))
            }
            LookupQuery::Shared {
                source: Shared::Objects { group, resource, namespace, .. },
                ..
            } => Ok(Access::list(group, resource, namespace)),
            LookupQuery::Provider(_) => Err("a preview calls no registry"),
            LookupQuery::Call(call)
            | LookupQuery::Shared { source: Shared::Call { call, .. }, .. } => of_call(call),
        };
        let blocked = match access.map(|access| (self.rights.knows(&access), access)) {
            Ok((Some(true), _)) => return self.source.get(query),
            Ok((Some(false), access)) => BlockedLookup::Refused(format!("you may not {access}")),
            Ok((None, access)) => BlockedLookup::Unreviewed(access),
            Err(cause) => BlockedLookup::Refused(cause.to_owned()),
        };
        self.blocked.replace(Some(blocked));
        Err(Halt::Abandoned)
    }
}

fn of_call(call: Call<'_>) -> Result<Access, &'static str> {
    match (call.destination, call.body) {
        (Destination::Service { .. }, _) => Err(NO_SERVICE),
        (Destination::ApiServer(address), None) => {
            Access::of_address(address).ok_or("a preview reads only objects and lists")
        }
        (Destination::ApiServer(ACCESS_REVIEWS), Some(_)) => Ok(Access {
            verb: "create",
            ..Access::list("authorization.k8s.io", "subjectaccessreviews", "")
        }),
        (Destination::ApiServer(_), Some(_)) => Err("a preview makes no POST but an access review"),
    }
}
