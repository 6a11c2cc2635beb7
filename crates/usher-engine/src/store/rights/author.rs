//! Refuses a namespaced policy that could do more than the user who writes it.
//!
//! It fails closed: a right that no review confirms is missing.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{ACCESS_REVIEWS, AllowList, Call, Destination, Lookup, LookupQuery};
use usher_core::policy::Policy;
use usher_core::spec::{Diagnostic, Severity};

use super::required::{Capability, Requirement, requirements, service_calls};
use crate::store::Registry;
use usher_core::permission::Permission;

/// For one write of a policy.
const MAX_REVIEWS: usize = 128;
/// The API server allows this group everything, whatever its authorizers say.
const SUPERUSERS: &str = "system:masters";

/// The check of one write of a policy.
pub struct AuthorCheck<'c> {
    pub dialects: &'c Registry,
    /// The `userInfo` of the request.
    pub user: Json<'c>,
    /// What the operator has opened to namespaced policies.
    pub services: Option<&'c dyn AllowList>,
    /// The policies in force.
    pub others: &'c [Arc<Policy>],
    pub lookup: &'c dyn Lookup,
}

/// Whoever has this may use all of usher's rights anyway.
fn writing_cluster_policies() -> Permission {
    Permission::new("create", "kyverno.io", "clusterpolicies", "")
}

fn refusal(path: &str, message: String) -> Diagnostic {
    Diagnostic { severity: Severity::Refused, path: path.to_owned(), message, line: None }
}

impl AuthorCheck<'_> {
    /// None for a cluster-wide policy.
    pub fn refusals(&self, policy: &Policy) -> Result<Vec<Diagnostic>, Halt> {
        if policy.id.namespace.is_empty() {
            return Ok(Vec::new());
        }
        let name = self.user.at("username").text();
        let unchecked = |cause: &str| {
            Ok(vec![refusal("spec", format!("usher cannot check the rights of {name}: {cause}"))])
        };
        let required = if self.user.at("groups").items().contains(&Json::String(SUPERUSERS)) {
            service_calls(self.dialects, policy, self.others)
        } else if policy.past_limit.is_some() {
            // Only its outline is compiled now. All of it will run once its namespace has room.
            return unchecked(&policy.breakage().unwrap_or_default());
        } else {
            match requirements(self.dialects, policy, self.others, self.lookup)? {
                Ok(required) => required,
                Err(cause) => return unchecked(&cause),
            }
        };
        let is_service = |it: &Requirement| matches!(it.capability, Capability::Service(_));
        if required.iter().filter(|it| !is_service(it)).count() > MAX_REVIEWS {
            return unchecked(&format!(
                "the policy is past the limit of {MAX_REVIEWS} access reviews"
            ));
        }
        // All are asked before any can suspend, so that one round fetches them.
        let answers: Vec<_> = required.iter().map(|it| self.is_met(&it.capability)).collect();
        let mut unmet = Vec::new();
        for (requirement, answer) in required.into_iter().zip(answers) {
            match answer? {
                Ok(true) => {}
                Ok(false) => unmet.push(requirement),
                Err(cause) => return unchecked(cause),
            }
        }
        let refusals = Requirement::describe_all(&unmet).map(|(requirement, action)| {
            refusal(&requirement.path, word(requirement, &action, name))
        });
        Ok(refusals.collect())
    }

    /// The inner error is why a review has failed.
    fn is_met(&self, capability: &Capability) -> Result<Result<bool, &str>, Halt> {
        let review = match capability {
            Capability::Service(url) => {
                return Ok(Ok(self.services.is_some_and(|it| it.covers(url))));
            }
            Capability::Permission(permission) => permission.review(self.user),
            Capability::Anything(_) => writing_cluster_policies().review(self.user),
        };
        let body = review.to_string();
        let call = Call { destination: Destination::ApiServer(ACCESS_REVIEWS), body: Some(&body) };
        let answer = self.lookup.get(&LookupQuery::Call(call))?;
        Ok(answer.map(|answer| answer.at_path(&["status", "allowed"]) == Json::Bool(true)))
    }
}

fn word(requirement: &Requirement, action: &str, user: &str) -> String {
    match requirement.capability {
        Capability::Permission(_) if requirement.is_widened => {
            format!("{user} may not {action}, which a variable lets the policy do")
        }
        Capability::Permission(_) => format!("{user} may not {action}"),
        Capability::Service(_) => {
            format!(
                "a namespaced policy may not {action}, unless --allow-namespaced-service covers it"
            )
        }
        Capability::Anything(cause) => {
            format!(
                "{user} may not {}, which it takes when a policy {cause}",
                writing_cluster_policies()
            )
        }
    }
}
