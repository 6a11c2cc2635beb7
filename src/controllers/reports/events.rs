//! The Events that findings lead to, in Kyverno's words: one on the policy and one on the object.

use usher_core::outcome::Status;
use usher_core::program::Phase;
use usher_core::reference::Reference;
use usher_engine::{AdmissionRecord, Finding};

use super::Reporter;
use super::writer::ObjectResults;
use crate::controllers::events::{ADMISSION, Event, Reason, SCAN};
use crate::controllers::latest;

const PASSED: &str = "Resource Passed";

impl Reporter {
    pub(super) fn send_admission_events(
        &self,
        AdmissionRecord { object, is_denied, findings, .. }: &AdmissionRecord,
    ) {
        // The rules that run after admission have Events of their own.
        let findings = Vec::from_iter(findings.iter().filter(|it| it.phase != Phase::Background));
        for finding in &findings {
            self.send_finding(object, finding, ADMISSION, *is_denied);
        }
        let Some(loaded) = latest(&self.loaded).filter(|_| !is_denied) else { return };
        let has_failed = |of: &Finding| {
            findings.iter().any(|it| it.is_failure() && it.policy.reference == of.policy.reference)
        };
        let mut reported = Vec::new();
        for finding in findings.iter().filter(|it| it.status == Status::Pass) {
            let (action, words) = match finding.phase {
                Phase::Mutate => ("Resource Mutated", " is successfully mutated"),
                _ => (PASSED, ": pass"),
            };
            let policy = &finding.policy.reference;
            if loaded.wants_success_event(action)
                && !reported.contains(&policy)
                && !has_failed(finding)
            {
                reported.push(policy);
                let event = Event { action, ..about(policy, object, Reason::Applied, ADMISSION) };
                self.send(Event { message: format!("{object}{words}"), ..event });
            }
        }
    }

    /// `new_findings` are the findings that the object's report did not have, if it can have one.
    pub(super) fn send_scan_events(
        &self,
        results: &ObjectResults<'_>,
        new_findings: Option<&[&Finding]>,
    ) {
        for finding in results.scanned {
            let is_new = new_findings
                .map(|new_findings| new_findings.iter().any(|it| std::ptr::eq(*it, finding)));
            // Fleet's objects are few, and their Warning must not wait behind those of all Pods or
            // be gone for good when it expires.
            if finding.policy.dialect == "fleet" {
                self.send_finding(results.object, finding, "usher", false);
            } else if is_new != Some(false) {
                self.send_finding(results.object, finding, SCAN, false);
            }
            let is_counted = |admission: &&AdmissionRecord| {
                admission.judged.contains(&finding.policy.origin(finding.phase))
            };
            if is_new == Some(true)
                && finding.status == Status::Fail
                && !results.admissions.iter().any(is_counted)
            {
                finding.policy.statistics.count(&finding.rule, Status::Fail, false);
            }
        }
    }

    fn send_finding(
        &self,
        object: &Reference,
        finding: &Finding,
        source: &'static str,
        is_denied: bool,
    ) {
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

    /// A policy from a file, or one that is built in, is no object that an Event could regard.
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
