//! The signatures in the annotations of a signed manifest.

use super::legacy::{Signed, Unverified};
use super::{Rejection, Verified, Verifier};
use crate::archive::from_annotation;
use crate::certificate::Certificate;
use crate::question::{BlobSignature, SignedBlob};
use crate::{Context, Result, from_base64};

impl BlobSignature {
    fn unverified(&self) -> Result<Unverified> {
        let unpack = |text: &str| (!text.is_empty()).then(|| from_annotation(text)).transpose();
        let read_certificate = |bytes: Vec<u8>| {
            let text = String::from_utf8(bytes).context("invalid certificate")?;
            // cosign writes a certificate as the base64 of its PEM.
            let decoded =
                from_base64(&text, "").map(|pem| String::from_utf8_lossy(&pem).into_owned());
            Certificate::from_pem(&decoded.unwrap_or(text))
        };
        let receipt = unpack(&self.receipt)?.map(|bytes| serde_json::from_slice(&bytes));
        Ok(Unverified {
            certificate: unpack(&self.certificate)?.map(read_certificate).transpose()?,
            receipts: Vec::from_iter(receipt.transpose().context("invalid bundle")?),
            ..Unverified::default()
        })
    }
}

impl Verifier<'_> {
    /// Whether one of the signatures of `blob` is the attestor's.
    pub fn blob(&self, blob: &SignedBlob) -> Result<Verified> {
        let message = &from_annotation(&blob.message)?;
        let mut rejections = Vec::new();
        for one in &blob.signatures {
            let verify = || {
                let signature = &from_base64(&one.signature, "invalid signature")?;
                self.legacy(Signed::Plain { message, signature }, &one.unverified()?, || Ok(()))
            };
            match verify() {
                Ok(((), expires)) => return Ok(Verified { statement: None, expires }),
                Err(rejection) => rejections.push(rejection),
            }
        }
        Err(Rejection::summary(&rejections, "failed to verify signature").into())
    }
}
