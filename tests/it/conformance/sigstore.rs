//! The bundles of Sigstore's conformance suite, which real signing services have made.

use std::path::Path;

use fastrand::Rng;
use serde_json::Value;
use usher_images::cosign::{Artifact, Verifier};
use usher_images::question::{Cosign, Format, Signer};
use usher_images::{Hash, TrustRoot};

use super::{Tally, corpus, entries, read};
use crate::images::tampering::{changes, flipped, keyless, misspelt, now};

/// The suite's README gives these for a case that has no others.
const IDENTITY: &str = "https://github.com/sigstore-conformance/extremely-dangerous-public-oidc-beacon/\
                        .github/workflows/extremely-dangerous-oidc-beacon.yml@refs/heads/main";
const ISSUER: &str = "https://token.actions.githubusercontent.com";

#[derive(Clone)]
struct Case {
    name: String,
    bundle: Value,
    artifact: Vec<u8>,
    identity: String,
    issuer: String,
    key: Option<String>,
    root: TrustRoot,
}

impl Case {
    fn read(folder: &Path) -> Self {
        let own = |name| std::fs::read_to_string(folder.join(name)).ok();
        let artifact = std::fs::read(folder.join("artifact"))
            .or_else(|_| std::fs::read(folder.with_file_name("a.txt")));
        Self {
            name: folder.file_name().unwrap().display().to_string(),
            bundle: serde_json::from_str(&read(&folder.join("bundle.sigstore.json"))).unwrap(),
            artifact: artifact.unwrap(),
            identity: own("identity").as_deref().unwrap_or(IDENTITY).trim().to_owned(),
            issuer: own("issuer").as_deref().unwrap_or(ISSUER).trim().to_owned(),
            key: own("key.pub"),
            root: own("trusted_root.json")
                .map_or_else(TrustRoot::built_in, |json| TrustRoot::from_json(&json))
                .unwrap(),
        }
    }

    fn verify(&self) -> Result<(), String> {
        let signer = match &self.key {
            Some(key) => Signer::Key(key.clone(), Hash::Sha256),
            None => keyless(&self.identity, &self.issuer),
        };
        let attestor = Cosign { format: Format::Detected, signer, ..Cosign::default() };
        let verifier =
            Verifier::new(&attestor, &self.root, now()).map_err(|cause| cause.to_string())?;
        let verified =
            verifier.bundle(Artifact::File(&self.artifact), self.bundle.to_string().as_bytes());
        verified.map(drop).map_err(|cause| cause.to_string())
    }

    /// A key's hint and a media type decide nothing. Neither does a timestamp where the log gives the
    /// time, or where a key has signed.
    fn is_checked(&self, pointer: &str) -> bool {
        let has_time =
            self.bundle.pointer("/verificationMaterial/tlogEntries/0/inclusionPromise").is_some();
        match pointer.rsplit('/').next().unwrap() {
            "hint" | "keyid" | "mediaType" => false,
            "signedTimestamp" => !has_time,
            _ => true,
        }
    }

    fn changes(&self, random: &mut Rng) -> Vec<(String, Self)> {
        let of_bundle = changes(&self.bundle, "", random)
            .into_iter()
            .filter(|(pointer, _)| self.is_checked(pointer));
        let mut all = Vec::from_iter(
            of_bundle.map(|(pointer, bundle)| (pointer, Self { bundle, ..self.clone() })),
        );
        all.push((
            "the artifact".into(),
            Self { artifact: flipped(&self.artifact, random), ..self.clone() },
        ));
        if self.key.is_none() {
            all.push((
                "the identity".into(),
                Self { identity: misspelt(&self.identity, random), ..self.clone() },
            ));
            all.push((
                "the issuer".into(),
                Self { issuer: misspelt(&self.issuer, random), ..self.clone() },
            ));
        }
        all
    }
}

fn cases() -> Option<Vec<Case>> {
    let folders = entries(&corpus::find("sigstore")?).into_iter();
    let is_valid = |folder: &Path| folder.is_dir() && !folder.to_string_lossy().ends_with("_fail");
    Some(folders.filter(|it| is_valid(it)).map(|it| Case::read(&it)).collect())
}

#[test]
fn each_bundle_verifies() {
    let Some(cases) = cases() else { return };
    let mut tally = Tally::default();
    for case in cases {
        let result = case.verify();
        tally.check(result.is_ok(), || format!("{}: {result:?}", case.name));
    }
    tally.finish("sigstore", 21);
}

#[test]
fn no_bundle_verifies_after_a_change() {
    let Some(cases) = cases() else { return };
    let mut tally = Tally::default();
    let mut random = Rng::with_seed(22);
    for case in cases.iter().cycle().take(4 * cases.len()) {
        for (what, changed) in case.changes(&mut random) {
            tally.check(changed.verify().is_err(), || {
                format!("{}: a change to {what} counts", case.name)
            });
        }
    }
    tally.finish("sigstore-changed", 1000);
}
