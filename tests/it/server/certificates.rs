//! The serving pair: made when absent, and reloaded when it changes.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use super::{POLICY, assert_enforcing, compliant, serve};
use crate::support::client::{Endpoint, Protocol};
use crate::support::pki::{Pki, SERVICE_NAME};
use crate::support::usher::Usher;
use crate::support::wait;

/// Waits until new connections get a certificate from `pki`, and trusts only that from then on.
async fn wait_until_serving(usher: &mut Usher, pki: &Pki) {
    usher.webhook = Endpoint::new(usher.webhook.address, &pki.ca);
    let handshake = async || usher.webhook.handshake(Protocol::Http1).await.is_ok();
    wait::until("the new certificate", handshake).await;
}

/// Publishes `pki` as the kubelet does a Secret: into a new folder, then one symlink is swapped.
fn publish_secret(mount: &Path, generation: &str, pki: &Pki) {
    pki.write(&mount.join(generation));
    let previous = fs::read_link(mount.join("..data"));
    symlink(generation, mount.join("..data_tmp")).unwrap();
    fs::rename(mount.join("..data_tmp"), mount.join("..data")).unwrap();
    match previous {
        Ok(previous) => fs::remove_dir_all(mount.join(previous)).unwrap(),
        Err(_) => {
            for name in ["ca.crt", "tls.crt", "tls.key"] {
                fs::remove_file(mount.join(name)).unwrap();
                symlink(Path::new("..data").join(name), mount.join(name)).unwrap();
            }
        }
    }
}

#[tokio::test]
async fn a_pair_written_in_place_is_reloaded_and_open_connections_live_on() {
    let mut usher = serve().await;
    let mut open = usher.connect(Protocol::Http1).await;
    let old = usher.webhook.clone();

    let pki = Pki::generate();
    pki.write(&usher.dir().join("tls"));
    wait_until_serving(&mut usher, &pki).await;

    assert!(old.handshake(Protocol::Http1).await.is_err());
    assert_eq!(open.post("/validate", compliant().bytes()).await.unwrap().status, 200);
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn a_mounted_secret_is_reloaded_at_each_swap() {
    let launch = Usher::launch().policies(POLICY);
    let mount = launch.dir().join("tls");
    publish_secret(&mount, "..1", &Pki::generate());
    let mut usher = launch.start().await;

    for generation in ["..2", "..3"] {
        let pki = Pki::generate();
        publish_secret(&mount, generation, &pki);
        wait_until_serving(&mut usher, &pki).await;
        assert_enforcing(&usher).await;
    }
}

#[tokio::test]
async fn a_broken_pair_leaves_the_old_one_serving_until_it_is_mended() {
    let pki = Pki::generate();
    for (file, broken) in [("tls/tls.crt", "not a certificate"), ("tls/tls.key", &pki.key)] {
        let mut usher = serve().await;
        usher.write(file, broken);
        usher.process.wait_for_line(&["cannot reload", file]).await;
        assert_enforcing(&usher).await;

        pki.write(&usher.dir().join("tls"));
        wait_until_serving(&mut usher, &pki).await;
    }
}

#[tokio::test]
async fn a_broken_pair_at_start_is_named_and_fatal() {
    for broken in ["not a key", &Pki::generate().key] {
        let (code, output) = Usher::launch().file("tls/tls.key", broken).fail().await;
        assert_eq!(code, Some(2), "{output}");
        assert!(output.contains("tls/tls.key"), "{output}");
    }
}

#[tokio::test]
async fn without_a_certificate_it_makes_one_and_says_so() {
    let mut usher = Usher::launch().policies(POLICY).without_certificate().start().await;
    usher.process.wait_for_line(&["development", "certs"]).await;

    for name in ["localhost", "127.0.0.1", "::1", SERVICE_NAME] {
        usher.webhook.name = name.into();
        assert_enforcing(&usher).await;
    }
    let key = fs::metadata(usher.dir().join("certs/tls.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o077, 0, "others can read the key");
}

#[tokio::test]
async fn only_a_client_of_the_given_ca_gets_an_answer() {
    let [first, second] = [(); 2].map(|()| Pki::generate());
    let launch = || Usher::launch().policies(POLICY).args(["--client-ca", "callers.crt"]);
    let (code, output) = launch().file("callers.crt", "").fail().await;
    assert!(code == Some(2) && output.contains("callers.crt holds no PEM certificate"), "{output}");

    let usher = launch().file("callers.crt", &first.ca).start().await;
    let answers = async |client: Option<&Pki>| {
        let identity = client.map(|pki| (pki.cert.clone(), pki.key.clone()));
        let endpoint = Endpoint { identity, ..usher.webhook.clone() };
        let call = async {
            endpoint.connect(Protocol::Http1).await?.post("/validate", compliant().bytes()).await
        };
        call.await.is_ok_and(|reply| reply.status == 200)
    };
    assert_eq!(
        [answers(Some(&first)).await, answers(Some(&second)).await, answers(None).await],
        [true, false, false]
    );

    usher.write("callers.crt", "not a certificate");
    usher.process.wait_for_line(&["cannot reload the client CA"]).await;
    assert_eq!([answers(Some(&first)).await, answers(None).await], [true, false]);

    usher.write("callers.crt", &second.ca);
    wait::until("the new CA", async || answers(Some(&second)).await).await;
    assert!(!answers(Some(&first)).await);
}

#[tokio::test]
async fn a_certificate_of_version_1_is_named_as_the_cause() {
    let pki = Pki::generate();
    let old = Usher::launch().file("tls/tls.crt", &pki.version_1()).file("tls/tls.key", &pki.key);
    let (code, output) = old.fail().await;
    assert!(code == Some(2) && output.contains("it is an X.509 v1 certificate"), "{output}");

    let launch = Usher::launch().args(["--client-ca", "callers.crt"]).file("callers.crt", &pki.ca);
    let usher = launch.start().await;
    let endpoint = Endpoint { identity: Some((pki.version_1(), pki.key)), ..usher.webhook.clone() };
    let call = async { endpoint.connect(Protocol::Http1).await?.get("/validate").await };
    assert!(call.await.is_err());
    usher.process.wait_for_line(&["refused a client certificate", "X.509 v1"]).await;
}
