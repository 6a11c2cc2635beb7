//! Keeps what a policy has built out of the answer when no API server could take it. Writing the
//! answer copies each part several times.

use std::io;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::Outcome;

use super::answer::MAX_MESSAGE_BYTES;

const MAX_OBJECT_BYTES: usize = 16 << 20;

/// Leaves a little more than an answer shows, so that the answer still marks the cut.
pub fn cut_messages(outcomes: &mut [Outcome<'_>]) {
    for Outcome { message, .. } in outcomes {
        if message.len() > MAX_MESSAGE_BYTES {
            *message = message.split_at(message.floor_char_boundary(MAX_MESSAGE_BYTES + 16)).0;
        }
    }
}

/// Takes back the mutations from position `first` on if they leave too large an object.
pub fn drop_mutations(outcomes: &mut Vec<Outcome<'_>>, first: usize) -> Result<(), Halt> {
    if outcomes.iter().skip(first).rev().find_map(|outcome| outcome.mutated).is_none_or(fits) {
        return Ok(());
    }
    let own = outcomes.split_off(first);
    outcomes.extend(own.into_iter().filter(|outcome| outcome.mutated.is_none()));
    Err(Halt::Limit("16 MiB for a mutated object"))
}

fn fits(object: Json<'_>) -> bool {
    serde_json::to_writer(Room(MAX_OBJECT_BYTES), &object).is_ok()
}

/// Takes so many bytes, and keeps none.
struct Room(usize);

impl io::Write for Room {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 = self.0.checked_sub(bytes.len()).ok_or(io::ErrorKind::StorageFull)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
