//! Where the conformance tests find upstream's test data, and what they do without it.

use std::env;
use std::path::{Path, PathBuf};

/// `CORPUS`, else the complete corpus beside the repository, else the one of `make corpus`.
pub fn root() -> PathBuf {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let beside = repository.join("../shared/corpus");
    match env::var_os("CORPUS").filter(|path| !path.is_empty()) {
        Some(path) => repository.join(path),
        None if beside.is_dir() => beside,
        None => repository.join("corpus"),
    }
}

/// A file or folder of the corpus. If it is missing, says that its test is skipped.
///
/// # Panics
///
/// If it is missing with `CI=true`, where a skip would pass for a success.
pub fn find(part: &str) -> Option<PathBuf> {
    let path = root().join(part);
    if path.exists() {
        return Some(path);
    }
    let advice = format!("{} is missing; run `make corpus` or set CORPUS", path.display());
    assert!(!env::var("CI").is_ok_and(|ci| ci == "true"), "{advice}");
    println!("\nconformance: a test is skipped: {advice}");
    None
}
