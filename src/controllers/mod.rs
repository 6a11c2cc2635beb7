//! What `--register` keeps in the cluster: the webhook registration, the certificate's Secret, the
//! status of policies, their CustomResourceDefinitions, reports and Events. It also generates and
//! deletes the objects that policies ask for.
//!
//! Every replica runs every task and sees the same objects. Only the elected one writes, but for
//! what a replica reports about the requests that it has answered. Each task compares what is with
//! what should be, so none depends on having seen an event.

pub mod certificates;
mod cleanup;
pub mod definitions;
mod discovery;
mod election;
mod events;
mod gatekeeper;
mod install;
mod kyverno;
mod lease;
mod rate_limiter;
mod registration;
mod replicas;
pub mod reports;
pub mod scan;
mod statistics;
mod status;
mod wakeup;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::task::JoinSet;
use usher_core::json::OwnedJson;
use usher_core::policy_kind::PolicyKind;
use usher_core::program::Phase;
use usher_core::text::digest;
use usher_engine::AdmissionRecord;
use usher_engine::snapshot::Snapshot;
use usher_engine::store::{Settings, StoredPolicy};
use usher_kyverno::background::OrphaningRules;
use usher_kyverno::takeover::Takeover;

use self::certificates::Pair;
use self::install::Install;
pub use self::install::Options;
use crate::cluster::{Cluster, Definitions, Lookups};
use crate::fair::channel::Channel;
use crate::replica_state::ReplicaState;
use crate::triggers::Recorder;

/// Admissions that wait to be reported on.
const ADMISSION_RECORDS: usize = 512;

/// The present state of something, absent until it is first known.
pub type Latest<T> = watch::Receiver<Option<Arc<T>>>;

/// The policies that this replica has loaded, with their stored state.
pub struct Loaded {
    pub snapshot: Arc<Snapshot>,
    /// The entries of the break-glass switch.
    pub audit_only: Vec<String>,
    pub orphaning_rules: Arc<OrphaningRules>,
    pub kyverno_config: Option<Arc<OwnedJson>>,
    /// The policies that came from the cluster, by kind.
    pub stored: Vec<(Arc<PolicyKind>, Vec<Arc<StoredPolicy>>)>,
    /// The kinds that templates define.
    pub defined_kinds: Vec<Arc<PolicyKind>>,
}

/// What the controllers need from the rest of the server.
pub struct Inputs {
    pub cluster: Cluster,
    pub lookups: Arc<Lookups>,
    pub definitions: Definitions,
    pub settings: Settings,
    /// Whether every verdict is only logged and counted.
    pub is_shadow: bool,
    pub takeover: Takeover,
    pub loaded: Latest<Loaded>,
    /// The pair in the files that were given. Without one, usher makes its own.
    pub files: Option<Latest<Pair>>,
    pub replica_state: Arc<ReplicaState>,
}

/// The handle of the running controllers: what they give the webhook, and how to stop leading.
pub struct Controllers {
    /// The pair to serve, which the API server trusts.
    pub serving: Latest<Pair>,
    /// Where the webhook sends results and triggers. Each is absent if nothing would read it.
    pub admission_records: Option<Arc<Channel<AdmissionRecord>>>,
    pub recorder: Option<Arc<dyn Recorder>>,
    install: Arc<Install>,
}

/// Starts all controllers in `tasks`. None of them ends.
pub fn start(mut options: Options, inputs: Inputs, tasks: &mut JoinSet<()>) -> Controllers {
    let events = events::Events::new(Arc::clone(&inputs.replica_state));
    let acts = !inputs.is_shadow;
    if !acts {
        (options.reports.forms, options.reports.events) = (Vec::new(), false);
        options.defined_groups.clear();
    }
    let install = Arc::new(Install::new(options, &inputs, events, Channel::new(ADMISSION_RECORDS)));
    let Inputs { definitions, settings, loaded, files, .. } = inputs;
    events::start(&install, loaded.clone(), tasks);
    let (serve, serving) = watch::channel(None);
    let offered = files.unwrap_or_else(|| certificates::keep_secret(&install, tasks));
    let discovery = discovery::start(&install, definitions.clone(), tasks);
    let recorder = (acts && !install.takeover.leaves(Phase::Background)).then(|| {
        kyverno::start(&install, loaded.clone(), discovery.clone(), definitions.clone(), tasks)
    });
    cleanup::start(&install, loaded.clone(), discovery.clone(), tasks);
    tasks.spawn(statistics::run(Arc::clone(&install), loaded.clone(), discovery.clone()));
    gatekeeper::start(&install, &settings, loaded.clone(), discovery.clone(), tasks);
    let inputs = reports::Inputs {
        settings,
        loaded: loaded.clone(),
        discovery: discovery.clone(),
        definitions: definitions.clone(),
    };
    let permissions = reports::start(&install, inputs, tasks);
    tasks.spawn(definitions::run(Arc::clone(&install), loaded.clone(), definitions));
    let own = replicas::LocalReplica { loaded, pairs: [offered.clone(), serving.clone()] };
    let peers = replicas::start(&install, own.clone(), tasks);
    let registered = registration::start(&install, own.clone(), peers.clone(), discovery, tasks);
    tasks.spawn(election::publish_leadership(Arc::clone(&install)));
    tasks.spawn(election::run(Arc::clone(&install), own, peers.clone()));
    tasks.spawn(certificates::adopt(Arc::clone(&install), offered, registered.clone(), serve));
    tasks.spawn(status::run(Arc::clone(&install), registered, peers, permissions));
    Controllers {
        serving,
        recorder,
        admission_records: acts.then(|| Arc::clone(&install.admission_records)),
        install,
    }
}

impl Controllers {
    /// Lets another replica lead, without waiting for the Lease to end.
    pub fn resign(&self) {
        self.install.resigned.send_replace(true);
    }

    /// Tells the leader that this replica serves no more. The tasks must have been stopped.
    pub async fn leave(&self) {
        let both = async {
            tokio::join!(election::release(&self.install), replicas::leave(&self.install))
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), both).await;
    }
}

/// Gives a task that evaluates policies a thread of its own, so that it never stalls a request, a
/// probe or a Lease, and takes at most one core.
fn spawn_on_own_thread<F: Future<Output = ()>>(
    tasks: &mut JoinSet<()>,
    task: impl FnOnce() -> F + Send + 'static,
) {
    tasks.spawn(async move {
        let (_running, aborted) = tokio::sync::oneshot::channel::<()>();
        let until_aborted = || async {
            tokio::select! {
                () = task() => {}
                _ = aborted => {}
            }
        };
        let runtime = tokio::runtime::Handle::current();
        drop(tokio::task::spawn_blocking(move || runtime.block_on(until_aborted())).await);
    });
}

fn latest<T>(receiver: &Latest<T>) -> Option<Arc<T>> {
    receiver.borrow().clone()
}

/// Logs when something starts to fail, and when it works again. While it fails, a new cause is
/// logged at most once a minute, since a port number alone can make the words differ.
struct FailureLog {
    doing: &'static str,
    cause: Option<(String, Instant)>,
}

impl FailureLog {
    const REPEAT_AFTER: Duration = Duration::from_secs(60);

    fn new(doing: &'static str) -> Self {
        Self { doing, cause: None }
    }

    fn cause(&self) -> Option<String> {
        self.cause.as_ref().map(|(cause, _)| cause.clone())
    }

    fn check<T>(&mut self, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        match (result.as_ref().map_err(ToString::to_string), &self.cause) {
            (Ok(_), None) => {}
            (Ok(_), Some(_)) => {
                tracing::info!("can {} again", self.doing);
                self.cause = None;
            }
            (Err(cause), Some((reported, at)))
                if cause == *reported || at.elapsed() < Self::REPEAT_AFTER => {}
            (Err(cause), _) => {
                tracing::warn!(cause, "cannot {}", self.doing);
                self.cause = Some((cause, Instant::now()));
            }
        }
        result.ok()
    }
}
