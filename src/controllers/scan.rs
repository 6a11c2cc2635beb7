//! What `usher scan` and the background scan share: which resources to list, and how an object that
//! exists is evaluated.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use usher_core::budget::Halt;
use usher_core::discovery::{Discovery, Served};
use usher_core::json::stored::why_unreadable;
use usher_core::json::{Arena, Json};
use usher_core::lookup::{Lookup, LookupQuery, ReadOnly};
use usher_core::policy::PolicyId;
use usher_core::program::{Context, Name, Phase, Program};
use usher_core::request::{Draft, Operation, Request, TypeName};
use usher_engine::Evaluation;
use usher_engine::snapshot::Snapshot;

use crate::cluster::Lookups;

/// For all the lookups of one object.
const LOOKUP_TIME: Duration = Duration::from_secs(30);

/// The resources whose creation the programs see: in the preferred version, if any program takes that.
pub fn matched<'p, 'd>(
    programs: impl Iterator<Item = &'p Program>,
    discovery: &'d Discovery,
) -> Vec<&'d Served> {
    let targets = programs.flat_map(|program| program.targets.iter());
    let targets = Vec::from_iter(targets.filter(|it| it.operations.contains(Operation::Create)));
    let preferred = discovery.matched(targets.iter().copied().filter(|it| it.version == Name::Any));
    let or_preferred = |served: &'d Served| {
        let is_same = |it: &&Served| (&it.group, &it.plural) == (&served.group, &served.plural);
        preferred.iter().copied().find(is_same).unwrap_or(served)
    };
    discovery.matched(targets.into_iter()).into_iter().map(or_preferred).collect()
}

/// The groups that the programs may have objects in, and whose resources discovery could not list.
pub fn undiscovered<'p, 'd>(
    programs: impl Iterator<Item = &'p Program>,
    discovery: &'d Discovery,
) -> BTreeSet<&'d str> {
    let targets = programs.flat_map(|program| program.targets.iter());
    discovery.stale_among(targets.filter(|it| it.operations.contains(Operation::Create)))
}

/// What `read` makes of one phase, run as if no user in particular created `object`.
pub async fn evaluate<T>(
    snapshot: &Snapshot,
    lookups: &Lookups,
    phase: Phase,
    listed: (&str, Json<'_>),
    read: impl Fn(&Evaluation<'_>) -> T,
) -> Result<T, String> {
    evaluate_as(snapshot, lookups, Pass::of(phase), listed, read).await
}

/// Which programs an object is evaluated with, and how.
#[derive(Clone, Copy)]
pub struct Pass<'p> {
    pub phase: Phase,
    /// Absent for all policies.
    pub only: Option<&'p PolicyId>,
    /// Whether the evaluation has a trace.
    pub explains: bool,
}

impl Pass<'_> {
    /// With all policies, and without a trace.
    pub fn of(phase: Phase) -> Self {
        Self { phase, only: None, explains: false }
    }
}

/// As [`evaluate`], for any pass.
pub async fn evaluate_as<T>(
    snapshot: &Snapshot,
    lookups: &Lookups,
    Pass { phase, only, explains }: Pass<'_>,
    (resource, object): (&str, Json<'_>),
    read: impl Fn(&Evaluation<'_>) -> T,
) -> Result<T, String> {
    let settled = lookups.resolve(
        &snapshot.local_objects,
        LOOKUP_TIME,
        |arena, budget, lookup, time_and_seed| {
            let lookup = ReadOnly(lookup);
            let request = match creation(arena, resource, object) {
                Ok(request) => request,
                Err(error) => return Ok(Err(error)),
            };
            let mut by_version = BTreeMap::from([(None, (request, Vec::new()))]);
            let selected = snapshot.select(phase, &request).into_iter();
            for program in selected.filter(|it| only.is_none_or(|id| std::ptr::eq(id, &*it.policy)))
            {
                let converted = converted(program, &request, arena, &lookup)?;
                let version = converted.map(|it| it.resource.version);
                let known =
                    by_version.entry(version).or_insert((converted.unwrap_or(request), Vec::new()));
                known.1.push(program);
            }
            let mut all: Option<Evaluation<'_>> = None;
            for (request, programs) in by_version.into_values() {
                let cx = Context::new(arena, budget, arena.alloc(request), &lookup, time_and_seed);
                let cx = Context { is_object_partial: why_unreadable(cx.object).is_some(), ..cx };
                let cx = if explains { usher_engine::explained(cx) } else { cx };
                if let Some(earlier) = &all {
                    cx.redactor.inherit(&earlier.redactor);
                }
                let evaluation = usher_engine::run(programs, phase, cx)?;
                match &mut all {
                    Some(all) => all.absorb(evaluation),
                    None => all = Some(evaluation),
                }
            }
            Ok(all.as_ref().map(&read).ok_or_else(String::new))
        },
    );
    settled.await.map_err(|halt| halt.to_string())?
}

fn creation<'a>(
    arena: &'a Arena,
    resource: &'a str,
    object: Json<'a>,
) -> Result<Request<'a>, String> {
    let operation = Operation::Create;
    let user_info = Json::Object(&[]);
    let draft = Draft { operation, resource, user_info, object, old_object: Json::Null };
    draft.into_request(arena).map_err(|error| error.to_string())
}

/// The creation of the same object in a version that `program` names, if it names only others.
fn converted<'a>(
    program: &Program,
    listed: &Request<'a>,
    arena: &'a Arena,
    lookup: &'a dyn Lookup,
) -> Result<Option<Request<'a>>, Halt> {
    let TypeName { group, version, name: resource } = listed.resource;
    let namespace = listed.object.at_path(&["metadata", "namespace"]).text();
    for version in usher_engine::versions::versions_other_than(program, version, listed) {
        let query = LookupQuery::Object { group, version, resource, namespace, name: listed.name };
        if let Ok(object @ Json::Object(_)) = lookup.get(&query)? {
            return Ok(creation(arena, resource, object).ok());
        }
    }
    Ok(None)
}
