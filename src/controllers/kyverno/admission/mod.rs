//! Stores the triggers that this replica admits.

pub mod limits;
pub mod recorder;
