//! The record that Helm keeps of a release. An uninstall deletes what its manifest lists, and does
//! not look at the annotations of the stored objects.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};
use usher_core::json::Arena;
use usher_core::manifest::parse_yaml;
use usher_core::reference::Reference;

use crate::cli::live::Live;
use crate::cluster::{Resource, text_at};

/// A record is at most 1 MiB before it is unpacked.
const MAX_BYTES: u64 = 256 << 20;
const SEPARATOR: &str = "\n---\n";

/// Where Helm's drivers keep a record.
const HOLDERS: [(&str, &str); 2] = [("Secret", "secrets"), ("ConfigMap", "configmaps")];

/// The last revision of a Helm release, with the Secret or ConfigMap that holds it.
pub struct Release {
    holder: Value,
    resource: Resource,
    record: Value,
}

impl Release {
    /// Its last revision, wherever one is. Flux may keep it in another namespace than that of the release.
    pub async fn read(live: &Live, namespace: &str, name: &str) -> anyhow::Result<Vec<Self>> {
        let mut found = Vec::new();
        let selector = format!("owner=helm,name={name}");
        for (kind, plural) in HOLDERS {
            let mut last = BTreeMap::new();
            live.each(("", &[], kind), ["", &selector], |holder| {
                let text = |path: &[&str]| holder.at("metadata").at_path(path).text();
                let revision = text(&["labels", "version"]).parse::<u64>().ok();
                let known =
                    last.entry(text(&["namespace"]).to_owned()).or_insert((None, Value::Null));
                if revision >= known.0 {
                    *known = (revision, json!(holder));
                }
            })
            .await?;
            for (home, (_, holder)) in last {
                let resource = Resource::new("", "v1", plural, &home);
                let record = unpack(text_at(&holder, "/data/release"), layers(&resource))
                    .with_context(|| format!("cannot read the Helm release {home}/{name}"))?;
                if text_at(&record, "/namespace") == namespace {
                    found.push(Self { holder, resource, record });
                }
            }
        }
        anyhow::ensure!(
            !found.is_empty(),
            "no Secret or ConfigMap holds the Helm release {namespace}/{name}; unless that is \
             uninstalled already, an uninstall would delete every policy"
        );
        Ok(found)
    }

    /// Takes objects out of the manifest, and leaves the rest of its text as it is.
    pub fn remove(
        &mut self,
        is_chosen: impl Fn(&Reference) -> bool,
    ) -> anyhow::Result<Vec<Reference>> {
        let mut kept = Vec::new();
        let mut removed = Vec::new();
        for document in text_at(&self.record, "/manifest").split(SEPARATOR) {
            let arena = Arena::new();
            let listed = parse_yaml(&arena, document).map_err(|(_, cause)| anyhow::anyhow!(cause));
            match Some(Reference::of(
                listed.context("cannot read the manifest of the Helm release")?,
            ))
            .filter(&is_chosen)
            {
                Some(listed) => removed.push(listed),
                None => kept.push(document),
            }
        }
        let manifest = kept.join(SEPARATOR);
        self.record.get_mut("manifest").map(|text| std::mem::replace(text, manifest.into()));
        Ok(removed)
    }

    /// Fails if Helm has written the record since it was read.
    pub async fn write(mut self, live: &Live) -> anyhow::Result<()> {
        let mut packer = GzEncoder::new(Vec::new(), flate2::Compression::best());
        packer.write_all(self.record.to_string().as_bytes())?;
        let mut packed = STANDARD.encode(packer.finish()?);
        for _ in 1..layers(&self.resource) {
            packed = STANDARD.encode(packed);
        }
        self.holder.pointer_mut("/data/release").map(|text| std::mem::replace(text, packed.into()));
        let written = live.cluster.update(&self.resource, &self.holder).await;
        written.map(drop).context("cannot write the Helm release")
    }
}

/// How many times the record is encoded in base64.
fn layers(holders: &Resource) -> usize {
    if holders.plural == "secrets" { 2 } else { 1 }
}

fn unpack(text: &str, layers: usize) -> anyhow::Result<Value> {
    let packed = (0..layers).try_fold(Vec::from(text), |text, _| STANDARD.decode(text))?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..]).take(MAX_BYTES).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
