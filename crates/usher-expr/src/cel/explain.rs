//! Finds the parts of an expression that made it false or an error.
//!
//! The expression is compiled again with each part marked with its text, and evaluated again on a
//! budget of its own. Each part keeps of its own parts those that decided.

use std::cell::Cell;

use usher_core::budget::Budget;
use usher_core::program::Context;
use usher_core::trace::{Kind, Step, excerpt};

use super::eval::Evaluator;
use super::node::{Fold, Loop, Node, Operator};
use super::{Activation, Environment, Evaluated, Program, Value, compile, syntax};

/// Of a list that no item satisfies, or in which several fail.
const MAX_ITEMS: usize = 5;

/// An expression compiled so that each part keeps its text.
pub struct Marked(Program);

impl Marked {
    pub(crate) fn compile(source: &str, environment: &Environment) -> Option<Self> {
        let expr = syntax::parse(source).ok()?;
        compile::compile(&expr, environment, true).ok().map(Self)
    }

    /// The whole expression as a step. `draws` is the count from before it was first evaluated.
    pub(crate) fn explain<'a>(
        &'a self,
        cx: &Context<'a>,
        draws: u64,
        activation: &dyn Activation<'a>,
    ) -> Option<Step> {
        let budget = cx.arena.alloc(Budget::offline());
        let draws = cx.arena.alloc(Cell::new(draws));
        let mark = cx.trace.mark();
        let _ = self.0.evaluate(&Context { budget, draws, ..*cx }, activation);
        cx.trace.retract(mark).pop()
    }
}

/// `step` with the result of an expression.
pub fn with_result<'a>(step: Step, cx: &Context<'a>, result: Evaluated<'a>) -> Step {
    match result {
        Ok(Value::Bool(holds)) => step.holds(holds),
        Ok(value) => Step { value: Some(shown(cx, value)), ..step },
        Err(error) => step.error(error),
    }
}

fn shown<'a>(cx: &Context<'a>, value: Value<'a>) -> serde_json::Value {
    // A value can repeat a part of itself more often than could be copied.
    let cx = &Context { budget: cx.arena.alloc(Budget::with_few_steps()), ..*cx };
    match super::visit(cx, &NoVariables, value).and_then(|()| value.to_json(cx.arena)) {
        Ok(json) => excerpt(json),
        Err(_) => format!("({})", value.type_name()).into(),
    }
}

struct NoVariables;

impl<'a> Activation<'a> for NoVariables {
    fn variable(&self, _: usize) -> Evaluated<'a> {
        Ok(Value::Null)
    }
}

/// How a comparison is written, and how it is with its operands swapped.
fn symbols(operator: Operator) -> Option<[&'static str; 2]> {
    Some(match operator {
        Operator::Equal => ["==", "=="],
        Operator::NotEqual => ["!=", "!="],
        Operator::Less => ["<", ">"],
        Operator::LessOrEqual => ["<=", ">="],
        Operator::Greater => [">", "<"],
        Operator::GreaterOrEqual => [">=", "<="],
        Operator::In => ["in", "contains"],
        _ => return None,
    })
}

fn is_name(node: &Node) -> bool {
    matches!(node, Node::Marked(_, inner) if matches!(**inner, Node::Variable(_) | Node::Local(_)))
}

impl<'a> Evaluator<'_, 'a> {
    #[cold]
    pub fn marked(&self, text: &str, node: &'a Node) -> Evaluated<'a> {
        let trace = self.cx.trace;
        let mark = self.cx.trace.mark();
        let result = self.eval(node);
        let mut parts = trace.retract(mark);
        parts.retain(|part| part.kind != Kind::Lookup);
        let step = with_result(Step::new(Kind::Expression, text), self.cx, result);
        let mut step = match (node, step.holds) {
            (Node::Binary(operator, operands), Some(false)) => {
                self.comparison(step, *operator, operands)
            }
            _ => step,
        };
        let went_wrong = |part: &Step| part.error.is_some();
        match (node, step.holds) {
            (Node::Loop(comprehension), _) => parts = self.items(comprehension, &step, parts),
            _ if result.is_err() && parts.iter().any(went_wrong) => parts.retain(went_wrong),
            (Node::Logic(decisive, _), Some(holds)) if holds == *decisive => {
                parts = Vec::from_iter(parts.pop());
            }
            (Node::Select(..) | Node::Has(..), _) => parts.retain(|part| !part.steps.is_empty()),
            (Node::Index { operand, .. }, _) if is_name(operand) && !parts.is_empty() => {
                parts.remove(0);
            }
            _ => {}
        }
        step.adopt(parts);
        trace.record(|| step);
        result
    }

    fn quietly(&self, node: &'a Node) -> Option<Value<'a>> {
        let mark = self.cx.trace.mark();
        let value = self.eval(node).ok();
        self.cx.trace.retract(mark);
        value
    }

    /// What is found is the operand that is no constant, or else the left one.
    fn comparison(&self, step: Step, operator: Operator, operands: &'a [Node; 2]) -> Step {
        let (Some([symbol, swapped]), [left, right]) = (symbols(operator), operands) else {
            return step;
        };
        let is_constant = |node: &Node| !matches!(node, Node::Marked(..));
        let (found, symbol, other) =
            if is_constant(left) { (right, swapped, left) } else { (left, symbol, right) };
        let [found, value] = [found, other].map(|it| Some(shown(self.cx, self.quietly(it)?)));
        match value {
            Some(value) if is_constant(other) => {
                Step { expected: Some(format!("{symbol} {value}")), found, ..step }
            }
            against => Step { expected: Some(symbol.to_owned()), against, found, ..step },
        }
    }

    /// The items that decided an `all` or an `exists`. `parts` are the range, and then each body.
    fn items(&self, comprehension: &'a Loop, whole: &Step, mut parts: Vec<Step>) -> Vec<Step> {
        let Loop { fold, range, .. } = comprehension;
        let bodies =
            parts.split_off(usize::from(matches!(range, Node::Marked(..))).min(parts.len()));
        let (Fold::All | Fold::Exists, Some(values)) = (fold, self.quietly(range)) else {
            parts.extend(bodies.into_iter().find(|body| body.error.is_some()));
            return parts;
        };
        let name = parts.first().map_or("the list", |range| &range.text);
        let decided = bodies.into_iter().enumerate().filter(|(_, body)| body.holds == whole.holds);
        let items = decided.take(MAX_ITEMS).filter_map(|(position, body)| {
            let (key, value) = values.entry(position)?;
            let step = Step::new(Kind::Element, format_args!("item {position} of {name}"));
            let value = if values.is_map() && !comprehension.two_variables { key } else { value };
            let error = body.error.as_ref().map(|_| String::new());
            Some(Step { value: Some(shown(self.cx, value)), error, steps: vec![body], ..step })
        });
        Some(Vec::from_iter(items)).filter(|items| !items.is_empty()).unwrap_or(parts)
    }
}
