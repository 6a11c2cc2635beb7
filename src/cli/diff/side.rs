//! The old or the new policies, which evaluate one request at a time.

use std::sync::Arc;

use foldhash::HashSet;
use serde_json::Value;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::policy::Policy;
use usher_core::program::Program;
use usher_core::request::Operation;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::local_objects::LocalObjects;
use usher_engine::{Evaluation, store};

use super::comparison::SideResult;
use super::kinds::connection;
use super::lookups::{Failures, Recording};
use super::search::Witness;
use crate::cli::Configuration;
use crate::cli::check::CheckedPolicy;
use crate::cli::simulation::{Policies, Run, Setup, Simulation, Write};

/// One of the two sets of policies.
pub struct Side<'a> {
    /// `old` or `new`.
    pub name: &'static str,
    pub simulation: Simulation<'a>,
    pub policies: &'a Policies<'a>,
    context: &'a [Json<'a>],
    configuration: &'a Configuration,
    /// Whether a template may read Gatekeeper's inventory, which is fixed when policies are linked.
    reads_inventory: bool,
    /// Its policies, and the ConfigMaps beside them, which may be parameters.
    pub documents: Vec<Json<'a>>,
    /// The addresses of the policies that the other side lacks, or has in another form.
    changed: HashSet<usize>,
    /// What answers lookups.
    objects: Vec<Arc<OwnedJson>>,
    time_and_seed: TimeAndSeed,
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

fn simulate<'s>(
    policies: &Policies<'_>,
    context: &[Json<'_>],
    configuration: &Configuration,
) -> Simulation<'s> {
    Simulation::new(
        policies,
        &[],
        context,
        Setup { decodes: true, ..Setup::default() },
        "default",
        configuration,
    )
}

impl<'a> Side<'a> {
    pub fn both(
        policies: [&'a Policies<'a>; 2],
        context: &'a [Json<'a>],
        configuration: &'a Configuration,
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
            let simulation = simulate(own, context, configuration);
            let arena = Arena::new();
            let objects = own.others.iter().map(|it| it.json).chain(context.iter().copied());
            let objects = objects
                .map(|it| Arc::new(OwnedJson::new(simulation.as_sent(&arena, it))))
                .collect();
            Self {
                name,
                objects,
                simulation,
                policies: own,
                context,
                configuration,
                reads_inventory: own
                    .sources
                    .iter()
                    .any(|it| it.json.to_string().contains("data.inventory")),
                documents: own.sources.iter().map(|it| it.json).chain(parameters(own)).collect(),
                changed: changed.map(|it| it.policy.id.address()).collect(),
                time_and_seed,
            }
        })
    }

    /// A line for each problem of the policies that are `unfit`.
    pub fn mistakes(&self, unfit: fn(&CheckedPolicy) -> bool) -> Vec<String> {
        let checked = self
            .policies
            .sources
            .iter()
            .map(|it| CheckedPolicy::new(&it.policy, &self.simulation.snapshot));
        checked.filter(unfit).flat_map(|it| Vec::from_iter(it.lines())).collect()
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

    pub fn result(
        &self,
        witness: &Witness,
        failures: &Failures,
        observe: Option<&mut Observer<'_>>,
    ) -> anyhow::Result<SideResult> {
        let arena = &Arena::new();
        let view = |value| Json::view(arena, value);
        let with_inventory = (self.reads_inventory && !witness.context.is_empty()).then(|| {
            let context = self.context.iter().copied().chain(witness.context.iter().map(view));
            simulate(self.policies, &Vec::from_iter(context), self.configuration)
        });
        let simulation = with_inventory.as_ref().unwrap_or(&self.simulation);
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
            Run { explains: observe.is_some(), ..Run::at(self.time_and_seed) },
            &lookup,
        )?;
        if let Some(observe) = observe {
            for evaluation in admission.evaluations() {
                observe(self.name, evaluation);
            }
        }
        SideResult::of(arena, &admission)
    }
}

/// Is shown each evaluation with its trace, and the name of its side.
pub type Observer<'o> = dyn FnMut(&'static str, &Evaluation<'_>) + 'o;
