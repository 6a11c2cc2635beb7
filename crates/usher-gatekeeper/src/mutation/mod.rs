//! Runs all mutators in passes, until a pass ends with the object that it began with.

mod change;
mod external;
mod location;
mod mutator;

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::outcome::{Outcome, Status};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Evaluate, Target};

use self::change::Fault;
pub use self::mutator::Mutator;
use crate::apply_to::type_of;
use crate::kinds::is_own_group;
use crate::matching::Source;
use crate::provider::Providers;

/// Those that can run, by kind and then by name.
pub struct Mutators {
    all: Vec<(Arc<PolicyId>, Arc<Mutator>)>,
    providers: Providers,
}

/// An object after all passes.
pub struct Mutated<'a> {
    pub object: Json<'a>,
    /// The mutators that have changed it, each once.
    by: Vec<&'a PolicyId>,
}

/// The mutator that has failed, and why.
type Failure<'a> = (&'a PolicyId, &'a str);

impl Mutators {
    pub fn new(mut all: Vec<(Arc<PolicyId>, Arc<Mutator>)>, providers: Providers) -> Self {
        all.sort_by(|(a, _), (b, _)| (&a.kind, &a.name).cmp(&(&b.kind, &b.name)));
        Self { all, providers }
    }

    pub fn ids(&self) -> Vec<Arc<PolicyId>> {
        self.all.iter().map(|(id, _)| Arc::clone(id)).collect()
    }

    pub fn targets(&self) -> Vec<Target> {
        self.all.iter().flat_map(|(_, mutator)| mutator.targets()).collect()
    }

    pub fn converge<'a>(
        &'a self,
        cx: &Context<'a>,
        mut object: Json<'a>,
        source: Source,
    ) -> Result<Result<Mutated<'a>, Failure<'a>>, Halt> {
        let operation = (source == Source::Original).then_some(cx.request.operation);
        let is_of_gatekeeper = type_of(object).first().is_some_and(|group| is_own_group(group));
        let mut by = Vec::<&PolicyId>::new();
        for pass in 0.. {
            let before = object;
            for (id, mutator) in self.all.iter().filter(|_| !is_of_gatekeeper) {
                cx.budget.charge(8 + by.len())?;
                let applies = mutator
                    .apply_to
                    .as_ref()
                    .is_none_or(|it| it.admits(type_of(object), operation));
                match if applies {
                    mutator.matching.matches_object(cx, object, source)?
                } else {
                    Ok(false)
                } {
                    Ok(true) => {}
                    Ok(false) => continue,
                    Err(cause) => return Ok(Err((id, cause))),
                }
                match mutator.apply(cx, object) {
                    Ok(None) => continue,
                    Ok(Some(changed)) => object = changed,
                    Err(Fault::Halt(halt)) => return Err(halt),
                    Err(Fault::Expected(of_type)) => {
                        return Ok(Err((
                            id,
                            cx.format(format_args!(
                                "mutation failed: expected {of_type} along the location"
                            ))?,
                        )));
                    }
                }
                by.retain(|earlier| !std::ptr::eq(*earlier, &**id));
                by.push(id);
            }
            let Some(last) = by.last().filter(|_| !object.is(before)) else { break };
            cx.budget.charge_for(object)?;
            if object == before {
                break;
            } else if pass == self.all.len() {
                return Ok(Err((last, "mutation not converging")));
            }
        }
        let has_placed = |(id, it): &&(Arc<PolicyId>, Arc<Mutator>)| {
            it.takes_external_data() && by.iter().any(|own| std::ptr::eq(*own, &**id))
        };
        Ok(match self.all.iter().find(has_placed) {
            Some((id, _)) => match external::resolved(cx, object, &self.providers)? {
                Ok(object) => Ok(Mutated { object, by }),
                Err(cause) => Err((id, cause)),
            },
            None => Ok(Mutated { object, by }),
        })
    }
}

/// The program of all mutators.
pub struct MutationRunner(pub Arc<Mutators>);

impl Evaluate for MutationRunner {
    fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        outcomes: &mut Vec<Outcome<'a>>,
    ) -> Result<(), Halt> {
        match self.0.converge(cx, cx.object, Source::Original)? {
            Ok(Mutated { object, .. }) if object.is(cx.object) || object == cx.object => {}
            Ok(Mutated { object, by }) => {
                outcomes.extend(by.into_iter().map(|id| Outcome {
                    mutated: Some(object),
                    ..Outcome::new(id, "", Status::Pass)
                }));
            }
            Err((id, message)) => {
                outcomes.push(Outcome { message, ..Outcome::new(id, "", Status::Error) })
            }
        }
        Ok(())
    }

    /// As upstream, an error denies.
    fn applies_failure_policy(&self) -> bool {
        true
    }
}
