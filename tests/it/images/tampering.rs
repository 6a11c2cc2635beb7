//! A seeded property: valid material stops counting when any signed or checked field of it changes.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};
use usher_images::cosign::{Artifact, Layer, Verifier};
use usher_images::question::{Cosign, Format, Identity, Keyless, Notary, Pattern, Signer};
use usher_images::{TrustRoot, notary};

use crate::support::images::notation::Signing;
use crate::support::images::{ISSUER, SUBJECT, World};

const ROUNDS: usize = 8;

pub fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64
}

pub fn keyless(subject: &str, issuer: &str) -> Signer {
    let exactly = |text: &str| vec![Pattern::Exact(text.to_owned())];
    let identity = Identity { subject: exactly(subject), issuer: exactly(issuer) };
    Signer::Keyless(Keyless { identities: vec![identity], ..Keyless::default() })
}

/// With one other bit.
pub fn flipped(bytes: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    let position = random.usize(..bytes.len());
    bytes[position] ^= 1 << random.u8(..8);
    bytes
}

/// With one other letter or digit.
pub fn misspelt(text: &str, random: &mut Rng) -> String {
    let positions = Vec::from_iter(text.match_indices(|it: char| it.is_ascii_alphanumeric()));
    let (position, old) = random.choice(positions).unwrap();
    let mut text = text.to_owned();
    text.replace_range(position..=position, if old == "1" { "2" } else { "1" });
    text
}

/// A token of RFC 3161 has parts that nobody signs. This changes its time, or its signature.
fn changed_timestamp(der: &[u8], random: &mut Rng) -> Vec<u8> {
    let time = der.windows(4).position(|it| it[0] == 0x18 && it[2..] == *b"20").unwrap() + 2;
    let part = if random.bool() { time..time + 14 } else { der.len() - 32..der.len() };
    [&der[..part.start], &flipped(&der[part.clone()], random), &der[part.end..]].concat()
}

/// A checkpoint may have signatures of witnesses. This changes what is signed, or every signature.
fn changed_checkpoint(text: &str, random: &mut Rng) -> String {
    let (note, signatures) = text.split_once("\n\n").unwrap();
    if random.bool() {
        return format!("{}\n\n{signatures}", misspelt(note, random));
    }
    let change = |line: &str| {
        let (name, signature) = line.rsplit_once(' ').unwrap();
        let signature = flipped(&BASE64_STANDARD.decode(signature).unwrap(), random);
        format!("{name} {}\n", BASE64_STANDARD.encode(signature))
    };
    format!("{note}\n\n{}", String::from_iter(signatures.lines().map(change)))
}

fn changed_text(pointer: &str, text: &str, random: &mut Rng) -> String {
    if let Ok(number) = text.parse::<u64>() {
        return (number + random.u64(1..1000)).to_string();
    }
    if pointer.ends_with("/checkpoint/envelope") {
        return changed_checkpoint(text, random);
    }
    if let Ok(block) = pem::parse(text) {
        return pem::encode(&pem::Pem::new(block.tag(), flipped(block.contents(), random)));
    }
    let is_token = ["/signedTimestamp", "RFC3161Timestamp", "timestampSignature"]
        .iter()
        .any(|it| pointer.ends_with(it));
    for engine in [BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD] {
        match engine.decode(text) {
            Ok(bytes) if is_token => return engine.encode(changed_timestamp(&bytes, random)),
            Ok(bytes) => return engine.encode(flipped(&bytes, random)),
            Err(_) => {}
        }
    }
    misspelt(text, random)
}

/// For each field that is not empty, its pointer and `json` with a change to it alone. JSON within a
/// text has fields too.
pub fn changes(json: &Value, pointer: &str, random: &mut Rng) -> Vec<(String, Value)> {
    let steps: Vec<String> = match json {
        Value::Object(fields) => {
            fields.keys().map(|key| format!("/{}", key.replace('/', "~1"))).collect()
        }
        Value::Array(items) => (0..items.len()).map(|index| format!("/{index}")).collect(),
        Value::Number(number) => {
            return vec![(
                pointer.to_owned(),
                json!(number.as_i64().unwrap() + random.i64(1..1000)),
            )];
        }
        Value::String(text) if text.starts_with('{') => {
            let inner = changes(&serde_json::from_str(text).unwrap(), pointer, random).into_iter();
            return inner.map(|(pointer, changed)| (pointer, changed.to_string().into())).collect();
        }
        Value::String(text) if !text.is_empty() => {
            return vec![(pointer.to_owned(), changed_text(pointer, text, random).into())];
        }
        _ => Vec::new(),
    };
    let mut all = Vec::new();
    for step in steps {
        for (pointer, changed) in
            changes(json.pointer(&step).unwrap(), &format!("{pointer}{step}"), random)
        {
            let mut whole = json.clone();
            *whole.pointer_mut(&step).unwrap() = changed;
            all.push((pointer, whole));
        }
    }
    all
}

/// Asserts that `material` counts, and that no change to it does.
fn assert_each_change_fails(material: &Value, fields: usize, counts: impl Fn(&Value) -> bool) {
    assert!(counts(material), "{material}");
    let mut random = Rng::with_seed(22);
    for _ in 0..ROUNDS {
        let changes = changes(material, "", &mut random);
        assert!(changes.len() >= fields, "{} fields in {material}", changes.len());
        for (pointer, changed) in changes {
            assert!(!counts(&changed), "a change to {pointer} counts:\n{material}\n{changed}");
        }
    }
}

/// The first layer of a manifest, with the image and the identity that it is to be checked for.
async fn material(world: &World, name: &str, reference: &str) -> Value {
    let manifest = world.registry.get(&format!("{name}/manifests/{reference}")).await.json();
    let layer = &manifest["layers"][0];
    let content =
        world.registry.get(&format!("{name}/blobs/{}", layer["digest"].as_str().unwrap())).await;
    let mut annotations = layer["annotations"].as_object().cloned().unwrap_or_default();
    // The trust root has the chain, and the statement has its type.
    annotations.retain(|key, _| !key.ends_with("/chain") && key.starts_with("dev."));
    json!({
        "digest": world.digest(name), "subject": SUBJECT, "issuer": ISSUER,
        "content": BASE64_STANDARD.encode(content.body), "annotations": annotations,
    })
}

fn text<'v>(material: &'v Value, field: &str) -> &'v str {
    material[field].as_str().unwrap()
}

#[tokio::test]
async fn of_what_cosign_has_signed() {
    let world = World::start().await;
    let root = TrustRoot::from_json(&world.sigstore.trusted_root()).unwrap();
    let attestor = |material: &Value| Cosign {
        signer: keyless(text(material, "subject"), text(material, "issuer")),
        timestamp_chain: world.sigstore.timestamps.chain(),
        ..Cosign::default()
    };
    for (name, suffix) in [("keyless", "sig"), ("scanned-keyless", "att")] {
        world.image(name).await;
        let tag = format!("{}.{suffix}", world.digest(name).replace(':', "-"));
        assert_each_change_fails(&material(&world, name, &tag).await, 10, |material| {
            let attestor = attestor(material);
            let verifier = Verifier::new(&attestor, &root, now()).unwrap();
            let annotations: BTreeMap<_, _> =
                serde_json::from_value(material["annotations"].clone()).unwrap();
            let content = BASE64_STANDARD.decode(text(material, "content")).unwrap();
            let layer = Layer { content: &content, annotations: &annotations };
            let verify = if suffix == "sig" { Verifier::signature } else { Verifier::attestation };
            layer.unverified().is_ok_and(|with| {
                verify(&verifier, text(material, "digest"), &layer, &with).is_ok()
            })
        });
    }

    // With the log, and with only a timestamp.
    for (name, ignores_log) in [("bundle-keyless", false), ("bundle-timestamped", true)] {
        world.image(name).await;
        let listed = world
            .registry
            .get(&format!("{name}/manifests/{}", world.digest(name).replace(':', "-")))
            .await;
        let mut material =
            material(&world, name, text(&listed.json()["manifests"][0], "digest")).await;
        material["content"] =
            serde_json::from_slice(&BASE64_STANDARD.decode(text(&material, "content")).unwrap())
                .unwrap();
        material["annotations"] = Value::Null;
        let media_type = material["content"]["mediaType"].take();
        assert_each_change_fails(&material, 8, |material| {
            let attestor = Cosign {
                format: Format::Bundle,
                ignores_log,
                timestamp_chain: String::new(),
                ..attestor(material)
            };
            let mut bundle = material["content"].clone();
            bundle["mediaType"] = media_type.clone();
            let verifier = Verifier::new(&attestor, &root, now()).unwrap();
            verifier
                .bundle(Artifact::Image(text(material, "digest")), bundle.to_string().as_bytes())
                .is_ok()
        });
    }
}

#[tokio::test]
async fn of_notations_envelopes() {
    let world = World::start().await;
    let image = world.push("app").await;
    let timestamps = &world.sigstore.timestamps;
    for key in ["a", "rsa"] {
        // The trust store has the root.
        let chain = world.company_certificate(key) + &world.company.issuer.pem();
        let signing = Signing { chain, timestamps: Some(timestamps), ..world.notation(key) };
        let counts = |material: &Value, media_type, envelope: &[u8], timestamp_roots| {
            let attestor = Notary { certificates: world.company.root.pem(), timestamp_roots };
            let target = serde_json::from_value(material["image"].clone()).unwrap();
            notary::Verifier::new(&attestor, now())
                .unwrap()
                .verify(&target, media_type, envelope)
                .is_ok()
        };
        let (jws, envelope) = signing.jws(&image);
        let material = json!({"image": image, "envelope": String::from_utf8(envelope).unwrap()});
        assert_each_change_fails(&material, 9, |material| {
            counts(
                material,
                jws,
                text(material, "envelope").as_bytes(),
                timestamps.authority.root.pem(),
            )
        });
        let (cose, envelope) = signing.cose(&image);
        let material = json!({"image": image, "envelope": BASE64_STANDARD.encode(envelope)});
        assert_each_change_fails(&material, 4, |material| {
            counts(
                material,
                cose,
                &BASE64_STANDARD.decode(text(material, "envelope")).unwrap(),
                String::new(),
            )
        });
    }
}
