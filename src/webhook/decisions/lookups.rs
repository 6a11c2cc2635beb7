//! Notes what one round of an evaluation has looked up, and what it was told.

use std::cell::{Ref, RefCell};

use foldhash::HashSet;

use crate::model::budget::Halt;
use crate::model::lookup::{Destination, Found, Holds, Lookup, Need, Shared};
use crate::model::redact::is_credential;

pub struct Recording<'l> {
    source: &'l dyn Lookup,
    asked: RefCell<HashSet<String>>,
    noted: RefCell<Noted<'l>>,
}

#[derive(Default)]
pub struct Noted<'l> {
    pub answers: Vec<Answered<'l>>,
    /// The credentials in the headers of calls, which a service may repeat.
    pub sent: Vec<String>,
}

pub struct Answered<'l> {
    pub need: String,
    pub found: Found<'l>,
    pub holds: Holds,
}

impl<'l> Recording<'l> {
    pub fn new(source: &'l dyn Lookup) -> Self {
        Self { source, asked: RefCell::default(), noted: RefCell::default() }
    }

    pub fn so_far(&self) -> Ref<'_, Noted<'l>> {
        self.noted.borrow()
    }
}

impl Lookup for Recording<'_> {
    fn get<'a>(&'a self, need: &Need<'_>) -> Result<Found<'a>, Halt> {
        let (found, name) = (self.source.get(need)?, need.to_string());
        if self.asked.borrow().contains(&name) {
            return Ok(found);
        }
        self.asked.borrow_mut().insert(name.clone());
        let mut noted = self.noted.borrow_mut();
        noted.answers.push(Answered { need: name, found, holds: need.holds() });
        if let Need::Call(call) | Need::Shared { source: Shared::Call { call, .. }, .. } = need
            && let Destination::Service { headers, .. } = call.destination
        {
            let credentials = headers.iter().filter(|(name, _)| is_credential(name));
            // Without a scheme such as `Bearer`.
            let values = credentials.filter_map(|(_, value)| value.split_whitespace().last());
            noted.sent.extend(values.map(str::to_owned));
        }
        Ok(found)
    }
}
