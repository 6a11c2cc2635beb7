//! Logs each denial once, at a rate that a flood of them cannot raise.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use usher_core::request::Request;
use usher_core::text::shorten;
use usher_engine::Denial;

use super::metrics::Metrics;

const PER_SECOND: u64 = 20;
pub const MAX_FIELD_BYTES: usize = 4096;

/// Logs denials, up to a rate.
pub struct DenialLog {
    started: Instant,
    /// The second of the last line times [`PER_SECOND`], plus the lines of that second.
    used: AtomicU64,
    /// Denials left out since the last line.
    suppressed: AtomicU64,
}

impl Default for DenialLog {
    fn default() -> Self {
        Self { started: Instant::now(), used: AtomicU64::new(0), suppressed: AtomicU64::new(0) }
    }
}

impl DenialLog {
    fn admits(&self, second: u64) -> bool {
        let first = second * PER_SECOND;
        let take = |used: u64| Some(used.max(first) + 1).filter(|used| *used <= first + PER_SECOND);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    /// If a line may be written now, the number of those that were left out before it.
    pub fn turn(&self, metrics: &Metrics) -> Option<u64> {
        if self.admits(self.started.elapsed().as_secs()) {
            return Some(self.suppressed.swap(0, Ordering::Relaxed));
        }
        self.suppressed.fetch_add(1, Ordering::Relaxed);
        metrics.unlogged_denials.fetch_add(1, Ordering::Relaxed);
        None
    }

    pub fn record(&self, request: &Request<'_>, denial: &Denial<'_>, metrics: &Metrics) {
        let Some(suppressed) = self.turn(metrics) else { return };
        // Each is a string field, which both log formats quote and escape.
        tracing::info!(
            user = &*shorten(request.username(), MAX_FIELD_BYTES),
            operation = request.operation.as_str(),
            object = &*shorten(&request.to_string(), MAX_FIELD_BYTES),
            code = denial.code,
            reason = denial.reason,
            denial = &*shorten(&denial.message, MAX_FIELD_BYTES),
            suppressed = Some(suppressed).filter(|count| *count > 0),
            "denied"
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_second_has_its_own_allowance() {
        let log = DenialLog::default();
        for second in [0, 1, 7] {
            assert_eq!((0..100).filter(|_| log.admits(second)).count(), 20);
        }
    }
}
