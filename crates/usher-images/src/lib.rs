//! Checks the signatures and attestations of container images, and those of signed manifests.
//!
//! Nothing here uses the network or reads the clock. A dialect asks a [`question::Question`], and
//! the provider that answers it fetches what is signed and hands it to [`cosign`] or [`notary`].
//! Times are seconds since 1970.

pub mod archive;
mod certificate;
pub mod cosign;
mod key;
pub mod notary;
pub mod question;
mod timestamp;
mod trust_root;

pub use key::{Hash, PublicKey};
pub use trust_root::TrustRoot;

/// Why a signature, or something that is needed to check it, is not accepted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// A value, or why it is not accepted.
pub type Result<T, E = Invalid> = std::result::Result<T, E>;

impl From<&str> for Invalid {
    fn from(cause: &str) -> Self {
        Self(cause.to_owned())
    }
}

impl From<String> for Invalid {
    fn from(cause: String) -> Self {
        Self(cause)
    }
}

/// Turns the error of a library into an [`Invalid`].
trait Context<T> {
    /// Puts `subject` before the error's own words.
    fn context(self, subject: &str) -> Result<T>;
}

impl<T, E: std::fmt::Display> Context<T> for Result<T, E> {
    fn context(self, subject: &str) -> Result<T> {
        self.map_err(|error| Invalid(format!("{subject}: {error}")))
    }
}

fn ensure(holds: bool, cause: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(cause.into()) }
}

fn from_base64(text: &str, subject: &str) -> Result<Vec<u8>> {
    use base64::Engine;
    base64::prelude::BASE64_STANDARD.decode(text.trim()).context(subject)
}

fn to_base64(bytes: impl AsRef<[u8]>) -> String {
    use base64::Engine;
    base64::prelude::BASE64_STANDARD.encode(bytes)
}
