//! Runs a compiled expression. Only an error allocates outside the arena.

use std::cell::Cell;

use bumpalo::collections::Vec as ArenaVec;
use usher_core::json::Json;

use super::tree::{Comparison, Items, Node, Projection, Selection, Step};
use super::value::{ITEM, as_number, equal, is_true, lookup_cost, weigh};
use super::{Env, Error, PathSteps, Root};

/// What `@` is. `None` stands for the top-level variables, which are not loaded yet.
pub type Scope<'a> = Option<Json<'a>>;

/// A missing key is usually absorbed, so it borrows its name from the expression.
enum Stop<'n> {
    Missing(&'n str),
    Error(Error),
}

impl<E: Into<Error>> From<E> for Stop<'_> {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// The state of one evaluation of one expression.
pub struct Evaluator<'a, 'r> {
    pub env: &'r Env<'a>,
    root: &'r dyn Root<'a>,
    /// Whether a value may have been wrapped or repeated, and so may be deeper or larger than
    /// anything that was paid for.
    pub inflated: Cell<bool>,
}

impl<'a, 'r> Evaluator<'a, 'r> {
    pub fn new(env: &'r Env<'a>, root: &'r dyn Root<'a>) -> Self {
        Self { env, root, inflated: Cell::new(false) }
    }

    pub fn run(&self, node: &Node, scope: Scope<'a>) -> Result<Json<'a>, Error> {
        let value = self.strict(node, scope).map_err(|stop| match stop {
            Stop::Missing(key) => Error::NotFound(key.to_owned()),
            Stop::Error(error) => error,
        })?;
        if self.inflated.get() {
            weigh(self.env.budget, value)?;
        }
        Ok(value)
    }

    /// The value of `node`, with null for a missing key.
    #[inline]
    pub fn lenient(&self, node: &Node, scope: Scope<'a>) -> Result<Json<'a>, Error> {
        match self.strict(node, scope) {
            Ok(value) => Ok(value),
            Err(Stop::Missing(_)) => Ok(Json::Null),
            Err(Stop::Error(error)) => Err(error),
        }
    }

    fn strict<'n>(&self, node: &'n Node, scope: Scope<'a>) -> Result<Json<'a>, Stop<'n>> {
        self.env.budget.charge(1)?;
        Ok(match node {
            Node::Path(steps) => return self.path(steps, scope),
            Node::Constant(value) => *value,
            Node::Text(text) => Json::String(self.env.copy(text)?),
            Node::Literal(value, steps) => {
                self.env.budget.charge(*steps)?;
                value.get().copy_into(self.env.arena)
            }
            Node::Chain(pair) => {
                let [first, next] = &**pair;
                return self.strict(next, Some(self.strict(first, scope)?));
            }
            Node::Pipe(pair) => {
                let [first, next] = &**pair;
                self.lenient(next, Some(self.lenient(first, scope)?))?
            }
            Node::Or(choices) => {
                let mut value = Json::Null;
                for choice in choices {
                    value = self.lenient(choice, scope)?;
                    if is_true(value) {
                        break;
                    }
                }
                value
            }
            Node::And(pair) => {
                let [first, next] = &**pair;
                let value = self.lenient(first, scope)?;
                if is_true(value) { self.strict(next, scope)? } else { value }
            }
            Node::Not(inner) => Json::Bool(!is_true(self.lenient(inner, scope)?)),
            Node::Compare(comparison, pair) => self.compare(*comparison, pair, scope)?,
            Node::Project(projection) => self.project(projection, scope)?,
            Node::Select(selection) => self.select(selection, scope)?,
            Node::Call(call) => call.run(self, scope)?,
            Node::Reference(_) => {
                Err(Error::invalid_type("an expression reference is not a value"))?
            }
        })
    }

    #[inline]
    fn path<'n>(&self, steps: &'n [Step], scope: Scope<'a>) -> Result<Json<'a>, Stop<'n>> {
        let (mut value, steps) = match (scope, steps) {
            (Some(value), _) => (value, steps),
            (None, [Step::Key(name), rest @ ..]) => {
                (self.root.get_for(name, PathSteps(rest))?.ok_or(Stop::Missing(name))?, rest)
            }
            (None, _) => (self.root.whole()?, steps),
        };
        for step in steps {
            value = match (step, value) {
                (Step::Key(key), Json::Object(members)) => {
                    self.env.budget.charge(lookup_cost(members, key))?;
                    value.get(key).ok_or(Stop::Missing(key))?
                }
                (Step::Index(index), Json::Array(items)) => {
                    self.env.budget.charge(1)?;
                    let index = if *index < 0 { index + items.len() as i64 } else { *index };
                    let item = usize::try_from(index).ok().and_then(|index| items.get(index));
                    item.copied().unwrap_or_default()
                }
                _ => return Ok(Json::Null),
            };
        }
        Ok(value)
    }

    /// A value that is only looked at, so that a literal need not be copied.
    #[inline]
    fn operand<'n>(&self, node: &'n Node, scope: Scope<'a>) -> Result<Json<'n>, Error>
    where
        'a: 'n,
    {
        match node {
            Node::Text(text) => Ok(Json::String(text)),
            Node::Literal(value, _) => Ok(value.get()),
            _ => self.lenient(node, scope),
        }
    }

    fn compare(
        &self,
        comparison: Comparison,
        [left, right]: &[Node; 2],
        scope: Scope<'a>,
    ) -> Result<Json<'a>, Error> {
        let left = self.operand(left, scope)?;
        let right = self.operand(right, scope)?;
        Ok(Json::Bool(match (comparison, as_number(left).zip(as_number(right))) {
            (Comparison::Equal, _) => equal(self.env.budget, left, right)?,
            (Comparison::NotEqual, _) => !equal(self.env.budget, left, right)?,
            (_, None) => return Ok(Json::Null),
            (Comparison::Less, Some((a, b))) => a < b,
            (Comparison::LessOrEqual, Some((a, b))) => a <= b,
            (Comparison::Greater, Some((a, b))) => a > b,
            (Comparison::GreaterOrEqual, Some((a, b))) => a >= b,
        }))
    }

    fn select(&self, selection: &Selection, scope: Scope<'a>) -> Result<Json<'a>, Error> {
        if scope.is_some_and(Json::is_null) {
            return Ok(Json::Null);
        }
        // Two variables may be the same value.
        if !selection.disjoint || scope.is_none() {
            self.inflated.set(true);
        }
        let Some(keys) = &selection.keys else {
            let mut items = self.env.room(selection.values.len())?;
            for node in &selection.values {
                items.push(self.lenient(node, scope)?);
            }
            return Ok(Json::Array(items.into_bump_slice()));
        };
        let mut members = self.env.room(keys.len())?;
        for (key, node) in keys.iter().zip(&selection.values) {
            members.push((self.env.copy(key)?, self.lenient(node, scope)?));
        }
        Ok(self.env.object(members)?)
    }

    fn project(&self, projection: &Projection, scope: Scope<'a>) -> Result<Json<'a>, Error> {
        let Projection { source, items: kind, each } = projection;
        let source = match self.lenient(source, scope) {
            // Upstream ignores whatever went wrong to the left of `[]`, `*` and a filter.
            Err(Error::Failed(..)) if !matches!(kind, Items::All | Items::Slice(_)) => Json::Null,
            result => result?,
        };
        let mut results = ArenaVec::new_in(self.env.arena);
        let mut keep = |item: Json<'a>| -> Result<(), Error> {
            self.env.budget.charge(ITEM)?;
            let result = if each.is_current() { item } else { self.lenient(each, Some(item))? };
            if !result.is_null() {
                results.push(result);
            }
            Ok(())
        };
        match (kind, source) {
            (Items::All, Json::Array(items)) => items.iter().try_for_each(|item| keep(*item))?,
            (Items::Flattened, Json::Array(items)) => {
                self.env.budget.charge(items.len())?;
                for item in items {
                    match item {
                        Json::Array(inner) => inner.iter().try_for_each(|item| keep(*item))?,
                        _ => keep(*item)?,
                    }
                }
            }
            (Items::Matching(condition), Json::Array(items)) => {
                for item in items {
                    if is_true(self.lenient(condition, Some(*item))?) {
                        keep(*item)?;
                    }
                }
            }
            (Items::Slice(bounds), Json::Array(items)) => {
                slice(items, *bounds)?.try_for_each(keep)?
            }
            (Items::Values, Json::Object(members)) => {
                // Upstream first projects one null for each member, which a function can see.
                if !matches!(each, Node::Path(_)) {
                    members.iter().try_for_each(|_| keep(Json::Null))?;
                }
                members.iter().try_for_each(|(_, value)| keep(*value))?;
            }
            _ => return Ok(Json::Null),
        }
        Ok(Json::Array(results.into_bump_slice()))
    }
}

fn slice<'a>(
    items: &'a [Json<'a>],
    [start, stop, step]: [Option<i64>; 3],
) -> Result<impl Iterator<Item = Json<'a>>, Error> {
    let length = items.len() as i64;
    let step = step.unwrap_or(1);
    let (first, last) = match step {
        0 => return Err(Error::invalid_value("Invalid slice, step cannot be 0")),
        1.. => (0, length),
        _ => (length - 1, -1),
    };
    let place = |bound: i64| {
        (if bound < 0 { bound + length } else { bound }).clamp(first.min(last), first.max(last))
    };
    let start = start.map_or(first, place);
    let stop = stop.map_or(last, place);
    Ok(std::iter::successors(Some(start), move |index| index.checked_add(step))
        .take_while(move |index| if step > 0 { *index < stop } else { *index > stop })
        .filter_map(|index| items.get(index as usize).copied()))
}
