//! A ClusterPolicy or a Policy as it is written: a tree of typed values, with every variable and
//! expression parsed.
//!
//! Parsing finds all mistakes of a document. Compiling, in [`crate::policy`], reads only this tree,
//! and adds what follows from it: the rules for Pod controllers, the targets and the patterns.

mod action;
pub mod attestors;
mod conditions;
mod context;
mod foreach;
mod generate;
mod images;
mod manifests;
mod mutate;
mod reads;
mod rule;
mod selection;
mod templated;
mod validate;

use usher_core::program::FailurePolicy;
use usher_core::spec::Field;
use usher_expr::cel_policy::{Expression, Reader, Style};

pub use self::action::FailureAction;
pub use self::conditions::{Condition, Conditions};
pub use self::context::{CallSpec, Entry, EntryPath, EntrySource, Service};
pub use self::foreach::Loop;
pub use self::generate::{GeneratePattern, GenerateSource, Generation};
pub use self::images::{Attestation, Evidence, Extractor, Extractors, ImageCheck, VerifyImages};
pub use self::manifests::Manifests;
pub use self::mutate::{MergeStyle, Mutation, MutationStep, MutationTarget, PLACE, Targeted};
pub use self::rule::{EffectSpec, Properties, RuleSpec};
pub use self::selection::{Filter, Role, Selection};
pub use self::templated::Templated;
pub use self::validate::{CheckSpec, ValidateSpec};

const AUTOGEN_CONTROLLERS: &str = "pod-policies.kyverno.io/autogen-controllers";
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

/// The `spec` of a policy, and the annotations that change what it does.
pub struct PolicySpec {
    pub rules: Vec<RuleSpec>,
    pub settings: PolicySettings,
    /// The mistakes outside the rules that keep all of them from running, if there are any.
    pub breakage: Option<String>,
}

/// What a policy says about all of its rules.
pub struct PolicySettings {
    pub failure_policy: FailurePolicy,
    pub timeout_seconds: Option<u8>,
    pub names_ttl_label: bool,
    /// Whether the policy runs at admission, or in the background only.
    pub admission: bool,
    /// Whether it is for existing objects too.
    pub background: bool,
    /// `applyRules: One`
    pub stops_at_first: bool,
    pub emits_warnings: bool,
    /// Whether its mutations are only reported.
    pub audits_mutations: bool,
    /// `matchConditions`. Upstream has the API server hold requests against these.
    pub conditions: Vec<Expression>,
    /// The Pod controllers that rules are generated for, with commas between them.
    pub autogen_controllers: Box<str>,
    /// For the rules that do not say themselves.
    pub generates_for_existing: bool,
    pub mutates_for_existing: bool,
    pub uses_server_side_apply: bool,
}

impl PolicySpec {
    /// It always gives a spec. Mistakes go to `document`.
    pub fn parse(document: &Field<'_>) -> Self {
        let spec = document.get("spec");
        let ((settings, action), breakage) = document.watch(|| {
            let settings = PolicySettings::parse(document, &spec);
            let action = spec.get("validationFailureAction");
            let overrides = spec.get("validationFailureActionOverrides");
            (settings, FailureAction::parse(&action, &overrides, &FailureAction::default()))
        });
        let fields = spec.get("rules").items();
        let rules = fields.iter().flat_map(|field| RuleSpec::parse(field, &action)).collect();
        crate::lint::check(document);
        let mut names = foldhash::HashSet::default();
        for name in fields.iter().map(|rule| rule.get("name")) {
            if !names.insert(name.json.text()) {
                name.refuse(format!("Duplicate rule name: '{}'", name.json.text()));
            }
        }
        Self { rules, settings, breakage }
    }
}

/// The time for which a policy lets the API server wait.
pub fn timeout_seconds(field: &Field<'_>) -> Option<u8> {
    let seconds = u8::try_from(field.integer()?).ok().filter(|seconds| (1..=30).contains(seconds));
    if seconds.is_none() {
        field.refuse("the timeout value must be between 1 and 30 seconds");
    }
    seconds
}

impl PolicySettings {
    fn parse(document: &Field<'_>, spec: &Field<'_>) -> Self {
        document.only(&["apiVersion", "kind", "metadata", "spec", "status"]);
        let webhook = spec.only(&SPEC_FIELDS).get("webhookConfiguration");
        webhook.only(&["failurePolicy", "matchConditions", "timeoutSeconds"]);
        let timeouts = [webhook.get("timeoutSeconds"), spec.get("webhookTimeoutSeconds")];
        let [timeout, old_timeout] = timeouts.each_ref().map(timeout_seconds);
        let flag = |key| spec.get(key).boolean();
        // These change nothing, but must be booleans.
        flag("generateExistingOnPolicyUpdate");
        flag("schemaValidation");
        if (flag("admission"), flag("background")) == (Some(false), Some(false)) {
            spec.get("admission")
                .refuse("disabling both admission and background processing is not allowed");
        }
        let [of_webhook, of_spec] = [&webhook, spec]
            .map(|parent| parent.get("failurePolicy").one_of(&FailurePolicy::NAMES));
        let controllers = document.json.at_path(&["metadata", "annotations", AUTOGEN_CONTROLLERS]);
        Self {
            failure_policy: of_webhook.or(of_spec).unwrap_or(FailurePolicy::Fail),
            timeout_seconds: timeout.or(old_timeout),
            names_ttl_label: crate::cleanup::names_ttl_label(document),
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
            autogen_controllers: controllers.as_str().unwrap_or("all").into(),
            generates_for_existing: flag("generateExisting").unwrap_or(false),
            mutates_for_existing: flag("mutateExistingOnPolicyUpdate").unwrap_or(false),
            uses_server_side_apply: flag("useServerSideApply").unwrap_or(false),
        }
    }
}
