//! Patterns with `*` and `?`, as the plainest test of a string that does the same.

use super::cel::{self, Cel, TRUE, any, concatenation, literal};
use super::value::Value;

/// With so many prefixes or suffixes, a loop is shorter than one test for each.
const MANY: usize = 3;

#[derive(Clone, PartialEq)]
enum Part {
    /// It matches only itself.
    Plain(Cel),
    Any,
    One,
    /// A string whose own wildcards count.
    Computed(Cel),
}

/// A pattern with wildcards.
pub struct Glob(Vec<Part>);

fn escaped(text: &str) -> String {
    let escape =
        |c: char| if r"\.+*?()|[]{}^$".contains(c) { format!("\\{c}") } else { c.to_string() };
    text.chars().map(escape).collect()
}

impl Glob {
    pub fn new(text: &str) -> Self {
        Self::of(&Value::text(literal(text)), false)
    }

    /// It matches only `text` itself.
    pub fn plain(text: &str) -> Self {
        Self(vec![Part::Plain(literal(text))])
    }

    /// `value` is present. Its variables may hold wildcards only if `is_computed`.
    pub fn of(value: &Value, is_computed: bool) -> Self {
        let mut parts = Vec::new();
        for piece in value.as_text().operands("+") {
            let Some(text) = piece.text() else {
                parts.push(if is_computed { Part::Computed(piece) } else { Part::Plain(piece) });
                continue;
            };
            for run in text.split_inclusive(['*', '?']) {
                let plain = run.strip_suffix(['*', '?']).unwrap_or(run);
                parts.extend((!plain.is_empty()).then(|| Part::Plain(literal(plain))));
                parts.extend(run.ends_with('?').then_some(Part::One));
                parts.extend(
                    (run.ends_with('*') && parts.last() != Some(&Part::Any)).then_some(Part::Any),
                );
            }
        }
        Self(parts)
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.iter().any(|it| !matches!(it, Part::Plain(_)))
    }

    /// The method that tests it, or `==`, and the text to test with.
    fn as_method(&self) -> Option<(&'static str, Cel)> {
        let (method, parts) = match &self.0[..] {
            [Part::Any, middle @ .., Part::Any] => ("contains", middle),
            [Part::Any, end @ ..] if !end.is_empty() => ("endsWith", end),
            [start @ .., Part::Any] if !start.is_empty() => ("startsWith", start),
            whole => ("==", whole),
        };
        let plain = parts
            .iter()
            .map(|it| if let Part::Plain(text) = it { Some(text.clone()) } else { None });
        Some((
            method,
            concatenation(
                [Some(literal(""))].into_iter().chain(plain).collect::<Option<Vec<_>>>()?,
            ),
        ))
    }

    pub fn regex(&self) -> Cel {
        let replace =
            |text: Cel, old: &str, new: &str| text.method("replace", [literal(old), literal(new)]);
        // A text that has the end of a quotation must not end it.
        let unending = |text: &Cel| replace(text.clone(), r"\E", r"\E\\E\Q");
        let quoted = |text: Cel| vec![literal(r"\Q"), text, literal(r"\E")];
        let pieces = self.0.iter().flat_map(|part| match part {
            Part::Plain(text) => {
                text.text().map_or_else(|| quoted(unending(text)), |it| vec![literal(escaped(it))])
            }
            Part::Any => vec![literal(".*")],
            Part::One => vec![literal(".")],
            Part::Computed(text) => {
                quoted(replace(replace(unending(text), "*", r"\E.*\Q"), "?", r"\E.\Q"))
            }
        });
        concatenation([literal("(?s)^")].into_iter().chain(pieces).chain([literal("$")]))
    }

    pub fn matches(&self, text: Cel) -> Cel {
        match (&self.0[..], self.as_method()) {
            ([Part::Any], _) => TRUE,
            (
                [Part::One, Part::Any] | [Part::Any, Part::One] | [Part::Any, Part::One, Part::Any],
                _,
            ) => match &text {
                // Any value of another type differs from the empty string as it is.
                Cel::Call(None, "string", inner)
                    if let [value @ (Cel::Field(..) | Cel::Call(_, "orValue", _))] = &inner[..] =>
                {
                    value.clone().compare("!=", literal(""))
                }
                _ => text.compare("!=", literal("")),
            },
            (_, Some(("==", other))) => text.equals(other),
            (_, Some((method, part))) => text.method(method, [part]),
            _ => text.method("matches", [self.regex()]),
        }
    }
}

/// Whether any of `globs` matches `text`.
pub fn any_matches(globs: &[Glob], text: &Cel) -> Cel {
    let methods = Vec::from_iter(globs.iter().map(Glob::as_method));
    let mut tests = Vec::new();
    for wanted in ["==", "startsWith", "endsWith", "contains"] {
        let parts = Vec::from_iter(
            methods.iter().flatten().filter(|(own, _)| *own == wanted).map(|(_, it)| it.clone()),
        );
        let test = |part| text.clone().method(wanted, [part]);
        tests.push(match wanted {
            "==" => text.clone().among(cel::list(parts)),
            _ if parts.len() >= MANY && text.text().is_none() => {
                cel::list(parts).each("exists", test)
            }
            _ => any(parts.into_iter().map(test)),
        });
    }
    let others = globs.iter().zip(&methods).filter(|(_, method)| method.is_none());
    any(tests.into_iter().chain(others.map(|(glob, _)| glob.matches(text.clone()))))
}

pub fn any_pattern_matches(patterns: &[impl AsRef<str>], text: &Cel) -> Cel {
    any_matches(&Vec::from_iter(patterns.iter().map(|it| Glob::new(it.as_ref()))), text)
}
