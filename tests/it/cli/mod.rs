//! The offline commands, run as a user runs them.

mod apply;
mod background;
mod cel;
mod check;
mod convert;
mod dead_policies;
mod decoding;
mod deleting;
mod diff;
mod explain;
mod kyverno_flags;
mod mocks;
mod repository;
mod test;

use std::io::Write;
use std::path::Path;
use std::process::Stdio;

use serde_json::Value;

use crate::support::{assert_generated, repo_path};

/// Reads YAML as Kubernetes does.
pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { legacy_octal_numbers: true })
        .unwrap()
}

pub fn example(relative: &str) -> String {
    std::fs::read_to_string(repo_path("examples").join(relative)).unwrap()
}

/// A ClusterPolicy `p` that enforces one rule `r` for `kind`. `rule` holds its other fields.
pub fn policy(kind: &str, rule: &str) -> String {
    format!(
        "{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{
          validationFailureAction: Enforce, rules: [{{name: r, match: {{resources: {{kinds: [{kind}]}}}}, {rule}}}]}}}}"
    )
}

/// A working directory.
pub struct Scratch(tempfile::TempDir);

#[derive(Debug)]
pub struct Output {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Runs `usher` in `dir`, with `input` on its standard input.
pub fn run_in<'a>(dir: &Path, arguments: impl IntoIterator<Item = &'a str>, input: &str) -> Output {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_usher"));
    command.env_clear().current_dir(dir).args(arguments);
    output_of(command, input)
}

fn output_of(mut command: std::process::Command, input: &str) -> Output {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // A command that stops early does not read its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Output {
        code: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn file(self, relative: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.0.path().join(relative);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self
    }

    pub fn path(&self, relative: &str) -> std::path::PathBuf {
        self.0.path().join(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        std::fs::read_to_string(self.0.path().join(relative)).unwrap()
    }

    pub fn run(&self, line: &str) -> Output {
        self.pipe("", line)
    }

    pub fn pipe(&self, input: &str, line: &str) -> Output {
        run_in(self.0.path(), line.split_whitespace(), input)
    }
}

#[test]
fn version_help_and_completions() {
    let scratch = Scratch::new();
    assert_eq!(scratch.run("--version").stdout, format!("usher {}\n", env!("CARGO_PKG_VERSION")));
    assert!(scratch.run("completions bash").stdout.contains("--max-concurrency"));
    assert_eq!(scratch.run("apply").code, 2);
}

/// `UPDATE_DOCS=1 cargo test` rewrites the page.
#[test]
fn the_command_reference_is_the_help() {
    let scratch = Scratch::new();
    let top = scratch.run("--help").stdout;
    let names = top
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .map_while(|line| line.split_whitespace().next());
    let mut page =
        format!("# Commands\n\nThis page is the output of `--help`.\n\n```text\n{top}```\n");
    for name in names.filter(|name| *name != "help") {
        let help = scratch.run(&format!("{name} --help")).stdout;
        let help: Vec<_> = help.lines().map(str::trim_end).collect();
        page += &format!("\n## usher {name}\n\n```text\n{}\n```\n", help.join("\n"));
    }
    assert_generated("docs/reference/commands.md", &page);
}
