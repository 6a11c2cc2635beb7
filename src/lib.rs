//! usher is a Kubernetes admission controller that runs the policies a cluster already has.
//!
//! The command line, the routes and the metrics are its interface. The library exposes the entry
//! point alone; docs/architecture.md describes the modules.

mod cli;
mod cluster;
mod controllers;
mod dialect;
mod engine;
mod expr;
mod model;
mod runtime;
mod store;
mod webhook;

/// Runs `usher` with the arguments of this process.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
