//! Reads the recent versions of objects, also of those that are gone.
//!
//! An API server keeps the changes of at least the last 75 seconds, and replays them to a watch.

use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use usher_core::json::OwnedJson;

use super::list_watch::ListWatch;
use super::{ApiError, Change, Cluster, Selection};
use crate::fair::lock;

/// A watch does not mark the end of the replay. It counts as ended once the server is silent for
/// this long.
const SILENCE: Duration = Duration::from_millis(200);
/// For the server to start answering.
const START: Duration = Duration::from_secs(10);
/// Objects that keep changing leave no silence.
const LONGEST_REPLAY: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 16 << 20;

/// The changes that one watch has reported.
#[derive(Default)]
struct Replay {
    versions: Vec<OwnedJson>,
    bytes: usize,
    has_started: bool,
}

impl Cluster {
    /// The versions of the selected objects after the resource version `after`, or after the oldest
    /// that the server still has. A deletion counts as one. They come in order, up to 16 MiB.
    pub async fn history(
        &self,
        selection: &Selection,
        after: &str,
    ) -> Result<Vec<OwnedJson>, ApiError> {
        let mut replayed = self.replay(selection, after).await;
        // The oldest version may move on between two requests.
        for _ in 0..3 {
            let Some(oldest) = replayed.as_ref().err().and_then(ApiError::oldest_version) else {
                break;
            };
            replayed = self.replay(selection, &oldest).await;
        }
        replayed
    }

    async fn replay(&self, selection: &Selection, after: &str) -> Result<Vec<OwnedJson>, ApiError> {
        let replay = Mutex::new(Replay::default());
        let heard = Notify::new();
        let replay = || lock(&replay);
        let report = |change| {
            let mut replay = replay();
            replay.has_started = true;
            if let Change::Applied(object) | Change::Deleted(object) = change {
                replay.bytes += object.bytes();
                replay.versions.push(object);
            }
            heard.notify_one();
            async {}
        };
        let silence = async {
            drop(timeout(START, heard.notified()).await);
            let started = Instant::now();
            while timeout(SILENCE, heard.notified()).await.is_ok()
                && started.elapsed() < LONGEST_REPLAY
                && replay().bytes < MAX_BYTES
            {}
        };
        let mut watch = ListWatch::new(self, selection);
        tokio::select! {
            ended = watch.watch(after, &report) => ended?,
            () = silence => {}
        }
        let Replay { versions, has_started, .. } = std::mem::take(&mut *replay());
        has_started.then_some(versions).ok_or_else(|| "the watch did not start".to_owned().into())
    }
}
