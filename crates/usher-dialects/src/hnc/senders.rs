//! The objects above the namespace that a walk is in, by name and selector.
//!
//! A selector that has failed is not tested again until the label that it has failed on changes. So a long chain of
//! namespaces, each with its own selector, costs one test for each.

use foldhash::HashMap;
use usher_core::json::Json;
use usher_expr::selector::{Operator, Requirement};

use super::selector::{Labels, Selector, tree_label};

/// The name of an object, and the position of its selector.
type Key<'w> = (&'w str, usize);

/// What may make a namespace meet a requirement that the one before it has not met.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Change<'w> {
    /// The label with this key has come, gone or changed.
    Label(&'w str),
    /// The label has got this value.
    Value(&'w str, &'w str),
    /// This namespace has become an ancestor, or is none any more.
    Ancestor(&'w str),
}

/// Empty if the result may change in every namespace, as a distance does.
fn awaited<'w>(unmet: &'w Requirement, labels: &Labels<'_>) -> Vec<Change<'w>> {
    match (tree_label(&unmet.key), unmet.operator) {
        (Some(name), _) if unmet.values.is_empty() || !labels.ancestors.contains_key(name) => {
            vec![Change::Ancestor(name)]
        }
        (Some(_), _) => Vec::new(),
        (None, Operator::Equals | Operator::In) => {
            unmet.values.iter().map(|it| Change::Value(&unmet.key, it)).collect()
        }
        (None, _) => vec![Change::Label(&unmet.key)],
    }
}

/// The ancestors that would send an object of one name by one selector.
#[derive(Default)]
struct Group<'a> {
    /// Each with its depth.
    namespaces: Vec<(i64, &'a str)>,
    is_candidate: bool,
}

/// All groups of one walk.
#[derive(Default)]
pub struct Senders<'w, 'a> {
    groups: HashMap<Key<'w>, Group<'a>>,
    /// For each name, the selectors that may match.
    candidates: HashMap<&'w str, Vec<usize>>,
    waiting: HashMap<Change<'w>, Vec<Key<'w>>>,
    /// Those of the namespace that was entered last.
    labels: Json<'w>,
}

impl<'w, 'a> Senders<'w, 'a> {
    pub fn add(&mut self, key: Key<'w>, depth: i64, namespace: &'a str) {
        self.groups.entry(key).or_default().namespaces.push((depth, namespace));
        self.make_candidate(key);
    }

    /// Removes the one that was added last.
    pub fn remove(&mut self, key: Key<'w>) {
        self.groups.get_mut(&key).and_then(|it| it.namespaces.pop());
    }

    fn make_candidate(&mut self, key @ (name, selector): Key<'w>) {
        if let Some(group) = self.groups.get_mut(&key).filter(|it| !it.is_candidate) {
            group.is_candidate = true;
            self.candidates.entry(name).or_default().push(selector);
        }
    }

    fn note(&mut self, change: Change<'w>) {
        self.waiting.remove(&change).into_iter().flatten().for_each(|key| self.make_candidate(key));
    }

    pub fn note_ancestor(&mut self, name: &'w str) {
        self.note(Change::Ancestor(name));
    }

    /// Returns the steps that it took.
    pub fn note_labels(&mut self, labels: Json<'w>) -> usize {
        let earlier = std::mem::replace(&mut self.labels, labels);
        if self.waiting.is_empty() {
            return 0;
        }
        let mut gone = HashMap::from_iter(earlier.members().iter().copied());
        for (key, value) in labels.members() {
            if gone.remove(key) != Some(*value) {
                self.note(Change::Label(key));
                self.note(Change::Value(key, value.text()));
            }
        }
        gone.into_keys().for_each(|key| self.note(Change::Label(key)));
        labels.members().len()
    }

    /// The ancestors whose object `name` would reach a namespace with these `labels`. Adds the work to `steps`.
    pub fn reaching(
        &mut self,
        name: &'w str,
        selectors: &'w [Selector],
        labels: &Labels<'_>,
        steps: &mut usize,
    ) -> Vec<(i64, &'a str)> {
        let mut reaching = Vec::new();
        let Some(candidates) = self.candidates.get_mut(name) else { return reaching };
        candidates.retain(|&position| {
            let Some(group) = self.groups.get_mut(&(name, position)) else { return false };
            let unmet = selectors.get(position).and_then(|it| it.unmet(labels, steps));
            let changes = unmet.map(|it| awaited(it, labels)).unwrap_or_default();
            reaching.extend(group.namespaces.iter().filter(|_| unmet.is_none()));
            group.is_candidate = changes.is_empty() && !group.namespaces.is_empty();
            changes
                .into_iter()
                .for_each(|it| self.waiting.entry(it).or_default().push((name, position)));
            group.is_candidate
        });
        reaching
    }
}
