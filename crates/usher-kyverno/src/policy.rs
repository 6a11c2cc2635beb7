//! A ClusterPolicy or a Policy, compiled.

use std::sync::Arc;

use usher_core::outcome::Action;
use usher_core::program::{FailurePolicy, Phase, Target};
use usher_core::spec::{Diagnostics, Field};
use usher_expr::cel_policy::{Expression, Reader, Style};

use super::action::FailureAction;
use super::rule::{Effect, Rule};
use super::{autogen, background, lint};
use crate::background::BackgroundRule;

pub struct Compiled {
    pub rules: Vec<Rule>,
    pub background_rules: Vec<BackgroundRule>,
    pub failure_policy: FailurePolicy,
    /// Whether the policy runs at admission, or in the background only.
    pub admission: bool,
    /// Whether it is for existing objects too.
    pub background: bool,
    /// `applyRules: One`
    pub stops_at_first: bool,
    pub emits_warnings: bool,
    /// Whether its mutations are only reported.
    pub audits_mutations: bool,
    /// Upstream has the API server hold requests against these.
    pub conditions: Vec<Expression>,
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

const MUTATION_ACTION: &str = "usher/mutation-action";

const SPEC_FIELDS: [&str; 15] = [
    "rules",
    "admission",
    "applyRules",
    "background",
    "emitWarning",
    "failurePolicy",
    "generateExisting",
    "generateExistingOnPolicyUpdate",
    "mutateExistingOnPolicyUpdate",
    "schemaValidation",
    "useServerSideApply",
    "validationFailureAction",
    "validationFailureActionOverrides",
    "webhookConfiguration",
    "webhookTimeoutSeconds",
];

pub fn audits_mutations(document: &Field<'_>) -> bool {
    let annotation = document.get("metadata").get("annotations").get(MUTATION_ACTION);
    annotation.one_of(&[("Enforce", false), ("Audit", true)]).unwrap_or(false)
}

impl Compiled {
    pub fn compile(document: &Field<'_>) -> Self {
        let spec = document.get("spec");
        let ((mut policy, action), broken) =
            document.watch(|| Self::read_settings(document, &spec));
        let fields = spec.get("rules").items();
        for field in &fields {
            for mut rule in Rule::compile(field, &action) {
                if let (Phase::Background, Some(variant)) = (rule.phase, rule.variants.first()) {
                    let unheard = Diagnostics::default();
                    let background_rule = background::compile(
                        spec.json,
                        &field.reporting_to(&unheard),
                        variant,
                        &rule.effect,
                    );
                    // A trigger that can be found later need not wait for usher.
                    rule.action.enforces = background_rule.needs_admission();
                    policy.background_rules.push(background_rule);
                }
                policy.rules.push(rule);
            }
        }
        lint::check(document);
        let mut names = foldhash::HashSet::default();
        for name in fields
            .iter()
            .map(|rule| rule.get("name"))
            .filter(|name| !names.insert(name.json.text()))
        {
            name.refuse(format!("Duplicate rule name: '{}'", name.json.text()));
        }

        let controllers = autogen::controllers(
            document.json,
            policy.rules.iter().flat_map(|rule| &rule.variants),
        );
        // Older releases of Kyverno stored the rules that they generated.
        let is_stored =
            |rule: &Rule| rule.variants.iter().any(|variant| variant.name.starts_with("autogen-"));
        let with_json_patch: foldhash::HashSet<_> = fields
            .iter()
            .filter(|field| autogen::holds_json_patch(&field.json.at("mutate")))
            .map(|field| field.path().to_string())
            .collect();
        let generated: Vec<_> = policy
            .rules
            .iter()
            .map(|rule| {
                rule.variants
                    .first()
                    .filter(|_| rule.phase != Phase::Background)
                    .filter(|_| !with_json_patch.contains(&*rule.field))
                    .map(|original| autogen::variants(original, &controllers))
                    .unwrap_or_default()
            })
            .collect();
        let mut rules: Vec<_> =
            std::mem::take(&mut policy.rules).into_iter().zip(generated).collect();
        if rules.iter().any(|(_, generated)| !generated.is_empty()) {
            rules.retain(|(rule, _)| !is_stored(rule));
        }
        for (mut rule, generated) in rules {
            rule.variants.extend(generated);
            if let Some(cause) = &broken {
                rule.effect = Effect::Broken(cause.clone());
            }
            policy.rules.push(rule);
        }
        policy.targets = [Phase::Mutate, Phase::Validate, Phase::Background]
            .map(|phase| policy.find_targets(phase));
        policy
    }

    fn read_settings(document: &Field<'_>, spec: &Field<'_>) -> (Self, FailureAction) {
        document.only(&["apiVersion", "kind", "metadata", "spec", "status"]);
        let webhook = spec.only(&SPEC_FIELDS).get("webhookConfiguration");
        webhook.only(&["failurePolicy", "matchConditions", "timeoutSeconds"]);
        for timeout in [webhook.get("timeoutSeconds"), spec.get("webhookTimeoutSeconds")] {
            if timeout.integer().is_some_and(|seconds| !(1..=30).contains(&seconds)) {
                timeout.refuse("the timeout value must be between 1 and 30 seconds");
            }
        }
        let flag = |key| spec.get(key).boolean();
        for key in [
            "generateExisting",
            "generateExistingOnPolicyUpdate",
            "mutateExistingOnPolicyUpdate",
            "schemaValidation",
            "useServerSideApply",
        ] {
            flag(key);
        }
        if (flag("admission"), flag("background")) == (Some(false), Some(false)) {
            spec.get("admission")
                .refuse("disabling both admission and background processing is not allowed");
        }
        let failure_policies = [&webhook, spec]
            .map(|parent| parent.get("failurePolicy").one_of(&FailurePolicy::NAMES));
        let policy = Self {
            rules: Vec::new(),
            background_rules: Vec::new(),
            failure_policy: failure_policies
                .into_iter()
                .flatten()
                .next()
                .unwrap_or(FailurePolicy::Fail),
            admission: flag("admission").unwrap_or(true),
            background: flag("background").unwrap_or(true),
            stops_at_first: spec
                .get("applyRules")
                .one_of(&[("All", false), ("One", true)])
                .unwrap_or(false),
            emits_warnings: flag("emitWarning").unwrap_or(false),
            audits_mutations: audits_mutations(document),
            conditions: Reader::new(Style::Kubernetes { has_params: false }, false)
                .conditions(&webhook.get("matchConditions")),
            targets: Default::default(),
        };
        let overrides = spec.get("validationFailureActionOverrides");
        (
            policy,
            FailureAction::compile(
                &spec.get("validationFailureAction"),
                &overrides,
                &FailureAction::default(),
            ),
        )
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
        !(rule.phase == Phase::Mutate && self.audits_mutations) && rule.action.may_enforce()
    }

    pub fn audit_action(&self) -> Action {
        if self.emits_warnings { Action::Warn } else { Action::Audit }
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
