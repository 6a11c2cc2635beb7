//! A registry, a private Sigstore and the real cosign, with which tests make signed images.

pub mod authority;
pub mod cases;
mod catalogue;
pub mod notation;
pub mod registry;
pub mod sigstore;
pub mod timestamps;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;

use self::authority::Authority;
use self::registry::Registry;
use self::sigstore::{Sigstore, public_pem};
use super::process::free_address;
use super::review::{Answer, Review};
use super::stand_in::{Asked, Response, StandIn, Transport};
use super::usher::{Launch, Usher};

/// Of the certificates that the private Sigstore issues.
pub const SUBJECT: &str = "https://git.test/shop/app/build.yaml@refs/heads/main";
pub const ISSUER: &str = "https://tokens.git.test";
/// The type of the attestations.
pub const SCAN: &str = "https://example.test/scan/v1";

pub fn sha256(bytes: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref().to_vec()
}

pub fn p256_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(sha256(bytes)))
}

/// All that signs and stores images for one test.
pub struct World {
    pub registry: Registry,
    /// The same registry with the API for referrers. It keeps what it is asked.
    pub front: StandIn,
    pub sigstore: Arc<Sigstore>,
    pub sigstore_server: StandIn,
    /// A company's own, for the certificates of its signers.
    pub company: Authority,
    /// `a`, `b` and `c` are on P-256, and `p384` and `rsa` are of those types.
    pub keys: BTreeMap<&'static str, KeyPair>,
    /// The digest of the image that was pushed last, by its repository.
    digests: RefCell<BTreeMap<String, String>>,
    cosign: PathBuf,
    dir: TempDir,
}

impl World {
    pub async fn start() -> Self {
        let (sigstore, sigstore_server) = Sigstore::start().await;
        let p256 = ["a", "b", "c"].map(|name| (name, p256_key()));
        let p384 = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
        let registry = Registry::start().await;
        let address = registry.address;
        let forward =
            move |asked| async move { registry::forward_with_referrers(address, &asked, 50).await };
        let world = Self {
            registry,
            front: StandIn::start(Transport::Plain, forward).await,
            sigstore,
            sigstore_server,
            company: Authority::new("company"),
            keys: p256.into_iter().chain([("p384", p384), ("rsa", notation::rsa_key())]).collect(),
            digests: RefCell::default(),
            cosign: registry::program("cosign", "3.0.4"),
            dir: TempDir::new().unwrap(),
        };
        world.file("ctfe.pub", &public_pem(&world.sigstore.sct_key));
        world.file("trusted_root.json", &world.sigstore.trusted_root());
        world.file("root.json", &world.sigstore.tuf.lock().unwrap()["root.json"]);
        world
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Writes a file where cosign runs.
    pub fn file(&self, name: &str, text: &str) {
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Runs cosign with the words of `line`. It can reach nothing but loopback.
    pub async fn cosign(&self, line: &str) -> String {
        let mut command = tokio::process::Command::new(&self.cosign);
        command.env_clear().current_dir(self.dir.path()).args(line.split_whitespace()).envs([
            ("HOME", self.dir.path().to_str().unwrap()),
            ("COSIGN_PASSWORD", ""),
            ("COSIGN_YES", "true"),
            // For signatures in the legacy format that are referrers.
            ("COSIGN_EXPERIMENTAL", if line.contains("oci-1-1") { "1" } else { "0" }),
            ("SIGSTORE_CT_LOG_PUBLIC_KEY_FILE", "ctfe.pub"),
            ("TUF_MIRROR", &format!("{}/tuf", self.sigstore_server.url)),
            ("TUF_ROOT_JSON", "root.json"),
            ("HTTPS_PROXY", &format!("http://{}", free_address())),
        ]);
        let output = command.output().await.unwrap();
        assert!(
            output.status.success(),
            "cosign {line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// The name of the file in which cosign has a key.
    pub async fn key_file(&self, key: &str) -> String {
        let name = format!("{key}.key");
        if !self.path(&name).exists() {
            self.file("import.pem", &self.keys[key].serialize_pem());
            self.cosign(&format!("import-key-pair --key import.pem --output-key-prefix {key}"))
                .await;
        }
        name
    }

    /// Pushes `repository:v1`, unlike any image before it. Gives its descriptor.
    pub async fn push(&self, repository: &str) -> Value {
        let word = format!("{repository} {}", fastrand::u64(..));
        let descriptor = self.registry.push_image(repository, "v1", &word, b"layer").await;
        self.remember(repository, &descriptor);
        descriptor
    }

    pub fn remember(&self, repository: &str, descriptor: &Value) {
        let digest = descriptor["digest"].as_str().unwrap().to_owned();
        self.digests.borrow_mut().insert(repository.to_owned(), digest);
    }

    /// Of the image that was pushed last.
    pub fn digest(&self, repository: &str) -> String {
        self.digests.borrow()[repository].clone()
    }

    pub fn tagged(&self, repository: &str) -> String {
        format!("{}/{repository}:v1", self.registry.address)
    }

    /// Has cosign `sign` or `attest` the image, in its legacy format and without the log. `flags` may
    /// say otherwise with `+bundle`, `+log` and `+timestamp`.
    pub async fn run_signer(&self, verb: &str, repository: &str, key: &str, flags: &str) {
        const USUAL: &str =
            "--use-signing-config=false --new-bundle-format=false --tlog-upload=false";
        let url = &self.sigstore_server.url;
        let flags = flags
            .replace("+log", &format!("--tlog-upload=true --rekor-url {url}"))
            .replace("+timestamp", &format!("--timestamp-server-url {url}/timestamp"))
            .replace("+bundle", "--new-bundle-format=true");
        let image = format!("{}/{repository}@{}", self.registry.address, self.digest(repository));
        let key = self.key_file(key).await;
        self.cosign(&format!("{verb} --key {key} {USUAL} {flags} {image}")).await;
    }

    pub async fn sign(&self, repository: &str, key: &str, flags: &str) {
        self.run_signer("sign", repository, key, flags).await;
    }

    /// `json` with `$NAME` in its texts replaced by the keys, certificates and addresses of this world.
    pub fn fill(&self, json: &Value) -> Value {
        let Self { sigstore, company, .. } = self;
        let names = [
            ("$REGISTRY", self.registry.address.to_string()),
            ("$SIGSTORE", self.sigstore_server.url.clone()),
            ("$SUBJECT", SUBJECT.to_owned()),
            ("$ISSUER", ISSUER.to_owned()),
            ("$FULCIO", sigstore.fulcio.chain()),
            ("$REKOR_KEY", public_pem(&sigstore.log_key)),
            ("$SCT_KEY", public_pem(&sigstore.sct_key)),
            ("$TSA_CHAIN", sigstore.timestamps.chain()),
            ("$TSA_ROOT", sigstore.timestamps.authority.root.pem()),
            ("$TRUSTED_ROOT", sigstore.trusted_root()),
            ("$TUF_ROOT", BASE64_STANDARD.encode(&sigstore.tuf.lock().unwrap()["root.json"])),
            ("$COMPANY_ROOT", company.root.pem()),
            ("$COMPANY_CHAIN", company.chain()),
            ("$COMPANY_SIGNER", self.company_certificate("a")),
            ("$KEY_A", public_pem(&self.keys["a"])),
            ("$KEY_B", public_pem(&self.keys["b"])),
            ("$KEY_C", public_pem(&self.keys["c"])),
            ("$KEY_P384", public_pem(&self.keys["p384"])),
            ("$KEY_RSA", public_pem(&self.keys["rsa"])),
        ];
        let escaped = |text: &str| json!(text).to_string().trim_matches('"').to_owned();
        let text = names
            .iter()
            .fold(json.to_string(), |text, (name, value)| text.replace(name, &escaped(value)));
        serde_json::from_str(&text).unwrap()
    }

    /// In PEM.
    pub fn company_certificate(&self, key: &str) -> String {
        self.company.issue(&authority::signer("releases"), &self.keys[key]).pem()
    }

    /// A server before the registry, which answers itself where `answer` gives a response.
    pub async fn intercept(
        &self,
        transport: Transport<'_>,
        answer: impl Fn(&Asked) -> Option<Response> + Send + Sync + 'static,
    ) -> StandIn {
        let address = self.registry.address;
        StandIn::start(transport, move |asked| {
            let own = answer(&asked);
            async move {
                match own {
                    Some(response) => response,
                    None => registry::forward_with_referrers(address, &asked, 2).await,
                }
            }
        })
        .await
    }

    /// These documents as one stream of YAML.
    pub fn stream(&self, documents: &[Value]) -> String {
        Vec::from_iter(documents.iter().map(|it| self.fill(it).to_string())).join("\n---\n")
    }

    /// A server with these documents, which may reach loopback, and which trusts the private Sigstore.
    pub fn usher(&self, documents: &[Value]) -> Launch {
        let tuf = format!("{}/tuf", self.sigstore_server.url);
        let launch =
            Usher::launch().policies(&self.stream(documents)).env("DOCKER_CONFIG", self.path(""));
        launch
            .args(["--allow-registry", "127.0.0.1", "--tuf-mirror", &tuf, "--tuf-root"])
            .args([self.path("root.json")])
    }
}

/// A Pod in the namespace `shop` with a container for each image.
pub fn pod_of(images: &[&str]) -> Value {
    let containers = images
        .iter()
        .enumerate()
        .map(|(index, image)| json!({"name": format!("c{index}"), "image": image}));
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "shop", "name": "web"},
        "spec": {"containers": Value::from_iter(containers)},
    })
}

impl Usher {
    /// Both phases, as an API server calls them. Gives the last answer, and the object as it was mutated.
    pub async fn admit(&self, review: &Review) -> (Answer, Value) {
        let mutated = self.mutate(review).await;
        let object = mutated.patched(review.object());
        if !mutated.allowed() {
            return (mutated, object);
        }
        (self.validate(&review.clone().with("object", object.clone())).await, object)
    }
}
