//! Runs Kyverno's rules that generate objects, keep them in sync, and mutate existing ones.
//!
//! The replica that admits a trigger stores it in a GenerateRequest, here called a record. The leader
//! reconciles each record whenever its policy, its trigger or its objects may have changed. A job
//! reads all that it needs and stores what it is about to write, so it can be cut off anywhere and
//! run again.
//!
//! Each layer imports only those before it: [`queue`], [`record`], [`decide`], [`api`], [`context`],
//! then [`admission`], [`reconcile`] and [`leader`], and last this file, which starts them.

mod admission;
mod api;
mod context;
mod decide;
mod leader;
mod queue;
mod reconcile;
mod record;

use std::sync::{Arc, Once};
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use usher_core::discovery::Discovery;

use self::admission::recorder;
use self::api::client::Client;
use self::api::{attachments, checkpoints};
use self::context::Context;
use self::leader::{gap, rights, sweep, watches};
use self::queue::Key;
use self::reconcile::reconciler;
use self::record::generate_request::Record;
pub use self::record::generate_request::{COLUMNS, KIND};
use self::record::key::KeySource;
use crate::cluster::{Definitions, Resource};
use crate::controllers::install::Install;
use crate::controllers::wakeup::Wakeup;
use crate::controllers::{Latest, Loaded, latest, spawn_on_own_thread};
use crate::triggers::Recorder;

/// For how long a new process waits for the definition that it is to install.
const INSTALLING: Duration = Duration::from_secs(20);

/// Whether this replica leads, and where records are stored. The work restarts when either changes.
#[derive(Clone, PartialEq)]
struct ReplicaRole {
    leads: bool,
    /// Absent where records live in memory, and each replica does the work that it admits.
    store: Option<Resource>,
}

/// Starts the controller, and returns what the webhook hands triggers to.
pub fn start(
    install: &Arc<Install>,
    loaded: Latest<Loaded>,
    discovery: Latest<Discovery>,
    definitions: Definitions,
    tasks: &mut JoinSet<()>,
) -> Arc<dyn Recorder> {
    let install = Arc::clone(install);
    let client = Arc::new(Client {
        key: KeySource::start(&install, tasks),
        install,
        loaded,
        discovery,
        definitions,
        pruned: watch::Sender::new(false),
    });
    let (outbox, inbox) = mpsc::channel(1000);
    let recorder = recorder::start(Arc::clone(&client), outbox, tasks);
    spawn_on_own_thread(tasks, async move || {
        let inbox = Mutex::new(inbox);
        let mut wakeup = Wakeup::new(Duration::ZERO)
            .on(&client.loaded)
            .on(&client.discovery)
            .on(&client.pruned.subscribe())
            .on(&client.install.is_leader.subscribe());
        let installed_by = Instant::now() + INSTALLING;
        loop {
            let role = ReplicaRole::of(&client, installed_by);
            let ended = async {
                loop {
                    let deadline = Some(installed_by).filter(|at| Instant::now() < *at);
                    if ReplicaRole::of(&client, installed_by) != role {
                        break;
                    }
                    wakeup.wait(deadline).await;
                }
            };
            let cx = role.clone().zip(latest(&client.loaded));
            let cx = cx.map(|(role, loaded)| Context::new(&client, role.leads, role.store, loaded));
            tokio::select! {
                () = ended => {}
                Some(()) = OptionFuture::from(cx.as_ref().map(|cx| run(cx, &inbox))) => {}
            }
        }
    });
    recorder
}

impl ReplicaRole {
    /// Absent while there is nothing for this replica to do.
    fn of(client: &Client, installed_by: Instant) -> Option<Self> {
        latest(&client.loaded).and(latest(&client.discovery))?;
        let install = &client.install;
        let role = Self { leads: client.install.leads(), store: client.store() };
        let is_awaited = install.options.defined_groups.iter().any(|group| group == KIND.group)
            && Instant::now() < installed_by;
        (if role.store.is_some() { role.leads } else { !is_awaited }).then_some(role)
    }
}

/// Does this replica's work until the future is dropped.
async fn run(cx: &Context<'_>, inbox: &Mutex<mpsc::Receiver<Record>>) {
    let admitted = async {
        while let Some(record) = inbox.lock().await.recv().await {
            cx.jobs.add_urgent(record.job());
            cx.record_store.stage(record);
        }
    };
    let work = async {
        cx.record_store.listed().await;
        cx.rule_removals.load(&cx.policies, &cx.record_store);
        cx.leader_gap.get_or_init(|| gap::measure(cx));
        let jobs = cx.jobs.serve(async |key| reconciler::run(cx, key).await);
        let sweeps = cx.sweeps.serve(async |policy| sweep::run(cx, &policy.name).await);
        let checks = cx.checks.serve(async |policy| rights::check(cx, &policy.name).await);
        let lead = async {
            if cx.leads {
                // By now the policies have been read.
                tokio::task::yield_now().await;
                drop(checkpoints::delete_strays(cx.install, &cx.policies).await);
                let strays = attachments::delete_strays(cx.client, &cx.record_store);
                tokio::join!(watches::run(cx), sweeps, checks, strays);
            }
        };
        tokio::join!(follow_policies(cx), jobs, lead);
    };
    tokio::join!(cx.record_store.follow(&cx.jobs), admitted, work);
}

/// Queues the work that follows from each change of a policy.
async fn follow_policies(cx: &Context<'_>) {
    static WARNED: Once = Once::new();
    let mut loaded = cx.client.loaded.clone();
    cx.record_store.each(|record| cx.jobs.add(record.job(), Duration::ZERO));
    loop {
        let now = loaded.borrow_and_update().clone();
        let changed = now.map(|now| cx.policies.refresh(now)).unwrap_or_default();
        for policy in &changed {
            cx.sweeps.add_urgent(Key::of_policy(policy));
            cx.checks.add_urgent(Key::of_policy(policy));
        }
        if !changed.is_empty() {
            cx.record_store.each(|record| {
                if changed.contains(&record.policy()) {
                    cx.jobs.add(record.job(), Duration::ZERO);
                }
            });
            cx.record_store.changed.notify_one();
        }
        if !changed.is_empty() && !cx.record_store.is_stored() {
            let loss = "work in progress is lost with this process";
            WARNED.call_once(|| tracing::warn!("the cluster stores no GenerateRequests; {loss}"));
        }
        if loaded.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}
