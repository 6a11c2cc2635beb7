//! The parts of OCI's manifests and descriptors that usher reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer};
use usher_images::Hash;

use super::{Fault, Result};

pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub const EMPTY: &str = "application/vnd.oci.empty.v1+json";
pub const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// A manifest or a blob, as a registry has sent it.
pub struct Content {
    pub bytes: Vec<u8>,
    pub media_type: String,
}

/// A manifest of an image or of an artifact, or an index.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    pub artifact_type: Option<String>,
    pub config: Option<Descriptor>,
    #[serde(deserialize_with = "or_default")]
    pub layers: Vec<Descriptor>,
    /// Present in an index.
    pub manifests: Option<Vec<Descriptor>>,
    /// What a referrer refers to.
    pub subject: Option<Descriptor>,
    #[serde(deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
}

/// Names a manifest or a blob.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    pub artifact_type: Option<String>,
    #[serde(deserialize_with = "or_default")]
    pub annotations: BTreeMap<String, String>,
    pub platform: Option<Platform>,
}

/// What an image of an index runs on.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Platform {
    pub os: String,
    pub architecture: String,
}

/// Go writes an empty list or map as null.
fn or_default<'de, D: Deserializer<'de>, T: Default + Deserialize<'de>>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

impl Content {
    pub fn parse<T: serde::de::DeserializeOwned>(&self, what: &str) -> Result<T> {
        serde_json::from_slice(&self.bytes)
            .map_err(|error| Fault::Failure(format!("invalid {what}: {error}")))
    }

    pub fn manifest(&self) -> Result<Manifest> {
        self.parse("manifest")
    }
}

impl Manifest {
    /// Before OCI 1.1, an artifact had its type as that of its configuration.
    pub fn artifact_type(&self) -> &str {
        let of_config = self.config.as_ref().map(|config| &*config.media_type);
        self.artifact_type.as_deref().filter(|it| !it.is_empty()).or(of_config).unwrap_or_default()
    }
}

/// The hash and the digits of a digest that is well formed, and so safe in a URL.
pub fn split_digest(digest: &str) -> Result<(Hash, &str)> {
    let is_hex = |hex: &str| hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    match digest.split_once(':') {
        Some(("sha256", hex)) if hex.len() == 64 && is_hex(hex) => Ok((Hash::Sha256, hex)),
        Some(("sha512", hex)) if hex.len() == 128 && is_hex(hex) => Ok((Hash::Sha512, hex)),
        _ => Err(Fault::Failure(format!(
            "invalid digest {:?}",
            usher_core::text::shorten(digest, 140)
        ))),
    }
}
