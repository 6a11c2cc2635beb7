//! The vocabulary that every other crate of usher shares: documents, requests, compiled policies
//! and outcomes, and the traits [`dialect::Dialect`] and [`lookup::Lookup`]. Nothing here knows a
//! dialect, HTTP or a cluster.

pub mod access;
pub mod budget;
pub mod built_in_types;
pub mod compile_budget;
pub mod dialect;
pub mod discovery;
pub mod json;
pub mod kinds;
pub mod lookup;
pub mod manifest;
pub mod outcome;
pub mod permission;
pub mod policy;
pub mod policy_kind;
pub mod profile;
pub mod program;
pub mod redact;
pub mod reference;
pub mod request;
pub mod schema;
pub mod service;
pub mod spec;
pub mod statistics;
pub mod synced;
pub mod table;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
pub mod text;
pub mod time_and_seed;
pub mod trace;
