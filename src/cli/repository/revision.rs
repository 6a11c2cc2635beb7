//! The files of a Git revision, in a temporary folder. The work tree and the index stay as they are.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use tempfile::TempDir;

use super::program;

/// One revision of the repository that a path lies in.
pub struct Revision {
    copy: TempDir,
    /// The top of the work tree.
    top: PathBuf,
}

fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.arg("-C").arg(folder);
    command
}

impl Revision {
    pub fn check_out(revision: &str, near: &Path) -> anyhow::Result<Self> {
        let real = near.canonicalize().unwrap_or(".".into());
        let folder = real.ancestors().find(|it| it.is_dir()).unwrap_or(&real);
        let cannot = || format!("cannot read the revision {revision}");
        let top = program::run(git(folder).args(["rev-parse", "--show-toplevel"]))
            .with_context(cannot)?;
        let top = PathBuf::from(top.trim_end());
        let tree = program::run(git(&top).args([
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{revision}^{{tree}}"),
        ]));
        // Before the first commit, HEAD has no files.
        let tree = tree.or_else(|error| {
            if revision == "HEAD" {
                program::run(git(&top).args(["hash-object", "-t", "tree", "--stdin"]))
            } else {
                Err(error)
            }
        });
        let tree = tree.with_context(cannot)?;
        let copy = tempfile::tempdir()?;
        // With its own remotes, the copy is known for the same repository.
        program::run(
            git(copy.path())
                .args(["init", "--quiet"])
                .env_remove("GIT_DIR")
                .env_remove("GIT_INDEX_FILE"),
        )?;
        let remotes = program::run(git(&top).args([
            "config",
            "--local",
            "--get-regexp",
            r"^remote\..*\.url$",
        ]))
        .unwrap_or_default();
        for (key, url) in remotes.lines().filter_map(|line| line.split_once(' ')) {
            program::run(git(copy.path()).args([
                "config",
                "--file",
                ".git/config",
                "--",
                key,
                url,
            ]))?;
        }
        let index = copy.path().join(".git/index-of-revision");
        program::run(git(&top).env("GIT_INDEX_FILE", &index).args(["read-tree", tree.trim_end()]))
            .with_context(cannot)?;
        let prefix = format!("--prefix={}/", copy.path().display());
        program::run(git(&top).env("GIT_INDEX_FILE", &index).args([
            "checkout-index",
            "--all",
            &prefix,
        ]))
        .with_context(cannot)?;
        Ok(Self { copy, top })
    }

    /// The same paths in the revision, less those that it lacks. One outside the repository stays.
    pub fn paths(&self, paths: &[PathBuf]) -> Vec<PathBuf> {
        let in_revision = |path: &PathBuf| {
            // The work tree may have lost it.
            let real = path.canonicalize().or_else(|_| std::path::absolute(path)).ok()?;
            Some(
                real.strip_prefix(&self.top)
                    .map_or(real.clone(), |within| self.copy.path().join(within)),
            )
        };
        paths.iter().filter_map(in_revision).filter(|it| it.exists()).collect()
    }
}
