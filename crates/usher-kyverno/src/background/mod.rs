//! The rules that generate or change other objects, as the webhook and the controllers know them
//! without evaluating them.

mod compile;
mod orphaning;
#[cfg(test)]
mod tests;

use usher_core::access::{FieldAccess, RequiredVerbs, Usage};
use usher_core::policy::Policy;
use usher_core::program::Target;

pub(crate) use self::compile::shows_in_stored_object;
pub use self::orphaning::OrphaningRules;
use crate::cel::CelPolicy;
use crate::policy::Compiled;

pub(crate) const NOT_RUN: &str = "usher generates and changes other objects only with --register";

/// The rules of `policy` that generate or change other objects. Another dialect's policy has none.
pub fn rules_of(policy: &Policy) -> &[BackgroundRule] {
    let of_cel = || policy.body.downcast_ref().map(|it: &CelPolicy| &it.background_rules[..]);
    let of_rules = policy.body.downcast_ref().map(|it: &Compiled| &it.background_rules[..]);
    of_rules.or_else(of_cel).unwrap_or_default()
}

/// What is known of one such rule without evaluating it.
pub struct BackgroundRule {
    /// Empty in a MutatingPolicy or a GeneratingPolicy, which have no rules.
    pub name: Box<str>,
    /// Absent for a rule that changes existing objects.
    pub generate_options: Option<GenerateOptions>,
    /// The requests that set it off.
    pub triggers: Vec<Target>,
    /// Whether objects that exist are triggers too, and not only writes.
    pub for_existing: bool,
    /// Whether usher's own writes are no triggers.
    pub skips_own: bool,
    /// What its result depends on.
    pub reads: Reads,
    /// The objects that it generates, copies or changes.
    pub accesses: Vec<FieldAccess>,
}

/// How generated objects are kept.
#[derive(Clone, Copy)]
pub struct GenerateOptions {
    /// Whether they follow their trigger and their source, and edits to them are undone.
    pub synchronized: bool,
    /// Whether they are deleted with their rule or policy.
    pub is_deleted_with_rule: bool,
    /// Whether they are written by server-side apply.
    pub server_side: bool,
    /// Whether expressions decide which objects there are, as in a GeneratingPolicy. If those are
    /// synchronized, one that is no longer asked for is deleted.
    pub is_computed: bool,
}

/// What a rule may depend on, besides the trigger as it is stored.
#[derive(Clone, Copy, Default)]
pub struct Reads {
    /// Anything that only the admission request tells.
    pub request: bool,
    /// Whether that may end up in an object, and does not only select the triggers.
    pub sender: bool,
    /// The object as it was before an update.
    pub old_object: bool,
    /// The `data` of either object, which may be that of a Secret.
    pub data: bool,
    /// The clock or random values.
    pub chance: bool,
}

impl Reads {
    /// From what the expressions of a rule read. They may be JMESPath or CEL, which name some things
    /// differently.
    pub(crate) fn of(expressions: &usher_expr::reads::Reads) -> Self {
        let has = |paths: &[&[&str]]| paths.iter().any(|path| expressions.includes(path));
        let old_object = has(&[&["request", "oldObject"], &["oldObject"]]);
        let of_request = ["userInfo", "roles", "clusterRoles", "options"];
        let sender = old_object
            || of_request.iter().any(|key| has(&[&["request", key]]))
            || has(&[&["serviceAccountName"], &["serviceAccountNamespace"], &["authorizer"]]);
        let has_data = |object| has(&[&["request", object, "data"], &[object, "data"]]);
        Self {
            request: sender,
            sender,
            old_object,
            data: has_data("object") || has_data("oldObject"),
            chance: expressions.uses_clock_or_random,
        }
    }
}

impl BackgroundRule {
    /// What usher's account needs for the objects that it writes, and for its triggers.
    pub(crate) fn required_verbs(&self) -> impl Iterator<Item = RequiredVerbs> {
        // To see changes at once, and a trigger that is gone.
        let watched = |mut verbs: RequiredVerbs, is_watched: bool| {
            if is_watched {
                verbs.optional = vec!["list", "watch"];
                verbs.optional.retain(|verb| !verbs.required.contains(verb));
            }
            verbs
        };
        let written = self.accesses.iter().filter_map(move |access| {
            let mut verbs = RequiredVerbs::new(&access.field, access.access.objects()?.clone());
            if matches!(verbs.objects.usage, Usage::Generate { .. })
                && self.generate_options.is_some_and(|options| options.server_side)
            {
                verbs.required.push("patch");
            }
            let mut verbs = watched(verbs, self.is_synchronized());
            // Nobody can tell which rights a computed kind takes.
            if verbs.objects.literal_type().is_none()
                && self.generate_options.is_some_and(|options| options.is_computed)
            {
                verbs.optional.splice(..0, verbs.required.drain(..));
            }
            Some(verbs)
        });
        let usage = Usage::Trigger { for_existing: self.for_existing };
        let triggers = RequiredVerbs::for_stored(&self.triggers, usage);
        written.chain(triggers.map(move |verbs| watched(verbs, self.generate_options.is_some())))
    }

    /// Whether it changes the targets of triggers that exist already.
    pub fn mutates_for_existing(&self) -> bool {
        self.for_existing && self.generate_options.is_none()
    }

    /// Whether it generates objects and keeps them equal to their source.
    pub fn is_synchronized(&self) -> bool {
        self.generate_options.is_some_and(|generate_options| generate_options.synchronized)
    }

    /// Whether an object that was created while the rule was in force tells all that it needs.
    pub fn catches_up(&self) -> bool {
        self.generate_options.is_some() && !self.reads.request
    }

    /// Whether the leader must be told of a trigger from an excluded sender, since it would take it
    /// for one that admission has missed.
    pub fn may_be_excluded(&self) -> bool {
        self.catches_up() && !self.for_existing
    }

    /// Whether a trigger that admission has missed cannot be found in the cluster afterwards.
    pub fn needs_admission(&self) -> bool {
        self.reads.request || self.generate_options.is_none() && !self.for_existing
    }
}
