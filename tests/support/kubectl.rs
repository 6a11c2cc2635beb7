//! kubectl, bound to one kubeconfig.

use std::path::PathBuf;
use std::process::Stdio;

use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

pub struct Kubectl {
    pub binary: PathBuf,
    pub kubeconfig: PathBuf,
}

impl Kubectl {
    /// Runs a command line, split at white space.
    pub async fn run(&self, line: &str) -> Output {
        self.run_with_input(line, "").await
    }

    /// Runs a command line that ends in `-f -`, with `object` as the input. kubectl fetches no schema, which
    /// costs an API server seconds.
    pub async fn submit(&self, line: &str, object: &Value) -> Output {
        let flags = match line.split(' ').next() {
            Some("apply") => "--validate=false --openapi-patch=false",
            Some("create") => "--validate=false",
            _ => "",
        };
        self.run_with_input(&format!("{line} {flags} -f -"), &object.to_string()).await
    }

    pub async fn apply(&self, object: &Value) -> Output {
        self.submit("apply", object).await
    }

    /// Takes `object` through admission without storing it. The output is the admitted JSON.
    pub async fn dry_run(&self, object: &Value) -> Output {
        self.submit("create --dry-run=server -o json", object).await
    }

    /// Runs helm, from kubectl's folder if it is there, in the root of the repository.
    pub async fn helm(&self, line: &str) -> Output {
        let beside = Some(self.binary.with_file_name("helm")).filter(|helm| helm.exists());
        let mut helm = Command::new(beside.unwrap_or_else(|| "helm".into()));
        helm.current_dir(super::repo_path("."));
        self.execute(helm, line, "").await
    }

    pub async fn run_with_input(&self, line: &str, input: &str) -> Output {
        self.execute(Command::new(&self.binary), line, input).await
    }

    async fn execute(&self, mut command: Command, line: &str, input: &str) -> Output {
        let mut child = command
            .env("KUBECONFIG", &self.kubeconfig)
            .env("KUBECACHEDIR", self.kubeconfig.with_file_name("kubectl-cache"))
            .args(line.split_whitespace())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap_or_else(|error| {
                panic!("cannot run {:?}: {error}", command.as_std().get_program())
            });
        // A kubectl that stops reading has failed, and its output says why.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
        let output = super::wait::within(line, child.wait_with_output()).await.unwrap();
        Output {
            line: line.into(),
            success: output.status.success(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

#[must_use]
#[derive(Debug)]
pub struct Output {
    line: String,
    pub success: bool,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Asserts success, and returns the standard output.
    #[track_caller]
    pub fn succeeds(&self) -> &str {
        assert!(self.success, "{} failed: {}", self.line, self.stderr);
        &self.stdout
    }

    /// Asserts a failure whose message holds `text`.
    #[track_caller]
    pub fn fails_with(&self, text: &str) {
        assert!(!self.success && self.stderr.contains(text), "expected {text:?} from {self:#?}");
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.succeeds()).unwrap()
    }

    /// The standard output or the standard error, for a caller that retries.
    pub fn into_result(self) -> Result<String, String> {
        if self.success { Ok(self.stdout) } else { Err(self.stderr) }
    }
}
