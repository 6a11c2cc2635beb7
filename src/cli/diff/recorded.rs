//! Compares the requests of a decision log or an audit log.

use std::path::Path;

use anyhow::Context;
use usher_core::json::Arena;
use usher_core::text::qualified;
use usher_core::time_and_seed::TimeAndSeed;

use super::comparison::{Comparison, SideResult};
use super::lookups::{Failures, Recording};
use super::side::Side;
use super::workloads::{Workload, Workloads};
use crate::cli::replay::read::audit::Events;
use crate::cli::replay::read::{self, Entry, Fault, Log, Past, Record};
use crate::cli::replay::{Answers, BlindSpot, PolicyWords};
use crate::cli::simulation::Run;

/// Adds each request of the log at `path` to `workloads`.
pub fn add_log(
    workloads: &mut Workloads,
    sides: &[Side<'_>; 2],
    path: &Path,
) -> anyhow::Result<()> {
    let name = path.display().to_string();
    let mut log = Log::open(path).context(name.clone())?;
    let mut events = Events::new(Vec::new(), Vec::new());
    let words = sides.each_ref().map(|side| PolicyWords::new(&side.policies.sources));
    while let Some(chunk) = log.next_chunk().context(name.clone())? {
        for line in chunk.lines() {
            let arena = &Arena::new();
            let place = || format!("{name}:{}", line.number);
            let documents = match read::parse(arena, &line) {
                Err(Fault::Cut) => continue,
                parsed => parsed.with_context(place)?,
            };
            for document in documents {
                let record = match read::entry(arena, *document, &mut events).with_context(place)? {
                    Entry::Record(record) => record,
                    Entry::Lost(_) | Entry::Gap(_) => {
                        workloads.undecided += 1;
                        workloads.compared += 1;
                        continue;
                    }
                    Entry::Skipped(_) => continue,
                };
                if matches!(&record.past, Past::Call(call) if !call.is_lead) {
                    continue;
                }
                let request = &record.request;
                let resource = format!(
                    "{} {}",
                    request.kind.name,
                    qualified(request.namespace, request.object_name())
                );
                let comparison = compare(arena, sides, &words, &record)?;
                let operation = request.operation.as_str();
                workloads.count(Workload {
                    resource,
                    operation,
                    file: name.clone(),
                    line: line.number,
                    comparison,
                });
            }
        }
    }
    Ok(())
}

fn compare(
    arena: &Arena,
    sides: &[Side<'_>; 2],
    words: &[PolicyWords; 2],
    record: &Record<'_>,
) -> anyhow::Result<Comparison> {
    let blind_spot = match &record.past {
        Past::Call(call) => {
            BlindSpot::in_redacted(arena, &record.request).filter(|_| call.is_redacted)
        }
        Past::Write(write) => write.lacks_old.then_some(BlindSpot::OldObject),
    };
    let failures = Failures::default();
    let run = Run::at(TimeAndSeed { now: record.time, seed: [0; 32] });
    let result = |side: &Side<'_>, words: &PolicyWords| {
        let answers = Answers::new(arena, &side.simulation.snapshot.local_objects, record.lookups);
        let lookup = Recording { lookup: &answers, failures: &failures };
        let admission = match side.simulation.run(arena, record.request, run, &lookup) {
            Err(_) if failures.has_outside.get() => return Ok(SideResult::default()),
            admission => admission?,
        };
        let outcomes = || admission.evaluations().into_iter().flat_map(|it| it.outcomes.iter());
        let mut evaluated = side
            .changed_programs()
            .filter(|it| outcomes().any(|outcome| outcome.policy.key() == it.policy.key()));
        if blind_spot.is_some_and(|spot| evaluated.any(|it| words.may_read(it, spot))) {
            failures.has_outside.set(true);
        }
        SideResult::of(arena, &admission)
    };
    let old = result(&sides[0], &words[0])?;
    let new = result(&sides[1], &words[1])?;
    Ok(Comparison::new(old, new, failures))
}
