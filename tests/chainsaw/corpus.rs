//! A temporary, adapted copy of the tests.

use std::fs;
use std::path::Path;

use tempfile::TempDir;
use walkdir::WalkDir;

use crate::adapt::adapt;
use crate::images::Images;

const TEST_FILE: &str = "chainsaw-test.yaml";

pub struct Corpus {
    dir: TempDir,
    /// The folder of each test, relative to the root, in order.
    tests: Vec<String>,
}

impl Corpus {
    pub fn copy(source: &Path, images: &Images) -> Self {
        let (dir, mut tests) = (TempDir::with_prefix("usher-chainsaw-").unwrap(), Vec::new());
        for entry in WalkDir::new(source).sort_by_file_name() {
            let entry = entry.unwrap();
            let relative = entry.path().strip_prefix(source).unwrap();
            let copy = dir.path().join(relative);
            if entry.path().is_dir() {
                fs::create_dir_all(copy).unwrap();
            } else if entry.file_name() == TEST_FILE {
                let folder = relative.parent().unwrap().to_str().unwrap();
                tests.push(folder.to_owned());
                let text = images.adapt(&fs::read_to_string(entry.path()).unwrap());
                fs::write(copy, adapt(folder, &text)).unwrap();
            } else if relative.to_str().unwrap().contains("image")
                || fs::read_to_string(entry.path()).is_ok_and(|it| it.contains("verifyImages"))
            {
                fs::write(copy, images.adapt(&fs::read_to_string(entry.path()).unwrap())).unwrap();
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
