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
    /// In the order of [`RuleSet::ALL`].
    targets: [Targets; 4],
}

/// The rules of a policy that run together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RuleSet {
    Of(Phase),
    /// Those that verify images, as they run after all mutations. They are among the validations too.
    ImagePins,
}

impl RuleSet {
    pub const ALL: [Self; 4] = [
        Self::Of(Phase::Mutate),
        Self::ImagePins,
        Self::Of(Phase::Validate),
        Self::Of(Phase::Background),
    ];

    pub fn phase(self) -> Phase {
        if let Self::Of(phase) = self { phase } else { Phase::Mutate }
    }
}

/// The requests that the rules of one set match.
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
        policy.targets = RuleSet::ALL.map(|set| policy.find_targets(set));
        policy
    }

    fn find_targets(&self, set: RuleSet) -> Targets {
        let mut targets = Targets::default();
        let mut seen = foldhash::HashSet::default();
        for (list, enforces) in [(&mut targets.enforced, true), (&mut targets.audited, false)] {
            let of_rule = |rule| {
                let is_listed = move |operation| {
                    (self.may_deny(rule) && rule.may_act_on(operation)) == enforces
                };
                rule.targets().filter_map(move |target| target.narrowed(is_listed))
            };
            let all = self.rules_of(set).flat_map(of_rule);
            let all = all.filter_map(|it| {
                if set == RuleSet::ImagePins { it.in_phase(Phase::Mutate) } else { Some(it) }
            });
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

    pub fn rules_of(&self, set: RuleSet) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| match set {
            RuleSet::Of(phase) => rule.phase == phase,
            RuleSet::ImagePins => rule.verifies_images(),
        })
    }

    /// Whether any rule of the set can deny a request.
    pub fn may_enforce(&self, set: RuleSet) -> bool {
        self.rules_of(set).any(|rule| self.may_deny(rule))
    }

    pub fn targets(&self, set: RuleSet) -> &Targets {
        let [mutate, image_pins, validate, background] = &self.targets;
        match set {
            RuleSet::Of(Phase::Mutate) => mutate,
            RuleSet::ImagePins => image_pins,
            RuleSet::Of(Phase::Validate) => validate,
            RuleSet::Of(Phase::Background | Phase::Cleanup) => background,
        }
    }
}
