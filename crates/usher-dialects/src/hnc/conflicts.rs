//! Finds the source objects that a copy from an ancestor would overwrite.
//!
//! One walk visits each namespace once, without recursion. It carries the objects of the ancestors
//! by name and, for one name, by selector, so an object costs one test for each distinct selector
//! among its namesakes above, however deep it lies. The walk ends when the list is full.

use foldhash::HashMap;
use usher_core::budget::{Budget, Halt};

use super::forest::{Forest, Node};
use super::propagation::{Source, Sources};
use super::selector::{Labels, tree_label};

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

/// The ancestors that would send an object of one name by one selector, each with its depth.
struct Senders<'a> {
    selector: usize,
    namespaces: Vec<(i64, &'a str)>,
}

enum Step {
    Enter(usize, i64),
    Leave(usize),
}

struct Walk<'w, 'a> {
    sources: &'w Sources<'a>,
    above: HashMap<&'a str, Vec<Senders<'a>>>,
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
        budget.charge(1)?;
        let objects = self.objects(node);
        if node.place.external_manager.is_some() {
            let labels = node.place.labels.members().iter().filter_map(|(key, value)| {
                Some((tree_label(key)?, value.text().parse().map_or(0, i64::saturating_neg)))
            });
            self.external = labels.collect();
            self.ancestors.extend(&self.external);
        }
        // A missing parent gives no label. One that holds objects is only too new for the watch.
        if node.place.exists || !objects.is_empty() {
            self.ancestors.entry(node.name).or_insert(depth);
        }
        for object in objects {
            budget.charge(self.compare(object.name, node, depth))?;
            if let Some(selector) = object.reach.filter(|_| !node.children.is_empty()) {
                let all = self.above.entry(object.name).or_default();
                match all.iter_mut().find(|senders| senders.selector == selector) {
                    Some(senders) => senders.namespaces.push((depth, node.name)),
                    None => all.push(Senders { selector, namespaces: vec![(depth, node.name)] }),
                }
            }
        }
        Ok(())
    }

    /// Lists the ancestors that would overwrite `name` in `node`. Returns the steps that it took.
    fn compare(&mut self, name: &'a str, node: &Node<'a>, depth: i64) -> usize {
        let Some(all) = self.above.get(name).filter(|_| !self.found.more) else { return 1 };
        let labels = Labels { stored: node.place.labels, depth, ancestors: &self.ancestors };
        let mut steps = 1;
        let mut reaching = Vec::<(i64, &str)>::new();
        for senders in all {
            let selector = self.sources.selectors.get(senders.selector);
            if selector.is_some_and(|selector| selector.matches(&labels, &mut steps)) {
                reaching.extend(&senders.namespaces);
            }
        }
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
            let (Some(selector), Some(all)) = (object.reach, self.above.get_mut(object.name))
            else {
                continue;
            };
            if let Some(senders) = all.iter_mut().rfind(|senders| senders.selector == selector) {
                senders.namespaces.pop();
            }
            // Whatever was added below has gone, so only the last entry can have become empty.
            all.pop_if(|senders| senders.namespaces.is_empty());
        }
        if node.place.external_manager.is_some() {
            for name in std::mem::take(&mut self.external).into_keys() {
                self.ancestors.remove(name);
            }
        }
        if !self.external.contains_key(node.name) {
            self.ancestors.remove(node.name);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::forest::ManagedNamespace;
    use super::super::selector::Selector;
    use super::*;

    const NAMES: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
    const TREES: [&str; 4] = ["", "a", "!b", "c,!d"];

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
                (name, ManagedNamespace { configured, exists: true, ..ManagedNamespace::default() })
            });
            let held = NAMES.map(|namespace| {
                let objects = ["x", "y"].into_iter().filter_map(|name| {
                    let reach = Some(rng.usize(..=TREES.len())).filter(|at| *at < TREES.len());
                    (rng.u8(..4) > 0).then_some(Source { name, reach })
                });
                (namespace, objects.collect())
            });
            let selectors = TREES.map(|tree| Selector::parse("", tree).unwrap()).into();
            let sources = Sources { by_namespace: held.into_iter().collect(), selectors };

            let mut expected = Vec::new();
            for line in NAMES.into_iter().filter_map(|name| ancestry(&places, name)) {
                let holds = |item: &str| {
                    line.contains(&item.trim_start_matches('!')) != item.starts_with('!')
                };
                for above in &line[1..] {
                    for Source { name, reach } in &sources.by_namespace[above] {
                        let reaches =
                            reach.is_some_and(|at| TREES[at].split_terminator(',').all(holds));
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
