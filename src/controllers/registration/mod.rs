//! Keeps the two webhook configurations equal to what the loaded policies need.
//!
//! Nothing is written before policies, discovery and the configurations themselves are known, so a
//! restart never empties the rules. A rule is added at once and removed a little later. A first
//! registration waits until the API server has shown that it can reach usher.

mod configuration;
mod conversions;
mod exemptions;
mod key;
mod needs;
mod preview;
mod rules;
mod webhooks;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use self::configuration::Configuration;
use self::conversions::Versions;
use self::needs::{Needed, Needs};
use self::rules::{Reach, Rule};
use self::webhooks::{PROBE_LABEL, Webhooks};
use super::certificates::{Certificate, Pair, decode_bundle, encode_bundle, fingerprint};
use super::install::Install;
use super::replicas::{Own, Peers};
use super::{Latest, Loaded, Trouble, latest};
use crate::cluster::text_at;
use crate::model::discovery::Discovery;
use crate::model::policy::PolicyId;
use crate::model::program::{HookClass, Phase, Program};
use crate::model::share::Narrowing;
use crate::model::vitals::PROBE_ANSWER;

/// How long API servers are given to act on a configuration that is stored.
pub const SETTLE: Duration = Duration::from_secs(1);
/// How long other replicas are given to load a change of policy.
const LINGER: Duration = Duration::from_secs(4);
const PACE: Duration = Duration::from_millis(50);
const IDLE: Duration = Duration::from_millis(500);

/// What is stored, held against what one snapshot needs.
pub struct Registered {
    pub loaded: Arc<Loaded>,
    pub needs: Arc<Needs>,
    /// Since when each has been stored.
    rules: BTreeMap<Rule, Instant>,
    /// The same for the CAs that every webhook trusts, by fingerprint. Absent without webhooks.
    authorities: Option<BTreeMap<String, Instant>>,
    /// Why this replica, which leads, cannot register.
    pub obstacle: Option<String>,
}

impl Registered {
    /// For how long every webhook has trusted `pair`.
    pub fn trusts_for(&self, pair: &Pair) -> Option<Duration> {
        let Some(trusted) = &self.authorities else { return Some(Duration::MAX) };
        let age = |authority| trusted.get(&fingerprint(authority)).map(Instant::elapsed);
        pair.authorities.iter().map(age).min().flatten()
    }

    /// Whether the API server sends all that a policy of the snapshot must see.
    pub fn sends(&self, policy: &Arc<PolicyId>) -> bool {
        let mut rules = self.needs.of(policy).into_iter().flat_map(Needed::rules);
        rules.all(|rule| self.since(rule).is_some_and(|since| since.elapsed() >= SETTLE))
    }

    /// Whether the API server sends to another webhook what it should to the policy's own.
    fn misroutes(&self, policy: &Arc<PolicyId>) -> bool {
        let is_elsewhere = |rule: &Rule| {
            let of_phase = HookClass::shared().filter(|class| class.phase == rule.class.phase);
            let mut others = of_phase.filter(|class| class.namespaced == rule.class.namespaced);
            others.any(|class| self.since(&Rule { class, ..rule.clone() }).is_some())
        };
        let mut rules = self.needs.of(policy).into_iter().flat_map(Needed::rules);
        rules.any(|rule| self.since(rule).is_none() && is_elsewhere(rule))
    }

    fn since(&self, rule: &Rule) -> Option<&Instant> {
        self.rules.get(rule).or_else(|| self.rules.get(&rule.widest()))
    }
}

struct Registrar {
    install: Arc<Install>,
    own: Own,
    peers: Latest<Peers>,
    discovery: Latest<Discovery>,
    configurations: [Configuration; 2],
    key: Latest<key::Wanted>,
    registered: watch::Sender<Option<Arc<Registered>>>,
    /// What the needs in `registered` were resolved with.
    resolved_by: Option<Arc<Discovery>>,
    /// When each rule was last needed.
    wanted: BTreeMap<Rule, Instant>,
    /// Whether the API server has been known to reach this installation.
    reachable: bool,
    /// Whether this term of leading has seen to the configuration of the other mode.
    has_retired: bool,
    /// What the API server has refused of Kyverno's ConfigMap. It must not hold up the rules.
    refused: Option<Narrowing>,
    trouble: Trouble,
}

pub(super) fn start(
    install: &Arc<Install>,
    own: Own,
    peers: Latest<Peers>,
    discovery: Latest<Discovery>,
    tasks: &mut JoinSet<()>,
) -> Latest<Registered> {
    let (registered, receiver) = watch::channel(None);
    let configurations = Phase::ALL.map(|phase| Configuration::follow(install, phase, tasks));
    let [_, serving] = own.pairs.clone();
    let mut registrar = Registrar {
        key: key::start(install, &configurations, peers.clone(), serving, tasks),
        configurations,
        install: Arc::clone(install),
        own,
        peers,
        discovery,
        registered,
        resolved_by: None,
        wanted: BTreeMap::new(),
        reachable: false,
        has_retired: false,
        refused: None,
        trouble: Trouble::new("register"),
    };
    tasks.spawn(async move {
        loop {
            registrar.pass().await;
            sleep(PACE).await;
            let [mutating, validating] = &mut registrar.configurations;
            tokio::select! {
                _ = registrar.own.loaded.changed() => {}
                _ = registrar.discovery.changed() => {}
                _ = registrar.key.changed() => {}
                _ = mutating.stored.changed() => {}
                _ = validating.stored.changed() => {}
                () = sleep(IDLE) => {}
            }
        }
    });
    receiver
}

/// Each key with the time that it has had since `earlier`, or else with the present one.
fn dated<K: Ord>(
    keys: impl IntoIterator<Item = K>,
    earlier: Option<&BTreeMap<K, Instant>>,
) -> BTreeMap<K, Instant> {
    let with_time = |key| {
        let since = earlier.and_then(|earlier| earlier.get(&key).copied());
        (key, since.unwrap_or_else(Instant::now))
    };
    keys.into_iter().map(with_time).collect()
}

fn bundle_of(webhook: &Value) -> Vec<Certificate> {
    decode_bundle(text_at(webhook, "/clientConfig/caBundle"))
}

impl Registrar {
    /// Gives up while anything is not known yet.
    async fn pass(&mut self) -> Option<()> {
        // A replica must not become ready before it knows which calls to serve.
        latest(&self.key)?;
        let [mutating, validating] = self.configurations.each_ref().map(Configuration::webhooks);
        let mut stored = [mutating?, validating?].concat();
        let probe = webhooks::probe_name(&self.install.options);
        stored.retain(|webhook| text_at(webhook, "/name") != probe);
        self.reachable |= !stored.is_empty();
        if self.install.options.previews {
            preview::adopt_key(&self.install.vitals, &stored);
        }

        let registered = Arc::new(self.observe(&stored).await?);
        let now = Instant::now();
        self.wanted.extend(registered.needs.all.iter().map(|rule| (rule.clone(), now)));
        self.wanted.retain(|_, needed| needed.elapsed() < LINGER);
        let is_behind = registered.needs.all.iter().any(|rule| registered.since(rule).is_none());
        self.install.vitals.registration_behind.store(is_behind, Ordering::Relaxed);
        self.follow_moves(&registered);
        self.publish_conversions(&stored);
        let mut narrowings = registered.needs.narrowings.clone();
        let needs = Arc::clone(&registered.needs);
        self.registered.send_replace(Some(registered));

        if !self.install.leads() {
            (self.trouble.cause, self.has_retired) = (None, false);
            return None;
        }
        let ca_bundle = self.bundle(&stored)?;
        narrowings.retain(|_, narrowing| narrowing.is_some() && *narrowing != self.refused);
        let written = self.write(&ca_bundle, &narrowings, &needs).await;
        if let Some(narrowing) = narrowings.into_values().next()
            && written.as_ref().is_err_and(|cause| cause.contains(" is invalid: "))
        {
            self.refused = narrowing;
        }
        self.trouble.note(written)
    }

    /// Ends the transits that the stored registration has caught up with, and wants a move for each
    /// program that is still in one.
    fn follow_moves(&mut self, registered: &Registered) {
        let snapshot = &registered.loaded.snapshot;
        let moved = |program: &Program| {
            Some(Rule { class: program.class, reach: Reach::Moved(program.id()?) })
        };
        let is_move = |rule: &Rule| matches!(rule.reach, Reach::Moved(_));
        // No request is answered before the first pass.
        let is_first = self.registered.borrow().is_none();
        if is_first {
            // The other replicas may still be in these transits.
            let stored = registered.rules.keys().filter(|rule| is_move(rule));
            self.wanted.extend(stored.map(|rule| (rule.clone(), Instant::now())));
        }
        for (program, transit) in snapshot.transits() {
            if is_first && !registered.misroutes(&program.policy)
                || transit.started.elapsed() >= LINGER && registered.sends(&program.policy)
            {
                transit.ended.store(true, Ordering::Relaxed);
            } else {
                self.wanted.extend(moved(program).map(|rule| (rule, Instant::now())));
            }
        }
        if !self.wanted.keys().any(is_move) {
            return;
        }
        // A move holds while its program is in that class, and no namesake is in another.
        let current = BTreeSet::from_iter(snapshot.programs().iter().filter_map(moved));
        let is_alone = |rule: &Rule| {
            let mut others = HookClass::shared().filter(|class| *class != rule.class);
            !others.any(|class| current.contains(&Rule { class, ..rule.clone() }))
        };
        self.wanted.retain(|rule, _| !is_move(rule) || current.contains(rule) && is_alone(rule));
    }

    fn publish_conversions(&self, stored: &[Value]) {
        let mut all = BTreeSet::new();
        for class in HookClass::shared() {
            let end = format!(".{}", webhooks::name(&self.install.options, class));
            let own = stored.iter().filter(|webhook| text_at(webhook, "/name").ends_with(&end));
            all.extend(own.flat_map(|webhook| conversions::read_all(class, webhook)));
        }
        self.install.vitals.conversions.store(Arc::new(Vec::from_iter(all)));
    }

    async fn observe(&mut self, stored: &[Value]) -> Option<Registered> {
        let (loaded, discovery) = (latest(&self.own.loaded)?, latest(&self.discovery)?);
        let earlier = self.registered.borrow().clone();
        let unchanged = earlier.as_ref().filter(|earlier| {
            Arc::ptr_eq(&earlier.loaded.snapshot, &loaded.snapshot)
                && self.resolved_by.as_ref().is_some_and(|known| Arc::ptr_eq(known, &discovery))
        });
        let needs = match unchanged {
            Some(earlier) => Arc::clone(&earlier.needs),
            None => {
                let (snapshot, served) = (Arc::clone(&loaded.snapshot), Arc::clone(&discovery));
                Arc::new(
                    tokio::task::spawn_blocking(move || Needs::new(&snapshot, &served))
                        .await
                        .ok()?,
                )
            }
        };
        self.resolved_by = Some(discovery);

        let own = loaded.snapshot.of_own_hooks().map(|program| program.class);
        let rules = HookClass::shared().chain(own).flat_map(|class| {
            let name = webhooks::name(&self.install.options, class);
            let webhook = stored.iter().find(|webhook| text_at(webhook, "/name") == name);
            webhook.map(|webhook| Rule::read_all(class, webhook)).unwrap_or_default()
        });
        let rules = dated(rules, earlier.as_ref().map(|earlier| &earlier.rules));
        let common = stored.iter().map(bundle_of).reduce(|mut common, bundle| {
            common.retain(|authority| bundle.contains(authority));
            common
        });
        let authorities = common.map(|common| {
            let earlier = earlier.as_ref().and_then(|earlier| earlier.authorities.as_ref());
            dated(common.iter().map(fingerprint), earlier)
        });
        Some(Registered { loaded, needs, rules, authorities, obstacle: self.trouble.cause() })
    }

    /// This replica's CAs, and the stored ones that another still needs. A Lease can thus keep a
    /// CA trusted, but never make it so.
    fn bundle(&self, stored: &[Value]) -> Option<String> {
        let peers = latest(&self.peers)?;
        let own: Vec<_> = self.own.pairs().flat_map(|pair| pair.authorities.clone()).collect();
        own.first()?;
        let is_needed =
            |print: &String| peers.iter().any(|peer| peer.report.authorities.contains(print));
        let printed = |authority| (fingerprint(&authority), authority);
        let kept =
            stored.iter().flat_map(bundle_of).map(printed).filter(|(print, _)| is_needed(print));
        let all: BTreeMap<_, _> = own.into_iter().map(printed).chain(kept).collect();
        Some(encode_bundle(all.values()))
    }

    async fn write(
        &mut self,
        ca_bundle: &str,
        narrowings: &BTreeMap<HookClass, Option<Narrowing>>,
        needs: &Needs,
    ) -> Result<(), String> {
        let install = &*self.install;
        let key = latest(&self.key).unwrap_or_default();
        let discovery = self.resolved_by.clone().unwrap_or_default();
        let webhooks = Webhooks {
            versions: &Versions::of(&discovery),
            key: Option::as_ref(&key),
            options: &install.options,
            ca_bundle,
            is_shadow: install.share.shadow,
            of_policy_check: &needs.of_policy_check,
            narrowings,
        };
        let [mutating, validating] = &mut self.configurations;
        if !self.reachable {
            validating.reconcile(install, vec![webhooks.probe()]).await?;
            self.reachable = probe(install).await?;
            if !self.reachable {
                return self.trouble.cause().map_or(Ok(()), Err);
            }
        }
        let mut result = Ok(());
        if !self.has_retired {
            result = mutating.retire_other(install).await.map_err(|error| error.message);
            self.has_retired = result.is_ok();
        }
        for configuration in [validating, mutating] {
            let mut wanted = webhooks.of_phase(configuration.phase, self.wanted.keys());
            if configuration.phase == Phase::Validate {
                wanted.extend(webhooks.policies());
                let key = install.vitals.preview_key.load_full();
                wanted.extend(key.and_then(|key| webhooks.preview(&key)));
            }
            result = result.and(configuration.reconcile(install, wanted).await);
        }
        result
    }
}

/// Whether the API server has called usher. False if it does not know the probe's webhook yet.
async fn probe(install: &Install) -> Result<bool, String> {
    let name = &install.options.name;
    let metadata = json!({"name": format!("{name}-probe"), "labels": {PROBE_LABEL: name}});
    match install.cluster.dry_run(&install.leases(), &json!({"metadata": metadata})).await {
        Ok(_) => Ok(false),
        Err(error) if error.message.contains(PROBE_ANSWER) => Ok(true),
        Err(error) => Err(format!("the API server does not reach usher yet: {error}")),
    }
}
