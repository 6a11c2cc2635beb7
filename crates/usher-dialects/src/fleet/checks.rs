//! The validating phase: runs every check of a kind, without defaulting, and reports every
//! violation. The first one is the one that upstream reports.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Outcome, Status};
use usher_core::program::{Context, Evaluate};
use usher_core::trace::{self, Step};

use super::merged::{Merged, refusal};
use super::rules::{Entry, Source};
use super::subject::{Check, Kind, Test, text_at};

/// The validating program of one namespace.
pub struct Checks(pub Arc<Merged>);

impl Evaluate for Checks {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        let Some(kind) = Kind::governed(&self.0, cx) else { return Ok(()) };
        for (policy, source, cause) in &self.0.broken {
            if *source == Source::Policy || kind == Kind::GitRepo {
                outcomes
                    .push(Outcome { message: cause, ..Outcome::new(policy, "", Status::Error) });
            }
        }
        let spec = cx.object.at("spec");
        for check in kind.checks() {
            let list = self.0.list(kind, check.rule);
            let Some(first) = list.first() else { continue };
            let run = Run { cx, check, list, first };
            let before = outcomes.len();
            match (&check.test, spec.at("targets")) {
                (Test::ListedInTargets(_), Json::Null | Json::Array([])) => continue,
                (Test::ListedInTargets(_), Json::Array(targets)) => {
                    for (index, target) in targets.iter().enumerate() {
                        outcomes.extend(run.violation(*target, Some(index))?);
                    }
                }
                (Test::ListedInTargets(_), _) => outcomes.push(Outcome {
                    message: "expected a list",
                    path: "spec.targets",
                    ..Outcome::new(&first.policy, first.field, Status::Error)
                }),
                _ => outcomes.extend(run.violation(spec, None)?),
            }
            if outcomes.len() == before {
                outcomes.push(Outcome::new(&first.policy, first.field, Status::Pass));
            }
        }
        Ok(())
    }
}

/// One check against the list that governs it.
struct Run<'r, 'a> {
    cx: &'r Context<'a>,
    check: &'r Check,
    list: &'a [Arc<Entry>],
    /// Answers for the merged list: widening its document always lifts the denial.
    first: &'a Entry,
}

impl<'a> Run<'_, 'a> {
    /// What is wrong with the field below `parent`, which is `spec` or the target at an index.
    fn violation(
        &self,
        parent: Json<'a>,
        target: Option<usize>,
    ) -> Result<Option<Outcome<'a>>, Halt> {
        let cx = self.cx;
        let fault = self.fault(parent, target)?;
        let path = || {
            let within = target.map(|index| format!("targets[{index}].")).unwrap_or_default();
            format!("spec.{within}{}", self.check.keys.join("."))
        };
        let entry = fault.map_or(self.first, |(entry, ..)| entry);
        cx.trace.begin(&entry.policy, entry.field);
        cx.trace.record(|| {
            let step = Step::new(trace::Kind::Field, path()).holds(fault.is_none());
            step.compared(self.expectation(), parent.at_path(self.check.keys))
        });
        let Some((_, status, message)) = fault else { return Ok(None) };
        let path = cx.format(format_args!("{}", path()))?;
        Ok(Some(Outcome { message, path, ..Outcome::new(&entry.policy, entry.field, status) }))
    }

    fn expectation(&self) -> String {
        if let Test::Present(_) = self.check.test {
            return "a value".to_owned();
        }
        let parts =
            self.list.chunk_by(|a, b| Arc::ptr_eq(&a.policy, &b.policy)).filter_map(|part| {
                let texts = Vec::from_iter(part.iter().map(|entry| &entry.text));
                Some(format!("{texts:?} ({})", part.first()?.policy))
            });
        format!("no value, or one of {}", Vec::from_iter(parts).join(" and "))
    }

    /// The entry to blame, the status and the message.
    fn fault(
        &self,
        parent: Json<'a>,
        target: Option<usize>,
    ) -> Result<Option<(&'a Entry, Status, &'a str)>, Halt> {
        let cx = self.cx;
        Ok(Some(match (text_at(parent, self.check.keys), &self.check.test) {
            (Err(found), _) => {
                let message =
                    cx.format(format_args!("expected a string, found {}", found.type_name()))?;
                (self.first, Status::Error, message)
            }
            (Ok(""), Test::Present(message)) => (self.first, Status::Fail, *message),
            (Ok(_), Test::Present(_)) => return Ok(None),
            (Ok(value), Test::Listed(noun) | Test::ListedInTargets(noun)) => {
                let Some((entry, cause)) = refusal(self.list, value, cx.budget)? else {
                    return Ok(None);
                };
                let place = target.map(|_| format!(" in target {}", parent.at("name").text()));
                let place = place.unwrap_or_default();
                (
                    entry,
                    Status::Fail,
                    cx.format(format_args!("disallowed {noun} {value}{place}: {cause}"))?,
                )
            }
        }))
    }
}
