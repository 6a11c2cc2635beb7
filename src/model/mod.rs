//! The vocabulary that every other module shares: documents, requests, compiled policies and
//! outcomes. Nothing here knows a dialect, HTTP or a cluster.

pub mod access;
pub mod background;
pub mod budget;
pub mod compile_budget;
#[cfg(test)]
pub mod corpus;
pub mod dialect;
pub mod discovery;
pub mod json;
pub mod kinds;
pub mod library;
pub mod lookup;
pub mod manifest;
pub mod moment;
pub mod moves;
pub mod outcome;
pub mod permission;
pub mod policy;
pub mod profile;
pub mod program;
pub mod redact;
pub mod reference;
pub mod request;
pub mod share;
pub mod snapshot;
pub mod spec;
pub mod statistics;
pub mod table;
pub mod text;
pub mod trace;
pub mod versions;
pub mod vitals;
pub mod webhook_key;
