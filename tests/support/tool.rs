//! What the test tools that `make` runs as programs have in common.

use std::process::ExitCode;
use std::{env, fs};

use tokio::signal::unix::{SignalKind, signal};

/// Gives 0 if `run` passes, 1 if it fails or a signal ends it, and 2 for its mistake.
pub async fn exit_code(run: impl Future<Output = Result<bool, String>>) -> ExitCode {
    let [mut interrupt, mut terminate, mut hangup] =
        [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()]
            .map(|kind| signal(kind).unwrap());
    // A signal drops `run`, and with it every process and temporary file that it made.
    let passed = tokio::select! {
        _ = interrupt.recv() => Ok(false),
        _ = terminate.recv() => Ok(false),
        _ = hangup.recv() => Ok(false),
        passed = run => passed,
    };
    passed.map(|passed| ExitCode::from(u8::from(!passed))).unwrap_or_else(|mistake| {
        eprintln!("{mistake}");
        ExitCode::from(2)
    })
}

/// An environment variable, unless it is empty.
pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether the table of routes has its heading and no route.
pub fn is_isolated() -> bool {
    fs::read_to_string("/proc/net/route").is_ok_and(|routes| routes.lines().count() == 1)
}
