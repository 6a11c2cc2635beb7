//! `make corpus` against local Git repositories, and conformance without a corpus.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use tempfile::TempDir;
use walkdir::WalkDir;

use super::{fails_with, script, succeeds};

/// A mirror with the repository `acme/tests`, a folder of sources, and a place for the corpus.
struct Setup(TempDir);

impl Setup {
    fn new() -> Self {
        let setup = Self(TempDir::new().unwrap());
        fs::create_dir_all(setup.path("mirror/acme/tests")).unwrap();
        fs::create_dir(setup.path("sources")).unwrap();
        setup.git("init --quiet");
        setup
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn git(&self, line: &str) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.path("mirror/acme/tests")).env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.invalid"]);
        succeeds(git.args(line.split(' '))).trim().to_owned()
    }

    /// Commits files that each hold `text`, and gives the commit.
    fn commit(&self, files: &[&str], text: &str) -> String {
        for file in files {
            let path = self.path("mirror/acme/tests").join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        self.git("add --all");
        self.git("commit --quiet --message=files");
        self.git("rev-parse HEAD")
    }

    fn fetch(&self, sources: &str) -> Command {
        fs::write(self.path("sources/sources.txt"), format!("{sources}\n")).unwrap();
        let mut command = script("corpus.sh");
        command.args([self.path("sources"), self.path("corpus")]);
        command.env("CORPUS_MIRROR", format!("file://{}", self.path("mirror").display()));
        command.env("GIT_ALLOW_PROTOCOL", "file").env("GIT_CONFIG_GLOBAL", "/dev/null");
        command
    }

    /// A line `path=text` for each file of the corpus but the script's own.
    fn files(&self) -> Vec<String> {
        let root = self.path("corpus");
        let mut files = BTreeMap::new();
        for entry in WalkDir::new(&root).into_iter().map(Result::unwrap) {
            if !entry.file_type().is_dir() && entry.file_name() != "fetched" {
                let name = entry.path().strip_prefix(&root).unwrap().display().to_string();
                files.insert(name, fs::read_to_string(entry.path()).unwrap());
            }
        }
        files.iter().map(|(name, text)| format!("{name}={text}")).collect()
    }
}

#[test]
fn each_instruction_lays_out_the_pinned_commit() {
    let setup = Setup::new();
    setup.commit(&["crds/1.yaml", "docs/a/b/policy.yaml", "library/b/policy.yaml"], "a");
    std::os::unix::fs::symlink("../LICENSE", setup.path("mirror/acme/tests/crds/link.yaml"))
        .unwrap();
    let files = [
        "LICENSE",
        "crds/2.yaml",
        "docs/policy.yaml",
        "library/a/.test/case.yaml",
        "suite/kept/case.yaml",
        "suite/kept/run.sh",
        "suite/other/case.yaml",
    ];
    let pinned = setup.commit(&files, "b");
    setup.commit(&["LICENSE", "suite/later.yaml"], "later");
    fs::write(setup.path("sources/list.txt"), "library/a\n").unwrap();

    succeeds(&mut setup.fetch(&format!(
        "# A comment.

        fetch acme/tests {pinned}
        copy LICENSE one/LICENSE
        copy suite one
        remove one other
        remove-named one *.sh
        copy crds crds
        concatenate crds/*.yaml two/crds.yaml
        fetch acme/tests {pinned:.8}
        copy-listed list.txt three
        flatten docs/**/policy.yaml four"
    )));
    let expected = [
        "crds/1.yaml=a",
        "crds/2.yaml=b",
        "four/docs-a-b-policy.yaml=a",
        "four/docs-policy.yaml=b",
        "one/LICENSE=b",
        "one/kept/case.yaml=b",
        "three/library/a/.test/case.yaml=b",
        "two/crds.yaml=ab",
    ];
    assert_eq!(setup.files(), expected);
}

#[test]
fn only_a_changed_pin_is_fetched_again() {
    let setup = Setup::new();
    let first = format!("fetch acme/tests {}\ncopy a a", setup.commit(&["a"], "1"));
    let second = format!("fetch acme/tests {}\ncopy b b", setup.commit(&["b"], "2"));
    succeeds(&mut setup.fetch(&first));
    succeeds(&mut setup.fetch(&second));
    assert_eq!(setup.files(), ["b=2"]);

    fs::remove_dir_all(setup.path("mirror")).unwrap();
    assert!(succeeds(&mut setup.fetch(&second)).contains("up to date"));
}

#[test]
fn a_failure_keeps_the_last_corpus() {
    let setup = Setup::new();
    let fetch = format!("fetch acme/tests {}", setup.commit(&["a"], "1"));
    succeeds(&mut setup.fetch(&format!("{fetch}\ncopy a a")));
    for (line, message) in [
        ("fetch acme/missing 0123abcd", "acme/missing"),
        ("fetch acme/tests 0123abcd", "acme/tests has no commit 0123abcd"),
        ("copy b b", "nothing matches b"),
        ("flatten *.yaml b", "nothing matches *.yaml"),
        ("concatenate *.yaml b", "nothing matches *.yaml"),
        ("remove . b", "cannot remove ./b"),
        ("move a b", "move is no instruction"),
    ] {
        fails_with(&mut setup.fetch(&format!("{fetch}\n{line}")), message);
        assert_eq!(setup.files(), ["a=1"], "{line}");
    }
}

#[test]
fn a_folder_of_other_files_is_not_replaced() {
    let setup = Setup::new();
    fs::create_dir(setup.path("corpus")).unwrap();
    fs::write(setup.path("corpus/mine"), "1").unwrap();
    fails_with(&mut setup.fetch(""), "was not made by this script");
    assert_eq!(setup.files(), ["mine=1"]);
}

#[test]
fn a_missing_corpus_is_a_failure_only_under_ci() {
    let empty = TempDir::new().unwrap();
    let mut cases = Command::new(env::current_exe().unwrap());
    cases.args(["--nocapture", "conformance::suites::", "conformance::admission_policy::"]);
    for mut command in [cases, script("conformance-cluster.sh")] {
        command.env("CORPUS", empty.path());
        assert!(succeeds(command.env_remove("CI")).contains("skip"));
        fails_with(command.env("CI", "true"), "make corpus");
    }
}

#[test]
fn a_fetched_corpus_may_lack_only_the_recorded_reviews() {
    let setup = Setup::new();
    succeeds(&mut setup.fetch(""));
    let cases = |filter: &str| {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--nocapture", filter]).env("CORPUS", setup.path("corpus")).env("CI", "true");
        command
    };
    let output = succeeds(&mut cases("conformance::admission_policy::"));
    assert!(output.contains("skipped 494 of admission-policy: the recorded reviews"), "{output}");
    fails_with(&mut cases("conformance::suites::"), "kyverno-library is missing");
}
