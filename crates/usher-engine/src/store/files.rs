//! Policies and other documents from files and folders, and their reloading.
//!
//! Changes are found by polling, which also sees a mounted ConfigMap swap its symlink. A file that
//! can no longer be read, or that looks cut short, leaves its last good version in force.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use usher_core::json::{Arena, OwnedJson};
use usher_core::manifest::{Document, ReadError};
use usher_core::policy::Policy;
use usher_core::program::{Phase, Target};

use super::{LeftPolicies, Registry, Settings};
use crate::input::{Input, find_inputs};
use crate::local_objects::LocalObjects;

/// What one file holds.
#[derive(Default)]
struct Contents {
    policies: Vec<Arc<Policy>>,
    others: Vec<Arc<OwnedJson>>,
}

/// `earlier` is the version that is in force. What is left of a file that is being written must
/// not take its place.
fn compile_file(
    dialects: &Registry,
    left: &LeftPolicies,
    input: &Input,
    earlier: &Contents,
) -> Result<Contents, ReadError> {
    let arena = Arena::new();
    let mut contents = Contents::default();
    let mut last = None;
    let mut has_left = false;
    for document in input.read(&arena, |document| dialects.is_policy(document))? {
        for repeat in document.repeated_keys() {
            tracing::warn!(cause = repeat.to_string(), "the last value of a repeated key counts");
        }
        if left.contains(document.json) && dialects.is_policy(&document) {
            has_left = true;
            continue;
        }
        let policy = dialects.compile(&document).map(Arc::new);
        last = Some((document.clone(), policy.clone()));
        match policy {
            Some(policy) => contents.policies.push(policy),
            None => contents.others.push(Arc::new(OwnedJson::new(document.json))),
        }
    }
    let had_policies = !earlier.policies.is_empty();
    if let Some((document, policy)) = last.filter(|_| had_policies)
        && let Some(error) = why_unfinished(dialects, &document, policy.as_ref(), earlier)
    {
        return Err(error);
    }
    let has_lost_others = !earlier.others.is_empty() && contents.others.is_empty();
    if contents.policies.is_empty() && !has_left && (had_policies || has_lost_others) {
        let cause = "the file has no policy any more; remove the file to remove what it had";
        let file = input.path.display().to_string();
        return Err(ReadError { file, line: None, cause: cause.to_owned() });
    }
    Ok(contents)
}

/// Why a file that ends with `document` looks cut short: the document has no name, or is a policy
/// that does not tell which requests it is for.
fn why_unfinished(
    dialects: &Registry,
    document: &Document<'_>,
    policy: Option<&Arc<Policy>>,
    earlier: &Contents,
) -> Option<ReadError> {
    let place = document.place.as_ref()?;
    let Some(policy) = policy else {
        let is_nameless = document.name().is_empty() && document.json.members().len() <= 3;
        return is_nameless.then(|| place.error("", "the last document has no name"));
    };
    if has_targets(dialects, policy) {
        return None;
    }
    // Some kinds never have targets of their own.
    let had_targets =
        |old: &Arc<Policy>| old.id.kind == policy.id.kind && has_targets(dialects, old);
    let lost =
        || earlier.policies.iter().any(had_targets).then(|| "the policy is for no request".into());
    Some(place.error("", policy.breakage().or_else(lost)?))
}

/// A policy with a mistake is for all requests if it does not say for which, and that does not count.
fn has_targets(dialects: &Registry, policy: &Arc<Policy>) -> bool {
    let phases = Some(&[Phase::Mutate, Phase::Validate, Phase::Background, Phase::Cleanup][..]);
    let settings = Settings { dialects: dialects.clone(), phases, ..Settings::default() };
    let alone = super::link(vec![Arc::clone(policy)], LocalObjects::default(), &settings);
    let own = alone.programs().iter().filter(|it| Arc::ptr_eq(&it.policy, &policy.id));
    let is_sound = policy.breakage().is_none();
    let is_named = |it: &Target| it.parent.only().or(it.resource.only()).is_some();
    own.flat_map(|program| program.targets.iter()).any(|target| is_sound || is_named(target))
}

/// Differs whenever the content may have changed. Absent for a file that cannot be found.
type Stamp = Option<(u64, Option<SystemTime>, [i64; 3])>;

fn stamp(path: &Path) -> Stamp {
    let metadata = path.metadata().ok()?;
    // A pipe can be read only once.
    if !metadata.is_file() {
        return Some(Default::default());
    }
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        [metadata.ino() as i64, metadata.ctime(), metadata.ctime_nsec()]
    };
    #[cfg(not(unix))]
    let identity = [0; 3];
    Some((metadata.len(), metadata.modified().ok(), identity))
}

type Stamps = BTreeMap<Input, Stamp>;

/// The documents of some files and folders, as they were last read.
pub struct FileSource {
    left: LeftPolicies,
    dialects: Registry,
    paths: Vec<PathBuf>,
    contents: BTreeMap<Input, Contents>,
    /// What was last read, and what the last poll saw.
    loaded: Stamps,
    seen: Stamps,
    /// The files that could not be read, so that an older version of each is in force.
    stale: BTreeMap<Input, ReadError>,
    unlisted: Option<ReadError>,
}

/// What one poll found.
#[derive(Default)]
pub struct Reload {
    /// Whether the policies or the other documents have changed.
    pub changed: bool,
    /// The policies of the files that were read again.
    pub compiled: Vec<Arc<Policy>>,
    /// Why files could not be read. Their last good versions stay.
    pub errors: Vec<ReadError>,
}

impl FileSource {
    /// At the start there is no older version to fall back on, so every file must be readable.
    pub fn open(
        paths: Vec<PathBuf>,
        dialects: Registry,
        left: LeftPolicies,
    ) -> Result<Self, ReadError> {
        let seen = stamps(&paths)?;
        let none = Contents::default();
        let compiled = seen
            .keys()
            .map(|input| Ok((input.clone(), compile_file(&dialects, &left, input, &none)?)));
        let contents = compiled.collect::<Result<_, ReadError>>()?;
        Ok(Self {
            dialects,
            left,
            paths,
            contents,
            loaded: seen.clone(),
            seen,
            stale: BTreeMap::new(),
            unlisted: None,
        })
    }

    /// Those of all files.
    pub fn policies(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.contents.values().flat_map(|contents| &contents.policies)
    }

    /// The documents that are no policy.
    pub fn others(&self) -> impl Iterator<Item = &Arc<OwnedJson>> {
        self.contents.values().flat_map(|contents| &contents.others)
    }

    /// How many files or folders cannot be read as they now are.
    pub fn unreadable(&self) -> usize {
        self.stale.len() + usize::from(self.unlisted.is_some())
    }

    /// Reads what has changed. A change counts once two polls in a row agree on it, so that a file
    /// is not read halfway through being written.
    pub fn poll(&mut self) -> Reload {
        let mut reload = Reload::default();
        let now = match stamps(&self.paths) {
            Ok(now) => now,
            Err(error) => {
                reload
                    .errors
                    .extend((self.unlisted.as_ref() != Some(&error)).then(|| error.clone()));
                self.unlisted = Some(error);
                return reload;
            }
        };
        self.unlisted = None;
        let before = std::mem::replace(&mut self.seen, now);
        for (input, stamp) in &self.seen {
            if before.get(input) != Some(stamp) || self.loaded.get(input) == Some(stamp) {
                continue;
            }
            self.loaded.insert(input.clone(), *stamp);
            match compile_file(
                &self.dialects,
                &self.left,
                input,
                self.contents.get(input).unwrap_or(&Contents::default()),
            ) {
                Ok(contents) => {
                    reload.changed = true;
                    reload.compiled.extend(contents.policies.iter().cloned());
                    self.contents.insert(input.clone(), contents);
                    self.stale.remove(input);
                }
                Err(error) => {
                    reload.errors.push(error.clone());
                    self.stale.insert(input.clone(), error);
                }
            }
        }
        // When a whole folder has vanished, its mount has more likely failed than been emptied.
        let lost = |input: &Input| {
            self.seen
                .iter()
                .chain(&before)
                .any(|(root, stamp)| stamp.is_none() && input.path.starts_with(&root.path))
        };
        let present = |input: &Input| {
            self.seen.contains_key(input) || before.contains_key(input) || lost(input)
        };
        let count = self.contents.len();
        self.contents.retain(|input, _| present(input));
        self.loaded.retain(|input, _| present(input));
        self.stale.retain(|input, _| present(input));
        reload.changed |= self.contents.len() != count;
        reload
    }
}

fn stamps(paths: &[PathBuf]) -> Result<Stamps, ReadError> {
    let stamped = |input: Input| {
        let stamp = if input.is_stdin() { Some(Default::default()) } else { stamp(&input.path) };
        (input, stamp)
    };
    Ok(find_inputs(paths)?.into_iter().map(stamped).collect())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn policy(name: &str) -> String {
        format!(
            "{{apiVersion: fleet.cattle.io/v1alpha1, kind: Policy, metadata: {{name: {name}}}}}"
        )
    }

    fn settle(source: &mut FileSource) -> (Vec<String>, usize) {
        assert!(!source.poll().changed, "a change must be seen twice");
        source.poll();
        (source.policies().map(|policy| policy.id.name.to_string()).collect(), source.unreadable())
    }

    #[test]
    fn only_a_sound_change_replaces_what_is_in_force() {
        let temporary = tempfile::tempdir().unwrap();
        let folder = temporary.path().join("policies");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("a.yaml"), policy("one")).unwrap();
        fs::write(folder.join("values.yaml"), "replicas: 2").unwrap();
        let mut source =
            FileSource::open(vec![folder.clone()], Registry::for_tests(), LeftPolicies::default())
                .unwrap();

        fs::write(folder.join("a.yaml"), "kind: [").unwrap();
        assert_eq!(settle(&mut source), (vec!["one".into()], 1));
        fs::write(folder.join("a.yaml"), policy("second")).unwrap();
        assert_eq!(settle(&mut source), (vec!["second".into()], 0));
        fs::rename(folder.join("a.yaml"), folder.join("b.yml")).unwrap();
        assert_eq!(settle(&mut source), (vec!["second".into()], 0));
        fs::remove_dir_all(&folder).unwrap();
        assert_eq!(settle(&mut source), (vec!["second".into()], 1));
        fs::create_dir(&folder).unwrap();
        assert_eq!(settle(&mut source), (vec![], 0));
    }

    #[test]
    fn a_file_that_is_cut_before_its_last_policy_names_a_kind_stays_as_it_was() {
        let rest = "metadata:\n  name: b\nspec:\n  rules:\n  - name: r\n    match:\n      resources:\n        kinds: [Pod]\n    validate: {deny: {}}\n";
        let heads = [
            "apiVersion: kyverno.io/v1\nkind: ClusterPolicy\n",
            "kind: ClusterPolicy\napiVersion: kyverno.io/v1\n",
        ];
        for before in [String::new(), format!("{}\n---\n", policy("a"))] {
            for head in heads {
                let folder = tempfile::tempdir().unwrap();
                let file = folder.path().join("a.yaml");
                let whole = format!("{before}{head}{rest}");
                fs::write(&file, &whole).unwrap();
                let mut source = FileSource::open(
                    vec![folder.path().to_owned()],
                    Registry::for_tests(),
                    LeftPolicies::default(),
                )
                .unwrap();
                let (names, _) = settle(&mut source);
                // A file that ends with a whole document may be meant so.
                let first = if before.is_empty() { 0 } else { before.len() + 1 };
                for length in first..=whole.find("Pod]").unwrap() {
                    let cut = whole.split_at(length).0;
                    fs::write(&file, cut).unwrap();
                    assert_eq!(settle(&mut source), (names.clone(), 1), "{cut}");
                }
                fs::remove_file(&file).unwrap();
                assert_eq!(settle(&mut source), (vec![], 0));
            }
        }
    }

    #[test]
    fn a_file_that_is_cut_in_its_first_line_is_an_error_from_the_start() {
        for (text, lacks) in [("kind: ClusterPo", "apiVersion"), ("apiVersion: kyverno.io", "kind")]
        {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("a.yaml"), text).unwrap();
            let error = FileSource::open(
                vec![folder.path().to_owned()],
                Registry::for_tests(),
                LeftPolicies::default(),
            )
            .err()
            .unwrap();
            assert_eq!(error.cause, format!("the document has no {lacks}"));
        }
    }

    #[test]
    fn a_file_that_is_cut_inside_its_kind_is_a_policy_with_a_mistake_from_the_start() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.yaml"), "apiVersion: kyverno.io/v1\nkind: ClusterPo")
            .unwrap();
        let source = FileSource::open(
            vec![folder.path().to_owned()],
            Registry::for_tests(),
            LeftPolicies::default(),
        )
        .unwrap();
        let cause = source.policies().next().unwrap().breakage().unwrap();
        assert!(cause.contains("unknown kind ClusterPo; did you mean ClusterPolicy?"), "{cause}");
    }
}
