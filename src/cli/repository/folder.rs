//! A folder that a command was given: what lies in it, and the repository around it.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use foldhash::HashMap;
use ignore::WalkBuilder;
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use usher_core::json::Arena;
use usher_core::manifest::{Document, ReadError};
use usher_engine::input::has_manifest_suffix;

use super::deployment::Source;
use super::{Gap, RepositoryArgs, kustomization, program};

/// The folders of a chart that Helm reads.
const OF_CHART: [&str; 3] = ["charts", "crds", "templates"];

/// One folder of the command line.
pub struct Folder<'a> {
    pub arena: &'a Arena,
    pub fetches: bool,
    /// As the user has given it.
    given: PathBuf,
    /// This and all other paths are absolute and have no links.
    real: PathBuf,
    /// Nothing outside it is rendered for a release.
    pub top: PathBuf,
    is_in_git: bool,
    excluded: Gitignore,
    /// The paths at which links have led to files and folders.
    names: HashMap<PathBuf, PathBuf>,
    /// The last parts of the URLs of its Git remotes.
    remotes: OnceCell<Vec<String>>,
    pub listing: Listing,
}

/// What lies below a folder, less what belongs to a chart.
#[derive(Default)]
pub struct Listing {
    pub files: Vec<PathBuf>,
    pub kustomizations: Vec<PathBuf>,
    pub charts: Vec<PathBuf>,
    pub gaps: Vec<Gap>,
    names: HashMap<PathBuf, PathBuf>,
}

pub fn is_chart(folder: &Path) -> bool {
    folder.join("Chart.yaml").is_file()
}

fn repository_name(url: &str) -> String {
    let url = url.trim_end_matches('/').trim_end_matches(".git");
    url.rsplit(['/', ':']).next().unwrap_or_default().to_lowercase()
}

impl<'a> Folder<'a> {
    pub fn open(arena: &'a Arena, given: &Path, args: &RepositoryArgs) -> Result<Self, ReadError> {
        let real =
            given.canonicalize().map_err(|error| ReadError::of_file(given.display(), error))?;
        let git = real.ancestors().find(|it| it.join(".git").exists());
        let working =
            std::env::current_dir().ok().filter(|it| real.starts_with(it) && it.parent().is_some());
        let mut patterns = GitignoreBuilder::new("");
        let refuse = |error| ReadError::of_file("--exclude", error);
        for pattern in &args.exclude {
            patterns.add_line(None, pattern.trim_start_matches("./")).map_err(refuse)?;
        }
        let mut folder = Self {
            arena,
            fetches: args.fetch,
            given: given.to_owned(),
            top: git.or(working.as_deref()).unwrap_or(&real).to_owned(),
            is_in_git: git.is_some(),
            excluded: patterns.build().map_err(refuse)?,
            names: HashMap::default(),
            remotes: OnceCell::new(),
            listing: Listing::default(),
            real,
        };
        folder.listing = folder.list(given, None);
        folder.names = std::mem::take(&mut folder.listing.names);
        Ok(folder)
    }

    /// The path that reports show.
    pub fn shown(&self, path: &Path) -> PathBuf {
        if let Some(name) = self.names.get(path) {
            return name.clone();
        }
        match (path.strip_prefix(&self.real), std::env::current_dir()) {
            (Ok(within), _) if within.as_os_str().is_empty() => self.given.clone(),
            (Ok(within), _) => self.given.join(within),
            (_, Ok(working)) if self.given.is_relative() => {
                pathdiff::diff_paths(path, working).unwrap_or_default()
            }
            _ => path.to_owned(),
        }
    }

    /// The same as text that lives as long as the documents.
    pub fn name_of(&self, path: &Path) -> &'a str {
        self.arena.alloc_str(&self.shown(path).to_string_lossy())
    }

    /// A pattern counts from the folder, and from the top of the repository.
    pub fn excludes(&self, path: &Path) -> bool {
        let mut within =
            [&self.real, &self.top].into_iter().filter_map(|it| path.strip_prefix(it).ok());
        !self.excluded.is_empty()
            && within
                .any(|it| self.excluded.matched_path_or_any_parents(it, path.is_dir()).is_ignore())
    }

    /// Hidden entries are left out, which also passes over the second copy of each file in a mounted ConfigMap.
    pub fn list(&self, start: &Path, depth: Option<usize>) -> Listing {
        let mut walk = WalkBuilder::new(start);
        walk.standard_filters(false)
            .git_ignore(true)
            .parents(self.is_in_git)
            .require_git(self.is_in_git);
        walk.follow_links(true).max_depth(depth).sort_by_file_name(Ord::cmp);
        walk.filter_entry(|entry| {
            let name = entry.file_name();
            let is_of_chart = OF_CHART.iter().any(|it| name == *it)
                && entry.path().parent().is_some_and(is_chart);
            !name.as_encoded_bytes().starts_with(b".") && !is_of_chart
        });
        let mut listing = Listing::default();
        for entry in walk.build() {
            match entry {
                Ok(entry) => self.add(entry.path(), &mut listing),
                // An editor's lock file is a link to nothing, and a loop leads to nothing new.
                Err(ignore::Error::WithPath { path, err })
                    if has_manifest_suffix(&path) || path.is_dir() =>
                {
                    let is_hidden =
                        path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
                    let cause = err.io_error().map_or(err.to_string(), |it| it.kind().to_string());
                    listing.gaps.extend(
                        (!is_hidden).then(|| Gap::error(ReadError::of_file(path.display(), cause))),
                    );
                }
                Err(_) => {}
            }
        }
        self.add_tracked(start, depth, &mut listing);
        listing
    }

    /// A file that Git tracks is deployed, whatever `.gitignore` says.
    fn add_tracked(&self, start: &Path, depth: Option<usize>, listing: &mut Listing) {
        let mut command = Command::new("git");
        command.arg("-C").arg(start).args([
            "ls-files",
            "-z",
            "--cached",
            "--ignored",
            "--exclude-standard",
        ]);
        let listed =
            self.is_in_git.then(|| program::run(&mut command).ok()).flatten().unwrap_or_default();
        for file in listed.split_terminator('\0') {
            let mut path = start.to_owned();
            for name in file.split('/').take(depth.unwrap_or(usize::MAX)) {
                if name.starts_with('.') || OF_CHART.contains(&name) && is_chart(&path) {
                    break;
                }
                path.push(name);
                self.add(&path, listing);
            }
        }
    }

    fn add(&self, found: &Path, listing: &mut Listing) {
        let Some(path) = found.canonicalize().ok().filter(|it| !self.excludes(it)) else { return };
        if listing.names.contains_key(&path) {
            return;
        }
        listing.names.insert(path.clone(), found.to_owned());
        if path.is_file() {
            listing.files.extend(
                (has_manifest_suffix(found) && !kustomization::is_file(found)).then_some(path),
            );
            return;
        }
        listing.kustomizations.extend(kustomization::file_in(&path).map(|_| path.clone()));
        listing.charts.extend(is_chart(&path).then_some(path));
    }

    /// What Flux and Argo CD apply of a folder: its kustomization, or else its files and the kustomizations below.
    pub fn sources_in(&self, folder: &Path, depth: Option<usize>) -> Vec<Source> {
        if kustomization::file_in(folder).is_some() {
            return vec![Source::Kustomization(folder.to_owned())];
        }
        let Listing { mut files, kustomizations, .. } = self.list(folder, depth);
        let is_below =
            |path: &PathBuf| kustomizations.iter().any(|it| path.starts_with(it) && path != it);
        files.retain(|it| !is_below(it));
        let outermost = kustomizations.iter().filter(|it| !is_below(it) && depth.is_none());
        files
            .into_iter()
            .map(Source::File)
            .chain(outermost.cloned().map(Source::Kustomization))
            .collect()
    }

    /// What `path` of the repository at `url` is here, if that is at hand. `release` names it.
    pub fn find(&self, release: &Document<'_>, url: &str, path: &str) -> Option<PathBuf> {
        let remotes = self.remotes.get_or_init(|| {
            let listed = program::run(
                Command::new("git").arg("-C").arg(&self.top).args(["remote", "--verbose"]),
            );
            let listed = listed.ok().filter(|_| self.is_in_git).unwrap_or_default();
            listed
                .lines()
                .filter_map(|line| line.split_whitespace().nth(1))
                .map(repository_name)
                .collect()
        });
        let is_known = !url.is_empty() && !remotes.is_empty();
        if is_known && !remotes.contains(&repository_name(url)) {
            return None;
        }
        let file = Path::new(release.place.as_ref()?.file).canonicalize().ok()?;
        let roots = Vec::from_iter(file.ancestors().skip(1).filter(|it| it.starts_with(&self.top)));
        roots.into_iter().rev().find_map(|root| {
            let found = root.join(path.trim_start_matches('/')).canonicalize().ok()?;
            // Every repository has a top, so that path alone does not tell which one is meant.
            (found.starts_with(&self.top) && (is_known || found != root)).then_some(found)
        })
    }
}
