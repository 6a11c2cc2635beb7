//! Classifiers: the names of their labels, their extractors and their Rego.

use usher_core::budget::Halt;
use usher_core::spec::Field;
use usher_core::text::{one_line, shorten};
use usher_expr::rego;

use super::extractors::Module;
use super::{Spec, SpecValidator};

/// Of the module that a message quotes.
const MAX_QUOTED_BYTES: usize = 200;

/// The stage that checks `resources.flow_control.classifiers`.
pub struct Classifiers;

impl SpecValidator for Classifiers {
    fn validate(&self, spec: &Spec<'_>) -> Result<(), Halt> {
        for classifier in spec.root.get("resources").get("flow_control").get("classifiers").items()
        {
            check_rules(spec, &classifier.get("rules"))?;
            let rego = classifier.get("rego");
            if rego.is_set() {
                check_rego(spec, &rego)?;
            }
        }
        Ok(())
    }
}

fn refuse(spec: &Spec<'_>, field: &Field<'_>, reason: &str) -> Result<(), Halt> {
    spec.refuse(field, format!("failed to compile {:?} rules: {reason}", spec.name))
}

fn check_rules(spec: &Spec<'_>, rules: &Field<'_>) -> Result<(), Halt> {
    const EXTRACTORS: &str = "failed to compile extractors to rego";
    let mut sorted = rules.members();
    let mut module = Module::default();
    sorted.sort_by_key(|(label, _)| (!label.contains('/'), *label));
    for (label, rule) in sorted {
        let extractor = rule.get("extractor");
        if label.contains('/') {
            refuse(spec, &rule, "invalid label name: cannot contain '/'")?;
        } else if !extractor.is_set() {
            continue;
        } else if !rego::is_identifier(label) {
            let advice = "allowed chars are alphanumeric and underscore, cannot be Rego keyword";
            refuse(spec, &rule, &format!("{EXTRACTORS}: invalid label name: {label} ({advice})"))?;
        } else if let Err((field, cause)) = module.add(label, &extractor) {
            refuse(
                spec,
                &field,
                &format!("{EXTRACTORS}: invalid extractor for label {label}: {cause}"),
            )?;
        }
    }
    match rego::check(&module.source(), spec.budget)? {
        Ok(()) => Ok(()),
        Err(error) => {
            let hint = "a label may have the name of something that extractors use";
            refuse(
                spec,
                rules,
                &format!("(bug) failed to compile classification rules: {error}; {hint}"),
            )
        }
    }
}

/// The word after the first `package` that has one, be that in a comment.
fn package_name(module: &str) -> Option<&str> {
    module.match_indices("package").find_map(|(at, word)| {
        let rest =
            module.get(at + word.len()..)?.strip_prefix(|c: char| c.is_ascii_whitespace())?;
        rest.split_ascii_whitespace().next()
    })
}

fn check_rego(spec: &Spec<'_>, rego: &Field<'_>) -> Result<(), Halt> {
    for (label, field) in rego.get("labels").members() {
        if !rego::is_identifier(label) {
            refuse(
                spec,
                &field,
                &format!("invalid label name: {label:?} is not a valid label name"),
            )?;
        }
    }
    let field = rego.get("module");
    let source = field.json.text();
    let Some(package) = package_name(source) else {
        return refuse(spec, &field, "failed to get package name from rego module");
    };
    let query = format!("package _query\n_result {{\ndata.{package}\n}}");
    let cause = match rego::check(source, spec.budget)? {
        Err(error) => error.to_string(),
        Ok(()) if rego::check(&query, spec.budget)?.is_ok() => return Ok(()),
        Ok(()) => format!("{package:?} follows the first `package`, and is no package name"),
    };
    let quoted = shorten(source, MAX_QUOTED_BYTES);
    let reason = format!(
        "failed to compile raw rego module, query: {}: failed to compile rego: {cause}",
        one_line(&quoted)
    );
    refuse(spec, &field, &reason)
}
