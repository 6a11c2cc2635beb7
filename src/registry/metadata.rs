//! Reads what an image holds: its manifest and configuration, or the YAML in its layers.

use serde_json::{Value, json};
use usher_images::archive;

use super::oci::{Descriptor, Manifest};
use super::repository::Repository;
use super::{Fault, Result, compute};

/// An index may hold indexes.
const MAX_DEPTH: usize = 4;
const MAX_LAYERS: usize = 16;

/// The manifest of an image, as JSON and as it is read, and the index that has led to it or null.
async fn image_manifest(
    repository: &Repository<'_>,
    digest: &str,
) -> Result<(Value, Manifest, Value)> {
    let mut digest = digest.to_owned();
    let mut index = Value::Null;
    for _ in 0..MAX_DEPTH {
        let content = &repository.required_manifest(&digest).await?.value;
        let manifest = content.manifest()?;
        let json = content.parse("manifest")?;
        let Some(images) = &manifest.manifests else { return Ok((json, manifest, index)) };
        let runs_on = |image: &Descriptor, os: &str, architecture: &str| {
            image.platform.as_ref().is_some_and(|it| it.os == os && it.architecture == architecture)
        };
        // BuildKit lists its attestations as images for an unknown platform.
        let first = images.iter().find(|it| !runs_on(it, "unknown", "unknown"));
        let chosen = images.iter().find(|it| runs_on(it, "linux", "amd64")).or(first);
        digest = chosen
            .ok_or_else(|| Fault::Failure("the index holds no image".to_owned()))?
            .digest
            .clone();
        if index.is_null() {
            index = json;
        }
    }
    Err(Fault::Failure(format!("the index is past the limit of {MAX_DEPTH} levels")))
}

/// Of an index, it takes the image for `linux/amd64`, or else the first.
pub async fn describe(repository: &Repository<'_>, digest: &str) -> Result<Value> {
    let (json, manifest, index) = image_manifest(repository, digest).await?;
    let config =
        manifest.config.ok_or_else(|| Fault::Failure("the manifest has no config".to_owned()))?;
    let config: Value = repository.blob(&config).await?.value.parse("config")?;
    Ok(json!({"manifest": json, "config": config, "index": index}))
}

/// The files in the layers of a bundle of signed manifests.
pub async fn documents(repository: &Repository<'_>, digest: &str) -> Result<Value> {
    let (_, manifest, _) = image_manifest(repository, digest).await?;
    if manifest.layers.len() > MAX_LAYERS {
        return Err(Fault::Failure(format!(
            "the image is past the limit of {MAX_LAYERS} layers of manifests"
        )));
    }
    let mut files = Vec::new();
    for layer in &manifest.layers {
        let content = repository.blob(layer).await?;
        files.extend(compute(|| archive::files(&content.value.bytes))?);
        if files.iter().map(String::len).sum::<usize>() > 16 << 20 {
            return Err(Fault::Failure("the manifests are past the limit of 16 MiB".to_owned()));
        }
    }
    Ok(json!({"files": files}))
}
