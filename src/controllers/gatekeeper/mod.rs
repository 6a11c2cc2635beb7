//! What only Gatekeeper's policies need in a cluster: the audit, their form of a status, and an inventory
//! that is filled before the first request.

mod audit;
pub mod by_pod;
mod violations;

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;
use usher_core::discovery::Discovery;
use usher_engine::store::Settings;

use super::install::Install;
use super::wakeup::Wakeup;
use super::{Latest, Loaded, latest, spawn_on_own_thread};

/// Well within the time after which an unused cache stops.
const WARM_UP_INTERVAL: Duration = Duration::from_secs(300);
const WARM_UP_TIME: Duration = Duration::from_secs(3);

/// It starts nothing unless Gatekeeper's policies are watched.
pub fn start(
    install: &Arc<Install>,
    settings: &Settings,
    loaded: Latest<Loaded>,
    discovery: Latest<Discovery>,
    tasks: &mut JoinSet<()>,
) {
    if !install
        .dialects
        .kinds()
        .any(|kind| kind.group == usher_gatekeeper::TEMPLATES && kind.is_watched)
    {
        return;
    }
    let (install, settings) = (Arc::clone(install), settings.clone());
    spawn_on_own_thread(tasks, move || async move {
        tokio::join!(
            keep_inventory(&install, &loaded),
            audit::run(&install, &settings, &loaded, &discovery)
        );
    });
}

async fn keep_inventory(install: &Install, loaded: &Latest<Loaded>) {
    let mut wakeup = Wakeup::new(Duration::from_secs(1)).on(loaded);
    loop {
        wakeup.wait(Some(Instant::now() + WARM_UP_INTERVAL)).await;
        let Some(loaded) = latest(loaded) else { continue };
        let snapshot = &loaded.snapshot;
        let warmed =
            install.lookups.resolve(&snapshot.local_objects, WARM_UP_TIME, |_, _, lookup, _| {
                // One round asks for all.
                let asked = Vec::from_iter(
                    snapshot.programs().iter().map(|it| it.evaluator.warm_up(lookup)),
                );
                asked.into_iter().collect::<Result<(), _>>()
            });
        // A cache logs its own failure.
        let _ = warmed.await;
    }
}
