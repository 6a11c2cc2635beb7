//! Drives the real `usher` binary and a real control plane from outside, on loopback.
//!
//! The integration tests, the dev cluster, the Chainsaw runner and the benchmark include it by path.
//! Whatever goes wrong here is a panic that says what was expected.

#![allow(dead_code, reason = "each including target uses a different part")]

pub mod api;
pub mod browser;
pub mod client;
pub mod cluster;
pub mod control_plane;
pub mod endpoints;
pub mod fleet;
pub mod front;
pub mod greedy;
pub mod hnc;
pub mod images;
pub mod installation;
pub mod kubectl;
pub mod kyverno;
pub mod kyverno_server;
pub mod metrics;
pub mod pki;
pub mod process;
pub mod raw;
pub mod relay;
pub mod review;
pub mod service;
pub mod stand_in;
pub mod tool;
pub mod traffic;
pub mod usher;
pub mod wait;

use std::path::{Path, PathBuf};

/// The absolute path of a file in this repository.
pub fn repo_path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

/// Checks that a generated file of this repository holds `text`. With `UPDATE_DOCS` it is written first.
#[track_caller]
pub fn assert_generated(relative: &str, text: &str) {
    let path = repo_path(relative);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    let stored = std::fs::read_to_string(path).unwrap();
    assert!(stored == text, "{relative} is out of date; run UPDATE_DOCS=1 cargo test");
}
