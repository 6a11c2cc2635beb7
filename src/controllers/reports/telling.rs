//! The Events that findings lead to, in Kyverno's words: one on the policy and one on the object.

use usher_core::outcome::Status;
use usher_core::program::Phase;
use usher_core::reference::Reference;
use usher_engine::{AdmissionRecord, Finding};

use super::Reporter;
use super::writer::Case;
use crate::controllers::events::{ADMISSION, Event, Reason, SCAN};
use crate::controllers::latest;

const PASSED: &str = "Resource Passed";

impl Reporter {
    pub(super) fn tell_of_admission(
        &self,
        AdmissionRecord { object, is_denied, findings, .. }: &AdmissionRecord,
    ) {
        // The rules that run after admission have Events of their own.
        let findings = Vec::from_iter(findings.iter().filter(|it| it.phase != Phase::Background));
        for finding in &findings {
            self.tell(object, finding, ADMISSION, *is_denied);
        }
        let Some(loaded) = latest(&self.loaded).filter(|_| !is_denied) else { return };
        let has_failed = |of: &Finding| {
            findings.iter().any(|it| it.is_failure() && it.policy.reference == of.policy.reference)
        };
        let mut told = Vec::new();
        for finding in findings.iter().filter(|it| it.status == Status::Pass) {
            let (action, words) = match finding.phase {
                Phase::Mutate => ("Resource Mutated", " is successfully mutated"),
                _ => (PASSED, ": pass"),
            };
            let policy = &finding.policy.reference;
            if loaded.tells_success(action) && !told.contains(&policy) && !has_failed(finding) {
                told.push(policy);
                let event = Event { action, ..about(policy, object, Reason::Applied, ADMISSION) };
                self.send(Event { message: format!("{object}{words}"), ..event });
            }
        }
    }

    /// `news` are the findings that the object's report did not have, if it can have one.
    pub(super) fn tell_of_scan(&self, case: &Case<'_>, news: Option<&[&Finding]>) {
        for finding in case.scanned {
            let is_new = news.map(|news| news.iter().any(|it| std::ptr::eq(*it, finding)));
            // Fleet's objects are few, and their Warning must not wait behind those of all Pods or
            // be gone for good when it expires.
            if finding.policy.dialect == "fleet" {
                self.tell(case.object, finding, "usher", false);
            } else if is_new != Some(false) {
                self.tell(case.object, finding, SCAN, false);
            }
            let is_counted = |admission: &&AdmissionRecord| {
                admission.judged.contains(&finding.policy.origin(finding.phase))
            };
            if is_new == Some(true)
                && finding.status == Status::Fail
                && !case.admissions.iter().any(is_counted)
            {
                finding.policy.statistics.count(&finding.rule, Status::Fail, false);
            }
        }
    }

    fn tell(&self, object: &Reference, finding: &Finding, source: &'static str, is_denied: bool) {
        let Finding { rule, message, .. } = finding;
        let policy = &finding.policy.reference;
        let word = finding.status.as_str();
        if finding.is_failure() {
            let event = about(policy, object, Reason::Violation, source);
            if !is_denied {
                let message = format!("policy {}/{rule} {word}: {message}", policy.name);
                self.send(Event {
                    regarding: object.clone(),
                    related: None,
                    message,
                    ..event.clone()
                });
            }
            let (action, blocked) =
                if is_denied { ("Resource Blocked", " (blocked)") } else { (PASSED, "") };
            let rule = if rule.is_empty() { String::new() } else { format!("[{rule}] ") };
            self.send(Event {
                action,
                message: format!("{object}: {rule}{word}{blocked}; {message}"),
                ..event
            });
        } else if !is_denied && !finding.exceptions.is_empty() {
            let skipped = |regarding, message| {
                self.send(Event { message, ..about(regarding, object, Reason::Skipped, source) });
            };
            let names = Vec::from_iter(finding.exceptions.iter().map(|it| it.key())).join(", ");
            skipped(
                policy,
                format!(
                    "resource {object} was skipped from rule {rule} due to policy exceptions {names}"
                ),
            );
            for exception in &finding.exceptions {
                let rule = format!("{}/{rule}", finding.policy.key());
                skipped(
                    &exception.reference,
                    format!("resource {object} was skipped from policy rule {rule}"),
                );
            }
        }
    }

    /// A policy from a file, or one that is built in, is no object to tell of.
    fn send(&self, event: Event) {
        if self.options().events && !event.regarding.uid.is_empty() {
            self.install.events.send(event);
        }
    }
}

fn about(policy: &Reference, object: &Reference, reason: Reason, source: &'static str) -> Event {
    let regarding = policy.clone();
    let related = Some(object.clone());
    Event { regarding, related, reason, action: PASSED, source, message: String::new() }
}
