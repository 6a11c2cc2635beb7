//! One control plane with usher in Kyverno's place, and Chainsaw run against it.

use std::env;
use std::path::Path;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;

use crate::baseline::Baseline;
use crate::corpus::Corpus;
use crate::images::Images;
use crate::support::cluster::{list, manifests};
use crate::support::control_plane::{ControlPlane, Profile};
use crate::support::installation::Installation;
use crate::support::process::Process;
use crate::support::usher::Usher;
use crate::support::wait;
use crate::variable;

/// Tests bind roles to this account of Kyverno's, and act as it.
pub const NAME: &str = "kyverno-background-controller";
pub const NAMESPACE: &str = "kyverno";

const CONTROLLERS: &str = "clusterrole-aggregation,csrsigning,deployment,garbagecollector,namespace,\
                           replicaset,root-ca-cert-publisher,serviceaccount";

/// The suites that Kyverno runs under a configuration of their own, with helm's options for that.
const OWN_OPTIONS: [(&str, &str); 3] = [
    ("force-failure-policy-ignore", "--set dialects.kyverno.forceFailurePolicyIgnore=true"),
    ("openreports", "--set reports.forms={openreports,events}"),
    ("reports-exclude-result", "--set reports.results={fail,error,warn}"),
];

fn options_of(test: &str) -> &'static str {
    let own = OWN_OPTIONS.iter().find(|(suite, _)| Path::new(test).starts_with(suite));
    own.map_or("", |(_, options)| options)
}

pub struct Cluster<'i> {
    images: &'i Images,
    options: &'static str,
    usher: Usher,
    controllers: Process,
    installation: Installation,
    baseline: Baseline,
    /// Where kubectl keeps its cache.
    home: TempDir,
}

pub struct Run {
    pub passed: bool,
    pub output: String,
    /// What usher logged meanwhile.
    pub log: String,
}

impl<'i> Cluster<'i> {
    /// One that is clean and set up for `test`: `used` if that will do, else a new one.
    pub async fn ready_for(test: &str, used: Option<Self>, images: &'i Images) -> Self {
        let options = options_of(test);
        let Some(mut cluster) = used.filter(|used| used.options == options) else {
            return Self::start(options, images).await;
        };
        cluster.reset().await;
        cluster
    }

    async fn start(options: &'static str, images: &'i Images) -> Self {
        let plane = ControlPlane::start_as(Profile::Kubeadm).await.unwrap();
        let controllers = plane.start_controllers(CONTROLLERS);
        plane.kubectl.apply(&list(manifests("tests/chainsaw/setup.yaml"))).await.succeeds();
        let all_options = format!(
            "--values tests/chainsaw/values.yaml --set name={NAME},namespace={NAMESPACE} {options} {}",
            variable("HELM_OPTIONS").unwrap_or_default()
        );
        let installation = plane.install(&all_options).await;

        let rights =
            format!("auth can-i list deployments --as system:serviceaccount:{NAMESPACE}:{NAME}");
        let kubectl = &installation.plane.kubectl;
        wait::until_ok("aggregated roles", async || kubectl.run(&rights).await.into_result()).await;
        let usher = installation.run(images.reached_by(installation.pod())).await;
        let hooks =
            format!("/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/{NAME}");
        wait::until("usher's registration", async || {
            installation.get(&hooks).await["webhooks"].to_string().contains("clusterpolicies")
        })
        .await;
        let kinds = "get clusterpolicies,validatingpolicies,mutatingpolicies,imagevalidatingpolicies,cleanuppolicies,namespaceddeletingpolicies";
        wait::until_ok("usher's kinds", async || kubectl.run(kinds).await.into_result()).await;

        let baseline = Baseline::take(&installation.plane).await;
        Self {
            images,
            options,
            usher,
            controllers,
            installation,
            baseline,
            home: TempDir::new().unwrap(),
        }
    }

    /// Some tests use a kind before discovery lists it, which Chainsaw does not retry. On a busy
    /// machine they lose that race with the API server, and get a second attempt.
    pub async fn run(&mut self, corpus: &Corpus, test: &str) -> Run {
        let run = self.attempt(corpus, test).await;
        if run.passed || !run.output.contains("failed to get restmapping") {
            return run;
        }
        self.reset().await;
        self.attempt(corpus, test).await
    }

    /// A test during which usher ends has failed.
    async fn attempt(&self, corpus: &Corpus, test: &str) -> Run {
        let (kubectl, logged) =
            (&self.installation.plane.kubectl, self.usher.process.output().len());
        let (tools, path) = (kubectl.binary.parent().unwrap(), env::var("PATH").unwrap());
        let patience = variable("ASSERT_TIMEOUT").unwrap_or_else(|| "60s".into());
        let mut chainsaw = Command::new(variable("CHAINSAW").unwrap_or_else(|| "chainsaw".into()));
        chainsaw
            .args(["test", "--no-color", "--skip-delete", "--test-dir", test])
            .args(["--apply-timeout", &patience, "--delete-timeout=60s", "--exec-timeout=60s"])
            .args(["--assert-timeout", &patience, "--error-timeout", &patience])
            // Their CEL is in parentheses, which Chainsaw would take for a template of its own.
            .args(test.starts_with("webhook-configurations/").then_some("--template=false"))
            .current_dir(corpus.root())
            .env_clear()
            .env("PATH", format!("{}:{path}", tools.display()))
            .env("HOME", self.home.path())
            .env("KUBECONFIG", &kubectl.kubeconfig)
            // Chainsaw and kubectl are short-lived, and spend much of their time collecting garbage.
            .env("GOGC", "400")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let ended = chainsaw.output().await.unwrap();
        let output = String::from_utf8_lossy(&[ended.stdout, ended.stderr].concat()).into_owned();
        Run {
            // Chainsaw also succeeds when it finds no test.
            passed: ended.status.success()
                && output.contains("Passed  tests 1")
                && self.usher.process.exit_status().is_none(),
            output,
            log: self.usher.process.output().split_off(logged),
        }
    }

    /// Policies go first, so that usher does not make again what is deleted after them.
    async fn reset(&mut self) {
        self.controllers.assert_running();
        if self.usher.process.exit_status().is_some() {
            self.usher =
                self.installation.run(self.images.reached_by(self.installation.pod())).await;
        }
        let is_policy = |key: &str| {
            ["kyverno.io/", "policies.kyverno.io/", "validatingadmissionpolic"]
                .iter()
                .any(|it| key.starts_with(it))
        };
        self.baseline.remove_new(&self.installation, is_policy).await;
        self.usher.wait_for_metric("usher_policies", 0).await;
        self.baseline.remove_new(&self.installation, |key| key.starts_with("namespaces/")).await;
        wait::until_ok("a clean cluster", async || {
            let found = self.baseline.remove_new(&self.installation, |_| true).await;
            if found.is_empty() { Ok(()) } else { Err(found.join(", ")) }
        })
        .await;
        self.baseline.undo_edits(&self.installation.plane).await;
    }
}
