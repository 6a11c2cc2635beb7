//! Elects the one replica that writes, by a Lease.
//!
//! No clocks are compared: a Lease has ended when this replica has seen it unchanged for its
//! duration. The holder stops writing well before that.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::{Instant, sleep, timeout};

use super::install::Install;
use super::replicas::{LocalReplica, Peers};
use super::{FailureLog, Latest, latest};
use crate::cluster::ApiError;
use crate::controllers::lease;
use crate::controllers::wakeup::Wakeup;

pub const DURATION: Duration = Duration::from_secs(15);
/// How long a renewal lets the holder write.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

/// Measures for how long a Lease has not changed.
pub struct LeaseObserver {
    version: String,
    since: Instant,
}

impl Default for LeaseObserver {
    fn default() -> Self {
        Self { version: String::new(), since: Instant::now() }
    }
}

impl LeaseObserver {
    /// Whether the Lease has had this resource version for its whole duration.
    pub fn has_ended(&mut self, version: &str) -> bool {
        if self.version != version {
            *self = Self { version: version.to_owned(), since: Instant::now() };
        }
        self.since.elapsed() > DURATION
    }
}

/// Makes `lease` say that `holder` has renewed it now.
pub fn set_holder(lease: &mut Lease, holder: &str) {
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = Some(holder.to_owned());
    spec.lease_duration_seconds = DURATION.as_secs().try_into().ok();
    spec.renew_time = Some(MicroTime(jiff::Timestamp::now()));
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

/// A replica that has not loaded its policies could register none of them, so it is no candidate.
pub async fn run(install: Arc<Install>, mut own: LocalReplica, peers: Latest<Peers>) {
    drop(own.loaded.wait_for(Option::is_some).await);
    let mut observed = LeaseObserver::default();
    let mut failure_log = FailureLog::new("take part in the election");
    let mut resigned = install.resigned.subscribe();
    while !*resigned.borrow_and_update() {
        let started = Instant::now();
        let known = own.report(&install).zip(latest(&peers));
        let is_candidate = known.is_none_or(|(report, peers)| !report.yields_to(&peers));
        let attempt =
            timeout(RENEW_DEADLINE / 2, campaign(&install, &mut observed, is_candidate)).await;
        let attempt = attempt.unwrap_or_else(|_| Err("no answer in time".to_owned().into()));
        if let Some(holds) = failure_log.check(attempt) {
            install.leads_until.send_replace(holds.then_some(started + RENEW_DEADLINE));
        }
        log_change(&install);
        tokio::select! {
            () = sleep(RETRY) => {}
            _ = resigned.changed() => {}
        }
    }
    release(&install).await;
    std::future::pending().await
}

/// Keeps [`Install::is_leader`] current, also when the right to write runs out between two renewals.
pub async fn publish_leadership(install: Arc<Install>) {
    let mut wakeup = Wakeup::new(Duration::ZERO).on(&install.leads_until.subscribe());
    let mut until = None;
    loop {
        wakeup.wait(until).await;
        until = install.leads_until.borrow().filter(|until| Instant::now() < *until);
        install
            .is_leader
            .send_if_modified(|leads| std::mem::replace(leads, until.is_some()) != *leads);
    }
}

fn log_change(install: &Install) {
    let leads = install.leads();
    if install.replica_state.leader.swap(leads, Ordering::Relaxed) != leads {
        tracing::info!(
            identity = install.identity,
            "{}",
            if leads { "leading" } else { "no longer leading" }
        );
    }
}

/// Whether this replica now holds the Lease.
async fn campaign(
    install: &Install,
    observed: &mut LeaseObserver,
    is_candidate: bool,
) -> Result<bool, ApiError> {
    if !is_candidate {
        release(install).await;
        return Ok(false);
    }
    let name = &install.options.name;
    let mut lease = match lease::get(install, name).await? {
        None => lease::new(install, name).await?,
        Some(lease) => {
            let is_free = ["", &install.identity].contains(&holder(&lease));
            let version = lease.metadata.resource_version.as_deref().unwrap_or_default();
            if !observed.has_ended(version) && !is_free {
                return Ok(false);
            }
            if !install.leads() {
                let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
                install.last_led.send_replace(renewed.map(|time| time.0));
            }
            lease
        }
    };
    set_holder(&mut lease, &install.identity);
    match lease::write(install, &lease).await {
        Err(error) if error.code == Some(409) => Ok(false),
        written => written.map(|_| true),
    }
}

/// Gives the Lease up, if this replica holds it. Should that fail, it ends by itself.
pub async fn release(install: &Install) {
    install.leads_until.send_replace(None);
    log_change(install);
    if let Ok(Some(mut lease)) = lease::get(install, &install.options.name).await
        && holder(&lease) == install.identity
    {
        set_holder(&mut lease, "");
        drop(lease::write(install, &lease).await);
    }
}
