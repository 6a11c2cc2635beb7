//! What a kustomization refers to, which usher must know before it runs kustomize, or without it.

use std::path::{Path, PathBuf};

use foldhash::HashSet;
use usher_core::json::{Arena, Json};
use usher_core::manifest::parse_yaml;
use usher_engine::input::Input;

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
/// At any depth of a kustomization or of the configuration of a built-in plugin, these name files.
const KEYS_OF_FILES: [&str; 11] = [
    "additionalValuesFiles",
    "configurations",
    "crds",
    "env",
    "envs",
    "files",
    "patches",
    "patchesStrategicMerge",
    "path",
    "paths",
    "valuesFile",
];

pub fn is_file(path: &Path) -> bool {
    path.file_name().is_some_and(|name| NAMES.iter().any(|it| name == *it))
}

pub fn file_in(folder: &Path) -> Option<PathBuf> {
    NAMES.iter().map(|name| folder.join(name)).find(|it| it.is_file())
}

/// Those of one kustomization. Each path exists.
#[derive(Default)]
pub struct References {
    pub is_component: bool,
    /// Files of whole objects.
    pub resources: Vec<PathBuf>,
    /// The folders of its bases and components.
    pub kustomizations: Vec<PathBuf>,
    /// Patches, and the files of generators and transformers.
    pub others: Vec<PathBuf>,
    pub charts: Vec<PathBuf>,
    /// The first thing that kustomize would download.
    pub remote: Option<String>,
}

fn documents_of<'a>(arena: &'a Arena, path: &Path) -> Vec<Json<'a>> {
    Input::named(path).read_any(arena).unwrap_or_default().iter().map(|it| it.json).collect()
}

fn is_remote(name: &str) -> bool {
    let host = name.split_once('/').map_or("", |(first, _)| first);
    name.contains("://") || name.contains('@') || host.trim_start_matches('.').contains('.')
}

impl References {
    /// None for a kustomization that cannot be read, of which kustomize will tell.
    pub fn of(arena: &Arena, folder: &Path) -> Self {
        let documents = file_in(folder).map(|file| documents_of(arena, &file)).unwrap_or_default();
        Self::of_fields(arena, folder, documents.first().copied().unwrap_or_default())
    }

    pub fn of_fields(arena: &Arena, folder: &Path, fields: Json<'_>) -> Self {
        let mut found =
            Self { is_component: fields.at("kind").text() == "Component", ..Self::default() };
        // Like all Go programs, kustomize takes a key in any case.
        let listed = |keys: &'static [&str]| {
            let lists = fields
                .members()
                .iter()
                .filter(move |(key, _)| keys.iter().any(|it| it.eq_ignore_ascii_case(key)));
            lists.flat_map(|(_, list)| list.items())
        };
        for name in listed(&["bases", "components", "resources"]) {
            let file = found.add_file_or_folder(folder, name.text());
            found.resources.extend(file);
        }
        for entry in listed(&["generators", "transformers", "validators"]).map(|it| it.text()) {
            if entry.contains('\n') {
                found.add_files(folder, "", parse_yaml(arena, entry).unwrap_or_default());
            } else if let Some(file) = found.add_file_or_folder(folder, entry) {
                documents_of(arena, &file)
                    .into_iter()
                    .for_each(|it| found.add_files(folder, "", it));
                found.others.push(file);
            }
        }
        let home =
            folder.join(fields.at_path(&["helmGlobals", "chartHome"]).as_str().unwrap_or("charts"));
        for chart in listed(&["helmCharts"]) {
            let [name, version, repo] = ["name", "version", "repo"].map(|key| chart.at(key).text());
            let is_versioned = !version.is_empty() && !repo.is_empty();
            let home =
                if is_versioned { home.join(format!("{name}-{version}")) } else { home.clone() };
            match home.join(name).canonicalize() {
                Ok(path) => found.charts.push(path),
                Err(_) => _ = found.remote.get_or_insert(format!("the chart {name}")),
            }
        }
        found.add_files(folder, "", fields);
        found
    }

    /// Gives the path if it is a file.
    fn add_file_or_folder(&mut self, folder: &Path, name: &str) -> Option<PathBuf> {
        match folder.join(name).canonicalize() {
            _ if name.contains("://") => _ = self.remote.get_or_insert(name.to_owned()),
            Ok(path) if path.is_file() => return Some(path),
            Ok(path) => self.kustomizations.push(path),
            Err(_) if is_remote(name) => _ = self.remote.get_or_insert(name.to_owned()),
            Err(_) => {}
        }
        None
    }

    fn add_files(&mut self, folder: &Path, key: &str, value: Json<'_>) {
        value.items().iter().for_each(|item| self.add_files(folder, key, *item));
        value.members().iter().for_each(|(key, member)| self.add_files(folder, key, *member));
        let is_named = |name: &&str| {
            !name.contains('\n') && KEYS_OF_FILES.iter().any(|it| it.eq_ignore_ascii_case(key))
        };
        let Some(name) = value.as_str().filter(is_named) else { return };
        // A generator may give a file a key.
        let name = name.split_once('=').filter(|_| key == "files").map_or(name, |(_, name)| name);
        if name.contains("://") {
            self.remote.get_or_insert(name.to_owned());
        }
        self.others.extend(folder.join(name).canonicalize().ok().filter(|it| it.is_file()));
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        [&self.resources, &self.kustomizations, &self.others, &self.charts]
            .into_iter()
            .flatten()
            .map(PathBuf::as_path)
    }

    /// With those of its bases and components, at any depth.
    pub fn with_all_below(mut self, arena: &Arena) -> Self {
        let mut seen = HashSet::default();
        let mut pending = self.kustomizations.clone();
        while let Some(folder) = pending.pop() {
            if seen.insert(folder.clone()) {
                let below = Self::of(arena, &folder);
                pending.extend(below.kustomizations.iter().cloned());
                self.kustomizations.extend(below.kustomizations);
                self.resources.extend(below.resources);
                self.others.extend(below.others);
                self.charts.extend(below.charts);
                self.remote = self.remote.or(below.remote);
            }
        }
        self
    }
}
