//! The images that the cases use. Each is made when it is first asked for.

use std::time::SystemTime;

use serde_json::{Value, json};

use super::authority::{Authority, DAY, signer};
use super::notation::{SIGNATURE, Signing};
use super::registry::INDEX;
use super::{SCAN, SUBJECT, World};

const OTHER: Option<&str> = Some("https://git.test/other");

impl World {
    /// The reference of the image of this name, with its tag. `front/NAME` is behind [`World::front`].
    pub async fn image(&self, name: &str) -> String {
        if let Some(name) = name.strip_prefix("front/") {
            Box::pin(self.image(name)).await;
            return format!("{}/{name}:v1", self.front.address);
        }
        if name != "missing" && !self.digests.borrow().contains_key(name) {
            Box::pin(self.make(name)).await;
        }
        self.tagged(name)
    }

    async fn make(&self, name: &str) {
        let image = &self.push(name).await;
        let keyless = |subject, has_sct, flags: &str| {
            format!("{} +log {flags}", self.keyless(subject, has_sct))
        };
        match name {
            "unsigned" => {}
            "by-a" => self.sign(name, "a", "-a team=shop").await,
            "by-b" | "by-p384" | "by-rsa" => {
                self.sign(name, name.trim_start_matches("by-"), "").await
            }
            "by-a-and-b" => {
                self.sign(name, "a", "").await;
                self.sign(name, "b", "").await;
            }
            "index" => {
                let mut arm = image.clone();
                arm["platform"] = json!({"os": "linux", "architecture": "arm64"});
                let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": [arm]});
                self.remember(name, &self.registry.push_manifest(name, Some("v1"), &index).await);
                self.sign(name, "a", "").await;
            }
            "borrowed-signature" => {
                self.image("by-a").await;
                self.copy_signatures("by-a", name, name, |_| ()).await;
            }
            "signed-elsewhere" => {
                self.sign(name, "a", "").await;
                self.copy_signatures(name, "signatures", name, |_| ()).await;
                self.registry.delete(&self.signature_path(name, name)).await;
            }
            "referred" => self.sign(name, "a", "--registry-referrers-mode=oci-1-1").await,
            "logged" => self.sign(name, "a", "+log").await,
            "logged-without-receipt" => {
                self.sign(name, "a", "+log").await;
                let strip = |layer: &mut Value| {
                    layer["annotations"]
                        .as_object_mut()
                        .unwrap()
                        .remove("dev.sigstore.cosign/bundle");
                };
                self.copy_signatures(name, name, name, strip).await;
            }
            "company" => {
                self.sign(
                    name,
                    "a",
                    &self.with_certificate(&self.company_certificate("a"), &self.company),
                )
                .await
            }
            "keyless" => self.sign(name, "c", &keyless(Some(SUBJECT), true, "+timestamp")).await,
            "keyless-other" => self.sign(name, "c", &keyless(OTHER, true, "")).await,
            "keyless-without-subject" => self.sign(name, "c", &keyless(None, true, "")).await,
            "keyless-without-sct" => self.sign(name, "c", &keyless(Some(SUBJECT), false, "")).await,
            "bundle" => self.sign(name, "a", "+bundle -a team=shop").await,
            "bundle-logged" => self.sign(name, "a", "+bundle +log").await,
            "bundle-keyless" => {
                self.sign(name, "c", &keyless(Some(SUBJECT), true, "+bundle")).await
            }
            "bundle-timestamped" => {
                let flags = self.keyless(Some(SUBJECT), true) + " +bundle +timestamp";
                self.attest(name, "c", SCAN, 0, &flags).await;
            }
            "bundle-without-sct" => {
                self.sign(name, "c", &keyless(Some(SUBJECT), false, "+bundle")).await
            }
            "bundle-scanned" => self.attest(name, "a", SCAN, 0, "+bundle").await,
            "scanned" => {
                self.attest(name, "a", "https://example.test/other/v1", 9, "").await;
                self.attest(name, "a", SCAN, 0, "").await;
                self.attest(name, "b", SCAN, 9, "").await;
            }
            "scanned-twice" => {
                self.attest(name, "a", SCAN, 3, "").await;
                self.attest(name, "a", SCAN, 0, "").await;
            }
            "scanned-keyless" => {
                self.attest(name, "c", SCAN, 0, &keyless(Some(SUBJECT), true, "")).await;
                self.attest(name, "c", SCAN, 9, &keyless(OTHER, true, "")).await;
            }
            _ => self.make_notary(name, image).await,
        }
    }

    /// By a signer of the company.
    pub fn notation(&self, key: &str) -> Signing<'_> {
        let chain = self.company_certificate(key) + &self.company.chain();
        Signing {
            key: &self.keys[key],
            chain,
            at: self.sigstore.at,
            expiry: None,
            timestamps: None,
        }
    }

    async fn make_notary(&self, name: &str, image: &Value) {
        let lately = self.sigstore.at + DAY / 100;
        let by = |key| self.notation(key);
        let mut subject = image.clone();
        let (media_type, envelope) = match name {
            "notary-jws" => by("a").jws(image),
            "notary-jws-rsa" => by("rsa").jws(image),
            "notary-cose" => by("a").cose(image),
            "notary-cose-rsa" => {
                Signing { expiry: Some(SystemTime::now() + DAY), ..by("rsa") }.cose(image)
            }
            "notary-expired" => Signing { expiry: Some(lately), ..by("a") }.cose(image),
            "notary-borrowed" => {
                by("a").jws(&self.registry.push_image(name, "other", "other", b"layer").await)
            }
            "notary-stranger" => {
                let other = Authority::new("company");
                let chain =
                    other.issue(&signer("releases"), &self.keys["a"]).pem() + &other.chain();
                Signing { chain, ..by("a") }.jws(image)
            }
            "notary-timestamped" => {
                let mut expired = signer("releases");
                expired.not_after = lately.into();
                let chain =
                    self.company.issue(&expired, &self.keys["a"]).pem() + &self.company.chain();
                Signing { chain, timestamps: Some(&self.sigstore.timestamps), ..by("a") }.jws(image)
            }
            "notary-scanned" | "notary-unsigned-scan" => {
                let types = ["scan/example", "application/json"];
                let scan =
                    self.registry.push_referrer(name, image, types, br#"{"critical": 0}"#).await;
                if name == "notary-scanned" {
                    subject = scan;
                }
                by("a").jws(&subject)
            }
            _ => panic!("there is no image {name}"),
        };
        self.registry.push_referrer(name, &subject, [SIGNATURE, media_type], &envelope).await;
    }

    pub async fn attest(
        &self,
        name: &str,
        key: &str,
        predicate_type: &str,
        critical: u32,
        flags: &str,
    ) {
        let predicate = json!({"critical": critical, "scanner": {"name": "trivy"}});
        self.attest_to(name, key, predicate_type, &predicate, flags).await;
    }

    pub async fn attest_to(
        &self,
        name: &str,
        key: &str,
        predicate_type: &str,
        predicate: &Value,
        flags: &str,
    ) {
        self.file("predicate.json", &predicate.to_string());
        let flags = format!("--type {predicate_type} --predicate predicate.json {flags}");
        self.run_signer("attest", name, key, &flags).await;
    }

    /// cosign's flags for a certificate of the key `c` from the private Sigstore.
    pub fn keyless(&self, subject: Option<&str>, has_sct: bool) -> String {
        let sigstore = &self.sigstore;
        let log = has_sct.then_some(&sigstore.sct_key);
        let certificate = sigstore.fulcio.issue_keyless(&self.keys["c"], subject, sigstore.at, log);
        self.with_certificate(&certificate, &sigstore.fulcio)
    }

    fn with_certificate(&self, certificate: &str, authority: &Authority) -> String {
        self.file("certificate.pem", certificate);
        self.file("chain.pem", &authority.chain());
        "--certificate certificate.pem --certificate-chain chain.pem".to_owned()
    }

    /// Where `repository` has the legacy signatures of `image`, below `/v2/`.
    pub fn signature_path(&self, repository: &str, image: &str) -> String {
        format!("{repository}/manifests/{}.sig", self.digest(image).replace(':', "-"))
    }

    /// Stores the signatures of the image `from` in `repository` as those of `image`.
    async fn copy_signatures(
        &self,
        from: &str,
        repository: &str,
        image: &str,
        change: fn(&mut Value),
    ) {
        let mut manifest = self.registry.get(&self.signature_path(from, from)).await.json();
        manifest["layers"].as_array_mut().unwrap().iter_mut().for_each(change);
        let path = self.signature_path(repository, image);
        self.registry.push_manifest(repository, path.rsplit('/').next(), &manifest).await;
    }
}
