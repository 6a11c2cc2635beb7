//! Keeps a large request beside its record, since etcd stores no object past 1.5 MiB.
//!
//! The request is encrypted and cut into parts. Each part is a GenerateRequest of its own, which
//! names no policy and has no work.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::record::{KIND, Record, Request};
use super::{Shared, Term};
use crate::cluster::{ApiError, Resource, Selection, text_at};
use crate::controllers::digest;

/// A record holds a request once for each rule, and may hold many that wait.
pub const MAX_INLINE_BYTES: usize = 16 << 10;
const PART_BYTES: usize = 1 << 20;
const LABEL: &str = "usher/attachment";
/// A part that no record names for this long was left by a replica that stopped.
const STRAY: Duration = Duration::from_secs(600);

impl Request {
    /// Stores `review` in parts. `key` is what the request goes by in `record`, so that another
    /// attempt at one write takes the same names.
    pub async fn attach(
        &mut self,
        review: String,
        (record, key): (&str, &str),
        store: &Resource,
        shared: &Shared,
    ) -> Result<(), ApiError> {
        let sealed = shared.key.get().await?.seal(&self.seed, review.into_bytes());
        let sealed = sealed.ok_or_else(|| "cannot encrypt a GenerateRequest".to_owned())?;
        for (index, part) in sealed.as_bytes().chunks(PART_BYTES).enumerate() {
            let name = format!("{record}-{:016x}-{index}", digest(key.as_bytes()));
            let document = json!({
                "apiVersion": "kyverno.io/v1",
                "kind": KIND.kind,
                "metadata": {"name": name, "labels": {LABEL: shared.install.options.name}},
                "spec": {"attachment": String::from_utf8_lossy(part)},
                "status": {"state": "Completed"},
            });
            shared.install.cluster.apply(store, &document).await?;
            self.attachments.push(name);
        }
        Ok(())
    }

    /// The same with its whole review.
    pub async fn with_attachments(mut self, shared: &Shared) -> Result<Self, ApiError> {
        let Some(store) = shared.store().filter(|_| !self.attachments.is_empty()) else {
            return Ok(self);
        };
        let mut sealed = String::new();
        for name in &self.attachments {
            let part = shared.install.cluster.find(&store, name).await?.unwrap_or_default();
            sealed.push_str(text_at(&part, "/spec/attachment"));
        }
        let review = shared.key.get().await?.open(&self.seed, &sealed);
        let review = review.and_then(|bytes| String::from_utf8(bytes).ok());
        self.review = review.ok_or_else(|| "a part of the recorded request is lost".to_owned())?;
        Ok(self)
    }
}

impl Record {
    pub fn attachments(&self) -> BTreeSet<String> {
        let taken_up = self.status.rules.iter().filter_map(|entry| entry.request.as_ref());
        self.spec.requests.values().chain(taken_up).flat_map(|it| it.attachments.clone()).collect()
    }
}

impl Term<'_> {
    /// What this fails to delete is a stray.
    pub async fn delete_attachments(&self, names: impl Iterator<Item = &String>) {
        let Some(store) = self.shared.store() else { return };
        for name in names {
            drop(self.install.cluster.delete_named(&store, name).await);
        }
    }

    /// It never returns.
    pub async fn delete_stray_attachments(&self) {
        let mut suspects = BTreeSet::new();
        loop {
            sleep(STRAY).await;
            let mut unnamed = self.list_attachments().await.unwrap_or_default();
            self.ledger
                .each(|record| record.attachments().iter().for_each(|it| _ = unnamed.remove(it)));
            self.delete_attachments(unnamed.intersection(&suspects)).await;
            suspects = unnamed;
        }
    }

    async fn list_attachments(&self) -> Result<BTreeSet<String>, ApiError> {
        let Some(store) = self.shared.store() else { return Ok(BTreeSet::new()) };
        let label = format!("{LABEL}={}", self.install.options.name);
        let selection = Selection::all(store, KIND.kind).with_labels(&label).metadata_only();
        Ok(BTreeSet::from_iter(self.install.cluster.list_as_watched(selection).names().await?))
    }
}
