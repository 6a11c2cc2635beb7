//! Runs a compiled expression.

use std::cell::Cell;

use usher_core::json::{Arena, Json};
use usher_core::program::Context;

use super::meter::Cost;
use super::node::{Binding, Item, Node, Operator};
use super::{Error, Evaluated, Program, Value, access, operators};
use crate::golang;

/// Gives an expression its variables, and says what its lookups may read.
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

    /// What a function that reads a registry gives.
    fn image(&self, _call: super::ImageCall<'a>) -> Result<usher_core::json::Json<'a>, Error<'a>> {
        Err(Error::Failed("there is no registry to ask here"))
    }

    /// Takes the objects that a GeneratingPolicy asks for in a namespace.
    fn generate(
        &self,
        _namespace: &'a str,
        _objects: &'a [usher_core::json::Json<'a>],
    ) -> Result<(), Error<'a>> {
        Err(Error::Failed("nothing is generated here"))
    }

    /// Is told of each item that ends an `all` or an `exists`.
    fn note(&self, _item: super::DecidingItem<'a>) {}

    /// Whether a test suite makes up the answers of services.
    fn has_mocked_services(&self) -> bool {
        false
    }
}

/// The state of one evaluation of one expression.
pub struct Evaluator<'m, 'a> {
    pub cx: &'m Context<'a>,
    pub activation: &'m dyn Activation<'a>,
    pub locals: &'a [Cell<Value<'a>>],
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
        let evaluator = Evaluator { cx, activation, locals, cost: Cost::default() };
        let value = evaluator.eval(&self.root);
        (evaluator.settle().and(value), evaluator.cost.spent.get())
    }
}

/// Charges for writing out a value that an expression has given, and makes sure that recursing over
/// it is safe.
pub fn visit<'a>(
    cx: &Context<'a>,
    activation: &dyn Activation<'a>,
    value: Value<'a>,
) -> Result<(), Error<'a>> {
    Evaluator { cx, activation, locals: &[], cost: Cost::default() }.weigh(value)
}

impl<'a> Evaluator<'_, 'a> {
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

    /// Leaves are much of what runs, and are settled without a call.
    #[inline(always)]
    pub fn eval(&self, node: &'a Node) -> Evaluated<'a> {
        match node {
            Node::Literal(literal) => Ok(literal.into()),
            Node::Local(position) => {
                self.spend(1).map(|()| self.locals.get(*position).map_or(Value::Null, Cell::get))
            }
            Node::Variable(position) => {
                self.spend(1).and_then(|()| self.activation.variable(*position))
            }
            _ => self.compute(node),
        }
    }

    fn compute(&self, node: &'a Node) -> Evaluated<'a> {
        match node {
            Node::Literal(_) | Node::Local(_) | Node::Variable(_) => self.eval(node),
            Node::Scalar(value) => Ok(*value),
            Node::Constant(json) => Ok(json.get().into()),
            Node::TypeName(name) => Ok(Value::Type(name)),
            Node::Select(operand, fields) => self.select(operand, fields, None),
            Node::Index { operand, index, optional } => self.index(operand, index, *optional),
            Node::Has(..) | Node::Not(_) | Node::Logic(..) => self.test(node).map(Value::Bool),
            Node::Choose(operands) => self.choose(operands),
            Node::Binary(operator, operands) => self.binary(*operator, operands),
            Node::Or { operands, unwraps } => match &**operands {
                [Node::Select(operand, fields), fallback] if *unwraps => {
                    self.select(operand, fields, Some(fallback))
                }
                operands => self.or(operands, *unwraps),
            },
            Node::Call(call) => self.call(call),
            Node::List(items) => self.list(items),
            Node::Map(name, entries) => self.map(name.as_deref(), entries),
            Node::Loop(comprehension) => self.fold(comprehension),
            Node::Bind { local, operands, binding } => self.bind(*local, operands, *binding),
            Node::Marked(text, node) => self.marked(text, node),
        }
    }

    pub fn test(&self, node: &'a Node) -> Result<bool, Error<'a>> {
        let value = match node {
            Node::Has(operand, field) => return access::has(self, self.eval(operand)?, field),
            Node::Not(operand) => return self.spend(1).and(self.test(operand)).map(|it| !it),
            Node::Logic(decisive, operands) => {
                return decide(*decisive, operands.iter().map(|operand| self.test(operand)));
            }
            Node::Binary(Operator::Equal, operands) => {
                let [left, right] = &**operands;
                return operators::equal(self, self.eval(left)?, self.eval(right)?);
            }
            _ => self.eval(node)?,
        };
        if let Value::Bool(value) = value { Ok(value) } else { Err(Error::NoOverload) }
    }

    #[inline(never)]
    fn index(&self, operand: &'a Node, index: &'a Node, optional: bool) -> Evaluated<'a> {
        let operand = self.eval(operand)?;
        let key = self.eval(index)?;
        access::index(self, operand, key, optional).map_err(|error| self.index_error(key, error))
    }

    #[inline(never)]
    fn choose(&self, [condition, chosen, other]: &'a [Node; 3]) -> Evaluated<'a> {
        self.eval(if self.test(condition)? { chosen } else { other })
    }

    #[inline(never)]
    fn binary(&self, operator: Operator, operands: &'a [Node; 2]) -> Evaluated<'a> {
        let [left, right] = operands;
        let left = self.eval(left)?;
        let right = self.eval(right)?;
        if !self.cx.redactor.is_active() {
            return operators::binary(self, operator, left, right);
        }
        operators::binary(self, operator, left, right)
            .inspect(|result| self.track_operator(operands, [left, right], *result))
    }

    #[inline(never)]
    fn or(&self, [optional, fallback]: &'a [Node; 2], unwraps: bool) -> Evaluated<'a> {
        match self.eval(optional)? {
            Value::Optional(None) => self.eval(fallback),
            Value::Optional(Some(value)) if unwraps => Ok(*value),
            value => Ok(value),
        }
    }

    /// From the first optional step on, an absent field makes the whole chain empty. With a
    /// `fallback` it is followed by `orValue`, so that no optional need be built.
    #[inline(never)]
    fn select(
        &self,
        operand: &'a Node,
        mut fields: &'a [(Box<str>, bool)],
        fallback: Option<&'a Node>,
    ) -> Evaluated<'a> {
        let mut value = self.eval(operand)?;
        let mut optional = false;
        self.spend(fields.len())?;
        let empty = || fallback.map_or(Ok(Value::Optional(None)), |node| self.eval(node));
        // Within a document, no step needs to become a value.
        if let Value::JsonMap(members) = value {
            let mut json = Json::Object(members);
            while let (Json::Object(members), [(field, is_optional), rest @ ..]) = (json, fields)
                && access::is_free(members, field)
            {
                (optional, fields) = (optional | is_optional, rest);
                json = match json.get(field) {
                    Some(found) => found,
                    None if optional => return empty(),
                    None => return Err(Error::NoSuchKey(field)),
                };
            }
            value = json.into();
        }
        for (field, is_optional) in fields {
            optional |= is_optional;
            if let Value::Optional(inner) = value {
                let Some(inner) = inner else { return empty() };
                (value, optional) = (*inner, true);
            }
            value = match access::field(self, value, field)? {
                Some(found) => found,
                None if optional => return empty(),
                None => return Err(Error::NoSuchKey(field)),
            };
        }
        match (value, fallback) {
            (_, None) if optional => Ok(Value::optional(self.arena(), Some(value))),
            (Value::Optional(inner), Some(_)) if !optional => {
                inner.map_or_else(empty, |it| Ok(*it))
            }
            _ => Ok(value),
        }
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

    #[inline(never)]
    fn list(&self, items: &'a [Item]) -> Evaluated<'a> {
        self.spend(10).and(self.work(8 * items.len()))?;
        let mut values = bumpalo::collections::Vec::with_capacity_in(items.len(), self.arena());
        for item in items {
            values.extend(self.item(item)?);
        }
        Ok(Value::List(values.into_bump_slice()))
    }

    #[inline(never)]
    fn map(&self, name: Option<&'a str>, entries: &'a [(Node, Item)]) -> Evaluated<'a> {
        self.spend(if name.is_some() { 40 } else { 30 })?;
        let mut built: Vec<(Value<'a>, Value<'a>)> = Vec::with_capacity(entries.len());
        for (key, item) in entries {
            let key = self.eval(key)?;
            let value = self.item(item)?;
            self.work(16)?;
            if let Some(position) = self.position(built.iter().map(|(known, _)| *known), key)? {
                built.remove(position);
            }
            built.extend(value.map(|value| (key, value)));
        }
        let map = Value::Map(self.arena().alloc_slice_copy(&built));
        Ok(name.map_or(map, |name| Value::tagged(self.arena(), name, map)))
    }

    #[inline(never)]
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
) -> Result<bool, Error<'a>> {
    let mut first_error = None;
    for operand in operands {
        match operand {
            Ok(value) if value == decisive => return Ok(decisive),
            Ok(_) => {}
            Err(error) if error.is_ordinary() => first_error = first_error.or(Some(error)),
            Err(error) => return Err(error),
        }
    }
    first_error.map_or(Ok(!decisive), Err)
}
