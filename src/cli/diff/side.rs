//! The old or the new policies, and what the engine makes of one request under both.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use foldhash::HashSet;
use serde::Serialize;
use serde_json::Value;
use usher_core::budget::Halt;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::lookup::{Found, Lookup, LookupQuery};
use usher_core::outcome::{Action, Status};
use usher_core::policy::Policy;
use usher_core::program::{Phase, Program};
use usher_core::request::Operation;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::local_objects::LocalObjects;
use usher_engine::{Answer, Evaluation, store};

use super::kinds::connection;
use super::search::Witness;
use crate::cli::Configuration;
use crate::cli::coverage::rule_name;
use crate::cli::simulation::{Admission, Policies, Setup, Simulation, Write};

/// One of the two sets of policies.
pub struct Side<'a> {
    /// `old` or `new`.
    pub name: &'static str,
    pub simulation: Simulation<'a>,
    /// The same without traces.
    untraced: Simulation<'a>,
    /// Its policies, and the ConfigMaps beside them, which may be parameters.
    pub documents: Vec<Json<'a>>,
    /// The addresses of the policies that the other side lacks, or has in another form.
    changed: HashSet<usize>,
    /// What answers lookups.
    objects: Vec<Arc<OwnedJson>>,
    time_and_seed: TimeAndSeed,
}

/// How far the policies stand against a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allowed,
    /// It is allowed, and a rule that does not enforce has failed.
    Audited,
    Denied,
}

/// What one side makes of a request.
#[derive(Clone, Serialize)]
pub struct SideResult {
    pub allowed: bool,
    pub result: Verdict,
    /// Those that have failed, as `POLICY/RULE`.
    pub rules: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The object as it would be stored, if a policy changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patched: Option<Value>,
    /// The other objects that are generated or changed, and `delete` if the object itself would be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Value>,
    /// The policy, the rule, and the word of each result.
    #[serde(skip)]
    pub outcomes: Vec<[String; 3]>,
}

/// How the new policies differ for a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Change {
    NewlyAllowed,
    NewlyDenied,
    PatchedDifferently,
    WritesDifferently,
}

impl From<Change> for &'static str {
    fn from(change: Change) -> Self {
        match change {
            Change::NewlyAllowed => "newly allowed",
            Change::NewlyDenied => "newly denied",
            Change::PatchedDifferently => "patched differently",
            Change::WritesDifferently => "writes differently",
        }
    }
}

/// The results of both sides for one request.
#[derive(Clone, Serialize)]
pub struct Comparison {
    pub change: Option<Change>,
    pub old: SideResult,
    pub new: SideResult,
    /// The object with the defaults of an API server. Absent where there is no change.
    #[serde(skip)]
    pub sent: Option<Value>,
    /// Whether a policy needs a registry or a service. Then there is no change.
    #[serde(skip)]
    pub is_undecided: bool,
    /// `NAMESPACE/NAME` of those that were looked for in vain.
    #[serde(skip)]
    pub missing_config_maps: Vec<String>,
}

fn digest(document: Json<'_>) -> u64 {
    let metadata = document.at("metadata");
    let name = ["name", "namespace"].map(|key| (key, metadata.at(key)));
    Json::Object(&Vec::from_iter(store::rules(document).chain(name))).digest()
}

/// The objects beside the policies whose names a policy has. A witness is made of their values, so no Secret is among them.
fn parameters<'a>(policies: &Policies<'a>) -> Vec<Json<'a>> {
    let specs = String::from_iter(policies.sources.iter().map(|it| it.json.at("spec").to_string()));
    let texts = HashSet::from_iter(specs.split(['"', '\'']).filter(|it| !it.is_empty()));
    let named =
        policies.others.iter().filter(|it| it.kind() != "Secret" && texts.contains(it.name()));
    named.map(|it| it.json).collect()
}

impl<'a> Side<'a> {
    pub fn both(
        policies: [&Policies<'a>; 2],
        context: &[Json<'a>],
        configuration: &Configuration,
    ) -> [Self; 2] {
        let [old, new] = policies;
        let time_and_seed = TimeAndSeed { seed: [0; 32], ..TimeAndSeed::now() };
        let have_same_parameters = parameters(old) == parameters(new);
        [("old", old, new), ("new", new, old)].map(|(name, own, other)| {
            let of_other = HashSet::from_iter(other.sources.iter().map(|it| digest(it.json)));
            let changed = own
                .sources
                .iter()
                .filter(|it| !have_same_parameters || !of_other.contains(&digest(it.json)));
            let simulate = |explains| {
                Simulation::new(
                    own,
                    &[],
                    context,
                    Setup { explains, decodes: true, ..Setup::default() },
                    "default",
                    configuration,
                )
            };
            let (simulation, arena) = (simulate(true), Arena::new());
            let objects = own.others.iter().map(|it| it.json).chain(context.iter().copied());
            let objects = objects
                .map(|it| Arc::new(OwnedJson::new(simulation.as_sent(&arena, it))))
                .collect();
            Self {
                name,
                objects,
                simulation,
                untraced: simulate(false),
                documents: own.sources.iter().map(|it| it.json).chain(parameters(own)).collect(),
                changed: changed.map(|it| it.policy.id.address()).collect(),
                time_and_seed,
            }
        })
    }

    pub fn changed_programs(&self) -> impl Iterator<Item = &Program> {
        let programs = self.simulation.snapshot.programs().iter().filter(|it| !it.is_ushers_own());
        programs.filter(|it| it.documents().any(|id| self.changed.contains(&id.address())))
    }

    /// Those that a change has touched.
    pub fn changed_policies(&self) -> impl Iterator<Item = &Policy> {
        let touched = HashSet::from_iter(self.changed_programs().map(|it| it.policy.address()));
        let policies = self.simulation.snapshot.policies.iter();
        policies.map(|it| &**it).filter(move |it| {
            touched.contains(&it.id.address()) || self.changed.contains(&it.id.address())
        })
    }

    fn result(
        &self,
        witness: &Witness,
        failures: &Failures,
        observe: Option<&mut Observer<'_>>,
    ) -> anyhow::Result<SideResult> {
        let arena = &Arena::new();
        let simulation = if observe.is_some() { &self.simulation } else { &self.untraced };
        let stored =
            |object| Arc::new(OwnedJson::new(simulation.as_sent(arena, Json::view(arena, object))));
        let with_context = (!witness.context.is_empty()).then(|| {
            LocalObjects::new(
                self.objects.iter().cloned().chain(witness.context.iter().map(stored)),
            )
        });
        let lookup = simulation
            .lookup_in(arena, with_context.as_ref().unwrap_or(&simulation.snapshot.local_objects));
        let lookup = Recording { lookup: &lookup, failures };
        let view = |value| Json::view(arena, value);
        let write = Write {
            old: witness.old_object.as_ref().map(view),
            operation: Some(witness.operation),
            connection: witness
                .object
                .get("kind")
                .and_then(Value::as_str)
                .and_then(connection)
                .filter(|_| witness.operation == Operation::Connect),
            user: witness.user_info.as_ref().map(view),
            ..Write::of(view(&witness.object))
        };
        let admission = simulation.run(
            arena,
            simulation.request(arena, write)?,
            Phase::Mutate,
            &lookup,
            self.time_and_seed,
        )?;
        if let Some(observe) = observe {
            for evaluation in admission.evaluations() {
                observe(self.name, evaluation);
            }
        }
        SideResult::of(arena, &admission)
    }
}

impl SideResult {
    fn of<'a>(arena: &'a Arena, admission: &Admission<'a>) -> anyhow::Result<Self> {
        let Admission { mutation, validation, background, cleanup, .. } = admission;
        let denial = [mutation, validation].into_iter().find_map(|it| Answer::new(it).denial);
        let outcomes = mutation
            .outcomes
            .iter()
            .chain(&validation.outcomes)
            .filter(|it| it.policy.dialect.name != "usher");
        // A mutation that fails without denying shows in the object.
        let failed =
            outcomes.clone().filter(|it| matches!(it.status, Status::Fail | Status::Error));
        let audits = validation.outcomes.iter().find(|it| {
            it.status == Status::Fail
                && it.action != Action::Deny
                && it.policy.dialect.name != "usher"
        });
        let mut rules = Vec::from_iter(failed.map(|it| {
            format!("{}/{}", it.policy.name, rule_name(it.rule)).trim_end_matches('/').to_owned()
        }));
        rules.dedup();
        let allowed = denial.is_none();
        let shown = |object| {
            serde_json::to_value(
                validation.redactor.versions(arena, [mutation.request.object, object])[1],
            )
        };
        let mut writes = Vec::new();
        for write in background.outcomes.iter().filter(|_| allowed).flat_map(|it| it.writes) {
            let [_, after] = background
                .redactor
                .versions(arena, [write.before, without_bookkeeping(arena, write.after)]);
            writes.push(serde_json::to_value(after)?);
        }
        writes.sort_by_cached_key(Value::to_string);
        writes.extend(
            (allowed && cleanup.outcomes.iter().any(|it| it.status == Status::Pass))
                .then(|| "delete".into()),
        );
        Ok(Self {
            allowed,
            result: if !allowed {
                Verdict::Denied
            } else if audits.is_some() {
                Verdict::Audited
            } else {
                Verdict::Allowed
            },
            rules,
            message: denial
                .map_or_else(|| audits.map_or("", |it| it.message).to_owned(), |it| it.message),
            patched: (allowed && validation.object != mutation.request.object)
                .then(|| shown(validation.object))
                .transpose()?,
            writes,
            outcomes: outcomes
                .map(|it| [&it.policy.name, it.rule, it.status.as_str()].map(str::to_owned))
                .collect(),
        })
    }
}

/// The labels that tie a generated object to its policy differ with the policy's name and kind.
fn without_bookkeeping<'a>(arena: &'a Arena, object: Json<'a>) -> Json<'a> {
    let labels = object.at_path(&["metadata", "labels"]).members().iter().copied();
    let own = labels.filter(|(key, _)| {
        !key.starts_with("generate.kyverno.io/") && *key != "app.kubernetes.io/managed-by"
    });
    object.with_path(arena, &["metadata", "labels"], Json::object(arena, &Vec::from_iter(own)))
}

/// The lookups of one request that have failed.
#[derive(Default)]
struct Failures {
    config_maps: RefCell<Vec<String>>,
    /// Whether one has failed that a cluster would answer.
    has_outside: Cell<bool>,
}

struct Recording<'r> {
    lookup: &'r dyn Lookup,
    failures: &'r Failures,
}

impl Lookup for Recording<'_> {
    fn get<'a>(&'a self, query: &LookupQuery<'_>) -> Result<Found<'a>, Halt> {
        let found = self.lookup.get(query)?;
        match (query, found) {
            (
                LookupQuery::ConfigMap { namespace, name, .. }
                | LookupQuery::Object { resource: "configmaps", namespace, name, .. },
                Err(_) | Ok(Json::Null),
            ) => {
                self.failures.config_maps.borrow_mut().push(format!("{namespace}/{name}"));
            }
            (_, Err(_)) => self.failures.has_outside.set(true),
            _ => {}
        }
        Ok(found)
    }
}

/// Is shown each evaluation with its trace, and the name of its side.
pub type Observer<'o> = dyn FnMut(&'static str, &Evaluation<'_>) + 'o;

pub fn compare(
    sides: &[Side<'_>; 2],
    witness: &Witness,
    mut observe: Option<&mut Observer<'_>>,
) -> anyhow::Result<Comparison> {
    let failures = Failures::default();
    let [old, new] = sides;
    let old = old.result(witness, &failures, observe.as_deref_mut())?;
    let new = new.result(witness, &failures, observe)?;
    let is_undecided = failures.has_outside.get();
    let change = match old.result.cmp(&new.result) {
        _ if is_undecided => None,
        std::cmp::Ordering::Greater => Some(Change::NewlyAllowed),
        std::cmp::Ordering::Less => Some(Change::NewlyDenied),
        _ if old.patched != new.patched => Some(Change::PatchedDifferently),
        _ => (old.writes != new.writes).then_some(Change::WritesDifferently),
    };
    let arena = Arena::new();
    let sent = change.map(|_| {
        serde_json::json!(sides[1].simulation.as_sent(&arena, Json::view(&arena, &witness.object)))
    });
    Ok(Comparison {
        change,
        old,
        new,
        sent,
        is_undecided,
        missing_config_maps: failures.config_maps.take(),
    })
}
