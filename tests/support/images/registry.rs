//! A real registry on loopback, `crane registry serve`, and what tests push to it.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::digest_of;
use crate::support::client::{Connection, Reply};
use crate::support::process::{Process, free_address};
use crate::support::stand_in::{Asked, Response, respond};
use crate::support::{repo_path, wait};

pub const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
pub const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// The path of a program of conda-forge, which is installed if need be.
pub fn program(name: &str, version: &str) -> PathBuf {
    static INSTALLING: std::sync::Mutex<()> = std::sync::Mutex::new(());
    let _one_at_a_time = INSTALLING.lock();
    let mut command = Command::new(repo_path("scripts/conda-prefix.sh"));
    let output = command.arg(format!("{name}={version}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    PathBuf::from(String::from_utf8(output.stdout).unwrap().trim()).join("bin").join(name)
}

/// It speaks plain HTTP, asks for no credentials, and has no API for referrers.
pub struct Registry {
    pub address: SocketAddr,
    _process: Process,
}

impl Registry {
    pub async fn start() -> Self {
        let address = free_address();
        let mut command = Command::new(program("crane", "0.21"));
        command.args(["registry", "serve", "--address", &address.to_string()]);
        let process = Process::spawn("crane", &mut command);
        wait::until("the registry", async || Connection::plain(address).await.is_ok()).await;
        Self { address, _process: process }
    }

    async fn send(
        &self,
        method: &str,
        path: &str,
        content_type: Option<&str>,
        body: &[u8],
    ) -> Reply {
        let mut connection = Connection::plain(self.address).await.unwrap();
        connection
            .send(method, &format!("/v2/{path}"), content_type, body.to_vec().into())
            .await
            .unwrap()
    }

    /// A manifest or a blob, below `/v2/`.
    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, None, &[]).await
    }

    pub async fn delete(&self, path: &str) {
        assert_eq!(self.send("DELETE", path, None, &[]).await.status, 202);
    }

    /// Gives its descriptor.
    pub async fn push_blob(&self, repository: &str, media_type: &str, bytes: &[u8]) -> Value {
        let digest = digest_of(bytes);
        let reply = self
            .send("POST", &format!("{repository}/blobs/uploads/?digest={digest}"), None, bytes)
            .await;
        assert_eq!(reply.status, 201, "{}", reply.text());
        json!({"mediaType": media_type, "digest": digest, "size": bytes.len()})
    }

    /// Under `tag`, or else under its digest alone. Gives its descriptor.
    pub async fn push_manifest(
        &self,
        repository: &str,
        tag: Option<&str>,
        manifest: &Value,
    ) -> Value {
        let bytes = manifest.to_string().into_bytes();
        let digest = digest_of(&bytes);
        let media_type = manifest["mediaType"].as_str();
        let path = format!("{repository}/manifests/{}", tag.unwrap_or(&digest));
        let reply = self.send("PUT", &path, media_type, &bytes).await;
        assert_eq!(reply.status, 201, "{}", reply.text());
        json!({"mediaType": media_type, "digest": digest, "size": bytes.len()})
    }

    /// An image with one layer, which `word` makes unlike all others.
    pub async fn push_image(&self, repository: &str, tag: &str, word: &str, layer: &[u8]) -> Value {
        let config = json!({
            "architecture": "amd64", "os": "linux", "created": "2026-01-01T00:00:00Z",
            "config": {"User": "1000", "Labels": {"org.example.word": word}},
            "rootfs": {"type": "layers", "diff_ids": [digest_of(layer)]},
        });
        self.push_configured(repository, tag, &config, layer).await
    }

    pub async fn push_configured(
        &self,
        repository: &str,
        tag: &str,
        config: &Value,
        layer: &[u8],
    ) -> Value {
        let config = config.to_string().into_bytes();
        let config =
            self.push_blob(repository, "application/vnd.oci.image.config.v1+json", &config).await;
        let layer =
            self.push_blob(repository, "application/vnd.oci.image.layer.v1.tar+gzip", layer).await;
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]});
        self.push_manifest(repository, Some(tag), &manifest).await
    }

    /// An artifact with one layer that refers to `subject`, listed under the fallback tag.
    pub async fn push_referrer(
        &self,
        repository: &str,
        subject: &Value,
        [artifact_type, media_type]: [&str; 2],
        bytes: &[u8],
    ) -> Value {
        let config = self.push_blob(repository, artifact_type, b"{}").await;
        let layer = self.push_blob(repository, media_type, bytes).await;
        let subject = json!({"mediaType": subject["mediaType"], "digest": subject["digest"], "size": subject["size"]});
        let manifest = json!({
            "schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer], "subject": subject,
        });
        let mut descriptor = self.push_manifest(repository, None, &manifest).await;
        descriptor["artifactType"] = artifact_type.into();
        self.list_referrer(repository, &subject, &descriptor).await;
        descriptor
    }

    pub async fn list_referrer(&self, repository: &str, subject: &Value, referrer: &Value) {
        let tag = subject["digest"].as_str().unwrap().replace(':', "-");
        let listed = self.get(&format!("{repository}/manifests/{tag}")).await;
        let mut index = match listed.status {
            200 => listed.json(),
            _ => json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": []}),
        };
        index["manifests"].as_array_mut().unwrap().push(referrer.clone());
        self.push_manifest(repository, Some(&tag), &index).await;
    }
}

/// What the registry at `address` answers, for a stand-in that is put before it.
pub async fn forward(address: SocketAddr, asked: &Asked) -> Response {
    let mut connection = Connection::plain(address).await.unwrap();
    let reply =
        connection.send(&asked.method, &asked.path, None, asked.body.clone()).await.unwrap();
    let mut response = respond(reply.status, &[], reply.body);
    *response.headers_mut() = reply.headers;
    response
}

/// The same, as a registry with the API for referrers would answer. A page has `page_size` of them.
pub async fn forward_with_referrers(
    address: SocketAddr,
    asked: &Asked,
    page_size: usize,
) -> Response {
    let Some((repository, digest)) = asked.path.split_once("/referrers/") else {
        return forward(address, asked).await;
    };
    let mut connection = Connection::plain(address).await.unwrap();
    let mut manifest = async |reference: &str| {
        let reply = connection.get(&format!("{repository}/manifests/{reference}")).await.unwrap();
        if reply.status == 200 { reply.json() } else { json!({"manifests": []}) }
    };
    let mut all =
        manifest(&digest.replace(':', "-")).await["manifests"].as_array().unwrap().clone();
    for listed in &mut all {
        let own = manifest(listed["digest"].as_str().unwrap()).await;
        listed["artifactType"] =
            own.get("artifactType").unwrap_or(&own["config"]["mediaType"]).clone();
    }
    let start = asked.parameter("start").parse().unwrap_or(0);
    let end = all.len().min(start + page_size);
    let link = format!("<{}?start={end}>; rel=\"next\"", asked.path);
    let headers = [("content-type", INDEX), ("link", &link)];
    let page = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": all[start..end]});
    respond(200, &headers[..1 + usize::from(end < all.len())], page.to_string())
}
