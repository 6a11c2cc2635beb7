//! Upstream's answers: the code, the details and the frame of each message, which are those of
//! Kubernetes' own API errors.

use usher_core::budget::Halt;
use usher_core::json::Arena;
use usher_core::outcome::{Action, Details, Outcome, Reason, Status};
use usher_core::policy::PolicyId;
use usher_core::program::Phase;
use usher_core::request::Request;
use usher_core::text::{one_line, shorten};

use super::GROUP;

/// A longer cause could push the others out of the message.
const MAX_CAUSE_BYTES: usize = 512;

/// Why a check ended without a verdict of its own.
pub enum Stop {
    Halted(Halt),
    Undecodable(String),
    /// Something that it depends on could not be read.
    Failed(String),
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        Self::Halted(halt)
    }
}

/// The kind or resource that a denial names, and the object.
pub type About = (&'static str, &'static str);

/// Adds the outcomes of one validator, worded as upstream's answers.
pub struct Report<'r, 'a> {
    pub policy: &'a PolicyId,
    pub arena: &'a Arena,
    pub outcomes: &'r mut Vec<Outcome<'a>>,
}

impl<'a> Report<'_, 'a> {
    pub fn allow(&mut self, message: &str) {
        self.outcomes
            .push(Outcome { reason: Some(Reason::OK), ..self.outcome(Status::Pass, message) });
    }

    pub fn warn(&mut self, path: &str, message: &str) {
        let path = self.arena.alloc_str(path);
        let outcome = self.outcome(Status::Fail, message);
        self.outcomes.push(Outcome { action: Action::Warn, path, ..outcome });
    }

    pub fn bad_request(&mut self, cause: &str) {
        self.outcomes.push(self.failure(400, "BadRequest", Details::None, cause));
    }

    pub fn error(&mut self, cause: &str) {
        self.outcomes
            .push(self.outcome(Status::Error, &format!("Internal error occurred: {cause}")));
    }

    pub fn forbidden(&mut self, about: &'static About, cause: &str) {
        let message = format!("{}.{GROUP} {:?} is forbidden: {cause}", about.0, about.1);
        self.outcomes.push(self.failure(403, "Forbidden", Details::Of(about), &message));
    }

    pub fn conflict(&mut self, about: &'static About, cause: &str) {
        let message =
            format!("Operation cannot be fulfilled on {}.{GROUP} {:?}: {cause}", about.0, about.1);
        self.outcomes.push(self.failure(409, "Conflict", Details::Of(about), &message));
    }

    /// One of the causes of a 422.
    pub fn invalid(
        &mut self,
        about: &'static About,
        path: &str,
        cause: &'static str,
        message: &str,
    ) {
        let message = one_line(message);
        let outcome =
            self.failure(422, "Invalid", Details::Of(about), &shorten(&message, MAX_CAUSE_BYTES));
        self.outcomes.push(Outcome { path: self.arena.alloc_str(path), cause, ..outcome });
    }

    fn failure(
        &self,
        code: u16,
        name: &'static str,
        details: Details,
        message: &str,
    ) -> Outcome<'a> {
        Outcome {
            reason: Some(Reason { code, name }),
            details,
            ..self.outcome(Status::Fail, message)
        }
    }

    fn outcome(&self, status: Status, message: &str) -> Outcome<'a> {
        Outcome { message: self.arena.alloc_str(message), ..Outcome::new(self.policy, "", status) }
    }
}

/// The causes of a 422 share one frame. Any other message is whole.
pub fn denial(_: Phase, _: &Request<'_>, outcomes: &[&Outcome<'_>]) -> String {
    let (causes, whole): (Vec<&Outcome<'_>>, Vec<_>) =
        outcomes.iter().partition(|outcome| !outcome.cause.is_empty());
    let mut lines: Vec<String> = whole.iter().map(|outcome| outcome.message.to_owned()).collect();
    if let Some(Details::Of((kind, name))) = causes.first().map(|first| first.details) {
        let listed: Vec<_> =
            causes.iter().map(|cause| format!("{}: {}", cause.path, cause.message)).collect();
        let (open, close) = if listed.len() > 1 { ("[", "]") } else { ("", "") };
        lines.insert(
            0,
            format!("{kind}.{GROUP} {name:?} is invalid: {open}{}{close}", listed.join(", ")),
        );
    }
    lines.join("\n")
}
