//! Evaluates terms and calls.

use super::steps::Search;
use super::{Evaluator, Mock};
use crate::rego::library::{MAX_ARGUMENTS, Site};
use crate::rego::plan::{Call, Callee, Step, Term};
use crate::rego::value::{Evaluated, Fault, OrUndefined, Value};

pub const REPEATED_KEY: &str = "object keys must be unique";

impl<'a> Evaluator<'a> {
    #[inline]
    pub fn term(&self, term: &'a Term, slots: &mut [Value<'a>]) -> Evaluated<Value<'a>> {
        match term {
            Term::Slot(slot) => slots.get(*slot).copied().or_undefined(),
            Term::String(text) => Ok(Value::String(text)),
            Term::Input => self.input.or_undefined(),
            _ => self.deeper(|| self.other_term(term, slots)),
        }
    }

    fn other_term(&self, term: &'a Term, slots: &mut [Value<'a>]) -> Evaluated<Value<'a>> {
        match term {
            Term::Slot(_) | Term::String(_) | Term::Input => self.term(term, slots),
            Term::Null => Ok(Value::Null),
            Term::Bool(value) => Ok(Value::Bool(*value)),
            Term::Number(number) => Ok(Value::Number(*number)),
            Term::BaseData => Ok(self.base_data),
            Term::Inventory(read) => self.data_for(read, slots),
            Term::Document(id) => self.document(*id),
            Term::Path(start, keys) => {
                let start = self.term(start, slots)?;
                keys.iter()
                    .try_fold(start, |value, key| self.work.get(value, self.term(key, slots)?))
            }
            Term::Array(parts) | Term::Set(parts) | Term::Object(parts) => {
                self.collection(term, self.terms(parts, slots)?)
            }
            Term::Comprehension(head, body, line) => self.comprehension(head, body, *line, slots),
            Term::Call(call) => self.call(call, slots),
        }
    }

    pub fn terms(&self, terms: &'a [Term], slots: &mut [Value<'a>]) -> Evaluated<Vec<Value<'a>>> {
        self.work.budget.charge(terms.len())?;
        terms.iter().map(|term| self.term(term, slots)).collect()
    }

    /// One of the same type as `literal`.
    fn collection(&self, literal: &Term, parts: Vec<Value<'a>>) -> Evaluated<Value<'a>> {
        match literal {
            Term::Set(_) => self.work.set(parts),
            Term::Object(_) => {
                self.work.object(parts.as_chunks().0.iter().map(|[key, value]| (*key, *value)))
            }
            _ => self.work.array(parts),
        }
    }

    #[inline(never)]
    fn comprehension(
        &self,
        head: &'a Term,
        body: &'a [Step],
        line: u32,
        slots: &mut [Value<'a>],
    ) -> Evaluated<Value<'a>> {
        let (Term::Array(terms) | Term::Set(terms) | Term::Object(terms)) = head else {
            return Err(Fault::Undefined);
        };
        let mut parts = Vec::new();
        self.solve(body, slots, &mut |slots| {
            self.work.budget.charge(8)?;
            match terms.as_slice() {
                [item] => parts.push(self.term(item, slots)?),
                entry => parts.extend(self.terms(entry, slots)?),
            }
            Ok(Search::GoOn)
        })?;
        let Term::Object(_) = head else { return self.collection(head, parts) };
        let entries =
            self.work.by_key(parts.as_chunks().0.iter().map(|[key, value]| (*key, *value)))?;
        for (a, b) in entries.iter().zip(entries.iter().skip(1)) {
            if a.0 == b.0 && !self.work.equal(a.1, b.1)? {
                return Err(Fault::Conflict(line, REPEATED_KEY));
            }
        }
        self.work.object(entries)
    }

    #[inline(never)]
    fn call(&self, call: &'a Call, slots: &mut [Value<'a>]) -> Evaluated<Value<'a>> {
        self.with_slots(call.arguments.len().max(MAX_ARGUMENTS), |arguments| {
            for (argument, term) in arguments.iter_mut().zip(&call.arguments) {
                *argument = self.term(term, slots)?;
            }
            match self.mocks.iter().rfind(|(replaced, _)| *replaced == call.callee) {
                None => self.apply(call.callee, arguments, call),
                Some((_, Mock::Value(value))) => Ok(*value),
                Some((_, Mock::Function(other))) => self.apply_mock(*other, arguments, call),
            }
        })
    }

    /// A mock may call the function that it replaces.
    #[inline(never)]
    fn apply_mock(
        &self,
        mock: Callee,
        arguments: &[Value<'a>],
        call: &'a Call,
    ) -> Evaluated<Value<'a>> {
        Self { mocks: Vec::new(), ..self.fresh()? }.apply(mock, arguments, call)
    }

    /// `arguments` has at least [`MAX_ARGUMENTS`].
    fn apply(
        &self,
        callee: Callee,
        arguments: &[Value<'a>],
        call: &'a Call,
    ) -> Evaluated<Value<'a>> {
        match callee {
            Callee::Defined(function) => self.function(function, arguments),
            Callee::BuiltIn(built_in) => {
                let regex = call.regex.as_deref().filter(|_| callee == call.callee);
                let site = Site {
                    work: self.work,
                    regex,
                    host: self.host,
                    redactor: self.redactor,
                    now: self.now,
                };
                let result = (built_in.run)(&site, *arguments.first_chunk().or_undefined()?)?;
                if self.redactor.is_active() && built_in.derives_result(arguments) {
                    self.redactor.derive(arguments, result);
                }
                Ok(result)
            }
        }
    }
}
