//! The reference lists exactly the metrics that the binary has, and the alerts that the chart has.

use std::collections::BTreeSet;
use std::fs;

use crate::support::repo_path;
use crate::support::usher::Usher;

fn read(path: &str) -> String {
    fs::read_to_string(repo_path(path)).unwrap()
}

/// The words of `text` that start with `prefix`, without the suffixes of a metric's series.
fn names(text: &str, prefix: &str) -> BTreeSet<String> {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_');
    let family = |word: &str| {
        let suffixes = ["_total", "_bucket", "_sum", "_count"];
        suffixes.iter().fold(word, |word, suffix| word.trim_end_matches(suffix)).to_owned()
    };
    words.filter(|word| word.starts_with(prefix)).map(family).collect()
}

#[tokio::test]
async fn the_page_lists_every_metric_and_the_chart_uses_no_other() {
    let usher = Usher::launch().policies(&read("examples/policies/fleet.yaml")).start().await;
    let served = names(&usher.metrics().await.0, "usher_");
    let page = read("docs/reference/metrics.md");
    let (table, _) = page.split_once("\n## ").unwrap();
    assert_eq!(names(table, "usher_"), served);

    let chart = read("deploy/chart/files/alerts.yaml") + &read("deploy/chart/files/dashboard.json");
    assert_eq!(names(&(chart + &page), "usher_"), served);
}

#[test]
fn the_page_lists_every_alert() {
    let alerts = names(&read("deploy/chart/files/alerts.yaml"), "Usher");
    assert_eq!(names(&read("docs/reference/alerts.md"), "Usher"), alerts);
}
