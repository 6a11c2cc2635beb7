//! Generates objects, keeps them in sync, and changes existing ones.
//!
//! The replica that admits a trigger notes it in a GenerateRequest ([`recorder`]). The leader holds
//! each such record against the policy, the trigger and the objects ([`job`]) whenever one of them
//! may have changed ([`feeds`], [`sweep`]). A job reads all that it needs and notes what it is about
//! to write, so it can be cut off anywhere and run again.

mod attachment;
mod evaluate;
mod fate;
mod feeds;
mod generated;
mod job;
mod key;
mod landing;
mod ledger;
mod mutated;
mod place;
mod policies;
mod queue;
mod record;
mod recorder;
mod removal;
mod requests;
mod review;
mod rights;
mod sealed;
mod shares;
mod subresource;
mod sweep;
mod swept;
mod vacancy;

use std::cell::OnceCell;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures::future::OptionFuture;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use usher_core::discovery::Discovery;
use usher_core::kinds::plural;

use self::key::KeySource;
use self::ledger::Ledger;
use self::policies::Policies;
use self::queue::{Key, Queue};
use self::record::Record;
pub use self::record::{COLUMNS, KIND};
pub use self::rights::Rights;
use self::vacancy::Vacancy;
use super::install::Install;
use super::pace::FairPace;
use super::{Latest, Loaded, apart, latest};
use crate::cluster::{ApiError, Definitions, KeyedBackoff, Resource};
use crate::controllers::wakeup::Wakeup;
use crate::fair::{Flow, Pool};
use crate::triggers::Recorder;

/// One tenant gets half of each.
const JOBS_AT_ONCE: usize = 16;
const SWEEPS_AT_ONCE: usize = 4;
const EVALUATIONS_AT_ONCE: usize = 2;

/// For how long a new process waits for the definition that it is to install.
const INSTALLING: Duration = Duration::from_secs(20);

/// What the recorder and the thread that does the work share.
struct Shared {
    install: Arc<Install>,
    loaded: Latest<Loaded>,
    discovery: Latest<Discovery>,
    definitions: Definitions,
    key: KeySource,
    /// Whether the installed definition has dropped fields of a GenerateRequest.
    pruned: watch::Sender<bool>,
    /// Says that records live in memory.
    warning: Once,
}

/// A replica's part, for as long as it stays the same.
#[derive(Clone, PartialEq)]
struct Part {
    leads: bool,
    /// Absent where records live in memory, and each replica does the work that it admits.
    store: Option<Resource>,
}

/// All that is known while the part stays the same. It lives on one thread.
struct Term<'t> {
    shared: &'t Shared,
    install: &'t Install,
    leads: bool,
    policies: Policies,
    ledger: Ledger<'t>,
    /// The names of records.
    jobs: Queue,
    /// Policies, to be held against the objects that exist and against usher's permissions.
    sweeps: Queue,
    checks: Queue,
    fates: fate::Fates,
    vacancy: OnceCell<Option<Vacancy>>,
    /// For the records whose triggers usher itself keeps writing.
    echoes: KeyedBackoff,
    evaluations: Pool,
    writes: FairPace,
    deletes: FairPace,
}

pub fn start(
    install: &Arc<Install>,
    loaded: Latest<Loaded>,
    discovery: Latest<Discovery>,
    definitions: Definitions,
    tasks: &mut JoinSet<()>,
) -> Arc<dyn Recorder> {
    let install = Arc::clone(install);
    let shared = Arc::new(Shared {
        key: KeySource::start(&install, tasks),
        install,
        loaded,
        discovery,
        definitions,
        pruned: watch::Sender::new(false),
        warning: Once::new(),
    });
    let (outbox, inbox) = mpsc::channel(1000);
    let recorder = recorder::start(Arc::clone(&shared), outbox, tasks);
    apart(tasks, async move || {
        let inbox = Mutex::new(inbox);
        let mut wakeup = Wakeup::new(Duration::ZERO)
            .on(&shared.loaded)
            .on(&shared.discovery)
            .on(&shared.pruned.subscribe())
            .on(&shared.install.is_leader.subscribe());
        let installed_by = Instant::now() + INSTALLING;
        loop {
            let part = shared.part(installed_by);
            let ended = async {
                loop {
                    let deadline = Some(installed_by).filter(|at| Instant::now() < *at);
                    if shared.part(installed_by) != part {
                        break;
                    }
                    wakeup.wait(deadline).await;
                }
            };
            let term = part.clone().zip(latest(&shared.loaded));
            let term = term.map(|(part, loaded)| Term::new(&shared, part, loaded));
            tokio::select! {
                () = ended => {}
                Some(()) = OptionFuture::from(term.as_ref().map(|term| term.run(&inbox))) => {}
            }
        }
    });
    recorder
}

impl Shared {
    /// Absent while there is nothing for this replica to do.
    fn part(&self, installed_by: Instant) -> Option<Part> {
        latest(&self.loaded).and(latest(&self.discovery))?;
        let install = &self.install;
        let part = Part { leads: self.install.leads(), store: self.store() };
        let is_awaited = install.options.defined_groups.iter().any(|group| group == KIND.group)
            && Instant::now() < installed_by;
        (if part.store.is_some() { part.leads } else { !is_awaited }).then_some(part)
    }

    fn store(&self) -> Option<Resource> {
        let name = plural(KIND.kind);
        let is_served = latest(&self.discovery)?.resolve(KIND.group, &name).is_some();
        let resource = Resource::new(KIND.group, "v1", &name, &self.install.options.namespace);
        (is_served && !*self.pruned.borrow()).then_some(resource)
    }

    /// Creates the GenerateRequest from a record that is [`sealed`], and gives its resource version.
    async fn create(&self, store: &Resource, record: &Record) -> Result<String, ApiError> {
        let document = record.document(&self.install.options.name);
        let stored = self.install.cluster.create(store, &document).await?;
        let kept = Record::read(&stored).filter(|kept| kept.is_alike(record));
        if kept.is_none() {
            self.pruned.send_replace(true);
            drop(self.install.cluster.delete(store, &stored).await);
        }
        let cause = "the installed definition of GenerateRequest prunes its fields";
        Ok(kept.ok_or_else(|| cause.to_owned())?.metadata.resource_version)
    }
}

impl<'t> Term<'t> {
    fn new(shared: &'t Shared, Part { leads, store }: Part, loaded: Arc<Loaded>) -> Self {
        let rate = shared.install.options.background_rate;
        Self {
            shared,
            install: &shared.install,
            leads,
            policies: Policies::new(loaded),
            ledger: Ledger::new(shared, store),
            jobs: Queue::new(JOBS_AT_ONCE),
            sweeps: Queue::new(SWEEPS_AT_ONCE),
            checks: Queue::new(SWEEPS_AT_ONCE),
            evaluations: Pool::new(EVALUATIONS_AT_ONCE),
            fates: fate::Fates::default(),
            vacancy: OnceCell::new(),
            echoes: queue::loop_backoff(),
            writes: FairPace::new(rate, rate),
            deletes: FairPace::new(rate.div_ceil(5), rate.div_ceil(5)),
        }
    }

    async fn run(&self, inbox: &Mutex<mpsc::Receiver<Record>>) {
        let admitted = async {
            while let Some(record) = inbox.lock().await.recv().await {
                self.jobs.urge(record.job());
                self.ledger.offer(record);
            }
        };
        let work = async {
            self.ledger.listed().await;
            self.fates.recall(self);
            self.vacancy.get_or_init(|| Vacancy::before(self));
            let jobs = self.jobs.serve(async |key| job::run(self, key).await);
            let sweeps = self.sweeps.serve(async |policy| sweep::run(self, &policy.name).await);
            let checks = self.checks.serve(async |policy| rights::check(self, &policy.name).await);
            let lead = async {
                if self.leads {
                    // By now the policies have been read.
                    tokio::task::yield_now().await;
                    drop(self.delete_stray_leases().await);
                    tokio::join!(feeds::run(self), sweeps, checks, self.delete_stray_attachments());
                }
            };
            tokio::join!(self.follow_policies(), jobs, lead);
        };
        tokio::join!(self.ledger.follow(&self.jobs), admitted, work);
    }

    async fn follow_policies(&self) {
        let mut loaded = self.shared.loaded.clone();
        self.ledger.each(|record| self.jobs.add(record.job(), Duration::ZERO));
        loop {
            let now = loaded.borrow_and_update().clone();
            let changed = now.map(|now| self.policies.refresh(now)).unwrap_or_default();
            for policy in &changed {
                self.sweeps.urge(Key::of_policy(policy));
                self.checks.urge(Key::of_policy(policy));
            }
            if !changed.is_empty() {
                self.ledger.each(|record| {
                    if changed.contains(&record.policy()) {
                        self.jobs.add(record.job(), Duration::ZERO);
                    }
                });
                self.ledger.changed.notify_one();
            }
            if !changed.is_empty() && !self.ledger.is_stored() {
                let loss = "work in progress is lost with this process";
                self.shared
                    .warning
                    .call_once(|| tracing::warn!("the cluster stores no GenerateRequests; {loss}"));
            }
            if loaded.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Waits for a turn to write an object. A leader that has lost its Lease gets none.
    async fn turn(&self, pace: &FairPace, flow: Flow) -> Result<(), ApiError> {
        pace.wait(flow).await;
        if self.install.leads() == self.leads {
            Ok(())
        } else {
            Err("this replica no longer leads".to_owned().into())
        }
    }
}
