//! Goes through the elements of a `foreach`.

use usher_core::json::Json;
use usher_core::request::Operation;
use usher_core::trace::{Kind, Step};

use super::fault::Result;
use super::variables::{Element, Scope};
use crate::spec::{Entry, Loop};

impl Loop {
    /// False if no element of a request with this operation can meet the preconditions. Unlike a
    /// variable, the list finds no `request.object` in a deletion.
    pub fn may_run_for(&self, operation: Operation) -> bool {
        let keys = self.list.expression().and_then(|list| list.selects_below());
        let is_of_object = keys.is_some_and(|keys| keys.starts_with(&["request", "object"]));
        !(is_of_object && operation == Operation::Delete)
            && self.preconditions.may_hold_for(operation)
    }

    /// A value that is no list is a list of itself, and nulls are left out.
    pub fn elements<'a>(
        &self,
        scope: &Scope<'_, 'a>,
    ) -> Result<impl DoubleEndedIterator<Item = Element<'a>> + use<'a>> {
        let cx = scope.cx();
        let depth = self.depth;
        let mark = cx.trace.mark();
        let list = self.list.evaluate(scope);
        let step = || Step::new(Kind::Expression, format_args!("list: {}", self.list.source));
        cx.trace.record_parent(mark, || step().valued(list.as_ref().copied()));
        let items = match list? {
            Json::Array(items) => items,
            other => cx.arena.alloc([other]),
        };
        cx.budget.charge(16 * items.len())?;
        Ok(items
            .iter()
            .enumerate()
            .filter(|(_, value)| !value.is_null())
            .map(move |(index, value)| Element { value: *value, index, depth }))
    }

    pub fn enter<'a, T>(
        &'a self,
        scope: &Scope<'_, 'a>,
        element: Element<'a>,
        body: impl FnOnce(&Scope<'_, 'a>) -> T,
    ) -> T {
        self.judge(scope, element, body, |_| None)
    }

    /// As [`Self::enter`], where `holds` tells whether the element has passed.
    pub fn judge<'a, T>(
        &'a self,
        scope: &Scope<'_, 'a>,
        element: Element<'a>,
        body: impl FnOnce(&Scope<'_, 'a>) -> T,
        holds: impl FnOnce(&T) -> Option<bool>,
    ) -> T {
        let trace = scope.cx().trace;
        let mark = scope.cx().trace.mark();
        let result = scope.enter(Some(element), &self.context, |scope| {
            let result = body(scope);
            scope.record_unread();
            result
        });
        trace.record_parent(mark, || Step {
            holds: holds(&result),
            ..Step::new(Kind::Element, self.label(element)).value(element.value)
        });
        result
    }

    pub fn has_lookups(&self) -> bool {
        self.context.iter().any(Entry::is_lookup)
    }

    /// The element, if patterns apply to it.
    pub fn scoped<'a>(&self, element: Json<'a>) -> Result<Option<Json<'a>>, String> {
        match (self.element_scope, element) {
            (Some(false), _) => Ok(None),
            (_, Json::Object(_)) => Ok(Some(element)),
            (None, _) => Ok(None),
            (Some(true), _) => {
                Err("cannot use elementScope=true foreach rules for elements that are not maps"
                    .to_owned())
            }
        }
    }

    /// How a finding names an element.
    pub fn label(&self, element: Element<'_>) -> String {
        format!("item {} of {}", element.index, self.list.source)
    }
}
