//! What the controllers must know of a rule with `generate` or `mutate.targets`.

use usher_core::program::Target;
use usher_core::request::Operation;
use usher_expr::cel_policy::Expression;

use super::{BackgroundRule, GenerateOptions, Reads};
use crate::spec::{EffectSpec, GenerateSource, Generation, PolicySettings, RuleSpec};

impl BackgroundRule {
    /// Nothing for a rule that acts on the request itself.
    pub(crate) fn of_rule(rule: &RuleSpec, policy: &PolicySettings) -> Option<Self> {
        let (generate_options, for_existing, accesses) = match &rule.effect {
            EffectSpec::Generate(generation) => (
                Some(GenerateOptions::new(generation, policy)),
                generation.for_existing.unwrap_or(policy.generates_for_existing),
                generation.accesses(),
            ),
            EffectSpec::MutateTargets(targeted) => (
                None,
                targeted.for_existing.unwrap_or(policy.mutates_for_existing),
                targeted.accesses(),
            ),
            EffectSpec::Validate(_)
            | EffectSpec::VerifyImages(_)
            | EffectSpec::Mutate(_)
            | EffectSpec::Missing => return None,
        };
        let triggers = rule.matching.triggers();
        let expressions = policy.conditions.iter().map(Expression::reads).chain([rule.reads()]);
        let mut reads = Reads::of(&expressions.collect());
        reads.request |= !triggers.iter().all(shows_in_stored_object)
            || rule.matching.names_a_user()
            || rule.excluding.names_a_user();
        Some(Self {
            name: rule.name.clone(),
            generate_options,
            triggers,
            for_existing,
            skips_own: rule.skips_background_requests,
            reads,
            accesses: if rule.breakage.is_some() { Vec::new() } else { accesses },
        })
    }
}

impl GenerateOptions {
    fn new(generation: &Generation, policy: &PolicySettings) -> Self {
        let mut sources = generation.patterns.iter().map(|(_, pattern)| &pattern.source);
        // Upstream leaves the copy of a single source behind.
        let clones = sources.any(|source| matches!(source, GenerateSource::Clone(_)));
        Self {
            synchronized: generation.synchronize,
            is_deleted_with_rule: generation.synchronize && !generation.orphans && !clones,
            server_side: policy.uses_server_side_apply,
            is_computed: false,
        }
    }
}

/// Whether the existence of an object tells that there has been such a request.
pub fn shows_in_stored_object(trigger: &Target) -> bool {
    let has = |operation| trigger.operations.contains(operation);
    // Whatever selects Pods selects those too.
    let is_main = ["", "ephemeralcontainers"].iter().any(|it| trigger.subresource.admits(it));
    // An object does not tell whether it came to be as it is by a creation or by an update.
    let is_any_write = has(Operation::Create) && has(Operation::Update);
    is_main && is_any_write && !has(Operation::Delete) && !has(Operation::Connect)
}
