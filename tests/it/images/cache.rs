//! What is kept of a verification, and how many calls a registry gets.

use std::sync::Arc;

use tokio::sync::Barrier;

use super::*;
use crate::support::images::registry::forward;
use crate::support::images::{SCAN, World};
use crate::support::kyverno::config_map;
use crate::support::stand_in::{StandIn, Transport};
use crate::support::wait;

fn calls(world: &World) -> Vec<String> {
    world.front.take_seen().iter().map(|it| format!("{} {}", it.method, it.path)).collect()
}

#[tokio::test]
async fn a_known_digest_costs_no_call_and_a_tag_one() {
    let world = World::start().await;
    let tag = &world.image("front/by-a").await;
    let pinned = &format!("{tag}@{}", world.digest("by-a"));
    let unpinning =
        json!({"attestors": by_key("$KEY_A"), "mutateDigest": false, "verifyDigest": false});
    for policy in [signed_by_a(), signed_by_a_in_cel(), verifying("signed", &unpinning)] {
        let usher = world.usher(&[policy]).start().await;
        assert_eq!(verdict(&usher, &[tag]).await, "allowed");
        assert!(calls(&world).len() > 2);
        assert_eq!(verdict(&usher, &[pinned, pinned]).await, "allowed");
        assert_eq!(calls(&world), [""; 0]);
        assert_eq!(verdict(&usher, &[tag, tag]).await, "allowed");
        assert_eq!(calls(&world), ["HEAD /v2/by-a/manifests/v1"]);
    }
}

#[tokio::test]
async fn a_tag_that_has_moved_is_verified_anew() {
    let world = World::start().await;
    let unpinning =
        json!({"attestors": by_key("$KEY_A"), "mutateDigest": false, "verifyDigest": false});
    for policy in [signed_by_a(), signed_by_a_in_cel(), verifying("signed", &unpinning)] {
        let usher = world.usher(&[policy]).start().await;
        world.push("app").await;
        world.sign("app", "a", "").await;
        assert_eq!(verdict(&usher, &[&world.tagged("app")]).await, "allowed");
        world.push("app").await;
        assert_has(&verdict(&usher, &[&world.tagged("app")]).await, "no signatures found");
    }
}

#[tokio::test]
async fn the_digest_that_was_verified_is_the_one_that_is_pinned() {
    let world = World::start().await;
    world.push("app").await;
    world.sign("app", "a", "").await;
    let signed = world.digest("app");
    world.push("app").await;
    // The tag names the signed image when it is first asked for, and another from then on.
    let first = signed.clone();
    let front = world
        .intercept(Transport::Plain, move |asked| {
            let headers = [("docker-content-digest", &*first)];
            (asked.number == 1).then(|| crate::support::stand_in::respond(200, &headers, ""))
        })
        .await;
    let image = format!("{}/app:v1", front.address);
    for policy in [signed_by_a(), signed_by_a_in_cel()] {
        front.take_seen();
        let usher = world.usher(&[policy]).start().await;
        let (answer, pod) = usher.admit(&Review::create(pod_of(&[&image]))).await;
        assert!(answer.allowed(), "{answer:?}");
        assert_eq!(pod["spec"]["containers"][0]["image"], format!("{image}@{signed}"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn five_hundred_replicas_cause_one_verification() {
    let world = World::start().await;
    let image = &world.image("front/by-a").await;
    for policy in [signed_by_a(), signed_by_a_in_cel()] {
        let usher = world.usher(&[policy]).start().await;
        let connection = usher.connect(crate::support::client::Protocol::Http2).await;
        let replicas = (0..500).map(async |_| {
            let mut review = Review::create(pod_of(&[image]));
            for path in ["/mutate", "/validate"] {
                let reply = connection.shared().post(path, review.bytes()).await.unwrap();
                let answer = crate::support::review::Answer::read(&review, &reply);
                assert!(answer.allowed(), "{answer:?}");
                let object = answer.patched(review.object());
                review = review.with("object", object);
            }
        });
        futures::future::join_all(replicas).await;
        let calls = calls(&world);
        let count = |part: &str| calls.iter().filter(|it| it.contains(part)).count();
        assert_eq!((count(".sig"), count("/blobs/")), (1, 1), "{calls:?}");
    }
}

#[tokio::test]
async fn the_images_of_a_pod_are_verified_side_by_side() {
    let world = World::start().await;
    let names = ["by-a", "by-a-and-b", "index"];
    for name in names {
        world.image(name).await;
    }
    // No tag and no signature is given before all three have been asked for.
    let (address, all_three) = (world.registry.address, Arc::new(Barrier::new(3)));
    let front = StandIn::start(Transport::Plain, move |asked| {
        let all_three = Arc::clone(&all_three);
        async move {
            if asked.path.ends_with("/v1") || asked.path.ends_with(".sig") {
                all_three.wait().await;
            }
            forward(address, &asked).await
        }
    })
    .await;
    let images = names.map(|name| format!("{}/{name}:v1", front.address));
    for policy in [signed_by_a(), signed_by_a_in_cel()] {
        let usher = world.usher(&[policy]).start().await;
        assert_eq!(verdict(&usher, &images.each_ref().map(|it| &**it)).await, "allowed");
    }
}

#[tokio::test]
async fn a_failure_is_kept_for_seconds_only() {
    let world = World::start().await;
    world.push("app").await;
    let image = &format!("{}/app@{}", world.front.address, world.digest("app"));
    let usher = world.usher(&[signed_by_a()]).start().await;
    for _ in 0..20 {
        assert_has(&verdict(&usher, &[image]).await, "no signatures found");
    }
    assert!(calls(&world).iter().filter(|it| it.ends_with(".sig")).count() < 10);
    world.sign("app", "a", "").await;
    wait::until("the new signature", async || verdict(&usher, &[image]).await == "allowed").await;
}

#[tokio::test]
async fn conditions_and_keys_from_variables_are_evaluated_each_time() {
    let world = World::start().await;
    let image = &world.image("front/scanned-twice").await;
    let most = "{{ to_number(request.object.metadata.labels.most) }}";
    let conditions = json!([{"all": [{"key": "{{ critical }}", "operator": "LessThanOrEquals", "value": most}]}]);
    let attestation = json!({"name": "scan", "type": SCAN, "attestors": by_key("{{ keys.data.key }}"), "conditions": conditions});
    let denial =
        json!({"deny": {"conditions": {"all": [{"key": most, "operator": "Equals", "value": 7}]}}});
    let mut policy =
        verifying("scanned", &json!({"attestations": [attestation], "validate": denial}));
    policy["spec"]["rules"][0]["context"] = yaml(
        "[{name: keys, configMap: {namespace: shop, name: '{{ request.object.metadata.labels.keys }}'}}]",
    );
    let keys = |name, key| config_map("shop", name, json!({"key": key}));
    let usher = world.usher(&[policy, keys("a", "$KEY_A"), keys("b", "$KEY_B")]).start().await;
    for (most, keys, expected) in [
        ("3", "a", "allowed"),
        ("2", "a", "attestation checks failed"),
        ("7", "a", "validation in verifyImages failed"),
        ("3", "b", "no matching attestations"),
        ("3", "a", "allowed"),
    ] {
        let mut pod = pod_of(&[image]);
        pod["metadata"]["labels"] = json!({"most": most, "keys": keys});
        assert_has(&verdict_of(&usher, &Review::create(pod)).await, expected);
    }
}

#[tokio::test]
async fn without_use_cache_a_deleted_signature_counts_at_once() {
    let world = World::start().await;
    let image = &world.image("by-a").await;
    let policy = verifying("signed", &json!({"attestors": by_key("$KEY_A"), "useCache": false}));
    let usher = world.usher(&[policy]).start().await;
    assert_eq!(verdict(&usher, &[image]).await, "allowed");
    world.registry.delete(&world.signature_path("by-a", "by-a")).await;
    assert_has(&verdict(&usher, &[image]).await, "no signatures found");
}
