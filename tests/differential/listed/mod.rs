//! The differences that `docs/reference/compatibility.md` lists, each with the test by which it is recognised.
//!
//! There are three kinds of test. One reads the sign of the difference in a message. One erases the
//! part of the patched objects that the row covers, and the rest must be equal. One rewrites the
//! construct that the row covers, and the difference must then be gone.

mod actions;
mod cel;
mod kyverno;
mod mutation;
mod policy;

use serde_json::Value;

pub use self::kyverno::is_random;
use crate::comparison::{Difference, Verdict};
use crate::outcome::differing_paths;
use crate::suite::Suite;
use crate::support::repo_path;

/// A row of `docs/reference/compatibility.md`.
pub struct Listed {
    /// The text of its first cell.
    pub topic: &'static str,
    test: Test,
}

enum Test {
    /// Whether the row explains the whole difference.
    Explains(fn(&Difference) -> bool),
    /// Takes what the row covers out of a patched object.
    Erases(fn(&Difference, &mut Value)),
    /// Takes what the row covers out of the suite, if it is there.
    Rewrites(fn(&Difference, &mut Suite)),
}

const fn explains(topic: &'static str, test: fn(&Difference) -> bool) -> Listed {
    Listed { topic, test: Test::Explains(test) }
}

const fn erases(topic: &'static str, test: fn(&Difference, &mut Value)) -> Listed {
    Listed { topic, test: Test::Erases(test) }
}

const fn rewrites(topic: &'static str, test: fn(&Difference, &mut Suite)) -> Listed {
    Listed { topic, test: Test::Rewrites(test) }
}

fn rows() -> impl Iterator<Item = &'static Listed> {
    [mutation::ROWS, kyverno::ROWS, cel::ROWS, actions::ROWS].into_iter().flatten()
}

/// Fails if the page lacks a row that is recognised here.
pub fn check_rows() -> Result<(), String> {
    let page = std::fs::read_to_string(repo_path("docs/reference/compatibility.md")).unwrap();
    let missing = rows().filter(|row| !page.contains(&format!("\n| {} |", row.topic)));
    let missing = Vec::from_iter(missing.map(|row| row.topic));
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!("docs/reference/compatibility.md has no row for:\n{}", missing.join("\n")))
}

/// Finds the row that accounts for a difference. Where several do so together, it is the last.
pub fn classify(difference: Difference) -> Verdict {
    if let Some((own, other)) = difference.usher.object().zip(difference.upstream.object()) {
        let mut objects = [own.clone(), other.clone()];
        for row in rows() {
            let Test::Erases(erase) = row.test else { continue };
            objects.iter_mut().for_each(|object| erase(&difference, object));
            if differing_paths(&objects[0], &objects[1]).is_empty() {
                return Verdict::Listed(row);
            }
        }
    }
    if let Some(row) =
        rows().find(|it| matches!(it.test, Test::Explains(test) if test(&difference)))
    {
        return Verdict::Listed(row);
    }
    for row in rows() {
        let Test::Rewrites(rewrite) = row.test else { continue };
        let mut suite = difference.suite.clone();
        rewrite(&difference, &mut suite);
        let original = &difference.suite;
        if suite.documents != original.documents || suite.requests != original.requests {
            return Verdict::Suspected(row, Box::new(difference), Box::new(suite));
        }
    }
    match earlier_steps(&difference) {
        suites if suites.is_empty() => Verdict::Unlisted(Box::new(difference)),
        suites => Verdict::Derived(Box::new(difference), suites),
    }
}

/// The suite with its ignored errors made to show, and each of its first mutations alone. After a
/// listed difference in those, the two engines go on with different objects.
fn earlier_steps(difference: &Difference) -> Vec<Suite> {
    let changed = |key: &str, value: Value| {
        let mut suite = difference.suite.clone();
        suite.documents[0]["spec"][key] = value;
        suite
    };
    let mut suites = Vec::from_iter(
        difference.ignores_errors().then(|| changed("failurePolicy", "Fail".into())),
    );
    for key in ["rules", "mutations"] {
        let steps = policy::items(&difference.suite.policy()["spec"][key]);
        let mutations =
            steps.iter().filter(|step| key == "mutations" || step.get("mutate").is_some());
        let mutations = Vec::from_iter(mutations.cloned());
        let counts = (1..=mutations.len()).filter(|count| *count < steps.len());
        suites.extend(counts.map(|count| changed(key, mutations[..count].into())));
    }
    suites
}
