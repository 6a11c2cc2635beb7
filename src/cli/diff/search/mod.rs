//! Searches for requests on which two sets of policies differ. It edits the requests that have reached new branches,
//! and shrinks each one that shows a difference.

mod constants;
mod edits;
mod fields;
mod neighbours;
mod sketch;
mod vocabulary;

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use serde_json::Value;
use usher_core::request::Operation;

use self::edits::Editor;
use self::sketch::Sketch;
pub use self::sketch::Witness;
use self::vocabulary::Vocabulary;
use super::comparison::{Change, Comparison, compare};
use super::kinds::{TriedKind, kinds_to_try};
use super::side::Side;
use crate::cli::coverage::{Coverage, Unreached, hash};
use crate::cli::simulation::template_path;

/// Of the requests that look alike before they are shrunk, so many are shrunk.
const SHRINKS_PER_LOOK: usize = 4;
const MAX_SHRINKS: usize = 120;
/// Most edits that an API server would refuse are drawn again.
const DRAWS_PER_REQUEST: usize = 20;

/// What a search has found.
#[derive(Default)]
pub struct Findings {
    /// One for each cause.
    pub differences: Vec<(Witness, Comparison)>,
    pub requests: usize,
    /// Those for which a policy needs a registry or a service.
    pub undecided: usize,
    pub kinds: Vec<String>,
    pub unreached: Vec<Unreached>,
}

/// A request that has reached something new.
struct Kept {
    sketch: Sketch,
    /// How many rules it violates. One that is denied for other causes shows no difference.
    violations: usize,
    differs: bool,
}

struct Search<'s, 'a> {
    sides: &'s [Side<'a>; 2],
    kinds: &'s [TriedKind],
    editor: Editor<'s>,
    coverage: Coverage,
    kept: Vec<Kept>,
    /// The neighbours of kept requests that are yet to be tried, each with whether its origin differs.
    pending: VecDeque<(Sketch, bool)>,
    tried: HashSet<u64>,
    looks: HashMap<u64, usize>,
    causes: HashSet<u64>,
    shrinks: usize,
    findings: Findings,
}

fn vocabulary_of(sides: &[Side<'_>]) -> Vocabulary {
    let mut vocabulary = Vocabulary::default();
    sides.iter().flat_map(|side| &side.documents).for_each(|it| vocabulary.add(*it));
    vocabulary
}

pub fn run(sides: &[Side<'_>; 2], seed: u64, requests: usize) -> anyhow::Result<Findings> {
    let kinds = &kinds_to_try(sides);
    let [old, new] =
        sides.each_ref().map(|side| vocabulary_of(std::slice::from_ref(side)).constants());
    let [of_old, of_new] = [&old, &new].map(HashSet::<&Value>::from_iter);
    let changed = old
        .iter()
        .chain(&new)
        .filter(|it| !of_old.contains(it) || !of_new.contains(it))
        .cloned()
        .collect();
    let vocabulary = &vocabulary_of(sides);
    let mut search = Search {
        sides,
        kinds,
        editor: Editor::new(seed, kinds, vocabulary, changed),
        coverage: Coverage::default(),
        kept: Vec::new(),
        pending: VecDeque::new(),
        tried: HashSet::default(),
        looks: HashMap::default(),
        causes: HashSet::default(),
        shrinks: 0,
        findings: Findings::default(),
    };
    for side in sides {
        side.changed_policies().for_each(|policy| search.coverage.expect(side.name, policy));
    }
    for (position, kind) in kinds.iter().enumerate() {
        kind.operations
            .iter()
            .try_for_each(|it| search.attempt(Sketch::empty(position, *it), false))?;
    }
    for _ in 0..requests.saturating_mul(DRAWS_PER_REQUEST) {
        if search.findings.requests >= requests || search.kept.is_empty() {
            break;
        }
        search.step()?;
    }
    let Search { mut findings, coverage, .. } = search;
    findings.differences.sort_by_key(|(witness, it)| {
        (
            it.is_of_existing_violation(),
            it.change,
            witness.operation != Operation::Create,
            witness.object.to_string().len(),
        )
    });
    Ok(Findings {
        kinds: kinds.iter().map(|it| it.kind.clone()).collect(),
        unreached: coverage.unreached(),
        ..findings
    })
}

impl Search<'_, '_> {
    fn step(&mut self) -> anyhow::Result<()> {
        let random = &mut self.editor.random;
        if let Some((neighbour, differs)) = self.pending.pop_front_if(|_| random.bool()) {
            return self.attempt(neighbour, differs);
        }
        // Mostly an object that is created, and of several the one that is nearest to being allowed.
        let rivals =
            Vec::from_iter((0..random.usize(1..=3)).filter_map(|_| random.choice(&self.kept)));
        let rank = |it: &&Kept| {
            (
                it.sketch.operation != Operation::Create,
                it.sketch.kind > 0
                    && self
                        .kinds
                        .get(it.sketch.kind)
                        .is_some_and(|it| template_path(&it.kind).is_some()),
                it.differs,
                it.violations,
            )
        };
        let Some(parent) = rivals.into_iter().min_by_key(rank) else { return Ok(()) };
        let original = parent.sketch.clone();
        let differed = parent.differs;
        let mut sketch = original.clone();
        for _ in 0..random.choice([1, 1, 1, 2, 2, 3, 5, 9]).unwrap_or(1) {
            // One edit that an API server would refuse must not spoil the others.
            sketch = self
                .editor
                .edited(&sketch)
                .filter(|it| it.witness(self.kinds).is_some())
                .unwrap_or(sketch);
        }
        let known = self.kept.len();
        self.attempt(sketch, differed)?;
        if let Some(Kept { sketch, differs, .. }) = self.kept.get(known) {
            self.pending.extend(sketch.neighbours(&original).into_iter().map(|it| (it, *differs)));
        }
        Ok(())
    }

    fn attempt(&mut self, sketch: Sketch, parent_differs: bool) -> anyhow::Result<()> {
        let is_new =
            self.tried.insert(hash((sketch.kind, sketch.operation.as_str(), &sketch.parts)));
        let Some(witness) = sketch.witness(self.kinds).filter(|_| is_new) else { return Ok(()) };
        let known = self.coverage.size();
        let comparison = compare(
            self.sides,
            &witness,
            Some(&mut |side, evaluation| self.coverage.add(side, evaluation)),
        )?;
        self.findings.requests += 1;
        for name in &comparison.missing_config_maps {
            if !self.editor.config_maps.contains(name) {
                self.editor.config_maps.push(name.clone());
            }
        }
        let Comparison { old, new, change, .. } = &comparison;
        self.findings.undecided += usize::from(comparison.is_undecided);
        self.coverage.note((sketch.kind, witness.operation.as_str(), old.result, new.result));
        self.coverage.note((&old.rules, &new.rules, change));
        if change.is_some() {
            self.record(&sketch, &witness, &comparison, parent_differs)?;
        }
        if self.coverage.size() > known {
            self.kept.push(Kept {
                violations: old.rules.len() + new.rules.len(),
                differs: change.is_some(),
                sketch,
            });
        }
        Ok(())
    }

    /// What the causes of two differences have in common if they are the same. All controllers of Pods count as one kind.
    fn look(&self, sketch: &Sketch, witness: &Witness, comparison: &Comparison) -> u64 {
        let kind = self.kinds.get(sketch.kind).map_or("", |it| &it.kind);
        let kind = if template_path(kind).is_some_and(|it| !it.is_empty()) { "" } else { kind };
        let Comparison { old, new, change, .. } = comparison;
        hash((
            kind,
            witness.operation.as_str(),
            change,
            [old.result, new.result],
            &old.rules,
            &new.rules,
        ))
    }

    fn record(
        &mut self,
        sketch: &Sketch,
        witness: &Witness,
        comparison: &Comparison,
        parent_differs: bool,
    ) -> anyhow::Result<()> {
        let count = self
            .looks
            .entry(hash((self.look(sketch, witness, comparison), parent_differs)))
            .or_default();
        *count += 1;
        // Later ones are likely to have a cause that is known, so ever fewer are shrunk.
        if self.shrinks == MAX_SHRINKS || *count > SHRINKS_PER_LOOK && !count.is_power_of_two() {
            return Ok(());
        }
        self.shrinks += 1;
        let (sketch, witness, comparison) =
            self.shrunk((sketch.clone(), witness.clone(), comparison.clone()))?;
        let general = |pointer: String| {
            pointer
                .replace("/spec/jobTemplate", "")
                .replace("/spec/template", "")
                .replace(|c: char| c.is_ascii_digit(), "")
        };
        let places =
            std::collections::BTreeSet::from_iter(sketch.pointers().into_iter().map(general));
        if self.causes.insert(hash((self.look(&sketch, &witness, &comparison), places))) {
            self.findings.differences.push((witness, comparison));
        }
        Ok(())
    }

    fn with_change(
        &self,
        sketch: Sketch,
        change: Option<Change>,
    ) -> anyhow::Result<Option<(Sketch, Witness, Comparison)>> {
        let Some(witness) = sketch.witness(self.kinds) else { return Ok(None) };
        let comparison = compare(self.sides, &witness, None)?;
        Ok((comparison.change == change).then_some((sketch, witness, comparison)))
    }

    /// Takes away all that the same change does not need. The first kind and a CREATE are the simplest.
    fn shrunk(
        &self,
        mut best: (Sketch, Witness, Comparison),
    ) -> anyhow::Result<(Sketch, Witness, Comparison)> {
        let change = best.2.change;
        loop {
            let before = best.0.clone();
            for pointer in before.pointers() {
                if let Some(smaller) = best.0.without(&pointer) {
                    best = self.with_change(smaller, change)?.unwrap_or(best);
                }
            }
            if ![Operation::Create, Operation::Connect].contains(&best.0.operation) {
                best = self
                    .with_change(Sketch { operation: Operation::Create, ..best.0.clone() }, change)?
                    .unwrap_or(best);
            }
            for simpler in
                [best.0.moved_to(0, self.kinds).filter(|_| best.0.kind > 0), best.0.in_first_list()]
                    .into_iter()
                    .flatten()
            {
                best = self.with_change(simpler, change)?.unwrap_or(best);
            }
            if best.0 == before {
                return Ok(best);
            }
        }
    }
}
