//! The thread that empties the queue, and marks each place where lines are missing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

use tokio::sync::oneshot;

use super::sink::{Sink, Target};
use super::{Counts, line};

/// How soon a gap is written when no decision follows it.
const IDLE: Duration = Duration::from_millis(500);

/// What the thread that writes the log is sent.
pub enum Message {
    Line { line: Vec<u8>, after_gap: u64 },
    Close(oneshot::Sender<()>),
}

/// Writes the queued lines, and marks where some were dropped.
pub struct Writer {
    sink: Sink,
    counts: Arc<Counts>,
    /// Lines that are missing at the end of the log.
    gap: u64,
    is_failing: bool,
}

impl Writer {
    pub fn new(target: Target, counts: Arc<Counts>) -> Self {
        Self { sink: Sink::new(target), counts, gap: 0, is_failing: false }
    }

    pub fn run(mut self, messages: Receiver<Message>) {
        // So that a wrong path shows in the log before any request has come.
        let opened = self.sink.open();
        self.note(opened);
        loop {
            match messages.recv_timeout(IDLE) {
                Ok(Message::Line { line, after_gap }) => {
                    self.gap += after_gap;
                    self.write(&line);
                    self.counts.queued_bytes.fetch_sub(line.capacity(), Ordering::Relaxed);
                }
                Err(RecvTimeoutError::Timeout) => self.catch_up(),
                Ok(Message::Close(_done)) => return self.catch_up(),
                Err(RecvTimeoutError::Disconnected) => return self.catch_up(),
            }
        }
    }

    fn write(&mut self, line: &[u8]) {
        let written = self.mark_gap().and_then(|()| self.sink.write(line));
        let Counts { written: count, dropped: [_, failed], .. } = &*self.counts;
        if written.is_ok() { count } else { failed }.fetch_add(1, Ordering::Relaxed);
        self.gap += u64::from(written.is_err());
        self.note(written);
    }

    fn catch_up(&mut self) {
        self.gap += self.counts.unqueued.swap(0, Ordering::Relaxed);
        // Whatever keeps this from working is told of with the next line.
        drop(self.mark_gap());
    }

    fn mark_gap(&mut self) -> std::io::Result<()> {
        if self.gap > 0 {
            self.sink.write(line::gap(self.gap).as_bytes())?;
            self.gap = 0;
        }
        Ok(())
    }

    fn note(&mut self, result: std::io::Result<()>) {
        match (std::mem::replace(&mut self.is_failing, result.is_err()), result) {
            (false, Err(error)) => {
                tracing::error!(cause = error.to_string(), "cannot write the decision log");
            }
            (true, Ok(())) => tracing::info!("can write the decision log again"),
            _ => {}
        }
    }
}
