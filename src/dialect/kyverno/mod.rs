//! Kyverno's kinds: ClusterPolicy, Policy, PolicyException and GlobalContextEntry of `kyverno.io`,
//! and in [`cel`] those of `policies.kyverno.io`.
//!
//! [`policy`] and [`rule`] compile a policy, and [`run`] evaluates it. Linking gives each policy
//! the configuration, the exceptions that name it and the global entries.

mod action;
mod anchor;
mod autogen;
mod cel;
mod conditions;
mod config;
mod context;
mod duty;
mod exception;
mod fault;
mod foreach;
mod gate;
mod generate;
mod judged;
mod kinds;
mod lint;
mod mutate;
mod objects;
mod operators;
mod pattern;
mod policy;
mod reach;
mod remarks;
mod rule;
mod run;
mod selection;
mod standby;
mod summary;
mod validate;
mod variables;
mod wording;

use std::sync::Arc;

use self::cel::{CelCheck, CelException, CelPolicy};
use self::config::Config;
use self::context::{Global, Globals};
use self::exception::Exception;
use self::policy::{Compiled, Targets};
use self::run::{Runner, Stage};
use self::standby::Standby;
use crate::expr::cel_policy::{Schemas, Style};
use crate::expr::wildcard;
use crate::model::access::{Access, Reach};
use crate::model::background::Duty;
use crate::model::budget::Halt;
use crate::model::dialect::{Dialect, Mode, Settings};
use crate::model::json::{Arena, Json};
use crate::model::kinds::Scope;
use crate::model::library::Library;
use crate::model::lookup::Lookup;
use crate::model::outcome::Action;
use crate::model::policy::{Body, Policy, PolicyId, PolicyKind, Presentation, Readiness, Voice};
use crate::model::profile::Reporting;
use crate::model::program::{HookClass, Phase, Program};
use crate::model::spec::{Field, Severity};

pub struct Kyverno;

/// Upstream gives neither code nor reason, which the API server turns into this.
static VOICE: Voice = Voice {
    name: "kyverno",
    code: 400,
    reason: "",
    denial: wording::denial,
    warning: wording::warning,
};

const fn kind(kind: &'static str, versions: &'static [&'static str], scope: Scope) -> PolicyKind {
    PolicyKind { group: "kyverno.io", versions, kind, scope }
}

const fn cel_kind(kind: &'static str, scope: Scope) -> PolicyKind {
    PolicyKind { group: cel::GROUP, versions: &["v1", "v1beta1", "v1alpha1"], kind, scope }
}

static KINDS: &[PolicyKind] = &[
    kind("ClusterPolicy", &["v1", "v2beta1", "v1alpha1"], Scope::Cluster),
    kind("Policy", &["v1", "v2beta1"], Scope::Namespaced),
    kind("PolicyException", &["v2", "v2beta1", "v2alpha1"], Scope::Namespaced),
    kind("GlobalContextEntry", &["v2", "v2beta1", "v2alpha1"], Scope::Cluster),
    cel_kind("ValidatingPolicy", Scope::Cluster),
    cel_kind("MutatingPolicy", Scope::Cluster),
    cel_kind("NamespacedValidatingPolicy", Scope::Namespaced),
    cel_kind("NamespacedMutatingPolicy", Scope::Namespaced),
    cel_kind("PolicyException", Scope::Namespaced),
];

impl Dialect for Kyverno {
    fn voice(&self) -> &'static Voice {
        &VOICE
    }

    fn kinds(&self) -> &'static [PolicyKind] {
        KINDS
    }

    fn presentation(&self, kind: &PolicyKind) -> Option<Presentation> {
        let (short_name, readiness) = match (kind.kind, kind.group == cel::GROUP) {
            ("ClusterPolicy", _) => ("cpol", Some(Readiness::Condition)),
            ("Policy", _) => ("pol", Some(Readiness::Condition)),
            ("PolicyException", false) => ("polex", None),
            ("GlobalContextEntry", _) => ("gctxentry", None),
            ("ValidatingPolicy", _) => ("vpol", Some(Readiness::ConditionStatus)),
            ("MutatingPolicy", _) => ("mpol", Some(Readiness::ConditionStatus)),
            ("NamespacedValidatingPolicy", _) => ("nvpol", Some(Readiness::ConditionStatus)),
            ("NamespacedMutatingPolicy", _) => ("nmpol", Some(Readiness::ConditionStatus)),
            _ => ("", None),
        };
        Some(Presentation { category: "kyverno", short_name, readiness })
    }

    fn reporting(&self, kind: &str, document: Json<'_>) -> Reporting {
        summary::reporting(kind, document.at("spec"))
    }

    fn summary(&self, policy: &Policy, document: Json<'_>) -> Option<serde_json::Value> {
        summary::status(policy, document)
    }

    fn reads_cluster(&self, settings: &Settings) -> bool {
        !settings.without_kyverno
    }

    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body {
        match &*id.kind {
            "PolicyException" if document.json.at("apiVersion").text().starts_with(cel::GROUP) => {
                Arc::new(CelException::compile(id, &document.get("spec")))
            }
            "PolicyException" => Arc::new(Exception::compile(id, &document.get("spec"))),
            "GlobalContextEntry" => Arc::new(Global::compile(&document.get("spec"))),
            "ClusterPolicy" | "Policy" => Arc::new(Compiled::compile(document)),
            kind => Arc::new(CelPolicy::compile(kind, document)),
        }
    }

    fn check_types(
        &self,
        document: &Field<'_>,
        arena: &Arena,
        lookup: &dyn Lookup,
    ) -> Result<(), Halt> {
        let (schemas, spec) = (Schemas::new(arena, lookup), document.get("spec"));
        spec.get("rules")
            .items()
            .iter()
            .try_for_each(|rule| CelCheck::check_types(rule, &schemas))?;
        lint::check_places(document, lookup)?;
        schemas.check_policy(&spec, Style::Kyverno)
    }

    fn check_change(&self, old: Json<'_>, new: &Field<'_>) {
        lint::check_change(old, new);
    }

    fn rule_names(&self, policy: &Policy) -> Vec<String> {
        let compiled = policy.body::<Compiled>();
        let rules = compiled.iter().flat_map(|compiled| &compiled.rules);
        rules.flat_map(|rule| &rule.variants).map(|variant| variant.name.to_string()).collect()
    }

    fn duties<'p>(&self, policy: &'p Policy) -> &'p [Duty] {
        let of_cel = || policy.body.downcast_ref().map(|it: &CelPolicy| &it.duties[..]);
        let of_rules = policy.body.downcast_ref().map(|it: &Compiled| &it.duties[..]);
        of_rules.or_else(of_cel).unwrap_or_default()
    }

    fn reach(&self, policy: &Policy, others: &[Arc<Policy>]) -> Reach {
        reach::of(policy, self.duties(policy), others)
    }

    fn unheeded(&self, policy: &Policy, document: &Field<'_>, settings: &Settings) {
        if &*policy.id.kind == "PolicyException" && !is_trusted_exception(policy, settings) {
            let message = "it excuses nothing, unless --exception-namespace names its namespace";
            document.get("metadata").get("namespace").refuse(message);
        }
        for lookup in policy.lookups.iter().filter(|it| matches!(it.access, Access::Service { .. }))
        {
            document.report_at(
                lookup.field.clone(),
                Severity::Warning,
                "the call fails, unless --allow-service names it",
            );
        }
    }

    fn link(
        &self,
        policies: &[Arc<Policy>],
        library: &Library,
        settings: &Settings,
    ) -> Vec<Program> {
        let (config, globals) =
            (Arc::new(Config::find(library, settings)), Arc::new(Globals::new(policies)));
        let exceptions = exceptions_by_policy(policies, settings);
        let [common, own] =
            [true, false].map(|conditions| config::Door::guard(&config, conditions));
        let mut programs = cel::link(policies, &config, &own, &globals, settings);
        for policy in policies {
            let Some(compiled) = policy
                .body::<Compiled>()
                .filter(|compiled| settings.mode.runs(compiled.admission, compiled.background))
            else {
                continue;
            };
            let id = &policy.id;
            let key = id.profile.key();
            let exceptions = exceptions.get(&key).map_or(&[][..], Vec::as_slice);
            let phases = [Phase::Mutate, Phase::Validate, Phase::Background];
            let triggers = Stage::at_admission(settings).map(|it| (Phase::Background, it));
            let all = phases.map(|it| (it, Stage::Work)).into_iter().chain(triggers);
            for (phase, stage) in all.filter(|(phase, _)| settings.has_phase(*phase)) {
                let hook = if stage == Stage::Work { phase } else { Phase::Validate };
                // One of the two runs the whole policy, so what no rule can deny fails open.
                let Targets { enforced, audited } = compiled.targets(phase);
                let parts = [
                    (enforced, Arc::default(), Action::Deny),
                    (audited, Arc::clone(enforced), compiled.audit_action()),
                ];
                for (targets, leaves, action) in parts.into_iter().filter(|part| !part.0.is_empty())
                {
                    let action =
                        if stage == Stage::Idle { compiled.audit_action() } else { action };
                    let has_conditions = compiled.conditions.is_empty();
                    let notes_excluded = stage == Stage::Trigger
                        && compiled.duties.iter().any(Duty::may_be_excluded);
                    let guard = match (notes_excluded, has_conditions) {
                        // Conditions still keep writes from a webhook that may fail closed.
                        (true, _) => config::Door::guard_of_objects(
                            &config,
                            has_conditions && action == Action::Deny,
                        ),
                        (false, true) => Arc::clone(&common),
                        (false, false) => Arc::clone(&own),
                    };
                    programs.push(Program {
                        policy: Arc::clone(id),
                        companions: exceptions.iter().map(|it| Arc::clone(&it.id)).collect(),
                        class: HookClass::of(
                            id,
                            hook,
                            compiled.failure_policy.unless_audited(action),
                        ),
                        namespace: (!id.namespace.is_empty()).then(|| Arc::clone(&id.namespace)),
                        targets: Arc::clone(targets),
                        guard: Some(guard),
                        action,
                        evaluator: Box::new(Runner {
                            id: Arc::clone(id),
                            policy: Arc::clone(&compiled),
                            phase,
                            config: Arc::clone(&config),
                            globals: Arc::clone(&globals),
                            exceptions: exceptions.to_vec(),
                            key: key.clone(),
                            leaves,
                            stage,
                            notes_excluded,
                        }),
                    });
                }
            }
        }
        let baton = settings.share.standby.as_ref().filter(|_| settings.mode == Mode::Serve);
        let on_standby = |program: Program| match baton
            .filter(|_| program.class.phase == Phase::Mutate)
        {
            Some(baton) => {
                let standby = Standby { baton: Arc::clone(baton), mutations: program.evaluator };
                Program { evaluator: Box::new(standby), ..program }
            }
            None => program,
        };
        programs.into_iter().map(on_standby).collect()
    }
}

/// An exception with a mistake, or from a namespace that is not trusted with them, excuses nothing.
fn is_trusted_exception(policy: &Policy, settings: &Settings) -> bool {
    let is_own = |pattern: &String| wildcard::matches(pattern, &policy.id.namespace);
    settings.exception_namespaces.iter().any(is_own) && policy.breakage().is_none()
}

fn exceptions_by_policy(
    policies: &[Arc<Policy>],
    settings: &Settings,
) -> foldhash::HashMap<String, Vec<Arc<Exception>>> {
    let mut by_policy = foldhash::HashMap::<_, Vec<Arc<Exception>>>::default();
    for policy in policies {
        let Some(exception) = policy.body::<Exception>() else { continue };
        for (name, _) in exception.rules.iter().filter(|_| is_trusted_exception(policy, settings)) {
            let list = by_policy.entry(name.to_string()).or_default();
            if list.last().is_none_or(|last| !Arc::ptr_eq(last, &exception)) {
                list.push(Arc::clone(&exception));
            }
        }
    }
    by_policy
}
