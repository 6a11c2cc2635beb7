//! Keeps a large request beside its record, since etcd stores no object past 1.5 MiB.
//!
//! The request is encrypted and cut into parts. Each part is a GenerateRequest of its own, which
//! names no policy and has no work.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::client::Client;
use super::record_store::RecordStore;
use crate::cluster::{ApiError, Resource, Selection, text_at};
use crate::controllers::digest;
use crate::controllers::kyverno::record::generate_request::{KIND, RecordedRequest};

/// A record holds a request once for each rule, and may hold many that wait.
pub const MAX_INLINE_BYTES: usize = 16 << 10;
const PART_BYTES: usize = 1 << 20;
const LABEL: &str = "usher/attachment";
/// A part that no record names for this long was left by a replica that stopped.
const STRAY: Duration = Duration::from_secs(600);

/// Stores `review` in parts. `key` is what the request goes by in `record`, so that another
/// attempt at one write takes the same names.
pub async fn attach(
    request: &mut RecordedRequest,
    review: String,
    (record, key): (&str, &str),
    store: &Resource,
    client: &Client,
) -> Result<(), ApiError> {
    let encrypted = client.key.get().await?.encrypt(&request.seed, review.into_bytes());
    let encrypted = encrypted.ok_or_else(|| "cannot encrypt a GenerateRequest".to_owned())?;
    for (index, part) in encrypted.as_bytes().chunks(PART_BYTES).enumerate() {
        let name = format!("{record}-{:016x}-{index}", digest(key.as_bytes()));
        let document = json!({
            "apiVersion": "kyverno.io/v1",
            "kind": KIND.kind,
            "metadata": {"name": name, "labels": {LABEL: client.install.options.name}},
            "spec": {"attachment": String::from_utf8_lossy(part)},
            "status": {"state": "Completed"},
        });
        client.install.cluster.apply(store, &document).await?;
        request.attachments.push(name);
    }
    Ok(())
}

/// `request` with its whole review.
pub async fn load(
    client: &Client,
    mut request: RecordedRequest,
) -> Result<RecordedRequest, ApiError> {
    let Some(store) = client.store().filter(|_| !request.attachments.is_empty()) else {
        return Ok(request);
    };
    let mut encrypted = String::new();
    for name in &request.attachments {
        let part = client.install.cluster.find(&store, name).await?.unwrap_or_default();
        encrypted.push_str(text_at(&part, "/spec/attachment"));
    }
    let review = client.key.get().await?.decrypt(&request.seed, &encrypted);
    let review = review.and_then(|bytes| String::from_utf8(bytes).ok());
    request.review = review.ok_or_else(|| "a part of the recorded request is lost".to_owned())?;
    Ok(request)
}

/// What this fails to delete is left to [`delete_strays`].
pub async fn delete(client: &Client, names: impl Iterator<Item = &String>) {
    let Some(store) = client.store() else { return };
    for name in names {
        drop(client.install.cluster.delete_named(&store, name).await);
    }
}

/// Deletes the parts that no record has named for a while. It never returns.
pub async fn delete_strays(client: &Client, record_store: &RecordStore<'_>) {
    let mut candidates = BTreeSet::new();
    loop {
        sleep(STRAY).await;
        let mut unnamed = list(client).await.unwrap_or_default();
        record_store
            .each(|record| record.attachments().iter().for_each(|it| _ = unnamed.remove(it)));
        delete(client, unnamed.intersection(&candidates)).await;
        candidates = unnamed;
    }
}

async fn list(client: &Client) -> Result<BTreeSet<String>, ApiError> {
    let Some(store) = client.store() else { return Ok(BTreeSet::new()) };
    let label = format!("{LABEL}={}", client.install.options.name);
    let selection = Selection::all(store, KIND.kind).with_labels(&label).metadata_only();
    Ok(BTreeSet::from_iter(client.install.cluster.list_as_watched(selection).names().await?))
}
