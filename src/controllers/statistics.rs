//! Keeps what a policy's status says besides its conditions: its summary, and its statistics.
//!
//! Each replica adds its own counts to the stored ones, under the resource version that it read.
//! The sums thus cover all replicas, and outlast each of them.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde_json::{Map, Value, json};
use tokio::time::Instant;
use usher_core::discovery::Discovery;
use usher_core::json::Json;
use usher_core::policy_kind::Readiness;
use usher_core::statistics::{Counts, Statistics, Tally};
use usher_engine::store::StoredPolicy;
use usher_expr::duration;

use super::install::Install;
use super::rate_limiter::RateLimiter;
use super::{FailureLog, Latest, Loaded, latest};
use crate::cluster::{ApiError, Resource};
use crate::controllers::wakeup::Wakeup;

const PASS: Duration = Duration::from_millis(500);
const SUMMARIES_PER_PASS: usize = 10;
/// The least time between two writes of one policy's statistics by one replica.
const WRITE_INTERVAL: Duration = Duration::from_secs(15);
/// The same once the definition has turned out to drop them.
const LONG_WRITE_INTERVAL: Duration = Duration::from_secs(3600);
/// How many of the earlier runs an average stands for at most, so that it follows a change.
const MAX_WEIGHT: u64 = 1000;
/// The status field of each phase.
const AVERAGES: [&str; 3] = [
    "averageMutationRulesExecutionTime",
    "averageValidationRulesExecutionTime",
    "averageGenerationRulesExecutionTime",
];

/// Writes the summaries and the counts into the status of policies.
struct StatisticsWriter {
    install: Arc<Install>,
    discovery: Latest<Discovery>,
    /// By uid: the counts that are yet to be written, and when they may be.
    unwritten: HashMap<Box<str>, (Tally, Instant)>,
    /// By uid, the summary that was last written. A definition may add to it or drop from it.
    summaries: HashMap<Box<str>, Value>,
    warned: HashSet<(String, &'static str)>,
    limiter: RateLimiter,
    failure_log: FailureLog,
}

pub async fn run(install: Arc<Install>, loaded: Latest<Loaded>, discovery: Latest<Discovery>) {
    let mut writer = StatisticsWriter {
        install,
        discovery,
        unwritten: HashMap::default(),
        summaries: HashMap::default(),
        warned: HashSet::default(),
        limiter: RateLimiter::new(20, 1),
        failure_log: FailureLog::new("write the statistics of a policy"),
    };
    let is_leader = writer.install.is_leader.subscribe();
    let mut wakeup = Wakeup::new(PASS).on(&loaded).on(&writer.discovery).on(&is_leader);
    let mut are_summaries_due = false;
    loop {
        // Requests count in atomics, which wake nobody, so every pass collects them.
        let deadline = writer.install.may_write_status().then(Instant::now);
        are_summaries_due |= wakeup.wait(deadline).await;
        let Some(loaded) = latest(&loaded).filter(|_| writer.install.writes_status()) else {
            continue;
        };
        let kinds = loaded.stored.iter().filter(|(kind, _)| {
            kind.presentation.and_then(|it| it.readiness) != Some(Readiness::ByPod)
        });
        let all = Vec::from_iter(kinds.flat_map(|(_, stored)| stored).map(|it| &**it));
        let uids: HashSet<_> = all.iter().map(|stored| &*stored.uid).collect();
        writer.unwritten.retain(|uid, _| uids.contains(&**uid));
        writer.summaries.retain(|uid, _| uids.contains(&**uid));
        if are_summaries_due && writer.install.leads() {
            are_summaries_due = writer.write_summaries(&all).await;
        }
        writer.count(&all).await;
    }
}

fn status(stored: &StoredPolicy) -> Json<'_> {
    stored.status.as_ref().map_or(Json::Null, |status| status.get())
}

/// Until a policy has its condition, a write would only make that one wait for the other replicas.
fn has_condition(stored: &StoredPolicy) -> bool {
    let lists = [&["conditions"][..], &["conditionStatus", "conditions"]];
    let mut conditions = lists.iter().flat_map(|keys| status(stored).at_path(keys).items());
    conditions.any(|it| it.at("observedGeneration") == Json::Int(stored.generation))
}

impl StatisticsWriter {
    /// Returns whether it has tried to write any, so that others may be left.
    async fn write_summaries(&mut self, all: &[&StoredPolicy]) -> bool {
        let mut left = SUMMARIES_PER_PASS;
        for stored in all {
            let Some(summary) = &stored.summary else {
                self.summaries.remove(&stored.uid);
                continue;
            };
            if left > 0
                && self.may_write(stored)
                && self.summaries.get(&stored.uid) != Some(summary)
            {
                left -= 1;
                let result = self.write(stored, summary.clone()).await;
                if !matches!(result, Err(None | Some(409 | 429..))) {
                    self.summaries.insert(stored.uid.clone(), summary.clone());
                }
            }
        }
        left < SUMMARIES_PER_PASS
    }

    /// One policy in each pass, that which has waited longest.
    async fn count(&mut self, all: &[&StoredPolicy]) {
        let now = Instant::now();
        let mut first = None;
        for stored in all {
            let (tally, due) =
                self.unwritten.entry(stored.uid.clone()).or_insert((Tally::default(), now));
            stored.policy.id.profile.statistics.move_into(tally);
            if tally.has_results() && *due <= now && has_condition(stored) {
                first = first.filter(|(earliest, _)| *earliest <= *due).or(Some((*due, *stored)));
            }
        }
        let Some((_, stored)) = first else { return };
        let Some((tally, _)) = self.unwritten.remove(&stored.uid) else { return };
        let sums = added(status(stored), &tally, &stored.policy.id.profile.statistics);
        let (left, pause) = match self.write(stored, sums).await {
            Ok(true) => (Tally::default(), WRITE_INTERVAL),
            Ok(false) => (Tally::default(), LONG_WRITE_INTERVAL),
            Err(Some(409)) => (tally, PASS),
            // It may have been stored, and too low a count is better than too high a one.
            Err(None | Some(500..)) => (Tally::default(), WRITE_INTERVAL),
            Err(Some(_)) => (tally, WRITE_INTERVAL),
        };
        self.unwritten.insert(stored.uid.clone(), (left, Instant::now() + pause));
    }

    fn may_write(&mut self, stored: &StoredPolicy) -> bool {
        let discovery = latest(&self.discovery);
        let resource = resource(stored);
        let lacks_status = discovery.iter().flat_map(|it| &it.resources).any(|it| {
            (&it.plural, &it.group, &it.version)
                == (&resource.plural, &resource.group, &resource.version)
                && it.subresources.iter().all(|(name, _)| name != "status")
        });
        if lacks_status {
            self.warn_once(stored, "the installed definition has no status, so none is written");
        }
        !lacks_status && has_condition(stored)
    }

    fn warn_once(&mut self, stored: &StoredPolicy, message: &'static str) {
        let kind = stored.policy.id.kind.to_string();
        if self.warned.insert((kind.clone(), message)) {
            tracing::warn!(kind, "{message}");
        }
    }

    /// Whether all the fields were kept, or the status of the failure.
    async fn write(&mut self, stored: &StoredPolicy, fields: Value) -> Result<bool, Option<u16>> {
        let name = &stored.policy.id.name;
        let version = stored.resource_version.to_string();
        let object =
            json!({"metadata": {"name": name, "resourceVersion": version}, "status": fields});
        self.limiter.wait().await;
        let result = self.install.cluster.set_status(&resource(stored), &object).await;
        let code = result.as_ref().err().and_then(|error| error.code);
        if result.as_ref().is_err_and(ApiError::is_outdated) {
            return Err(code);
        }
        let written = self.failure_log.check(result).ok_or(code)?;
        let mut keys = fields.as_object().into_iter().flat_map(Map::keys);
        let is_kept = keys.all(|key| written.get("status").is_some_and(|it| it.get(key).is_some()));
        if !is_kept {
            self.warn_once(
                stored,
                "the installed definition drops fields of the status, such as statistics",
            );
        }
        Ok(is_kept)
    }
}

fn resource(stored: &StoredPolicy) -> Resource {
    Resource::of_kind(&stored.api_version, &stored.policy.id.kind, &stored.policy.id.namespace)
}

fn number(json: Json<'_>) -> u64 {
    if let Json::Int(number) = json { u64::try_from(number).unwrap_or_default() } else { 0 }
}

/// The average of `runs` that were sampled in `times`, and of `earlier` runs that had `stored`.
fn average(stored: Json<'_>, earlier: u64, times: &Counts, runs: u64) -> Option<String> {
    let old =
        duration::parse(stored.text()).map(|nanos| (nanos as f64, earlier.min(MAX_WEIGHT) as f64));
    let new =
        times.nanos.checked_div(times.samples).map(|nanos| (nanos as f64, runs.max(1) as f64));
    let (sum, weight) = old
        .into_iter()
        .chain(new)
        .fold((0.0, 0.0), |(sum, all), (nanos, weight)| (sum + nanos * weight, all + weight));
    (weight > 0.0).then(|| duration::format((sum / weight) as i64))
}

/// The statistics of `status` with `tally` added, less the rules that the policy no longer has.
fn added(status: Json<'_>, tally: &Tally, statistics: &Statistics) -> Value {
    let runs = |counts: &Counts| counts.passes + counts.violations;
    let plus = |stored: Json<'_>, key, more: u64| {
        (key, json!(number(stored.at(key)).saturating_add(more).min(i64::MAX.unsigned_abs())))
    };
    let stored = status.at("ruleStatus").items().iter().map(|it| (it.at("ruleName").text(), *it));
    let mut rules: std::collections::BTreeMap<_, _> =
        tally.rules.keys().map(|name| (name.as_str(), Json::Null)).chain(stored).collect();
    rules.retain(|name, _| statistics.has_rule(name));
    let rule = |(name, stored): (&str, Json<'_>)| {
        let counts = tally.rules.get(name).copied().unwrap_or_default();
        let earlier = number(stored.at("appliedCount")) + number(stored.at("violationCount"));
        let time = average(stored.at("averageExecutionTime"), earlier, &counts, runs(&counts));
        let fields = [
            ("ruleName", json!(name)),
            plus(stored, "appliedCount", counts.passes),
            plus(stored, "violationCount", counts.violations),
            plus(stored, "mutationsCount", counts.mutations),
        ];
        Value::from_iter(
            fields.into_iter().chain(time.map(|it| ("averageExecutionTime", it.into()))),
        )
    };
    let earlier = number(status.at("rulesAppliedCount"));
    let applied = tally.rules.values().map(runs).sum();
    let averages = AVERAGES.into_iter().zip(&tally.phases).map(|(key, times)| {
        (key, json!(average(status.at(key), earlier, times, applied).unwrap_or_default()))
    });
    let fields = [
        plus(status, "rulesAppliedCount", applied),
        plus(status, "violationCount", tally.rules.values().map(|it| it.violations).sum()),
        plus(status, "resourcesBlockedCount", tally.blocked),
        ("ruleStatus", rules.into_iter().map(rule).collect()),
    ];
    fields.into_iter().chain(averages).collect()
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn counts_are_added_and_averages_are_weighted() {
        let arena = Arena::new();
        let statistics = Statistics::default();
        statistics.name_rules(vec!["a".to_owned()]);
        let stored = "{rulesAppliedCount: 3, violationCount: -1, averageValidationRulesExecutionTime: 10µs,
            ruleStatus: [{ruleName: gone}, {ruleName: a, appliedCount: 3, averageExecutionTime: 10µs}]}";
        let counts = Counts { violations: 1, samples: 2, nanos: 100_000, ..Counts::default() };
        let phases = [Counts::default(), counts, Counts::default()];
        let tally = Tally { rules: [("a".to_owned(), counts)].into(), phases, blocked: 1 };
        let rule = json!({"ruleName": "a", "appliedCount": 3, "violationCount": 1, "mutationsCount": 0,
            "averageExecutionTime": "20µs"});
        let expected = json!({
            "rulesAppliedCount": 4, "violationCount": 1, "resourcesBlockedCount": 1, "ruleStatus": [rule],
            "averageMutationRulesExecutionTime": "", "averageValidationRulesExecutionTime": "20µs",
            "averageGenerationRulesExecutionTime": "",
        });
        assert_eq!(added(yaml(&arena, stored), &tally, &statistics), expected);
    }
}
