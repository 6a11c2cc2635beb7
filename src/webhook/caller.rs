//! Serves only the API server, which proves itself by the key in the registered path.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::refusal::Refusal;
use crate::replica_state::ReplicaState;

/// The API server may learn of a new key a moment before this replica does.
const WATCH_LAG: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(20);
const MAX_WAITING: usize = 256;

/// Holds the path of each call against the keys of the stored registration.
pub struct CallerCheck {
    waiting: Semaphore,
}

impl Default for CallerCheck {
    fn default() -> Self {
        Self { waiting: Semaphore::new(MAX_WAITING) }
    }
}

impl CallerCheck {
    pub async fn admit(&self, replica_state: &ReplicaState, path: &str) -> Result<(), Refusal> {
        if replica_state.callers.load().admit(path) {
            return Ok(());
        }
        // Boxed, so that the calls which are admitted at once do not carry its state.
        Box::pin(self.wait_for_key(replica_state, path)).await
    }

    async fn wait_for_key(&self, replica_state: &ReplicaState, path: &str) -> Result<(), Refusal> {
        let _place = self.waiting.try_acquire().map_err(|_| Refusal::UnknownCaller)?;
        let started = Instant::now();
        while started.elapsed() < WATCH_LAG {
            sleep(POLL).await;
            if replica_state.callers.load().admit(path) {
                return Ok(());
            }
        }
        Err(Refusal::UnknownCaller)
    }
}
