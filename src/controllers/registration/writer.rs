//! Writes the two webhook configurations on the leader, without the parts that the API server
//! refuses, and reports failures that last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::json;
use tokio::time::Instant;
use usher_core::json::Json;
use usher_core::program::{HookClass, Phase};
use usher_core::reference::Reference;

use super::configuration::{Configuration, Content};
use super::metadata::{self, Entry};
use super::refusals::{Candidates, Refusals};
use super::rules::{Rule, RuleTarget};
use super::webhooks::{PROBE_LABEL, Webhooks};
use super::{Failures, Registered};
use crate::cluster::ApiError;
use crate::controllers::FailureLog;
use crate::controllers::events::{self, Event, Reason};
use crate::controllers::install::Install;
use crate::replica_state::PROBE_ANSWER;

/// A failure that is shorter is usual, as while the Service of a new installation gets endpoints.
const LASTING: Duration = Duration::from_secs(10);
/// Events expire, so they are sent again. One that still exists is not written twice.
const REPEAT_AFTER: Duration = Duration::from_secs(60);

/// What can be left out of a configuration, if the API server refuses it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Metadata(Entry),
    /// The selectors and conditions of Kyverno's ConfigMap for one class, as text.
    Narrowing(HookClass, String),
    Rule(Rule),
}

/// All that the configurations are made from.
pub struct Wanted<'w> {
    /// With all narrowings and all rules of the policy check.
    pub webhooks: Webhooks<'w>,
    /// Sorted.
    pub rules: Vec<&'w Rule>,
    pub registered: &'w Registered,
}

/// What the leader remembers between two writes.
pub struct Writer {
    /// Whether the API server has been known to reach this installation.
    pub is_reachable: bool,
    /// Whether this leader has emptied the configuration of the other mode.
    has_emptied_other: bool,
    /// Of the mutating and of the validating configuration.
    refusals: [Refusals<Part>; 2],
    failure_log: FailureLog,
    failing_since: Option<Instant>,
    /// What the last Events have said, and when.
    reported: Option<(Failures, Instant)>,
}

impl Writer {
    pub fn new() -> Self {
        Self {
            is_reachable: false,
            has_emptied_other: false,
            refusals: [Refusals::new(), Refusals::new()],
            failure_log: FailureLog::new("register"),
            failing_since: None,
            reported: None,
        }
    }

    /// Forgets what only a leader knows.
    pub fn stand_by(&mut self, install: &Install) {
        *self = Self { is_reachable: self.is_reachable, ..Self::new() };
        install.replica_state.registration_failing.store(false, Ordering::Relaxed);
    }

    pub fn failures(&self) -> Failures {
        let mut failures = Failures {
            whole: self.failure_log.cause(),
            is_lasting: self.failing_since.is_some_and(|since| since.elapsed() >= LASTING),
            ..Failures::default()
        };
        for (part, cause) in self.refusals.iter().flat_map(Refusals::causes) {
            let setting = match part {
                Part::Rule(rule) => {
                    failures.rules.insert(rule.clone(), cause.to_owned());
                    continue;
                }
                Part::Metadata(entry) => format!("the key {} in {}", entry.key, entry.field),
                Part::Narrowing(..) => "webhooks or matchConditions of Kyverno's ConfigMap".into(),
            };
            failures.settings.insert(format!("the API server refuses {setting}: {cause}"));
        }
        failures
    }

    pub async fn write(
        &mut self,
        install: &Install,
        configurations: &mut [Configuration; 2],
        wanted: &Wanted<'_>,
    ) {
        let written = self.write_both(install, configurations, wanted).await;
        self.failing_since =
            written.is_err().then(|| self.failing_since.unwrap_or_else(Instant::now));
        self.failure_log.check(written);
        let [_, validating] = configurations;
        self.report_failures(install, validating, wanted.registered);
    }

    async fn write_both(
        &mut self,
        install: &Install,
        [mutating, validating]: &mut [Configuration; 2],
        wanted: &Wanted<'_>,
    ) -> Result<(), ApiError> {
        if !self.is_reachable {
            // Kyverno's ConfigMap is left out, since nothing here would find a mistake in it.
            let metadata = metadata::wanted(&install.options, Json::Null);
            let content = Content { webhooks: vec![json!(wanted.webhooks.probe())], metadata };
            validating.reconcile(install, content).await?;
            self.is_reachable = probe(install).await?;
            if !self.is_reachable {
                return self.failure_log.cause().map_or(Ok(()), |cause| Err(cause.into()));
            }
        }
        let mut emptied = Ok(());
        if !self.has_emptied_other {
            emptied = mutating.empty_other(install).await;
            self.has_emptied_other = emptied.is_ok();
        }
        let [of_mutating, of_validating] = &mut self.refusals;
        let validating = wanted.write(install, validating, of_validating).await;
        let mutating = wanted.write(install, mutating, of_mutating).await;
        emptied.and(validating).and(mutating)
    }

    /// Sets the metric, and sends an Event for the configuration and for each policy that is affected.
    fn report_failures(
        &mut self,
        install: &Install,
        configuration: &Configuration,
        registered: &Registered,
    ) {
        let failures = &registered.failures;
        let lasting = failures.lasting();
        let is_failing =
            lasting.is_some() || !failures.rules.is_empty() || !failures.settings.is_empty();
        install.replica_state.registration_failing.store(is_failing, Ordering::Relaxed);
        let is_reported = |(reported, at): &(Failures, Instant)| {
            reported == failures && at.elapsed() < REPEAT_AFTER
        };
        if !is_failing || self.reported.as_ref().is_some_and(is_reported) {
            return;
        }
        let earlier = self.reported.replace((failures.clone(), Instant::now()));
        let is_new = earlier.is_none_or(|(earlier, _)| earlier != *failures);
        let send = |regarding: Reference, message: String| {
            if is_new {
                tracing::warn!(object = %regarding, cause = message, "not registered");
            }
            let reason = Reason::RegistrationFailed;
            let source = events::REGISTRATION;
            let event = Event { regarding, related: None, reason, action: "None", source, message };
            install.events.send(event);
        };
        let whole = lasting.map(|cause| format!("usher cannot register: {cause}"));
        for message in whole.into_iter().chain(failures.settings.iter().cloned()) {
            send(configuration.reference(), message);
        }
        if install.is_shadow {
            return;
        }
        for stored in registered.loaded.stored.iter().flat_map(|(_, stored)| stored) {
            let id = &stored.policy.id;
            let cause =
                registered.refusal_of(id).or_else(|| lasting.and(registered.failure_of(id)));
            if let Some(cause) = cause {
                send(id.profile.reference.clone(), cause);
            }
        }
    }
}

impl Wanted<'_> {
    async fn write(
        &self,
        install: &Install,
        configuration: &mut Configuration,
        refusals: &mut Refusals<Part>,
    ) -> Result<(), ApiError> {
        let phase = configuration.phase;
        let parts = self.parts(install, configuration.phase);
        let all = BTreeSet::from_iter(&parts);
        refusals.retain(|part| all.contains(part));
        let without = |refusals: &Refusals<Part>| {
            self.content(install, phase, parts.iter().filter(|part| !refusals.contains(part)))
        };
        let written = configuration.reconcile(install, without(refusals)).await;
        let needs_search = match &written {
            Ok(()) => refusals.are_due(),
            Err(error) => error.is_refusal(),
        };
        if !needs_search {
            return written;
        }
        let candidates = self.candidates(&parts, refusals);
        let dry_run =
            |some: Vec<Part>| configuration.dry_run(install, self.content(install, phase, &some));
        match refusals.search(candidates, dry_run).await {
            Ok(true) => configuration.reconcile(install, without(refusals)).await,
            // What is stored stays. Only the write itself tells whether that is a failure.
            Ok(false) | Err(_) => written,
        }
    }

    fn candidates(&self, parts: &[Part], refusals: &Refusals<Part>) -> Candidates<Part> {
        let mut candidates = Candidates {
            metadata: Vec::new(),
            stored_rules: Vec::new(),
            new_rules: Vec::new(),
            selectors: Vec::new(),
            are_together: |a, b| matches!((a, b), (Part::Rule(a), Part::Rule(b)) if a.class == b.class),
        };
        for part in parts {
            let list = match part {
                Part::Metadata(_) => &mut candidates.metadata,
                Part::Narrowing(..) => &mut candidates.selectors,
                Part::Rule(rule)
                    if self.registered.since(rule).is_some() && !refusals.contains(part) =>
                {
                    &mut candidates.stored_rules
                }
                Part::Rule(_) => &mut candidates.new_rules,
            };
            list.push(part.clone());
        }
        candidates
    }

    /// The rules of cluster-wide policies come before those of tenants.
    fn parts(&self, install: &Install, phase: Phase) -> Vec<Part> {
        let config = self.registered.loaded.kyverno_config.as_ref();
        let config = config.map_or(Json::Null, |config| config.get());
        let entries = metadata::wanted(&install.options, config).into_iter().map(Part::Metadata);
        let narrowings = self.webhooks.narrowings.iter().filter(|(class, _)| class.phase == phase);
        let narrowings = narrowings
            .filter_map(|(class, it)| Some(Part::Narrowing(*class, format!("{:?}", it.as_ref()?))));
        let mut rules = self.rules.clone();
        rules.retain(|rule| {
            rule.class.phase == phase && matches!(rule.target, RuleTarget::Write(_))
        });
        rules.sort_by_key(|rule| rule.class.namespaced);
        entries.chain(narrowings).chain(rules.into_iter().cloned().map(Part::Rule)).collect()
    }

    /// The configuration with only these of its parts.
    fn content<'p>(
        &self,
        install: &Install,
        phase: Phase,
        parts: impl IntoIterator<Item = &'p Part>,
    ) -> Content {
        let mut metadata = Vec::new();
        let mut rules = BTreeSet::new();
        let mut narrowings = BTreeMap::new();
        for part in parts {
            match part {
                Part::Metadata(entry) => metadata.push(entry.clone()),
                Part::Rule(rule) => _ = rules.insert(rule),
                Part::Narrowing(class, _) => {
                    let narrowing = self.webhooks.narrowings.get(class).cloned();
                    narrowings.insert(*class, narrowing.flatten());
                }
            }
        }
        let is_kept =
            |rule: &&Rule| !matches!(rule.target, RuleTarget::Write(_)) || rules.contains(rule);
        let of_policy_check = self.webhooks.of_policy_check.iter().filter(is_kept).cloned();
        let of_policy_check = &Vec::from_iter(of_policy_check);
        let builder = Webhooks { narrowings: &narrowings, of_policy_check, ..self.webhooks };
        let mut webhooks = builder.of_phase(phase, self.rules.iter().copied().filter(is_kept));
        if phase == Phase::Validate {
            webhooks.extend(builder.policies());
            let key = install.replica_state.preview_key.load_full();
            webhooks.extend(key.and_then(|key| builder.preview(&key)));
        }
        Content { webhooks: webhooks.iter().map(|webhook| json!(webhook)).collect(), metadata }
    }
}

/// Whether the API server has called usher. False if it does not know the probe's webhook yet.
async fn probe(install: &Install) -> Result<bool, String> {
    let name = &install.options.name;
    let mut lease = Lease::default();
    lease.metadata.name = Some(format!("{name}-probe"));
    lease.metadata.labels = Some([(PROBE_LABEL.to_owned(), name.clone())].into());
    match install.cluster.dry_run(&install.leases(), &json!(lease)).await {
        Ok(_) => Ok(false),
        Err(error) if error.message.contains(PROBE_ANSWER) => Ok(true),
        Err(error) => Err(format!("the API server does not reach usher yet: {error}")),
    }
}
