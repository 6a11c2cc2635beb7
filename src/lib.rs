//! usher is a Kubernetes admission controller that runs the policies a cluster already has.
//!
//! The command line, the routes and the metrics are its interface. The library exposes the entry
//! point alone; docs/development/architecture.md describes the modules.

// A build for fuzzing leaves out `main`, and with it all that only the server and the commands use.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

mod cli;
mod cluster;
mod controllers;
mod dialects;
mod fair;
#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;
mod providers;
mod registry;
mod replica_state;
mod runtime;
mod triggers;
mod webhook;
mod webhook_key;

use std::process::ExitCode;
use std::sync::Arc;

use usher_core::dialect::Dialect;

/// Runs `usher` with the arguments of this process. `usher serve` runs `other_dialects` beside those
/// that are built in.
#[cfg(not(fuzzing))]
pub fn main(other_dialects: Vec<Arc<dyn Dialect>>) -> ExitCode {
    cli::main(other_dialects)
}
