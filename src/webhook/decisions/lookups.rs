//! Records what one round of an evaluation has looked up, and what it was told.

use std::cell::{Ref, RefCell};

use foldhash::HashSet;
use usher_core::budget::Halt;
use usher_core::lookup::{AnswerContents, Destination, Found, Lookup, LookupQuery, Shared};
use usher_core::redact::is_credential;

/// A lookup that keeps each answer for the decision log.
pub struct Recording<'l> {
    source: &'l dyn Lookup,
    asked: RefCell<HashSet<String>>,
    recorded: RefCell<RecordedLookups<'l>>,
}

/// The lookups of one evaluation.
#[derive(Default)]
pub struct RecordedLookups<'l> {
    pub answers: Vec<Answered<'l>>,
    /// The credentials in the headers of calls, which a service may repeat.
    pub sent: Vec<String>,
}

/// One lookup, and its answer.
pub struct Answered<'l> {
    pub query: String,
    pub found: Found<'l>,
    pub holds: AnswerContents,
}

impl<'l> Recording<'l> {
    pub fn new(source: &'l dyn Lookup) -> Self {
        Self { source, asked: RefCell::default(), recorded: RefCell::default() }
    }

    pub fn so_far(&self) -> Ref<'_, RecordedLookups<'l>> {
        self.recorded.borrow()
    }
}

impl Lookup for Recording<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let found = self.source.get(query)?;
        let name = query.to_string();
        if self.asked.borrow().contains(&name) {
            return Ok(found);
        }
        self.asked.borrow_mut().insert(name.clone());
        let mut recorded = self.recorded.borrow_mut();
        recorded.answers.push(Answered { query: name, found, holds: query.holds() });
        if let LookupQuery::Call(call)
        | LookupQuery::Shared { source: Shared::Call { call, .. }, .. } = query
            && let Destination::Service { headers, .. } = call.destination
        {
            let credentials = headers.iter().filter(|(name, _)| is_credential(name));
            // Without a scheme such as `Bearer`.
            let values = credentials.filter_map(|(_, value)| value.split_whitespace().last());
            recorded.sent.extend(values.map(str::to_owned));
        }
        Ok(found)
    }
}
