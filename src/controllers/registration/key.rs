//! Chooses the key that ends each registered path, and tells the routes which keys to accept.
//!
//! The stored registration is the key's only home, and each replica takes it from there. The paths
//! have no key while a replica runs that cannot serve them. The API server quotes the URL of a call
//! that fails, so the leader replaces the key after a replica has crashed or all were down.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use usher_engine::moves;

use super::configuration::Configuration;
use super::webhooks::{ADDRESSES, address};
use crate::controllers::certificates::Pair;
use crate::controllers::install::Install;
use crate::controllers::replicas::Peers;
use crate::controllers::wakeup::Wakeup;
use crate::controllers::{FailureLog, Latest, latest};
use crate::replica_state::PREVIEW_PATH;
use crate::webhook_key::{Callers, WebhookKey};

/// How long API servers may go on calling a path that is no longer registered.
const GRACE: Duration = Duration::from_secs(10);
/// How long calls may go on failing after the first replica serves, until the Service has it.
const ENDPOINTS_LAG: Duration = Duration::from_secs(10);
/// Old keys expire and exposed ones are replaced by the clock.
const RECHECK: Duration = Duration::from_millis(500);

/// The key to register, or none for bare paths.
pub type Wanted = Option<WebhookKey>;

/// What a replica knows of the registration and of its peers at one time.
#[derive(Clone, Default)]
struct Observation {
    /// The key in the path of each stored webhook.
    stored: Vec<Option<WebhookKey>>,
    leads: bool,
    is_serving: bool,
    has_serving_peer: bool,
    has_silent_peer: bool,
    /// Whether a replica is of a release that serves only bare paths.
    has_keyless_peer: bool,
}

#[derive(Default)]
struct Keys {
    /// What was registered lately, each with the last time that it was.
    recent: Vec<(Option<WebhookKey>, Instant)>,
    /// The key to register if the stored one will not do.
    spare: Option<WebhookKey>,
    /// The key that users may have seen, and the earliest time to replace it.
    exposed: Option<(WebhookKey, Instant)>,
    /// Whether webhooks were registered and no replica served when this one started.
    started_in_outage: Option<bool>,
}

impl Keys {
    fn update(&mut self, now: &Observation) -> Result<(Callers, Wanted), getrandom::Error> {
        self.recent.retain(|(key, seen)| seen.elapsed() < GRACE && !now.stored.contains(key));
        self.recent.extend(now.stored.iter().map(|key| (key.clone(), Instant::now())));
        self.recent.dedup_by(|a, b| a.0 == b.0);
        self.record_exposure(now);

        let is_due = |at: &Instant| now.leads && !now.has_silent_peer && *at <= Instant::now();
        let retired = self.exposed.as_ref().filter(|(_, at)| is_due(at)).map(|(key, _)| key);
        let mut known = now.stored.iter().flatten().chain(&self.spare);
        let key = match known.find(|key| Some(*key) != retired) {
            Some(key) => key.clone(),
            None => WebhookKey::generate()?,
        };
        self.spare = Some(key.clone());

        let recent = self.recent.iter().map(|(key, _)| key);
        let callers = Callers {
            anyone: now.has_keyless_peer || recent.clone().any(Option::is_none),
            keys: recent.flatten().chain([&key]).cloned().collect(),
        };
        Ok((callers, Some(key).filter(|_| !now.has_keyless_peer)))
    }

    fn record_exposure(&mut self, now: &Observation) {
        let is_down = !now.is_serving && !now.has_serving_peer;
        let in_outage = *self.started_in_outage.get_or_insert(is_down && !now.stored.is_empty());
        let Some(key) = now.stored.iter().flatten().next() else { return };
        if in_outage && is_down {
            self.exposed = Some((key.clone(), Instant::now() + ENDPOINTS_LAG));
        } else if now.has_silent_peer && self.exposed.as_ref().is_none_or(|(old, _)| old != key) {
            self.exposed = Some((key.clone(), Instant::now()));
        }
    }
}

/// Of each webhook but that for previews, which has a key of its own.
fn stored_keys(webhooks: &[Value]) -> impl Iterator<Item = Option<WebhookKey>> {
    let addresses = webhooks.iter().filter_map(address).filter(|it| !it.contains(PREVIEW_PATH));
    addresses.map(|address| Some(WebhookKey::split(address)?.1))
}

/// Takes the key out of a webhook's path, and any moves.
fn strip_key(webhook: &mut Value) {
    for place in ADDRESSES {
        if let Some(Value::String(address)) = webhook.pointer_mut(place)
            && let Some((route, _)) = WebhookKey::split(address)
        {
            *address = route.split(moves::SEPARATOR).next().unwrap_or(route).to_owned();
        }
    }
}

pub fn start(
    install: &Arc<Install>,
    configurations: &[Configuration; 2],
    peers: Latest<Peers>,
    serving: Latest<Pair>,
    tasks: &mut JoinSet<()>,
) -> Latest<Wanted> {
    let install = Arc::clone(install);
    let [mutating, validating] = configurations;
    let mut wakeup =
        Wakeup::new(Duration::ZERO).on(&mutating.stored).on(&validating.stored).on(&peers);
    let configurations = configurations.clone();
    let (sender, receiver) = watch::channel(None::<Arc<Wanted>>);
    tasks.spawn(async move {
        let mut keys = Keys::default();
        let mut failure_log = FailureLog::new("choose the key of the registration");
        loop {
            wakeup.wait(Some(Instant::now() + RECHECK)).await;
            if let Some(now) = observe(&install, &configurations, &peers, &serving)
                && let Some((callers, wanted)) = failure_log.check(keys.update(&now))
            {
                install.replica_state.callers.store(Arc::new(callers));
                if sender.borrow().as_deref() != Some(&wanted) {
                    sender.send_replace(Some(Arc::new(wanted)));
                }
                // Such a replica is ready a second after it shows, and there may be no leader.
                if now.has_keyless_peer {
                    for configuration in &configurations {
                        failure_log.check(configuration.edit(&install, strip_key).await);
                    }
                }
            }
        }
    });
    receiver
}

/// Absent until the configurations and the other replicas are known.
fn observe(
    install: &Install,
    [mutating, validating]: &[Configuration; 2],
    peers: &Latest<Peers>,
    serving: &Latest<Pair>,
) -> Option<Observation> {
    let webhooks = [mutating.webhooks()?, validating.webhooks()?].concat();
    let peers = latest(peers)?;
    Some(Observation {
        stored: stored_keys(&webhooks).collect(),
        leads: install.leads(),
        is_serving: serving.borrow().is_some(),
        has_serving_peer: peers.iter().any(|peer| !peer.report.waiting),
        has_silent_peer: peers.iter().any(|peer| peer.is_silent),
        has_keyless_peer: peers.iter().any(|peer| !peer.report.serves_keyed_paths),
    })
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn leading(stored: &Wanted) -> Observation {
        Observation {
            stored: vec![stored.clone()],
            leads: true,
            is_serving: true,
            ..Observation::default()
        }
    }

    fn admits(keys: &mut Keys, now: &Observation, key: &Wanted) -> bool {
        let path = key.as_ref().map_or_else(|| "/validate".to_owned(), |key| key.path("/validate"));
        keys.update(now).unwrap().0.admit(&path)
    }

    #[tokio::test(start_paused = true)]
    async fn a_first_registration_never_serves_a_bare_path_and_keeps_its_key() {
        let mut keys = Keys::default();
        let empty = Observation::default();
        let wanted = keys.update(&empty).unwrap().1;
        assert!(admits(&mut keys, &empty, &wanted) && !admits(&mut keys, &empty, &None));
        advance(10 * ENDPOINTS_LAG).await;
        assert!(wanted.is_some() && keys.update(&leading(&wanted)).unwrap().1 == wanted);
    }

    #[tokio::test(start_paused = true)]
    async fn paths_are_bare_while_an_older_release_runs_and_served_for_a_while_after() {
        let mut keys = Keys::default();
        let mixed = Observation { has_keyless_peer: true, ..leading(&None) };
        assert!(keys.update(&mixed).unwrap().1.is_none());
        let wanted = keys.update(&leading(&None)).unwrap().1;
        assert!(wanted.is_some() && admits(&mut keys, &leading(&wanted), &None));
        advance(GRACE).await;
        assert!(!admits(&mut keys, &leading(&wanted), &None));

        let rollback = Observation { has_keyless_peer: true, ..leading(&wanted) };
        assert!(keys.update(&rollback).unwrap().1.is_none() && admits(&mut keys, &rollback, &None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_is_replaced_after_an_outage_or_a_crash_and_not_after_a_rolling_restart() {
        let old = WebhookKey::generate().ok();
        let starting = Observation { is_serving: false, ..leading(&old) };
        for (event, is_replaced) in [
            (Observation { has_serving_peer: true, ..starting.clone() }, false),
            (starting, true),
            (Observation { has_silent_peer: true, ..leading(&old) }, true),
        ] {
            let mut keys = Keys::default();
            assert!(keys.update(&event).unwrap().1 == old, "calls may still fail");
            advance(ENDPOINTS_LAG).await;
            let new = keys.update(&leading(&old)).unwrap().1;
            assert_eq!(new != old, is_replaced);
            assert!(keys.update(&leading(&old)).unwrap().1 == new);
            assert!(admits(&mut keys, &leading(&new), &old));
            advance(GRACE).await;
            assert_eq!(admits(&mut keys, &leading(&new), &old), !is_replaced);
        }
    }
}
