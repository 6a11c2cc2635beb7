//! Certificates change under steady traffic, and no call fails.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::{governed_traffic, installed};
use crate::support::client::{Endpoint, Protocol};
use crate::support::control_plane::ControlPlane;
use crate::support::installation::{Installation, leader};
use crate::support::pki::{Pki, SERVICE_NAME};
use crate::support::usher::Usher;
use crate::support::wait;

fn decode(text: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).unwrap()).unwrap()
}

/// Empty while there is no Secret.
pub async fn shared_ca(installation: &Installation) -> String {
    decode(&installation.get("/api/v1/namespaces/usher/secrets/usher-tls").await["data"]["ca.crt"])
}

/// Whether every replica serves from `ca`, and the webhooks trust that alone.
async fn has_settled_on(installation: &Installation, replicas: &[Usher], ca: &str) -> bool {
    let mut has = true;
    for phase in ["mutating", "validating"] {
        let webhook = &installation.configuration(phase).await["webhooks"][0];
        has &= decode(&webhook["clientConfig"]["caBundle"]) == ca;
    }
    for replica in replicas.iter().filter(|_| has).collect::<Vec<_>>() {
        let endpoint =
            Endpoint { name: SERVICE_NAME.into(), ..Endpoint::new(replica.webhook.address, ca) };
        has &= endpoint.handshake(Protocol::Http1).await.is_ok();
    }
    has
}

async fn until_replaced(installation: &Installation, replicas: &[Usher], old: &str) -> String {
    wait::until_ok("a new CA", async || match shared_ca(installation).await {
        ca if ca != old && !ca.is_empty() && has_settled_on(installation, replicas, &ca).await => {
            Ok(ca)
        }
        _ => Err("not everywhere".into()),
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn usher_rotates_its_own() {
    let Some(installation) = installed("--set certificates.lifetime=50s").await else { return };
    let mut replicas = installation.two_replicas().await;
    let made = |usher: &Usher| usher.logs("made a new CA and certificate").len();
    assert_eq!(replicas.iter().map(made).min(), Some(0), "both replicas made a CA");
    let traffic = governed_traffic(&installation).await;
    let first = until_replaced(&installation, &replicas, "").await;
    let expiry = async |usher: &Usher| {
        usher.metrics().await.count("usher_certificate_expiry_timestamp_seconds", &[])
    };
    let first_expiry = expiry(&replicas[0]).await;

    let second = until_replaced(&installation, &replicas, &first).await;
    traffic.check("a rotation before expiry", |_| false).await;
    assert!(expiry(&replicas[0]).await > first_expiry);

    // The leader leaves in the middle of this one, and a replica starts in it.
    let old = replicas.remove(leader(&replicas).await);
    installation.plane.kubectl.run("delete secret usher-tls -n usher").await.succeeds();
    wait::until("a new Secret", async || !shared_ca(&installation).await.is_empty()).await;
    old.process.terminate();
    replicas.push(installation.replica().await);
    let third = until_replaced(&installation, &replicas, &second).await;
    traffic.check("a Secret that is deleted", |_| false).await;

    let spoil = r#"patch secret usher-tls -n usher -p {"stringData":{"tls.key":"none"}}"#;
    installation.plane.kubectl.run(spoil).await.succeeds();
    until_replaced(&installation, &replicas, &third).await;
    traffic.check("a Secret that is spoilt", |_| false).await;

    // An upgrade to certificates from files: no old replica stops before the new one is ready.
    let files = ["--tls-cert=tls/tls.crt", "--tls-key=tls/tls.key"];
    let _upgraded = installation.run(installation.pod().args(files)).await;
    for old in &replicas {
        old.process.terminate();
    }
    for old in &replicas {
        old.process.wait_for_exit().await;
    }
    traffic.check("a change of issuer", |_| false).await;
}

/// As cert-manager's Secret does, which each kubelet mounts anew in its own time.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn files_change_on_one_replica_after_the_other() {
    let options =
        "--set certificates.certManager.enabled=true,certificates.certManager.issuerRef.name=own";
    let Some(plane) = ControlPlane::start().await else { return };
    plane.install_crds("tests/fixtures/operator-crds.yaml").await;
    let (installation, mut pki, mut replicas) =
        (plane.install(options).await, Pki::generate(), Vec::new());
    for _ in 0..2 {
        let pod = installation.pod();
        pki.write(&pod.dir().join("tls"));
        replicas.push(installation.run(pod).await);
    }
    let traffic = governed_traffic(&installation).await;
    for leader_first in [true, false] {
        pki = Pki::generate();
        let first = leader(&replicas).await ^ usize::from(!leader_first);
        for replica in [first, first ^ 1] {
            pki.write(&replicas[replica].dir().join("tls"));
            for _ in 0..4 {
                traffic.flow().await;
            }
        }
        wait::until("the new CA", async || has_settled_on(&installation, &replicas, &pki.ca).await)
            .await;
        traffic.check("new files", |_| false).await;
    }

    let own = Pki::self_signed();
    replicas.iter().for_each(|replica| own.write(&replica.dir().join("tls")));
    wait::until("a certificate that is its own CA", async || {
        let webhook = &installation.configuration("validating").await["webhooks"][0];
        decode(&webhook["clientConfig"]["caBundle"]) == own.ca
    })
    .await;
    traffic.check("a self-signed certificate", |_| false).await;
}
