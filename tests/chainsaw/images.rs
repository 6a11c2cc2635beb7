//! Stands in for the public registries. It has images under the names that the tests use, with
//! signatures of its own, and the tests get its keys and digests in place of theirs.

use base64::prelude::{BASE64_STANDARD, Engine};
use regex_automata::meta::Regex;
use serde_json::{Value, json};

use crate::support::images::notation::SIGNATURE;
use crate::support::images::sigstore::public_pem;
use crate::support::images::{ISSUER, World};
use crate::support::pki::Pki;
use crate::support::stand_in::{StandIn, Transport};
use crate::support::usher::Launch;

const HOSTS: [&str; 4] = ["ghcr.io", "public.ecr.aws", "index.docker.io", "registry.k8s.io"];
const SAMPLE: &str = "kyverno/test-verify-image";
const SLSA: &str = "https://github.com/slsa-framework/slsa-github-generator/.github/workflows/generator_container_slsa3.yml@refs/heads/main";

pub struct Images {
    world: World,
    proxy: StandIn,
    /// How each digest in the tests starts, and the one that takes its place.
    digests: Vec<(&'static str, String)>,
}

fn workflow(repository: &str, file: &str) -> String {
    format!("https://github.com/{repository}/.github/workflows/{file}")
}

impl Images {
    pub async fn start() -> Self {
        let world = World::start().await;
        let pki = Pki::generate_for_all(&HOSTS);
        world.file("ca.pem", &pki.ca);
        let proxy = world.intercept(Transport::Tunnel(&pki), |_| None).await;
        let mut images = Self { world, proxy, digests: Vec::new() };
        images.push_unsigned().await;
        images.push_signed_by_keys().await;
        images.push_signed_by_workflows().await;
        images
    }

    /// One image under all of `tags`. `digest` is how the tests' digest for it starts, or empty.
    async fn push(&mut self, repository: &str, tags: &str, digest: &'static str) -> Value {
        let mut descriptor = Value::Null;
        for tag in tags.split(' ') {
            let word = format!("{repository} {tags}");
            descriptor = self.world.registry.push_image(repository, tag, &word, b"layer").await;
        }
        self.world.remember(repository, &descriptor);
        self.digests.extend((!digest.is_empty()).then(|| (digest, self.world.digest(repository))));
        descriptor
    }

    async fn push_unsigned(&mut self) {
        for repository in [
            "docker/library/nginx",
            "docker/library/busybox",
            "docker/library/ubuntu",
            "kyverno/kyverno",
            "pause",
        ] {
            self.push(repository, "latest 1.21 1.35 bionic", "").await;
        }
        let as_root =
            |architecture| json!({"architecture": architecture, "os": "linux", "config": {}});
        self.world.registry.push_configured(SAMPLE, "unsigned", &as_root("amd64"), b"layer").await;
        let arm = self
            .world
            .registry
            .push_configured("arm64v8/busybox", "latest", &as_root("arm64"), b"layer")
            .await;
        self.digests.push(("fa8dc705", arm["digest"].as_str().unwrap().to_owned()));
        self.push(SAMPLE, "latest", "").await;
    }

    async fn push_signed_by_keys(&mut self) {
        let image = self.push(SAMPLE, "signed", "").await;
        self.world.sign(SAMPLE, "a", "+log").await;
        let sbom = json!({
            "bomFormat": "CycloneDX", "metadata": {"timestamp": "2026-01-02T00:00:00Z"},
            "components": [{"licenses": [{"expression": "GPL-3.0"}]}],
        });
        let referrers = [
            ("sbom/cyclone-dx", sbom),
            (
                "vulnerability-scan",
                json!({"source": {"type": "image"}, "descriptor": {"timestamp": "2026-01-01T00:00:00Z"}}),
            ),
            ("trivy/vulnerability", json!({"Vulnerabilities": [{"VulnerabilityID": "a"}]})),
            (
                "trivy/vulnerability-fail-test",
                json!({"Vulnerabilities": [{"VulnerabilityID": "b"}]}),
            ),
            ("vex/cyclone-dx", json!({"vulnerabilities": [{"id": "a"}]})),
        ];
        let registry = &self.world.registry;
        let mut subjects = vec![image.clone()];
        for (artifact_type, json) in referrers {
            let types = [artifact_type, "application/json"];
            subjects.push(
                registry.push_referrer(SAMPLE, &image, types, json.to_string().as_bytes()).await,
            );
        }
        for subject in subjects {
            let (media_type, envelope) = self.world.notation("a").jws(&subject);
            registry.push_referrer(SAMPLE, &subject, [SIGNATURE, media_type], &envelope).await;
        }
        for (repository, tags, digest, flags) in [
            (SAMPLE, "cosign-oci11", "", "--registry-referrers-mode=oci-1-1"),
            (SAMPLE, "tsa", "", "+log +timestamp"),
            ("kyverno/test-verify-image-rollback", "signed-1", "e0cc6dba", "+log"),
            ("kyverno/test-verify-image-rollback", "signed-2", "0fc1f3b7", "+log"),
            ("stefanprodan/podinfo", "6.3.3 6.3.4 6.3.5", "", "+log"),
        ] {
            self.push(repository, tags, digest).await;
            self.world.sign(repository, "a", flags).await;
        }
    }

    async fn push_signed_by_workflows(&mut self) {
        self.push(SAMPLE, "signed-keyless", "445a99db").await;
        self.push("sigstore/cosign/cosign", "latest", "33a6a55d").await;
        self.push("kyverno/zulu", "latest v0.0.14", "476b21f1").await;
        let example = "vishal-chdhry/artifact-attestation-example";
        self.push(example, "artifact-attestation", "").await;
        self.push("kyverno/test-images/cosign", "github-attestation", "").await;

        let world = &self.world;
        let by = |subject: &str| world.keyless(Some(subject), true) + " +log";
        let release = workflow("chipzoller/zulu", "slsa-generic-keyless.yaml@refs/tags/v0.0.14");
        for repository in ["kyverno/zulu", "sigstore/cosign/cosign"] {
            world.sign(repository, "c", &by(&release)).await;
        }
        let scanner = workflow("chipzoller/zulu", "vulnerability-scan.yaml@refs/heads/main");
        let build = json!({"buildDefinition": {"buildType": "https://actions.github.io/buildtypes/workflow/v1"}});
        for (repository, subject, predicate_type, predicate, flags) in [
            (
                "kyverno/zulu",
                SLSA,
                "https://slsa.dev/provenance/v0.2",
                json!({"builder": {"id": SLSA}, "buildType": "a"}),
                "",
            ),
            (
                "kyverno/zulu",
                &scanner,
                "https://cosign.sigstore.dev/attestation/vuln/v1",
                json!({"scanner": {"uri": "pkg:github/aquasecurity/trivy@0.34.0"}}),
                "",
            ),
            (
                example,
                &workflow(example, "build-attested-image.yaml@refs/heads/main"),
                "https://slsa.dev/provenance/v1",
                build.clone(),
                "+bundle",
            ),
            (
                "kyverno/test-images/cosign",
                &workflow("kyverno/test-images", "cosign.yml@refs/heads/main"),
                "https://slsa.dev/provenance/v1",
                build,
                "+bundle",
            ),
        ] {
            world
                .attest_to(
                    repository,
                    "c",
                    predicate_type,
                    &predicate,
                    &format!("{} {flags}", by(subject)),
                )
                .await;
        }
    }

    /// `replica` with the way to these images.
    pub fn reached_by(&self, replica: Launch) -> Launch {
        let replica =
            replica.env("HTTPS_PROXY", &self.proxy.url).env("NO_PROXY", "127.0.0.1,localhost");
        let replica = replica.env("USHER_REGISTRY_CA_FILE", self.world.path("ca.pem"));
        replica.env("USHER_TRUSTED_ROOT", self.world.path("trusted_root.json"))
    }

    /// A file of a test, with the keys, digests and issuer of these images.
    pub fn adapt(&self, text: &str) -> String {
        let mut text = text.replace("https://token.actions.githubusercontent.com", ISSUER);
        text = text.replace(r"token\.actions\.githubusercontent.+", r"tokens\.git.+");
        // cosign 3 signs only a type that is a URI.
        text = text.replace(
            ": cosign.sigstore.dev/attestation",
            ": https://cosign.sigstore.dev/attestation",
        );
        for (start, own) in &self.digests {
            while let Some(position) = text.find(&format!("sha256:{start}")) {
                text.replace_range(position..position + own.len(), own);
            }
        }
        let key = public_pem(&self.world.keys["a"]);
        if let Some((before, after)) = text.split_once("cosign.pub: LS0t") {
            let after = after.split_once('\n').unwrap_or_default().1;
            return format!("{before}cosign.pub: {}\n{after}", BASE64_STANDARD.encode(key));
        }
        // A signed manifest brings its signatures with it.
        if text.contains("manifests:") {
            return text;
        }
        let certificates = if text.contains("tsaCertChain") {
            self.world.sigstore.timestamps.chain()
        } else {
            self.world.company.root.pem()
        };
        replace_pem(&replace_pem(&text, "PUBLIC KEY", &key), "CERTIFICATE", &certificates)
    }
}

/// Puts `own` in the place of the first run of PEM blocks with this label, wherever that run stands. A
/// second key in one file is thus still one that has signed nothing.
fn replace_pem(text: &str, label: &str, own: &str) -> String {
    let block = format!("-----BEGIN {label}-----[^-]*-----END {label}-----");
    let Some(found) = Regex::new(&format!(r"{block}(\s*{block})*")).unwrap().find(text) else {
        return text.to_owned();
    };
    let theirs = text.get(found.range()).unwrap();
    let (_, body) = theirs.split_once(&format!("{label}-----")).unwrap();
    // In a quoted text a line ends in `\n`, and in a block the next one is indented.
    let line_break =
        if body.starts_with("\\n") { "\\n" } else { body.strip_suffix(body.trim_start()).unwrap() };
    text.replace(theirs, &Vec::from_iter(own.lines()).join(line_break))
}
