//! Who may set the TTL label, and the warnings about one that does nothing.

use std::sync::{Arc, LazyLock};

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::lookup::{ACCESS_REVIEWS, Call, Destination, LookupQuery};
use usher_core::outcome::{Action, Outcome, Status};
use usher_core::permission::Permission;
use usher_core::policy::{DialectInfo, PolicyId};
use usher_core::profile::TTL_LABEL;
use usher_core::program::{Context, Evaluate, FailurePolicy, OwnHook, Phase, Program, Target};

use super::{Deletable, ttl};

static INFO: DialectInfo = DialectInfo {
    name: "usher",
    code: 403,
    reason: "Forbidden",
    denial: |_, _, outcomes| outcomes.iter().map(|it| it.message).collect(),
    warning: |outcome| outcome.message.to_owned(),
};
/// The break-glass switch names it apart from the deletions, which have the label itself for a key.
static ID: LazyLock<Arc<PolicyId>> =
    LazyLock::new(|| PolicyId::new(&INFO, "Label", "cleanup.kyverno.io", "ttl-right"));

/// The first sees an object before any policy has changed it, so a label that a policy adds is not
/// taken for the requester's. The second sees what is stored.
pub static LABEL_HOOKS: [OwnHook; 2] = [
    OwnHook {
        phase: Phase::Mutate,
        changed_label: Some(TTL_LABEL),
        sees_excluded_namespaces: false,
        ..OwnHook::new("ttl-right", "/ttl/right")
    },
    OwnHook {
        failure_policy: FailurePolicy::Ignore,
        changed_label: Some(TTL_LABEL),
        sees_excluded_namespaces: false,
        ..OwnHook::new("ttl", "/ttl/value")
    },
];

/// The programs of [`LABEL_HOOKS`].
pub fn label_programs(deletable: &Deletable) -> Vec<Program> {
    let [of_right, of_value] = &LABEL_HOOKS;
    let program = |hook: &'static OwnHook, targets: Vec<Target>, action, evaluator| Program {
        policy: Arc::clone(&ID),
        companions: Box::default(),
        class: hook.class(),
        namespace: None,
        targets: targets.into(),
        guard: None,
        action,
        timeout_seconds: None,
        evaluator,
    };
    let value = Box::new(ValueCheck(deletable.clone()));
    let mut programs = vec![program(of_value, vec![Target::writes("*", "*")], Action::Warn, value)];
    if deletable.is_on() {
        let right = Box::new(RightCheck(deletable.clone()));
        programs.push(program(of_right, deletable.targets(), Action::Deny, right));
    }
    programs
}

/// Whether `after` has the label, and `before` has it not or with another value.
fn sets_label(before: Json<'_>, after: Json<'_>) -> bool {
    ttl::label(after).is_some_and(|value| ttl::label(before) != Some(value))
}

struct RightCheck(Deletable);

impl Evaluate for RightCheck {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let request = cx.request;
        let resource = request.resource;
        if !sets_label(request.old_object, request.object)
            || !self.0.includes(resource.group, resource.name)
        {
            return Ok(());
        }
        let permission = Permission {
            name: request.name.to_owned(),
            ..Permission::new("delete", resource.group, resource.name, request.namespace)
        };
        let body = permission.review(request.user_info).to_string();
        let call = Call { destination: Destination::ApiServer(ACCESS_REVIEWS), body: Some(&body) };
        let user = request.username();
        let message = match cx.lookup.get(&LookupQuery::Call(call))? {
            Ok(answer) if answer.at_path(&["status", "allowed"]) == Json::Bool(true) => {
                return Ok(());
            }
            Ok(_) => cx.format(format_args!(
                "{user} may not delete {}, which it takes to set the label {TTL_LABEL}",
                permission.objects()
            ))?,
            Err(cause) => {
                cx.format(format_args!("usher cannot check the rights of {user}: {cause}"))?
            }
        };
        outcomes.push(Outcome {
            message,
            path: "metadata.labels",
            ..Outcome::new(&ID, "", Status::Fail)
        });
        Ok(())
    }
}

struct ValueCheck(Deletable);

impl Evaluate for ValueCheck {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let request = cx.request;
        if !sets_label(request.old_object, request.object) {
            return Ok(());
        }
        let resource = request.resource;
        let is_exception =
            request.kind.name == "PolicyException" && resource.group.ends_with("kyverno.io");
        let effect =
            if is_exception { "ends the exception, and leaves it stored" } else { "does nothing" };
        let unused = || self.0.obstacle(resource.group, resource.name);
        let unused = || Some(format!("the label {TTL_LABEL} {effect}: {}", unused()?));
        outcomes.extend(ttl::mistake(request.object).or_else(unused).map(|message| Outcome {
            action: Action::Warn,
            message: cx.arena.alloc_str(&message),
            ..Outcome::new(&ID, "", Status::Fail)
        }));
        Ok(())
    }
}

/// Runs a namespaced policy that does not name the label, whose author therefore has not been asked for
/// the right to delete. A result that sets the label all the same becomes an error.
pub struct TtlLabelGuard(pub Box<dyn Evaluate>);

impl Evaluate for TtlLabelGuard {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let first = outcomes.len();
        let ended = self.0.evaluate(cx, outcomes);
        for outcome in outcomes.iter_mut().skip(first) {
            let mut writes = outcome.writes.iter().filter(|it| !it.before.is_null());
            if outcome.mutated.is_some_and(|after| sets_label(cx.object, after))
                || writes.any(|it| sets_label(it.before, it.after))
            {
                let message =
                    "a namespaced policy must spell out the label cleanup.kyverno.io/ttl to set it";
                *outcome = Outcome {
                    status: Status::Error,
                    message,
                    mutated: None,
                    writes: &[],
                    ..*outcome
                };
            }
        }
        ended
    }

    fn applies_failure_policy(&self) -> bool {
        self.0.applies_failure_policy()
    }

    fn runs_last(&self) -> bool {
        self.0.runs_last()
    }

    fn targets_by_rule(&self) -> Vec<(&str, Vec<Target>)> {
        self.0.targets_by_rule()
    }
}
