//! Writes manifests as the policies left them. Unlike a report, these hold a Secret's data, since
//! they are meant to be applied.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use anyhow::Context;

use super::resource::Resource;

pub fn stream<'r>(resources: impl IntoIterator<Item = &'r Resource>) -> String {
    resources.into_iter().flat_map(|resource| ["---\n", &resource.manifest]).collect()
}

/// The mutated ones: all to a `.yaml` or `.yml` file, or each to `<name>-mutated.yaml` in a folder.
pub fn write(path: &Path, resources: &[Resource]) -> anyhow::Result<()> {
    let mutated = resources.iter().filter(|resource| resource.patch.is_some());
    if path.extension().is_some_and(|suffix| suffix == "yaml" || suffix == "yml") {
        return write_file(path, &stream(mutated));
    }
    let mut files = BTreeMap::<String, Vec<&Resource>>::new();
    for resource in mutated {
        // A name is the manifest's to choose, and must not choose the folder.
        let name = resource.name.replace(|c: char| !c.is_alphanumeric() && !"-_.".contains(c), "_");
        files.entry(format!("{name}-mutated.yaml")).or_default().push(resource);
    }
    files
        .into_iter()
        .try_for_each(|(name, resources)| write_file(&path.join(name), &stream(resources)))
}

fn write_file(path: &Path, text: &str) -> anyhow::Result<()> {
    let mut options = std::fs::File::options();
    options.write(true).create(true).truncate(true);
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
        .and_then(|()| options.open(path)?.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}", path.display()))
}
