//! usher is a Kubernetes admission controller that runs the policies a cluster already has.
//!
//! The command line, the routes and the metrics are its interface. The library exposes the entry
//! point alone; docs/architecture.md describes the modules.

// A build for fuzzing leaves out `main`, and with it all that only the server and the commands use.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

mod cli;
mod cluster;
mod controllers;
mod dialect;
mod engine;
mod expr;
mod fair;
#[cfg(fuzzing)]
pub mod fuzz;
#[cfg(all(test, not(fuzzing)))]
mod fuzz;
mod model;
mod runtime;
mod store;
mod webhook;

/// Runs `usher` with the arguments of this process.
#[cfg(not(fuzzing))]
pub fn main() -> std::process::ExitCode {
    cli::main()
}
