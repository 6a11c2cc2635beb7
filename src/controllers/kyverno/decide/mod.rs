//! Decisions that need no call to the API server.

pub mod checkpoint;
pub mod objects;
pub mod policies;
pub mod write_outcome;
