//! The manual: its links lead somewhere, and its commands print what it shows.
//!
//! CONTRIBUTING.md says how a page marks the commands that are run.

mod cluster;
mod commands;
mod links;
mod metrics;
mod page;
mod performance_figure;
mod shell;
