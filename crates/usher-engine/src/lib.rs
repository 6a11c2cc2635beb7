//! Compiles and links documents into a [`snapshot::Snapshot`], evaluates a request against it, and
//! words the answer.
//!
//! It depends on no dialect. The binary hands it a [`store::Registry`] of them.

pub mod changed_fields;
mod evaluation;
pub mod input;
pub mod local_objects;
pub mod moves;
pub mod reflector;
pub mod snapshot;
pub mod store;
pub mod versions;

pub use evaluation::*;
