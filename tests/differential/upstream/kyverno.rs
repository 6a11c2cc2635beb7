//! Calls a running Kyverno, and starts it again after a panic.

use std::cell::RefCell;
use std::process::Command;

use serde_json::Value;

use crate::outcome::{Outcome, Webhook};
use crate::support::client::{Endpoint, Protocol};
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno_server::Files;
use crate::support::process::Process;
use crate::support::review::Review;
use crate::support::wait;

/// A running Kyverno, killed on drop.
pub struct Kyverno {
    endpoint: Endpoint,
    webhook: Webhook,
    command: RefCell<Command>,
    process: RefCell<Process>,
}

impl Kyverno {
    pub async fn start(plane: &ControlPlane, files: &Files, arguments: &[String]) -> Self {
        let (mut command, endpoint) = files.prepare(plane).await;
        command.args(arguments);
        let process = Process::spawn("kyverno", &mut command).into();
        let kyverno =
            Self { webhook: Webhook::new(&endpoint), endpoint, command: command.into(), process };
        kyverno.wait_until_serving().await;
        kyverno
    }

    async fn wait_until_serving(&self) {
        wait::until("Kyverno's webhook", async || {
            self.restart_if_ended();
            self.endpoint.connect(Protocol::Http1).await.is_ok()
        })
        .await;
    }

    fn restart_if_ended(&self) {
        if self.process.borrow().exit_status().is_none() {
            return;
        }
        let output = self.process.borrow().output();
        let cause = output.lines().rfind(|line| line.starts_with("panic"));
        println!("Kyverno starts again after {}", cause.expect("Kyverno ended without a panic"));
        self.webhook.disconnect();
        self.process.replace(Process::spawn("kyverno", &mut self.command.borrow_mut()));
    }

    /// Nothing if a panic has ended the process meanwhile, whichever request caused it.
    pub async fn admit(&self, paths: &[String], request: &Value) -> Option<Outcome> {
        let pid = self.process.borrow().pid();
        let outcome = admit_when_known(&self.webhook, paths, request).await;
        if !matches!(outcome, Outcome::Failed(_)) {
            return Some(outcome);
        }
        self.wait_until_serving().await;
        let was_down = outcome.message().starts_with("cannot connect");
        (self.process.borrow().pid() == pid && !was_down).then_some(outcome)
    }

    /// Asks the webhook that would have judged a document before it was stored.
    pub async fn check(&self, document: Value) -> Result<(), String> {
        let path = match (document["kind"].as_str(), document["apiVersion"].as_str()) {
            (Some("PolicyException"), Some("kyverno.io/v2")) => "/exceptionvalidate",
            (Some("PolicyException"), _) => "/celexception/validate",
            _ => "/policyvalidate",
        };
        let answer = self.webhook.call(path, &Review::create(document)).await?;
        if answer.allowed() { Ok(()) } else { Err(answer.message().to_owned()) }
    }
}

async fn admit_when_known(webhook: &Webhook, paths: &[String], request: &Value) -> Outcome {
    wait::until_ok("Kyverno to see a policy", async || {
        let outcome = webhook.admit(paths, request).await;
        let message = outcome.message();
        if message.contains("failed to fetch policy with key")
            || message.starts_with("key ") && message.ends_with("not found")
        {
            return Err(message.to_owned());
        }
        Ok(outcome)
    })
    .await
}
