//! The tests that are not run, as `left-out.yaml` lists them.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;

use crate::corpus::Corpus;
use crate::support::repo_path;
use crate::table::Verdict;

const FILE: &str = "tests/chainsaw/left-out.yaml";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Lists {
    skipped: Vec<Group>,
    differences: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    reason: String,
    tests: Vec<String>,
}

pub struct LeftOut(BTreeMap<String, Verdict>);

impl LeftOut {
    /// Each entry must name exactly one test, and only once.
    pub fn read(corpus: &Corpus) -> Result<Self, String> {
        let text = fs::read_to_string(repo_path(FILE)).unwrap();
        let lists: Lists =
            serde_saphyr::from_str(&text).map_err(|error| format!("{FILE}: {error}"))?;
        let skipped = lists.skipped.into_iter().map(|it| (it.tests, Verdict::Skipped(it.reason)));
        let differing =
            lists.differences.into_iter().map(|it| (it.tests, Verdict::Differs(it.reason)));
        let (known, mut verdicts) = (corpus.select("")?, BTreeMap::new());
        for (tests, verdict) in skipped.chain(differing) {
            for test in tests {
                if !known.contains(&test.as_str()) || verdicts.contains_key(&test) {
                    return Err(format!("{FILE}: {test} is no test, or is listed twice"));
                }
                verdicts.insert(test, verdict.clone());
            }
        }
        Ok(Self(verdicts))
    }

    pub fn verdict(&self, test: &str) -> Option<Verdict> {
        self.0.get(test).cloned()
    }
}
