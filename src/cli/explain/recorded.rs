//! Finds a request in a review or a log, and admits it again as it was.

use std::cell::RefCell;
use std::path::Path;

use anyhow::Context;
use usher_core::budget::Halt;
use usher_core::json::{Arena, Json};
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::program::Phase;
use usher_core::request::Request;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::input::Input;

use crate::cli::replay::Answers;
use crate::cli::replay::read::audit::Events;
use crate::cli::replay::read::{self, Entry, Line, Log, Past, Record};
use crate::cli::simulation::{Admission, Run, SimulatedLookup, Simulation};

/// With the line on which it starts.
pub struct Recorded<'a>(pub usize, Source<'a>);

enum Source<'a> {
    Review(&'a Request<'a>),
    Logged(Box<Record<'a>>),
}

/// The requests that start on `wanted`, of which an `EventList` may have several. Without a number,
/// the file must have only one such line.
pub fn find<'a>(
    arena: &'a Arena,
    path: &Path,
    wanted: Option<usize>,
) -> anyhow::Result<Vec<Recorded<'a>>> {
    let mut log = Log::open(path).with_context(|| path.display().to_string())?;
    let file = log.name.clone();
    let mut events = Events::default();
    let mut found = Vec::new();
    while let Some(chunk) = log.next_chunk().with_context(|| file.to_string())? {
        for line in chunk.lines() {
            let number = line.number;
            anyhow::ensure!(
                found.is_empty(),
                "{file} has several requests; choose one with --line"
            );
            match wanted {
                Some(wanted) if number < wanted => remember(&line, &mut events),
                Some(wanted) if number > wanted => return Err(nothing_on(&file, wanted)),
                _ => {
                    let bytes = line.bytes.map(|bytes| &*arena.alloc_slice_copy(bytes));
                    let documents = match read::parse(arena, &Line { bytes, ..line }) {
                        Err(_) if wanted.is_none() && path.is_file() && !is_gzip(path) => {
                            return read_as_manifest(arena, path);
                        }
                        parsed => parsed.with_context(|| format!("{file}:{number}"))?,
                    };
                    found = requests(arena, documents, number, &mut events)
                        .with_context(|| format!("{file}:{number}"))?;
                    if wanted.is_some() {
                        return Ok(found);
                    }
                }
            }
        }
    }
    anyhow::ensure!(!found.is_empty(), nothing_on(&file, wanted.unwrap_or(1)));
    Ok(found)
}

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "gz")
}

fn nothing_on(file: &str, line: usize) -> anyhow::Error {
    anyhow::anyhow!("{file}:{line}: no request starts on this line")
}

/// An event has no old object, so the earlier ones must be read too.
fn remember(line: &Line<'_>, events: &mut Events) {
    if line.bytes.is_some_and(|bytes| memchr::memmem::find(bytes, b"\"auditID\"").is_some()) {
        let arena = Arena::new();
        let documents = read::parse(&arena, line).unwrap_or_default().iter();
        documents.for_each(|document| _ = read::entry(&arena, *document, events));
    }
}

/// A review may be YAML, or JSON in any layout.
fn read_as_manifest<'a>(arena: &'a Arena, path: &Path) -> anyhow::Result<Vec<Recorded<'a>>> {
    let mut found = Vec::new();
    let file = path.display();
    for document in Input::named(path).read_any(arena)? {
        let line = document.place.as_ref().map_or(1, |place| place.line_of(""));
        let read = requests(arena, &[document.json], line, &mut Events::default());
        found.extend(read.with_context(|| format!("{file}:{line}"))?);
    }
    anyhow::ensure!(!found.is_empty(), nothing_on(&file.to_string(), 1));
    Ok(found)
}

fn requests<'a>(
    arena: &'a Arena,
    documents: &[Json<'a>],
    line: usize,
    events: &mut Events,
) -> anyhow::Result<Vec<Recorded<'a>>> {
    let mut found = Vec::new();
    let mut instead = "an empty list";
    for &document in documents {
        if document.at("kind").text() == "AdmissionReview" || document.get("request").is_some() {
            found.push(Recorded(
                line,
                Source::Review(arena.alloc(Request::read(document.at("request"))?)),
            ));
            continue;
        }
        anyhow::ensure!(
            document.get("version").is_some() || read::is_event(document),
            "expected an AdmissionReview, a decision of usher or an audit event; \
             a manifest goes to --resource"
        );
        match read::entry(arena, document, events)? {
            Entry::Record(record) => found.push(Recorded(line, Source::Logged(record))),
            Entry::Gap(_) => instead = "a gap in the log",
            Entry::Lost(lost) => instead = lost.reason,
            Entry::Skipped(reason) => instead = reason,
        }
    }
    anyhow::ensure!(!found.is_empty(), "this is {instead}, and no request to explain");
    Ok(found)
}

impl<'a> Recorded<'a> {
    /// Also gives what a reader should know of how it was run.
    pub fn admit(
        &'a self,
        arena: &'a Arena,
        cluster: &'a Simulation<'_>,
    ) -> anyhow::Result<(Admission<'a>, Vec<String>)> {
        let record = match &self.1 {
            Source::Review(request) => {
                let simulated = arena.alloc(cluster.lookup(arena));
                let admission =
                    cluster.run(arena, **request, Run::at(TimeAndSeed::now()), simulated)?;
                return Ok((admission, Vec::new()));
            }
            Source::Logged(record) => record,
        };
        let request = record.request;
        let mut notes = Vec::new();
        let first = match &record.past {
            Past::Call(call) => {
                notes.extend(call.is_redacted.then(|| "parts of the line are redacted".to_owned()));
                let mut deniers = Vec::from_iter(call.denials().map(|it| it.to_string()));
                deniers.dedup();
                notes.extend(deniers.iter().map(|policy| format!("then, {policy} denied it")));
                call.phase
            }
            Past::Write(write) => {
                notes.extend(write.lacks_old.then(|| "the log has no old object".to_owned()));
                notes.extend(write.denial.iter().map(|(who, _)| format!("then, {who} denied it")));
                Phase::Mutate
            }
        };
        if first != Phase::Mutate {
            notes.push("the object has had its mutations, which do not run again".to_owned());
        }
        let lookup = &*arena.alloc(RecordedLookup {
            answers: Answers::new(arena, &cluster.snapshot.local_objects, record.lookups)
                .with_redacted(),
            simulated: cluster.lookup(arena),
            missing: RefCell::default(),
        });
        let time_and_seed = TimeAndSeed { now: record.time, ..TimeAndSeed::now() };
        let admission =
            cluster.run(arena, request, Run { first, ..Run::at(time_and_seed) }, lookup);
        let guessed = |what| format!("answered as for a manifest, since the log lacks it: {what}");
        notes.extend(lookup.missing.take().into_iter().map(guessed));
        Ok((admission?, notes))
    }
}

/// Answers as a replay does. Where that would be undecided, it answers as for a manifest.
struct RecordedLookup<'a> {
    answers: Answers<'a>,
    simulated: SimulatedLookup<'a>,
    missing: RefCell<Vec<String>>,
}

impl Lookup for RecordedLookup<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        self.answers.get(query).or_else(|_| {
            let mut missing = self.missing.borrow_mut();
            let what = query.to_string();
            if !missing.contains(&what) {
                missing.push(what);
            }
            self.simulated.get(query)
        })
    }
}
