//! Turns the text of a log into records: a request, its time, its lookups and what became of it.
//! Nothing here knows a policy.

pub mod audit;
pub mod decision;
mod log;
mod objects;
mod patch;

use std::time::SystemTime;

pub use log::{Chunk, Line, Log};
use usher_core::json::{self, Arena, Cause, Json};
use usher_core::request::Request;

/// How far before a cut the parser may stop: at the start of `fals`, or at the `u` of `\u00e`.
const LONGEST_CUT_TOKEN: usize = 4;

/// One recorded request, with what was looked up and decided at the time.
pub struct Record<'a> {
    pub request: Request<'a>,
    pub time: SystemTime,
    /// As a decision log lists them. An audit log has none.
    pub lookups: &'a [Json<'a>],
    pub past: Past<'a>,
}

/// What became of a request.
pub enum Past<'a> {
    /// One call to usher, of which a write may make several.
    Call(decision::Call<'a>),
    /// A whole write, as the API server saw it.
    Write(audit::Write<'a>),
}

/// What one line of a log comes to.
pub enum Entry<'a> {
    Record(Box<Record<'a>>),
    /// The writer dropped so many decisions.
    Gap(u64),
    Lost(Box<audit::Lost<'a>>),
    /// An audit event that cannot be replayed, and why.
    Skipped(&'static str),
}

/// Why a line could not be read.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("{0}")]
    Unreadable(String),
    #[error("the last line is cut off")]
    Cut,
    #[error(
        "the log has format version {0}, and this usher reads up to {known}; upgrade it",
        known = decision::VERSION
    )]
    Version(i64),
}

impl Fault {
    fn of(cause: impl ToString) -> Self {
        Self::Unreadable(cause.to_string())
    }
}

/// The documents on a line: one, or the items of an EventList.
pub fn parse<'a>(arena: &'a Arena, line: &Line<'a>) -> Result<&'a [Json<'a>], Fault> {
    let bytes = line.bytes.ok_or_else(|| Fault::of(log::TOO_LONG))?;
    let text = match str::from_utf8(bytes) {
        Ok(text) => text,
        // The cut may fall inside a character.
        Err(error) if line.may_be_cut && error.error_len().is_none() => {
            bytes.utf8_chunks().next().map_or("", |chunk| chunk.valid())
        }
        Err(error) => return Err(Fault::of(error)),
    };
    let json = json::parse(arena, text).map_err(|error| match (error.cause, error.line) {
        // A cut fails no replay, so nothing that a cut cannot cause may pass for one.
        (Cause::End | Cause::Expected(_), _)
            if line.may_be_cut && error.column + LONGEST_CUT_TOKEN > text.len() =>
        {
            Fault::Cut
        }
        (cause, 1) => Fault::of(format!("invalid JSON: {cause} at column {}", error.column)),
        (cause, later) => {
            Fault::of(format!("invalid JSON: {cause} at line {}", line.number + later - 1))
        }
    })?;
    Ok(match json.at("kind").text() {
        "EventList" => json.at("items").items(),
        _ => arena.alloc_slice_copy(&[json]),
    })
}

pub fn is_event(document: Json<'_>) -> bool {
    document.get("review").is_none() && document.get("auditID").is_some()
}

/// `events` must be given the documents of a log in their order.
pub fn entry<'a>(
    arena: &'a Arena,
    document: Json<'a>,
    events: &mut audit::Events,
) -> Result<Entry<'a>, Fault> {
    if is_event(document) { events.read(arena, document) } else { decision::read(arena, document) }
}

fn time(document: Json<'_>, key: &str) -> Result<SystemTime, Fault> {
    let parsed = document.at(key).text().parse::<jiff::Timestamp>();
    parsed.map(SystemTime::from).map_err(|_| Fault::of(format!("{key} must be an RFC 3339 time")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_cut(bytes: &[u8]) -> bool {
        let line = Line { number: 1, bytes: Some(bytes), may_be_cut: true };
        matches!(parse(&Arena::new(), &line), Err(Fault::Cut))
    }

    #[test]
    fn every_start_of_a_record_is_a_cut_and_an_earlier_mistake_is_not() {
        let record =
            r#"{"a": [true,false,null,-1.5e+3,{}],"é😀":"\n\u00e9\ud83d\ude00"}"#.as_bytes();
        for length in 1..record.len() {
            assert!(is_cut(&record[..length]), "{length}");
        }
        for bad in [&b"{}\r{"[..], b"{\"a\":x,\"b\":", b"{\"\xff\":", b"{\"a\rb"] {
            assert!(!is_cut(bad), "{bad:?}");
        }
    }
}
