//! The compiled form that every dialect lowers to: which requests, in which hook, run what.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use serde_json::Value;

use super::budget::{Budget, Halt};
use super::json::{Arena, Json, PatchOperation, diff};
use super::lookup::Lookup;
use super::outcome::{Action, Outcome, Status};
use super::policy::PolicyId;
use super::redact::Redactor;
use super::request::{Operation, Operations, Request};
use super::spec::Field;
use super::time_and_seed::TimeAndSeed;
use super::trace::Tracer;

/// When a program runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// In the mutating webhook, where it may change the object.
    Mutate,
    /// In the validating webhook, on the final object.
    Validate,
    /// What follows from a write that was admitted, for other objects. The leader runs it.
    Background,
    /// On a schedule, for stored objects. A pass says that the object is to be deleted.
    Cleanup,
}

impl Phase {
    /// Those of admission.
    pub const ALL: [Self; 2] = [Self::Mutate, Self::Validate];

    /// The word in webhook paths and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
            Self::Background => "background",
            Self::Cleanup => "cleanup",
        }
    }

    /// Whether its programs run in a webhook.
    pub fn is_of_admission(self) -> bool {
        Self::ALL.contains(&self)
    }
}

/// What happens to a request that a policy could not be evaluated for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FailurePolicy {
    /// It is denied.
    Fail,
    /// It is allowed.
    Ignore,
}

impl FailurePolicy {
    /// As policies spell it.
    pub const NAMES: [(&str, Self); 2] = [("Fail", Self::Fail), ("Ignore", Self::Ignore)];

    /// From the `spec` of a policy.
    pub fn read(spec: &Field<'_>) -> Self {
        spec.get("failurePolicy").one_of(&Self::NAMES).unwrap_or(Self::Fail)
    }

    /// As a path spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Fail => "fail",
            Self::Ignore => "ignore",
        }
    }

    /// What only audits must not block, not even when usher is down.
    pub fn unless_audited(self, action: Action) -> Self {
        if action == Action::Deny { self } else { Self::Ignore }
    }
}

/// Whether a mutation runs again after a later webhook has changed the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reinvocation {
    /// It runs again.
    IfNeeded,
    /// It runs once.
    Never,
}

impl Reinvocation {
    /// From the `spec` of a policy. Without the field it is reinvoked, as Kyverno's webhook is.
    pub fn read(spec: &Field<'_>, phase: Phase) -> Self {
        let names = [("Never", Self::Never), ("IfNeeded", Self::IfNeeded)];
        let named = spec.get("reinvocationPolicy").one_of(&names);
        named.filter(|_| phase == Phase::Mutate).unwrap_or(Self::IfNeeded)
    }
}

/// Programs of one class share one webhook registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HookClass {
    /// Whether the webhook mutates or validates.
    pub phase: Phase,
    /// The webhook's `failurePolicy`.
    pub failure_policy: FailurePolicy,
    /// The webhook's `reinvocationPolicy`.
    pub reinvocation: Reinvocation,
    /// Whether its rules are written by those who may have rights in one namespace only. They must
    /// not change what the API server sends for other policies, or from other namespaces.
    pub namespaced: bool,
    /// Whether the guard of its programs exempts namespaces by a label. The API server must heed that
    /// while usher is down, so they share no webhook with other programs.
    pub is_selective: bool,
    /// Present for a built-in validator that has a webhook to itself.
    pub own: Option<&'static OwnHook>,
}

impl HookClass {
    /// The class that all policies with this phase and failure policy share.
    pub fn new(phase: Phase, failure_policy: FailurePolicy) -> Self {
        Self {
            phase,
            failure_policy,
            reinvocation: Reinvocation::IfNeeded,
            namespaced: false,
            is_selective: false,
            own: None,
        }
    }

    /// The class of a policy that names its own targets.
    pub fn of(policy: &PolicyId, phase: Phase, failure_policy: FailurePolicy) -> Self {
        Self { namespaced: !policy.namespace.is_empty(), ..Self::new(phase, failure_policy) }
    }

    /// Every class that is no validator's own, in order.
    pub fn shared() -> impl Iterator<Item = Self> {
        let of_phase = |phase| FailurePolicy::NAMES.map(|(_, failure)| Self::new(phase, failure));
        let mutating = of_phase(Phase::Mutate)
            .map(|class| [class, Self { reinvocation: Reinvocation::Never, ..class }]);
        let classes = mutating.into_iter().flatten().chain(of_phase(Phase::Validate));
        classes.flat_map(|class| {
            [class, Self { is_selective: true, ..class }, Self { namespaced: true, ..class }]
        })
    }

    /// The word for the namespaces whose requests it is sent, unless those are all.
    pub fn scope(self) -> Option<&'static str> {
        self.namespaced.then_some("namespaced").or(self.is_selective.then_some("selective"))
    }

    /// The URL path that the API server calls for this class.
    pub fn path(self) -> String {
        let phase = self.phase.as_str();
        let failure = self.failure_policy.as_str();
        let scope = self.scope().unwrap_or("cluster");
        let once = if self.reinvocation == Reinvocation::Never { "/once" } else { "" };
        self.own
            .map_or_else(|| format!("/{phase}/{failure}/{scope}{once}"), |own| own.path.to_owned())
    }
}

/// The webhook that a built-in validator has to itself. Its programs see whatever is sent to its
/// path, be it among their targets or not.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnHook {
    /// The first label of the webhook's name.
    pub name: &'static str,
    /// The URL path that the API server calls.
    pub path: &'static str,
    /// A mutating one changes nothing. It is called before usher's other webhooks, and once.
    pub phase: Phase,
    /// The webhook's `failurePolicy`.
    pub failure_policy: FailurePolicy,
    /// The API server sends only the objects that have this label.
    pub object_label: Option<(&'static str, &'static str)>,
    /// The API server sends only the writes that add this label or change its value.
    pub changed_label: Option<&'static str>,
    /// Whether it is sent the writes of the namespaces that no policy governs.
    pub sees_excluded_namespaces: bool,
    /// For one that needs more time than the others are given.
    pub timeout_seconds: Option<u8>,
}

impl OwnHook {
    /// One that validates all writes of its own kind, and fails closed.
    pub const fn new(name: &'static str, path: &'static str) -> Self {
        Self {
            name,
            path,
            phase: Phase::Validate,
            failure_policy: FailurePolicy::Fail,
            object_label: None,
            changed_label: None,
            sees_excluded_namespaces: true,
            timeout_seconds: None,
        }
    }

    /// The class of its programs.
    pub fn class(&'static self) -> HookClass {
        HookClass { own: Some(self), ..HookClass::new(self.phase, self.failure_policy) }
    }
}

/// One name, or any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Name {
    /// Every name, the empty one too.
    #[default]
    Any,
    /// Any subresource, and so not the main resource.
    NotEmpty,
    /// Exactly this one.
    Is(Box<str>),
}

impl Name {
    /// Text with a wildcard stands for any name; the program narrows that itself if it must.
    pub fn new(text: &str) -> Self {
        if text.contains(['*', '?']) { Self::Any } else { Self::Is(text.into()) }
    }

    /// The name, if it stands for exactly one.
    pub fn only(&self) -> Option<&str> {
        if let Self::Is(name) = self { Some(name) } else { None }
    }

    /// The name as a webhook rule writes it, with `*` for more than one.
    pub fn spelt(&self) -> &str {
        self.only().unwrap_or("*")
    }

    /// Whether `name` is one that it stands for.
    #[inline]
    pub fn admits(&self, name: &str) -> bool {
        match self {
            Self::Any => true,
            Self::NotEmpty => !name.is_empty(),
            Self::Is(only) => super::text::is_same(only, name),
        }
    }
}

/// Requests that a program must see.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The group of the resource.
    pub group: Name,
    /// The kind of the object in the request's body.
    pub kind: Name,
    /// Such as `deployments`.
    pub resource: Name,
    /// The empty name is the main resource.
    pub subresource: Name,
    /// Which of CREATE, UPDATE, DELETE and CONNECT.
    pub operations: Operations,
    /// The version in which the API server is asked to send the object. It selects no request.
    pub version: Name,
    /// The kind of the main resource, by which a subresource is registered. It selects no request.
    pub parent: Name,
}

impl Target {
    /// The memory that one takes in programs, in the index and as rules of the registration.
    pub const BYTES: usize = 2048;

    /// CREATE and UPDATE of the main resource of a kind.
    pub fn writes(group: &str, kind: &str) -> Self {
        Self {
            group: Name::new(group),
            kind: Name::new(kind),
            resource: Name::Any,
            subresource: Name::new(""),
            operations: Operations::WRITES,
            version: Name::Any,
            parent: Name::new(kind),
        }
    }

    /// The same for the operations for which `keeps` holds. Nothing if there are none.
    pub fn narrowed(self, keeps: impl Fn(Operation) -> bool) -> Option<Self> {
        let operations = self.operations.filter(keeps);
        (operations != Operations::default()).then_some(Self { operations, ..self })
    }

    /// The part for which a program of `phase` can run. A deletion has no object to mutate.
    pub fn in_phase(self, phase: Phase) -> Option<Self> {
        self.narrowed(|operation| phase != Phase::Mutate || operation != Operation::Delete)
    }

    /// Whether `request` is one of them.
    pub fn admits(&self, request: &Request<'_>) -> bool {
        let main = request.subresource.is_empty();
        self.operations.contains(request.operation)
            && self.kind.admits(request.kind.name)
            && self.resource.admits(request.resource.name)
            && self.subresource.admits(request.subresource)
            && self.group.admits(if main { request.kind.group } else { request.resource.group })
    }
}

/// Such as `Pod`, `deployments.apps` or `pods/exec`.
impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match [&self.kind, &self.resource, &self.parent].map(Name::only) {
            [Some(name), ..] | [_, Some(name), _] | [.., Some(name)] => f.write_str(name)?,
            _ => f.write_str("*")?,
        }
        if let Some(group) = self.group.only().filter(|group| !group.is_empty()) {
            write!(f, ".{group}")?;
        }
        match self.subresource.only() {
            Some("") => Ok(()),
            below => write!(f, "/{}", below.unwrap_or("*")),
        }
    }
}

/// Narrows an evaluation to one policy.
pub struct Focus<'a> {
    /// The only policy that runs.
    pub policy: &'a PolicyId,
    /// Without one, the rules are only asked whether the request triggers them.
    pub rule: Option<&'a str>,
}

/// All that an evaluation may use.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Holds all that the evaluation builds, until the request ends.
    pub arena: &'a Arena,
    /// All work must be charged to it.
    pub budget: &'a Budget<'a>,
    /// The request as it was sent, without any mutation.
    pub request: &'a Request<'a>,
    /// Answers questions about the cluster and about services.
    pub lookup: &'a dyn Lookup,
    /// The clock and the randomness, which are fixed for the request.
    pub time_and_seed: &'a TimeAndSeed,
    /// How many random values have been drawn from the seed in `time_and_seed`.
    pub draws: &'a Cell<u64>,
    /// The request's object, with the changes of the programs that ran before.
    pub object: Json<'a>,
    /// Whether the object is a stored one that is past usher's limits, and was read only in part.
    pub is_object_partial: bool,
    /// Present if only one policy or rule is to run.
    pub focus: Option<&'a Focus<'a>>,
    /// Records the steps, if an explanation was asked for.
    pub trace: Tracer<'a>,
    /// The engine empties it into the evaluation.
    pub redactor: &'a Redactor,
}

impl<'a> Context<'a> {
    /// For running every policy on the request's own object, without a trace.
    pub fn new(
        arena: &'a Arena,
        budget: &'a Budget<'a>,
        request: &'a Request<'a>,
        lookup: &'a dyn Lookup,
        time_and_seed: &'a TimeAndSeed,
    ) -> Self {
        Self {
            arena,
            budget,
            request,
            lookup,
            time_and_seed,
            draws: arena.alloc(Cell::new(0)),
            object: request.object,
            is_object_partial: false,
            focus: None,
            trace: Tracer::default(),
            redactor: arena.alloc(Redactor::default()),
        }
    }

    /// Formats text that lives as long as the request, and charges for its length.
    pub fn format(&self, arguments: fmt::Arguments<'_>) -> Result<&'a str, Halt> {
        let mut text = String::with_capacity(128);
        // Writing to a string cannot fail.
        let _ = fmt::write(&mut text, arguments);
        self.budget.charge(text.len())?;
        Ok(self.arena.alloc_str(&text))
    }

    /// `value` as a message may quote it.
    pub fn redacted(&self, value: Json<'a>) -> Json<'a> {
        self.redactor.computed(self.arena, value).unwrap_or(value)
    }

    /// The outcome as a warning, with any patch told instead of made.
    pub fn withhold(&self, outcome: Outcome<'a>) -> Result<Outcome<'a>, Halt> {
        let outcome = Outcome { action: Action::Warn, ..outcome };
        let Some(mutated) = outcome.mutated else { return Ok(outcome) };
        let mut patch = diff(self.object, mutated);
        self.redactor.learn_object(mutated);
        for operation in &mut patch {
            if let PatchOperation::Add { value, .. } | PatchOperation::Replace { value, .. } =
                operation
            {
                *value = self.redacted(*value);
            }
        }
        let patch = serde_json::to_string(&patch).unwrap_or_default();
        let message = self.format(format_args!("would patch the object: {patch}"))?;
        Ok(Outcome { status: Status::Fail, message, mutated: None, ..outcome })
    }
}

/// A synchronous function of its context: the same context always gives the same outcomes.
pub trait Evaluate: Send + Sync {
    /// Appends an outcome for each rule that applies. After a halt the caller discards them.
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt>;

    /// Whether its errors come with the action that their policy's failure policy gives them.
    /// Otherwise an error in a class that fails open is at most a warning.
    fn applies_failure_policy(&self) -> bool {
        false
    }

    /// Whether it must see what all other mutations have made of the object. No program that says so
    /// depends on another, so one round gathers the lookups of all.
    fn runs_last(&self) -> bool {
        false
    }

    /// Whether it tells which rules for other objects a request triggers.
    fn finds_triggers(&self) -> bool {
        false
    }

    /// Makes the lookups whose caches take long to fill, so that no request waits for them.
    fn warm_up(&self, _lookup: &dyn Lookup) -> Result<(), Halt> {
        Ok(())
    }

    /// What can change its result for an object that stays as it is. Only audits ask.
    fn dependencies(&self) -> Dependencies {
        Dependencies::default()
    }

    /// The requests that each rule is for, if its rules differ in that.
    fn targets_by_rule(&self) -> Vec<(&str, Vec<Target>)> {
        Vec::new()
    }
}

/// The stored objects that a program reads besides that of the request.
#[derive(Clone, Copy, Default)]
pub struct Dependencies {
    /// Whether it reads the object's Namespace.
    pub namespaces: bool,
    /// Whether it reads [synced](super::synced) objects.
    pub synced: bool,
}

/// A test that many programs share. A request takes it once for all that run in a row.
pub trait Guard: Send + Sync {
    /// Whether the programs behind it run for this request.
    fn admits(&self, cx: &Context<'_>) -> Result<bool, Halt>;

    /// The same test as fields of a webhook, if it can be written so.
    fn narrowing(&self) -> Option<&Narrowing>;
}

/// Fields of a webhook that keep from it only what a guard would not admit.
#[derive(Clone, Debug, PartialEq)]
pub struct Narrowing {
    /// Each is null if it selects everything.
    pub namespace_selector: Value,
    /// The webhook's `objectSelector`.
    pub object_selector: Value,
    /// CEL expressions for the webhook's `matchConditions`.
    pub conditions: Vec<String>,
}

impl Narrowing {
    /// What keeps away only what both do.
    pub fn shared(mut self, other: &Self) -> Option<Self> {
        self.conditions.retain(|condition| other.conditions.contains(condition));
        let is_alike = self.namespace_selector == other.namespace_selector
            && self.object_selector == other.object_selector;
        is_alike.then_some(self)
    }
}

/// What runs for one policy in one hook class.
pub struct Program {
    /// The policy that orders this program and answers for it. Outcomes may name others.
    pub policy: Arc<PolicyId>,
    /// The other documents that shape it: exceptions, bindings, and policies merged with it.
    pub companions: Box<[Arc<PolicyId>]>,
    /// The webhook that it runs in.
    pub class: HookClass,
    /// The only namespace whose requests it sees, if there is one.
    pub namespace: Option<Arc<str>>,
    /// It runs for a request that any of these admits.
    pub targets: Arc<[Target]>,
    /// A further test that the request must pass.
    pub guard: Option<Arc<dyn Guard>>,
    /// The strongest action of its rules.
    pub action: Action,
    /// How long its policy lets a request wait for it. Absent for the server's own setting.
    pub timeout_seconds: Option<u8>,
    /// The compiled rules.
    pub evaluator: Box<dyn Evaluate>,
}

impl Program {
    /// Its policy and its companions, which are all that its outcomes may name.
    pub fn documents(&self) -> impl Iterator<Item = &PolicyId> {
        [&self.policy].into_iter().chain(&self.companions).map(|id| &**id)
    }

    /// Whether it is a check of usher's own, and no policy.
    pub fn is_ushers_own(&self) -> bool {
        self.policy.dialect.name == "usher"
    }

    /// Whether it is usher's own check of a policy that is being applied.
    pub fn is_policy_check(&self) -> bool {
        self.is_ushers_own() && self.class.own.is_none()
    }
}

/// Stands in for a policy that cannot run: every request that it sees is an error.
pub struct Broken {
    /// The policy that the errors name.
    pub policy: Arc<PolicyId>,
    /// The action of those errors.
    pub action: Action,
    /// Their message: why the policy cannot run.
    pub cause: String,
}

impl Evaluate for Broken {
    fn evaluate<'a>(
        &'a self,
        _: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let error = Outcome::new(&self.policy, "", Status::Error);
        outcomes.push(Outcome { action: self.action, message: &self.cause, ..error });
        Ok(())
    }
}
