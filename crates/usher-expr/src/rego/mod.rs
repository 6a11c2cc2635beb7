//! Tells whether OPA 0.60 would compile a Rego module. Nothing is ever evaluated.
//!
//! The passes are parse, resolve names, check the rules against each other, check that variables
//! are bound, and check types. Each charges the budget, and recurses only over a tree whose depth
//! the parser has bounded.

mod built_in;
mod lexer;
mod parser;
mod resolve;
mod rules;
mod safety;
#[cfg(test)]
mod tests;
mod tree;
mod types;

use usher_core::budget::{Budget, Halt};
use usher_core::json::Arena;

const MAX_MODULE_BYTES: usize = 1 << 20;

/// The first mistake in a module, with OPA's code for it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: rego_{code}_error: {message}")]
pub struct Error {
    line: u32,
    code: &'static str,
    message: String,
}

enum Stop {
    Mistake(Error),
    Halt(Halt),
}

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        Self::Halt(halt)
    }
}

type Checked<T = ()> = Result<T, Stop>;

fn mistake<T>(line: u32, code: &'static str, message: impl Into<String>) -> Checked<T> {
    Err(Stop::Mistake(Error { line, code, message: message.into() }))
}

/// Whether `word` can name a variable or a rule in a module that imports no keywords.
pub fn is_identifier(word: &str) -> bool {
    word.starts_with(lexer::starts_word)
        && word.chars().all(lexer::continues_word)
        && !lexer::KEYWORDS.contains(&word)
}

/// Checks the module in `source`. The inner error is the first mistake that OPA would find.
pub fn compile(source: &str, budget: &Budget<'_>) -> Result<Result<(), Error>, Halt> {
    if source.len() > MAX_MODULE_BYTES {
        return Err(Halt::Limit("1 MiB in a Rego module"));
    }
    budget.charge(source.len())?;
    match run_passes(&Arena::new(), source, budget) {
        Ok(()) => Ok(Ok(())),
        Err(Stop::Mistake(error)) => Ok(Err(error)),
        Err(Stop::Halt(halt)) => Err(halt),
    }
}

fn run_passes<'a>(arena: &'a Arena, source: &'a str, budget: &Budget<'_>) -> Checked {
    let module = parser::parse(arena, lexer::tokens(arena, source)?, budget)?;
    let documents = rules::Documents::new(&module, budget)?;
    let resolved = resolve::resolve(arena, &module, &documents, budget)?;
    for rule in &resolved {
        safety::check(rule, budget)?;
    }
    types::check(&resolved, &documents.order(&resolved, budget)?, budget)
}
