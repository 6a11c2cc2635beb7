//! A `mutate` block with `targets`: it changes existing objects, and not the one of the request.

use usher_core::access::{Access, FieldAccess, ObjectAccess, Usage};
use usher_core::json::Json;
use usher_core::outcome::{Status, Write};
use usher_core::program::Name;
use usher_core::text::count;
use usher_core::trace;

use crate::fault::{Explain, Result};
use crate::judged::Judged;
use crate::objects::{Kind, Query, literal_name};
use crate::spec::{MutationTarget, Targeted};
use crate::variables::Scope;

impl MutationTarget {
    /// A patch can change neither the type nor the name of an object.
    fn access(&self) -> FieldAccess {
        let literal = |key| self.place.literal_at(&[key]);
        let parts = literal("kind").map(|kind| kind.split_once('/').unwrap_or((kind, "")));
        let kind = parts.map(|(kind, _)| kind);
        let objects = ObjectAccess {
            subresource: parts.map_or(Name::Any, |(_, subresource)| Name::new(subresource)),
            namespace: literal_name(literal("namespace")),
            name: literal_name(literal("name")),
            ..ObjectAccess::of_kind(Usage::Update, literal("apiVersion"), kind)
        };
        Access::from(objects).at(&self.field)
    }
}

impl Targeted {
    pub fn accesses(&self) -> Vec<FieldAccess> {
        self.targets.iter().map(MutationTarget::access).collect()
    }

    /// An error for one target fails the rule, and holds up no other.
    pub fn evaluate<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Judged<'a>> {
        let cx = scope.cx();
        let mut writes = Vec::new();
        let mut failure = None;
        for (index, target) in self.targets.iter().enumerate() {
            let place = target.place.render(scope);
            let place =
                place.during(format_args!("failed to substitute variables in target[{index}]"))?;
            let text = |key| place.at(key).text();
            // Upstream gives a namespaced policy its own namespace, whichever it names.
            let namespace = scope.subject.confined_to.unwrap_or(text("namespace"));
            let query = Query { namespace, name: text("name"), selector: place.at("selector") };
            let (kind, subresource) = text("kind").split_once('/').unwrap_or((text("kind"), ""));
            let kind = Kind::find(scope, text("apiVersion"), kind)?;
            for origin in kind.select(scope, &query)? {
                let before = kind.body(scope, origin, subresource)?;
                scope.subject.target.set(before);
                let after = scope.enter(None, &target.context, |scope| {
                    let met = target.preconditions.evaluate(scope, trace::Kind::Preconditions);
                    if met.during(format_args!("failed to evaluate preconditions"))?.0 {
                        self.mutation.apply(scope, before)
                    } else {
                        Ok(before)
                    }
                });
                scope.subject.target.set(Json::Null);
                match after.caught()? {
                    Ok(after) if after == before => {}
                    Ok(after) => writes.push(Write { before, after, origin, subresource }),
                    Err(cause) => failure = failure.or(Some(cause)),
                }
            }
        }
        let changed = count(writes.len(), "existing object", "existing objects");
        let (status, message) = match failure {
            Some(cause) => (Status::Error, cause),
            None if writes.is_empty() => (Status::Skip, "no patches applied".to_owned()),
            None => (Status::Pass, format!("mutates {changed}")),
        };
        let judged = Judged::new(status, cx.arena.alloc_str(&message));
        Ok(judged.with(cx, |it| it.writes = cx.arena.alloc_slice_copy(&writes)))
    }
}
