//! Keeps the list of served resources current, so that a kind can be registered by its resource.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use usher_core::discovery::Discovery;

use super::install::Install;
use super::{FailureLog, Latest};
use crate::cluster::{Backoff, Definitions};

const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// The longest pause after a failure.
const RETRY: Duration = Duration::from_secs(2);
const CALL_TIME: Duration = Duration::from_secs(30);

pub fn start(
    install: &Install,
    mut definitions: Definitions,
    tasks: &mut JoinSet<()>,
) -> Latest<Discovery> {
    let cluster = install.cluster.clone();
    let (sender, receiver) = watch::channel(None);
    tasks.spawn(async move {
        let mut failure_log = FailureLog::new("discover the resources");
        let mut backoff = Backoff::new(SHORTEST_PAUSE, LONGEST_PAUSE);
        loop {
            let mut pause = backoff.next_pause();
            match failure_log.check(cluster.discover(Instant::now() + CALL_TIME).await) {
                Some(found) => {
                    _ = sender.send_if_modified(|known| replace(known, found, &definitions))
                }
                None if pause > RETRY => {
                    pause = RETRY;
                    backoff.reset();
                }
                None => {}
            }
            sleep(SHORTEST_PAUSE).await;
            // Discovery lags behind a definition, so it is asked again and again, ever more rarely.
            if timeout(pause, definitions.any_change()).await.is_ok() {
                backoff.reset();
            }
        }
    });
    receiver
}

/// An API server that is starting, or whose extension is down, leaves out resources that exist.
fn replace(
    known: &mut Option<Arc<Discovery>>,
    mut found: Discovery,
    defined: &Definitions,
) -> bool {
    let listed: foldhash::HashSet<_> =
        found.resources.iter().map(|served| (&served.group, &served.plural)).collect();
    let missing = known.iter().flat_map(|known| &known.resources).filter(|served| {
        !listed.contains(&(&served.group, &served.plural))
            && (found.stale_groups.contains(&served.group)
                || defined.contains(&format!("{}.{}", served.plural, served.group)))
    });
    let missing: Vec<_> = missing.cloned().collect();
    found.resources.extend(missing);
    let changed = known.as_deref() != Some(&found);
    if changed {
        *known = Some(Arc::new(found));
    }
    changed
}
