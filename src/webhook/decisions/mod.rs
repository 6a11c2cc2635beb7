//! The decision log: one JSON line for each verdict, for `usher replay` and for people.
//!
//! A request builds its line and leaves it in a queue that is bounded in bytes. Only the writer's
//! thread touches the file, so whatever happens to that costs counted lines and nothing else.

mod line;
mod lookups;
mod sink;
mod writer;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

pub use line::Decision;
pub use lookups::Recording;
pub use sink::Target;
use tokio::sync::oneshot;

use self::writer::{Message, Writer};

const QUEUED_BYTES: usize = 32 << 20;
/// How long a shutdown waits for the queue to be written.
const LAST_CALL: Duration = Duration::from_secs(2);

/// The values of the `cause` label.
pub const CAUSES: [&str; 2] = ["queue_full", "write_failed"];

/// How many lines were written and dropped, and how much waits.
#[derive(Default)]
pub struct Counts {
    pub written: AtomicU64,
    /// In the order of [`CAUSES`].
    pub dropped: [AtomicU64; CAUSES.len()],
    queued_bytes: AtomicUsize,
    /// Lines that found no room since the last that did.
    unqueued: AtomicU64,
}

/// Queues lines for the thread that writes them.
pub struct DecisionLog {
    queue: mpsc::Sender<Message>,
    pub(super) counts: Arc<Counts>,
}

/// What a decision comes to. It is logged only if its answer is given.
pub enum Line {
    Built(Vec<u8>),
    NoRoom,
}

impl DecisionLog {
    /// Returns before the file is open, which may never happen.
    pub fn start(target: Target) -> std::io::Result<Self> {
        let ((queue, messages), counts) = (mpsc::channel(), Arc::<Counts>::default());
        let writer = Writer::new(target, Arc::clone(&counts));
        std::thread::Builder::new().name("decision-log".into()).spawn(|| writer.run(messages))?;
        Ok(Self { queue, counts })
    }

    /// While the queue is full, nothing is built.
    pub(super) fn line(&self, decision: &Decision<'_, '_>) -> Line {
        let queued = self.counts.queued_bytes.load(Ordering::Relaxed);
        let built = (queued + decision.body.len() <= QUEUED_BYTES).then(|| decision.line());
        built.and_then(Result::ok).map_or(Line::NoRoom, Line::Built)
    }

    pub(super) fn push(&self, line: Line) {
        let Counts { queued_bytes, unqueued, dropped: [no_room, _], .. } = &*self.counts;
        let reserve = |bytes: usize| {
            let grow = |queued: usize| Some(queued + bytes).filter(|all| *all <= QUEUED_BYTES);
            queued_bytes.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow).is_ok()
        };
        match line {
            Line::Built(line) if reserve(line.capacity()) => {
                let after_gap = unqueued.swap(0, Ordering::Relaxed);
                // It fails only once the log is closed.
                drop(self.queue.send(Message::Line { line, after_gap }));
            }
            _ => {
                no_room.fetch_add(1, Ordering::Relaxed);
                unqueued.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    /// Waits, briefly, until all that is queued is written.
    pub async fn close(&self) {
        let (done, written) = oneshot::channel();
        drop(self.queue.send(Message::Close(done)));
        let is_late = tokio::time::timeout(LAST_CALL, written).await.is_err();
        let bytes = self.counts.queued_bytes.load(Ordering::Relaxed);
        if is_late && bytes > 0 {
            tracing::warn!(bytes, "the end of the decision log was not written");
        }
    }
}
