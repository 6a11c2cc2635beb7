//! Unpacks signed manifests, within a limit.

use std::io::Read;

use crate::{Context, Result, ensure, from_base64};

const MAX_BYTES: u64 = 16 << 20;
const GZIP: &[u8] = &[0x1f, 0x8b];

fn gunzip(packed: &[u8]) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut decoder = flate2::read::GzDecoder::new(packed).take(MAX_BYTES + 1);
    decoder.read_to_end(&mut bytes).context("invalid gzip")?;
    ensure(bytes.len() as u64 <= MAX_BYTES, "it is past the limit of 16 MiB once it is unpacked")?;
    Ok(bytes)
}

/// The bytes in an annotation, which is the base64 of a gzip of them.
pub fn from_annotation(text: &str) -> Result<Vec<u8>> {
    gunzip(&from_base64(text, "invalid base64")?)
}

/// The texts in what has been signed, which is YAML or a gzipped tar of YAML files.
pub fn files(signed: &[u8]) -> Result<Vec<String>> {
    if !signed.starts_with(GZIP) {
        return Ok(vec![String::from_utf8(signed.to_vec()).context("invalid YAML")?]);
    }
    let unpacked = gunzip(signed)?;
    let mut files = Vec::new();
    for entry in tar::Archive::new(&*unpacked).entries().context("invalid tar")? {
        let mut entry = entry.context("invalid tar")?;
        let mut text = String::new();
        // Only a regular file is no larger than its place in the archive.
        if entry.header().entry_type().is_file() && entry.read_to_string(&mut text).is_ok() {
            files.push(text);
        }
    }
    Ok(files)
}
