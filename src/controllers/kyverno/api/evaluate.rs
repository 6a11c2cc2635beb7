//! Runs a rule for a trigger, as the request that is on record would have.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use usher_core::budget::{Budget, Halt};
use usher_core::json::stored::why_unreadable;
use usher_core::json::{self, Arena, Json};
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::outcome::{Status, Write};
use usher_core::program::{Context, Focus, Phase};
use usher_core::redact::Redactor;
use usher_core::reference::Reference;
use usher_core::request::{Draft, Operation, Request};
use usher_engine::{Evaluation, Finding, Hook};

use super::client::Client;
use crate::controllers::kyverno::decide::objects;
use crate::controllers::kyverno::decide::policies::ActivePolicy;
use crate::controllers::kyverno::queue::Key;
use crate::controllers::kyverno::record::generate_request::RecordedRequest;
use crate::fair::Pool;

const EVALUATIONS_AT_ONCE: usize = 2;
const LOOKUP_TIME: Duration = Duration::from_secs(30);
const MAX_RECORDED_LOOKUPS: usize = 16;
/// For the objects that a namespaced rule writes for one trigger, while they are in memory.
const NAMESPACED_BYTES: usize = 32 << 20;
/// What a value of such an object takes there.
const VALUE_BYTES: usize = 128;

/// A stored object and the name of its resource. Null for a request that has left none.
#[derive(Clone, Copy)]
pub struct Trigger<'t> {
    pub object: &'t Value,
    pub resource: &'t str,
}

/// What one rule has given for one trigger.
#[derive(Default)]
pub struct RuleResult {
    /// Absent if the rule does not apply.
    pub status: Option<Status>,
    pub message: String,
    pub wanted: Vec<DesiredObject>,
    pub sources: Vec<Reference>,
    /// The same, for the report on the trigger.
    pub finding: Option<Finding>,
    /// See `Entry::lookups`.
    pub lookups: BTreeMap<String, String>,
    /// For the errors of the API server, which may quote the Secret data that the rule has used.
    pub redactor: Redactor,
}

/// An object as a rule wants it to be stored.
pub struct DesiredObject {
    pub object: Value,
    /// See [`Write::origin`].
    pub origin: Option<Reference>,
    pub subresource: String,
    /// The object that is changed, as it was read.
    pub before: Value,
}

impl DesiredObject {
    fn of(write: &Write<'_>) -> Self {
        Self {
            object: json!(write.after),
            origin: (!write.origin.is_null()).then(|| Reference::of(write.origin)),
            subresource: write.subresource.to_owned(),
            before: json!(write.before),
        }
    }
}

/// Evaluates rules off the controller's thread, a few at a time.
pub struct Evaluator<'e> {
    client: &'e Client,
    permits: Pool,
}

impl<'e> Evaluator<'e> {
    pub fn new(client: &'e Client) -> Self {
        Self { client, permits: Pool::new(EVALUATIONS_AT_ONCE) }
    }

    /// Runs one rule. It writes nothing.
    pub async fn evaluate(
        &self,
        policy: &ActivePolicy,
        rule: &str,
        request: &RecordedRequest,
        trigger: Trigger<'_>,
    ) -> RuleResult {
        let read = |evaluation: &Evaluation<'_>, answers: &[LookupAnswer<'_>]| {
            let first = answers.iter().take(MAX_RECORDED_LOOKUPS);
            let lookups = first.map(|it| (it.query.clone(), fingerprint(it.answer)));
            let result = RuleResult {
                lookups: lookups.collect(),
                redactor: evaluation.redactor.clone(),
                ..RuleResult::default()
            };
            // An error comes last, and must not be missed.
            let Some(outcome) = evaluation.outcomes.last() else { return result };
            let mut objects = outcome.writes.iter().flat_map(|write| [write.before, write.after]);
            if !outcome.policy.namespace.is_empty()
                && objects.try_fold(NAMESPACED_BYTES, room_after).is_none()
            {
                let message = "past the limit of 32 MiB for the objects of one trigger".to_owned();
                return RuleResult { status: Some(Status::Error), message, ..result };
            }
            RuleResult {
                status: Some(outcome.status),
                message: outcome.message.to_owned(),
                wanted: outcome.writes.iter().map(DesiredObject::of).collect(),
                sources: outcome.sources.iter().copied().map(Reference::of).collect(),
                finding: evaluation.findings().last(),
                ..result
            }
        };
        let failed =
            |message| RuleResult { status: Some(Status::Error), message, ..RuleResult::default() };
        self.replay(policy, Some(rule), request, trigger, read).await.unwrap_or_else(failed)
    }

    /// The rules that the request would trigger.
    pub async fn triggered(
        &self,
        policy: &ActivePolicy,
        request: &RecordedRequest,
        trigger: Trigger<'_>,
    ) -> Vec<String> {
        let read = |it: &Evaluation<'_>, _: &[LookupAnswer<'_>]| {
            it.deferred.iter().map(|it| it.rule.to_owned()).collect()
        };
        self.replay(policy, None, request, trigger, read).await.unwrap_or_default()
    }

    /// It runs on another thread, so that a costly rule holds up no other work.
    async fn replay<T: Send + 'static>(
        &self,
        ActivePolicy { loaded, tracked }: &ActivePolicy,
        rule: Option<&str>,
        recorded: &RecordedRequest,
        trigger: Trigger<'_>,
        read: fn(&Evaluation<'_>, &[LookupAnswer<'_>]) -> T,
    ) -> Result<T, String> {
        let flow = Key::for_trigger("", &tracked.key, &objects::reference(trigger.object)).flow;
        let time_and_seed = recorded.time_and_seed(self.client.key.known().as_deref());
        let snapshot = Arc::clone(&loaded.snapshot);
        let policy = Arc::clone(&tracked.policy.id);
        let rule = rule.map(str::to_owned);
        let recorded = recorded.clone();
        let object = trigger.object.clone();
        let resource = trigger.resource.to_owned();
        let round = move |arena: &Arena, budget: &Budget<'_>, lookup: &dyn Lookup| {
            let user = Json::of(arena, &json!(recorded.user));
            let trigger = Trigger { object: &object, resource: &resource };
            let request = match rebuild(arena, &recorded, user.at("userInfo"), trigger) {
                Ok(request) => request,
                Err(cause) => return Ok(Err(cause)),
            };
            let roles = user.without(arena, "userInfo");
            let lookup = AsRecorded { lookup, roles, answers: RefCell::default() };
            let focus = Focus { policy: &policy, rule: rule.as_deref() };
            let cx = Context {
                focus: Some(&focus),
                is_object_partial: why_unreadable(request.object).is_some(),
                ..Context::new(arena, budget, &request, &lookup, &time_and_seed)
            };
            let evaluation = usher_engine::evaluate(&snapshot, Hook::all(Phase::Background), cx)?;
            Ok(Ok(read(&evaluation, &lookup.answers.borrow())))
        };
        let snapshot = Arc::clone(&loaded.snapshot);
        let threads = (&self.permits, flow);
        let settled =
            self.client.install.lookups.resolve_on_thread(snapshot, threads, LOOKUP_TIME, round);
        settled.await.map_err(|halt| halt.to_string())?
    }
}

/// What is left of `room` once `value` is in it, if it fits.
fn room_after(room: usize, value: Json<'_>) -> Option<usize> {
    let room = room.checked_sub(VALUE_BYTES + value.text().len())?;
    let room = value.items().iter().copied().try_fold(room, room_after)?;
    let member =
        |room: usize, (key, value): &(&str, _)| room_after(room.checked_sub(key.len())?, *value);
    value.members().iter().try_fold(room, member)
}

fn rebuild<'a>(
    arena: &'a Arena,
    recorded: &'a RecordedRequest,
    user_info: Json<'a>,
    Trigger { object, resource }: Trigger<'a>,
) -> Result<Request<'a>, String> {
    let operation = Operation::parse(&recorded.operation).unwrap_or(Operation::Create);
    let draft = Draft {
        operation,
        resource,
        user_info,
        object: Json::of(arena, object),
        old_object: Json::Null,
    };
    let known = [("operation", Json::String(operation.as_str())), ("userInfo", user_info)];
    let request = match object {
        Value::Null => Json::object(arena, &known),
        _ => draft.into_request(arena).map_err(|error| error.to_string())?.json,
    };
    let review = json::parse(arena, &recorded.review).unwrap_or_default();
    let request =
        review.members().iter().fold(request, |all, (key, value)| all.with(arena, key, *value));
    Request::read(request).map_err(|error| error.to_string())
}

/// A list has a new resource version whenever anything in the cluster is written.
fn fingerprint(answer: Json<'_>) -> String {
    answer.get("items").unwrap_or(answer).hex_digest()
}

struct LookupAnswer<'l> {
    /// The fingerprint of the lookup.
    query: String,
    answer: Json<'l>,
}

/// The user keeps the roles that they had.
struct AsRecorded<'l> {
    lookup: &'l dyn Lookup,
    roles: Json<'l>,
    answers: RefCell<Vec<LookupAnswer<'l>>>,
}

impl Lookup for AsRecorded<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        if let LookupQuery::Roles { .. } = query {
            return Ok(Ok(self.roles));
        }
        let found = self.lookup.get(query)?;
        if !matches!(
            query,
            LookupQuery::KindOf { .. }
                | LookupQuery::ResourceOf { .. }
                | LookupQuery::Served { .. }
                | LookupQuery::Resources { .. }
        ) {
            let answer = found.unwrap_or_default();
            let query = Json::String(&format!("{query:?}")).hex_digest();
            self.answers.borrow_mut().push(LookupAnswer { query, answer });
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use usher_core::lookup::{Call, Destination, LookupQuery, Shared};

    /// A GenerateRequest keeps each answer under a digest of this text. With another text, a changed
    /// answer would pass for an unchanged one.
    #[test]
    fn a_query_is_spelt_as_stored_records_have_it() {
        let path = Call { destination: Destination::ApiServer("/version"), body: None };
        let service = Destination::Service { url: "u", headers: &[("k", "v")], ca_bundle: "" };
        let source = Shared::Objects { group: "", version: "v1", resource: "pods", namespace: "" };
        let queries = [
            LookupQuery::NamespaceLabels("a"),
            LookupQuery::ConfigMap { namespace: "a", name: "b", templated: false },
            LookupQuery::definition("c"),
            LookupQuery::Call(path),
            LookupQuery::Call(Call { destination: service, body: Some("1") }),
            LookupQuery::Shared { name: "d", source },
        ];
        let stored = [
            r#"NamespaceLabels("a")"#,
            r#"ConfigMap { namespace: "a", name: "b", templated: false }"#,
            r#"Object { group: "apiextensions.k8s.io", version: "v1", resource: "customresourcedefinitions", namespace: "", name: "c" }"#,
            r#"Call(Call { destination: ApiServer("/version"), body: None })"#,
            r#"Call(Call { destination: Service { url: "u", headers: [("k", "v")], ca_bundle: "" }, body: Some("1") })"#,
            r#"Shared { name: "d", source: Objects { group: "", version: "v1", resource: "pods", namespace: "" } }"#,
        ];
        assert_eq!(queries.map(|query| format!("{query:?}")), stored);
    }
}
