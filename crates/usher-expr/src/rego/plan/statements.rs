//! Plans the statements of a body. Each is tried in turn, and put off while it reads what is not bound.

use foldhash::HashSet;
use usher_core::budget::Budget;

use super::documents::Places;
use super::{Iteration, Pattern, Program, Replacement, Rule, Step, Term};
use crate::rego::resolve::Resolved;
use crate::rego::tree::{Function, Kind, Node, Shape};
use crate::rego::{Checked, Stop, mistake};

/// Why something has no plan.
pub enum Obstacle {
    /// It reads this variable, on this line.
    Unbound(usize, u32),
    Stop(Stop),
}

impl<T: Into<Stop>> From<T> for Obstacle {
    fn from(stop: T) -> Self {
        Self::Stop(stop.into())
    }
}

pub type Planned<T = ()> = Result<T, Obstacle>;

/// Plans one rule.
pub struct Planner<'p, 'a> {
    pub program: &'p Program,
    pub places: &'p Places<'a>,
    pub budget: &'p Budget<'p>,
    names: &'p [&'a str],
    slots: usize,
    /// The steps of the innermost body so far.
    pub steps: Vec<Step>,
    bound: HashSet<usize>,
    /// The same in order, so that an attempt can be taken back.
    trail: Vec<usize>,
    /// The variables that the bodies around a nested one use. It waits for those.
    outer: HashSet<usize>,
    /// False in a negation, which binds nothing.
    pub may_bind: bool,
    /// The parts of a pattern that are compared with a slot once the pattern has matched.
    pub postponed: Vec<(usize, Node<'a>)>,
}

/// Visits each variable with its line. Those of nested bodies count only with `is_deep`.
fn each_variable(node: &Node<'_>, is_deep: bool, visit: &mut dyn FnMut(usize, u32)) {
    let children = match (node.kind, node.children) {
        (Kind::Variable(variable), _) => return visit(variable, node.line),
        (Kind::Comprehension, _) if !is_deep => &[],
        (Kind::Every, [domain, ..]) if !is_deep => std::slice::from_ref(domain),
        (_, children) => children,
    };
    children.iter().for_each(|child| each_variable(child, is_deep, visit));
}

impl<'p, 'a> Planner<'p, 'a> {
    pub fn new(
        program: &'p Program,
        places: &'p Places<'a>,
        rule: &'p Resolved<'a>,
        budget: &'p Budget<'p>,
    ) -> Self {
        let (steps, bound, trail, outer, postponed) = Default::default();
        let (names, slots) = (&rule.names, rule.names.len());
        Self {
            program,
            places,
            budget,
            names,
            slots,
            steps,
            bound,
            trail,
            outer,
            may_bind: true,
            postponed,
        }
    }

    /// `keys` are those of the head below its document.
    pub fn rule(mut self, rule: &Resolved<'a>, keys: &[Node<'a>]) -> Checked<Rule> {
        let mut plan = || {
            let parameters =
                rule.parameters.iter().map(|it| self.pattern(it)).collect::<Planned<_>>()?;
            let postponed = std::mem::take(&mut self.postponed);
            let statements = self.body(rule.body)?;
            self.postponed = postponed;
            self.compare_postponed()?;
            let mut keys =
                self.terms(&[keys, rule.head.last().map_or(&[], std::slice::from_ref)].concat())?;
            let value = keys.pop().unwrap_or(Term::Null);
            let (body, is_member) = (std::mem::take(&mut self.steps), rule.shape == Shape::Set);
            Ok(Rule {
                line: rule.line,
                slots: self.slots,
                parameters,
                body,
                statements,
                names: self.names.iter().copied().map(Box::from).collect(),
                keys,
                value,
                is_member,
            })
        };
        match plan() {
            Ok(rule) => Ok(rule),
            Err(Obstacle::Stop(stop)) => Err(stop),
            Err(Obstacle::Unbound(variable, line)) => mistake(
                line,
                "unsafe_var",
                format!("var {} is unsafe", self.names.get(variable).unwrap_or(&"_")),
            ),
        }
    }

    pub fn is_bound(&self, variable: usize) -> bool {
        self.bound.contains(&variable)
    }

    pub fn bind(&mut self, variable: usize, line: u32) -> Planned<Pattern> {
        if !self.may_bind {
            return Err(Obstacle::Unbound(variable, line));
        }
        self.bound.insert(variable);
        self.trail.push(variable);
        Ok(if self.names.get(variable) == Some(&"_") {
            Pattern::Anything
        } else {
            Pattern::Bind(variable)
        })
    }

    pub fn new_slot(&mut self) -> usize {
        self.slots += 1;
        self.slots - 1
    }

    fn forget_after(&mut self, length: usize) {
        self.trail.drain(length..).for_each(|variable| _ = self.bound.remove(&variable));
    }

    /// Leaves nothing behind if `plan` fails.
    pub fn attempt<T>(&mut self, plan: impl FnOnce(&mut Self) -> Planned<T>) -> Planned<T> {
        let (steps, trail, postponed) = (self.steps.len(), self.trail.len(), self.postponed.len());
        let (slots, may_bind) = (self.slots, self.may_bind);
        plan(self).inspect_err(|_| {
            self.steps.truncate(steps);
            self.postponed.truncate(postponed);
            self.forget_after(trail);
            (self.slots, self.may_bind) = (slots, may_bind);
        })
    }

    /// Plans each item as soon as it can be, and gives the results in the order of the items.
    pub fn in_any_order<I, T>(
        &mut self,
        items: &[I],
        plan: impl Fn(&mut Self, &I) -> Planned<T>,
    ) -> Planned<Vec<T>> {
        let mut results = Vec::from_iter(items.iter().map(|_| None));
        loop {
            self.budget.charge(items.len())?;
            let mut obstacle = None;
            let bound = self.trail.len();
            for (item, result) in
                items.iter().zip(&mut results).filter(|(_, result)| result.is_none())
            {
                match self.attempt(|planner| plan(planner, item)) {
                    Ok(planned) => *result = Some(planned),
                    Err(unbound @ Obstacle::Unbound(..)) => _ = obstacle.get_or_insert(unbound),
                    Err(stop) => return Err(stop),
                }
            }
            match obstacle {
                None => return Ok(results.into_iter().flatten().collect()),
                Some(obstacle) if self.trail.len() == bound => return Err(obstacle),
                Some(_) => {}
            }
        }
    }

    /// The steps that `plan` adds, apart from those so far.
    fn apart<T>(&mut self, plan: impl FnOnce(&mut Self) -> Planned<T>) -> Planned<(Vec<Step>, T)> {
        let around = std::mem::take(&mut self.steps);
        let planned = plan(self);
        let steps = std::mem::replace(&mut self.steps, around);
        Ok((steps, planned?))
    }

    /// For a comprehension or the body of an `every`, whose own variables are not bound after it.
    pub fn nested<T>(
        &mut self,
        node: &Node<'a>,
        plan: impl FnOnce(&mut Self) -> Planned<T>,
    ) -> Planned<(Vec<Step>, T)> {
        let mut awaited = None;
        let mut count = 0;
        each_variable(node, true, &mut |variable, line| {
            count += 1;
            if self.outer.contains(&variable) && !self.is_bound(variable) {
                awaited = Some(Obstacle::Unbound(variable, line));
            }
        });
        self.budget.charge(count + self.outer.len())?;
        awaited.map_or(Ok(()), Err)?;
        let (trail, outer) = (self.trail.len(), self.outer.clone());
        let around =
            (std::mem::replace(&mut self.may_bind, true), std::mem::take(&mut self.postponed));
        let planned = self.apart(plan);
        self.forget_after(trail);
        (self.outer, (self.may_bind, self.postponed)) = (outer, around);
        planned
    }

    /// Gives what [`Rule::statements`] has.
    pub fn body(&mut self, statements: &[Node<'a>]) -> Planned<Vec<(usize, u32)>> {
        for statement in statements {
            each_variable(statement, false, &mut |variable, _| _ = self.outer.insert(variable));
        }
        let ends = self.in_any_order(statements, |planner, node| {
            let start = planner.steps.len();
            planner.statement(node)?;
            Ok((planner.steps.len() > start).then_some((planner.steps.len(), node.line)))
        })?;
        let mut ends = Vec::from_iter(ends.into_iter().flatten());
        ends.sort_unstable();
        Ok(ends)
    }

    fn statement(&mut self, node: &Node<'a>) -> Planned {
        let step = match (node.kind, node.children) {
            (Kind::Some, _)
            | (Kind::Call, [Node { kind: Kind::Function(Function::Print), .. }, ..]) => {
                return Ok(());
            }
            (Kind::Unify, [left, right]) => return self.unify(left, right),
            (Kind::Not, [inner]) => self.negation(inner)?,
            (Kind::SomeIn, [domain, patterns @ ..]) => {
                let domain = self.term(domain)?;
                Step::Iterate(self.iteration(domain, patterns)?)
            }
            (Kind::Every, [domain, body, names @ ..]) => {
                let domain = self.term(domain)?;
                let (steps, iteration) = self.nested(body, |planner| {
                    let iteration = planner.iteration(domain, names)?;
                    planner.body(body.children).map(|_| iteration)
                })?;
                Step::Every(iteration, steps)
            }
            (Kind::With, [inner, modifiers @ ..]) => {
                let replacements = self.in_any_order(modifiers, Self::replacement)?;
                Step::With(replacements, self.apart(|planner| planner.statement(inner))?.0)
            }
            (Kind::Call, [Node { kind: Kind::Function(function), .. }, inputs @ .., output])
                if inputs.len() == function.arity() =>
            {
                let arguments = self.terms(inputs)?;
                let result = self.call(*function, arguments, node.line)?;
                Step::Match(self.pattern(output)?, result)
            }
            _ => Step::Test(self.term(node)?),
        };
        self.steps.push(step);
        self.compare_postponed()
    }

    /// `patterns` are those of the value, or of the key and the value.
    fn iteration(&mut self, domain: Term, patterns: &[Node<'a>]) -> Planned<Box<Iteration>> {
        let mut patterns =
            patterns.iter().map(|it| self.pattern(it)).collect::<Planned<Vec<_>>>()?;
        let [value, key] = [(); 2].map(|()| patterns.pop().unwrap_or(Pattern::Anything));
        Ok(Box::new(Iteration { domain, key, value }))
    }

    pub fn compare_postponed(&mut self) -> Planned {
        for (slot, node) in std::mem::take(&mut self.postponed) {
            let term = self.term(&node)?;
            self.steps.push(Step::Match(Pattern::Equal(Term::Slot(slot)), term));
        }
        Ok(())
    }

    fn unify(&mut self, left: &Node<'a>, right: &Node<'a>) -> Planned {
        let mut obstacle = None;
        for (pattern, value) in [(left, right), (right, left)] {
            match self.attempt(|planner| {
                let value = planner.term(value)?;
                let pattern = planner.pattern(pattern)?;
                planner.steps.push(Step::Match(pattern, value));
                planner.compare_postponed()
            }) {
                Err(unbound @ Obstacle::Unbound(..)) => _ = obstacle.get_or_insert(unbound),
                done => return done,
            }
        }
        // Each side binds a part of the other.
        let pairs: Vec<_> = match (left.kind, right.kind) {
            (Kind::Array, Kind::Array) => left.children.iter().zip(right.children).collect(),
            (Kind::Object, Kind::Object) => {
                self.budget.charge(left.children.len() * right.children.len())?;
                let others = right.children.as_chunks().0;
                let paired = |[key, value]: &'a [Node<'a>; 2]| {
                    let [own, other] = others
                        .iter()
                        .find(|[other, _]| other.children.is_empty() && other.kind == key.kind)?;
                    Some([(key, own), (value, other)])
                };
                left.children.as_chunks().0.iter().filter_map(paired).flatten().collect()
            }
            _ => Vec::new(),
        };
        if pairs.is_empty() || [left, right].iter().any(|side| side.children.len() != pairs.len()) {
            return obstacle.map_or(Ok(()), Err);
        }
        self.in_any_order(&pairs, |planner, (left, right)| planner.unify(left, right)).map(drop)
    }

    /// OPA evaluates the operands before the negation, so `not f(input.missing)` is undefined. A reference
    /// that stands alone or beside `==` stays within it.
    fn negation(&mut self, inner: &Node<'a>) -> Planned<Step> {
        self.may_bind = false;
        let step = match (inner.kind, inner.children) {
            (Kind::Unify, [a, b])
            | (
                Kind::Call,
                [Node { kind: Kind::Function(Function::BuiltIn("equal", _)), .. }, a, b],
            ) => Step::Match(Pattern::Equal(self.with_parts_first(a)?), self.with_parts_first(b)?),
            (Kind::Call, [Node { kind: Kind::Function(Function::Print), .. }, ..]) => {
                Step::Test(Term::Bool(true))
            }
            (Kind::Call, [Node { kind: Kind::Function(function), .. }, operands @ ..]) => {
                let mut arguments = self.in_any_order(operands, Self::evaluated_first)?;
                let output = arguments.split_off(function.arity().min(operands.len())).pop();
                let result = self.call(*function, arguments, inner.line)?;
                match output {
                    Some(output) => Step::Match(Pattern::Equal(output), result),
                    None => Step::Test(result),
                }
            }
            _ => Step::Test(self.with_parts_first(inner)?),
        };
        self.may_bind = true;
        Ok(Step::Not(vec![step]))
    }

    fn with_parts_first(&mut self, node: &Node<'a>) -> Planned<Term> {
        let is_reference =
            matches!(node.kind, Kind::Reference | Kind::Rule(_) | Kind::Input | Kind::Data);
        if is_reference { self.term(node) } else { self.evaluated_first(node) }
    }

    /// The slot that a step before the present one fills with the value of `node`.
    pub fn evaluated_first(&mut self, node: &Node<'a>) -> Planned<Term> {
        let term = self.term(node)?;
        if matches!(
            term,
            Term::Null | Term::Bool(_) | Term::Number(_) | Term::String(_) | Term::Slot(_)
        ) {
            return Ok(term);
        }
        let slot = self.new_slot();
        self.steps.push(Step::Match(Pattern::Bind(slot), term));
        Ok(Term::Slot(slot))
    }

    fn replacement(&mut self, node: &Node<'a>) -> Planned<Replacement> {
        let owned = |path: &[&str]| path.iter().copied().map(Box::from).collect();
        Ok(match (node.kind, node.children) {
            (Kind::ReplaceFunction(replaced), [Node { kind: Kind::Function(other), .. }]) => {
                Replacement::FunctionByFunction(
                    self.callee(replaced, node.line)?,
                    self.callee(*other, node.line)?,
                )
            }
            (Kind::ReplaceFunction(replaced), [value]) => {
                Replacement::FunctionByValue(self.callee(replaced, node.line)?, self.term(value)?)
            }
            (Kind::ReplaceDocument(["input", path @ ..]), [value]) => {
                Replacement::Input(owned(path), self.term(value)?)
            }
            (Kind::ReplaceDocument(["data", path @ ..]), [value]) => {
                Replacement::Data(owned(path), self.program.document(path), self.term(value)?)
            }
            _ => mistake(node.line, "compile", "the target of with must have constant keys")?,
        })
    }
}
