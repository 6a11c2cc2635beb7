//! The HTTP surface: the admission routes and the admin routes. It reads, bounds and answers;
//! every decision is the engine's.

mod admin;
mod body;
mod decisions;
mod denials;
mod exporter;
mod handler;
mod metrics;
mod permits;
mod pool;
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
pub use preview::{Basis, Previews};
#[cfg(any(test, fuzzing))]
pub use review::Review;

use crate::cluster::Lookups;
use crate::engine::{Hook, Note};
use crate::model::background::Recorder;
use crate::model::program::{FailurePolicy, HookClass, OwnHook, Phase};
use crate::model::snapshot::Snapshot;
use crate::model::vitals::{PREVIEW_PATH, PROBE_PATH, Vitals};

/// What the routes share with each other and with the runtime.
pub struct Webhook {
    /// Absent until every policy source has synced.
    pub snapshot: ArcSwapOption<Snapshot>,
    /// Set at shutdown. Requests are still answered, but `/readyz` fails.
    pub draining: AtomicBool,
    pub metrics: metrics::Metrics,
    pub vitals: Arc<Vitals>,
    /// Where admissions are noted, if the controllers run.
    pub notes: OnceLock<tokio::sync::mpsc::Sender<Note>>,
    /// Set where the controllers run.
    pub recorder: OnceLock<Arc<dyn Recorder>>,
    /// Set where they are on.
    pub previews: OnceLock<Arc<Previews>>,
    pub decisions: Option<DecisionLog>,
    lookups: Arc<Lookups>,
    permits: permits::Permits,
    bodies: body::Allowance,
    denials: denials::DenialLog,
    shadow: Option<shadow::Shadow>,
}

impl Webhook {
    pub fn new(
        max_concurrency: usize,
        lookups: Arc<Lookups>,
        is_shadow: bool,
        decisions: Option<DecisionLog>,
    ) -> Arc<Self> {
        Arc::new(Self {
            snapshot: ArcSwapOption::empty(),
            draining: AtomicBool::new(false),
            metrics: metrics::Metrics::default(),
            vitals: Arc::default(),
            notes: OnceLock::new(),
            recorder: OnceLock::new(),
            previews: OnceLock::new(),
            decisions,
            lookups,
            permits: permits::Permits::new(max_concurrency),
            bodies: body::Allowance::default(),
            denials: denials::DenialLog::default(),
            shadow: is_shadow.then(Default::default),
        })
    }

    fn why_unready(&self) -> Option<&'static str> {
        if self.draining.load(Ordering::Relaxed) {
            Some("shutting down\n")
        } else if self.snapshot.load().is_none() {
            Some("policies have not synced yet\n")
        } else if self.vitals.certificate_expiry.load(Ordering::Relaxed) == 0 {
            Some("no certificate that the registration trusts yet\n")
        } else {
            None
        }
    }
}

/// `/validate` and `/mutate` run every hook class, and each class has a path of its own.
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
    let mut router = Router::new();
    for (path, hook) in routes {
        let webhook = Arc::clone(webhook);
        let handler = move |request: Request| handler::admit(webhook, hook, request);
        router = router.route(&path, post(handler));
    }
    let shared = Arc::clone(webhook);
    let handler = move |request: Request| preview::answer(shared, request);
    router = router.route(&format!("{PREVIEW_PATH}{{key}}"), post(handler));
    let webhook = Arc::clone(webhook);
    router =
        router.route(PROBE_PATH, post(move |request: Request| probe::answer(webhook, request)));
    let unknown =
        (axum::http::StatusCode::NOT_FOUND, "no such route; POST to /validate or /mutate\n");
    // With its state given, a router builds each route once, instead of for each request.
    router.fallback(move || async move { unknown }).with_state(())
}
