//! Keeps the two webhook configurations equal to what the loaded policies need.
//!
//! Nothing is written before policies, discovery and the configurations themselves are known, so a
//! restart never empties the rules. A rule is added at once and removed a little later. A first
//! registration waits until the API server has shown that it can reach usher.

mod configuration;
mod conversions;
mod exemptions;
mod key;
mod metadata;
mod preview;
mod refusals;
mod required;
mod rules;
mod webhooks;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use usher_core::discovery::Discovery;
use usher_core::policy::PolicyId;
use usher_core::program::{HookClass, Phase, Program};
use usher_engine::moves::ProgramId;

use self::configuration::Configuration;
use self::conversions::Versions;
use self::required::{PolicyRules, RequiredRules};
use self::rules::{Rule, RuleTarget};
use self::webhooks::Webhooks;
use self::writer::{Wanted, Writer};
use super::certificates::{Certificate, Pair, decode_bundle, encode_bundle, fingerprint};
use super::install::Install;
use super::replicas::{LocalReplica, Peers};
use super::{Latest, Loaded, latest};
use crate::cluster::text_at;
use crate::controllers::wakeup::Wakeup;

/// How long API servers are given to act on a configuration that is stored.
pub const SETTLE: Duration = Duration::from_secs(1);
/// How long other replicas are given to load a change of policy.
const LINGER: Duration = Duration::from_secs(4);
const MIN_INTERVAL: Duration = Duration::from_millis(50);
/// Rules linger, refused ones are retried and class changes end by the clock.
const RECHECK: Duration = Duration::from_millis(500);

/// The stored registration, compared with what one snapshot needs.
pub struct Registered {
    pub loaded: Arc<Loaded>,
    pub required: Arc<RequiredRules>,
    /// Since when each has been stored.
    rules: BTreeMap<Rule, Instant>,
    /// The same for the CAs that every webhook trusts, by fingerprint. Absent without webhooks.
    authorities: Option<BTreeMap<String, Instant>>,
    /// Empty unless this replica leads.
    pub failures: Failures,
}

/// What the API server does not store of the registration, and why.
#[derive(Clone, Default, PartialEq)]
pub struct Failures {
    /// Why nothing can be written.
    whole: Option<String>,
    is_lasting: bool,
    /// The rules that are refused while the others are stored.
    rules: BTreeMap<Rule, String>,
    /// The same for labels, annotations and selectors, as sentences.
    settings: BTreeSet<String>,
}

impl Failures {
    /// Why nothing can be written, once that has been so for a while.
    pub fn lasting(&self) -> Option<&str> {
        self.whole.as_deref().filter(|_| self.is_lasting)
    }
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
        let mut rules = self.required.of(policy).into_iter().flat_map(PolicyRules::rules);
        rules.all(|rule| self.since(rule).is_some_and(|since| since.elapsed() >= SETTLE))
    }

    /// When [`Self::sends`] may next turn true by the passing of time.
    pub fn next_settled(&self) -> Option<Instant> {
        let now = Instant::now();
        self.rules.values().map(|since| *since + SETTLE).filter(|at| *at > now).min()
    }

    fn is_same_as(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.loaded, &other.loaded)
            && Arc::ptr_eq(&self.required, &other.required)
            && self.rules == other.rules
            && self.authorities == other.authorities
            && self.failures == other.failures
    }

    /// Names the rules of a policy that the API server refuses, if there are any.
    pub fn refusal_of(&self, policy: &Arc<PolicyId>) -> Option<String> {
        let rules = self.required.of(policy).filter(|_| !self.failures.rules.is_empty())?.rules();
        let refused = rules.filter(|rule| self.since(rule).is_none());
        let refused = refused.filter_map(|rule| self.failures.rules.get_key_value(rule));
        let (rules, causes): (Vec<_>, Vec<_>) = refused.unzip();
        let cause = causes.first()?;
        let named = rules::describe(&rules);
        Some(format!("the API server refuses to register {named}: {cause}"))
    }

    /// Why a policy is not sent its requests, if that is since nothing can be written.
    pub fn failure_of(&self, policy: &Arc<PolicyId>) -> Option<String> {
        let cause = self.failures.whole.as_ref().filter(|_| !self.sends(policy))?;
        Some(format!("the policy is not registered: {cause}"))
    }

    /// Whether the API server sends to another webhook what it should to the policy's own.
    fn misroutes(&self, policy: &Arc<PolicyId>) -> bool {
        let is_elsewhere = |rule: &Rule| {
            let of_phase = HookClass::shared().filter(|class| class.phase == rule.class.phase);
            let mut others = of_phase.filter(|class| class.namespaced == rule.class.namespaced);
            others.any(|class| self.since(&Rule { class, ..rule.clone() }).is_some())
        };
        let mut rules = self.required.of(policy).into_iter().flat_map(PolicyRules::rules);
        rules.any(|rule| self.since(rule).is_none() && is_elsewhere(rule))
    }

    fn since(&self, rule: &Rule) -> Option<&Instant> {
        self.rules.get(rule).or_else(|| self.rules.get(&rule.widest()))
    }
}

/// Compares the stored webhook configurations with the policies, and on the leader writes them.
struct Reconciler {
    install: Arc<Install>,
    own: LocalReplica,
    peers: Latest<Peers>,
    discovery: Latest<Discovery>,
    configurations: [Configuration; 2],
    key: Latest<key::Wanted>,
    registered: watch::Sender<Option<Arc<Registered>>>,
    /// What the needs in `registered` were resolved with.
    resolved_by: Option<Arc<Discovery>>,
    /// When each rule was last needed.
    wanted: BTreeMap<Rule, Instant>,
    writer: Writer,
}

pub(super) fn start(
    install: &Arc<Install>,
    own: LocalReplica,
    peers: Latest<Peers>,
    discovery: Latest<Discovery>,
    tasks: &mut JoinSet<()>,
) -> Latest<Registered> {
    let (registered, receiver) = watch::channel(None);
    let configurations = Phase::ALL.map(|phase| Configuration::follow(install, phase, tasks));
    let [_, serving] = own.pairs.clone();
    let mut reconciler = Reconciler {
        key: key::start(install, &configurations, peers.clone(), serving, tasks),
        configurations,
        install: Arc::clone(install),
        own,
        peers,
        discovery,
        registered,
        resolved_by: None,
        wanted: BTreeMap::new(),
        writer: Writer::new(),
    };
    let [mutating, validating] = &reconciler.configurations;
    let mut wakeup = Wakeup::new(MIN_INTERVAL)
        .on(&reconciler.own.loaded)
        .on(&reconciler.discovery)
        .on(&reconciler.key)
        .on(&mutating.stored)
        .on(&validating.stored);
    tasks.spawn(async move {
        loop {
            wakeup.wait(Some(Instant::now() + RECHECK)).await;
            reconciler.pass().await;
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

impl Reconciler {
    /// One round of reconciling. It returns early while an input is not known yet.
    async fn pass(&mut self) -> Option<()> {
        // A replica must not become ready before it knows which calls to serve.
        latest(&self.key)?;
        let [mutating, validating] = self.configurations.each_ref().map(Configuration::webhooks);
        let mut stored = [mutating?, validating?].concat();
        let probe = webhooks::probe_name(&self.install.options);
        stored.retain(|webhook| text_at(webhook, "/name") != probe);
        self.writer.is_reachable |= !stored.is_empty();
        if self.install.options.previews {
            preview::adopt_key(&self.install.replica_state, &stored);
        }

        let registered = Arc::new(self.observe(&stored).await?);
        let now = Instant::now();
        self.wanted.extend(registered.required.all.iter().map(|rule| (rule.clone(), now)));
        self.wanted.retain(|_, needed| needed.elapsed() < LINGER);
        let is_behind = registered.required.all.iter().any(|rule| registered.since(rule).is_none());
        self.install.replica_state.registration_behind.store(is_behind, Ordering::Relaxed);
        self.follow_moves(&registered);
        self.publish_conversions(&stored);
        self.registered.send_if_modified(|known| {
            known.replace(Arc::clone(&registered)).is_none_or(|old| !old.is_same_as(&registered))
        });

        if !self.install.leads() {
            self.writer.stand_by(&self.install);
            return None;
        }
        let key = latest(&self.key).unwrap_or_default();
        let discovery = self.resolved_by.clone().unwrap_or_default();
        let webhooks = Webhooks {
            versions: &Versions::of(&discovery),
            key: Option::as_ref(&key),
            options: &self.install.options,
            ca_bundle: &self.bundle(&stored)?,
            is_shadow: self.install.is_shadow,
            policy_kinds: &registered.loaded.snapshot.kinds,
            of_policy_check: &registered.required.of_policy_check,
            narrowings: &registered.required.narrowings,
            timeouts: &registered.required.timeouts,
        };
        let wanted =
            Wanted { webhooks, rules: self.wanted.keys().collect(), registered: &registered };
        self.writer.write(&self.install, &mut self.configurations, &wanted).await;
        Some(())
    }

    /// Ends the class changes that the stored registration has caught up with, and wants a move for
    /// each program that is still in one.
    fn follow_moves(&mut self, registered: &Registered) {
        let snapshot = &registered.loaded.snapshot;
        let moved = |program: &Program| {
            Some(Rule { class: program.class, target: RuleTarget::Moved(ProgramId::of(program)?) })
        };
        let is_move = |rule: &Rule| matches!(rule.target, RuleTarget::Moved(_));
        // No request is answered before the first pass.
        let is_first = self.registered.borrow().is_none();
        if is_first {
            // The other replicas may still be in these class changes.
            let stored = registered.rules.keys().filter(|rule| is_move(rule));
            self.wanted.extend(stored.map(|rule| (rule.clone(), Instant::now())));
        }
        for (program, class_change) in snapshot.class_changes() {
            if is_first && !registered.misroutes(&program.policy)
                || class_change.started.elapsed() >= LINGER && registered.sends(&program.policy)
            {
                class_change.ended.store(true, Ordering::Relaxed);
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
        self.install.replica_state.conversions.store(Arc::new(Vec::from_iter(all)));
    }

    async fn observe(&mut self, stored: &[Value]) -> Option<Registered> {
        let loaded = latest(&self.own.loaded)?;
        let discovery = latest(&self.discovery)?;
        let earlier = self.registered.borrow().clone();
        let unchanged = earlier.as_ref().filter(|earlier| {
            Arc::ptr_eq(&earlier.loaded.snapshot, &loaded.snapshot)
                && self.resolved_by.as_ref().is_some_and(|known| Arc::ptr_eq(known, &discovery))
        });
        let required = match unchanged {
            Some(earlier) => Arc::clone(&earlier.required),
            None => {
                let snapshot = Arc::clone(&loaded.snapshot);
                let served = Arc::clone(&discovery);
                Arc::new(
                    tokio::task::spawn_blocking(move || RequiredRules::new(&snapshot, &served))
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
        Some(Registered { loaded, required, rules, authorities, failures: self.writer.failures() })
    }

    /// This replica's CAs, and the stored ones that another still needs. A Lease can thus keep a
    /// CA trusted, but never make it so.
    fn bundle(&self, stored: &[Value]) -> Option<Vec<u8>> {
        let peers = latest(&self.peers)?;
        let own: Vec<_> = self.own.pairs().flat_map(|pair| pair.authorities.clone()).collect();
        own.first()?;
        let is_needed = |id: &String| peers.iter().any(|peer| peer.report.authorities.contains(id));
        let with_fingerprint = |authority| (fingerprint(&authority), authority);
        let kept =
            stored.iter().flat_map(bundle_of).map(with_fingerprint).filter(|(id, _)| is_needed(id));
        let all: BTreeMap<_, _> = own.into_iter().map(with_fingerprint).chain(kept).collect();
        Some(encode_bundle(all.values()))
    }
}
