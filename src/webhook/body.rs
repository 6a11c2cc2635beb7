//! Reads a request body within limits of size, of time, and of the bytes that all requests hold.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use http_body_util::BodyExt;
use tokio::time::{Instant, timeout_at};

use super::refusal::Refusal;

const MAX_BODY: usize = 16 << 20;
/// A larger review is parsed and evaluated off the async workers.
pub const LARGE_BODY: usize = 256 << 10;
/// Large bodies get only a part of the whole, so that they cannot crowd out ordinary ones.
const HELD_BY_LARGE: usize = 64 << 20;
/// Nor can costly requests, while they wait for a thread.
const HELD_BY_WAITING: usize = 80 << 20;
const HELD_BY_ALL: usize = 96 << 20;
const STALL: Duration = Duration::from_secs(5);

/// The bytes of the bodies that are being read, waiting or being evaluated.
#[derive(Default)]
pub struct Allowance(Arc<AtomicUsize>);

/// A body, counted against the allowance until it is dropped.
pub struct Held {
    pub bytes: Bytes,
    reserved: usize,
    total: Arc<AtomicUsize>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total.fetch_sub(self.reserved, Ordering::Relaxed);
    }
}

impl Held {
    /// For a request that has turned out to be costly.
    pub fn may_wait(&self) -> Result<(), Refusal> {
        match self.total.load(Ordering::Relaxed) {
            ..=HELD_BY_WAITING => Ok(()),
            _ => Err(Refusal::Overloaded("the requests that wait hold too many bytes")),
        }
    }

    fn reserve(&mut self, length: usize) -> Result<(), Refusal> {
        if length > MAX_BODY {
            return Err(Refusal::TooLarge);
        }
        let more = length.saturating_sub(self.reserved);
        let limit = if length > LARGE_BODY { HELD_BY_LARGE } else { HELD_BY_ALL };
        let grow = |total: usize| Some(total + more).filter(|total| *total <= limit);
        if more > 0 && self.total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow).is_err()
        {
            return Err(Refusal::NoRoom);
        }
        self.reserved += more;
        Ok(())
    }
}

impl Allowance {
    /// A declared length is reserved first, so that a refusal comes before any byte is read.
    pub async fn read(&self, mut body: Body, deadline: Instant) -> Result<Held, Refusal> {
        let mut held = Held { bytes: Bytes::new(), reserved: 0, total: Arc::clone(&self.0) };
        held.reserve(usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))?;
        // Most bodies are one frame, and are never copied.
        let mut joined = Vec::new();
        while !body.is_end_stream() {
            let next = timeout_at(deadline.min(Instant::now() + STALL), body.frame());
            let Some(frame) = next.await.map_err(|_| Refusal::Stalled)? else { break };
            let frame = frame
                .map_err(|error| Refusal::Malformed(format!("cannot read the body: {error}")))?;
            let Ok(data) = frame.into_data() else { continue };
            held.reserve(joined.len() + held.bytes.len() + data.len())?;
            if joined.is_empty() && held.bytes.is_empty() {
                held.bytes = data;
            } else {
                joined.reserve(held.reserved - joined.len());
                joined.extend_from_slice(&std::mem::take(&mut held.bytes));
                joined.extend_from_slice(&data);
            }
        }
        if !joined.is_empty() {
            held.bytes = joined.into();
        }
        Ok(held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn large_bodies_leave_room_for_small_ones() {
        let (allowance, deadline) = (Allowance::default(), Instant::now() + STALL);
        let read = |length: usize| allowance.read(Body::from(vec![0; length]), deadline);
        let mut held = Vec::new();
        for _ in 0..4 {
            held.push(read(MAX_BODY).await.unwrap());
        }
        assert!(matches!(read(LARGE_BODY + 1).await, Err(Refusal::NoRoom)));
        assert_eq!(read(LARGE_BODY).await.unwrap().bytes.len(), LARGE_BODY);
        assert_eq!(held[0].may_wait(), Ok(()));
        while held[0].may_wait().is_ok() {
            held.push(read(LARGE_BODY).await.unwrap());
        }
        assert_eq!(read(LARGE_BODY).await.unwrap().bytes.len(), LARGE_BODY);
        held.clear();
        assert_eq!(read(MAX_BODY + 1).await.err(), Some(Refusal::TooLarge));
        assert_eq!(allowance.0.load(Ordering::Relaxed), 0);
    }
}
