//! Finds the source objects that a copy from an ancestor would overwrite.
//!
//! One walk visits each namespace once, without recursion, and carries the objects of the ancestors.
//! It ends when the list is full.

use foldhash::HashMap;
use usher_core::budget::{Budget, Halt};

use super::forest::{Forest, Node};
use super::propagation::{Source, Sources};
use super::selector::{Labels, tree_label};
use super::senders::Senders;

/// With the longest names, this many still fit into a denial.
const MAX_LISTED: usize = 100;

/// An object in `descendant` that the copy of its namesake in `ancestor` would overwrite.
pub struct Conflict<'a> {
    pub name: &'a str,
    pub ancestor: &'a str,
    pub descendant: &'a str,
}

/// The first conflicts that were found, and whether there are more.
#[derive(Default)]
pub struct Conflicts<'a> {
    /// Depth first with roots and children by name, then by object, then from the top down.
    pub listed: Vec<Conflict<'a>>,
    pub more: bool,
}

enum Step {
    Enter(usize, i64),
    Leave(usize),
}

struct Walk<'w, 'a> {
    sources: &'w Sources<'a>,
    above: Senders<'w, 'a>,
    /// What the tree labels of the current namespace are computed from.
    ancestors: HashMap<&'a str, i64>,
    /// The entries of `ancestors` that an external root brings. They win over the others.
    external: HashMap<&'a str, i64>,
    found: Conflicts<'a>,
}

pub fn find<'a>(
    forest: &Forest<'a>,
    sources: &Sources<'a>,
    budget: &Budget<'_>,
) -> Result<Conflicts<'a>, Halt> {
    let (above, ancestors, external, found) = Default::default();
    let mut walk = Walk { sources, above, ancestors, external, found };
    let mut steps: Vec<_> = forest.roots.iter().rev().map(|root| Step::Enter(*root, 0)).collect();
    while let Some(step) = steps.pop().filter(|_| !walk.found.more) {
        let (Step::Enter(position, _) | Step::Leave(position)) = step;
        let Some(node) = forest.nodes.get(position) else { continue };
        match step {
            Step::Enter(_, depth) => {
                walk.enter(node, depth, budget)?;
                steps.push(Step::Leave(position));
                steps
                    .extend(node.children.iter().rev().map(|child| Step::Enter(*child, depth + 1)));
            }
            Step::Leave(_) => walk.leave(node),
        }
    }
    Ok(walk.found)
}

impl<'w, 'a> Walk<'w, 'a> {
    fn objects(&self, node: &Node<'a>) -> &'w [Source<'a>] {
        self.sources.by_namespace.get(node.name).map_or(&[], Vec::as_slice)
    }

    fn enter(&mut self, node: &Node<'a>, depth: i64, budget: &Budget<'_>) -> Result<(), Halt> {
        budget.charge(1 + self.above.note_labels(node.place.labels))?;
        self.above.note_ancestor(node.name);
        let objects = self.objects(node);
        if node.place.external_manager.is_some() {
            let labels = node.place.labels.members().iter().filter_map(|(key, value)| {
                Some((tree_label(key)?, value.text().parse().map_or(0, i64::saturating_neg)))
            });
            self.external = labels.collect();
            self.ancestors.extend(&self.external);
            self.external.keys().for_each(|name| self.above.note_ancestor(name));
        }
        // A missing parent gives no label. One that holds objects is only too new for the watch.
        if node.place.exists || !objects.is_empty() {
            self.ancestors.entry(node.name).or_insert(depth);
        }
        for object in objects {
            budget.charge(self.compare(object.name, node, depth))?;
            if let Some(selector) = object.reach.filter(|_| !node.children.is_empty()) {
                self.above.add((object.name, selector), depth, node.name);
            }
        }
        Ok(())
    }

    /// Lists the ancestors that would overwrite `name` in `node`. Returns the steps that it took.
    fn compare(&mut self, name: &'a str, node: &Node<'a>, depth: i64) -> usize {
        if self.found.more {
            return 1;
        }
        let labels = Labels { stored: node.place.labels, depth, ancestors: &self.ancestors };
        let mut steps = 1;
        let mut reaching = self.above.reaching(name, &self.sources.selectors, &labels, &mut steps);
        reaching.sort_unstable();
        let room = MAX_LISTED - self.found.listed.len();
        self.found.more = reaching.len() > room;
        let conflict =
            |&(_, ancestor): &(i64, &'a str)| Conflict { name, ancestor, descendant: node.name };
        self.found.listed.extend(reaching.iter().take(room).map(conflict));
        steps + reaching.len()
    }

    fn leave(&mut self, node: &Node<'a>) {
        for object in self.objects(node).iter().filter(|_| !node.children.is_empty()) {
            object
                .reach
                .into_iter()
                .for_each(|selector| self.above.remove((object.name, selector)));
        }
        self.above.note_ancestor(node.name);
        if node.place.external_manager.is_some() {
            for name in std::mem::take(&mut self.external).into_keys() {
                self.ancestors.remove(name);
                self.above.note_ancestor(name);
            }
        }
        if !self.external.contains_key(node.name) {
            self.ancestors.remove(node.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use usher_core::json::Json;

    use super::super::forest::ManagedNamespace;
    use super::super::selector::Selector;
    use super::*;

    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
    const TREES: [&str; 8] = ["", "a", "!b", "c,!d", "", "", "!b", ""];
    /// The `select` of each, with the values of the label `tier` that it takes.
    const SELECTS: [(&str, &[&str]); 8] = [
        ("", &["", "x", "y"]),
        ("", &["", "x", "y"]),
        ("", &["", "x", "y"]),
        ("tier", &["x", "y"]),
        ("tier=x", &["x"]),
        ("!tier", &[""]),
        ("tier in (x,y)", &["x", "y"]),
        ("tier notin (y)", &["", "x"]),
    ];
    const LABELS: [Json<'_>; 3] = [
        Json::Null,
        Json::Object(&[("tier", Json::String("x"))]),
        Json::Object(&[("tier", Json::String("y"))]),
    ];

    /// The namespace and its ancestors. Nothing if they end in a cycle.
    fn ancestry<'a>(
        places: &[(&'a str, ManagedNamespace<'a>)],
        name: &'a str,
    ) -> Option<Vec<&'a str>> {
        let parent = |name: &&str| places.iter().find(|(one, _)| one == name)?.1.parent();
        let line: Vec<_> =
            std::iter::successors(Some(name), parent).take(NAMES.len() + 1).collect();
        (line.len() <= NAMES.len()).then_some(line)
    }

    #[test]
    fn the_walk_finds_what_a_climb_from_each_object_finds() {
        let mut total = 0;
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let places = NAMES.map(|name| {
                let configured = NAMES.get(rng.usize(..NAMES.len() + 3)).copied();
                let labels = LABELS[rng.usize(..LABELS.len())];
                (
                    name,
                    ManagedNamespace {
                        configured,
                        labels,
                        exists: true,
                        ..ManagedNamespace::default()
                    },
                )
            });
            let held = NAMES.map(|namespace| {
                let objects = ["x", "y"].into_iter().filter_map(|name| {
                    let reach = Some(rng.usize(..=TREES.len())).filter(|at| *at < TREES.len());
                    (rng.u8(..4) > 0).then_some(Source { name, reach })
                });
                (namespace, objects.collect())
            });
            let selectors = SELECTS
                .iter()
                .zip(TREES)
                .map(|((select, _), tree)| Selector::parse(select, tree).unwrap())
                .collect();
            let sources = Sources { by_namespace: held.into_iter().collect(), selectors };

            let mut expected = Vec::new();
            for line in NAMES.into_iter().filter_map(|name| ancestry(&places, name)) {
                let holds = |item: &str| {
                    line.contains(&item.trim_start_matches('!')) != item.starts_with('!')
                };
                let tier = places
                    .iter()
                    .find(|(name, _)| *name == line[0])
                    .unwrap()
                    .1
                    .labels
                    .at("tier")
                    .text();
                for above in &line[1..] {
                    for Source { name, reach } in &sources.by_namespace[above] {
                        let reaches = reach.is_some_and(|at| {
                            SELECTS[at].1.contains(&tier)
                                && TREES[at].split_terminator(',').all(holds)
                        });
                        let is_there =
                            sources.by_namespace[line[0]].iter().any(|one| one.name == *name);
                        expected.extend((reaches && is_there).then_some([*name, *above, line[0]]));
                    }
                }
            }
            let found = find(&Forest::new(places.into()), &sources, &Budget::offline()).unwrap();
            let mut found: Vec<_> =
                found.listed.iter().map(|one| [one.name, one.ancestor, one.descendant]).collect();
            found.sort_unstable();
            expected.sort_unstable();
            assert_eq!(found, expected, "seed {seed}");
            total += found.len();
        }
        assert!(total > 1000, "only {total} conflicts were drawn");
    }
}
