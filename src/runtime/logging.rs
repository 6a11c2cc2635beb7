//! Logs go to standard error through a bounded queue: a reader that stalls loses lines and never
//! delays a request.

use tracing::Level;
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

const QUEUED_LINES: usize = 4096;

/// The values of `--log-format`.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Lines still in the queue are written when the guard is dropped.
pub fn start(format: LogFormat, level: Level) -> WorkerGuard {
    let (writer, guard) =
        NonBlockingBuilder::default().buffered_lines_limit(QUEUED_LINES).finish(std::io::stderr());
    // Libraries stay silent: usher reports their failures itself, and they may log whole objects.
    let own = tracing_subscriber::registry().with(Targets::new().with_target("kube_usher", level));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_target(false);
    match format {
        LogFormat::Text => own.with(lines).init(),
        LogFormat::Json => own.with(lines.json().flatten_event(true)).init(),
    }
    guard
}
