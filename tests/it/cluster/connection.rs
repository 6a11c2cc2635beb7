//! A command finds and reaches its cluster as kubectl does.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::cli::{Scratch, policy};
use crate::support::control_plane::ControlPlane;
use crate::support::front::{Front, kubeconfig, status};
use crate::support::kyverno::{config_map, yaml};
use crate::support::pki::Pki;
use crate::support::process::free_address;
use crate::support::service::{Service, id_token};
use crate::support::usher;

/// It fails for the one ConfigMap, by what a lookup has found.
const RULE: &str =
    "context: [{name: found, apiCall: {urlPath: /api/v1/namespaces/default, jmesPath: kind}}],
    validate: {message: 'found a {{found}}', deny: {}}";

/// Scans with these kubeconfigs, in `KUBECONFIG` after a file that is missing. Gives the output.
async fn scan(kubeconfigs: &[Value], variables: &[(&str, &str)]) -> String {
    let mut scratch = Scratch::new().file("policy.yaml", policy("ConfigMap", RULE));
    let mut paths = "missing".to_owned();
    for (index, config) in kubeconfigs.iter().enumerate() {
        scratch = scratch.file(&index.to_string(), config.to_string());
        paths += &format!(":{index}");
    }
    let mut command = tokio::process::Command::from(usher::command());
    command.current_dir(scratch.path("")).args(["scan", "policy.yaml", "-n", "default"]);
    let output =
        command.env("KUBECONFIG", paths).envs(variables.iter().copied()).output().await.unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

#[track_caller]
fn assert_scanned(output: &str) {
    assert!(output.contains("found a Namespace") && output.contains("1 failed"), "{output}");
}

/// An HTTP proxy that leads every CONNECT to `target`, whatever host it names.
async fn tunnel_to(target: SocketAddr) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(async move {
                let (mut client, mut head) = (BufReader::new(client), String::new());
                while client.read_line(&mut head).await? > 2 {}
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?)
                    .await
            });
        }
    });
    address
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_command_reaches_the_cluster_as_kubectl_does() {
    let Some(plane) = ControlPlane::start().await else { return };
    plane.kubectl.apply(&config_map("default", "a", json!({}))).await.succeeds();
    let direct = yaml(&std::fs::read_to_string(&plane.kubectl.kubeconfig).unwrap());
    let unset =
        json!({"apiVersion": "v1", "kind": "Config", "current-context": "", "clusters": null});
    assert_scanned(&scan(&[unset, direct.clone()], &[]).await);
    let output = scan(&[], &[]).await;
    assert!(output.contains("no kubeconfig: give --kubeconfig"), "{output}");

    through_proxies(&plane, &direct).await;
    a_busy_server_is_asked_again(&plane).await;
    an_oidc_token_is_refreshed(&plane).await;

    let (mut old, pki) = (direct.clone(), Pki::generate());
    let [certificate, key] = [pki.version_1(), pki.key].map(|pem| BASE64_STANDARD.encode(pem));
    old["users"][0]["user"] =
        json!({"client-certificate-data": certificate, "client-key-data": key});
    let output = scan(&[old], &[]).await;
    assert!(output.contains("client certificate: it is an X.509 v1 certificate"), "{output}");
}

async fn through_proxies(plane: &ControlPlane, direct: &Value) {
    let (proxy, closed) = (tunnel_to(plane.endpoint.address).await, free_address());
    let url = format!("http://{proxy}");
    // A server on loopback is never proxied by a variable.
    let unused = format!("http://{closed}");
    assert_scanned(&scan(std::slice::from_ref(direct), &[("HTTPS_PROXY", &unused)]).await);

    // Only the proxy leads to this server.
    let mut hidden = direct.clone();
    hidden["clusters"][0]["cluster"]["server"] = json!(format!("https://{closed}"));
    hidden["clusters"][0]["cluster"]["proxy-url"] = json!(url);
    assert_scanned(&scan(&[hidden], &[("HTTPS_PROXY", &unused), ("NO_PROXY", "127.0.0.1")]).await);

    let mut named = direct.clone();
    named["clusters"][0]["cluster"]["server"] = json!("https://cluster.invalid");
    named["clusters"][0]["cluster"]["tls-server-name"] = json!("localhost");
    for variable in [url, proxy.to_string()] {
        assert_scanned(&scan(&[named.clone()], &[("HTTPS_PROXY", &variable)]).await);
    }
}

/// Discovery, the list and the lookup are each refused once.
async fn a_busy_server_is_asked_again(plane: &ControlPlane) {
    let seen = Mutex::new(HashSet::new());
    let front = Front::start(&plane.kubectl.kubeconfig, move |request| {
        seen.lock().unwrap().insert(request.uri().clone()).then(|| status(429, "too many requests"))
    })
    .await;
    assert_scanned(&scan(&[kubeconfig(json!({"server": front.url}), json!({}))], &[]).await);
}

async fn an_oidc_token_is_refreshed(plane: &ControlPlane) {
    let pki = Pki::generate();
    let (issuer, roots) =
        (Service::start(Some(&pki)).await, Scratch::new().file("ca.crt", &pki.ca));
    let front = Front::start(&plane.kubectl.kubeconfig, |request| {
        let is_fresh =
            request.headers()["authorization"] == format!("Bearer {}", id_token(u32::MAX));
        (!is_fresh).then(|| status(401, "the token has ended"))
    })
    .await;
    let provider = json!({"name": "oidc", "config": {
        "idp-issuer-url": issuer.url, "client-id": "kubectl", "id-token": id_token(1), "refresh-token": "r",
    }});
    let config = kubeconfig(json!({"server": front.url}), json!({"auth-provider": provider}));
    assert_scanned(
        &scan(&[config], &[("SSL_CERT_FILE", roots.path("ca.crt").to_str().unwrap())]).await,
    );
    assert_eq!(issuer.seen()[1]["body"], "grant_type=refresh_token&refresh_token=r");
}
