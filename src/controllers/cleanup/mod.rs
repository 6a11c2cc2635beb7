//! Deletes the objects that policies ask for on their schedules, and those whose TTL label has run out.
//!
//! Only the leader does, and only for the resources that `--cleanup` names. No task here is cancelled
//! from outside. Each looks whether it is still wanted, so every deletion that is sent is also logged.

mod deleter;
mod labelled;
mod policy;
mod run;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::task::JoinSet;
use usher_core::discovery::Discovery;
use usher_kyverno::cleanup::deletion_of;

use self::deleter::Deleter;
use super::install::Install;
use super::wakeup::Wakeup;
use super::{Latest, Loaded, latest, spawn_on_own_thread};

const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// Tells a task that its policy has changed, its resource is gone, or this replica no longer leads.
struct Dismissal(watch::Receiver<()>);

impl Dismissal {
    fn has_come(&self) -> bool {
        self.0.has_changed().is_err()
    }

    async fn comes(&self) {
        drop(self.0.clone().changed().await);
    }

    /// Waits for `time`, and returns whether the task is to go on.
    async fn pause(&self, time: Duration) -> bool {
        tokio::time::timeout(time, self.comes()).await.is_err()
    }
}

/// Starts the controller. Without `--cleanup` it only tells each policy so.
pub fn start(
    install: &Arc<Install>,
    loaded: Latest<Loaded>,
    discovery: Latest<Discovery>,
    tasks: &mut JoinSet<()>,
) {
    let install = Arc::clone(install);
    spawn_on_own_thread(tasks, async move || {
        let deleter = &Deleter::new(install, loaded, discovery);
        let policies = || {
            let all = latest(&deleter.loaded)
                .map(|it| Arc::clone(&it.snapshot.policies))
                .unwrap_or_default();
            let deleting = all.iter().filter(|policy| deletion_of(policy).is_some());
            deleting.map(|policy| (policy.id.address(), Arc::clone(policy))).collect()
        };
        tokio::join!(
            one_task_each(deleter, policies, async |it, dismissal| policy::follow(
                deleter, it, dismissal
            )
            .await),
            one_task_each(
                deleter,
                || labelled::resources(deleter),
                async |it, dismissal| labelled::follow(deleter, it, dismissal).await
            ),
        );
    });
}

/// While this replica leads, keeps `task` running for each of the `wanted`. It never returns.
async fn one_task_each<K: Ord, T>(
    deleter: &Deleter,
    wanted: impl Fn() -> BTreeMap<K, T>,
    task: impl AsyncFn(T, Dismissal),
) {
    let mut wakeup = Wakeup::new(MIN_INTERVAL)
        .on(&deleter.loaded)
        .on(&deleter.discovery)
        .on(&deleter.install.is_leader.subscribe());
    let mut running = BTreeMap::new();
    let mut tasks = FuturesUnordered::new();
    loop {
        let progress = async {
            while tasks.next().await.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            _ = wakeup.wait(None) => {}
            () = progress => {}
        }
        let wanted = if deleter.install.leads() { wanted() } else { BTreeMap::new() };
        running.retain(|key, _| wanted.contains_key(key));
        for (key, item) in wanted {
            running.entry(key).or_insert_with(|| {
                let (sender, receiver) = watch::channel(());
                tasks.push(task(item, Dismissal(receiver)));
                sender
            });
        }
    }
}
