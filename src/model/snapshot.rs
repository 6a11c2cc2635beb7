//! Everything that is in force at one moment. It never changes once built, so requests share it
//! without a lock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use foldhash::HashMap;

use super::library::Library;
use super::moves::Role;
use super::policy::{Policy, PolicyId};
use super::program::{HookClass, Name, Phase, Program};
use super::request::Request;

pub struct Snapshot {
    /// Ordered by dialect, namespace and name.
    pub policies: Arc<[Arc<Policy>]>,
    pub library: Library,
    /// In the order in which they run: hook class, dialect, namespace, name.
    programs: Vec<Program>,
    /// By phase.
    indexes: [Index; 3],
    /// The positions of the programs that have a webhook of their own.
    own: Vec<usize>,
    /// By the address of the policy's id.
    transits: HashMap<usize, Arc<Transit>>,
}

/// The move of a policy to another hook class. The API server learns of it later than usher does,
/// and until then calls the old webhook, which must still run the policy.
pub struct Transit {
    /// Those that it had and has.
    classes: Vec<HookClass>,
    /// Where each program ran that must not run twice. Empty if that is not known.
    origins: Vec<(Role, HookClass)>,
    pub started: Instant,
    pub ended: AtomicBool,
}

impl Transit {
    fn new(classes: Vec<HookClass>, origins: Vec<(Role, HookClass)>) -> Arc<Self> {
        Arc::new(Self { classes, origins, started: Instant::now(), ended: false.into() })
    }
}

/// What identifies a policy within one snapshot.
pub fn address(policy: &PolicyId) -> usize {
    std::ptr::from_ref(policy).addr()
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
        let mut indexes = <[Index; 3]>::default();
        for (position, program) in (0..).zip(&programs) {
            if let Some(index) = indexes.get_mut(program.class.phase as usize) {
                index.insert(position, program);
            }
        }
        let own = programs.iter().enumerate().filter(|(_, program)| program.class.own.is_some());
        let own = own.map(|(position, _)| position).collect();
        Self { policies, library, programs, indexes, own, transits: HashMap::default() }
    }

    /// The same with some of its programs.
    pub fn with_only(mut self, keep: impl Fn(&Program) -> bool) -> Self {
        self.programs.retain(keep);
        Self::new(self.policies, self.library, self.programs)
    }

    pub fn of_own_hooks(&self) -> impl Iterator<Item = &Program> {
        self.own.iter().filter_map(|position| self.programs.get(*position))
    }

    /// In the order in which they run.
    pub fn programs(&self) -> &[Program] {
        &self.programs
    }

    /// For the first snapshot of a process, which cannot know what class a policy had before.
    pub fn start_all_transits(&mut self) {
        let shared = self.programs.iter().filter(|program| program.class.own.is_none());
        let transit = |program: &Program| {
            let classes =
                HookClass::shared().filter(|class| class.namespaced == program.class.namespaced);
            (address(&program.policy), Transit::new(classes.collect(), Vec::new()))
        };
        self.transits = shared.map(transit).collect();
    }

    /// Starts a transit for each policy that `earlier` ran in another class, and carries on those
    /// that have not ended.
    pub fn follow(&mut self, earlier: &Self) {
        let (before, mut transits) = (earlier.by_policy(), HashMap::default());
        for (key, now) in self.by_policy() {
            let (Some(then), Some(first)) = (before.get(&key), now.first()) else { continue };
            let running = then.first().and_then(|program| earlier.transit(&program.policy));
            let mut classes: Vec<_> =
                then.iter().chain(&now).map(|program| program.class).collect();
            classes.sort();
            classes.dedup();
            let moved = classes.windows(2).any(|pair| matches!(pair, [a, b] if a.phase == b.phase))
                && !then
                    .iter()
                    .map(|it| (it.class, &it.targets))
                    .eq(now.iter().map(|it| (it.class, &it.targets)));
            let transit = if moved {
                classes.extend(running.iter().flat_map(|transit| &transit.classes));
                classes.sort();
                classes.dedup();
                let origins = then.iter().filter_map(|it| Some((it.role()?, it.class)));
                let origins = running.map_or_else(|| origins.collect(), |it| it.origins.clone());
                Some(Transit::new(classes, origins))
            } else {
                running.cloned()
            };
            transits.extend(transit.map(|transit| (address(&first.policy), transit)));
        }
        self.transits = transits;
    }

    fn by_policy(&self) -> HashMap<(&str, &str, &str, &str), Vec<&Program>> {
        let mut programs = HashMap::<_, Vec<_>>::default();
        for program in &self.programs {
            programs.entry(program.policy.key()).or_default().push(program);
        }
        programs
    }

    /// Each program whose policy is in a transit.
    pub fn transits(&self) -> impl Iterator<Item = (&Program, &Arc<Transit>)> {
        let programs = self.programs.iter().take_while(|_| !self.transits.is_empty());
        programs.filter_map(|program| Some((program, self.transit(&program.policy)?)))
    }

    fn transit(&self, policy: &Arc<PolicyId>) -> Option<&Arc<Transit>> {
        self.transits.get(&address(policy)).filter(|transit| !transit.ended.load(Ordering::Relaxed))
    }

    /// The other classes in which a program runs for now.
    pub fn former_classes(&self, program: &Program) -> &[HookClass] {
        self.transit(&program.policy).map_or(&[], |transit| &transit.classes)
    }

    /// The class that a program is leaving, if it must not run twice and had only one.
    pub fn origin(&self, program: &Program) -> Option<HookClass> {
        let role = program.role()?;
        let origins = &self.transit(&program.policy)?.origins;
        let has_same = origins.iter().any(|(had, _)| *had == role);
        let is_alike = |had: &Role| had.phase == role.phase && (*had == role || !has_same);
        let mut classes = origins.iter().filter(|(had, _)| is_alike(had)).map(|(_, class)| *class);
        let first = classes.next()?;
        classes.all(|class| class == first).then_some(first)
    }

    /// The programs that must see `request`, in order. The cost does not depend on how many there
    /// are for other kinds or namespaces.
    pub fn select<'s>(&'s self, phase: Phase, request: &Request<'_>) -> Vec<&'s Program> {
        let Some(index) = self.indexes.get(phase as usize) else { return Vec::new() };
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
