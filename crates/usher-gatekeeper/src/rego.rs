//! The Rego of a template.

use std::collections::BTreeMap;
use std::sync::Arc;

use usher_core::budget::{Budget, Halt};
use usher_core::json::{self, Json};
use usher_core::program::Context;
use usher_core::spec::Field;
use usher_core::synced::Index;
use usher_core::text::digest;
use usher_expr::rego::{DocumentId, Host, Inputs, Language, Program, UnknownRead, unknown_reads};
use usher_expr::schema::Shape;

use crate::run::Verdict;

/// A module and its libraries, compiled.
pub struct RegoCode {
    program: Arc<Program>,
    /// By their numbers in the program.
    pub indexes: BTreeMap<usize, Arc<Index>>,
    violations: DocumentId,
    /// Whether it can call `http.send`.
    pub sends_requests: bool,
    /// Whether it can call `external_data`.
    pub asks_providers: bool,
    /// Whether it can be after `input.review.namespaceObject`, which takes a lookup.
    pub reads_namespace: bool,
    /// Whether it may do one thing for one kind of object, and another for another.
    pub tells_kinds_apart: bool,
    sources: Vec<Box<str>>,
    language: Language,
}

impl RegoCode {
    /// `source` has `rego`, `libs` and `version`. Nothing if the modules do not compile.
    pub fn compile(source: &Field<'_>) -> Option<Self> {
        let main = source.get("rego");
        let fields = Vec::from_iter([main.clone()].into_iter().chain(source.get("libs").items()));
        let texts = Vec::from_iter(fields.iter().map(Field::required_string));
        let language =
            if source.json.at("version").text() == "v1" { Language::V1 } else { Language::V0 };
        let fail =
            |module: usize, message: String| fields.get(module).unwrap_or(&main).fail(message);
        let compiled = Program::compile(&texts, language, &Budget::offline());
        let compiled = compiled.inspect_err(|halt| main.fail(halt.to_string())).ok()?;
        let program = compiled.inspect_err(|error| fail(error.module, error.to_string())).ok()?;

        let (package, libraries) = program.packages.split_first()?;
        for (position, library) in libraries.iter().enumerate() {
            if !matches!(library.as_slice(), [first, _, ..] if &**first == "lib") {
                fail(position + 1, format!("the package {} must be below lib", library.join(".")));
            }
        }
        for read in &program.data_reads {
            let key = read.key.as_deref().unwrap_or("_");
            if !["lib", "inventory"].contains(&key) && package.first() != read.key.as_ref() {
                fail(read.module, format!("line {}: disallowed ref data.{key}", read.line));
            }
        }
        let path = Vec::from_iter(package.iter().map(|key| &**key).chain(["violation"]));
        let Some(violations) = program.document(&path) else {
            main.fail("the module must define the rule violation");
            return None;
        };
        if let Some(line) = program.line_of_texts(violations) {
            main.fail(format!("line {line}: rego_type_error: a violation must be an object with a msg, and this is a string"));
        }
        let (program, text) = (Arc::new(program), texts.concat());
        let index = |number: usize| {
            let program = Arc::clone(&program);
            let keys_of = Box::new(move |object: Json<'_>| program.keys_of(number, object));
            (
                number,
                Arc::new(Index {
                    keys_of,
                    fingerprint: digest(format!("{number} {text}").as_bytes()),
                }),
            )
        };
        Some(Self {
            violations,
            indexes: program.inventory_uses.iter().filter_map(|it| it.index).map(index).collect(),
            sends_requests: text.contains("http.send("),
            asks_providers: text.contains("external_data("),
            reads_namespace: text.contains("namespaceObject"),
            tells_kinds_apart: ["review.kind", "object.kind", "obj.kind"]
                .iter()
                .any(|it| text.contains(it)),
            sources: texts.into_iter().map(Box::from).collect(),
            language,
            program,
        })
    }

    /// The keys that it reads in vain from an input of this shape.
    pub fn unknown_reads(&self, input: &Shape<'_>) -> Vec<UnknownRead> {
        unknown_reads(&Vec::from_iter(self.sources.iter().map(|it| &**it)), self.language, input)
    }

    pub fn reads_inventory(&self) -> bool {
        !self.program.inventory_uses.is_empty()
    }

    /// For each reference that can reach the objects of `kind`, the index that it searches by, if it has one.
    pub fn searches_of(&self, kind: &str) -> impl Iterator<Item = Option<&Arc<Index>>> {
        let uses = self
            .program
            .inventory_uses
            .iter()
            .filter(move |it| it.kind.as_deref().is_none_or(|own| own == kind));
        uses.map(|it| self.indexes.get(&it.index?))
    }

    /// The kinds that it names where it reads the inventory.
    pub fn named_kinds(&self) -> impl Iterator<Item = &str> {
        self.program.inventory_uses.iter().filter_map(|it| it.kind.as_deref())
    }

    pub fn evaluate<'a>(
        &'a self,
        cx: &Context<'a>,
        input: Json<'a>,
        host: &'a dyn Host,
    ) -> Result<Verdict<'a>, Halt> {
        let inputs = Inputs {
            arena: cx.arena,
            budget: cx.budget,
            input: Some(input),
            host: Some(host),
            trace: cx.trace,
            redactor: cx.redactor,
            now: cx.time_and_seed.now,
        };
        let found = match self.program.evaluate(self.violations, inputs)? {
            Ok(found) => found.unwrap_or_default(),
            Err(conflict) => return Ok(Err(cx.format(format_args!("{conflict}"))?)),
        };
        let keys = found.members().iter().filter(|(_, value)| *value != Json::Bool(false));
        // With `if` and without `contains`, the rule is an object whose keys are the violations.
        let keys = Vec::from_iter(keys.filter_map(|(key, _)| json::parse(cx.arena, key).ok()));
        if !matches!(found, Json::Null | Json::Array(_) | Json::Object(_)) {
            return Ok(Err("violation must be a set; write `violation contains ... if`"));
        }
        // Two that differ only in other fields are one.
        let mut distinct = Vec::new();
        for violation in found.items().iter().chain(&keys) {
            let Some(message) = violation.get("msg") else { continue };
            let Some(message) = message.as_str() else {
                return Ok(Err("the msg of a violation must be a string"));
            };
            cx.budget.charge(distinct.len())?;
            let pair = (message, violation.at("details"));
            distinct.extend((!distinct.contains(&pair)).then_some(pair));
        }
        Ok(Ok(distinct
            .into_iter()
            .map(|(message, _)| cx.redactor.message(cx.arena, message))
            .collect()))
    }
}
