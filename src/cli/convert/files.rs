//! The folder that `--output` names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;

use super::{real_path, yaml};

/// The content of each file to write, by the real path of the file that it stands for.
#[derive(Default)]
pub struct Files(BTreeMap<PathBuf, Vec<u8>>);

impl Files {
    pub fn add_documents<'v>(
        &mut self,
        original: &Path,
        documents: impl Iterator<Item = &'v Value>,
    ) -> anyhow::Result<()> {
        let text = yaml::stream(documents)?;
        if !text.is_empty() {
            self.0.entry(original.to_owned()).or_default().extend(text.bytes());
        }
        Ok(())
    }

    /// Adds a file as it is, or all in a folder, unless it has been converted.
    pub fn add_copy(&mut self, original: &Path) -> anyhow::Result<()> {
        for entry in walkdir::WalkDir::new(real_path(original)) {
            let file = entry?.into_path();
            if file.is_file() && !self.0.contains_key(&file) {
                let content = std::fs::read(&file).with_context(|| file.display().to_string())?;
                self.0.insert(file, content);
            }
        }
        Ok(())
    }

    /// `folder` stands for the innermost folder that holds all originals and all of `roots`.
    pub fn write(self, folder: &Path, roots: Vec<&Path>) -> anyhow::Result<()> {
        let roots = Vec::from_iter(
            roots
                .into_iter()
                .map(real_path)
                .chain(self.0.keys().filter_map(|it| Some(it.parent()?.to_owned()))),
        );
        let mut candidates = roots.iter().take(1).flat_map(|it| it.ancestors());
        let top = candidates
            .find(|top| roots.iter().all(|it| it.starts_with(top)))
            .unwrap_or(Path::new("/"));
        let files = Vec::from_iter(self.0.iter().filter_map(|(original, content)| {
            Some((folder.join(original.strip_prefix(top).ok()?), content))
        }));
        for (file, content) in &files {
            let is_free = !file.exists() || std::fs::read(file).is_ok_and(|it| it == **content);
            anyhow::ensure!(
                is_free,
                "{} exists and has other content; nothing was written",
                file.display()
            );
        }
        for (file, content) in files {
            let written = std::fs::create_dir_all(file.parent().unwrap_or(folder))
                .and_then(|()| std::fs::write(&file, content));
            written.with_context(|| file.display().to_string())?;
        }
        Ok(())
    }
}
