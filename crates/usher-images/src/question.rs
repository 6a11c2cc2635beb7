//! What a policy asks about an image. A question is sent to its provider as JSON.
//!
//! Decision logs key an answer by a digest of that JSON. A field that is added must therefore be
//! left out while it has its default.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use usher_core::budget::Halt;
use usher_core::lookup::{Found, LookupQuery, ProviderQuery, Reuse};
use usher_core::program::Context;

use crate::Hash;

/// The name of the provider that answers a [`Question`].
pub const PROVIDER: &str = "registry";

/// One question, and with whose rights it is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    /// An image reference. Empty for [`Topic::Blob`].
    pub image: String,
    /// What is asked about it.
    pub topic: Topic,
    /// The credentials that may be used.
    pub credentials: Credentials,
}

/// What is asked. Each answer is an object, which has only `failure` if the registry lacks what is
/// asked for or if nothing verifies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Topic {
    /// The `digest` that a tag names.
    Digest,
    /// The `manifest`, `config` and any `index` of the image, which has a digest.
    Metadata,
    /// Whether an attestor has signed the image, which has a digest.
    Signature(Attestor),
    /// The `statements` of this type that an attestor has signed for the image, which has a digest.
    Attestations(Attestor, String),
    /// The `files` of YAML in the layers of the image, which has a digest.
    Documents,
    /// Whether an attestor has made one of the signatures of some bytes.
    Blob(Box<Cosign>, SignedBlob),
}

impl Question {
    /// Halts until the provider has answered.
    pub fn ask<'a>(&self, cx: &Context<'a>, reuse: Reuse) -> Result<Found<'a>, Halt> {
        // These types have only text as keys, so they always serialize.
        let question = &serde_json::to_string(self).unwrap_or_default();
        cx.budget.charge(question.len())?;
        let topic = match self.topic {
            Topic::Digest => "digest",
            Topic::Metadata => "metadata",
            Topic::Signature(_) => "signature",
            Topic::Attestations(..) => "attestations",
            Topic::Documents => "manifests",
            Topic::Blob(..) => "manifest signature",
        };
        let subject = &self.image;
        let query = ProviderQuery { provider: PROVIDER, topic, subject, question, reuse };
        cx.lookup.get(&LookupQuery::Provider(query))
    }
}

/// Where credentials for registries come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// Pull Secrets, in the order in which they are tried.
    pub secrets: Vec<SecretName>,
    /// Tried after the operator's own.
    pub providers: Vec<CredentialProvider>,
    /// The namespace of a namespaced policy. It may use that namespace's Secrets, and nothing that
    /// belongs to usher or to the operator.
    pub confined_to: Option<String>,
}

/// The name of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SecretName {
    /// Empty for the namespace that the operator has chosen for pull Secrets.
    pub namespace: String,
    /// Its `metadata.name`.
    pub name: String,
}

impl SecretName {
    /// From `name` or `namespace/name`.
    pub fn parse(text: &str) -> Self {
        let (namespace, name) = text.split_once('/').unwrap_or(("", text));
        Self { namespace: namespace.to_owned(), name: name.to_owned() }
    }
}

/// A source of credentials in usher's own environment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CredentialProvider {
    /// Docker's configuration file and its credential helpers.
    Default,
    /// Amazon ECR.
    Amazon,
    /// Azure Container Registry.
    Azure,
    /// Google's registries.
    Google,
    /// `GITHUB_TOKEN`, for `ghcr.io`.
    GitHub,
}

impl CredentialProvider {
    /// As policies and flags spell them.
    pub const NAMES: [(&str, Self); 5] = [
        ("default", Self::Default),
        ("amazon", Self::Amazon),
        ("azure", Self::Azure),
        ("google", Self::Google),
        ("github", Self::GitHub),
    ];
}

/// Who must have signed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Attestor {
    /// With cosign.
    Cosign(Box<Cosign>),
    /// With Notation.
    Notary(Notary),
}

/// A signer that uses Notation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notary {
    /// The trust store, in PEM.
    pub certificates: String,
    /// The roots of timestamp authorities. If there are any, a timestamp is required.
    pub timestamp_roots: String,
}

/// A signer that uses cosign, and what its signatures must come with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cosign {
    /// Which signatures count.
    pub format: Format,
    /// Whose signatures count.
    pub signer: Signer,
    /// One signature must have all of these.
    pub annotations: BTreeMap<String, String>,
    /// Where the signatures are, if not with the image.
    pub repository: String,
    /// What stands before `sha256-` in the tags of legacy signatures.
    pub tag_prefix: String,
    /// Whether a legacy signature may be a referrer.
    pub reads_legacy_referrers: bool,
    /// Whether a signature counts without an entry in a transparency log.
    pub ignores_log: bool,
    /// The log to search for a signature that has no receipt.
    pub log_url: String,
    /// In PEM. They replace the logs of the trust root.
    pub log_keys: String,
    /// Whether a certificate counts without a signed certificate timestamp.
    pub ignores_sct: bool,
    /// In PEM. They replace the certificate transparency logs of the trust root.
    pub sct_keys: String,
    /// In PEM. It replaces the timestamp authorities of the trust root.
    pub timestamp_chain: String,
    /// Where the keys and roots that are not given here come from.
    pub trust_root: TrustRootSource,
}

/// How cosign has stored a signature.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Format {
    /// Under a tag that ends in `.sig` or `.att`.
    #[default]
    Legacy,
    /// As a Sigstore bundle.
    Bundle,
    /// As a bundle if the image has any, else under a tag.
    Detected,
}

/// The key of a signature, or how to judge its certificate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Signer {
    /// A public key in PEM, a `k8s://` reference to a Secret, or the URI of a key in a KMS.
    Key(String, Hash),
    /// The key of a certificate.
    Certificate {
        /// In PEM, or the base64 of that.
        certificate: String,
        /// If there is one, the certificate must chain to it.
        chain: String,
        /// The hash that is signed.
        hash: Hash,
    },
    /// The certificate that comes with the signature.
    Keyless(Keyless),
}

impl Default for Signer {
    fn default() -> Self {
        Self::Keyless(Keyless::default())
    }
}

/// What the certificate of a signature must be.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Keyless {
    /// In PEM. Empty for the certificate authorities of the trust root.
    pub roots: String,
    /// One of them must match, if there are any.
    pub identities: Vec<Identity>,
    /// Wildcards, by the name or the OID of an extension.
    pub extensions: BTreeMap<String, String>,
}

/// A subject and the issuer that has vouched for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    /// One subject alternative name must match all of them.
    pub subject: Vec<Pattern>,
    /// The issuer must match all of them.
    pub issuer: Vec<Pattern>,
}

/// A test of a text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pattern {
    /// The same text.
    Exact(String),
    /// With `*` and `?`.
    Wildcard(String),
    /// A regular expression of Go, which is not anchored.
    Regex(String),
}

/// Where a [`crate::TrustRoot`] comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TrustRootSource {
    /// The one that the operator has chosen.
    #[default]
    Operator,
    /// The text of a `trusted_root.json`.
    Inline(String),
    /// A TUF repository.
    Tuf {
        /// Its URL. Empty for Sigstore's.
        mirror: String,
        /// The base64 of its `root.json`.
        root: String,
        /// The file that holds its `root.json`. With neither, the root is Sigstore's.
        root_path: String,
    },
}

/// Bytes that an object's annotations hold, with their signatures.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedBlob {
    /// The base64 of a gzip of the bytes.
    pub message: String,
    /// Each is tried.
    pub signatures: Vec<BlobSignature>,
}

/// One signature of a [`SignedBlob`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BlobSignature {
    /// In base64.
    pub signature: String,
    /// The base64 of a gzip of its certificate, or empty.
    pub certificate: String,
    /// The base64 of a gzip of the log's receipt, or empty.
    pub receipt: String,
}
