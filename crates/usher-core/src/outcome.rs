//! The one result type of every dialect: what one rule made of one request.

use super::json::Json;
use super::policy::PolicyId;
use super::program::Phase;
use super::request::Request;
use super::text::one_line;

/// How one rule ended for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)] // For speed, as with `Json`.
pub enum Status {
    /// The request meets the rule, or the rule has made its change.
    Pass,
    /// The request violates the rule.
    Fail,
    /// The rule matched the request but does not apply to it.
    Skip,
    /// The rule could not be evaluated.
    Error,
}

impl Status {
    /// In the order of their discriminants, so that `status as usize` indexes it.
    pub const ALL: [Self; 4] = [Self::Pass, Self::Fail, Self::Skip, Self::Error];

    /// The word in reports and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Fail => "fail",
            Self::Skip => "skip",
            Self::Error => "error",
        }
    }
}

/// What a rule asks for when it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Allow, and only count it.
    Audit,
    /// Allow, and tell the client.
    Warn,
    /// Refuse the request.
    Deny,
}

impl Action {
    /// The word in logs and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Audit => "audit",
            Self::Warn => "warn",
            Self::Deny => "deny",
        }
    }
}

/// The HTTP code and the reason of a denial.
#[derive(Clone, Copy, Debug)]
pub struct Reason {
    /// Such as 403.
    pub code: u16,
    /// Such as `Forbidden`.
    pub name: &'static str,
}

impl Reason {
    /// On a pass, it has the answer carry a `status` with the outcome's message.
    pub const OK: Self = Self { code: 200, name: "" };
}

/// What the `details` of a denial hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Details {
    /// The object of the request, and a cause for each violation.
    OfRequest,
    /// This kind and name, and the violations that have a [`Outcome::cause`].
    Of(&'static (&'static str, &'static str)),
    /// The denial has no `details`.
    None,
}

/// An object besides that of the request.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// Null for one that is generated.
    pub before: Json<'a>,
    /// The object as it is to be stored.
    pub after: Json<'a>,
    /// The source of a copy, or the object that is changed through `subresource`. Else null.
    pub origin: Json<'a>,
    /// Empty for the object itself.
    pub subresource: &'a str,
}

/// What few outcomes have, mostly for reports and Events.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remarks<'a> {
    /// The keys and values for the `properties` of a report's result.
    pub properties: &'a [(&'a str, &'a str)],
    /// Those that lifted the rule.
    pub exceptions: &'a [&'a PolicyId],
    /// Those that apply, and excuse only some images, values or controls.
    pub partial_exceptions: &'a [&'a PolicyId],
    /// What the client is told even if the rule passes. Empty for nothing.
    pub warning: &'a str,
}

/// What one rule made of one request.
#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    /// The policy that the rule belongs to.
    pub policy: &'a PolicyId,
    /// Empty if the policy has no named rules.
    pub rule: &'a str,
    /// Whether the rule passed, failed, was skipped or could not run.
    pub status: Status,
    /// What a failure does to the request.
    pub action: Action,
    /// In upstream's words, where upstream has any.
    pub message: &'a str,
    /// The field of the object that is at fault, such as `spec.repo`.
    pub path: &'a str,
    /// What was found at each field at fault, where the message does not say.
    pub findings: &'a [&'a str],
    /// The whole object after this rule, if the rule changed it.
    pub mutated: Option<Json<'a>>,
    /// What a rule of the background phase asks to have stored.
    pub writes: &'a [Write<'a>],
    /// What it has sought to copy, found or not: a type and `metadata`, without a name for a list.
    pub sources: &'a [Json<'a>],
    /// Whether it only says that the request triggers such a rule. If its action is to deny, the
    /// request must not be allowed unless that is on record.
    pub deferred: bool,
    /// Whether it only carries a mutation, since the validating phase has the result of its rule. The
    /// engine makes the mutation and drops the outcome.
    pub is_provisional: bool,
    /// Absent for the usual one of the dialect.
    pub reason: Option<Reason>,
    /// What the `details` of its denial hold.
    pub details: Details,
    /// The `reason` of its cause among the details, such as `FieldValueInvalid`.
    pub cause: &'static str,
    /// Keys and values for the API server's audit log.
    pub annotations: &'a [(&'a str, &'a str)],
    /// Absent if reports and Events have nothing more to show.
    pub remarks: Option<&'a Remarks<'a>>,
}

impl<'a> Outcome<'a> {
    /// An outcome without a message or a change, whose action is to deny.
    pub fn new(policy: &'a PolicyId, rule: &'a str, status: Status) -> Self {
        Self {
            policy,
            rule,
            status,
            action: Action::Deny,
            message: "",
            path: "",
            findings: &[],
            mutated: None,
            writes: &[],
            sources: &[],
            deferred: false,
            is_provisional: false,
            reason: None,
            details: Details::OfRequest,
            cause: "",
            annotations: &[],
            remarks: None,
        }
    }
}

/// The message, followed by where it came from and what it is about.
pub fn describe(outcome: &Outcome<'_>) -> String {
    let mut text = format!("{} ({}", outcome.message, outcome.policy);
    for (label, value) in [(", rule ", outcome.rule), (", field ", outcome.path)] {
        if !value.is_empty() {
            text.extend([label, value]);
        }
    }
    text + ")"
}

/// Words a denial as one line to each violation.
pub fn list_violations(_: Phase, _: &Request<'_>, outcomes: &[&Outcome<'_>]) -> String {
    let line = |outcome: &&Outcome<'_>| one_line(&describe(outcome)).into_owned();
    outcomes.iter().map(line).collect::<Vec<_>>().join("\n")
}
