//! What stays the same for every input: a Pod, the documents that answer lookups, and the clock.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use usher_core::budget::Budget;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::manifest::{self, Document};
use usher_core::program::{Context, Phase};
use usher_core::request::{Draft, Operation, Request};
use usher_core::time_and_seed::TimeAndSeed;
use usher_dialects::{Aperture, HncSettings};
use usher_engine::local_objects::LocalObjects;
use usher_engine::snapshot::Snapshot;
use usher_engine::store::Settings;
use usher_engine::{Answer, Hook, store};

use crate::dialects::{Dialects, UNCONFIGURED};

static POD: LazyLock<OwnedJson> = LazyLock::new(|| {
    OwnedJson::new(fixture(&Arena::new(), include_str!("../../fuzz/fixtures/pod.yaml")))
});
pub static LOCAL_OBJECTS: LazyLock<LocalObjects> = LazyLock::new(|| {
    let arena = Arena::new();
    link(&fixtures(&arena, include_str!("../../fuzz/fixtures/objects.yaml"))).local_objects
});

#[expect(clippy::expect_used, reason = "the text is part of the source")]
pub fn fixtures<'a>(arena: &'a Arena, text: &'a str) -> Vec<Document<'a>> {
    manifest::parse(arena, "fixture", text).expect("a fixture does not parse")
}

pub fn fixture<'a>(arena: &'a Arena, text: &'a str) -> Json<'a> {
    fixtures(arena, text).first().map(|document| document.json).unwrap_or_default()
}

pub fn pod() -> Json<'static> {
    POD.get()
}

pub fn time_and_seed() -> TimeAndSeed {
    TimeAndSeed { now: UNIX_EPOCH + Duration::from_secs(1_700_000_000), seed: [7; 32] }
}

/// Compiles the policies among `documents`. The others answer lookups.
pub fn link(documents: &[Document<'_>]) -> Snapshot {
    let mut policies = Vec::new();
    let mut others = Vec::new();
    for document in documents {
        match UNCONFIGURED.compile(document) {
            Some(policy) => policies.push(Arc::new(policy)),
            None => others.push(Arc::new(OwnedJson::new(document.json))),
        }
    }
    let hnc = HncSettings {
        namespace: "hnc-system".to_owned(),
        excluded_namespaces: Vec::new(),
        included_namespaces: "^.*$".to_owned(),
        no_propagation_labels: Vec::new(),
        unpropagated_labels: Vec::new(),
        unpropagated_annotations: Vec::new(),
    };
    let aperture = Aperture { validates_requests: true, namespace: Some("default".to_owned()) };
    let mut dialects = Dialects { aperture, ..Dialects::default() };
    dialects.fleet.is_watched = true;
    dialects.hnc.settings = Some(hnc);
    dialects.kyverno.is_watched = true;
    dialects.kyverno.config_map = ("kyverno".to_owned(), "kyverno".to_owned());
    dialects.kyverno.exception_namespaces = vec!["*".to_owned()];
    let settings = Settings { dialects: dialects.registry(), ..Settings::default() };
    store::link(policies, LocalObjects::new(others), &settings)
}

/// The request that creates `object`.
pub fn creation<'a>(arena: &'a Arena, object: Json<'a>) -> Option<Request<'a>> {
    let document = Document::unplaced(object);
    let resource =
        LOCAL_OBJECTS.kinds().resource(document.group_and_version().0, document.kind()).0;
    let draft = Draft {
        operation: Operation::Create,
        resource: arena.alloc_str(&resource),
        user_info: Json::Object(&[("username", Json::String("dev"))]),
        object,
        old_object: Json::Null,
    };
    draft.into_request(arena).ok()
}

/// Runs both phases, shows `inspect` each answer, and gives the verdicts.
pub fn admit(
    snapshot: &Snapshot,
    local_objects: &LocalObjects,
    request: &Request<'_>,
    inspect: impl Fn(&Answer<'_>),
) -> String {
    let verdict = |phase| {
        let arena = Arena::new();
        let time_and_seed = time_and_seed();
        let budget = Budget::with_few_steps().watching(&arena);
        let lookup = local_objects.offline(&arena);
        let cx = Context::new(&arena, &budget, request, &lookup, &time_and_seed);
        let evaluation = match usher_engine::evaluate(snapshot, Hook::all(phase), cx) {
            Ok(evaluation) => evaluation,
            Err(halt) => return halt.to_string(),
        };
        let answer = Answer::new(&evaluation);
        assert!(answer.denial.is_none() || answer.patch.is_empty(), "a denial has a patch");
        assert!(!answer.warnings.concat().contains(char::is_control), "a warning would be dropped");
        assert!(serde_json::to_vec(&answer.patch).is_ok(), "the patch cannot be written");
        inspect(&answer);
        match (&answer.denial, answer.patch.len()) {
            (Some(_), _) => "denied".to_owned(),
            (None, 0) => "allowed".to_owned(),
            (None, operations) => format!("patched by {operations}"),
        }
    };
    [Phase::Mutate, Phase::Validate].map(verdict).join(", ")
}
