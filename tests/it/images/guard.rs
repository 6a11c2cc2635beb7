//! The requester chooses the host of an image, and a registry chooses where it sends usher next.

use super::*;
use crate::support::images::World;
use crate::support::pki::Pki;
use crate::support::stand_in::{Transport, respond};

const LOCAL: &str = "is a loopback or link-local address, and --allow-registry does not name it";

#[tokio::test]
async fn by_default_nothing_on_loopback_is_called() {
    let world = World::start().await;
    world.image("by-a").await;
    let pki = Pki::generate_for("localhost");
    let local = world.intercept(Transport::Tls(&pki), |_| None).await;
    let port = local.address.port();
    for policy in [signed_by_a(), signed_by_a_in_cel()] {
        let launch = Usher::launch().policies(&world.stream(&[policy])).file("ca.pem", &pki.ca);
        let usher = launch.args(["--registry-ca-file", "ca.pem"]).start().await;
        for host in ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f.1"] {
            assert_has(&verdict(&usher, &[&format!("{host}:{port}/by-a:v1")]).await, LOCAL);
        }
    }
    assert!(local.seen().is_empty());
}

#[tokio::test]
async fn a_redirect_or_a_realm_does_not_lead_to_loopback_or_to_plain_http() {
    let world = World::start().await;
    let pki = Pki::generate_for("localhost");
    let local = world.intercept(Transport::Tls(&pki), |_| None).await;
    let port = local.address.port();
    let registry = world
        .intercept(Transport::Plain, move |asked| {
            let [_, _, way, scheme, host, ..] = Vec::from_iter(asked.path.split('/'))[..] else {
                return None;
            };
            let url = format!("{scheme}://{host}:{port}/v2/");
            Some(match way {
                "redirect" => respond(307, &[("location", &url)], ""),
                _ => respond(401, &[("www-authenticate", &format!("Bearer realm=\"{url}\""))], ""),
            })
        })
        .await;
    let launch = Usher::launch().policies(&world.stream(&[signed_by_a()])).file("ca.pem", &pki.ca);
    let allowed = registry.address.to_string();
    let usher =
        launch.args(["--registry-ca-file", "ca.pem", "--allow-registry", &allowed]).start().await;
    for way in ["redirect", "realm"] {
        for (target, cause) in [
            ("https/127.0.0.1", LOCAL),
            ("https/localhost", LOCAL),
            ("http/localhost", "is not HTTPS"),
        ] {
            assert_has(&verdict(&usher, &[&format!("{allowed}/{way}/{target}:v1")]).await, cause);
        }
    }
    assert!(local.seen().is_empty());
}

#[tokio::test]
async fn a_log_is_searched_only_if_the_operator_allows_it() {
    let world = World::start().await;
    let image = &world.image("logged-without-receipt").await;
    let keys =
        json!({"publicKeys": "$KEY_A", "rekor": {"url": "$SIGSTORE", "pubkey": "$REKOR_KEY"}});
    let policy = verifying("logged", &json!({"attestors": [{"entries": [{"keys": keys}]}]}));
    let launch = |policy: &Value| {
        let launch = Usher::launch().policies(&world.stream(std::slice::from_ref(policy)));
        launch.args(["--allow-registry", &world.registry.address.to_string()])
    };
    let allowing = ["--allow-service", &world.sigstore_server.url];
    world.sigstore_server.take_seen();
    assert_has(&verdict(&launch(&policy).start().await, &[image]).await, "--allow-service");
    let usher = launch(&namespaced(policy.clone())).args(allowing).start().await;
    assert_has(&verdict(&usher, &[image]).await, "--allow-namespaced-service");
    assert!(world.sigstore_server.seen().is_empty());
    assert_eq!(verdict(&launch(&policy).args(allowing).start().await, &[image]).await, "allowed");
}
