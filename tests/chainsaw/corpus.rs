//! A temporary copy of the tests, in which a denial is expected from usher's webhooks and to
//! contain Kyverno's words. Nothing else is changed.

use std::fs;
use std::path::Path;

use serde_json::{Map, Value};
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::cluster::{NAME, NAMESPACE};

const TEST_FILE: &str = "chainsaw-test.yaml";
const DENIED: &str = "\" denied the request:";

pub struct Corpus {
    dir: TempDir,
    /// The folder of each test, relative to the root, in order.
    tests: Vec<String>,
}

impl Corpus {
    pub fn copy(source: &Path) -> Self {
        let (dir, mut tests) = (TempDir::with_prefix("usher-chainsaw-").unwrap(), Vec::new());
        for entry in WalkDir::new(source).sort_by_file_name() {
            let entry = entry.unwrap();
            let relative = entry.path().strip_prefix(source).unwrap();
            let copy = dir.path().join(relative);
            if entry.path().is_dir() {
                fs::create_dir_all(copy).unwrap();
            } else if entry.file_name() == TEST_FILE {
                tests.push(relative.parent().unwrap().to_str().unwrap().to_owned());
                fs::write(copy, adapt(fs::read_to_string(entry.path()).unwrap())).unwrap();
            } else {
                fs::copy(entry.path(), copy).unwrap();
            }
        }
        Self { dir, tests }
    }

    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    /// The tests in or below the folders that `prefixes` lists; all if it lists none.
    pub fn select(&self, prefixes: &str) -> Result<Vec<&str>, String> {
        let prefixes: Vec<_> = prefixes.split_whitespace().collect();
        let is_below = |test: &str, prefix: &str| Path::new(test).starts_with(prefix);
        if let Some(unknown) =
            prefixes.iter().find(|prefix| !self.tests.iter().any(|test| is_below(test, prefix)))
        {
            return Err(format!("there is no test in {unknown}"));
        }
        let is_chosen = |test: &&str| {
            prefixes.is_empty() || prefixes.iter().any(|prefix| is_below(test, prefix))
        };
        Ok(self.tests.iter().map(String::as_str).filter(is_chosen).collect())
    }
}

fn adapt(text: String) -> String {
    if !text.contains(DENIED) {
        return text;
    }
    let mut test: Value = serde_saphyr::from_str(&text).unwrap();
    adapt_checks(&mut test);
    test.to_string()
}

fn adapt_checks(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(adapt_checks),
        Value::Object(fields) => {
            for (key, mut value) in std::mem::take(fields) {
                match value.as_str().and_then(|text| by_containment(&key, text)) {
                    Some(checks) => fields.extend(checks),
                    None => {
                        adapt_checks(&mut value);
                        fields.insert(key, value);
                    }
                }
            }
        }
        _ => {}
    }
}

/// The checks that stand in for `subject == denial`: one of usher's webhooks denied the request,
/// and its message holds the whole of Kyverno's.
fn by_containment(subject: &str, denial: &str) -> Option<Map<String, Value>> {
    let (webhook, message) = denial.split_once(DENIED).filter(|_| subject.starts_with('('))?;
    let (before, _) = webhook.rsplit_once('"')?;
    let sender = format!(".{NAME}.{NAMESPACE}.svc{DENIED}");
    let check = |part: &str| {
        let literal = Value::from(part).to_string().replace('`', "\\u0060");
        (format!("(contains({subject} || '', `{literal}`))"), Value::Bool(true))
    };
    Some([before, &sender, message.trim()].into_iter().map(check).collect())
}
