//! As much of a cluster as admission needs, for `usher apply` and `usher test`: it builds the
//! request that an API server would send, and runs the engine on it.

mod decode;
mod flags;
mod input;
mod mocks;
mod object;
mod rebase;
mod values;

use std::sync::Arc;

pub use flags::Inputs;
pub use input::{
    Policies, Source, read_context, read_context_files, read_fields, read_manifests, read_payloads,
    read_settings, with_keys,
};
pub use mocks::{Mocks, User, World};
pub use object::{diff_as_yaml, without_empty};
pub use values::Values;

use self::decode::Decoder;
use self::object::{as_written, completed};
use self::rebase::rebase;
use crate::engine::{self, Answer, Evaluation, Hook};
use crate::model::budget::Budget;
use crate::model::dialect::Settings;
use crate::model::json::{Arena, Json, OwnedJson};
use crate::model::kinds::Kinds;
use crate::model::library::Library;
use crate::model::lookup::Lookup;
use crate::model::manifest::Document;
use crate::model::moment::Moment;
use crate::model::program::{Context, Name, Phase};
use crate::model::redact::Redactor;
use crate::model::request::{Draft, Operation, PAYLOAD_KIND, Request};
use crate::model::snapshot::Snapshot;
use crate::store;

/// What stands in for the parts of a cluster that are no documents.
#[derive(Default)]
pub struct Setup<'s> {
    pub values: Values<'s>,
    pub user: User<'s>,
    pub mocks: Mocks<'s>,
    /// Whether evaluations have a trace.
    pub explains: bool,
    /// Whether policies see objects as an API server decodes them, and not as they are written.
    pub decodes: bool,
}

pub struct Simulation<'s> {
    pub snapshot: Snapshot,
    pub setup: Setup<'s>,
    /// Of manifests that name none.
    namespace: &'s str,
    /// Absent where policies see objects as they are written.
    decoder: Option<Decoder>,
}

/// One write of a manifest.
#[derive(Clone, Copy)]
pub struct Write<'a> {
    pub manifest: Json<'a>,
    /// Absent for the one that the values give, or else CREATE.
    pub operation: Option<Operation>,
    /// The policy whose values for this manifest shape the request. Absent for those of all.
    pub policy: Option<&'a str>,
}

/// The phases of one write. Each runs even where an earlier one has denied it.
pub struct Admission<'a> {
    pub mutation: Evaluation<'a>,
    /// The object as the mutations left it, before it was decoded again.
    pub mutated: Json<'a>,
    pub validation: Evaluation<'a>,
    pub background: Evaluation<'a>,
}

impl<'s> Simulation<'s> {
    /// `manifests` and `context` answer lookups. Of two with one name, the later counts.
    pub fn new(
        policies: &Policies<'_>,
        manifests: &[Document<'_>],
        context: &[Json<'_>],
        setup: Setup<'s>,
        namespace: &'s str,
        settings: &Settings,
    ) -> Self {
        let (arena, mut kinds) = (Arena::new(), Kinds::default());
        let beside = policies.others.iter().map(|document| document.json);
        let tested = manifests.iter().map(|manifest| manifest.json);
        let rest = context.iter().chain(&setup.values.namespaces).copied();
        let mut decoder = setup.decodes.then(Decoder::default);
        for json in beside.clone().chain(tested.clone()).chain(rest.clone()) {
            kinds.learn(json);
            decoder.iter_mut().for_each(|decoder| decoder.learn(json));
        }
        let store = |json| {
            Arc::new(OwnedJson::new(as_sent(&arena, &kinds, decoder.as_ref(), json, namespace)))
        };
        let (beside, tested, rest): (Vec<_>, Vec<_>, Vec<_>) =
            (beside.map(store).collect(), tested.map(store).collect(), rest.map(store).collect());
        // A ConfigMap under test must not become the configuration that exempts it and the others.
        let inert = tested.iter().filter(|one| one.get().at("kind").text() != "ConfigMap");
        let trusted = Library::new(beside.iter().chain(inert).chain(&rest).cloned());
        let compiled = policies.sources.iter().map(|source| Arc::clone(&source.policy)).collect();
        let mut snapshot = store::link(compiled, trusted, settings);
        snapshot.library = Library::new([beside, tested, rest].concat());
        Self { snapshot, setup, namespace, decoder }
    }

    /// Warns of the fields of `manifest` that an API server would drop or refuse.
    pub fn warn_of_fields(&self, manifest: &Document<'_>) {
        let arena = Arena::new();
        let (Some(decoder), Some(place)) = (&self.decoder, &manifest.place) else { return };
        for problem in decoder.decode(&arena, manifest.json).iter().flat_map(|(_, found)| found) {
            super::warn(place.error(&problem.path, problem.to_string()));
        }
    }

    /// Whether a built-in validator is for the kind of `manifest`.
    pub fn is_built_in(&self, manifest: &Document<'_>) -> bool {
        let named = [manifest.group_and_version().0, manifest.kind()].map(Name::new);
        let mut targets = self.snapshot.of_own_hooks().flat_map(|program| program.targets.iter());
        targets.any(|target| [&target.group, &target.kind] == named.each_ref())
    }

    /// `manifest` as an API server would pass it on.
    pub fn as_sent<'a>(&'a self, arena: &'a Arena, manifest: Json<'a>) -> Json<'a> {
        as_sent(
            arena,
            self.snapshot.library.kinds(),
            self.decoder.as_ref(),
            manifest,
            self.namespace,
        )
    }

    /// `manifest` with the changes that have made `object` of it, and without what decoding did.
    pub fn as_manifest<'a>(
        &'a self,
        arena: &'a Arena,
        manifest: Json<'a>,
        object: Json<'a>,
    ) -> Json<'a> {
        let written = as_written(arena, self.snapshot.library.kinds(), manifest, self.namespace);
        let decoded = self.as_sent(arena, manifest);
        if written == decoded {
            return object;
        }
        let changed = rebase(arena, written, decoded, object);
        // A default that followed from a field that has since changed must be spelt out.
        rebase(arena, changed, self.as_sent(arena, changed), self.as_sent(arena, object))
    }

    /// An API server decodes a mutated object again, so what a policy has added gets defaults too.
    fn decoded_again<'a>(&self, arena: &'a Arena, object: Json<'a>) -> Json<'a> {
        let decoded = self.decoder.as_ref().and_then(|decoder| decoder.decode(arena, object));
        decoded.map_or(object, |(decoded, _)| decoded)
    }

    pub fn admit<'a>(
        &'a self,
        arena: &'a Arena,
        write: Write<'a>,
    ) -> anyhow::Result<Admission<'a>> {
        let world = arena.alloc(self.world(arena, Document::unplaced(write.manifest).name()));
        self.run(arena, self.request(arena, write)?, Phase::Mutate, world, Moment::now())
    }

    /// For a write of the object named `resource`.
    pub fn world<'a>(&'a self, arena: &'a Arena, resource: &'a str) -> World<'a> {
        let documents = self.snapshot.library.offline(arena);
        World { arena, documents, setup: &self.setup, resource }
    }

    /// Runs the phases from `first` on.
    pub fn run<'a>(
        &'a self,
        arena: &'a Arena,
        sent: Request<'a>,
        first: Phase,
        lookup: &'a dyn Lookup,
        moment: Moment,
    ) -> anyhow::Result<Admission<'a>> {
        let (budget, moment) =
            (&*arena.alloc(Budget::offline().watching(arena)), &*arena.alloc(moment));
        let run = |phase, object, earlier: &Redactor| {
            let json = sent.json.with(arena, "object", object);
            let request = arena.alloc(Request { object, json, ..sent });
            let cx = Context::new(arena, budget, request, lookup, moment);
            if phase == Phase::Mutate && first != phase {
                return engine::run(Vec::new(), phase, cx);
            }
            let cx = if self.setup.explains { engine::explained(cx) } else { cx };
            cx.redactor.inherit(earlier);
            engine::evaluate(&self.snapshot, Hook::all(phase), cx)
        };
        let mutation = run(Phase::Mutate, sent.object, &Redactor::default())?;
        let answer = Answer::new(&mutation);
        let mutated = if answer.denial.is_some() { mutation.object } else { answer.object };
        let is_mutated = !mutated.is(sent.object) && sent.kind.name != PAYLOAD_KIND;
        let stored = if is_mutated { self.decoded_again(arena, mutated) } else { mutated };
        let validation = run(Phase::Validate, stored, &mutation.redactor)?;
        let background = run(Phase::Background, stored, &validation.redactor)?;
        Ok(Admission { mutation, mutated, validation, background })
    }

    fn request<'a>(&'a self, arena: &'a Arena, write: Write<'a>) -> anyhow::Result<Request<'a>> {
        let (values, document) = (&self.setup.values, Document::unplaced(write.manifest));
        let set = values.for_resource(arena, write.policy, document.name()).at("request");
        let operation = write.operation.or(Operation::parse(set.at("operation").text()));
        let operation = operation.unwrap_or(Operation::Create);
        let stored = self.as_sent(arena, write.manifest);
        let edited = |key, object: Json<'a>| {
            set.get(key).map_or(object, |edit| object.overlaid(arena, edit))
        };
        let existed = matches!(operation, Operation::Update | Operation::Delete);
        let kinds = self.snapshot.library.kinds();
        let draft = Draft {
            operation,
            resource: arena
                .alloc_str(&kinds.resource(document.group_and_version().0, document.kind()).0),
            user_info: self.setup.user.info,
            object: if operation == Operation::Delete {
                Json::Null
            } else {
                edited("object", stored)
            },
            old_object: edited("oldObject", if existed { stored } else { Json::Null }),
        };
        let mut json = draft.into_request(arena)?.json;
        if let Some((parent, subresource)) = values.parent_of(&document) {
            json = json.with(arena, "resource", parent);
            json = json.with(arena, "subResource", Json::String(subresource));
        }
        for (key, value) in [
            ("requestKind", json.at("kind")),
            ("requestResource", json.at("resource")),
            ("dryRun", Json::Bool(false)),
        ] {
            json = json.with(arena, key, value);
        }
        let request = Request::read(json)?;
        let payload = write.manifest.get("payload").filter(|_| document.kind() == PAYLOAD_KIND);
        Ok(Request { object: payload.unwrap_or(request.object), ..request })
    }
}

fn as_sent<'a>(
    arena: &'a Arena,
    kinds: &Kinds,
    decoder: Option<&Decoder>,
    manifest: Json<'a>,
    namespace: &'a str,
) -> Json<'a> {
    match decoder.and_then(|decoder| decoder.decode(arena, manifest)) {
        Some((decoded, _)) => completed(arena, kinds, decoded, namespace),
        None => as_written(arena, kinds, manifest, namespace),
    }
}
