//! What `usher scan` and the background scan share: which resources to list, and how an object that
//! exists is evaluated.

use std::time::Duration;

use crate::cluster::Lookups;
use crate::engine::{self, Evaluation, Hook};
use crate::model::discovery::{Discovery, Served};
use crate::model::json::Json;
use crate::model::json::stored::why_unreadable;
use crate::model::lookup::ReadOnly;
use crate::model::program::{Context, Phase, Program};
use crate::model::request::{Draft, Operation};
use crate::model::snapshot::Snapshot;

/// For all the lookups of one object.
const LOOKUP_TIME: Duration = Duration::from_secs(30);

/// The resources whose creation the programs see.
pub fn matched<'p, 'd>(
    programs: impl Iterator<Item = &'p Program>,
    discovery: &'d Discovery,
) -> Vec<&'d Served> {
    let targets = programs.flat_map(|program| program.targets.iter());
    discovery.matched(targets.filter(|it| it.operations.contains(Operation::Create)))
}

/// What `read` makes of one phase, run as if no user in particular created `object`.
pub async fn evaluate<T>(
    snapshot: &Snapshot,
    lookups: &Lookups,
    phase: Phase,
    listed: (&str, Json<'_>),
    read: impl Fn(&Evaluation<'_>) -> T,
) -> Result<T, String> {
    evaluate_as(snapshot, lookups, (phase, false), listed, read).await
}

/// As [`evaluate`], with a trace if it `explains`.
pub async fn evaluate_as<T>(
    snapshot: &Snapshot,
    lookups: &Lookups,
    (phase, explains): (Phase, bool),
    (resource, object): (&str, Json<'_>),
    read: impl Fn(&Evaluation<'_>) -> T,
) -> Result<T, String> {
    let settled =
        lookups.settle(&snapshot.library, LOOKUP_TIME, |arena, budget, lookup, moment| {
            let (operation, user_info) = (Operation::Create, Json::Object(&[]));
            let draft = Draft { operation, resource, user_info, object, old_object: Json::Null };
            let request = match draft.into_request(arena) {
                Ok(request) => request,
                Err(error) => return Ok(Err(error.to_string())),
            };
            let lookup = ReadOnly(lookup);
            let cx = Context::new(arena, budget, &request, &lookup, moment);
            let cx = Context { is_object_partial: why_unreadable(object).is_some(), ..cx };
            let cx = if explains { engine::explained(cx) } else { cx };
            Ok(Ok(read(&engine::evaluate(snapshot, Hook::all(phase), cx)?)))
        });
    settled.await.map_err(|halt| halt.to_string())?
}
