//! Public keys, hashes, and the check of one signature.

use aws_lc_rs::digest;
use aws_lc_rs::signature::{self as algorithms, UnparsedPublicKey, VerificationAlgorithm};
use serde::{Deserialize, Serialize};
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::{Decode, Encode};
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned};

use crate::{Context, Result};

/// A hash function.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hash {
    /// SHA-224.
    Sha224,
    /// SHA-256.
    #[default]
    Sha256,
    /// SHA-384.
    Sha384,
    /// SHA-512.
    Sha512,
}

impl Hash {
    /// From its name in a policy, in a digest or in a log entry.
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "sha224" => Some(Self::Sha224),
            "sha256" => Some(Self::Sha256),
            "sha384" => Some(Self::Sha384),
            "sha512" => Some(Self::Sha512),
            _ => None,
        }
    }

    pub(crate) fn of_oid(oid: ObjectIdentifier) -> Result<Self> {
        match oid {
            rfc5912::ID_SHA_256 => Ok(Self::Sha256),
            rfc5912::ID_SHA_384 => Ok(Self::Sha384),
            rfc5912::ID_SHA_512 => Ok(Self::Sha512),
            _ => Err(format!("the hash {oid} is not supported").into()),
        }
    }

    /// The hash of `bytes`.
    pub fn digest(self, bytes: &[u8]) -> Vec<u8> {
        let algorithm = match self {
            Self::Sha224 => &digest::SHA224,
            Self::Sha256 => &digest::SHA256,
            Self::Sha384 => &digest::SHA384,
            Self::Sha512 => &digest::SHA512,
        };
        digest::digest(algorithm, bytes).as_ref().to_vec()
    }

    /// The same in hexadecimal digits.
    pub fn hex(self, bytes: &[u8]) -> String {
        hex::encode(self.digest(bytes))
    }
}

/// How the bytes of a signature are made and written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scheme {
    /// ECDSA in ASN.1, RSA with PKCS #1 v1.5, or Ed25519, as X.509 and cosign sign.
    X509,
    /// ECDSA as two numbers of fixed size, or RSA with PSS, as Notation signs.
    Notary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyType {
    P256,
    P384,
    P521,
    Rsa,
    Ed25519,
}

/// An ECDSA, RSA or Ed25519 public key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    pub(crate) key_type: KeyType,
    /// The SubjectPublicKeyInfo.
    pub(crate) der: Vec<u8>,
    /// The key within it.
    pub(crate) bits: Vec<u8>,
}

impl PublicKey {
    /// The first key of a text in PEM.
    pub fn from_pem(text: &str) -> Result<Self> {
        let block = pem::parse(text).context("failed to load public key from PEM")?;
        Self::from_block(&block)
    }

    pub(crate) fn all_from_pem(text: &str) -> Result<Vec<Self>> {
        let blocks = pem::parse_many(text).context("failed to load public key from PEM")?;
        crate::ensure(!blocks.is_empty(), "failed to load public key from PEM: there is none")?;
        blocks.iter().map(Self::from_block).collect()
    }

    fn from_block(block: &pem::Pem) -> Result<Self> {
        match block.tag() {
            "PUBLIC KEY" => Self::from_der(block.contents()),
            "RSA PUBLIC KEY" => Self::from_pkcs1(block.contents()),
            other => Err(format!("expected a PUBLIC KEY in PEM, found {other}").into()),
        }
    }

    /// From a SubjectPublicKeyInfo.
    pub fn from_der(der: &[u8]) -> Result<Self> {
        Self::from_info(&SubjectPublicKeyInfoOwned::from_der(der).context("invalid public key")?)
    }

    /// From the modulus and the exponent of an RSA key, in big-endian order.
    pub fn from_rsa_parts(modulus: &[u8], exponent: &[u8]) -> Result<Self> {
        let number = |bytes| x509_cert::der::asn1::Uint::new(bytes).context("invalid RSA key");
        Self::from_pkcs1(&vec![number(modulus)?, number(exponent)?].to_der().context("RSA key")?)
    }

    /// From the coordinates of a point on the curve that JSON Web Keys call `curve`.
    pub fn from_point(curve: &str, x: &[u8], y: &[u8]) -> Result<Self> {
        let curve = match curve {
            "P-256" => rfc5912::SECP_256_R_1,
            "P-384" => rfc5912::SECP_384_R_1,
            "P-521" => rfc5912::SECP_521_R_1,
            _ => return Err(format!("the curve {curve} is not supported").into()),
        };
        const UNCOMPRESSED: &[u8] = &[4];
        Self::from_bits(
            rfc5912::ID_EC_PUBLIC_KEY,
            Some(curve.into()),
            &[UNCOMPRESSED, x, y].concat(),
        )
    }

    /// From the 32 bytes of an Ed25519 key.
    pub fn from_ed25519(bits: &[u8]) -> Result<Self> {
        Self::from_bits(rfc8410::ID_ED_25519, None, bits)
    }

    fn from_pkcs1(bits: &[u8]) -> Result<Self> {
        Self::from_bits(rfc5912::RSA_ENCRYPTION, Some(x509_cert::der::Any::null()), bits)
    }

    fn from_bits(
        oid: ObjectIdentifier,
        parameters: Option<x509_cert::der::Any>,
        bits: &[u8],
    ) -> Result<Self> {
        let bits = x509_cert::der::asn1::BitString::from_bytes(bits);
        Self::from_info(&SubjectPublicKeyInfoOwned {
            algorithm: AlgorithmIdentifierOwned { oid, parameters },
            subject_public_key: bits.context("invalid public key")?,
        })
    }

    pub(crate) fn from_info(info: &SubjectPublicKeyInfoOwned) -> Result<Self> {
        let curve = info.algorithm.parameters.as_ref().and_then(|curve| curve.decode_as().ok());
        let key_type = match (info.algorithm.oid, curve) {
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_256_R_1)) => KeyType::P256,
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_384_R_1)) => KeyType::P384,
            (rfc5912::ID_EC_PUBLIC_KEY, Some(rfc5912::SECP_521_R_1)) => KeyType::P521,
            (rfc5912::RSA_ENCRYPTION, _) => KeyType::Rsa,
            (rfc8410::ID_ED_25519, _) => KeyType::Ed25519,
            (oid, curve) => {
                return Err(
                    format!("the key type {} is not supported", curve.unwrap_or(oid)).into()
                );
            }
        };
        let der = info.to_der().context("invalid public key")?;
        Ok(Self { key_type, der, bits: info.subject_public_key.raw_bytes().to_vec() })
    }

    /// The key in PEM, as cosign writes it.
    pub fn to_pem(&self) -> String {
        to_pem("PUBLIC KEY", &self.der)
    }

    /// The hash that goes with the size of the key.
    pub(crate) fn usual_hash(&self) -> Hash {
        match self.key_type {
            KeyType::P384 => Hash::Sha384,
            KeyType::P521 => Hash::Sha512,
            KeyType::P256 | KeyType::Rsa | KeyType::Ed25519 => Hash::Sha256,
        }
    }

    pub(crate) fn verify(
        &self,
        scheme: Scheme,
        hash: Hash,
        message: &[u8],
        signature: &[u8],
    ) -> Result<()> {
        let key = UnparsedPublicKey::new(self.algorithm(scheme, hash)?, &self.bits);
        key.verify(message, signature).map_err(|_| match (self.key_type, scheme) {
            (KeyType::Rsa, _) => "crypto/rsa: verification error".into(),
            (KeyType::Ed25519, _) | (_, Scheme::Notary) => "failed to verify signature".into(),
            _ => "invalid signature when validating ASN.1 encoded signature".into(),
        })
    }

    /// For a certificate, a revocation list or a CMS signer, which name their algorithm. `digest` is
    /// the hash of a CMS signer, whose algorithm may name only the type of the key.
    pub(crate) fn verify_as(
        &self,
        algorithm: &AlgorithmIdentifierOwned,
        digest: Option<Hash>,
        message: &[u8],
        signature: &[u8],
    ) -> Result<()> {
        let (scheme, hash) = match (algorithm.oid, digest) {
            (rfc5912::ECDSA_WITH_SHA_256 | rfc5912::SHA_256_WITH_RSA_ENCRYPTION, _)
            | (rfc8410::ID_ED_25519, _) => (Scheme::X509, Hash::Sha256),
            (rfc5912::ECDSA_WITH_SHA_384 | rfc5912::SHA_384_WITH_RSA_ENCRYPTION, _) => {
                (Scheme::X509, Hash::Sha384)
            }
            (rfc5912::ECDSA_WITH_SHA_512 | rfc5912::SHA_512_WITH_RSA_ENCRYPTION, _) => {
                (Scheme::X509, Hash::Sha512)
            }
            (rfc5912::RSA_ENCRYPTION | rfc5912::ID_EC_PUBLIC_KEY, Some(hash)) => {
                (Scheme::X509, hash)
            }
            (rfc5912::ID_RSASSA_PSS, Some(hash)) => (Scheme::Notary, hash),
            (oid, _) => {
                return Err(format!("the signature algorithm {oid} is not supported").into());
            }
        };
        self.verify(scheme, hash, message, signature)
    }

    fn algorithm(&self, scheme: Scheme, hash: Hash) -> Result<&'static dyn VerificationAlgorithm> {
        use Hash::{Sha224, Sha256, Sha384, Sha512};
        use KeyType::{Ed25519, P256, P384, P521, Rsa};
        use Scheme::{Notary, X509};
        Ok(match (scheme, self.key_type, hash) {
            (X509, Ed25519, _) => &algorithms::ED25519,
            (X509, P256, Sha256) => &algorithms::ECDSA_P256_SHA256_ASN1,
            (X509, P256, Sha384) => &algorithms::ECDSA_P256_SHA384_ASN1,
            (X509, P256, Sha512) => &algorithms::ECDSA_P256_SHA512_ASN1,
            (X509, P384, Sha256) => &algorithms::ECDSA_P384_SHA256_ASN1,
            (X509, P384, Sha384) => &algorithms::ECDSA_P384_SHA384_ASN1,
            (X509, P384, Sha512) => &algorithms::ECDSA_P384_SHA512_ASN1,
            (X509, P521, Sha224) => &algorithms::ECDSA_P521_SHA224_ASN1,
            (X509, P521, Sha256) => &algorithms::ECDSA_P521_SHA256_ASN1,
            (X509, P521, Sha384) => &algorithms::ECDSA_P521_SHA384_ASN1,
            (X509, P521, Sha512) => &algorithms::ECDSA_P521_SHA512_ASN1,
            (X509, Rsa, Sha256) => &algorithms::RSA_PKCS1_2048_8192_SHA256,
            (X509, Rsa, Sha384) => &algorithms::RSA_PKCS1_2048_8192_SHA384,
            (X509, Rsa, Sha512) => &algorithms::RSA_PKCS1_2048_8192_SHA512,
            (Notary, P256, Sha256) => &algorithms::ECDSA_P256_SHA256_FIXED,
            (Notary, P384, Sha384) => &algorithms::ECDSA_P384_SHA384_FIXED,
            (Notary, P521, Sha512) => &algorithms::ECDSA_P521_SHA512_FIXED,
            (Notary, Rsa, Sha256) => &algorithms::RSA_PSS_2048_8192_SHA256,
            (Notary, Rsa, Sha384) => &algorithms::RSA_PSS_2048_8192_SHA384,
            (Notary, Rsa, Sha512) => &algorithms::RSA_PSS_2048_8192_SHA512,
            (_, key_type, _) => {
                return Err(format!("{hash:?} is not supported with a {key_type:?} key").into());
            }
        })
    }
}

pub fn to_pem(tag: &str, der: &[u8]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    pem::encode_config(&pem::Pem::new(tag, der), config)
}
