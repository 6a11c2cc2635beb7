//! The result of a rule, as the parts of the dialect hand it to each other.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Action, Outcome, Remarks, Status, Write};
use usher_core::policy::PolicyId;
use usher_core::program::Context;

use super::fault::{Explain, Result};

/// What a rule made of a request. It is small, since it is handed up through many calls.
#[derive(Clone, Copy)]
pub struct Judged<'a> {
    pub status: Status,
    pub message: &'a str,
    details: &'a Details<'a>,
}

/// The fields of an [`Outcome`] that most results leave empty.
#[derive(Clone, Copy)]
pub struct Details<'a> {
    pub path: &'a str,
    pub findings: &'a [&'a str],
    pub mutated: Option<Json<'a>>,
    pub writes: &'a [Write<'a>],
    pub sources: &'a [Json<'a>],
    pub deferred: bool,
    pub is_provisional: bool,
    pub cause: &'static str,
    pub annotations: &'a [(&'a str, &'a str)],
    pub remarks: Option<&'a Remarks<'a>>,
}

impl Details<'_> {
    const NONE: Self = Self {
        path: "",
        findings: &[],
        mutated: None,
        writes: &[],
        sources: &[],
        deferred: false,
        is_provisional: false,
        cause: "",
        annotations: &[],
        remarks: None,
    };
}

impl<'a> std::ops::Deref for Judged<'a> {
    type Target = Details<'a>;

    fn deref(&self) -> &Details<'a> {
        self.details
    }
}

impl<'a> Judged<'a> {
    pub fn new(status: Status, message: &'a str) -> Self {
        Self { status, message, details: &Details::NONE }
    }

    /// Says that the request triggers the rule.
    pub fn deferred() -> Self {
        Self {
            status: Status::Pass,
            message: "",
            details: &Details { deferred: true, ..Details::NONE },
        }
    }

    pub fn with(self, cx: &Context<'a>, change: impl FnOnce(&mut Details<'a>)) -> Self {
        let details = cx.arena.alloc(*self.details);
        change(details);
        Self { details, ..self }
    }

    #[inline]
    pub fn outcome(self, policy: &'a PolicyId, rule: &'a str, action: Action) -> Outcome<'a> {
        Outcome {
            action,
            message: self.message,
            path: self.path,
            findings: self.findings,
            mutated: self.mutated,
            writes: self.writes,
            sources: self.sources,
            deferred: self.deferred,
            is_provisional: self.is_provisional,
            cause: self.cause,
            annotations: self.annotations,
            remarks: self.remarks,
            ..Outcome::new(policy, rule, self.status)
        }
    }

    /// Turns an error into a result of that status.
    #[inline]
    pub fn or_error(cx: &Context<'a>, result: Result<Option<Self>>) -> Result<Option<Self>, Halt> {
        Ok(result
            .caught()?
            .unwrap_or_else(|cause| Some(Self::new(Status::Error, cx.arena.alloc_str(&cause)))))
    }
}
