//! What Argo CD's Applications deploy.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use usher_core::json::Json;
use usher_core::manifest::Document;

use super::deployment::{Deployment, Source};
use super::folder::is_chart;
use super::graph::Surroundings;
use super::helm::Release;
use super::kustomization;

pub fn application_set(_: &Document<'_>, around: &mut Surroundings<'_, '_>) -> Vec<Deployment> {
    around.causes.push("usher does not run its generators".to_owned());
    Vec::new()
}

pub fn application(document: &Document<'_>, around: &mut Surroundings<'_, '_>) -> Vec<Deployment> {
    let spec = document.json.at("spec");
    let sources = spec
        .get("sources")
        .map_or_else(|| Vec::from_iter(spec.get("source")), |it| it.items().to_vec());
    // One with nothing but a `ref` only lends its files to the others.
    let deployed = sources
        .into_iter()
        .filter(|it| it.get("ref").is_none() || it.get("path").or(it.get("chart")).is_some());
    deployed.filter_map(|source| of_source(document, source, around)).collect()
}

fn of_source(
    document: &Document<'_>,
    source: Json<'_>,
    around: &mut Surroundings<'_, '_>,
) -> Option<Deployment> {
    let found = source
        .get("path")
        .and_then(|path| around.folder.find(document, source.at("repoURL").text(), path.text()));
    let Some(path) = found.filter(|it| it.is_dir() && source.get("plugin").is_none()) else {
        let cause = if source.get("plugin").is_some() {
            "it needs a plugin, and usher runs none"
        } else {
            "its source is not in this repository"
        };
        around.causes.push(cause.to_owned());
        return None;
    };
    let namespace = document.json.at_path(&["spec", "destination", "namespace"]).text().to_owned();
    let sources = if is_chart(&path)
        && (source.get("helm").is_some() || kustomization::file_in(&path).is_none())
    {
        let release = release(document, source.at("helm"), &path, around);
        vec![Source::Chart(path.clone(), Release { namespace: namespace.clone(), ..release })]
    } else {
        let recurses = source.at_path(&["directory", "recurse"]) == Json::Bool(true);
        let mut sources = around.folder.sources_in(&path, (!recurses).then_some(1));
        let matches = |key: &str, file: &Path| {
            let glob = globset::Glob::new(
                source.at("directory").at(key).as_str().filter(|it| !it.is_empty())?,
            )
            .ok()?;
            Some(glob.compile_matcher().is_match(file.strip_prefix(&path).ok()?))
        };
        let is_left_out = |file: &Path| {
            matches("exclude", file) == Some(true) || matches("include", file) == Some(false)
        };
        sources.retain(|it| !matches!(it, Source::File(file) if is_left_out(file)));
        sources
    };
    let mut deployment = Deployment { sources, namespace, ..Deployment::default() };
    let options = source.at("kustomize");
    let same = [
        "commonAnnotations",
        "commonLabels",
        "namePrefix",
        "nameSuffix",
        "namespace",
        "patches",
        "replicas",
    ];
    let images = options.at("images").items().iter().map(|it| image(it.text()));
    let components = options.at("components").items().iter().map(|it| json!(path.join(it.text())));
    let converted = [("images", images.collect()), ("components", components.collect())];
    deployment.add_overlay(
        same.map(|key| (key, json!(options.at(key)))).into_iter().chain(converted).collect(),
    );
    Some(deployment)
}

/// From `[NAME=]IMAGE[:TAG][@DIGEST]`.
fn image(text: &str) -> Value {
    let (old, new) = text.split_once('=').unzip();
    let new = new.unwrap_or(text);
    let (new, digest) = new.split_once('@').unwrap_or((new, ""));
    let (new, tag) =
        new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((new, ""));
    json!({"name": old.unwrap_or(new), "newName": new, "newTag": tag, "digest": digest})
}

/// A name that starts with `$REF/` counts from the top of another source.
fn value_file(
    document: &Document<'_>,
    chart: &Path,
    name: &str,
    around: &Surroundings<'_, '_>,
) -> Option<PathBuf> {
    let folder = around.folder;
    if let Some((reference, path)) = name.strip_prefix('$').and_then(|it| it.split_once('/')) {
        let mut sources = document.json.at_path(&["spec", "sources"]).items().iter();
        return folder.find(
            document,
            sources.find(|it| it.at("ref").text() == reference)?.at("repoURL").text(),
            path,
        );
    }
    if name.starts_with('/') {
        return folder.find(document, "", name);
    }
    chart.join(name).canonicalize().ok().filter(|it| it.starts_with(&folder.top))
}

fn release(
    document: &Document<'_>,
    options: Json<'_>,
    chart: &Path,
    around: &mut Surroundings<'_, '_>,
) -> Release {
    let mut release = Release {
        name: options.at("releaseName").as_str().unwrap_or(document.name()).to_owned(),
        ..Release::default()
    };
    for name in options.at("valueFiles").items().iter().map(|it| it.text()) {
        match value_file(document, chart, name, around) {
            Some(file) => release.value_files.push(file),
            None if options.at("ignoreMissingValueFiles") == Json::Bool(true) => {}
            None => {
                release.lacks_values = true;
                around
                    .causes
                    .push(format!("the values of {name} are not at hand, and are left out"));
            }
        }
    }
    let as_text = || options.at("values").as_str().map(str::to_owned);
    release.values.extend(options.get("valuesObject").map(|it| it.to_string()).or_else(as_text));
    for parameter in options.at("parameters").items() {
        let flag =
            if parameter.at("forceString") == Json::Bool(true) { "set-string" } else { "set" };
        let [name, value] = ["name", "value"].map(|key| parameter.at(key).text());
        let value =
            if value.starts_with('{') { value.to_owned() } else { value.replace(',', "\\,") };
        release.flags.push(format!("--{flag}={name}={value}"));
    }
    release
}
