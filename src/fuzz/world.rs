//! What stays the same for every input: a Pod, the documents that answer lookups, and the clock.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, UNIX_EPOCH};

use crate::engine::{self, Answer, Hook};
use crate::model::budget::Budget;
use crate::model::dialect::{HncSettings, Settings};
use crate::model::json::{Arena, Json, OwnedJson};
use crate::model::library::Library;
use crate::model::manifest::{self, Document};
use crate::model::moment::Moment;
use crate::model::program::{Context, Phase};
use crate::model::request::{Draft, Operation, Request};
use crate::model::snapshot::Snapshot;
use crate::store;

static POD: LazyLock<OwnedJson> = LazyLock::new(|| {
    OwnedJson::new(fixture(&Arena::new(), include_str!("../../fuzz/fixtures/pod.yaml")))
});
pub static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let arena = Arena::new();
    link(&fixtures(&arena, include_str!("../../fuzz/fixtures/library.yaml"))).library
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

pub fn moment() -> Moment {
    Moment { now: UNIX_EPOCH + Duration::from_secs(1_700_000_000), seed: [7; 32] }
}

/// Compiles the policies among `documents`. The others answer lookups.
pub fn link(documents: &[Document<'_>]) -> Snapshot {
    let (mut policies, mut others) = (Vec::new(), Vec::new());
    for document in documents {
        match store::compile(document) {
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
    let settings = Settings {
        kyverno_config: ("kyverno".to_owned(), "kyverno".to_owned()),
        exception_namespaces: vec!["*".to_owned()],
        hnc: Some(hnc),
        aperture_namespace: Some("default".to_owned()),
        ..Settings::default()
    };
    store::link(policies, Library::new(others), &settings)
}

/// The request that creates `object`.
pub fn creation<'a>(arena: &'a Arena, object: Json<'a>) -> Option<Request<'a>> {
    let document = Document::unplaced(object);
    let resource = LIBRARY.kinds().resource(document.group_and_version().0, document.kind()).0;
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
    library: &Library,
    request: &Request<'_>,
    inspect: impl Fn(&Answer<'_>),
) -> String {
    let verdict = |phase| {
        let (arena, moment) = (Arena::new(), moment());
        let (budget, lookup) = (Budget::scant().watching(&arena), library.offline(&arena));
        let cx = Context::new(&arena, &budget, request, &lookup, &moment);
        let evaluation = match engine::evaluate(snapshot, Hook::all(phase), cx) {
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
