//! The one integration test binary. Each module uses usher the way its users do.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::indexing_slicing,
    reason = "a panic is how a test fails"
)]

mod aperture;
mod browser;
mod cli;
mod cluster;
mod conformance;
mod docs;
mod fleet;
mod gatekeeper;
mod hnc;
mod images;
mod kyverno;
mod kyverno_cli;
mod library;
mod regressions;
mod replay;
mod reviews;
mod scripts;
mod secrets;
mod server;
#[path = "../support/mod.rs"]
mod support;
