//! Records how each rule came to its result, for an explanation.
//!
//! An evaluator tells what it does through a [`Tracer`]. One that is off calls no closure, so telling
//! costs a branch. Telling never charges the budget, and so cannot change a verdict.

mod step;

use std::cell::{Cell, RefCell};
use std::sync::Arc;

pub use step::{Kind, Step, excerpt};

use super::policy::PolicyId;

/// For one request. The rest is not recorded.
const MAX_STEPS: usize = 200_000;

/// The steps of one rule. An empty name stands for the policy as a whole.
#[derive(Clone)]
pub struct Section {
    /// The policy that the rule belongs to.
    pub policy: Arc<PolicyId>,
    /// The rule's name, or empty.
    pub rule: String,
    /// In the order in which they ended.
    pub steps: Vec<Step>,
}

/// Collects the steps of one evaluation, by rule.
#[derive(Default)]
pub struct Trace {
    sections: RefCell<Vec<Section>>,
    positions: RefCell<foldhash::HashMap<(usize, String), usize>>,
    /// The position of the section that `steps` will go to.
    current: Cell<usize>,
    steps: RefCell<Vec<Step>>,
    recorded: Cell<usize>,
}

impl Trace {
    /// Leaves it without memory of its own, so that it can live in an arena.
    pub fn take(&self) -> Vec<Section> {
        self.close();
        self.positions.take();
        self.sections.take()
    }

    fn close(&self) {
        let steps = self.steps.take();
        if let Some(section) = self.sections.borrow_mut().get_mut(self.current.get()) {
            section.steps.extend(steps);
        }
    }

    #[cold]
    fn begin(&self, policy: &Arc<PolicyId>, rule: &str) {
        self.close();
        let mut sections = self.sections.borrow_mut();
        let mut positions = self.positions.borrow_mut();
        self.current.set(*positions.entry((policy.address(), rule.to_owned())).or_insert_with(
            || {
                let policy = Arc::clone(policy);
                let rule = rule.to_owned();
                sections.push(Section { policy, rule, steps: Vec::new() });
                sections.len() - 1
            },
        ));
    }

    #[cold]
    fn add(&self, since: Option<Mark>, step: &mut dyn FnMut() -> Option<Step>) {
        let step = match self.recorded.replace(self.recorded.get() + 1) {
            ..MAX_STEPS => step(),
            MAX_STEPS => Some(Step::new(Kind::Note, "the explanation is cut off here")),
            _ => None,
        };
        let Some(mut step) = step else { return };
        let inner = since.map(|mark| self.since(mark)).unwrap_or_default();
        // A variable is evaluated where it is first read, and belongs to the scope around that.
        let (lifted, inner) =
            inner.into_iter().partition(|it| it.kind == Kind::Variable && !step.kind.is_scope());
        step.adopt(inner);
        self.steps.borrow_mut().extend(Vec::into_iter(lifted).chain([step]));
    }

    fn since(&self, Mark(position): Mark) -> Vec<Step> {
        let mut steps = self.steps.borrow_mut();
        let position = position.min(steps.len());
        steps.split_off(position)
    }
}

/// A place among the steps of a rule.
#[derive(Clone, Copy)]
pub struct Mark(usize);

/// Adds steps to a [`Trace`]. Without one, each call does nothing and builds no step.
#[derive(Clone, Copy, Default)]
pub struct Tracer<'a>(pub Option<&'a Trace>);

impl Tracer<'_> {
    /// Whether steps are recorded, and so whether work that only explains is worth doing.
    #[inline]
    pub fn is_on(self) -> bool {
        self.0.is_some()
    }

    /// What is told from now on is about this rule.
    #[inline]
    pub fn begin(self, policy: &Arc<PolicyId>, rule: &str) {
        if let Some(trace) = self.0 {
            trace.begin(policy, rule);
        }
    }

    /// The current place, for [`Self::record_parent`] or [`Self::retract`].
    #[inline]
    pub fn mark(self) -> Mark {
        Mark(self.0.map_or(0, |trace| trace.steps.borrow().len()))
    }

    /// Records a step. `step` is called only if there is a trace.
    #[inline]
    pub fn record(self, step: impl FnOnce() -> Step) {
        self.add(None, step);
    }

    /// Tells a step that consists of those told since `mark`.
    #[inline]
    pub fn record_parent(self, mark: Mark, step: impl FnOnce() -> Step) {
        self.add(Some(mark), step);
    }

    #[inline]
    fn add(self, since: Option<Mark>, step: impl FnOnce() -> Step) {
        if let Some(trace) = self.0 {
            let mut step = Some(step);
            trace.add(since, &mut || step.take().map(|make| make()));
        }
    }

    /// Takes back what was told since `mark`.
    #[inline]
    pub fn retract(self, mark: Mark) -> Vec<Step> {
        self.0.map(|trace| trace.since(mark)).unwrap_or_default()
    }

    /// Tells of each of these variables that nothing has read it, unless something has.
    #[inline]
    pub fn record_unread<'n>(self, names: impl Iterator<Item = &'n str>) {
        let Some(trace) = self.0 else { return };
        for name in names {
            if !trace.steps.borrow().iter().any(|step| step.declares(name)) {
                self.record(|| Step::new(Kind::Variable, name).unevaluated());
            }
        }
    }
}
