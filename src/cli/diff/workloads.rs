//! The real objects whose results change.

use crate::cli::coverage::hash;
use foldhash::HashSet;
use serde::Serialize;
use serde_json::json;
use usher_core::kinds::split_api_version;
use usher_core::manifest::Document;
use usher_core::text::qualified;

use super::comparison::{Comparison, compare};
use super::kinds::kinds_to_try;
use super::search::Witness;
use super::side::Side;
use crate::cli::live::Live;

/// A manifest or a recorded request whose result changes.
#[derive(Serialize)]
pub struct Workload {
    pub resource: String,
    pub operation: &'static str,
    /// Empty for an object of a cluster.
    pub file: String,
    pub line: usize,
    #[serde(flatten)]
    pub comparison: Comparison,
}

/// What has come of each real object under both sides.
#[derive(Default)]
pub struct Workloads {
    pub changed: Vec<Workload>,
    listed: HashSet<u64>,
    pub compared: usize,
    pub differing: usize,
    /// Those for which a lookup has failed.
    pub undecided: usize,
}

impl Workloads {
    pub fn add(&mut self, sides: &[Side<'_>; 2], manifest: &Document<'_>) -> anyhow::Result<()> {
        let witness = Witness::created(json!(manifest.json));
        let (file, line) = manifest.place.as_ref().map_or(("", 0), |it| (it.file, it.line_of("")));
        let resource =
            format!("{} {}", manifest.kind(), qualified(manifest.namespace(), manifest.name()));
        let comparison = compare(sides, &witness, None)?;
        self.count(Workload {
            resource,
            operation: "CREATE",
            file: file.to_owned(),
            line,
            comparison,
        });
        Ok(())
    }

    /// A request that is repeated with the same change is listed once.
    pub fn count(&mut self, workload: Workload) {
        let Workload { resource, operation, comparison, .. } = &workload;
        self.compared += 1;
        if comparison.is_undecided || !comparison.missing_config_maps.is_empty() {
            self.undecided += 1;
        } else if comparison.change.is_some() {
            let changes = [&comparison.old.rules, &comparison.new.rules];
            self.differing += 1;
            if self.listed.insert(hash((
                resource,
                operation,
                &workload.file,
                comparison.change,
                changes,
            ))) {
                self.changed.push(workload);
            }
        }
    }

    /// Those of the kinds that the search tries.
    pub async fn add_stored(&mut self, sides: &[Side<'_>; 2], live: &Live) -> anyhow::Result<()> {
        for kind in kinds_to_try(sides) {
            let (group, version) = split_api_version(&kind.api_version);
            let mut added = Ok(());
            let add = |object: usher_core::json::Json<'_>| {
                if added.is_ok() {
                    added = self.add(sides, &Document::unplaced(object));
                }
            };
            live.each((group, &[version], &kind.kind), [""; 2], add).await?;
            added?;
        }
        Ok(())
    }
}
