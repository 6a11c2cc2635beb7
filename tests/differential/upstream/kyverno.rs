//! Kyverno's admission controller, as a replica that serves and never leads.
//!
//! A leader would register webhooks and write the status of each policy, which costs more than all
//! reviews together. So its Lease is taken, its certificate is given, and it is called directly.

use std::cell::RefCell;
use std::process::Command;

use serde_json::{Value, json};

use super::EXCEPTION_NAMESPACE;
use super::api_server::ApiServer;
use crate::outcome::{Outcome, Webhook};
use crate::support::client::{Endpoint, Protocol};
use crate::support::control_plane::ControlPlane;
use crate::support::pki::Pki;
use crate::support::process::{Process, free_address};
use crate::support::review::Review;
use crate::support::wait;

/// The paths of Kyverno's program and of the folder with its CustomResourceDefinitions.
pub struct Files {
    binary: String,
    definitions: String,
}

impl Files {
    pub fn find() -> Result<Self, String> {
        let required = |name| {
            let advice = format!("set {name}, or leave Kyverno out with DIALECTS=native");
            crate::variable(name).ok_or(advice)
        };
        Ok(Self { binary: required("KYVERNO_BINARY")?, definitions: required("KYVERNO_CRDS")? })
    }
}

/// A running Kyverno, killed on drop.
pub struct Kyverno {
    endpoint: Endpoint,
    webhook: Webhook,
    command: RefCell<Command>,
    process: RefCell<Process>,
}

impl Kyverno {
    pub async fn start(plane: &ControlPlane, api: &ApiServer, files: &Files) -> Self {
        let create = format!("create --recursive -f {}", files.definitions);
        plane.kubectl.run(&create).await.succeeds();
        let established = "wait --for=condition=Established crds --all";
        wait::until_ok("Kyverno's kinds", async || {
            plane.kubectl.run(established).await.into_result()
        })
        .await;
        let pki = Pki::generate();
        for document in prerequisites(&pki) {
            api.create(&document).await.unwrap();
        }

        let endpoint = Endpoint::new(free_address(), &pki.ca);
        let mut command = Command::new(&files.binary);
        for name in
            ["NAMESPACE", "SERVICEACCOUNT_NAME", "DEPLOYMENT", "POD_NAME", "SVC", "ROLE_NAME"]
        {
            command.env(format!("KYVERNO_{name}"), "kyverno");
        }
        command.envs([
            ("INIT_CONFIG", "kyverno"),
            ("METRICS_CONFIG", "metrics"),
            ("NO_PROXY", "*"),
        ]);
        command.env("GOGC", "400").arg("--kubeconfig").arg(&plane.kubectl.kubeconfig).args([
            &format!("--serverIP={}", endpoint.address),
            &format!("--webhookServerPort={}", endpoint.address.port()),
            &format!("--exceptionNamespace={EXCEPTION_NAMESPACE}"),
            "--enablePolicyException",
            // Without it, Kyverno does not check the rules that validate when a policy is applied.
            "--reportsServiceAccountName=system:serviceaccount:kyverno:reports",
            "--webhookServerHost=127.0.0.1",
            "--caSecretName=ca",
            "--tlsSecretName=tls",
            "--disableMetrics",
            "--controllerRuntimeMetricsAddress=0",
            "--clientRateLimitQPS=10000",
            "--clientRateLimitBurst=10000",
            "--admissionReports=false",
            "--enableReporting=",
            "--omitEvents=PolicyViolation,PolicyApplied,PolicyError,PolicySkipped",
            "-v=0",
        ]);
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

fn prerequisites(pki: &Pki) -> [Value; 4] {
    let secret = |name: &str, certificate: &str, key: &str| {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name, "namespace": "kyverno"},
            "type": "kubernetes.io/tls",
            "stringData": {"tls.crt": certificate, "tls.key": key},
        })
    };
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "kyverno", "namespace": "kyverno"},
        "spec": {"holderIdentity": "differential", "leaseDurationSeconds": 100_000_000},
    });
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "kyverno:webhook"},
    });
    [secret("ca", &pki.ca, &pki.ca_key), secret("tls", &pki.cert, &pki.key), lease, role]
}

/// The paths on which Kyverno runs this policy and no other, mutation first.
pub fn paths(policy: &Value) -> Vec<String> {
    let name = policy["metadata"]["name"].as_str().unwrap();
    let key = match policy["metadata"]["namespace"].as_str() {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.to_owned(),
    };
    match policy["kind"].as_str().unwrap() {
        "ValidatingPolicy" => vec![format!("/vpol/{name}")],
        "MutatingPolicy" => vec![format!("/mpol/{name}")],
        "NamespacedValidatingPolicy" => vec![format!("/nvpol/{name}")],
        "NamespacedMutatingPolicy" => vec![format!("/nmpol/{name}")],
        _ => {
            let rules = policy["spec"]["rules"].as_array().cloned().unwrap_or_default();
            let phases = ["mutate", "validate"].into_iter();
            let phases = phases.filter(|phase| rules.iter().any(|rule| rule.get(phase).is_some()));
            let class = if policy["spec"]["failurePolicy"] == "Ignore" { "ignore" } else { "fail" };
            phases.map(|phase| format!("/{phase}/{class}/finegrained/{key}")).collect()
        }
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
