//! A value that carries its own arena, so that it can be kept and shared between threads.

use self_cell::{MutBorrow, self_cell};

use super::{Arena, Json, Member};

self_cell!(
    struct Cell {
        owner: MutBorrow<Arena>,
        #[covariant]
        dependent: Json,
    }
);

/// An immutable value in one allocation.
pub struct OwnedJson(Cell);

impl OwnedJson {
    /// Copies all of `value` out of its arena.
    pub fn new(value: Json<'_>) -> Self {
        let arena = Arena::with_capacity(footprint(value));
        Self(Cell::new(MutBorrow::new(arena), |arena| value.copy_into(arena.borrow_mut())))
    }

    /// About the memory that it takes.
    pub fn bytes(&self) -> usize {
        footprint(self.get())
    }

    /// A view of the value, which copies nothing.
    #[inline]
    pub fn get(&self) -> Json<'_> {
        *self.0.borrow_dependent()
    }
}

impl std::fmt::Debug for OwnedJson {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}", self.get())
    }
}

/// An upper bound on the bytes that a copy takes, padding included.
fn footprint(value: Json<'_>) -> usize {
    const PADDING: usize = align_of::<Json<'_>>();
    match value {
        Json::String(text) => text.len(),
        Json::Array(items) => {
            PADDING + size_of_val(items) + items.iter().map(|item| footprint(*item)).sum::<usize>()
        }
        Json::Object(members) => {
            let member = |(key, value): &Member<'_>| key.len() + footprint(*value);
            PADDING + size_of_val(members) + members.iter().map(member).sum::<usize>()
        }
        _ => 0,
    }
}
