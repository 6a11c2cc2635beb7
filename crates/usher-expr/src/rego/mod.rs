//! Rego: tells whether OPA would compile some modules, and evaluates them.
//!
//! The passes are parse, resolve names, check the rules against each other, check that variables
//! are bound, check types, and plan. Each charges the budget, and recurses only over a tree whose depth
//! the parser has bounded.

mod built_in;
#[cfg(test)]
mod conformance;
mod eval;
mod input;
mod lexer;
mod library;
mod parser;
mod plan;
mod resolve;
mod rules;
mod safety;
#[cfg(test)]
mod tests;
mod tree;
mod types;
mod value;

use usher_core::budget::{Budget, Halt};
use usher_core::json::Arena;

pub use self::eval::{Conflict, Host, Inputs, InventorySelection};
pub use self::input::{UnknownRead, unknown_reads};
pub use self::plan::{DataRead, DocumentId, InventoryUse, Program};
use self::resolve::Resolved;

const MAX_MODULE_BYTES: usize = 1 << 20;

/// Which Rego the modules are in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// That of OPA 0.60, which Aperture has.
    Opa060,
    /// Version 0 as OPA 1.17 reads it.
    V0,
    /// Version 1 as OPA 1.17 reads it.
    V1,
}

/// The first mistake in some modules, with OPA's code for it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: rego_{code}_error: {message}")]
pub struct Error {
    /// The position of the module among those given.
    pub module: usize,
    /// In that module, from 1.
    pub line: u32,
    code: &'static str,
    message: String,
}

/// The number of each module's first line. Lines are counted through all modules, so that a node
/// needs only one number.
struct FirstLines(Vec<u32>);

impl FirstLines {
    fn of(sources: &[&str]) -> Self {
        let mut next = 1u32;
        let first = |source: &&str| {
            let after = next.saturating_add(source.split('\n').count() as u32);
            std::mem::replace(&mut next, after)
        };
        Self(sources.iter().map(first).collect())
    }

    /// The module, and the line in it.
    fn locate(&self, line: u32) -> (usize, u32) {
        let module = self.0.partition_point(|first| *first <= line).saturating_sub(1);
        (module, (line + 1).saturating_sub(self.0.get(module).copied().unwrap_or(1)))
    }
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
    Err(Stop::Mistake(Error { module: 0, line, code, message: message.into() }))
}

/// Whether `word` can name a variable or a rule in a module that imports no keywords.
pub fn is_identifier(word: &str) -> bool {
    word.starts_with(lexer::starts_word)
        && word.chars().all(lexer::continues_word)
        && !lexer::KEYWORDS.contains(&word)
}

/// Checks the module in `source`. The inner error is the first mistake that OPA 0.60 would find.
pub fn check(source: &str, budget: &Budget<'_>) -> Result<Result<(), Error>, Halt> {
    checked(&[source], Language::Opa060, budget, |_, _| Ok(()))
}

impl Program {
    /// Compiles modules that may refer to each other. A built-in function that usher lacks is a mistake.
    pub fn compile(
        sources: &[&str],
        language: Language,
        budget: &Budget<'_>,
    ) -> Result<Result<Self, Error>, Halt> {
        checked(sources, language, budget, |modules, rules| {
            plan::program(modules, rules, sources, budget)
        })
    }
}

/// What `finish` makes of the rules, if they pass every check.
fn checked<T>(
    sources: &[&str],
    language: Language,
    budget: &Budget<'_>,
    finish: impl FnOnce(&[tree::Module<'_>], &[Resolved<'_>]) -> Checked<T>,
) -> Result<Result<T, Error>, Halt> {
    for source in sources {
        if source.len() > MAX_MODULE_BYTES {
            return Err(Halt::Limit("1 MiB in a Rego module"));
        }
        budget.charge(source.len())?;
    }
    let first_lines = FirstLines::of(sources);
    let arena = &Arena::new();
    let run_passes = || {
        let parse = |(source, line): (&&str, &u32)| {
            parser::parse(
                arena,
                lexer::tokens(arena, arena.alloc_str(source), *line, language)?,
                language,
                budget,
            )
        };
        let modules = sources.iter().zip(&first_lines.0).map(parse).collect::<Checked<Vec<_>>>()?;
        let documents = rules::Documents::new(&modules, budget)?;
        let resolved = resolve::resolve(arena, &modules, &documents, language, budget)?;
        for rule in &resolved {
            safety::check(rule, budget)?;
        }
        types::check(&resolved, &documents.order(&resolved, budget)?, budget)?;
        finish(&modules, &resolved)
    };
    match run_passes() {
        Ok(result) => Ok(Ok(result)),
        Err(Stop::Mistake(error)) => {
            let (module, line) = first_lines.locate(error.line);
            Ok(Err(Error { module, line, ..error }))
        }
        Err(Stop::Halt(halt)) => Err(halt),
    }
}
