//! Elects the one replica that writes, by a Lease.
//!
//! No clocks are compared: a Lease has ended when this replica has seen it unchanged for its
//! duration. The holder stops writing well before that.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use super::install::{Install, overlay};
use super::replicas::{Own, Peers};
use super::{Latest, Trouble, latest};
use crate::cluster::{ApiError, text_at};

pub const DURATION: Duration = Duration::from_secs(15);
/// How long a renewal lets the holder write.
const TERM: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);
const HOLDER: &str = "/spec/holderIdentity";

/// Tells for how long a Lease has not changed.
pub struct Observed {
    version: String,
    since: Instant,
}

impl Default for Observed {
    fn default() -> Self {
        Self { version: String::new(), since: Instant::now() }
    }
}

impl Observed {
    pub fn has_ended(&mut self, lease: &Value) -> bool {
        let version = text_at(lease, "/metadata/resourceVersion");
        if self.version != version {
            *self = Self { version: version.to_owned(), since: Instant::now() };
        }
        self.since.elapsed() > DURATION
    }
}

/// The `spec` of a Lease that this replica renews now.
pub fn held(install: &Install) -> Value {
    let now = format!("{:.6}", jiff::Timestamp::now());
    let seconds = DURATION.as_secs();
    json!({"holderIdentity": install.identity, "leaseDurationSeconds": seconds, "renewTime": now})
}

/// A replica that has not loaded its policies could register none of them, so it does not stand.
pub async fn run(install: Arc<Install>, mut own: Own, peers: Latest<Peers>) {
    drop(own.loaded.wait_for(Option::is_some).await);
    let mut observed = Observed::default();
    let mut trouble = Trouble::new("take part in the election");
    let mut resigned = install.resigned.subscribe();
    while !*resigned.borrow_and_update() {
        let started = Instant::now();
        let known = own.report(&install).zip(latest(&peers));
        let stands = known.is_none_or(|(report, peers)| !report.gives_way(&peers));
        let attempt = timeout(TERM / 2, campaign(&install, &mut observed, stands)).await;
        let attempt = attempt.unwrap_or_else(|_| Err("no answer in time".to_owned().into()));
        if let Some(holds) = trouble.note(attempt) {
            install.leads_until.send_replace(holds.then_some(started + TERM));
        }
        announce(&install);
        tokio::select! {
            () = sleep(RETRY) => {}
            _ = resigned.changed() => {}
        }
    }
    release(&install).await;
    std::future::pending().await
}

fn announce(install: &Install) {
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
    observed: &mut Observed,
    stands: bool,
) -> Result<bool, ApiError> {
    if !stands {
        release(install).await;
        return Ok(false);
    }
    let cluster = &install.cluster;
    let leases = install.leases();
    let name = &install.options.name;
    let written = match cluster.get(&leases, name).await? {
        None => {
            let lease = json!({"metadata": install.metadata(name).await?, "spec": held(install)});
            cluster.create(&leases, &lease).await
        }
        Some(mut lease) => {
            let is_free = ["", &install.identity].contains(&text_at(&lease, HOLDER));
            if !observed.has_ended(&lease) && !is_free {
                return Ok(false);
            }
            if !install.leads() {
                install.last_led.send_replace(text_at(&lease, "/spec/renewTime").parse().ok());
            }
            overlay(&mut lease, json!({"spec": held(install)}));
            cluster.update(&leases, &lease).await
        }
    };
    match written {
        Err(error) if error.code == Some(409) => Ok(false),
        written => written.map(|_| true),
    }
}

/// Gives the Lease up, if this replica holds it. Should that fail, it ends by itself.
pub async fn release(install: &Install) {
    install.leads_until.send_replace(None);
    announce(install);
    let cluster = &install.cluster;
    let leases = install.leases();
    if let Ok(Some(mut lease)) = cluster.get(&leases, &install.options.name).await
        && text_at(&lease, HOLDER) == install.identity
    {
        overlay(&mut lease, json!({"spec": held(install)}));
        overlay(&mut lease, json!({"spec": {"holderIdentity": ""}}));
        drop(cluster.update(&leases, &lease).await);
    }
}
