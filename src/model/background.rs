//! What the dialects, the webhook and the controllers share about the rules that generate or
//! change other objects.

use std::collections::BTreeSet;
use std::pin::Pin;
use std::sync::Arc;

use super::access::FieldAccess;
use super::json::OwnedJson;
use super::policy::{Policy, PolicyId};
use super::program::Target;

pub const NOT_RUN: &str = "usher generates and changes other objects only with --register";

/// What is known of one such rule without evaluating it.
pub struct Duty {
    pub rule: Box<str>,
    /// Absent for a rule that changes existing objects.
    pub upkeep: Option<Upkeep>,
    pub triggers: Vec<Target>,
    /// Whether objects that exist are triggers too, and not only writes.
    pub for_existing: bool,
    /// Whether usher's own writes are no triggers.
    pub skips_own: bool,
    pub reads: Reads,
    /// The objects that it generates, copies or changes.
    pub accesses: Vec<FieldAccess>,
}

/// How generated objects are kept.
#[derive(Clone, Copy)]
pub struct Upkeep {
    pub synchronized: bool,
    /// Whether they are deleted with their rule or policy.
    pub goes_with_rule: bool,
    pub server_side: bool,
}

/// What a rule may depend on, besides the trigger as it is stored.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    /// Anything that only the admission request tells.
    pub request: bool,
    /// Whether that may end up in an object, and does not only select the triggers.
    pub sender: bool,
    pub old_object: bool,
    /// The `data` of either object, which may be that of a Secret.
    pub data: bool,
    /// The clock or random values.
    pub chance: bool,
}

impl Reads {
    /// From the text of a rule. It may find more than the rule reads.
    pub fn in_text(text: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
        // As a key, it is a field of a Pod.
        let account = text.split("serviceAccountName").skip(1).any(|rest| !rest.starts_with("\":"));
        let old_object = has(&["oldObject"]);
        let user = ["userInfo", "request.roles", "request.clusterRoles", "authorizer"];
        let sender = old_object || account || has(&user) || has(&["request.options"]);
        Self {
            request: sender,
            sender,
            old_object,
            data: has(&["bject.data", "bject.?data"]),
            chance: has(&["random(", "time_now"]),
        }
    }
}

impl Duty {
    /// Whether an object that was created while the rule was in force tells all that it needs.
    pub fn catches_up(&self) -> bool {
        self.upkeep.is_some() && !self.reads.request
    }

    /// Whether the leader must be told of a trigger from an excluded sender, since it would take it
    /// for one that admission has missed.
    pub fn may_be_excluded(&self) -> bool {
        self.catches_up() && !self.for_existing
    }

    /// Whether a trigger that admission has missed cannot be found in the cluster afterwards.
    pub fn needs_admission(&self) -> bool {
        self.reads.request || self.upkeep.is_none() && !self.for_existing
    }
}

/// Narrows an evaluation to one policy.
pub struct Focus<'a> {
    pub policy: &'a PolicyId,
    /// Without one, the rules are only asked whether the request triggers them.
    pub rule: Option<&'a str>,
}

/// The rules whose last version that was seen leaves its objects behind, also after they are gone.
#[derive(Clone, Default)]
pub struct Outliving(BTreeSet<(String, String)>);

impl Outliving {
    pub fn note(&mut self, policy: &PolicyId, duties: &[Duty]) {
        for duty in duties {
            let key = (policy.to_string(), duty.rule.to_string());
            match duty.upkeep {
                Some(upkeep) if !upkeep.goes_with_rule => self.0.insert(key),
                _ => self.0.remove(&key),
            };
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() > 20_000
    }

    /// Forgets all other policies.
    pub fn keep<'p>(&mut self, policies: impl Iterator<Item = &'p PolicyId>) {
        let kept: BTreeSet<_> = policies.map(ToString::to_string).collect();
        self.0.retain(|(policy, _)| kept.contains(policy));
    }

    pub fn contains(&self, policy: &str, rule: &str) -> bool {
        self.0.contains(&(policy.to_owned(), rule.to_owned()))
    }
}

/// A request that is about to be allowed, and that triggers rules.
pub struct Admitted {
    pub request: OwnedJson,
    pub rules: Vec<Triggered>,
}

/// A rule that a request triggers.
pub struct Triggered {
    pub policy: Arc<Policy>,
    pub rule: String,
    /// Whether the sender is excluded from the policy, so that the rule must not run.
    pub is_excluded: bool,
}

/// Makes sure that the work which follows from a request is done.
pub trait Recorder: Send + Sync {
    fn record(
        &self,
        admitted: Admitted,
    ) -> Pin<Box<dyn Future<Output = Result<(), String>> + Send + '_>>;
}
