//! The `mutate` block of a rule. It gives a new object or an error, never a part of a change.

mod merge;
mod targets;

use usher_core::json::Json;
use usher_core::outcome::Status;
use usher_core::trace::{self, Kind};
use usher_expr::json_patch::{self, Leniency, Patcher, check_merge, check_result};

use self::merge::Merger;
use super::fault::{Explain, Fault, Result};
use super::judged::Judged;
use super::variables::{Scope, Tree};
use crate::spec::{Mutation, MutationStep};

impl Mutation {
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

impl MutationStep {
    fn apply<'a>(&'a self, scope: &Scope<'_, 'a>, mut object: Json<'a>) -> Result<Json<'a>> {
        let cx = scope.cx();
        let render = |tree: &'a Tree| {
            let mark = cx.trace.mark();
            let patch = tree.render(scope);
            cx.trace.record_parent(mark, || {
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
