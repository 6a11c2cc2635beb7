//! Finds the bodies that go through the objects of `data.inventory` only to compare a value of each with a
//! value of the request.
//!
//! The host can file the objects by the first value, and give only those that have the second. The body
//! still runs whole on these, so an index may find too many objects, but never too few.

use std::collections::BTreeSet;

use usher_core::budget::{Budget, Halt};

use super::parts::{Part, bound_by, in_pattern, in_steps, in_term};
use super::{
    Callee, Form, Index, InventoryRead, InventoryUse, Iteration, Pattern, Program, Query, Rule,
    Step, Term,
};

/// What a value depends on besides its variables.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reads {
    Nothing,
    /// `input`, or the time.
    Request,
    /// `data` or a service, or there is no telling.
    Outside,
}

fn in_rule<'p>(rule: &'p Rule, visit: &mut dyn FnMut(Part<'p>)) {
    rule.parameters.iter().for_each(|pattern| in_pattern(pattern, visit));
    in_steps(&rule.body, visit);
    rule.keys.iter().chain([&rule.value]).for_each(|term| in_term(term, visit));
}

/// `of_documents` has an entry for each document of the program.
fn reads_of(part: Part<'_>, of_documents: &[Reads]) -> Reads {
    let of_document =
        |position: usize| of_documents.get(position).copied().unwrap_or(Reads::Outside);
    match part {
        Part::With | Part::Term(Term::BaseData | Term::Inventory(_)) => Reads::Outside,
        Part::Term(Term::Input) => Reads::Request,
        Part::Term(Term::Document(id)) => of_document(id.0),
        Part::Term(Term::Call(call)) => match call.callee {
            Callee::Defined(id) => of_document(id.0),
            Callee::BuiltIn(function) if function.name == "time.now_ns" => Reads::Request,
            Callee::BuiltIn(function) if function.is_of_host() => Reads::Outside,
            Callee::BuiltIn(_) => Reads::Nothing,
        },
        _ => Reads::Nothing,
    }
}

fn reads_of_documents(program: &Program, budget: &Budget<'_>) -> Result<Vec<Reads>, Halt> {
    let mut all = vec![Reads::Nothing; program.documents.len()];
    loop {
        let mut visited = 0;
        let next = Vec::from_iter(program.documents.iter().map(|document| {
            let has_others = document.form == Form::Object && !document.children.is_empty();
            let mut most = if has_others { Reads::Outside } else { Reads::Nothing };
            for rule in document.rules.iter().flatten().chain(&document.default) {
                in_rule(rule, &mut |part| {
                    visited += 1;
                    most = most.max(reads_of(part, &all));
                });
            }
            most
        }));
        budget.charge(visited)?;
        if next == all {
            return Ok(all);
        }
        all = next;
    }
}

/// How many keys lead from `data.inventory` to an object.
fn object_depth(read: &InventoryRead) -> Option<usize> {
    match read.keys.first()? {
        Some(Term::String(scope)) if &**scope == "cluster" => Some(4),
        Some(Term::String(scope)) if &**scope == "namespace" => Some(5),
        _ => None,
    }
}

/// Gives each read of the inventory its search, and gives the program its indexes.
pub fn plan(program: &mut Program, budget: &Budget<'_>) -> Result<(), Halt> {
    if !program.data_reads.iter().any(|read| read.key.as_deref() == Some("inventory")) {
        return Ok(());
    }
    let of_documents = &reads_of_documents(program, budget)?;
    let (mut indexes, mut uses) = (Vec::new(), Vec::new());
    for rule in program.documents.iter().flat_map(|it| it.rules.iter().flatten()) {
        let mut parts = Vec::new();
        in_rule(rule, &mut |part| parts.push(part));
        // A body comes before the terms within it.
        for part in &parts {
            match *part {
                Part::Body(steps) => {
                    for rest in (0..steps.len()).filter_map(|start| steps.get(start..)) {
                        let Some((read, object)) = iterated_objects(rest, rule.names.len()) else {
                            continue;
                        };
                        budget.charge(8 * parts.len())?;
                        if let Some((index, wanted)) =
                            Split::new(rest, object, rule.slots, of_documents).at_comparison(rest)
                        {
                            read.search.get_or_init(|| (indexes.len(), wanted));
                            indexes.push(index);
                        }
                    }
                }
                Part::Term(Term::Inventory(read)) => uses.push(InventoryUse {
                    kind: match object_depth(read).and_then(|depth| read.keys.get(depth - 2)) {
                        Some(Some(Term::String(kind))) => Some(kind.clone()),
                        _ => None,
                    },
                    index: read.search.get().map(|(index, _)| *index),
                }),
                _ => {}
            }
        }
    }
    (program.indexes, program.inventory_uses) = (indexes, uses);
    Ok(())
}

/// The start of a term, and the keys that follow it.
fn as_path(term: &Term) -> (&Term, &[Term]) {
    if let Term::Path(start, keys) = term { (start, keys) } else { (term, &[]) }
}

/// The read that the first step iterates over, and the slot that then has each of its objects. The slots
/// from `named` on are no variables, so nothing else reads the maps on the way.
fn iterated_objects(steps: &[Step], named: usize) -> Option<(&InventoryRead, usize)> {
    let [Step::Iterate(first), rest @ ..] = steps else { return None };
    let (Term::Inventory(read), keys) = as_path(&first.domain) else { return None };
    let (mut iteration, mut depth) = (first, keys.len());
    loop {
        let Pattern::Bind(slot) = iteration.value else { return None };
        if depth >= object_depth(read)? || slot < named {
            return (depth == object_depth(read)?).then_some((read, slot));
        }
        (iteration, depth) = rest.iter().find_map(|step| {
            let Step::Iterate(next) = step else { return None };
            let (start, keys) = as_path(&next.domain);
            matches!(start, Term::Slot(own) if *own == slot)
                .then_some((next, depth + keys.len() + 1))
        })?;
    }
}

/// Sorts the steps of a body into those that need only the object, and those that can run before it is read.
struct Split<'s> {
    of_documents: &'s [Reads],
    object: usize,
    slots: usize,
    /// The first sort, and the slots that they bind.
    of_object: (Vec<Step>, BTreeSet<usize>),
    before: Vec<Step>,
    /// The slots that are not bound after the second sort.
    unbound: BTreeSet<usize>,
}

impl<'s> Split<'s> {
    fn new(steps: &[Step], object: usize, slots: usize, of_documents: &'s [Reads]) -> Self {
        let (of_object, unbound) =
            ((Vec::new(), [object].into()), bound_by(steps).into_iter().collect());
        Self { of_documents, object, slots, of_object, before: Vec::new(), unbound }
    }

    /// The variables that a term reads from around it, and what else it reads.
    fn inputs_of(&self, term: &Term) -> (BTreeSet<usize>, Reads) {
        let (mut read, mut own, mut most) = (BTreeSet::new(), BTreeSet::new(), Reads::Nothing);
        in_term(term, &mut |part| {
            most = most.max(reads_of(part, self.of_documents));
            match part {
                Part::Term(Term::Slot(slot)) => _ = read.insert(*slot),
                Part::Bound(slot) => _ = own.insert(slot),
                _ => {}
            }
        });
        (&read - &own, most)
    }

    fn is_constant(&self, term: &Term) -> bool {
        self.inputs_of(term) == (BTreeSet::new(), Reads::Nothing)
    }

    fn needs_only_object(&self, term: &Term) -> bool {
        let (slots, reads) = self.inputs_of(term);
        reads == Reads::Nothing && !slots.is_empty() && slots.is_subset(&self.of_object.1)
    }

    fn is_known_before(&self, term: &Term) -> bool {
        let (slots, reads) = self.inputs_of(term);
        reads < Reads::Outside && slots.is_disjoint(&self.unbound)
    }

    /// The slot that has each value of `domain` in turn.
    fn each_of(&mut self, domain: Term) -> Term {
        let iteration =
            Iteration { domain, key: Pattern::Anything, value: Pattern::Bind(self.slots) };
        self.of_object.0.push(Step::Iterate(iteration.into()));
        self.slots += 1;
        Term::Slot(self.slots - 1)
    }

    /// A term that has at least the values of `term`, and needs only the object. In place of a key that
    /// needs more, it takes every key.
    fn widened(&mut self, term: &Term) -> Option<Term> {
        let (start, keys) = as_path(term);
        let start = Some(start).filter(|it| self.needs_only_object(it))?.clone();
        Some(keys.iter().fold(start, |before, key| {
            if self.is_constant(key) || self.needs_only_object(key) {
                Term::Path(before.into(), vec![key.clone()])
            } else {
                self.each_of(before)
            }
        }))
    }

    /// Adds a step that only binds variables to one of the two sorts, if it is of one.
    fn add_binding(&mut self, step: &Step) {
        let is_plain = |it: &Pattern| matches!(it, Pattern::Anything | Pattern::Bind(_));
        let mut copy = step.clone();
        let term = match &mut copy {
            Step::Match(Pattern::Bind(_), term) => term,
            Step::Iterate(it) if is_plain(&it.key) && is_plain(&it.value) => &mut it.domain,
            _ => return,
        };
        let bound = bound_by(std::slice::from_ref(step));
        if let Some(widened) = self.widened(term) {
            *term = widened;
            self.of_object.0.push(copy);
            self.of_object.1.extend(bound);
        } else if self.is_known_before(term) {
            self.before.push(copy);
            self.unbound.retain(|slot| !bound.contains(slot));
        }
    }

    /// The index for the first comparison between the two sorts, and the keys that are wanted of it.
    fn at_comparison(mut self, steps: &[Step]) -> Option<(Index, Query)> {
        for step in steps {
            // What is wanted, what it is compared with, and whether that is a collection to look into.
            let sides = match step {
                Step::Match(Pattern::Equal(a), b) => vec![(a, b, false), (b, a, false)],
                Step::Test(Term::Call(call)) => match (call.callee, call.arguments.as_slice()) {
                    (Callee::BuiltIn(it), [a, b]) if it.name == "equal" => {
                        vec![(a, b, false), (b, a, false)]
                    }
                    (Callee::BuiltIn(it), [a, b]) if it.name == "internal.member_2" => {
                        vec![(a, b, true)]
                    }
                    _ => continue,
                },
                _ => {
                    self.add_binding(step);
                    continue;
                }
            };
            for (wanted, own, is_collection) in sides {
                if self.is_known_before(wanted)
                    && !self.is_constant(wanted)
                    && let Some(own) = self.widened(own)
                {
                    let value = if is_collection { self.each_of(own) } else { own };
                    let keys = Query { steps: self.of_object.0, value };
                    let index = Index { slots: self.slots, object: self.object, keys };
                    return Some((index, Query { steps: self.before, value: wanted.clone() }));
                }
            }
        }
        None
    }
}
