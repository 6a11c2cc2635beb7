//! The requests that no constraint or mutator sees, and the check of the label that exempts a namespace.

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Evaluate, Guard, Name, Narrowing, OwnHook, Program, Target};
use usher_core::trace::{Kind, Step};

use crate::INFO;
use crate::kinds::is_own_group;
use crate::matching::fits;

const LABEL: &str = "admission.gatekeeper.sh/ignore";
/// Besides Gatekeeper's own, those in which an engine keeps its definitions and its findings.
const GROUPS_OF_ENGINES: [&str; 4] =
    ["apiextensions.k8s.io", "events.k8s.io", "openreports.io", "wgpolicyk8s.io"];

pub static LABEL_HOOK: OwnHook =
    OwnHook { changed_label: Some(LABEL), ..OwnHook::new("ignore-label", "/v1/admitlabel") };
static LABEL_CHECK: LazyLock<Arc<PolicyId>> =
    LazyLock::new(|| PolicyId::new(&INFO, "gatekeeper", "", "check-ignore-label"));

fn has_label(namespace: Json<'_>) -> bool {
    namespace.at_path(&["metadata", "labels"]).get(LABEL).is_some()
}

/// What one process leaves out.
pub struct Exemptions {
    /// The patterns of the Config.
    pub namespaces: Vec<Box<str>>,
    pub heeds_label: bool,
    /// The accounts of usher and of Gatekeeper. Only their work as engines is exempt, and not what
    /// a policy has them generate.
    pub engines: Vec<String>,
    /// Present where the API server is to heed the label too.
    pub narrowing: Option<Narrowing>,
}

/// Keeps the requests of the namespaces that have the label from a webhook.
pub fn without_label() -> Narrowing {
    Narrowing {
        namespace_selector: json!({"matchExpressions": [{"key": LABEL, "operator": "DoesNotExist"}]}),
        object_selector: Value::Null,
        conditions: Vec::new(),
    }
}

impl Exemptions {
    fn reason(&self, cx: &Context<'_>) -> Result<Option<&'static str>, Halt> {
        let request = cx.request;
        let is_namespace = request.is_about_a_namespace();
        let namespace = if is_namespace { request.object_name() } else { request.namespace };
        let group = request.resource.group;
        cx.budget.charge(self.namespaces.len())?;
        if self.namespaces.iter().any(|pattern| fits(pattern, namespace)) {
            return Ok(Some("the Config does not exclude the namespace"));
        }
        if (is_own_group(group)
            || GROUPS_OF_ENGINES.contains(&group)
            || request.kind.name == "GenerateRequest")
            && self.engines.iter().any(|user| user == request.username())
        {
            return Ok(Some("the write is not one of the engine's own"));
        }
        let is_labelled = match namespace {
            _ if !self.heeds_label => false,
            _ if is_namespace => has_label(request.subject()),
            "" => false,
            _ => {
                cx.lookup.get(&LookupQuery::Exemption { namespace, label: LABEL })?
                    == Ok(Json::Bool(true))
            }
        };
        Ok(is_labelled.then_some("the namespace lacks the label admission.gatekeeper.sh/ignore"))
    }
}

impl Guard for Exemptions {
    fn admits(&self, cx: &Context<'_>) -> Result<bool, Halt> {
        let unmet = self.reason(cx)?;
        unmet.inspect(|condition| {
            cx.trace.record(|| Step::new(Kind::Match, condition).holds(false))
        });
        Ok(unmet.is_none())
    }

    fn narrowing(&self) -> Option<&Narrowing> {
        self.narrowing.as_ref()
    }
}

/// Lets only the namespaces that fit one of its patterns be given the label.
struct LabelCheck(Vec<String>);

pub fn label_check(exempt_namespaces: &[String]) -> Program {
    Program {
        policy: Arc::clone(&LABEL_CHECK),
        companions: Box::default(),
        class: LABEL_HOOK.class(),
        namespace: None,
        // A write of the status can change labels too.
        targets: [Target { subresource: Name::Any, ..Target::writes("", "Namespace") }].into(),
        guard: None,
        timeout_seconds: None,
        action: Action::Deny,
        evaluator: Box::new(LabelCheck(exempt_namespaces.to_vec())),
    }
}

impl Evaluate for LabelCheck {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let request = cx.request;
        let is_added = request.is_about_a_namespace()
            && has_label(cx.object)
            && !has_label(request.old_object);
        if is_added && !self.0.iter().any(|pattern| fits(pattern, request.object_name())) {
            let message = "Only exempt namespace can have the admission.gatekeeper.sh/ignore label; \
                --gatekeeper-exempt-namespace names those";
            outcomes.push(Outcome { message, ..Outcome::new(&LABEL_CHECK, "", Status::Fail) });
        }
        Ok(())
    }
}
