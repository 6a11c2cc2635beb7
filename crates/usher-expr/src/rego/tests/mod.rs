mod checks;
mod evaluation;
mod generated;
mod inventory;
mod opa;

use std::time::SystemTime;

use usher_core::budget::{Budget, Halt};
use usher_core::json::{self, Arena};

use super::{Inputs, Language, Program};
use crate::golang::Marshal;

/// The JSON of a document, or `undefined`, or the error without its line.
pub fn outcome(program: &Program, path: &[&str], input: &str) -> Result<String, Halt> {
    let arena = &Arena::new();
    let budget = &Budget::offline();
    let input = (!input.is_empty()).then(|| json::parse(arena, arena.alloc_str(input)).unwrap());
    let inputs = Inputs {
        arena,
        budget,
        input,
        host: None,
        trace: Default::default(),
        redactor: &Default::default(),
        now: SystemTime::now(),
    };
    Ok(match program.evaluate(program.document(path).unwrap(), inputs)? {
        Ok(value) => value.map_or("undefined".to_owned(), |it| Marshal(it).to_string()),
        Err(conflict) => conflict.to_string().split_once(": ").unwrap().1.to_owned(),
    })
}

pub fn compiled(sources: &[&str], language: Language) -> Result<Program, String> {
    Program::compile(sources, language, &Budget::offline()).unwrap().map_err(|it| it.to_string())
}
