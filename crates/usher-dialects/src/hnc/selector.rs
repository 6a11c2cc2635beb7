//! The annotations `select` and `treeSelect`, as one test of a namespace's labels.
//!
//! `select` is a label selector that HNC converts to a `LabelSelector`, which has no `!=`, `<` or
//! `>`, and holds one `=` for each key.

use foldhash::HashMap;
use usher_core::json::Json;
use usher_expr::{names, selector};

/// Follows the name of an ancestor in the label that gives its distance.
const TREE_SUFFIX: &str = ".tree.hnc.x-k8s.io/depth";
const BLANKS: [char; 4] = [' ', '\t', '\r', '\n'];

pub struct Selector<'a> {
    requirements: Vec<Requirement<'a>>,
}

struct Requirement<'a> {
    key: Key<'a>,
    /// Absent where only the presence of the key counts.
    values: Option<Vec<&'a str>>,
    negated: bool,
}

#[derive(Clone, Copy)]
enum Key<'a> {
    Label(&'a str),
    /// The tree label of the ancestor with this name.
    Tree(&'a str),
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

impl<'a> Selector<'a> {
    /// Nothing if either annotation is malformed.
    pub fn parse(select: &'a str, tree: &'a str) -> Option<Self> {
        let mut requirements = of_labels(select)?;
        requirements.extend(of_tree(tree)?);
        Some(Self { requirements })
    }

    pub fn is_empty(&self) -> bool {
        self.requirements.is_empty()
    }

    /// Adds the work that it took to `steps`.
    pub fn matches(&self, labels: &Labels<'_>, steps: &mut usize) -> bool {
        self.requirements.iter().all(|Requirement { key, values, negated }| {
            *steps += 1 + values.as_ref().map_or(0, Vec::len);
            let present = match *key {
                Key::Label(key) => {
                    *steps += labels.stored.members().len() / 8;
                    let found = labels.stored.get(key).map(Json::text);
                    found
                        .is_some_and(|found| values.as_ref().is_none_or(|all| all.contains(&found)))
                }
                Key::Tree(name) => labels.ancestors.get(name).is_some_and(|depth| {
                    values.as_ref().is_none_or(|all| {
                        all.contains(&&*labels.depth.saturating_sub(*depth).to_string())
                    })
                }),
            };
            present != *negated
        })
    }
}

fn of_labels(text: &str) -> Option<Vec<Requirement<'_>>> {
    if text.trim_matches(BLANKS).is_empty() {
        return Some(Vec::new());
    }
    let mut requirements = Vec::new();
    let mut equalities = std::collections::BTreeMap::new();
    for part in selector::Requirement::split(text).map(|part| part.trim_matches(BLANKS)) {
        if let Some((head, set)) = part.split_once('(') {
            let (key, word) = head.trim_end_matches(BLANKS).rsplit_once(BLANKS)?;
            let negated = ["in", "notin"].contains(&word).then_some(word == "notin")?;
            let values = set.strip_suffix(')')?.split(',').map(value).collect::<Option<_>>()?;
            requirements.push(requirement(key, Some(values), negated)?);
        } else if let Some((key, rest)) = part.split_once('=') {
            let values = vec![value(rest.strip_prefix('=').unwrap_or(rest))?];
            equalities.insert(key.trim_matches(BLANKS), requirement(key, Some(values), false)?);
        } else {
            let key = part.strip_prefix('!');
            requirements.push(requirement(key.unwrap_or(part), None, key.is_some())?);
        }
    }
    requirements.extend(equalities.into_values());
    Some(requirements)
}

fn requirement<'a>(
    key: &'a str,
    values: Option<Vec<&'a str>>,
    negated: bool,
) -> Option<Requirement<'a>> {
    let key = Some(key.trim_matches(BLANKS)).filter(|key| names::qualified_name(key).is_empty())?;
    Some(Requirement { key: tree_label(key).map_or(Key::Label(key), Key::Tree), values, negated })
}

fn value(text: &str) -> Option<&str> {
    Some(text.trim_matches(BLANKS)).filter(|value| names::label_value(value).is_empty())
}

/// Names of namespaces, of which all but one must be negated.
fn of_tree(text: &str) -> Option<Vec<Requirement<'_>>> {
    if text.is_empty() {
        return Some(Vec::new());
    }
    let requirements = text.split(',').map(str::trim).map(|item| {
        let name = item.strip_prefix('!').unwrap_or(item);
        let requirement = Requirement { key: Key::Tree(name), values: None, negated: name != item };
        names::label(name).is_empty().then_some(requirement)
    });
    let requirements: Vec<_> = requirements.collect::<Option<_>>()?;
    (requirements.iter().filter(|one| !one.negated).count() <= 1).then_some(requirements)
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
            let found = Selector::parse(select, tree).map(|one| one.matches(&labels, &mut 0));
            assert_eq!(found, expected, "{select:?} {tree:?}");
        }
    }
}
