//! TLS, proxies, redirects, pages and limits.

use super::*;
use crate::support::images::registry::{INDEX, MANIFEST};
use crate::support::images::{World, digest_of};
use crate::support::pki::Pki;
use crate::support::stand_in::{Transport, respond};

#[tokio::test]
async fn a_private_ca_must_be_given_even_for_an_allowed_registry() {
    let world = World::start().await;
    world.image("by-a").await;
    let pki = Pki::generate();
    let registry = world.intercept(Transport::Tls(&pki), |_| None).await;
    let image = &format!("{}/by-a:v1", registry.address);
    let launch = || world.usher(&[signed_by_a()]).file("ca.pem", &pki.ca);
    assert_has(&verdict(&launch().start().await, &[image]).await, "invalid peer certificate");
    let usher = launch().args(["--registry-ca-file", "ca.pem"]).start().await;
    assert_eq!(verdict(&usher, &[image]).await, "allowed");
    let (code, said) = launch().args(["--registry-ca-file", "policies/policy.yaml"]).fail().await;
    assert!(code != Some(0) && said.contains("holds no certificate in PEM"), "{said}");
}

/// The address is one for documentation. Only the proxy is dialled.
#[tokio::test]
async fn any_host_is_reached_over_https_through_the_proxy() {
    let world = World::start().await;
    world.image("by-a").await;
    let pki = Pki::generate_for("203.0.113.7");
    let proxy = world.intercept(Transport::Tunnel(&pki), |_| None).await;
    let launch = Usher::launch().policies(&world.stream(&[signed_by_a()])).file("ca.pem", &pki.ca);
    let usher =
        launch.env("HTTPS_PROXY", &proxy.url).args(["--registry-ca-file=ca.pem"]).start().await;
    assert_eq!(verdict(&usher, &["203.0.113.7/by-a:v1"]).await, "allowed");
    assert!(proxy.take_seen().iter().all(|it| it.header("host") == "203.0.113.7"));
    assert_has(&verdict(&usher, &[&world.tagged("by-a")]).await, "is a loopback");
    assert!(proxy.seen().is_empty());
}

#[tokio::test]
async fn referrers_are_read_page_by_page() {
    let world = World::start().await;
    let image = world.push("app").await;
    for number in 0..5 {
        world.registry.push_referrer("app", &image, ["text/note", "text/plain"], &[number]).await;
    }
    world.sign("app", "a", "+bundle").await;
    let registry = world.intercept(Transport::Plain, |_| None).await;
    let usher = world.usher(&[signed_by_a_in_cel()]).start().await;
    assert_eq!(verdict(&usher, &[&format!("{}/app:v1", registry.address)]).await, "allowed");
    let count = |part: &str| registry.seen().iter().filter(|it| it.path.contains(part)).count();
    assert_eq!((count("/referrers/"), count("/manifests/sha256")), (3, 1));
}

/// Each is a failure, so that a registry cannot have an image let through under `Ignore`.
#[tokio::test]
async fn what_is_too_large_or_not_what_was_asked_for_is_refused() {
    let world = World::start().await;
    world.image("by-a").await;
    let signatures = world.registry.get(&world.signature_path("by-a", "by-a")).await.json();
    let registry = world
        .intercept(Transport::Plain, move |asked| {
            let [_, _, case, kind, _] = Vec::from_iter(asked.path.split('/'))[..] else { return None };
            let index = |count: usize| {
                let one = |n: usize| json!({"mediaType": MANIFEST, "digest": digest_of(&n.to_le_bytes()), "size": 1});
                json!({"manifests": Value::from_iter((0..count).map(one))}).to_string()
            };
            let of_index = ("content-type", INDEX);
            let mut manifest = signatures.clone();
            let layer = manifest["layers"][0].clone();
            match case {
                "layer" => manifest["layers"][0]["size"] = (17 << 20).into(),
                "signatures" => manifest["layers"] = vec![layer; 101].into(),
                _ => {}
            }
            Some(match (case, kind) {
                ("referrers", "referrers") => respond(200, &[of_index], index(101)),
                ("pages", "referrers") => respond(200, &[of_index, ("link", "<?n=1>; rel=\"next\"")], index(0)),
                (_, "referrers") => respond(200, &[of_index], index(0)),
                ("manifest", "manifests") => respond(200, &[], vec![b' '; 5 << 20]),
                ("text", "manifests") => respond(200, &[], "<html>"),
                (_, "manifests") => respond(200, &[], manifest.to_string()),
                ("blob", _) => respond(200, &[], vec![b' '; 17 << 20]),
                _ => respond(200, &[], "other content"),
            })
        })
        .await;
    let policy = with_spec(signed_by_a_in_cel(), "failurePolicy", json!("Ignore"));
    let usher = world.usher(&[policy]).start().await;
    for (case, cause) in [
        ("manifest", "past the limit of 4096 KiB"),
        ("layer", "past the limit of 16 MiB"),
        ("blob", "past the limit of 16384 KiB"),
        ("signatures", "past the limit of 100 signatures"),
        ("referrers", "past the limit of 100 referrers"),
        ("pages", "past the limit of 10 pages"),
        ("content", "the content has another digest"),
        ("text", "invalid manifest"),
    ] {
        let image = format!("{}/{case}@{}", registry.address, world.digest("by-a"));
        assert_has(&verdict(&usher, &[&image]).await, cause);
    }
}

#[tokio::test]
async fn redirects_end() {
    let world = World::start().await;
    let again = |asked: &crate::support::stand_in::Asked| {
        Some(respond(302, &[("location", &asked.path)], ""))
    };
    let registry = world.intercept(Transport::Plain, again).await;
    let usher = world.usher(&[signed_by_a()]).start().await;
    let denial = verdict(&usher, &[&format!("{}/app:v1", registry.address)]).await;
    assert_has(&denial, "past the limit of 5 redirects");
}
