//! The public corpus in `CORPUS`, read in place. Each test prints one row of the table that
//! `make conformance` shows, and fails if a case does.

mod admission_policy;
mod aperture;
mod definitions;
mod gatekeeper;
mod hnc;
mod scenarios;
mod sigstore;
mod suites;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use usher_core::testing::corpus;

/// Whether `make corpus` made the corpus, which then has only what is public.
fn is_fetched() -> bool {
    corpus::root().join("fetched").exists()
}

/// The entries of a folder, by name.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

fn read(path: &Path) -> String {
    std::fs::read_to_string(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The entries of `known-failures.yaml` for one folder of the corpus.
fn known_failures(folder: &str) -> Vec<serde_json::Value> {
    let listed = crate::cli::yaml(include_str!("known-failures.yaml"));
    let entries = listed.as_array().unwrap().iter();
    entries.filter(|entry| entry["suite"].as_str().unwrap().starts_with(folder)).cloned().collect()
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failures: Vec<String>,
    /// By reason.
    skipped: BTreeMap<String, usize>,
}

impl Tally {
    fn check(&mut self, passed: bool, failure: impl FnOnce() -> String) {
        if passed {
            self.passed += 1;
        } else {
            self.failures.push(failure());
        }
    }

    fn skip(&mut self, reason: &str) {
        *self.skipped.entry(reason.to_owned()).or_default() += 1;
    }

    /// `at_least` keeps passes from turning into skips unnoticed.
    fn finish(self, name: &str, at_least: usize) {
        let (passed, failed, skipped) =
            (self.passed, self.failures.len(), self.skipped.values().sum::<usize>());
        println!("\nconformance: {name} {passed} passed, {failed} failed, {skipped} skipped");
        for (reason, count) in &self.skipped {
            println!("conformance: skipped {count} of {name}: {reason}");
        }
        assert!(self.failures.is_empty(), "{}", self.failures.join("\n"));
        assert!(
            passed >= at_least,
            "only {passed} cases of {name} passed, where {at_least} did before"
        );
    }
}
