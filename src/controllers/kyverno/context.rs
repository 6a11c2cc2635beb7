//! What the jobs, the sweeps and the watches of one leader share.

use std::cell::OnceCell;
use std::sync::Arc;

use foldhash::HashSet;

use super::api::client::Client;
use super::api::evaluate::Evaluator;
use super::api::record_store::RecordStore;
use super::api::rule_removal::RuleRemovals;
use super::decide::policies::Policies;
use super::queue;
use super::queue::Queue;
use crate::cluster::{ApiError, KeyedBackoff, Resource};
use crate::controllers::Loaded;
use crate::controllers::install::Install;
use crate::controllers::rate_limiter::FairRateLimiter;
use crate::fair::Flow;

/// One tenant gets half of each.
const JOBS_AT_ONCE: usize = 16;
const SWEEPS_AT_ONCE: usize = 4;

/// The state that jobs, sweeps and watches share. It lives on one thread, and is dropped when this
/// replica gains or loses leadership.
pub struct Context<'t> {
    pub client: &'t Client,
    pub install: &'t Install,
    pub leads: bool,
    pub policies: Policies,
    pub record_store: RecordStore<'t>,
    /// The records that are to be reconciled.
    pub jobs: Queue,
    /// The policies whose existing triggers are to be listed.
    pub sweeps: Queue,
    /// The policies for which usher's permissions are to be checked.
    pub checks: Queue,
    pub rule_removals: RuleRemovals,
    pub leader_gap: OnceCell<Option<LeaderGap>>,
    /// For the records whose triggers usher itself keeps writing.
    pub own_write_backoff: KeyedBackoff,
    pub evaluator: Evaluator<'t>,
    pub writes: FairRateLimiter,
    pub deletes: FairRateLimiter,
}

/// The time in which no replica led, before this one began to.
pub struct LeaderGap {
    /// In seconds since 1970.
    pub seconds: std::ops::Range<i64>,
    /// The names of the records at its end. Their jobs handle those triggers.
    pub recorded: HashSet<String>,
}

impl<'t> Context<'t> {
    pub fn new(
        client: &'t Client,
        leads: bool,
        store: Option<Resource>,
        loaded: Arc<Loaded>,
    ) -> Self {
        let rate = client.install.options.background_rate;
        Self {
            client,
            install: &client.install,
            leads,
            policies: Policies::new(loaded),
            record_store: RecordStore::new(client, store),
            jobs: Queue::new(JOBS_AT_ONCE),
            sweeps: Queue::new(SWEEPS_AT_ONCE),
            checks: Queue::new(SWEEPS_AT_ONCE),
            evaluator: Evaluator::new(client),
            rule_removals: RuleRemovals::default(),
            leader_gap: OnceCell::new(),
            own_write_backoff: queue::loop_backoff(),
            writes: FairRateLimiter::new(rate, rate),
            deletes: FairRateLimiter::new(rate.div_ceil(5), rate.div_ceil(5)),
        }
    }

    /// Waits for a turn to write an object. A leader that has lost its Lease gets none.
    pub async fn wait_for_turn(
        &self,
        limiter: &FairRateLimiter,
        flow: Flow,
    ) -> Result<(), ApiError> {
        limiter.wait(flow).await;
        if self.install.leads() == self.leads {
            Ok(())
        } else {
            Err("this replica no longer leads".to_owned().into())
        }
    }
}
