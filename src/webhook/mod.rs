//! The HTTP surface: the admission routes and the admin routes. It reads, bounds and answers;
//! every decision is the engine's.

mod admin;
mod body;
mod call;
mod caller;
mod decisions;
mod denials;
mod exporter;
mod handler;
mod lane;
mod metrics;
mod permits;
mod preview;
mod probe;
mod refusal;
mod review;
mod shadow;
mod triggers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

pub use admin::admin_router;
use arc_swap::ArcSwapOption;
use axum::Router;
use axum::extract::Request;
use axum::routing::post;
pub use decisions::{DecisionLog, Target as DecisionTarget};
pub use preview::{PreviewInputs, Previews};
#[cfg(any(test, fuzzing))]
pub use review::Review;
use usher_core::program::{FailurePolicy, HookClass, OwnHook, Phase};
use usher_engine::snapshot::Snapshot;
use usher_engine::{AdmissionRecord, Hook, moves};

use crate::cluster::Lookups;
use crate::fair::channel::Channel;
use crate::replica_state::{PREVIEW_PATH, PROBE_PATH, ReplicaState};
use crate::triggers::Recorder;
use crate::webhook_key;

/// What the routes share with each other and with the runtime.
pub struct Webhook {
    /// Absent until every policy source has synced.
    pub snapshot: ArcSwapOption<Snapshot>,
    /// Set at shutdown. Requests are still answered, but `/readyz` fails.
    pub draining: AtomicBool,
    pub metrics: metrics::Metrics,
    pub replica_state: Arc<ReplicaState>,
    /// Where admissions are queued for reports, if the controllers run.
    pub admission_records: OnceLock<Arc<Channel<AdmissionRecord>>>,
    /// Set where the controllers run.
    pub recorder: OnceLock<Arc<dyn Recorder>>,
    /// Set where they are on.
    pub previews: OnceLock<Arc<Previews>>,
    pub decisions: Option<DecisionLog>,
    /// Absent where whoever can connect is served.
    caller_check: Option<caller::CallerCheck>,
    lookups: Arc<Lookups>,
    permits: permits::Permits,
    bodies: body::Bodies,
    denials: denials::DenialLog,
    shadow: Option<shadow::Shadow>,
}

/// How the routes are to behave.
pub struct Options {
    pub max_concurrency: usize,
    pub is_shadow: bool,
    /// Whether a call needs the key of the registration.
    pub requires_key: bool,
}

impl Webhook {
    pub fn new(
        options: Options,
        lookups: Arc<Lookups>,
        decisions: Option<DecisionLog>,
    ) -> Arc<Self> {
        let Options { max_concurrency, is_shadow, requires_key } = options;
        Arc::new(Self {
            snapshot: ArcSwapOption::empty(),
            draining: AtomicBool::new(false),
            metrics: metrics::Metrics::default(),
            replica_state: Arc::default(),
            admission_records: OnceLock::new(),
            recorder: OnceLock::new(),
            previews: OnceLock::new(),
            decisions,
            caller_check: requires_key.then(Default::default),
            lookups,
            permits: permits::Permits::new(max_concurrency),
            bodies: body::Bodies::default(),
            denials: denials::DenialLog::default(),
            shadow: is_shadow.then(Default::default),
        })
    }

    async fn admit_caller(&self, path: &str) -> Result<(), refusal::Refusal> {
        match &self.caller_check {
            Some(check) => check.admit(&self.replica_state, path).await,
            None => Ok(()),
        }
    }

    fn why_unready(&self) -> Option<&'static str> {
        if self.draining.load(Ordering::Relaxed) {
            Some("shutting down\n")
        } else if self.snapshot.load().is_none() {
            Some("policies have not synced yet\n")
        } else if self.replica_state.certificate_expiry.load(Ordering::Relaxed) == 0 {
            Some("no certificate that the registration trusts yet\n")
        } else {
            None
        }
    }
}

/// `/validate` and `/mutate` run every hook class, and each class has a path of its own. Each
/// path may end in a key, and have [`moves`] before that.
pub fn router(webhook: &Arc<Webhook>, own_hooks: &[&'static OwnHook]) -> Router {
    let mut routes = Vec::new();
    for phase in Phase::ALL {
        routes.push((format!("/{}", phase.as_str()), Hook::all(phase)));
        routes.extend([FailurePolicy::Fail, FailurePolicy::Ignore].map(|failure| {
            (format!("/{}/{}", phase.as_str(), failure.as_str()), Hook::failing(phase, failure))
        }));
    }
    let classes = HookClass::shared().chain(own_hooks.iter().map(|own| own.class()));
    routes.extend(classes.map(|class| (class.path(), Hook::only(class))));
    let keyed = |path: &str| format!("{path}{}{{key}}", webhook_key::SEPARATOR);
    let mut router = Router::new();
    for (path, hook) in routes {
        let webhook = Arc::clone(webhook);
        let handler = move |request: Request| handler::admit(webhook, hook, request);
        for path in [keyed(&path), format!("{path}{}{{*rest}}", moves::SEPARATOR), path] {
            router = router.route(&path, post(handler.clone()));
        }
    }
    let shared = Arc::clone(webhook);
    let handler = move |request: Request| preview::answer(shared, request);
    router = router.route(&format!("{PREVIEW_PATH}{{key}}"), post(handler));
    let webhook = Arc::clone(webhook);
    let handler = move |request: Request| probe::answer(webhook, request);
    router =
        router.route(&keyed(PROBE_PATH), post(handler.clone())).route(PROBE_PATH, post(handler));
    let unknown =
        (axum::http::StatusCode::NOT_FOUND, "no such route; POST to /validate or /mutate\n");
    // With its state given, a router builds each route once, instead of for each request.
    router.fallback(move || async move { unknown }).with_state(())
}
