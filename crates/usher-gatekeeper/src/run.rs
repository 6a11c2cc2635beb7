//! Runs one constraint on one request.

use std::cell::Cell;
use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::{Json, OwnedJson};
use usher_core::lookup::Lookup;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Dependencies, Evaluate, FailurePolicy};

use crate::constraint::Constraint;
use crate::expansion::{Expander, Generated};
use crate::host::{RegoHost, Sources};
use crate::matching::Source;
use crate::review::{namespace_object, review};
use crate::template::Code;

/// The message of each violation, or why the code gave no answer.
pub type Verdict<'a> = Result<Vec<&'a str>, &'a str>;

/// A constraint with the code of its template.
pub struct Runner {
    pub id: Arc<PolicyId>,
    pub constraint: Arc<Constraint>,
    pub code: Code,
    /// With their defaults, or null.
    pub parameters: OwnedJson,
    pub sources: Arc<Sources>,
    /// With the templates that lead to a kind which it matches.
    pub expander: Expander,
    pub action: Action,
    /// For a request whose inventory or service usher cannot give.
    pub failure_policy: FailurePolicy,
    /// See [`crate::Gatekeeper::reviews_objects`].
    pub reviews_objects: bool,
    /// False in a suite, where upstream gives Rego no Namespace.
    pub has_namespaces: bool,
}

impl Runner {
    /// It lowers `action` for an error that the failure policy ignores.
    fn verdict<'a>(&'a self, cx: &Context<'a>, action: &mut Action) -> Result<Verdict<'a>, Halt> {
        let parameters = self.parameters.get();
        let rego = match &self.code {
            Code::Rego(rego) => rego,
            Code::Cel(cel) => {
                return cel.evaluate(
                    cx,
                    self.constraint.document.get().with_path(
                        cx.arena,
                        &["spec", "parameters"],
                        parameters,
                    ),
                );
            }
        };
        let namespace = if rego.reads_namespace && self.has_namespaces {
            namespace_object(cx)?
        } else {
            Ok(Json::Null)
        };
        let review = match namespace {
            Ok(namespace) => review(cx, !self.reviews_objects, namespace),
            Err(cause) => return Ok(Err(cause)),
        };
        let or_empty = |json: Json<'a>| if json.is_null() { Json::Object(&[]) } else { json };
        let input =
            Json::object(cx.arena, &[("review", review), ("parameters", or_empty(parameters))]);
        let host = &*cx.arena.alloc(RegoHost {
            cx: *cx,
            code: rego,
            sources: &self.sources,
            failure: Cell::new(None),
        });
        let verdict = rego.evaluate(cx, input, host)?;
        let Some(cause) = host.failure.get() else { return Ok(verdict) };
        if self.failure_policy == FailurePolicy::Ignore {
            *action = Action::Warn.min(*action);
        }
        Ok(Err(cause))
    }

    /// Adds the outcomes for the object of `cx`. `generated` is absent for that of the request.
    fn review<'a>(
        &'a self,
        cx: &Context<'a>,
        generated: Option<&Generated<'a>>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let source = generated.map_or(Source::Original, |_| Source::Generated);
        let mut action = generated.and_then(|it| it.action).unwrap_or(self.action);
        let (status, messages) = match self
            .constraint
            .matching
            .matches(cx, source)?
            .map(|it| it.then(|| self.verdict(cx, &mut action)))
        {
            Ok(None) => return Ok(()),
            Ok(Some(verdict)) => verdict?
                .map_or_else(|cause| (Status::Error, vec![cause]), |all| (Status::Fail, all)),
            Err(cause) => (Status::Error, vec![cause]),
        };
        outcomes.extend(
            messages
                .is_empty()
                .then(|| Outcome { action, ..Outcome::new(&self.id, "", Status::Pass) }),
        );
        for message in messages {
            let implied = generated
                .map(|it| cx.format(format_args!("[Implied by {}] {message}", it.template.name)));
            let message = implied.transpose()?.unwrap_or(message);
            outcomes.push(Outcome { action, message, ..Outcome::new(&self.id, "", status) });
        }
        Ok(())
    }
}

impl Evaluate for Runner {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        self.review(cx, None, outcomes)?;
        match self.expander.expand(cx)? {
            Ok(all) => all
                .iter()
                .try_for_each(|generated| self.review(&generated.cx, Some(generated), outcomes))?,
            Err(message) => outcomes.push(Outcome {
                action: self.action,
                message,
                ..Outcome::new(&self.id, "", Status::Error)
            }),
        }
        Ok(())
    }

    fn warm_up(&self, lookup: &dyn Lookup) -> Result<(), Halt> {
        let Code::Rego(rego) = &self.code else { return Ok(()) };
        self.sources.inventory.warm_up(rego, lookup)
    }

    fn dependencies(&self) -> Dependencies {
        let (namespaces, synced) = match &self.code {
            Code::Rego(rego) => (rego.reads_namespace, rego.reads_inventory()),
            Code::Cel(cel) => (cel.reads_namespace, false),
        };
        Dependencies {
            namespaces: namespaces || self.constraint.matching.reads_namespace(),
            synced,
        }
    }

    /// As upstream, an error is a violation under the constraint's own action.
    fn applies_failure_policy(&self) -> bool {
        true
    }
}
