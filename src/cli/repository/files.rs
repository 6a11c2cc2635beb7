//! Tells the manifests in a folder from the files of other tools.

use std::io::Read;
use std::path::{Path, PathBuf};

use usher_core::json::Json;
use usher_core::manifest::{Document, ReadError};
use usher_engine::input::{Input, require_manifests};

use super::Gap;
use super::deployment::Rendered;
use super::folder::Folder;
use crate::cli::simulation::warn_of_repeated_keys;
use crate::dialects::UNCONFIGURED;

const CHAINSAW: &str = "chainsaw.kyverno.io";
/// Their documents look like manifests, and no cluster stores them.
const GROUPS_OF_TOOLS: [&str; 9] = [
    CHAINSAW,
    "backstage.io",
    "cli.kyverno.io",
    "kind.x-k8s.io",
    "kpt.dev",
    "kustomize.config.k8s.io",
    "kuttl.dev",
    "skaffold",
    "test.gatekeeper.sh",
];
/// Go's and Jinja's templates have these, and Kyverno's variables do not.
const SIGNS_OF_TEMPLATES: [&str; 9] =
    ["{{ .", "{{.", "{{- .", ".Values", "{{ end", "{{- end", "{{ include", "{{- include", "{% "];

/// Whether a cluster is meant to store it.
pub fn is_for_cluster(document: &Document<'_>) -> bool {
    let is_local = document
        .json
        .at_path(&["metadata", "annotations", "config.kubernetes.io/local-config"])
        .text()
        == "true";
    // A test asserts with such a part of a policy that the policy is ready.
    let is_assertion = document.json.get("spec").is_none()
        && document.json.get("status").is_some()
        && UNCONFIGURED.is_policy(document);
    !is_local && !is_assertion && !GROUPS_OF_TOOLS.contains(&document.group_and_version().0)
}

/// The manifests of a file, of which there may be none.
pub fn read<'a>(folder: &Folder<'a>, path: &Path) -> Rendered<'a> {
    let is_typed = |it: &Document<'_>| {
        it.resembles_a_manifest()
            && ["apiVersion", "kind"].iter().any(|key| it.json.get(key).is_some())
    };
    let mut rendered = Rendered::default();
    let read =
        Input::named(&folder.shown(path)).read_any(folder.arena).and_then(|mut documents| {
            for test in documents.iter().filter(|it| it.group_and_version().0 == CHAINSAW) {
                fragments(test.json, path.parent().unwrap_or(path), &mut rendered.fragments);
            }
            documents.retain(is_for_cluster);
            if !documents.iter().any(is_typed) {
                documents.clear();
            }
            require_manifests(&documents, |it| UNCONFIGURED.is_policy(it)).map(|()| documents)
        });
    match read {
        Ok(documents) => rendered.documents = documents,
        Err(error) => rendered.gaps.extend(gap(path, error)),
    }
    rendered.documents.iter().for_each(warn_of_repeated_keys);
    rendered
}

/// Adds the files that a Chainsaw test compares objects with, or patches them with.
fn fragments(test: Json<'_>, folder: &Path, found: &mut Vec<PathBuf>) {
    for (key, value) in test.members() {
        if ["assert", "error", "patch"].contains(key) {
            found.extend(
                value.at("file").as_str().and_then(|file| folder.join(file).canonicalize().ok()),
            );
        }
        fragments(*value, folder, found);
    }
    test.items().iter().for_each(|item| fragments(*item, folder, found));
}

/// Nothing for an unreadable file that was never meant as a manifest.
fn gap(path: &Path, error: ReadError) -> Option<Gap> {
    let mut start = Vec::new();
    if std::fs::File::open(path)
        .and_then(|file| file.take(1 << 20).read_to_end(&mut start))
        .is_err()
        || error.line.is_none()
    {
        return Some(Gap::error(error));
    }
    // So that UTF-16 has the words too.
    start.retain(|byte| *byte != 0);
    let text = String::from_utf8_lossy(&start);
    if !text.contains("apiVersion") && !text.lines().any(|line| line.starts_with("kind:")) {
        None
    } else if SIGNS_OF_TEMPLATES.iter().any(|sign| text.contains(sign)) {
        Some(Gap::unchecked(ReadError::of_file(error.file, "it is a template, and of no chart")))
    } else {
        Some(Gap::error(error))
    }
}
