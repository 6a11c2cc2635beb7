//! The head of a `foreach`: its list, and the context and preconditions of each element.

use usher_core::json::Json;
use usher_core::request::Operation;
use usher_core::spec::{Field, Severity};
use usher_core::trace::{Kind, Step};

use super::conditions::Conditions;
use super::context::Entry;
use super::fault::Result;
use super::variables::{Element, Query, Scope};

const MAX_DEPTH: usize = 8;

pub struct Loop {
    pub list: Query,
    context: Vec<Entry>,
    pub preconditions: Conditions,
    /// Whether patterns apply to the element. By default they do if it is a map.
    element_scope: Option<bool>,
    depth: usize,
}

impl Loop {
    /// `body` are the fields that the caller reads itself.
    pub fn compile(field: &Field<'_>, body: &[&str], depth: usize) -> Self {
        let list = field
            .only(&[&["list", "context", "preconditions", "elementScope"], body].concat())
            .get("list");
        if depth >= MAX_DEPTH {
            field.fail(format!("foreach is nested past the limit of {MAX_DEPTH} levels"));
        }
        Self {
            list: Query::compile(list.required_string(), &list),
            // Upstream checks only the context of the rule itself.
            context: Entry::compile_all(&field.get("context"), Severity::Warning),
            preconditions: Conditions::compile(&field.get("preconditions")),
            element_scope: field.get("elementScope").boolean(),
            depth,
        }
    }

    /// False if no element of a request with this operation can meet the preconditions. Unlike a
    /// variable, the list finds no `request.object` in a deletion.
    pub fn may_run_for(&self, operation: Operation) -> bool {
        let source = self.list.source.trim();
        let is_of_object = source.starts_with("request.object.") && is_path(source);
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
        cx.trace.sum_up(mark, || step().valued(list.as_ref().copied()));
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
            scope.tell_unread();
            result
        });
        trace.sum_up(mark, || Step {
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

/// Whether an expression only selects below its first name, and so gives null for null. Operators and
/// functions stand only inside its brackets.
fn is_path(source: &str) -> bool {
    let mut depth = 0;
    for character in source.chars() {
        match character {
            '[' => depth += 1,
            ']' => depth -= 1,
            _ if depth > 0
                || character.is_ascii_alphanumeric()
                || "._\"/-* ".contains(character) => {}
            _ => return false,
        }
    }
    depth == 0
}
