//! `--test-case-selector`: which cases to run.

use usher_expr::wildcard;

/// What `--test-case-selector` can select a case by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Policy,
    Rule,
    Resource,
}

/// Every pattern must match. Without any, all cases run.
#[derive(Clone, Default)]
pub struct Selector(Vec<(Part, String)>);

impl Selector {
    pub fn parse(text: &str) -> Result<Self, String> {
        let term = |term: &str| {
            let (key, pattern) = term.split_once('=').unwrap_or_default();
            let part = match key.trim() {
                "policy" => Part::Policy,
                "rule" => Part::Rule,
                "resource" => Part::Resource,
                _ => return Err(format!("expected policy=, rule= or resource=, found {term:?}")),
            };
            Ok((part, pattern.trim().to_owned()))
        };
        text.split(',')
            .filter(|term| !term.trim().is_empty())
            .map(term)
            .collect::<Result<_, _>>()
            .map(Self)
    }

    /// A name matches with or without its namespace. A case that leaves the part out always does.
    pub fn admits(&self, part: Part, name: &str) -> bool {
        let bare = name.rsplit('/').next().unwrap_or(name);
        let mut patterns = self.0.iter().filter(|(known, _)| *known == part && !name.is_empty());
        patterns.all(|(_, pattern)| {
            wildcard::matches(pattern, name) || wildcard::matches(pattern, bare)
        })
    }
}
