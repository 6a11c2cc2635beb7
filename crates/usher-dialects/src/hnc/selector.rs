//! The annotations `select` and `treeSelect`, as one test of a namespace's labels.
//!
//! `select` is a label selector that HNC converts to a `LabelSelector`, which has no `!=`, `<` or
//! `>`, and holds one `=` for each key.

use std::collections::BTreeMap;

use foldhash::HashMap;
use usher_core::json::Json;
use usher_expr::names;
use usher_expr::selector::{Operator, Requirement};

/// Follows the name of an ancestor in the label that gives its distance.
const TREE_SUFFIX: &str = ".tree.hnc.x-k8s.io/depth";

/// The namespaces that an object asks to be copied to.
pub struct Selector {
    requirements: Vec<Requirement>,
}

/// The labels of a namespace. Its tree labels are computed, whatever it has stored.
pub struct Labels<'l> {
    pub stored: Json<'l>,
    pub depth: i64,
    /// The depth of itself and of each ancestor, which is negative above an external root.
    pub ancestors: &'l HashMap<&'l str, i64>,
}

/// The ancestor that a tree label is named after.
pub fn tree_label(key: &str) -> Option<&str> {
    key.strip_suffix(TREE_SUFFIX)
}

impl Selector {
    /// Nothing if either annotation is malformed.
    pub fn parse(select: &str, tree: &str) -> Option<Self> {
        let mut requirements = of_labels(select)?;
        requirements.extend(of_tree(tree)?);
        Some(Self { requirements })
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// The first requirement that `labels` do not meet. Adds the work that it took to `steps`.
    pub fn unmet(&self, labels: &Labels<'_>, steps: &mut usize) -> Option<&Requirement> {
        self.requirements.iter().find(|requirement| {
            *steps += 1 + requirement.values.len();
            let Some(ancestor) = tree_label(&requirement.key) else {
                *steps += labels.stored.members().len() / 8;
                return !requirement.matches(labels.stored);
            };
            let distance = labels.ancestors.get(ancestor).map(|depth| {
                // Most requirements ask only whether the label is there.
                if requirement.values.is_empty() {
                    return String::new();
                }
                labels.depth.saturating_sub(*depth).to_string()
            });
            !requirement.admits(distance.as_deref())
        })
    }
}

fn of_labels(text: &str) -> Option<Vec<Requirement>> {
    let mut requirements = Vec::new();
    let mut equalities = BTreeMap::new();
    for requirement in Requirement::parse_all(text)? {
        let is_valid = names::qualified_name(&requirement.key).is_empty()
            && requirement.values.iter().all(|value| names::label_value(value).is_empty());
        match is_valid.then_some(requirement.operator)? {
            Operator::NotEquals => return None,
            Operator::Equals => _ = equalities.insert(requirement.key.clone(), requirement),
            _ => requirements.push(requirement),
        }
    }
    requirements.extend(equalities.into_values());
    Some(requirements)
}

/// Names of namespaces, of which all but one must be negated.
fn of_tree(text: &str) -> Option<Vec<Requirement>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    let requirements = text.split(',').map(str::trim).map(|item| {
        let name = item.strip_prefix('!').unwrap_or(item);
        let operator = if name == item { Operator::Exists } else { Operator::DoesNotExist };
        let key = format!("{name}{TREE_SUFFIX}").into();
        names::label(name).is_empty().then_some(Requirement { key, operator, values: Vec::new() })
    });
    let requirements: Vec<_> = requirements.collect::<Option<_>>()?;
    let required = requirements.iter().filter(|it| it.operator == Operator::Exists).count();
    (required <= 1).then_some(requirements)
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn selectors_match_miss_or_do_not_parse() {
        let arena = Arena::new();
        let stored = yaml(&arena, "{tier: gold, blank: '', fake.tree.hnc.x-k8s.io/depth: '1'}");
        let ancestors = &HashMap::from_iter([("org", 0), ("team", 1)]);
        let labels = Labels { stored, depth: 1, ancestors };
        let hit = Some(true);
        let miss = Some(false);
        let malformed = None;
        for (select, tree, expected) in [
            (" ", "", hit),
            ("tier == gold, blank=, ! other, tier", "", hit),
            ("tier in(tin, gold),other notin (a), blank in ()", "", hit),
            ("tier=tin,tier=gold", "", hit),
            ("tier=gold,tier=tin", "", miss),
            ("tier notin (gold)", "", miss),
            ("org.tree.hnc.x-k8s.io/depth=1, team.tree.hnc.x-k8s.io/depth in (0)", "", hit),
            ("org.tree.hnc.x-k8s.io/depth=01", "", miss),
            ("fake.tree.hnc.x-k8s.io/depth", "", miss),
            ("tier", " org , !ops", hit),
            ("tier", "org,!team", miss),
            ("tier!=tin", "", malformed),
            ("size>1", "", malformed),
            ("!tier=gold", "", malformed),
            ("tier===gold", "", malformed),
            ("tier,", "", malformed),
            ("tier in (a b)", "", malformed),
            ("tier in (gold", "", malformed),
            ("tier is (gold)", "", malformed),
            ("-tier", "", malformed),
            ("", "org,team", malformed),
            ("", "org,", malformed),
            ("", "! org", malformed),
            ("", "Org", malformed),
        ] {
            let found =
                Selector::parse(select, tree).map(|one| one.unmet(&labels, &mut 0).is_none());
            assert_eq!(found, expected, "{select:?} {tree:?}");
        }
    }
}
