//! Bounds an evaluation.
//!
//! Two things are counted. The cost follows Kubernetes' model, and its limit is an error of the
//! expression. The steps of the request's budget count real work, such as copying a list, which
//! that model takes to be free.

use std::cell::Cell;

use usher_core::json::{Json, MAX_DEPTH};
use usher_core::text::is_same;

use super::eval::Evaluator;
use super::{Error, Value};

/// The cost that one expression may have.
const MAX_COST: u64 = 1_000_000;
/// Cost is passed on to the budget in parts of this size.
const COST_PER_CHECK: u64 = 4096;

/// What an evaluation has cost so far, in the units of Kubernetes' cost limit.
#[derive(Default)]
pub struct Cost {
    pub spent: Cell<u64>,
    /// The part that the budget has been charged for.
    charged: Cell<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    Compare,
    Write,
}

impl<'a> Evaluator<'_, 'a> {
    /// Adds to the cost as Kubernetes counts it.
    #[inline]
    pub fn spend(&self, cost: usize) -> Result<(), Error<'a>> {
        let total = self.cost.spent.get().saturating_add(cost as u64);
        self.cost.spent.set(total);
        if total - self.cost.charged.get() < COST_PER_CHECK { Ok(()) } else { self.settle() }
    }

    pub fn settle(&self) -> Result<(), Error<'a>> {
        if self.cost.spent.get() > MAX_COST {
            return Err(Error::TooCostly);
        }
        let spent = self.cost.spent.get();
        self.work((spent - self.cost.charged.replace(spent)) as usize)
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

    /// Charges for comparing all of `value`, and makes sure that recursing over it is safe.
    pub fn visit(&self, value: Value<'a>) -> Result<(), Error<'a>> {
        self.walk(value, Purpose::Compare, 2 * MAX_DEPTH)
    }

    /// As [`Self::visit`], for copying all of `value`. A shared part counts each time.
    pub fn weigh(&self, value: Value<'a>) -> Result<(), Error<'a>> {
        self.walk(value, Purpose::Write, 2 * MAX_DEPTH)
    }

    fn walk(&self, value: Value<'a>, purpose: Purpose, levels: usize) -> Result<(), Error<'a>> {
        let below = |inner| match levels {
            0 => Err(Error::Failed("the value is nested past the limit of 512 levels")),
            _ => self.walk(inner, purpose, levels - 1),
        };
        let own = |bytes: usize| {
            self.work(if purpose == Purpose::Write { 16 + bytes } else { 1 + bytes / 8 })
        };
        match value {
            Value::JsonList(items) => Ok(self.cx.budget.charge_for(Json::Array(items))?),
            Value::JsonMap(members) => Ok(self.cx.budget.charge_for(Json::Object(members))?),
            Value::String(text) => own(text.len()),
            Value::Bytes(bytes) => own(bytes.len()),
            Value::List(items) => {
                own(0).and_then(|()| items.iter().try_for_each(|item| below(*item)))
            }
            Value::Map(entries) => {
                // To compare, each key is found by a scan.
                own(if purpose == Purpose::Compare { entries.len().pow(2) } else { 0 })?;
                entries.iter().try_for_each(|(key, value)| below(*key).and_then(|()| below(*value)))
            }
            Value::Optional(Some(inner)) => below(*inner),
            Value::Tagged(tagged) => below(tagged.content),
            _ => own(0),
        }
    }

    /// Equality, with its work charged.
    #[inline]
    pub fn same(&self, left: Value<'a>, right: Value<'a>) -> Result<bool, Error<'a>> {
        let is_built = |value| {
            matches!(value, Value::List(_) | Value::Map(_) | Value::Optional(_) | Value::Tagged(_))
        };
        match (left, right) {
            (Value::String(a), Value::String(b)) => {
                return self.work(1 + a.len().min(b.len()) / 8).map(|()| is_same(a, b));
            }
            _ if left.count() != right.count() => return self.work(1).map(|()| false),
            _ if is_built(right) => self.visit(left).and_then(|()| self.visit(right))?,
            _ => self.visit(left)?,
        }
        Ok(left == right)
    }

    /// Where `wanted` first is among `items`.
    pub fn position(
        &self,
        items: impl Iterator<Item = Value<'a>>,
        wanted: Value<'a>,
    ) -> Result<Option<usize>, Error<'a>> {
        for (position, item) in items.enumerate() {
            if self.same(item, wanted)? {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }
}
