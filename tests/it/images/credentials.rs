//! Registries that ask for credentials, and who may use which.

use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::support::images::World;
use crate::support::stand_in::{Asked, Response, StandIn, Transport, respond, respond_json};

const PASSWORD: &str = "correct-horse-battery";

pub fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// The answer of a registry that takes only `authorization`, unless the request has that.
pub fn demand(asked: &Asked, authorization: &str, challenge: &str) -> Option<Response> {
    (asked.header("authorization") != authorization)
        .then(|| respond(401, &[("www-authenticate", challenge)], ""))
}

pub fn pull_secret(namespace: &str, name: &str, host: &str, entry: &Value) -> Value {
    let config = json!({"auths": {host: entry}}).to_string();
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": namespace, "name": name},
        "type": "kubernetes.io/dockerconfigjson", "data": {".dockerconfigjson": BASE64_STANDARD.encode(config)},
    })
}

pub fn login() -> Value {
    json!({"username": "ci", "password": PASSWORD})
}

/// With the image `by-a`, for [`login`] alone.
pub async fn private_registry(world: &World) -> StandIn {
    world.image("by-a").await;
    world
        .intercept(Transport::Plain, |asked| {
            demand(asked, &basic("ci", PASSWORD), "Basic realm=\"r\"")
        })
        .await
}

fn pulling(image: &str, secrets: &[&str]) -> Review {
    let mut pod = pod_of(&[image]);
    pod["spec"]["imagePullSecrets"] = secrets.iter().map(|name| json!({"name": name})).collect();
    Review::create(pod)
}

fn naming(secret: &str) -> [Value; 2] {
    let credentials = json!({"secrets": [secret]});
    let entry = json!({"attestors": by_key("$KEY_A"), "imageRegistryCredentials": credentials});
    [verifying("signed", &entry), with_spec(signed_by_a_in_cel(), "credentials", credentials)]
}

#[tokio::test]
async fn pull_secrets_of_the_pod_the_policy_and_the_operator_are_all_tried() {
    let world = World::start().await;
    let registry = private_registry(&world).await;
    let host = &registry.address.to_string();
    let image = &format!("{host}/by-a:v1");
    let secrets = [
        pull_secret("shop", "own", host, &login()),
        pull_secret("shop", "stale", host, &json!({"auth": BASE64_STANDARD.encode("ci:stale")})),
        pull_secret(
            "shop",
            "elsewhere",
            "other.test",
            &json!({"username": "other", "password": "other"}),
        ),
        pull_secret("kyverno", "global", host, &login()),
        pull_secret("ops", "shared", host, &login()),
    ];
    let launch = |policy: Value| world.usher(&[&secrets[..], &[policy]].concat());

    let usher = launch(signed_by_a()).start().await;
    assert_eq!(verdict_of(&usher, &pulling(image, &["missing", "stale", "own"])).await, "allowed");
    // What those credentials have shown is not for others.
    let pinned = &format!("{image}@{}", world.digest("by-a"));
    for others in [&[][..], &["stale"], &["elsewhere"], &["../ops/shared"], &["ops/shared"]] {
        assert_ne!(verdict_of(&usher, &pulling(pinned, others)).await, "allowed", "{others:?}");
    }
    assert!(registry.seen().iter().all(|it| it.header("authorization") != basic("other", "other")));
    assert!(!usher.process.output().contains(PASSWORD));

    for policy in [naming("global"), naming("ops/shared")].concat() {
        assert_eq!(
            verdict_of(&launch(policy).start().await, &pulling(image, &["stale"])).await,
            "allowed"
        );
    }
    let usher = launch(signed_by_a()).args(["--image-pull-secret=global"]).start().await;
    assert_eq!(verdict_of(&usher, &pulling(image, &["stale"])).await, "allowed");
}

#[tokio::test]
async fn a_namespaced_policy_has_only_the_secrets_of_its_namespace() {
    let world = World::start().await;
    let registry = private_registry(&world).await;
    let host = &registry.address.to_string();
    let image = &format!("{host}/by-a:v1");
    world.file("config.json", &json!({"auths": {host: login()}}).to_string());
    let mut key = pull_secret("ops", "key", host, &json!({}));
    key["stringData"] = json!({"cosign.pub": "$KEY_A"});
    let secrets = [
        pull_secret("shop", "own", host, &login()),
        pull_secret("kyverno", "global", host, &login()),
        pull_secret("ops", "shared", host, &login()),
        key,
    ];
    let verdict = async |policy: Value, image: &str| {
        let launch = world.usher(&[&secrets[..], &[policy]].concat());
        verdict(&launch.args(["--image-pull-secret=global"]).start().await, &[image]).await
    };
    for policy in [naming("global"), naming("ops/shared"), naming("kyverno/global")].concat() {
        assert_ne!(verdict(namespaced(policy), image).await, "allowed");
    }
    assert!(registry.seen().iter().all(|it| it.header("authorization").is_empty()));
    for policy in naming("own") {
        assert_eq!(verdict(namespaced(policy), image).await, "allowed");
    }
    let keyed = verifying("signed", &json!({"attestors": by_key("k8s://ops/key")}));
    let public = &world.tagged("by-a");
    assert_eq!(verdict(keyed.clone(), public).await, "allowed");
    assert_has(&verdict(namespaced(keyed), public).await, "namespace");
}

#[tokio::test]
async fn a_token_is_fetched_once_and_does_not_follow_a_redirect() {
    let world = World::start().await;
    world.image("by-a").await;
    let tokens = world
        .intercept(Transport::Plain, |asked| {
            let is_known = asked.header("authorization") == basic("ci", PASSWORD)
                || asked.parameter("grant_type") == "refresh_token"
                    && asked.parameter("refresh_token") == "refresh";
            let is_for_it = asked.parameter("scope") == "repository:by-a:pull"
                && asked.parameter("service") == "a, b";
            let name = if asked.method == "POST" { "access_token" } else { "token" };
            Some(respond_json(
                if is_known && is_for_it { 200 } else { 401 },
                &json!({name: "ticket"}),
            ))
        })
        .await;
    let (challenge, storage) = (
        format!("Bearer realm=\"{}/token\",service=\"a, b\"", tokens.url),
        world.front.url.clone(),
    );
    let registry = world
        .intercept(Transport::Plain, move |asked| {
            let location = format!("{storage}{}", asked.path);
            let redirect = asked
                .path
                .contains("/blobs/")
                .then(|| respond(307, &[("location", &location)], ""));
            demand(asked, "Bearer ticket", &challenge).or(redirect)
        })
        .await;
    let host = &registry.address.to_string();
    let image = &format!("{host}/by-a:v1");
    let secrets = [
        pull_secret("shop", "password", host, &login()),
        pull_secret("shop", "identity", host, &json!({"identitytoken": "refresh"})),
    ];
    for secret in ["password", "identity"] {
        let usher = world.usher(&[&secrets[..], &[signed_by_a()]].concat()).start().await;
        for _ in 0..3 {
            assert_eq!(verdict_of(&usher, &pulling(image, &[secret])).await, "allowed");
        }
        assert_eq!(tokens.take_seen().len(), 1);
        let stored = world.front.take_seen();
        assert!(stored.len() == 1 && stored[0].header("authorization").is_empty(), "{stored:?}");
        assert_has(&verdict(&usher, &[image]).await, "HTTP 401");
        tokens.take_seen();
    }
}

#[tokio::test]
async fn dockers_configuration_and_its_helpers_give_credentials() {
    let world = World::start().await;
    let registry = private_registry(&world).await;
    let host = &registry.address.to_string();
    let image = &format!("{host}/by-a:v1");
    let answer = json!({"ServerURL": host, "Username": "ci", "Secret": PASSWORD});
    for (name, script) in
        [("good", format!("echo '{answer}'")), ("bad", format!("echo {PASSWORD}; exit 1"))]
    {
        let name = format!("docker-credential-{name}");
        world.file(&name, &format!("#!/bin/sh\nread -r host\n{script}\n"));
        std::fs::set_permissions(world.path(&name), std::fs::Permissions::from_mode(0o755))
            .unwrap();
    }
    let auth = basic("ci", PASSWORD).replace("Basic ", "");
    for (config, flags, expected) in [
        (json!({"auths": {host: {"auth": auth}}}), &[][..], "allowed"),
        (
            json!({"auths": {host: {"auth": auth}}}),
            &["--registry-credential-helper="],
            "authentication required",
        ),
        (json!({"credHelpers": {host: "good"}}), &[], "allowed"),
        (json!({"credsStore": "good"}), &[], "allowed"),
        (json!({"credsStore": "bad"}), &[], "docker-credential-bad has failed"),
    ] {
        world.file("config.json", &config.to_string());
        let usher =
            world.usher(&[signed_by_a()]).env("PATH", world.path("")).args(flags).start().await;
        let verdict = verdict(&usher, &[image]).await;
        assert!(verdict.contains(expected) && !verdict.contains(PASSWORD), "{config}: {verdict}");
    }
}
