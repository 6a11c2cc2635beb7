//! The `managedFields` of a request's objects, which are often half of its text and which hardly any
//! policy reads. The webhook may leave them unread.
//!
//! No evaluator may see what stands in their place. One that is about to take a value which could
//! hold it halts with [`Halt::Unread`], and the engine runs it again on the whole request. So the
//! doubtful case is the slow one, and never the wrong one.

use super::budget::{Halt, Lane};
use super::json::{Place, parse_skipped};
use super::program::Context;
use super::request::Request;

const OBJECTS: &[&str] = &["object", "oldObject"];
pub const PARENT: &str = "metadata";
pub const KEY: &str = "managedFields";
pub const IN_REVIEW: Place = &[&["request"], OBJECTS, &[PARENT], &[KEY]];

/// Whether the value below `keys` in an object is sure to hold nothing unread.
#[inline]
pub fn avoided_in_object<'k>(mut keys: impl Iterator<Item = &'k str>) -> bool {
    keys.next().is_some_and(|key| key != PARENT || keys.next().is_some_and(|key| key != KEY))
}

/// The same for keys in a request.
#[inline]
pub fn avoided_in_request<'k>(mut keys: impl Iterator<Item = &'k str>) -> bool {
    keys.next().is_some_and(|key| !OBJECTS.contains(&key) || avoided_in_object(keys))
}

impl Context<'_> {
    /// Halts if a part of the request is unread.
    #[inline]
    pub fn require_whole(&self) -> Result<(), Halt> {
        if self.request.has_unread { Err(Halt::Unread) } else { Ok(()) }
    }

    /// Runs `attempt`, and if it needs what is unread, reads that and runs it again.
    #[inline]
    pub fn reading_on_demand<T>(
        &mut self,
        mut attempt: impl FnMut(&Self) -> Result<T, Halt>,
    ) -> Result<T, Halt> {
        let draws = self.draws.get();
        loop {
            match attempt(self) {
                Err(Halt::Unread) if self.request.has_unread => self.read_the_rest()?,
                ended => return ended,
            }
            self.draws.set(draws);
            self.budget.start_policy();
        }
    }

    #[cold]
    fn read_the_rest(&mut self) -> Result<(), Halt> {
        let whole = parse_skipped(self.arena, self.request.json, IN_REVIEW, 1);
        // That lane parses all of the text, and so can say where it is wrong.
        let request = whole.and_then(|json| Request::read(json).ok());
        self.request = self.arena.alloc(request.ok_or(Halt::Move(Lane::Blocking))?);
        self.object = self.request.object;
        Ok(())
    }
}
