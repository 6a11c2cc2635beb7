//! What the controller reads from the API server, and where it keeps its own state.

pub mod attachments;
pub mod checkpoints;
pub mod client;
pub mod evaluate;
pub mod record_store;
pub mod rule_removal;
pub mod subresource;
