//! Reconciles one GenerateRequest. Only this layer writes and deletes the objects of rules.

pub mod delete;
pub mod generate;
pub mod job;
pub mod mutate;
pub mod reconciler;
pub mod requests;
pub mod rule;
