//! The record that Helm keeps of a release. An uninstall deletes what its manifest lists, and does
//! not look at the annotations of the stored objects.

use std::io::{Read, Write};

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::cli::live::Live;
use crate::cluster::{Resource, text_at};
use crate::model::json::Arena;
use crate::model::manifest::parse_yaml;
use crate::model::reference::Reference;

/// A record is at most 1 MiB before it is unpacked.
const MAX_BYTES: u64 = 256 << 20;
const SEPARATOR: &str = "\n---\n";

pub struct Release {
    secret: Value,
    record: Value,
}

impl Release {
    /// Its last revision, or nothing once it is uninstalled.
    pub async fn read(live: &Live, namespace: &str, name: &str) -> anyhow::Result<Option<Self>> {
        let (mut last, selector) = (None, format!("owner=helm,name={name}"));
        live.each(("", &[], "Secret"), [namespace, &selector], |secret| {
            let revision =
                secret.at_path(&["metadata", "labels", "version"]).text().parse::<u64>().ok();
            if last.as_ref().is_none_or(|(highest, _)| revision > *highest) {
                last = Some((revision, json!(secret)));
            }
        })
        .await?;
        let Some((_, secret)) = last else {
            crate::cli::complain(format_args!(
                "warning: no Secret holds the Helm release {namespace}/{name}"
            ));
            return Ok(None);
        };
        let record = unpack(text_at(&secret, "/data/release"));
        Ok(Some(Self {
            record: record
                .with_context(|| format!("cannot read the Helm release {namespace}/{name}"))?,
            secret,
        }))
    }

    /// Takes objects out of the manifest, and leaves the rest of its text as it is.
    pub fn remove(
        &mut self,
        is_chosen: impl Fn(&Reference) -> bool,
    ) -> anyhow::Result<Vec<Reference>> {
        let (mut kept, mut removed) = (Vec::new(), Vec::new());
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
        let packed = STANDARD.encode(STANDARD.encode(packer.finish()?));
        self.secret.pointer_mut("/data/release").map(|text| std::mem::replace(text, packed.into()));
        let secrets =
            Resource::new("", "v1", "secrets", text_at(&self.secret, "/metadata/namespace"));
        live.cluster
            .update(&secrets, &self.secret)
            .await
            .context("cannot write the Helm release")?;
        Ok(())
    }
}

fn unpack(text: &str) -> anyhow::Result<Value> {
    let (packed, mut json) = (STANDARD.decode(STANDARD.decode(text)?)?, Vec::new());
    GzDecoder::new(&packed[..]).take(MAX_BYTES).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
