//! `validate.manifests`.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::SigningKey;

use super::*;
use crate::support::images::World;
use crate::support::kyverno::{cluster_policy, config_map};

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A gzipped tar with one file.
fn archive(text: &[u8]) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.set_size(text.len() as u64);
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, "manifest.yaml", text).unwrap();
    gzip(&builder.into_inner().unwrap())
}

/// `object` with the annotations by which `keys` have signed `text`.
pub fn signed(world: &World, mut object: Value, text: &[u8], keys: &[&str]) -> Value {
    let archive = archive(text);
    let annotations = &mut object["metadata"]["annotations"];
    annotations["cosign.sigstore.dev/message"] = BASE64_STANDARD.encode(gzip(&archive)).into();
    for (key, suffix) in keys.iter().zip(["", "_1"]) {
        let signature = BASE64_STANDARD.encode(world.keys[key].sign(&archive).unwrap());
        annotations[format!("cosign.sigstore.dev/signature{suffix}")] = signature.into();
    }
    object
}

/// For objects of this kind, with these fields of `manifests`.
pub fn demanding(kind: &str, manifests: Value) -> Value {
    let selection = json!({"any": [{"resources": {"kinds": [kind], "namespaces": ["shop"]}}]});
    cluster_policy("manifests", json!({"match": selection, "validate": {"manifests": manifests}}))
}

fn settings() -> Value {
    config_map("shop", "settings", json!({"mode": "safe", "free": "a"}))
}

fn changed(mut object: Value, key: &str) -> Value {
    object["data"][key] = "changed".into();
    object
}

#[tokio::test]
async fn an_object_must_be_what_all_attestors_have_signed() {
    let world = World::start().await;
    let attestors = [&by_key("$KEY_A")[0], &by_key("$KEY_B")[0]].map(Value::clone);
    let ignored = json!([{"objects": [{"kind": "ConfigMap"}], "fields": ["data.free"]}]);
    let policy = demanding("ConfigMap", json!({"attestors": attestors, "ignoreFields": ignored}));
    let usher = world.usher(&[with_spec(policy, "failurePolicy", json!("Ignore"))]).start().await;
    let by = |keys| signed(&world, settings(), settings().to_string().as_bytes(), keys);
    let mut stored = by(&["b", "a"]);
    stored["metadata"]["uid"] = "1".into();
    let mut renamed = by(&["a", "b"]);
    renamed["metadata"]["name"] = "other".into();
    let mut shortened = by(&["a", "b"]);
    shortened["data"].as_object_mut().unwrap().remove("mode");
    for (object, expected) in [
        (stored.clone(), "allowed"),
        (changed(stored.clone(), "free"), "allowed"),
        (changed(stored.clone(), "mode"), "diff found; {\"items\":[{\"key\":\"data.mode\""),
        (changed(stored, "more"), "data.more"),
        (shortened, "data.mode"),
        (renamed, "metadata.name"),
        (by(&["a"]), "manifest verification failed; verifiedCount 0; requiredCount 1"),
        (by(&["a", "c"]), "invalid signature"),
        (by(&[]), "signature not found"),
        (settings(), "message not found"),
        (
            signed(&world, settings(), &vec![b' '; 17 << 20], &["a", "b"]),
            "past the limit of 16 MiB",
        ),
    ] {
        assert_has(&verdict_of(&usher, &Review::create(object)).await, expected);
    }
    assert_eq!(verdict_of(&usher, &Review::delete(settings())).await, "allowed");
    assert_eq!(
        verdict_of(&usher, &Review::create(settings()).with("dryRun", true)).await,
        "allowed"
    );
}

#[tokio::test]
async fn the_manifest_may_be_a_signed_image() {
    let world = World::start().await;
    let layer = archive(settings().to_string().as_bytes());
    world.remember("settings", &world.registry.push_image("settings", "v1", "", &layer).await);
    world.sign("settings", "a", "").await;
    for (key, object, expected) in [
        ("$KEY_A", settings(), "allowed"),
        ("$KEY_A", changed(settings(), "mode"), "data.mode"),
        ("$KEY_B", settings(), "invalid signature"),
    ] {
        let policy = demanding(
            "ConfigMap",
            json!({"attestors": by_key(key), "repository": world.tagged("settings")}),
        );
        let usher = world.usher(&[policy]).start().await;
        assert_has(&verdict_of(&usher, &Review::create(object)).await, expected);
    }
}

#[tokio::test]
async fn only_what_an_api_server_adds_may_differ_from_the_manifest() {
    let world = World::start().await;
    let network = yaml(
        "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a, namespace: shop},
          spec: {podSelector: {}}}",
    );
    let mut pod = pod_of(&["app:v1"]);
    pod["spec"]["securityContext"] = json!({"runAsUser": 1000});
    let token = "{name: kube-api-access-x, projected: {sources:
        [{serviceAccountToken: {}}, {configMap: {name: kube-root-ca.crt}}, {downwardAPI: {}}]}}";
    let secret = token.replace("configMap", "secret");
    let policies = ["NetworkPolicy", "Pod", "ConfigMap"].map(|kind| {
        let ignored = json!([{"fields": ["data.free"]}]);
        let mut policy =
            demanding(kind, json!({"attestors": by_key("$KEY_A"), "ignoreFields": ignored}));
        policy["metadata"]["name"] = kind.to_lowercase().into();
        with_spec(policy, "failurePolicy", json!("Ignore"))
    });
    let usher = world.usher(&policies).start().await;
    for (manifest, change, expected) in [
        (&network, "spec: {ingress: [{}]}", "spec.ingress.0"),
        (&network, "spec: {ingress: [{from: [{namespaceSelector: {}}]}]}", "namespaceSelector"),
        (&network, "spec: {ingress: []}", "allowed"),
        (&pod, "spec: {securityContext: {runAsUser: 0}}", "runAsUser"),
        (&pod, "spec: {serviceAccountName: admin}", "serviceAccountName"),
        (&pod, "spec: {serviceAccountName: default, dnsPolicy: ClusterFirst}", "allowed"),
        (&pod, "spec: {dnsPolicy: None}", "dnsPolicy"),
        (&pod, "spec: {tolerations: [{operator: Exists}]}", "tolerations"),
        (&pod, "spec: {tolerations: [{key: node.kubernetes.io/not-ready}]}", "allowed"),
        (&pod, &format!("spec: {{volumes: [{token}]}}"), "allowed"),
        (&pod, &format!("spec: {{volumes: [{secret}]}}"), "spec.volumes.0"),
        (&settings(), "data: {freedom.sh: a}", "data.freedom.sh"),
        (&settings(), "data: {x.data.free: a}", "data.x.data.free"),
    ] {
        let mut object = signed(&world, manifest.clone(), manifest.to_string().as_bytes(), &["a"]);
        json_patch::merge(&mut object, &yaml(change));
        assert_has(&verdict_of(&usher, &Review::create(object)).await, expected);
    }
    let mut elsewhere = settings();
    let image = format!("{}/xx@sha256:{}", crate::support::process::free_address(), "0".repeat(64));
    elsewhere["metadata"]["annotations"] = json!({"cosign.sigstore.dev/resourceBundleRef": image});
    assert_has(&verdict_of(&usher, &Review::create(elsewhere)).await, "Connection refused");
}
