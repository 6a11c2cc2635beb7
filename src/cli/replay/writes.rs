//! Joins the mutating call of a write to its validating calls, so that what both show counts once.
//!
//! Each call has a uid of its own, so a write is known by its user, its object's name and its time.

use std::hash::BuildHasher;
use std::time::{Duration, SystemTime};

use foldhash::quality::FixedState;
use usher_core::program::Phase;

use super::judge::{Change, Difference, Judgement};
use super::read::{Past, Record};
use super::recent::Recent;

/// The API server gives a whole request no longer than this.
const LONGEST_WRITE: Duration = Duration::from_secs(60);
const REMEMBERED: usize = 20_000;

/// The place of a call in its write.
pub struct Step {
    write: u64,
    time: SystemTime,
    phase: Phase,
    is_lead: bool,
}

struct Told {
    time: SystemTime,
    change: Option<Change>,
    settled: Vec<String>,
}

/// The differences of recent writes, so that the several calls of one write count once.
pub struct Writes(Recent<u64, Told>);

impl Step {
    /// Nothing for a record that is a whole write.
    pub fn of(record: &Record<'_>) -> Option<Self> {
        let (Past::Call(call), request) = (&record.past, &record.request) else { return None };
        // A name is generated between the phases.
        let prefix = request.subject().at_path(&["metadata", "generateName"]).as_str();
        let write = FixedState::default().hash_one([
            request.operation.as_str(),
            request.resource.group,
            request.resource.name,
            request.subresource,
            request.namespace,
            prefix.unwrap_or(request.object_name()),
            request.username(),
        ]);
        Some(Self { write, time: record.time, phase: call.phase, is_lead: call.is_lead })
    }
}

impl Default for Writes {
    fn default() -> Self {
        Self(Recent::new(REMEMBERED))
    }
}

impl Writes {
    /// What is left of a judgement that no earlier call of its write has told.
    pub fn untold(&mut self, step: &Step, judgement: Judgement) -> Option<Difference> {
        let Judgement { difference, mut settled } = judgement;
        let is_current =
            |told: &Told| step.time.duration_since(told.time).is_ok_and(|age| age <= LONGEST_WRITE);
        if step.phase == Phase::Mutate {
            let mut change = difference.as_ref().map(|it| it.change);
            if let Some(earlier) =
                self.0.remove(&step.write).filter(|it| !step.is_lead && is_current(it))
            {
                settled.extend(earlier.settled);
                settled.sort();
                settled.dedup();
                change = change.or(earlier.change);
            }
            if change.is_some() || !settled.is_empty() {
                self.0.insert(step.write, Told { time: step.time, change, settled }, |_| 1);
            }
            return difference;
        }
        let mut difference = difference?;
        let Some(told) = self.0.get(&step.write).filter(|it| is_current(it)) else {
            return Some(difference);
        };
        match difference.change {
            Change::NewlyDenied => {
                difference.causes.retain(|it| !told.settled.contains(&it.policy))
            }
            Change::PatchedDifferently if told.change.is_some() => return None,
            Change::Undecided if told.change == Some(Change::Undecided) => return None,
            _ => {}
        }
        (!difference.causes.is_empty()).then_some(difference)
    }
}
