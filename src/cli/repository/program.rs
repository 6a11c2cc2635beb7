//! Runs kustomize, helm and git.

use std::io::ErrorKind;
use std::process::{Command, Stdio};

use usher_core::text::shorten;

const MAX_CAUSE_BYTES: usize = 600;

/// Why a program has given no output.
#[derive(Debug, thiserror::Error)]
pub enum ProgramError {
    #[error("{0} is not installed")]
    Missing(String),
    /// With the program's own words.
    #[error("{0}")]
    Failed(String),
}

impl From<std::io::Error> for ProgramError {
    fn from(error: std::io::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// Its standard output.
pub fn run(command: &mut Command) -> Result<String, ProgramError> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = match command.stdin(Stdio::null()).output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Err(ProgramError::Missing(name));
        }
        other => other?,
    };
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    let is_noise = |line: &&str| {
        line.is_empty()
            || ["# Warning", "Use --debug", "level=WARN"].iter().any(|it| line.starts_with(it))
    };
    let said = Vec::from_iter(said.lines().filter(|line| !is_noise(line)).map(str::trim)).join(" ");
    // The cause of a long chain of errors is at its end.
    let start = said.ceil_char_boundary(said.len().saturating_sub(MAX_CAUSE_BYTES));
    let end = shorten(said.split_at(start).1, MAX_CAUSE_BYTES);
    Err(ProgramError::Failed(format!("{name}: {}{end}", if start > 0 { "..." } else { "" })))
}
