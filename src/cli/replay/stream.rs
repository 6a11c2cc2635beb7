//! Replays logs on all cores, with one chunk in memory for each thread.
//!
//! A thread takes the next chunk, parses it and judges it on its own. What depends on order, the
//! objects of an audit log and the tally, is handed from each chunk to the next, so the report does
//! not depend on the number of threads.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Mutex, PoisonError};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use usher_core::json::Arena;

use super::judge::Judge;
use super::read::audit::Events;
use super::read::{self, Chunk, Entry, Fault, Log};
use super::tally::{Item, Tally};
use crate::cli::grading::Grading;
use crate::runtime::STACK_BYTES;

const PROGRESS: &str = "{spinner} {human_pos} records, {elapsed}";

/// A value that each chunk has in its turn.
struct InOrder<T>(Receiver<T>);

struct Turn<T> {
    from: Receiver<T>,
    to: SyncSender<T>,
}

impl<T> InOrder<T> {
    fn new(value: T) -> Self {
        let (to, from) = sync_channel(1);
        // There is room, and a receiver.
        let _ = to.send(value);
        Self(from)
    }

    fn next(&mut self) -> Turn<T> {
        let (to, next) = sync_channel(1);
        Turn { from: std::mem::replace(&mut self.0, next), to }
    }
}

impl<T> Turn<T> {
    /// Nothing if an earlier chunk has given up, which so ends all later ones.
    fn take<R>(self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let mut value = self.from.recv().ok()?;
        let result = work(&mut value);
        self.to.send(value).ok().map(|()| result)
    }
}

struct Source<'p> {
    paths: std::slice::Iter<'p, PathBuf>,
    log: Option<Log>,
    events: InOrder<Events>,
    tally: InOrder<Box<Tally>>,
}

struct Job {
    chunk: Chunk,
    events: Turn<Events>,
    tally: Turn<Box<Tally>>,
}

struct Done {
    records: usize,
    /// Whether the tally keeps further rows.
    has_room: bool,
}

impl Source<'_> {
    fn next(&mut self) -> anyhow::Result<Option<Job>> {
        let found = self.next_chunk().inspect_err(|_| (self.paths, self.log) = Default::default());
        Ok(found?.map(|chunk| Job { chunk, events: self.events.next(), tally: self.tally.next() }))
    }

    fn next_chunk(&mut self) -> anyhow::Result<Option<Chunk>> {
        loop {
            if let Some(log) = &mut self.log
                && let Some(chunk) = log.next_chunk().with_context(|| log.name.to_string())?
            {
                return Ok(Some(chunk));
            }
            let Some(path) = self.paths.next() else { return Ok(None) };
            self.log = Some(Log::open(path).with_context(|| path.display().to_string())?);
        }
    }
}

/// With `grading`, the rows have explanations.
pub fn replay(
    paths: &[PathBuf],
    judge: &Judge,
    grading: Option<&Grading<'_>>,
    events: Events,
) -> anyhow::Result<Tally> {
    let has_room = AtomicBool::new(true);
    let events = InOrder::new(events);
    let tally = InOrder::new(Box::default());
    let source = Mutex::new(Source { paths: paths.iter(), log: None, events, tally });
    let progress = ProgressBar::no_length();
    progress.set_style(ProgressStyle::with_template(PROGRESS)?);
    let work = || -> anyhow::Result<()> {
        let mut arena = Arena::new();
        let next = || source.lock().unwrap_or_else(PoisonError::into_inner).next();
        while let Some(job) = next()? {
            let grading = grading.filter(|_| has_room.load(Ordering::Relaxed));
            let Some(done) = job.run(&arena, judge, grading)? else { break };
            has_room.fetch_and(done.has_room, Ordering::Relaxed);
            progress.inc(done.records as u64);
            arena.reset();
        }
        Ok(())
    };
    // The spare threads fill the time in which others wait for their turn.
    let threads = std::thread::available_parallelism().map_or(1, usize::from) * 3 / 2;
    let ended = std::thread::scope(|scope| {
        let spawn =
            |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        let workers = (0..threads).map(spawn).collect::<Result<Vec<_>, _>>()?;
        workers.into_iter().try_for_each(|it| it.join().ok().context("a thread has failed")?)
    });
    progress.finish_and_clear();
    ended?;
    Ok(*source.into_inner().unwrap_or_else(PoisonError::into_inner).tally.0.recv()?)
}

impl Job {
    /// Nothing if the replay has ended.
    fn run(
        self,
        arena: &Arena,
        judge: &Judge,
        grading: Option<&Grading<'_>>,
    ) -> anyhow::Result<Option<Done>> {
        let mut documents = Vec::new();
        for line in self.chunk.lines() {
            match read::parse(arena, &line) {
                Ok(parsed) => documents.extend(parsed.iter().map(|it| (line.number, Ok(*it)))),
                Err(fault) => documents.push((line.number, Err(fault))),
            }
        }
        let entries = self.events.take(|events| {
            let read = |(line, document): (_, Result<_, _>)| {
                (line, document.and_then(|it| read::entry(arena, it, events)))
            };
            Vec::from_iter(documents.into_iter().map(read))
        });
        let Some(entries) = entries else { return Ok(None) };
        let file = &self.chunk.file;
        let mut scratch = Arena::with_capacity(32 << 10);
        let mut items = Vec::with_capacity(entries.len());
        for (line, entry) in entries {
            let item = match entry {
                Ok(Entry::Record(record)) => {
                    Item::judged(&record, judge.judge(&scratch, &record, grading))
                }
                Ok(Entry::Lost(lost)) => Item::lost(&lost, judge.miss(&lost)),
                Ok(Entry::Gap(dropped)) => Item::Gap(dropped),
                Ok(Entry::Skipped(reason)) => Item::Skipped(reason),
                Err(fault @ Fault::Version(_)) => {
                    // Of several such lines, the first is named.
                    let is_first = self.tally.from.recv().is_ok();
                    anyhow::ensure!(!is_first, "{file}:{line}: {fault}");
                    return Ok(None);
                }
                Err(fault) => Item::Fault(fault),
            };
            items.push((line, item));
            scratch.reset();
        }
        let records = items.len();
        let add = |tally: &mut Box<Tally>| {
            items.into_iter().for_each(|(line, item)| tally.add(file, line, item));
            Done { records, has_room: tally.has_room() }
        };
        Ok(self.tally.take(add))
    }
}
