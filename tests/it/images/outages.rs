//! A registry or a TUF mirror that does not answer.

use super::*;
use crate::support::images::{ISSUER, SUBJECT, World};
use crate::support::process::free_address;
use crate::support::stand_in::{Transport, respond};

fn auditing(policy: Value) -> Value {
    if policy["kind"] != "ClusterPolicy" {
        return with_spec(policy, "validationActions", json!(["Audit"]));
    }
    with_spec(policy, "validationFailureAction", json!("Audit"))
}

#[tokio::test]
async fn an_outage_names_its_cause_and_follows_the_failure_policy() {
    let world = World::start().await;
    let unsigned = &world.image("unsigned").await;
    let broken = world
        .intercept(Transport::Plain, |asked| {
            Some(respond(asked.path.split('/').nth(2)?.parse().ok()?, &[("retry-after", "0")], ""))
        })
        .await;
    let digest = world.digest("unsigned");
    let images = [
        (format!("{}/app:v1", free_address()), "Connection refused"),
        (format!("{}/429:v1", broken.address), "HTTP 429"),
        (format!("{}/429@{digest}", broken.address), "HTTP 429"),
        (format!("{}/503@{digest}", broken.address), "HTTP 503"),
    ];
    // A `map` stops at its first error.
    let mapping = "images.containers.map(i, verifyImageSignatures(i, [attestors.a])).all(n, n > 0)";
    let mapping = with_spec(signed_by_a_in_cel(), "validations", json!([{"expression": mapping}]));
    for policy in [signed_by_a(), signed_by_a_in_cel(), mapping] {
        let closed = world.usher(std::slice::from_ref(&policy)).start().await;
        let open = with_spec(policy.clone(), "failurePolicy", json!("Ignore"));
        let open = world.usher(&[open]).start().await;
        let audit = world.usher(&[auditing(policy)]).start().await;
        for (image, cause) in &images {
            assert_has(&verdict(&closed, &[image]).await, cause);
            assert_eq!(verdict(&open, &[image]).await, "allowed", "{image}");
            assert_eq!(verdict(&audit, &[image]).await, "allowed", "{image}");
            // An error that is ignored must not take an unsigned image with it.
            assert_has(&verdict(&open, &[image, unsigned]).await, "no signatures found");
        }
        assert_eq!(verdict(&audit, &[unsigned]).await, "allowed");
    }
}

#[tokio::test]
async fn an_attestor_that_cannot_be_asked_is_an_error_and_no_missing_signature() {
    let world = World::start().await;
    let [by_a, by_b] = [&world.image("by-a").await, &world.image("by-b").await];
    let mut in_cel = signed_by_a_in_cel();
    let unknown = yaml(
        "{name: b, cosign: {key: {kms: k8s://ops/missing}, ctlog: {insecureIgnoreTlog: true}}}",
    );
    in_cel["spec"]["attestors"].as_array_mut().unwrap().push(unknown);
    in_cel["spec"]["validations"][0]["expression"] =
        "images.containers.all(i, verifyImageSignatures(i, [attestors.a, attestors.b]) == 2)"
            .into();
    let both = [by_key("k8s://ops/missing")[0].take(), by_key("$KEY_A")[0].take()];
    for policy in [verifying("signed", &json!({"attestors": both})), in_cel] {
        let closed = world.usher(std::slice::from_ref(&policy)).start().await;
        assert_has(&verdict(&closed, &[by_a]).await, "the Secret ops/missing was not found");
        let open =
            world.usher(&[with_spec(policy, "failurePolicy", json!("Ignore"))]).start().await;
        assert_eq!(verdict(&open, &[by_a]).await, "allowed");
        assert_has(&verdict(&open, &[by_b]).await, "invalid signature");
    }
}

#[tokio::test]
async fn a_busy_registry_is_asked_again() {
    let world = World::start().await;
    world.image("by-a").await;
    let busy = world
        .intercept(Transport::Plain, |asked| match asked.number % 3 {
            1 => Some(respond(429, &[("retry-after", "0")], "")),
            2 => Some(respond(502, &[], "")),
            _ => None,
        })
        .await;
    let usher = world.usher(&[signed_by_a()]).start().await;
    assert_eq!(verdict(&usher, &[&format!("{}/by-a:v1", busy.address)]).await, "allowed");
    assert_eq!(busy.seen().len(), 9);
}

#[tokio::test]
async fn a_tuf_mirror_is_needed_only_for_what_the_policy_does_not_give() {
    let world = World::start().await;
    let [keyless, by_a] = [&world.image("keyless").await, &world.image("by-a").await];
    let entry =
        json!({"keyless": {"subject": SUBJECT, "issuer": ISSUER, "rekor": {"url": "$SIGSTORE"}}});
    let policy = verifying("keyless", &json!({"attestors": [{"entries": [entry]}]}));
    let timestamp = world.sigstore.tuf.lock().unwrap().remove("timestamp.json").unwrap();
    world.sigstore_server.take_seen();

    for keyed in [signed_by_a(), signed_by_a_in_cel()] {
        assert_eq!(verdict(&world.usher(&[keyed]).start().await, &[by_a]).await, "allowed");
    }
    assert!(world.sigstore_server.seen().is_empty());
    let open = with_spec(policy.clone(), "failurePolicy", json!("Ignore"));
    assert_eq!(verdict(&world.usher(&[open]).start().await, &[by_a]).await, "allowed");
    let usher = world.usher(std::slice::from_ref(&policy)).start().await;
    assert_has(&verdict(&usher, &[keyless]).await, "failed to get the trust root: TUF at http://");

    let change =
        |name: &str, text: String| world.sigstore.tuf.lock().unwrap().insert(name.to_owned(), text);
    change("timestamp.json", timestamp);
    let root = world.sigstore.trusted_root();
    change("targets/trusted_root.json", root.replace("2020-", "2019-"));
    let usher = world.usher(std::slice::from_ref(&policy)).start().await;
    assert_has(&verdict(&usher, &[keyless]).await, "failed to get the trust root");
    change("targets/trusted_root.json", root);
    crate::support::wait::until("the mirror", async || {
        verdict(&usher, &[keyless]).await == "allowed"
    })
    .await;

    let launch =
        Usher::launch().policies(&world.stream(&[policy])).args(["--allow-registry=127.0.0.1"]);
    let usher =
        launch.args(["--trusted-root"]).args([world.path("trusted_root.json")]).start().await;
    assert_eq!(verdict(&usher, &[keyless]).await, "allowed");
}
