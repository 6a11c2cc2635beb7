//! What the expressions of a rule can read, from their parsed trees.

use usher_core::json::Json;
use usher_expr::reads::Reads;

use super::{
    Conditions, EffectSpec, Entry, EntryPath, EntrySource, GenerateSource, Generation, Loop,
    Mutation, MutationStep, RuleSpec, Targeted,
};
use crate::variables::{Template, Tree};

impl RuleSpec {
    /// What a rule that generates or mutates can read of its variables.
    pub fn reads(&self) -> Reads {
        let mut reads = of_context(&self.context);
        reads.add(self.preconditions.iter().map(of_conditions).collect());
        reads.add(self.properties.0.iter().map(|(_, value)| value.reads()).collect());
        reads.add(match &self.effect {
            EffectSpec::Mutate(mutation) => of_mutation(mutation),
            EffectSpec::MutateTargets(targeted) => of_targeted(targeted),
            EffectSpec::Generate(generation) => of_generation(generation),
            EffectSpec::Validate(_) | EffectSpec::VerifyImages(_) | EffectSpec::Missing => {
                Reads::default()
            }
        });
        reads
    }
}

fn of_conditions(conditions: &Conditions) -> Reads {
    let all = conditions.any.iter().flatten().chain(&conditions.all);
    all.flat_map(|it| [it.key.reads(), it.value.reads(), it.message.reads()]).collect()
}

fn of_context(entries: &[Entry]) -> Reads {
    entries.iter().map(of_entry).collect()
}

fn of_entry(entry: &Entry) -> Reads {
    let mut reads: Reads = entry.default.iter().map(Tree::reads).collect();
    reads.add(match &entry.source {
        EntrySource::Variable(None) => Reads::default(),
        EntrySource::Variable(Some(value)) => {
            value.constant().map_or_else(|| value.reads(), of_escaped)
        }
        EntrySource::ConfigMap { namespace, name } => {
            [namespace, name].map(Template::reads).into_iter().collect()
        }
        EntrySource::Global(name) => name.reads(),
        EntrySource::Registry(reference, credentials) => {
            Reads::from_iter([reference.reads(), credentials.reads()])
        }
        EntrySource::Call(call) => {
            let data =
                call.data.iter().flatten().flat_map(|(key, value)| [key.reads(), value.reads()]);
            let headers = call.service.iter().flat_map(|service| &service.headers);
            let texts = headers.flat_map(|(key, value)| [key, value]).chain([&call.address]);
            let texts = texts.chain(call.service.iter().map(|service| &service.ca_bundle));
            texts.map(Template::reads).chain(data).collect()
        }
    });
    let mut of_path = match &entry.path {
        None => Reads::default(),
        Some(EntryPath::Fixed(query)) => query.reads(),
        Some(EntryPath::Templated(template, _)) => {
            reads.add(template.reads());
            template.reads_as_expression()
        }
    };
    // Any other path is evaluated on the value of the entry, and not on the variables.
    if !matches!(entry.source, EntrySource::Variable(None)) {
        of_path.paths.clear();
    }
    reads.add(of_path);
    reads
}

/// A variable that is escaped in the constant value of an entry is filled in where the entry is used.
fn of_escaped(value: Json<'_>) -> Reads {
    let own = Template::parse(value.text(), &|| None).map(|text| text.reads());
    let below = value.items().iter().chain(value.members().iter().map(|(_, member)| member));
    below.map(|value| of_escaped(*value)).chain(own).collect()
}

fn of_loop(each: &Loop) -> Reads {
    Reads::from_iter([
        each.list.reads(),
        of_context(&each.context),
        of_conditions(&each.preconditions),
    ])
}

fn of_mutation(mutation: &Mutation) -> Reads {
    let of_step = |step: &MutationStep| match step {
        MutationStep::Merge(patch, _) | MutationStep::Patch(patch) => patch.reads(),
        MutationStep::ForEach(each, _, body) => {
            Reads::from_iter([of_loop(each), of_mutation(body)])
        }
    };
    mutation.0.iter().map(of_step).collect()
}

fn of_targeted(targeted: &Targeted) -> Reads {
    let targets = targeted.targets.iter().flat_map(|target| {
        [target.place.reads(), of_context(&target.context), of_conditions(&target.preconditions)]
    });
    targets.chain([of_mutation(&targeted.mutation)]).collect()
}

fn of_generation(generation: &Generation) -> Reads {
    let mut reads = Reads::default();
    for (each, pattern) in &generation.patterns {
        let (GenerateSource::Data(source)
        | GenerateSource::Clone(source)
        | GenerateSource::CloneList(source)) = &pattern.source;
        let names = [&pattern.api_version, &pattern.kind, &pattern.namespace, &pattern.name];
        reads.add(names.map(Template::reads).into_iter().chain(each.iter().map(of_loop)).collect());
        reads.add(source.reads());
    }
    reads
}
