//! A ClusterPolicy or a Policy, compiled.

use std::sync::Arc;

use usher_core::outcome::Action;
use usher_core::program::{Phase, Target};

use super::autogen;
use super::background::BackgroundRule;
use super::rule::{Effect, Rule};
use super::spec::{PolicySettings, PolicySpec};

/// A policy as it runs.
pub struct Compiled {
    pub settings: PolicySettings,
    pub rules: Vec<Rule>,
    pub background_rules: Vec<BackgroundRule>,
    /// By phase.
    targets: [Targets; 3],
}

/// The requests that the rules of one phase match.
#[derive(Default)]
pub struct Targets {
    /// Those that a rule may deny.
    pub enforced: Arc<[Target]>,
    /// The others: those of rules that audit, and the operations on which a rule cannot act.
    pub audited: Arc<[Target]>,
}

impl Compiled {
    pub fn new(spec: PolicySpec) -> Self {
        let controllers = autogen::controllers(&spec);
        let mut rules = Vec::new();
        let mut background_rules = Vec::new();
        for rule in spec.rules {
            let background = BackgroundRule::of_rule(&rule, &spec.settings);
            rules.push(Rule::compile(rule, background.as_ref(), &controllers));
            background_rules.extend(background);
        }
        // Older releases of Kyverno stored the rules that they generated.
        if rules.iter().any(|rule| rule.variants.len() > 1) {
            rules.retain(|rule| {
                rule.variants.first().is_none_or(|it| !it.name.starts_with("autogen-"))
            });
        }
        if let Some(cause) = &spec.breakage {
            rules.iter_mut().for_each(|rule| rule.effect = Effect::Broken(cause.clone()));
        }
        let mut policy =
            Self { settings: spec.settings, rules, background_rules, targets: Default::default() };
        policy.targets = [Phase::Mutate, Phase::Validate, Phase::Background]
            .map(|phase| policy.find_targets(phase));
        policy
    }

    fn find_targets(&self, phase: Phase) -> Targets {
        let mut targets = Targets::default();
        let mut seen = foldhash::HashSet::default();
        for (list, enforces) in [(&mut targets.enforced, true), (&mut targets.audited, false)] {
            let of_rule = |rule| {
                let is_listed = move |operation| {
                    (self.may_deny(rule) && rule.may_act_on(operation)) == enforces
                };
                rule.targets().filter_map(move |target| target.narrowed(is_listed))
            };
            let all = self.rules_of(phase).flat_map(of_rule);
            *list = all.filter(|target| seen.insert(target.clone())).collect();
        }
        targets
    }

    fn may_deny(&self, rule: &Rule) -> bool {
        !(rule.phase == Phase::Mutate && self.settings.audits_mutations)
            && rule.action.may_enforce()
    }

    pub fn audit_action(&self) -> Action {
        if self.settings.emits_warnings { Action::Warn } else { Action::Audit }
    }

    pub fn rules_of(&self, phase: Phase) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.phase == phase)
    }

    /// Whether any rule of the phase can deny a request.
    pub fn may_enforce(&self, phase: Phase) -> bool {
        self.rules_of(phase).any(|rule| self.may_deny(rule))
    }

    pub fn targets(&self, phase: Phase) -> &Targets {
        let [mutate, validate, background] = &self.targets;
        match phase {
            Phase::Mutate => mutate,
            Phase::Validate => validate,
            Phase::Background => background,
        }
    }
}
