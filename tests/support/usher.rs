//! `usher serve` as a child process, in a folder of its own.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

use super::client::{Connection, Endpoint, Protocol, Reply};
use super::metrics::Metrics;
use super::pki::Pki;
use super::process::Process;
use super::review::{Answer, Review};
use super::wait;

/// The binary of the current profile, with nothing in its environment that configures it.
pub fn command() -> Command {
    // Unless told, cargo names the binary for tests and benchmarks; an example looks one folder up.
    let told = env::var("USHER_BINARY").ok().filter(|path| !path.is_empty());
    let binary = match told.as_deref().or(option_env!("CARGO_BIN_EXE_usher")) {
        Some(path) => std::path::absolute(path).unwrap(),
        None => env::current_exe().unwrap().parent().unwrap().with_file_name("usher"),
    };
    let mut command = Command::new(binary);
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy().to_uppercase();
        if ["USHER_", "KUBE", "APERTURE_"].iter().any(|prefix| text.starts_with(prefix))
            || text.ends_with("_PROXY")
        {
            command.env_remove(name);
        }
    }
    command
}

/// A server that is yet to start. By default it has JSON logs and its own pair under `tls/`.
pub struct Launch {
    command: Command,
    dir: TempDir,
    ca_file: &'static str,
}

impl Launch {
    /// The working directory, to which relative paths in arguments refer.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Has a shell run `script` first, such as a `ulimit`.
    pub fn after(self, script: &str) -> Self {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &format!("{script}; exec \"$0\" \"$@\"")])
            .arg(self.command.get_program());
        self.through(shell)
    }

    /// The same with another build of usher.
    pub fn running(self, binary: &Path) -> Self {
        self.through(Command::new(binary))
    }

    /// Hands the arguments, the environment and the folder to `command`.
    fn through(mut self, mut command: Command) -> Self {
        command.args(self.command.get_args()).current_dir(self.dir());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        self.command = command;
        self
    }

    /// Writes a file below the working directory.
    pub fn file(self, relative: &str, text: &str) -> Self {
        replace_file(&self.dir().join(relative), text);
        self
    }

    /// Serves the folder `policies`, with `yaml` in `policies/policy.yaml`.
    pub fn policies(self, yaml: &str) -> Self {
        self.file("policies/policy.yaml", yaml).args(["--policies", "policies"])
    }

    /// Gives no certificate, and trusts the CA that the server then makes.
    pub fn without_certificate(mut self) -> Self {
        self.command.env_remove("USHER_TLS_CERT").env_remove("USHER_TLS_KEY");
        self.ca_file = "certs/ca.crt";
        self
    }

    /// For a server that makes its own certificate in a cluster. Only an API server can call it.
    pub fn with_own_certificate(self) -> Self {
        let ca_file = self.ca_file;
        Self { ca_file, ..self.without_certificate() }
    }

    /// Starts the server and waits until it is ready.
    pub async fn start(self) -> Usher {
        let usher = self.listen().await;
        usher.wait_until_ready().await;
        usher
    }

    /// Starts the server and waits only until it listens.
    pub async fn listen(mut self) -> Usher {
        let process = Process::spawn("usher", &mut self.command);
        let line = process.wait_for_line(&["listening", "webhook", "admin"]).await;
        let ca = fs::read_to_string(self.dir().join(self.ca_file)).unwrap();
        let webhook = Endpoint::new(logged_address(&line, "webhook"), &ca);
        Usher { process, webhook, admin: logged_address(&line, "admin"), dir: self.dir }
    }

    /// Runs a server that is expected to give up. Returns its exit code and output.
    pub async fn fail(mut self) -> (Option<i32>, String) {
        let process = Process::spawn("usher", &mut self.command);
        (process.wait_for_exit().await.code(), process.output())
    }
}

/// A running server, killed on drop.
pub struct Usher {
    pub process: Process,
    pub webhook: Endpoint,
    pub admin: SocketAddr,
    dir: TempDir,
}

impl Usher {
    /// The defaults are variables, so that a flag from the caller overrides them.
    pub fn launch() -> Launch {
        let dir = TempDir::new().unwrap();
        Pki::generate().write(&dir.path().join("tls"));
        let mut command = command();
        command.arg("serve").current_dir(dir.path()).envs([
            ("USHER_LISTEN", "127.0.0.1:0"),
            ("USHER_ADMIN_LISTEN", "127.0.0.1:0"),
            ("USHER_TLS_CERT", "tls/tls.crt"),
            ("USHER_TLS_KEY", "tls/tls.key"),
            ("USHER_LOG_FORMAT", "json"),
            // As the image and the chart set it.
            ("MIMALLOC_PURGE_DELAY", "100"),
        ]);
        Launch { command, dir, ca_file: "tls/ca.crt" }
    }

    /// The working directory.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Replaces a file below the working directory in one step.
    pub fn write(&self, relative: &str, text: &str) {
        replace_file(&self.dir().join(relative), text);
    }

    pub async fn connect(&self, protocol: Protocol) -> Connection {
        self.webhook.connect(protocol).await.unwrap()
    }

    /// Posts `review` on a new HTTP/1.1 connection.
    pub async fn post(&self, path: &str, review: &Review) -> Reply {
        let mut connection = self.connect(Protocol::Http1).await;
        wait::within("an answer", connection.post(path, review.bytes())).await.unwrap()
    }

    pub async fn validate(&self, review: &Review) -> Answer {
        let answer = Answer::read(review, &self.post("/validate", review).await);
        assert_eq!(answer.patch(), None, "a validating webhook may not patch");
        answer
    }

    pub async fn mutate(&self, review: &Review) -> Answer {
        Answer::read(review, &self.post("/mutate", review).await)
    }

    /// Gets a path of the admin port.
    pub async fn probe(&self, path: &str) -> Reply {
        Connection::plain(self.admin).await.unwrap().get(path).await.unwrap()
    }

    pub async fn wait_until_ready(&self) {
        wait::until("readiness", async || self.probe("/readyz").await.status == 200).await;
    }

    pub async fn metrics(&self) -> Metrics {
        Metrics(self.probe("/metrics").await.text())
    }

    /// Waits until the series of `name` add up to `expected`.
    pub async fn wait_for_metric(&self, name: &str, expected: u64) {
        wait::until_ok(&format!("{name} to be {expected}"), async || {
            let found = self.metrics().await.count(name, &[]);
            if found == expected { Ok(()) } else { Err(format!("it is {found}")) }
        })
        .await;
    }

    pub async fn wait_until_allowed(&self, review: &Review) {
        wait::until("an allow", async || self.validate(review).await.allowed()).await;
    }

    pub async fn wait_until_denied(&self, review: &Review) {
        wait::until("a denial", async || !self.validate(review).await.allowed()).await;
    }

    /// The JSON log lines so far that have this `message`.
    pub fn logs(&self, message: &str) -> Vec<Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("no JSON: {line}"));
        let output = self.process.output();
        output.lines().map(parse).filter(|line: &Value| line["message"] == message).collect()
    }
}

/// The address after `field`, in a log line of either format.
fn logged_address(line: &str, field: &str) -> SocketAddr {
    let (_, rest) = line.rsplit_once(field).unwrap();
    let mut words = rest.split(|c: char| !c.is_ascii_digit() && !".:[]".contains(c));
    words.find_map(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {field} in {line}"))
}

/// A reader sees the old text or the new, never a part.
fn replace_file(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let staged = path.with_extension("staged");
    fs::write(&staged, text).unwrap();
    fs::rename(staged, path).unwrap();
}
