//! Everything that is in force at one moment. It never changes once built, so requests share it
//! without a lock.

use std::sync::Arc;

use foldhash::HashMap;

use super::library::Library;
use super::policy::Policy;
use super::program::{Name, Phase, Program};
use super::request::Request;

pub struct Snapshot {
    /// Ordered by dialect, namespace and name.
    pub policies: Arc<[Arc<Policy>]>,
    pub library: Library,
    /// In the order in which they run: hook class, dialect, namespace, name.
    programs: Vec<Program>,
    mutate: Index,
    validate: Index,
    /// The positions of the programs that have a webhook of their own.
    own: Vec<usize>,
}

#[derive(Default)]
struct Index {
    by_kind: HashMap<Box<str>, Scoped>,
    by_resource: HashMap<Box<str>, Scoped>,
    any: Scoped,
}

/// Positions in `programs`, ascending.
#[derive(Default)]
struct Scoped {
    everywhere: Vec<u32>,
    by_namespace: HashMap<Arc<str>, Vec<u32>>,
}

impl Snapshot {
    pub fn new(policies: Arc<[Arc<Policy>]>, library: Library, mut programs: Vec<Program>) -> Self {
        programs.sort_by(|a, b| (a.class, a.policy.key()).cmp(&(b.class, b.policy.key())));
        let (mut mutate, mut validate) = (Index::default(), Index::default());
        for (position, program) in (0..).zip(&programs) {
            match program.class.phase {
                Phase::Mutate => mutate.insert(position, program),
                Phase::Validate => validate.insert(position, program),
            }
        }
        let own = programs.iter().enumerate().filter(|(_, program)| program.class.own.is_some());
        let own = own.map(|(position, _)| position).collect();
        Self { policies, library, programs, mutate, validate, own }
    }

    pub fn of_own_hooks(&self) -> impl Iterator<Item = &Program> {
        self.own.iter().filter_map(|position| self.programs.get(*position))
    }

    /// In the order in which they run.
    pub fn programs(&self) -> &[Program] {
        &self.programs
    }

    /// The programs that must see `request`, in order. The cost does not depend on how many there
    /// are for other kinds or namespaces.
    pub fn select<'s>(&'s self, phase: Phase, request: &Request<'_>) -> Vec<&'s Program> {
        let index = match phase {
            Phase::Mutate => &self.mutate,
            Phase::Validate => &self.validate,
        };
        let named =
            [index.by_kind.get(request.kind.name), index.by_resource.get(request.resource.name)];
        let mut positions: Vec<u32> = Vec::new();
        for scoped in named.into_iter().flatten().chain([&index.any]) {
            positions.extend(&scoped.everywhere);
            positions.extend(scoped.by_namespace.get(request.namespace).into_iter().flatten());
        }
        positions.sort_unstable();
        positions.dedup();
        positions
            .into_iter()
            .filter_map(|position| self.programs.get(position as usize))
            .filter(|program| program.targets.iter().any(|target| target.admits(request)))
            .collect()
    }
}

impl Index {
    fn insert(&mut self, position: u32, program: &Program) {
        for target in program.targets.iter() {
            let scoped = match (&target.kind, &target.resource) {
                (Name::Is(kind), _) => self.by_kind.entry(kind.clone()).or_default(),
                (_, Name::Is(resource)) => self.by_resource.entry(resource.clone()).or_default(),
                _ => &mut self.any,
            };
            let positions = match &program.namespace {
                Some(namespace) => scoped.by_namespace.entry(Arc::clone(namespace)).or_default(),
                None => &mut scoped.everywhere,
            };
            if positions.last() != Some(&position) {
                positions.push(position);
            }
        }
    }
}
