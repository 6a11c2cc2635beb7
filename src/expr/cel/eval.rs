//! Runs a compiled expression.

use std::cell::Cell;

use super::meter::Cost;
use super::node::{Binding, Item, Node};
use super::{Error, Evaluated, Program, Value, access, operators};
use crate::expr::golang;
use crate::model::json::{Arena, Json};
use crate::model::program::Context;

pub trait Activation<'a> {
    /// The value of the variable at a position of the environment.
    fn variable(&self, position: usize) -> Evaluated<'a>;

    /// The only namespace that lookups may read, for a namespaced policy.
    fn confined_to(&self) -> Option<&'a str> {
        None
    }

    /// An entry of Kyverno's global context, or with a `projection` that part of it.
    fn global(&self, _name: &str, _projection: &str) -> Evaluated<'a> {
        Err(Error::Failed("there is no global context here"))
    }
}

pub struct Machine<'m, 'a> {
    pub cx: &'m Context<'a>,
    pub activation: &'m dyn Activation<'a>,
    locals: &'a [Cell<Value<'a>>],
    pub cost: Cost,
}

impl Program {
    /// The value, and what it cost.
    pub fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        activation: &dyn Activation<'a>,
    ) -> (Evaluated<'a>, u64) {
        let locals = cx.arena.alloc_slice_fill_with(self.locals, |_| Cell::new(Value::Null));
        let machine = Machine { cx, activation, locals, cost: Cost::default() };
        let value = machine.eval(&self.root);
        (machine.settle().and(value), machine.cost.spent.get())
    }
}

/// Charges for writing out a value that an expression has given, and makes sure that recursing over
/// it is safe.
pub fn visit<'a>(
    cx: &Context<'a>,
    activation: &dyn Activation<'a>,
    value: Value<'a>,
) -> Result<(), Error<'a>> {
    Machine { cx, activation, locals: &[], cost: Cost::default() }.weigh(value)
}

impl<'a> Machine<'_, 'a> {
    pub fn arena(&self) -> &'a Arena {
        self.cx.arena
    }

    /// A value as Go's `%v` shows it in an error.
    pub fn show(&self, value: Value<'a>) -> Result<&'a str, Error<'a>> {
        self.weigh(value)?;
        let json = if let Value::Double(number) = value {
            Json::Float(number)
        } else {
            value.to_json(self.arena())?
        };
        Ok(self.cx.format(format_args!("{}", golang::Value(json)))?)
    }

    #[cold]
    pub fn fail(&self, message: std::fmt::Arguments<'_>) -> Error<'a> {
        self.cx.format(message).map_or_else(Error::Halt, Error::Failed)
    }

    pub fn set(&self, local: usize, value: Value<'a>) {
        if let Some(slot) = self.locals.get(local) {
            slot.set(value);
        }
    }

    pub fn eval(&self, node: &'a Node) -> Evaluated<'a> {
        match node {
            Node::Literal(literal) => Ok(literal.into()),
            Node::Scalar(value) => Ok(*value),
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
                access::has(self, self.eval(operand)?, field).map(Value::Bool)
            }
            Node::Index { operand, index, optional } => {
                access::index(self, self.eval(operand)?, self.eval(index)?, *optional)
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
            Node::Or { operands, unwraps } => {
                let [optional, fallback] = &**operands;
                match self.eval(optional)? {
                    Value::Optional(None) => self.eval(fallback),
                    Value::Optional(Some(value)) if *unwraps => Ok(*value),
                    value => Ok(value),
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
    pub fn test(&self, node: &'a Node) -> Result<bool, Error<'a>> {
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
            value = match access::field(self, value, field)? {
                Some(found) => found,
                None if optional => return Ok(Value::Optional(None)),
                None => return Err(Error::NoSuchKey(field)),
            };
        }
        Ok(if optional { Value::optional(self.arena(), Some(value)) } else { value })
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
            self.work(16)?;
            if let Some(position) = self.position(built.iter().map(|(known, _)| *known), key)? {
                built.remove(position);
            }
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
}

/// `decisive` if any operand is, even after an error; otherwise the first error, if there is one.
#[inline]
pub fn decide<'a>(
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
