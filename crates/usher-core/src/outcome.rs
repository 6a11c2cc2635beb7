//! The one result type of every dialect: what one rule made of one request.

use super::json::Json;
use super::policy::PolicyId;
use super::program::Phase;
use super::request::Request;
use super::text::one_line;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u64)] // For speed, as with `Json`.
pub enum Status {
    Pass,
    Fail,
    /// The rule matched the request but does not apply to it.
    Skip,
    /// The rule could not be evaluated.
    Error,
}

impl Status {
    pub const ALL: [Self; 4] = [Self::Pass, Self::Fail, Self::Skip, Self::Error];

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
    Deny,
}

impl Action {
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
    pub code: u16,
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
    None,
}

/// An object besides that of the request.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// Null for one that is generated.
    pub before: Json<'a>,
    pub after: Json<'a>,
    /// The source of a copy, or the object that is changed through `subresource`. Else null.
    pub origin: Json<'a>,
    /// Empty for the object itself.
    pub subresource: &'a str,
}

/// What only reports and Events show of an outcome.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remarks<'a> {
    pub properties: &'a [(&'a str, &'a str)],
    /// Those that lifted the rule.
    pub exceptions: &'a [&'a PolicyId],
    /// Those that apply, and excuse only some images, values or controls.
    pub partial_exceptions: &'a [&'a PolicyId],
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome<'a> {
    pub policy: &'a PolicyId,
    pub rule: &'a str,
    pub status: Status,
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
    /// Absent for the usual one of the dialect.
    pub reason: Option<Reason>,
    pub details: Details,
    /// The `reason` of its cause among the details, such as `FieldValueInvalid`.
    pub cause: &'static str,
    /// Keys and values for the API server's audit log.
    pub annotations: &'a [(&'a str, &'a str)],
    pub remarks: Option<&'a Remarks<'a>>,
}

impl<'a> Outcome<'a> {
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
