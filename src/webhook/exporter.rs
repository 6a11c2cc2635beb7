//! Turns the counters and the snapshot into the series of `/metrics`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use usher_core::outcome::Status;
use usher_core::policy::Policy;
use usher_core::program::Phase;
use usher_core::request::Operation;
use usher_core::spec::Severity;

use super::Webhook;
use super::decisions::CAUSES;
use super::metrics::{BUCKET_MICROS, Histogram, VERDICTS};
use super::preview::RESULTS;
use super::refusal::Refusal;
use super::shadow::WITHHELD;
use crate::replica_state::ReplicaState;

/// Only this many policies get series of their own: the first to have a result.
const MAX_POLICY_SERIES: usize = 1000;

type Labels = Vec<(&'static str, String)>;

/// The encoder writes label values as they are, so they are escaped here.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    let escape =
        |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.into_iter().map(|(name, value)| (name, escape(value))).collect()
}

fn load(counter: &AtomicU64) -> u64 {
    counter.load(Ordering::Relaxed)
}

/// Writes the metrics in Prometheus' text format.
pub struct Exporter {
    webhook: Arc<Webhook>,
    /// The policies that have series.
    exported: Mutex<BTreeSet<Labels>>,
}

impl Exporter {
    pub fn new(webhook: &Arc<Webhook>) -> Self {
        Self { webhook: Arc::clone(webhook), exported: Mutex::default() }
    }
}

impl fmt::Debug for Exporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Exporter")
    }
}

impl Collector for Exporter {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let metrics = &self.webhook.metrics;
        let mut page = Page(encoder);
        let snapshot = self.webhook.snapshot.load_full();
        let policies = snapshot.as_ref().map_or(&[][..], |snapshot| &snapshot.policies);

        page.counters("usher_admission_requests", "Reviews answered.", self.requests())?;
        let refusals = Refusal::CAUSES.into_iter().zip(&metrics.refusals);
        let refusals = refusals.map(|(cause, count)| (labels([("cause", cause)]), load(count)));
        page.counters("usher_refused_requests", "Calls that ended without a verdict.", refusals)?;
        let withheld = self.webhook.shadow.iter().flat_map(|it| WITHHELD.into_iter().zip(&it.0));
        let withheld = withheld.map(|(action, (n, _))| (labels([("action", action)]), load(n)));
        page.counters("usher_shadow_requests", "What a shadow would have done.", withheld)?;
        let durations = Phase::ALL.into_iter().zip(&metrics.durations);
        let durations =
            durations.map(|(phase, histogram)| (labels([("phase", phase.as_str())]), histogram));
        page.histograms(
            "usher_admission_duration_seconds",
            "Time from headers to answer.",
            durations,
        )?;
        page.histograms(
            "usher_permit_wait_seconds",
            "Time waited for a permit.",
            [(vec![], &metrics.permit_wait)],
        )?;
        page.gauge(
            "usher_requests_in_flight",
            "Calls in progress.",
            metrics.in_flight.load(Ordering::Relaxed),
        )?;
        page.gauge(
            "usher_requests_queued",
            "Calls that wait for a permit.",
            self.webhook.permits.queued(),
        )?;
        let lookups = &self.webhook.lookups;
        page.gauge("usher_requests_parked", "Calls that wait for a lookup.", lookups.parked())?;
        page.gauge("usher_lookup_caches", "Caches that answer lookups.", lookups.caches())?;
        let calls = [(vec![], lookups.calls())];
        page.counters("usher_lookup_calls", "Calls made for lookups, watches aside.", calls)?;
        let unlogged = [(vec![], load(&metrics.unlogged_denials))];
        page.counters("usher_unlogged_denials", "Denials past the log's rate limit.", unlogged)?;
        let logged = self.webhook.decisions.as_ref().map(|log| &log.counts);
        let written = logged.map(|counts| (vec![], load(&counts.written)));
        page.counters("usher_logged_decisions", "Lines in the decision log.", written)?;
        let dropped = logged.into_iter().flat_map(|counts| CAUSES.into_iter().zip(&counts.dropped));
        let dropped = dropped.map(|(cause, count)| (labels([("cause", cause)]), load(count)));
        page.counters("usher_dropped_decisions", "Lines missing from it.", dropped)?;
        let previews = RESULTS.into_iter().zip(&metrics.previews);
        let previews = previews.map(|(result, count)| (labels([("result", result)]), load(count)));
        page.counters("usher_previews", "Policies tried on existing objects.", previews)?;
        let stale = self.webhook.replica_state.stale_sources.load(Ordering::Relaxed);
        page.gauge("usher_stale_sources", "Policy files and watches that cannot be read.", stale)?;
        page.gauge(
            "usher_ready",
            "Whether /readyz succeeds.",
            self.webhook.why_unready().is_none().into(),
        )?;
        page.replica_state(&self.webhook.replica_state)?;

        let mut states = BTreeMap::new();
        for policy in policies {
            let sound = policy.diagnostics.iter().all(|found| found.severity == Severity::Warning);
            *states
                .entry((policy.id.dialect.name, if sound { "ready" } else { "broken" }))
                .or_insert(0) += 1;
        }
        let states = states.into_iter().map(|((dialect, state), count)| {
            (labels([("dialect", dialect), ("state", state)]), count)
        });
        page.gauges("usher_policies", "Policies loaded.", states)?;
        page.gauges(
            "usher_exception_expiry_timestamp_seconds",
            "When an exception stops counting.",
            expiries(policies),
        )?;
        let (results, left_out) = self.policy_results(policies);
        page.counters("usher_policy_results", "Results of rules, by policy.", results)?;
        page.gauge("usher_policies_without_series", "Policies past the limit on series.", left_out)
    }
}

impl Exporter {
    fn requests(&self) -> BTreeMap<Labels, u64> {
        let kinds = self.webhook.metrics.requests.load();
        let named = kinds.iter().map(|(kind, counters)| (&**kind, &**counters));
        let mut series = BTreeMap::new();
        for (kind, counters) in named.chain([("other", &self.webhook.metrics.other_requests)]) {
            for (phase, counters) in Phase::ALL.into_iter().zip(counters) {
                for (operation, counters) in Operation::ALL.into_iter().zip(counters) {
                    for (verdict, count) in VERDICTS.into_iter().zip(counters.iter().map(load)) {
                        let pairs = [
                            ("phase", phase.as_str()),
                            ("kind", kind),
                            ("operation", operation.as_str()),
                            ("verdict", verdict),
                        ];
                        series.extend((count > 0).then(|| (labels(pairs), count)));
                    }
                }
            }
        }
        series
    }

    /// The series, and the number of policies that have results and no series.
    fn policy_results(&self, policies: &[Arc<Policy>]) -> (BTreeMap<Labels, u64>, usize) {
        let active = policies.iter().map(|policy| &policy.id);
        let active = active.filter(|id| Status::ALL.iter().any(|status| id.counted(*status) > 0));
        let active: Vec<_> = active
            .map(|id| {
                (
                    labels([
                        ("dialect", id.dialect.name),
                        ("kind", &id.kind),
                        ("namespace", &id.namespace),
                        ("policy", &id.name),
                    ]),
                    id,
                )
            })
            .collect();
        let mut exported = self.exported.lock().unwrap_or_else(PoisonError::into_inner);
        *exported = active
            .iter()
            .map(|(name, _)| name)
            .filter(|name| exported.contains(*name))
            .cloned()
            .collect();
        let mut series = BTreeMap::new();
        let mut left_out = 0;
        for (name, id) in active {
            if exported.len() >= MAX_POLICY_SERIES && !exported.contains(&name) {
                left_out += 1;
                continue;
            }
            for status in Status::ALL.into_iter().filter(|status| id.counted(*status) > 0) {
                let name = [name.clone(), labels([("result", status.as_str())])].concat();
                *series.entry(name).or_insert(0) += id.counted(status);
            }
            exported.insert(name);
        }
        (series, left_out)
    }
}

/// Those that end first, and after them those that have ended.
fn expiries(policies: &[Arc<Policy>]) -> BTreeMap<Labels, usize> {
    let now = SystemTime::now();
    let mut all = Vec::from_iter(policies.iter().filter_map(|it| Some((it.expires?, it))));
    all.sort_by_key(|(end, _)| (*end <= now, *end));
    let series = all.into_iter().take(MAX_POLICY_SERIES).map(|(end, policy)| {
        let id = &policy.id;
        let seconds = end.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        let name = [("group", policy.kind.group), ("namespace", &id.namespace), ("name", &id.name)];
        (labels(name), seconds as usize)
    });
    series.collect()
}

struct Page<'e>(DescriptorEncoder<'e>);

impl Page<'_> {
    fn family<T>(
        &mut self,
        (name, help, kind): (&str, &str, MetricType),
        series: impl IntoIterator<Item = (Labels, T)>,
        write: impl Fn(&mut MetricEncoder<'_>, T) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        series.into_iter().try_for_each(|(labels, value)| {
            if labels.is_empty() {
                write(&mut family, value)
            } else {
                write(&mut family.encode_family(&labels)?, value)
            }
        })
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, u64)>,
    ) -> fmt::Result {
        self.family((name, help, MetricType::Counter), series, |metric, count| {
            metric.encode_counter::<NoLabelSet, _, u64>(&count, None)
        })
    }

    fn gauges(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, usize)>,
    ) -> fmt::Result {
        self.family((name, help, MetricType::Gauge), series, |metric, value| {
            metric.encode_gauge(&(value as i64))
        })
    }

    fn gauge(&mut self, name: &str, help: &str, value: usize) -> fmt::Result {
        self.gauges(name, help, [(vec![], value)])
    }

    fn replica_state(&mut self, replica_state: &ReplicaState) -> fmt::Result {
        let flag = |flag: &AtomicBool| usize::from(flag.load(Ordering::Relaxed));
        self.gauge("usher_leader", "Whether this replica writes.", flag(&replica_state.leader))?;
        let behind = flag(&replica_state.registration_behind);
        self.gauge(
            "usher_registration_behind",
            "Whether a policy lacks its webhook rules.",
            behind,
        )?;
        self.gauge(
            "usher_registration_failing",
            "Whether the registration or a part of it cannot be written.",
            flag(&replica_state.registration_failing),
        )?;
        let entries = replica_state.audit_only_entries.load(Ordering::Relaxed);
        self.gauge("usher_break_glass", "Entries that make policies audit-only.", entries)?;
        for (name, help, counter) in [
            (
                "usher_dropped_events",
                "Events that were not written.",
                &replica_state.dropped_events,
            ),
            (
                "usher_dropped_admissions",
                "Admissions not reported on.",
                &replica_state.dropped_admission_records,
            ),
            ("usher_scans", "Scans that have ended.", &replica_state.scans),
            (
                "usher_scanned_objects",
                "Objects that scans evaluated.",
                &replica_state.scanned_objects,
            ),
            ("usher_report_writes", "Reports written or deleted.", &replica_state.report_writes),
            ("usher_refused_reports", "Reports past the limits.", &replica_state.refused_reports),
        ] {
            self.counters(name, help, [(vec![], load(counter))])?;
        }
        for (name, help, gauge) in [
            ("usher_unscanned_resources", "Lists that failed.", &replica_state.unscanned_resources),
            ("usher_reports", "Reports and violations stored.", &replica_state.reports),
            ("usher_report_bytes", "Their size.", &replica_state.report_bytes),
        ] {
            self.gauge(name, help, gauge.load(Ordering::Relaxed))?;
        }
        let unrecorded = [(vec![], load(&replica_state.unrecorded_triggers))];
        self.counters(
            "usher_unrecorded_triggers",
            "Triggers that got no GenerateRequest.",
            unrecorded,
        )?;
        let writes = ReplicaState::VERBS.into_iter().zip(&replica_state.background_writes);
        let writes = writes.map(|(verb, count)| (vec![("verb", verb.into())], load(count)));
        self.counters("usher_background_writes", "Writes of rules to other objects.", writes)?;
        let states = ReplicaState::STATES.into_iter().zip(&replica_state.generate_requests);
        let states =
            states.map(|(state, n)| (vec![("state", state.into())], n.load(Ordering::Relaxed)));
        self.gauges("usher_generate_requests", "GenerateRequests, on the leader.", states)?;
        let causes = ReplicaState::CLEANUP_CAUSES.into_iter().zip(&replica_state.cleanup_objects);
        let objects = causes.flat_map(|(cause, counts)| {
            let results = ReplicaState::CLEANUP_RESULTS.into_iter().zip(counts);
            results
                .map(move |(result, n)| (labels([("cause", cause), ("result", result)]), load(n)))
        });
        self.counters("usher_cleanup_objects", "Objects that were to be deleted.", objects)?;
        let runs = ReplicaState::CLEANUP_RUNS.into_iter().zip(&replica_state.cleanup_runs);
        let runs = runs.map(|(result, count)| (labels([("result", result)]), load(count)));
        self.counters("usher_cleanup_runs", "Runs of policies that delete.", runs)?;
        let spared = [(vec![], load(&replica_state.spared_objects))];
        self.counters(
            "usher_spared_objects",
            "Generated objects whose policy lost its CRD.",
            spared,
        )?;
        let expiry = usize::try_from(replica_state.certificate_expiry.load(Ordering::Relaxed));
        self.gauges(
            "usher_certificate_expiry_timestamp_seconds",
            "When the serving certificate ends.",
            expiry.ok().filter(|expiry| *expiry > 0).map(|expiry| (vec![], expiry)),
        )
    }

    fn histograms<'h>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, &'h Histogram)>,
    ) -> fmt::Result {
        self.family((name, help, MetricType::Histogram), series, |metric, histogram| {
            let bounds =
                BUCKET_MICROS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]);
            let buckets: Vec<(f64, u64)> = bounds.zip(histogram.counts.iter().map(load)).collect();
            let count = buckets.iter().map(|(_, count)| count).sum();
            metric.encode_histogram::<NoLabelSet>(
                load(&histogram.nanos) as f64 / 1e9,
                count,
                &buckets,
                None,
            )
        })
    }
}
