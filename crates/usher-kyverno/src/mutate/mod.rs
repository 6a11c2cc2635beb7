//! The `mutate` block of a rule. It gives a new object or an error, never a part of a change.

mod merge;
mod targets;

use usher_core::json::Json;
use usher_core::outcome::Status;
use usher_core::spec::Field;
use usher_core::trace::{self, Kind};
use usher_expr::json_patch::{self, Leniency, OPERATIONS, Patcher, check_merge, check_result};

use self::merge::{Merger, Style};
pub use self::targets::{PLACE, Targeted};
use super::fault::{Explain, Fault, Result};
use super::foreach::Loop;
use super::judged::Judged;
use super::variables::{Scope, Tree};

/// The steps run in order.
pub struct Mutation(Vec<Step>);

enum Step {
    Merge(Tree, Style),
    /// A list of RFC 6902 operations.
    Patch(Tree),
    /// With whether the elements are taken last to first.
    ForEach(Box<Loop>, bool, Mutation),
}

const FORMS: [&str; 5] =
    ["foreach", "patchStrategicMerge", "patchesJson6902", "overlay", "patches"];

impl Mutation {
    pub fn compile(field: &Field<'_>) -> Self {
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
                    let each = Loop::compile(item, &[&FORMS[..], &["order"]].concat(), depth);
                    // Each new item goes to the front of its list, so going backwards keeps their order.
                    let backwards =
                        item.get("order").one_of(&[("Ascending", false), ("Descending", true)]);
                    let backwards = backwards.unwrap_or(item.get("patchStrategicMerge").is_set());
                    Step::ForEach(Box::new(each), backwards, Self::steps(item, depth + 1))
                })),
                "patchStrategicMerge" => {
                    steps.push(Step::Merge(Tree::compile(&value), Style::Strategic))
                }
                "overlay" => steps.push(Step::Merge(Tree::compile(&value), Style::Overlay)),
                _ => {
                    let operations = if key == "patches" {
                        Tree::compile(&value)
                    } else {
                        Tree::compile_yaml(&value)
                    };
                    check_operations(&operations, &value);
                    steps.push(Step::Patch(operations));
                }
            }
        }
        Self(steps)
    }

    pub fn is_loop(&self) -> bool {
        matches!(self.0.first(), Some(Step::ForEach(..)))
    }

    pub fn evaluate<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Judged<'a>> {
        let cx = scope.cx();
        let original = scope.subject.object.get();
        let mutated = self.apply(scope, original)?;
        if mutated == original {
            return Ok(Judged::new(
                Status::Skip,
                if self.is_loop() { "0 elements processed" } else { "no patches applied" },
            ));
        }
        let kind = cx.request.kind.name;
        let name = cx.request.object_name();
        let message = match cx.request.namespace {
            namespace if namespace.is_empty() || kind == "Namespace" => {
                cx.format(format_args!("mutated {kind}/{name}"))
            }
            namespace => cx.format(format_args!("mutated {kind}/{name} in namespace {namespace}")),
        };
        Ok(Judged::new(Status::Pass, message?).with(cx, |it| it.mutated = Some(mutated)))
    }

    fn apply<'a>(&'a self, scope: &Scope<'_, 'a>, mut object: Json<'a>) -> Result<Json<'a>> {
        let seen = scope.subject.edited();
        for (index, step) in self.0.iter().enumerate() {
            // Each `foreach` reads the result of the one before it, and no element that of another.
            if index > 0 {
                scope.subject.set_edited(object);
            }
            object = step.apply(scope, object)?;
        }
        if self.0.len() > 1 {
            scope.subject.set_edited(seen);
        }
        Ok(object)
    }
}

impl Step {
    fn apply<'a>(&'a self, scope: &Scope<'_, 'a>, mut object: Json<'a>) -> Result<Json<'a>> {
        let cx = scope.cx();
        let render = |tree: &'a Tree| {
            let mark = cx.trace.mark();
            let patch = tree.render(scope);
            cx.trace.sum_up(mark, || {
                let is_merge = matches!(self, Self::Merge(..));
                let form = if is_merge { "patchStrategicMerge" } else { "patchesJson6902" };
                trace::Step::new(Kind::Mutation, form).valued(patch.as_ref().copied())
            });
            let patch = patch.during(format_args!("variable substitution failed"))?;
            cx.budget.charge_for(patch)?;
            Result::<_>::Ok(patch)
        };
        let patched = match self {
            Self::Merge(patch, style) => {
                let patch = render(patch)?;
                let within = scope.subject.template;
                let merged = Merger { cx, style: *style }.apply(patch, object, within);
                merged.and_then(|merged| Ok(check_merge(object, merged, (within, patch))?))
            }
            Self::Patch(operations) => patch(scope, render(operations)?, object),
            Self::ForEach(each, backwards, body) => {
                let mut elements: Vec<_> = each
                    .elements(scope)
                    .during(format_args!("failed to evaluate list {}", each.list.source))?
                    .collect();
                if *backwards {
                    elements.reverse();
                }
                for element in elements {
                    let mutated = each.enter(scope, element, |scope| {
                        let met = each.preconditions.evaluate(scope, Kind::Preconditions);
                        let (met, _) = met.during(format_args!(
                            "failed to evaluate mutate.foreach[{}].preconditions",
                            element.index
                        ))?;
                        if met { body.apply(scope, object) } else { Ok(object) }
                    });
                    object = mutated.during(format_args!("failed to mutate elements"))?;
                }
                return Ok(object);
            }
        };
        patched.during(format_args!("failed to patch resource"))
    }
}

fn patch<'a>(scope: &Scope<'_, 'a>, operations: Json<'a>, object: Json<'a>) -> Result<Json<'a>> {
    let Json::Array(operations) = operations else {
        return Err(format!(
            "failed to decode patches: expected a list, found {}",
            operations.type_name()
        )
        .into());
    };
    let patcher =
        Patcher { arena: scope.cx().arena, budget: scope.cx().budget, leniency: Leniency::Kyverno };
    operations.iter().try_fold(object, |object, operation| {
        match patcher.apply(object, *operation) {
            Ok(patched) => Ok(check_result(object, patched)?),
            Err(json_patch::Error::Failed(cause)) => Err(Fault::Error(cause)),
            Err(json_patch::Error::TestFailed(path)) => {
                Err(format!("testing value {path} failed: test failed").into())
            }
            Err(json_patch::Error::Halt(halt)) => Err(Fault::Halt(halt)),
        }
    })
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
