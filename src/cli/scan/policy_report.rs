//! A scan's findings as PolicyReports.

use serde_json::json;

use super::report::{ScanReport, Scanned};
use crate::cli::grading::{Counts, without_blanks};

/// A YAML stream with one report for each object that has findings, named by that object's uid.
pub fn render(report: &ScanReport) -> anyhow::Result<String> {
    let mut stream = String::new();
    for Scanned { api_version, kind, namespace, name, uid, results, .. } in &report.resources {
        let scope = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": name, "uid": uid});
        let mut summary = Counts::default();
        summary.add(results);
        let document = json!({
            "apiVersion": "wgpolicyk8s.io/v1alpha2",
            "kind": if namespace.is_empty() { "ClusterPolicyReport" } else { "PolicyReport" },
            "metadata": without_blanks(json!({"name": if uid.is_empty() { name } else { uid }, "namespace": namespace})),
            "scope": without_blanks(scope),
            "results": Vec::from_iter(results.iter().map(|result| result.report_entry(None))),
            "summary": summary,
        });
        stream += &format!("---\n{}", serde_saphyr::to_string(&document)?);
    }
    Ok(stream)
}
