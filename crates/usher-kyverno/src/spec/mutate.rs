//! The `mutate` block of a rule.

use usher_core::json::Json;
use usher_core::spec::{Field, Severity};
use usher_expr::json_patch::OPERATIONS;

use super::{Conditions, Entry, Loop};
use crate::variables::Tree;

/// The steps run in order.
pub struct Mutation(pub Vec<MutationStep>);

/// One patch, or one item of `foreach`.
pub enum MutationStep {
    Merge(Tree, MergeStyle),
    /// A list of RFC 6902 operations.
    Patch(Tree),
    /// With whether the elements are taken last to first.
    ForEach(Box<Loop>, bool, Mutation),
}

const FORMS: [&str; 5] =
    ["foreach", "patchStrategicMerge", "patchesJson6902", "overlay", "patches"];

/// How a patch is merged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MergeStyle {
    Strategic,
    /// Every condition in a list must be met by some item, and lists without keys are appended to.
    Overlay,
}

/// The parts of a target that are read before there is one.
pub const PLACE: [&str; 6] = ["apiVersion", "kind", "namespace", "name", "uid", "selector"];

/// A `mutate` block with `targets`.
pub struct Targeted {
    /// `mutateExistingOnPolicyUpdate`
    pub for_existing: Option<bool>,
    pub targets: Vec<MutationTarget>,
    pub mutation: Mutation,
}

/// The existing objects that one item of `targets` selects.
pub struct MutationTarget {
    /// Where it stands in its policy.
    pub field: Box<str>,
    /// The fields of [`PLACE`].
    pub place: Tree,
    pub context: Vec<Entry>,
    pub preconditions: Conditions,
}

impl Mutation {
    pub fn parse(field: &Field<'_>) -> Self {
        field.only(&[&FORMS[..], &["targets", "mutateExistingOnPolicyUpdate"]].concat());
        field.get("mutateExistingOnPolicyUpdate").boolean();
        Self::steps(field, 0)
    }

    fn steps(field: &Field<'_>, depth: usize) -> Self {
        let is_given = |key: &&str| {
            !matches!(field.get(key).json, Json::Null | Json::String("") | Json::Array([]))
        };
        let mut given: Vec<_> = FORMS.into_iter().filter(is_given).collect();
        if given.is_empty() {
            field.fail("one of patchStrategicMerge, patchesJson6902 and foreach is required");
        } else if given.len() > 1 && given != ["overlay", "patches"] {
            field.refuse(
                "only one of `foreach`, `patchStrategicMerge`, or `patchesJson6902` is allowed",
            );
            given.truncate(1);
        }
        let mut steps = Vec::new();
        for key in given {
            let value = field.get(key);
            match key {
                "foreach" => steps.extend(value.items().iter().map(|item| {
                    let each = Loop::parse(item, &[&FORMS[..], &["order"]].concat(), depth);
                    // Each new item goes to the front of its list, so going backwards keeps their order.
                    let backwards =
                        item.get("order").one_of(&[("Ascending", false), ("Descending", true)]);
                    let backwards = backwards.unwrap_or(item.get("patchStrategicMerge").is_set());
                    MutationStep::ForEach(Box::new(each), backwards, Self::steps(item, depth + 1))
                })),
                "patchStrategicMerge" => {
                    steps.push(MutationStep::Merge(Tree::compile(&value), MergeStyle::Strategic))
                }
                "overlay" => {
                    steps.push(MutationStep::Merge(Tree::compile(&value), MergeStyle::Overlay))
                }
                _ => {
                    let operations = if key == "patches" {
                        Tree::compile(&value)
                    } else {
                        Tree::compile_yaml(&value)
                    };
                    check_operations(&operations, &value);
                    steps.push(MutationStep::Patch(operations));
                }
            }
        }
        Self(steps)
    }

    pub fn is_loop(&self) -> bool {
        matches!(self.0.first(), Some(MutationStep::ForEach(..)))
    }

    /// Whether a step within `depth` levels of `foreach` is a JSON patch, whose paths fit only a Pod.
    pub fn has_json_patch(&self, depth: usize) -> bool {
        self.0.iter().any(|step| match step {
            MutationStep::Merge(..) => false,
            MutationStep::Patch(_) => true,
            MutationStep::ForEach(_, _, body) => depth > 0 && body.has_json_patch(depth - 1),
        })
    }
}

impl Targeted {
    pub fn parse(field: &Field<'_>) -> Self {
        let target = |item: &Field<'_>| {
            let kind = item.only(&[&PLACE[..], &["context", "preconditions"]].concat()).get("kind");
            if kind.required_string().contains('*') && !kind.json.text().contains("{{") {
                kind.unsupported("a wildcard as the kind of a target");
            }
            let members = item.json.members().iter().copied();
            let place: Vec<_> = members.filter(|(key, _)| PLACE.contains(key)).collect();
            MutationTarget {
                field: item.path().into(),
                place: Tree::compile(&item.holding(Json::Object(&place))),
                context: Entry::parse_all(&item.get("context"), Severity::Refused),
                preconditions: Conditions::parse(&item.get("preconditions")),
            }
        };
        let targets = field.get("targets").items().iter().map(target).collect();
        Self {
            for_existing: field.get("mutateExistingOnPolicyUpdate").boolean(),
            targets,
            mutation: Mutation::parse(field),
        }
    }
}

/// Reports what is wrong with the operations that hold no variable.
fn check_operations(operations: &Tree, field: &Field<'_>) {
    let constants = match operations {
        Tree::Constant(list) if !matches!(list.get(), Json::Array(_)) => {
            return field.fail("expected a list of operations");
        }
        Tree::Constant(list) => list.get().items().to_vec(),
        Tree::List(items) => items.iter().filter_map(Tree::constant).collect(),
        _ => return,
    };
    for operation in constants {
        let op = operation.at("op").text();
        let path = operation.at("path").text();
        if !OPERATIONS.contains(&op) {
            field.fail(format!("unexpected kind of operation {op:?}"));
        } else if !path.starts_with('/') {
            field.fail(format!("path must begin with a forward slash: {path:?}"));
        }
    }
}
