//! What Flux's HelmReleases and Kustomizations deploy.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::json;
use usher_core::json::Json;
use usher_core::manifest::Document;
use usher_expr::encoding::decode_base64;

use super::deployment::{Deployment, Source};
use super::folder::is_chart;
use super::graph::Surroundings;
use super::helm::Release;

/// Where `path` of the source that `reference` names is, if it is at hand.
fn find(
    release: &Document<'_>,
    reference: Json<'_>,
    path: &str,
    around: &Surroundings<'_, '_>,
) -> Option<PathBuf> {
    let kind =
        Some(reference.at("kind").text()).filter(|it| ["Bucket", "GitRepository"].contains(it))?;
    let namespace = reference.at("namespace").as_str().unwrap_or(release.namespace());
    let source = around.find(kind, namespace, reference.at("name").text());
    around.folder.find(
        release,
        source.map_or("", |it| it.json.at_path(&["spec", "url"]).text()),
        path,
    )
}

/// The data of the ConfigMap or Secret that `reference` names. One that is missing is recorded.
fn data(
    release: &Document<'_>,
    reference: Json<'_>,
    around: &mut Surroundings<'_, '_>,
) -> Option<BTreeMap<String, String>> {
    let [kind, name] = ["kind", "name"].map(|key| reference.at(key).text());
    let Some(found) =
        around.find(kind, release.namespace(), name).filter(|it| it.json.get("sops").is_none())
    else {
        if reference.at("optional") != Json::Bool(true) {
            around
                .causes
                .push(format!("the values of {kind} {name} are not at hand, and are left out"));
        }
        return None;
    };
    let decoded =
        |text: &str| String::from_utf8_lossy(&decode_base64(text).unwrap_or_default()).into_owned();
    let entries = ["data", "stringData"].into_iter().flat_map(|field| {
        let is_encoded = (kind, field) == ("Secret", "data");
        let read = move |value: Json<'_>| {
            if is_encoded { decoded(value.text()) } else { value.text().to_owned() }
        };
        found
            .json
            .at(field)
            .members()
            .iter()
            .map(move |(key, value)| ((*key).to_owned(), read(*value)))
    });
    Some(entries.collect())
}

pub fn helm_release(document: &Document<'_>, around: &mut Surroundings<'_, '_>) -> Vec<Deployment> {
    let spec = document.json.at("spec");
    let chart = spec.at_path(&["chart", "spec"]);
    let find_here = |path: Json<'_>| find(document, chart.at("sourceRef"), path.text(), around);
    let Some(path) = find_here(chart.at("chart")).filter(|it| is_chart(it)) else {
        around.causes.push("its chart is not in this repository".to_owned());
        return Vec::new();
    };
    let target = spec.at("targetNamespace").as_str();
    let usual_name =
        || target.map_or(document.name().to_owned(), |it| format!("{it}-{}", document.name()));
    let mut release = Release {
        name: spec.at("releaseName").as_str().map_or_else(usual_name, str::to_owned),
        namespace: target.unwrap_or(document.namespace()).to_owned(),
        value_files: chart
            .at("valuesFiles")
            .items()
            .iter()
            .filter_map(|it| find_here(*it))
            .collect(),
        ..Release::default()
    };
    for reference in spec.at("valuesFrom").items() {
        let key = reference.at("valuesKey").as_str().unwrap_or("values.yaml");
        match (
            data(document, *reference, around).and_then(|mut it| it.remove(key)),
            reference.at("targetPath").as_str(),
        ) {
            (Some(value), Some(path)) => release
                .flags
                .push(format!("--set={path}={}", value.replace('\\', "\\\\").replace(',', "\\,"))),
            (Some(values), None) => release.values.push(values),
            (None, _) => {}
        }
    }
    release.values.extend(spec.get("values").map(|it| it.to_string()));
    release.lacks_values = !around.causes.is_empty();
    let mut deployment =
        Deployment { namespace: release.namespace.clone(), ..Source::Chart(path, release).into() };
    for renderer in spec.at("postRenderers").items().iter().map(|it| it.at("kustomize")) {
        deployment.add_overlay(
            json!({"patches": renderer.at("patches"), "images": renderer.at("images")}),
        );
    }
    deployment.add_overlay(common_metadata(spec));
    vec![deployment]
}

/// As an overlay that changes only the metadata of each object itself.
fn common_metadata(spec: Json<'_>) -> serde_json::Value {
    let fields = spec.at("commonMetadata");
    let named = fields.members().iter().copied().chain([("name", Json::String("any"))]);
    let metadata = serde_json::Value::from_iter(named.map(|(key, value)| (key, json!(value))));
    let patch = json!({"apiVersion": "v1", "kind": "Any", "metadata": metadata}).to_string();
    json!({"patches": (!fields.members().is_empty()).then(|| json!([{"patch": patch, "target": {"name": ".*"}}]))})
}

pub fn kustomization(
    document: &Document<'_>,
    around: &mut Surroundings<'_, '_>,
) -> Vec<Deployment> {
    let spec = document.json.at("spec");
    let Some(path) = find(document, spec.at("sourceRef"), spec.at("path").text(), around)
        .filter(|it| it.is_dir())
    else {
        around.causes.push("its path is not in this repository".to_owned());
        return Vec::new();
    };
    let mut deployment =
        Deployment { sources: around.folder.sources_in(&path, None), ..Deployment::default() };
    deployment.add_overlay(json!({
        "namespace": spec.at("targetNamespace"),
        "namePrefix": spec.at("namePrefix"),
        "nameSuffix": spec.at("nameSuffix"),
        "patches": spec.at("patches"),
        "images": spec.at("images"),
        "components": Vec::from_iter(spec.at("components").items().iter().map(|it| path.join(it.text()))),
    }));
    deployment.add_overlay(common_metadata(spec));
    if let Some(after) = spec.get("postBuild") {
        let stored =
            after.at("substituteFrom").items().iter().filter_map(|it| data(document, *it, around));
        let mut variables = BTreeMap::from_iter(stored.flatten());
        let written = after.at("substitute").members().iter();
        variables
            .extend(written.map(|(name, value)| ((*name).to_owned(), value.text().to_owned())));
        deployment.variables = Some(variables);
    }
    vec![deployment]
}
