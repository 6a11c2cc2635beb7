//! Runs a compiled expression.
//!
//! Two things are counted. The cost follows Kubernetes' model, and its limit is an error of the
//! expression. The steps of the request's budget count real work, such as copying a list, which
//! that model takes to be free.

use std::cell::Cell;

use super::node::{Binding, Call, Fold, Item, Loop, Node};
use super::syntax::Literal;
use super::{Error, Evaluated, Program, Value, operators};
use crate::expr::regex::Regex;
use crate::model::json::{Arena, Json, MAX_DEPTH};
use crate::model::program::Context;

/// The cost that one expression may have.
const MAX_COST: u64 = 1_000_000;
/// Cost is passed on to the budget in parts of this size.
const COST_PER_CHECK: u64 = 4096;

pub trait Activation<'a> {
    /// The value of the variable at a position of the environment.
    fn variable(&self, position: usize) -> Evaluated<'a>;

    /// The only namespace that lookups may read, for a namespaced policy.
    fn confined_to(&self) -> Option<&'a str> {
        None
    }
}

pub struct Machine<'m, 'a> {
    pub cx: &'m Context<'a>,
    pub activation: &'m dyn Activation<'a>,
    locals: &'a [Cell<Value<'a>>],
    cost: Cell<u64>,
    /// The cost that the budget has been charged for.
    charged: Cell<u64>,
}

impl Program {
    /// The value, and what it cost.
    pub fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        activation: &dyn Activation<'a>,
    ) -> (Evaluated<'a>, u64) {
        let locals = cx.arena.alloc_slice_fill_with(self.locals, |_| Cell::new(Value::Null));
        let machine = Machine { cx, activation, locals, cost: Cell::new(0), charged: Cell::new(0) };
        let value = machine.eval(&self.root);
        (machine.settle().and(value), machine.cost.get())
    }
}

/// [`Machine::visit`] for a value that an expression has given.
pub fn visit<'a>(
    cx: &Context<'a>,
    activation: &dyn Activation<'a>,
    value: Value<'a>,
) -> Result<(), Error<'a>> {
    Machine { cx, activation, locals: &[], cost: Cell::new(0), charged: Cell::new(0) }.visit(value)
}

impl<'a> Machine<'_, 'a> {
    pub fn arena(&self) -> &'a Arena {
        self.cx.arena
    }

    /// Adds to the cost as Kubernetes counts it.
    #[inline]
    pub fn spend(&self, cost: usize) -> Result<(), Error<'a>> {
        let total = self.cost.get().saturating_add(cost as u64);
        self.cost.set(total);
        if total - self.charged.get() < COST_PER_CHECK { Ok(()) } else { self.settle() }
    }

    fn settle(&self) -> Result<(), Error<'a>> {
        if self.cost.get() > MAX_COST {
            return Err(Error::TooCostly);
        }
        Ok(self.work((self.cost.get() - self.charged.replace(self.cost.get())) as usize)?)
    }

    /// The cost of reading text: one for ten bytes.
    pub fn spend_on_text(&self, bytes: usize) -> Result<(), Error<'a>> {
        self.spend(bytes.div_ceil(10))
    }

    /// Charges the budget for work or memory that has no cost: about one step for each byte of text
    /// built, and eight for each item.
    #[inline]
    pub fn work(&self, steps: usize) -> Result<(), Error<'a>> {
        Ok(self.cx.budget.charge(steps)?)
    }

    /// Charges for visiting all of `value`, and makes sure that recursing over it is safe.
    pub fn visit(&self, value: Value<'a>) -> Result<(), Error<'a>> {
        self.visit_within(value, 2 * MAX_DEPTH)
    }

    fn visit_within(&self, value: Value<'a>, levels: usize) -> Result<(), Error<'a>> {
        let below = |inner| match levels {
            0 => Err(Error::Failed("the value is nested past the limit of 512 levels")),
            _ => self.visit_within(inner, levels - 1),
        };
        match value {
            Value::JsonList(items) => Ok(self.cx.budget.charge_for(Json::Array(items))?),
            Value::JsonMap(members) => Ok(self.cx.budget.charge_for(Json::Object(members))?),
            Value::String(text) => self.work(1 + text.len() / 8),
            Value::Bytes(bytes) => self.work(1 + bytes.len() / 8),
            Value::List(items) => {
                self.work(1).and_then(|()| items.iter().try_for_each(|item| below(*item)))
            }
            // Finding a key takes a scan.
            Value::Map(entries) => self.work(1 + entries.len().pow(2) / 8).and_then(|()| {
                entries.iter().try_for_each(|(key, value)| below(*key).and(below(*value)))
            }),
            Value::Optional(Some(inner)) => below(*inner),
            Value::Tagged(tagged) => below(tagged.content),
            _ => self.work(1),
        }
    }

    #[cold]
    pub fn fail(&self, message: std::fmt::Arguments<'_>) -> Error<'a> {
        self.cx.format(message).map_or_else(Error::Halt, Error::Failed)
    }

    fn set(&self, local: usize, value: Value<'a>) {
        if let Some(slot) = self.locals.get(local) {
            slot.set(value);
        }
    }

    fn eval(&self, node: &'a Node) -> Evaluated<'a> {
        match node {
            Node::Literal(literal) => Ok(match literal {
                Literal::Null => Value::Null,
                Literal::Bool(value) => Value::Bool(*value),
                Literal::Int(value) => Value::Int(*value),
                Literal::Uint(value) => Value::Uint(*value),
                Literal::Double(value) => Value::Double(*value),
                Literal::String(text) => Value::String(text),
                Literal::Bytes(bytes) => Value::Bytes(bytes),
            }),
            Node::Constant(json) => Ok(json.get().into()),
            Node::TypeName(name) => Ok(Value::Type(name)),
            Node::Variable(position) => {
                self.spend(1).and_then(|()| self.activation.variable(*position))
            }
            Node::Local(position) => {
                self.spend(1).map(|()| self.locals.get(*position).map_or(Value::Null, Cell::get))
            }
            Node::Select(operand, fields) => self.select(self.eval(operand)?, fields),
            Node::Has(operand, field) => {
                operators::has(self, self.eval(operand)?, field).map(Value::Bool)
            }
            Node::Index { operand, index, optional } => {
                operators::index(self, self.eval(operand)?, self.eval(index)?, *optional)
            }
            Node::Not(operand) => {
                self.spend(1).and(self.test(operand)).map(|value| Value::Bool(!value))
            }
            Node::Logic(decisive, operands) => {
                decide(*decisive, operands.iter().map(|operand| self.test(operand)))
            }
            Node::Choose(operands) => {
                let [condition, chosen, other] = &**operands;
                self.eval(if self.test(condition)? { chosen } else { other })
            }
            Node::Binary(operator, operands) => {
                let [left, right] = &**operands;
                operators::binary(self, *operator, self.eval(left)?, self.eval(right)?)
            }
            Node::Or { operands, unwraps, lenient } => {
                let [optional, fallback] = &**operands;
                match self.eval(optional)? {
                    Value::Optional(None) => self.eval(fallback),
                    Value::Optional(Some(value)) if *unwraps => Ok(*value),
                    value if *lenient || matches!(value, Value::Optional(_)) => Ok(value),
                    _ => Err(Error::NoOverload),
                }
            }
            Node::Call(call) => self.call(call),
            Node::List(items) => self.list(items),
            Node::Map(name, entries) => self.map(name.as_deref(), entries),
            Node::Loop(comprehension) => self.fold(comprehension),
            Node::Bind { local, operands, binding } => self.bind(*local, operands, *binding),
        }
    }

    #[inline]
    fn test(&self, node: &'a Node) -> Result<bool, Error<'a>> {
        if let Value::Bool(value) = self.eval(node)? { Ok(value) } else { Err(Error::NoOverload) }
    }

    /// From the first optional step on, an absent field makes the whole chain empty.
    fn select(&self, mut value: Value<'a>, fields: &'a [(Box<str>, bool)]) -> Evaluated<'a> {
        self.spend(fields.len())?;
        let mut optional = false;
        for (field, is_optional) in fields {
            optional |= is_optional;
            if let Value::Optional(inner) = value {
                let Some(inner) = inner else { return Ok(value) };
                (value, optional) = (*inner, true);
            }
            value = match operators::field(self, value, field)? {
                Some(found) => found,
                None if optional => return Ok(Value::Optional(None)),
                None => return Err(Error::NoSuchKey(field)),
            };
        }
        Ok(if optional { Value::optional(self.arena(), Some(value)) } else { value })
    }

    fn call(&self, call: &'a Call) -> Evaluated<'a> {
        let arguments = self
            .arena()
            .alloc_slice_try_fill_iter(call.arguments.iter().map(|argument| self.eval(argument)))?;
        self.spend(1)?;
        let site = Site { machine: self, regex: call.regex.as_ref() };
        let mut results = call.candidates.iter().map(|run| run(&site, arguments));
        results
            .find(|result| !matches!(result, Err(Error::NoOverload)))
            .unwrap_or(Err(Error::NoOverload))
    }

    /// Nothing for an optional item that is empty.
    fn item(&self, item: &'a Item) -> Result<Option<Value<'a>>, Error<'a>> {
        match self.eval(&item.value)? {
            Value::Optional(inner) if item.optional => Ok(inner.copied()),
            other if item.optional => Err(self.fail(format_args!(
                "cannot initialize optional entry from non-optional value of type {}",
                other.type_name()
            ))),
            value => Ok(Some(value)),
        }
    }

    fn list(&self, items: &'a [Item]) -> Evaluated<'a> {
        self.spend(10).and(self.work(8 * items.len()))?;
        let mut values = bumpalo::collections::Vec::with_capacity_in(items.len(), self.arena());
        for item in items {
            values.extend(self.item(item)?);
        }
        Ok(Value::List(values.into_bump_slice()))
    }

    fn map(&self, name: Option<&'a str>, entries: &'a [(Node, Item)]) -> Evaluated<'a> {
        self.spend(if name.is_some() { 40 } else { 30 })?;
        let mut built: Vec<(Value<'a>, Value<'a>)> = Vec::with_capacity(entries.len());
        for (key, item) in entries {
            let (key, value) = (self.eval(key)?, self.item(item)?);
            self.work(16 + built.len()).and(self.visit(key))?;
            built.retain(|(known, _)| *known != key);
            built.extend(value.map(|value| (key, value)));
        }
        let map = Value::Map(self.arena().alloc_slice_copy(&built));
        Ok(name.map_or(map, |name| Value::tagged(self.arena(), name, map)))
    }

    fn bind(&self, local: usize, [value, body]: &'a [Node; 2], binding: Binding) -> Evaluated<'a> {
        let bound = match (binding, self.eval(value)?) {
            (Binding::Plain, value) => value,
            (_, Value::Optional(Some(inner))) => *inner,
            (_, empty @ Value::Optional(None)) => return Ok(empty),
            _ => return Err(Error::NoOverload),
        };
        self.set(local, bound);
        let result = self.eval(body)?;
        Ok(if binding == Binding::Mapped {
            Value::optional(self.arena(), Some(result))
        } else {
            result
        })
    }

    fn fold(&self, comprehension: &'a Loop) -> Evaluated<'a> {
        let Loop { fold, local, two_variables, filter, body, .. } = comprehension;
        let range = self.eval(&comprehension.range)?;
        let is_map = range.is_map();
        if !is_map && !range.is_list() {
            return Err(
                self.fail(format_args!("got '{}', expected iterable type", range.type_name()))
            );
        }
        let enter = |(key, value): (Value<'a>, Value<'a>)| {
            self.set(*local, if *two_variables || is_map { key } else { value });
            if *two_variables {
                self.set(local + 1, value);
            }
            // What reading and testing the accumulator costs upstream.
            self.spend(3)
        };
        if let Fold::All | Fold::Exists = fold {
            return decide(
                *fold == Fold::Exists,
                range.entries().map(|entry| enter(entry).and_then(|()| self.test(body))),
            );
        }
        let mut results = Vec::new();
        for entry in range.entries() {
            enter(entry)?;
            if filter.as_ref().map_or(Ok(true), |filter| self.test(filter))? {
                self.spend(if *fold == Fold::ExistsOne { 0 } else { 10 })?;
                results.push((
                    if *fold == Fold::Sorted { entry.1 } else { entry.0 },
                    self.eval(body)?,
                ));
            }
        }
        operators::collect(self, *fold, results)
    }
}

/// `decisive` if any operand is, even after an error; otherwise the first error, if there is one.
#[inline]
fn decide<'a>(
    decisive: bool,
    operands: impl Iterator<Item = Result<bool, Error<'a>>>,
) -> Evaluated<'a> {
    let mut first_error = None;
    for operand in operands {
        match operand {
            Ok(value) if value == decisive => return Ok(Value::Bool(decisive)),
            Ok(_) => {}
            Err(error) if error.is_ordinary() => first_error = first_error.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    first_error.map_or(Ok(Value::Bool(!decisive)), Err)
}

/// What a function is called with besides its arguments.
pub struct Site<'s, 'a> {
    machine: &'s Machine<'s, 'a>,
    regex: Option<&'a Regex>,
}

impl<'s, 'a> std::ops::Deref for Site<'s, 'a> {
    type Target = Machine<'s, 'a>;

    fn deref(&self) -> &Self::Target {
        self.machine
    }
}

impl<'a> Site<'_, 'a> {
    /// Runs `body` with the call's pattern, which is compiled now unless it was a literal, and
    /// spends what matching it against `text` costs.
    pub fn with_regex<T>(
        &self,
        pattern: &str,
        text: &str,
        body: impl FnOnce(&Regex) -> Result<T, Error<'a>>,
    ) -> Result<T, Error<'a>> {
        self.spend((text.len() + 1).div_ceil(10).saturating_mul(pattern.len().div_ceil(4)))?;
        if let Some(regex) = self.regex {
            return body(regex);
        }
        let compiled = Regex::new(pattern, &|steps| self.cx.budget.charge(steps))?;
        body(&compiled.map_err(|error| self.fail(format_args!("{error}")))?)
    }
}
