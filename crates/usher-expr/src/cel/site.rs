//! Calls the functions of a library.

use super::eval::Evaluator;
use super::node::Call;
use super::{Error, Evaluated};
use crate::regex::Regex;

impl<'a> Evaluator<'_, 'a> {
    #[inline(never)]
    pub fn call(&self, call: &'a Call) -> Evaluated<'a> {
        let arguments = self
            .arena()
            .alloc_slice_try_fill_iter(call.arguments.iter().map(|argument| self.eval(argument)))?;
        let site = CallSite { evaluator: self, name: &call.name, regex: call.regex.as_ref() };
        let before = self.cost.spent.get();
        let mut results = call.candidates.iter().map(|run| run(&site, arguments));
        let result = results.find(|result| !matches!(result, Err(Error::NoOverload)));
        // A function without a cost of its own costs 1.
        self.spend(usize::from(self.cost.spent.get() == before))?;
        if self.cx.redactor.is_active()
            && let Some(result) = result
        {
            return self.track_call(&call.name, arguments, result);
        }
        result.unwrap_or_else(|| {
            let types: Vec<_> = arguments.iter().map(|argument| argument.type_name()).collect();
            Err(self.fail(format_args!("no such overload: {}({})", call.name, types.join(", "))))
        })
    }
}

/// What a function is called with besides its arguments.
pub struct CallSite<'s, 'a> {
    evaluator: &'s Evaluator<'s, 'a>,
    /// The name that the function is called by.
    pub name: &'a str,
    regex: Option<&'a Regex>,
}

impl<'s, 'a> std::ops::Deref for CallSite<'s, 'a> {
    type Target = Evaluator<'s, 'a>;

    fn deref(&self) -> &Self::Target {
        self.evaluator
    }
}

impl<'a> CallSite<'_, 'a> {
    /// Whether the pattern is a literal. Upstream then calls another function, with other errors.
    pub fn has_regex(&self) -> bool {
        self.regex.is_some()
    }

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
