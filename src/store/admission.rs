//! Checks a policy when it is applied, with the compiler that will load it.

use std::sync::{Arc, LazyLock};

use super::rights::AuthorCheck;
use crate::model::background::NOT_RUN;
use crate::model::budget::{Halt, Lane};
use crate::model::dialect::{Mode, Settings};
use crate::model::json::Json;
use crate::model::kinds::Scope;
use crate::model::manifest::Document;
use crate::model::outcome::{Action, Outcome, Status};
use crate::model::policy::{Policy, PolicyId, Voice};
use crate::model::program::{Context, Evaluate, FailurePolicy, HookClass, Phase, Program, Target};
use crate::model::request::Request;
use crate::model::spec::{Diagnostic, Severity};
use crate::model::text::one_line;

static VOICE: Voice = Voice { name: "usher", code: 422, reason: "Invalid", denial, warning };
static ID: LazyLock<Arc<PolicyId>> =
    LazyLock::new(|| PolicyId::new(&VOICE, "usher", "", "policy-check"));

fn mistake(outcome: &Outcome<'_>) -> String {
    format!("{}: {}", outcome.path, outcome.message)
}

/// A warning is one line. Upstream joins those of a CEL error in this way.
fn warning(outcome: &Outcome<'_>) -> String {
    mistake(outcome).replace('\n', ";")
}

fn denial(_: Phase, request: &Request<'_>, outcomes: &[&Outcome<'_>]) -> String {
    let mistakes: Vec<String> = outcomes.iter().map(|outcome| mistake(outcome)).collect();
    one_line(&format!("{request} is invalid: {}", mistakes.join("; "))).into_owned()
}

/// Whether usher looks for mistakes in the policies of a group, or leaves that to Kyverno.
fn is_validated(group: &str, settings: &Settings) -> bool {
    settings.has_phase(Phase::Validate) || !group.ends_with("kyverno.io")
}

pub fn program(policies: &Arc<[Arc<Policy>]>, settings: &Settings) -> Program {
    Program {
        policy: Arc::clone(&ID),
        class: HookClass::new(Phase::Validate, FailurePolicy::Fail),
        namespace: None,
        targets: super::watched_kinds(settings)
            .chain(super::unrun_kinds(settings).filter(|kind| is_validated(kind.group, settings)))
            .filter(|kind| {
                is_validated(kind.group, settings)
                    || settings.checks_authors && kind.scope == Scope::Namespaced
            })
            .map(|kind| Target::writes(kind.group, kind.kind))
            .collect(),
        guard: None,
        companions: Box::default(),
        action: Action::Deny,
        evaluator: Box::new(PolicyCheck {
            policies: Arc::clone(policies),
            settings: settings.clone(),
        }),
    }
}

struct PolicyCheck {
    policies: Arc<[Arc<Policy>]>,
    settings: Settings,
}

impl PolicyCheck {
    /// The memory that is left for `document`, which takes the place of any stored one of its name.
    fn room(&self, document: &Document<'_>) -> super::Room {
        let stored = self.policies.iter().filter(|policy| policy.origin.is_none());
        let others = stored.filter(|policy| {
            *policy.id.namespace == *document.namespace()
                && (*policy.id.name != *document.name() || *policy.id.kind != *document.kind())
        });
        super::Room::of(document, &self.settings, || others.map(|policy| policy.bytes).sum())
    }

    /// What keeps this server from generating and changing the objects that `policy` asks for.
    fn obstacles(&self, policy: &Policy, cx: &Context<'_>) -> Result<Vec<Diagnostic>, Halt> {
        let found = |severity, path, message| Diagnostic { severity, path, message, line: None };
        let is_own =
            self.settings.mode == Mode::Serve && self.settings.has_phase(Phase::Background);
        if !is_own || super::duties(policy).is_empty() {
            return Ok(Vec::new());
        }
        if !self.settings.runs_background {
            return Ok(vec![found(Severity::Refused, "spec".to_owned(), NOT_RUN.to_owned())]);
        }
        let lacks = super::missing_for_duties(policy, cx.lookup)?.into_iter().map(|lack| {
            // As upstream, it refuses only for the objects that a rule names.
            match lack.is_vital && !lack.path.is_empty() {
                true => found(Severity::Refused, lack.path.clone(), lack.to_string()),
                false => found(Severity::Warning, "spec".to_owned(), lack.to_string()),
            }
        });
        Ok(lacks.collect())
    }

    /// What `policy` could do, and the user who writes it may not.
    fn borrowed_rights(&self, policy: &Policy, cx: &Context<'_>) -> Result<Vec<Diagnostic>, Halt> {
        if !self.settings.checks_authors || self.is_annotated_only(policy, cx) {
            return Ok(Vec::new());
        }
        let check = AuthorCheck {
            user: cx.request.user_info,
            services: self.settings.namespaced_services.as_deref(),
            others: &self.policies,
            lookup: cx.lookup,
        };
        check.refusals(policy)
    }

    /// Whether an update changes only annotations, and none that changes what `policy` can do.
    fn is_annotated_only(&self, policy: &Policy, cx: &Context<'_>) -> bool {
        let old = cx.request.old_object;
        let reach = |policy: &Policy| super::reach(policy, &self.policies);
        !old.is_null()
            && !self.settings.share.leaves(old)
            && fields(old).eq(fields(cx.object))
            && super::compile(&Document::unplaced(old))
                .is_some_and(|old| reach(&old) == reach(policy))
    }
}

impl Evaluate for PolicyCheck {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        // A broken policy that is already stored must be able to lose its finalizer.
        let (old, share) = (cx.request.old_object, &self.settings.share);
        let is_unchanged = !old.is_null() && rules(old).eq(rules(cx.object)) && !share.leaves(old);
        if is_unchanged || share.leaves(cx.object) {
            return Ok(());
        }
        cx.budget.require(Lane::Compile)?;
        let namespace = Json::String(cx.request.namespace);
        let json = cx.object.with_path(cx.arena, &["metadata", "namespace"], namespace);
        let document = Document::unplaced(json);
        let Some(mut policy) = super::check(&document, self.room(&document), cx.arena, cx.lookup)?
        else {
            return Ok(());
        };
        policy.diagnostics.extend(super::check_change(cx.request.old_object, &document));
        let mut diagnostics = Vec::new();
        if is_validated(cx.request.kind.group, &self.settings) {
            diagnostics = super::diagnose(&policy, &self.policies);
            diagnostics.extend(self.obstacles(&policy, cx)?);
        }
        diagnostics.extend(self.borrowed_rights(&policy, cx)?);
        for diagnostic in diagnostics {
            outcomes.push(Outcome {
                action: if diagnostic.severity == Severity::Warning || super::is_unrun(&policy) {
                    Action::Warn
                } else {
                    Action::Deny
                },
                message: cx.arena.alloc_str(&diagnostic.message),
                path: cx.arena.alloc_str(&diagnostic.path),
                ..Outcome::new(&ID, "", Status::Fail)
            });
        }
        Ok(())
    }
}

/// The parts of a policy that say what it does.
pub fn rules<'a>(policy: Json<'a>) -> impl Iterator<Item = (&'a str, Json<'a>)> {
    fields(policy).chain([("annotations", policy.at_path(&["metadata", "annotations"]))])
}

fn fields<'a>(policy: Json<'a>) -> impl Iterator<Item = (&'a str, Json<'a>)> {
    policy.members().iter().copied().filter(|(key, _)| !matches!(*key, "metadata" | "status"))
}
