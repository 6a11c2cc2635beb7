//! Text with variables in it, and the JMESPath expressions that those hold.

use std::fmt;

use usher_core::json::Json;
use usher_core::redact::Concatenation;
use usher_core::spec::{Field, Severity};
use usher_core::text::REDACTED;
use usher_core::trace::{Kind, Step};
use usher_expr::golang::Marshal;
use usher_expr::jmespath::{self, Expression};
use usher_expr::reads::Reads;

use super::Scope;
use super::request_use::{CONTROLLER_REQUEST, RequestUse};
use super::scan::{Piece, scan};
use crate::fault::{Explain, Fault, Result};

/// How often text from a ConfigMap may bring in further variables.
const MAX_EXPANSIONS: usize = 8;
/// For an expression that is put together during a request.
const MAX_BUILT_BYTES: usize = 64 << 10;

/// One JMESPath expression.
pub struct Query {
    pub source: Box<str>,
    /// Upstream finds a syntax error only when the expression is used.
    expression: Result<Expression, String>,
    request_use: RequestUse,
    /// The names that `||` or `&&` may spare it from reading.
    optional_names: Vec<Box<str>>,
    /// Whether Secret data was put into its text. It may then give or quote any part of that.
    is_secret: bool,
}

impl Query {
    pub fn new(source: &str) -> Self {
        let source = source.trim();
        let (request_use, text) = RequestUse::of(source);
        let expression = match source {
            "" => Err("invalid query (nil)".to_owned()),
            _ => Expression::compile(&text)
                .map_err(|error| format!("incorrect query {source}: {error}")),
        };
        let may_stop_early = source.contains("||") || source.contains("&&");
        let names = expression.iter().filter(|_| may_stop_early).flat_map(Expression::root_names);
        let optional_names = names.filter(|name| *name != "request").map(Box::from).collect();
        Self { source: source.into(), expression, request_use, optional_names, is_secret: false }
    }

    pub fn compile(source: &str, field: &Field<'_>) -> Self {
        let query = Self::new(source);
        query.report(field);
        query
    }

    /// Parses text that was put together during a request.
    pub fn build(source: &str, scope: &Scope<'_, '_>) -> Result<Self> {
        if source.len() > MAX_BUILT_BYTES {
            return Err("the expression is past the limit of 64 KiB".to_owned().into());
        }
        scope.cx().budget.charge(200 + 20 * source.len())?;
        let query = Self::new(source);
        if !scope.cx().redactor.is_secret(Json::String(source)) {
            return Ok(query);
        }
        let expression = query.expression.map_err(|_| format!("incorrect query {REDACTED}"));
        Ok(Self { source: REDACTED.into(), expression, is_secret: true, ..query })
    }

    fn report(&self, field: &Field<'_>) {
        match &self.expression {
            Ok(expression) => expression
                .problems()
                .into_iter()
                .for_each(|problem| field.report(Severity::Warning, problem)),
            Err(message) => field.refuse(message),
        }
    }

    /// Absent if it has a syntax error.
    pub fn expression(&self) -> Option<&Expression> {
        self.expression.as_ref().ok()
    }

    /// Whether each path in it reads a Pod controller, and none its template.
    pub fn reads_only_controller(&self) -> bool {
        self.request_use.controller
    }

    /// Whether a quoted path in it reads a Pod controller, where others read its template.
    pub fn reads_controller(&self) -> bool {
        self.request_use.controller || self.request_use.has_both
    }

    pub fn reads(&self) -> Reads {
        let mut reads = self.expression().map(Expression::reads).unwrap_or_default();
        let roots = reads.paths.iter_mut().filter_map(|path| path.first_mut());
        roots.filter(|root| *root == CONTROLLER_REQUEST).for_each(|root| *root = "request".into());
        reads
    }

    pub fn root_names(&self) -> Vec<&str> {
        let names = self.expression.as_ref().map(Expression::root_names).unwrap_or_default();
        let written = |name| if name == CONTROLLER_REQUEST { "request" } else { name };
        names.into_iter().map(written).collect()
    }

    /// Evaluates it on the variables of `scope`.
    pub fn evaluate<'a>(&self, scope: &Scope<'_, 'a>) -> Result<Json<'a>> {
        // Upstream loads each context entry that an expression names, so an error in one counts.
        self.optional_names.iter().try_for_each(|name| scope.load_entry(name))?;
        let mut result =
            scope.query(self.expression.as_ref().map_err(String::clone)?, self.request_use);
        if scope.cx().redactor.is_active() {
            result = self.track(scope, result);
        }
        match result {
            Err(jmespath::Error::Load(cause)) => Err(Fault::Error(cause)),
            result => result.during(format_args!("JMESPath query failed")),
        }
    }

    /// Evaluates it on `data` alone.
    pub fn search<'a>(&self, scope: &Scope<'_, 'a>, data: Json<'a>) -> Result<Json<'a>> {
        let expression = self.expression.as_ref().map_err(String::clone)?;
        Ok(self.track(scope, expression.search(&scope.env(), data))?)
    }

    fn track<'a>(
        &self,
        scope: &Scope<'_, 'a>,
        result: Result<Json<'a>, jmespath::Error>,
    ) -> Result<Json<'a>, jmespath::Error> {
        let redactor = scope.cx().redactor;
        if !self.is_secret {
            redactor.add_public(&self.source);
            return result;
        }
        result.inspect(|value| redactor.add_value(*value)).map_err(|error| match error {
            jmespath::Error::NotFound(_) => jmespath::Error::NotFound(REDACTED.to_owned()),
            jmespath::Error::Failed(kind, _) => {
                jmespath::Error::Failed(kind, format!("failed on {REDACTED}"))
            }
            other => other,
        })
    }
}

/// A text whose `{{ }}` variables are parsed.
#[derive(Default)]
pub struct Template {
    parts: Vec<Part>,
    /// Where it stands in its pattern or patch, for messages.
    pub(super) at: Box<str>,
}

enum Part {
    Text(String),
    Variable {
        expression: Source,
        /// `{{- }}`: never look for variables in the value.
        shallow: bool,
    },
}

/// A part of a [`Template`], as it is known before a request.
pub enum Fragment<'t> {
    Text(&'t str),
    /// With its expression, unless that holds variables itself.
    Variable(Option<&'t str>),
}

/// A part of a [`Template`], parsed as far as that is possible before a request.
pub enum Segment<'t> {
    Text(&'t str),
    Query(&'t Query),
    Nested(&'t Template),
}

enum Source {
    Fixed(Query),
    /// The text of the expression holds variables itself.
    Nested(Template),
}

impl Template {
    /// `own_path` is what `{{ @ }}` stands for here, if it stands for anything.
    pub fn compile(text: &str, field: &Field<'_>, own_path: &dyn Fn() -> Option<String>) -> Self {
        let template = Self::parse(text, own_path).unwrap_or_else(|message| {
            field.fail(message);
            Self::default()
        });
        template.queries().into_iter().for_each(|query| query.report(field));
        template
    }

    pub(super) fn compile_pieces(pieces: &[Piece<'_>], field: &Field<'_>) -> Self {
        let template = Self::from_pieces(pieces, &|| None);
        template.queries().into_iter().for_each(|query| query.report(field));
        template
    }

    /// Compiles the string that stands at `field`. An absent one is empty.
    pub fn read(field: &Field<'_>) -> Self {
        Self::compile(field.string().unwrap_or_default(), field, &|| None)
    }

    pub fn parse(text: &str, own_path: &dyn Fn() -> Option<String>) -> Result<Self, String> {
        Ok(Self::from_pieces(&scan(text).map_err(|error| error.to_string())?, own_path))
    }

    fn from_pieces(pieces: &[Piece<'_>], own_path: &dyn Fn() -> Option<String>) -> Self {
        let mut parts = Vec::new();
        for piece in pieces {
            let part = match (piece, parts.last_mut()) {
                (Piece::Text(text), Some(Part::Text(last))) => {
                    last.push_str(text);
                    continue;
                }
                (Piece::Text(text), _) => Part::Text((*text).into()),
                (Piece::Variable { source, inner }, _) => {
                    let inner = Self::from_pieces(inner, own_path);
                    let expression = match inner.literal().map(without_shallow_mark) {
                        Some("@") => Source::Fixed(Query::new(
                            &own_path().unwrap_or_else(|| "request.object".to_owned()),
                        )),
                        Some(source) => Source::Fixed(Query::new(source)),
                        None => Source::Nested(inner),
                    };
                    Part::Variable { expression, shallow: source.trim_start().starts_with('-') }
                }
            };
            parts.push(part);
        }
        Self { parts, at: Box::default() }
    }

    /// The text, if it holds no variable.
    pub fn literal(&self) -> Option<&str> {
        match self.parts.as_slice() {
            [] => Some(""),
            [Part::Text(text)] => Some(text),
            _ => None,
        }
    }

    pub fn fragments(&self) -> impl Iterator<Item = Fragment<'_>> {
        self.parts.iter().map(|part| match part {
            Part::Text(text) => Fragment::Text(text),
            Part::Variable { expression: Source::Fixed(query), .. } => {
                Fragment::Variable(Some(&query.source))
            }
            Part::Variable { expression: Source::Nested(_), .. } => Fragment::Variable(None),
        })
    }

    /// Its parts, with the text of each expression that holds variables itself.
    pub fn segments(&self) -> impl Iterator<Item = Segment<'_>> {
        self.parts.iter().map(|part| match part {
            Part::Text(text) => Segment::Text(text),
            Part::Variable { expression: Source::Fixed(query), .. } => Segment::Query(query),
            Part::Variable { expression: Source::Nested(inner), .. } => Segment::Nested(inner),
        })
    }

    /// The expression, if the text is one variable and nothing else.
    pub fn sole_query(&self) -> Option<&Query> {
        match self.parts.as_slice() {
            [Part::Variable { expression: Source::Fixed(query), .. }] => Some(query),
            _ => None,
        }
    }

    /// Whether the text is one variable, whose value only an author of policies can have written.
    pub(super) fn is_authored(&self, scope: &Scope<'_, '_>) -> bool {
        matches!(&self.parts[..], [Part::Variable { expression, .. }] if expression.is_authored(scope))
    }

    /// The expressions that are known before a request.
    pub fn queries(&self) -> Vec<&Query> {
        let mut queries = Vec::new();
        for part in &self.parts {
            match part {
                Part::Text(_) => {}
                Part::Variable { expression: Source::Fixed(query), .. } => queries.push(query),
                Part::Variable { expression: Source::Nested(inner), .. } => {
                    queries.extend(inner.queries())
                }
            }
        }
        queries
    }

    /// What its variables can read.
    pub fn reads(&self) -> Reads {
        let of_part = |part: &Part| match part {
            Part::Text(_) => Reads::default(),
            Part::Variable { expression: Source::Fixed(query), .. } => query.reads(),
            Part::Variable { expression: Source::Nested(inner), .. } => {
                Reads::from_iter([inner.reads(), inner.reads_as_expression()])
            }
        };
        self.parts.iter().map(of_part).collect()
    }

    /// What the expression can read that this text gives, where its variables are keys or numbers.
    pub fn reads_as_expression(&self) -> Reads {
        const UNKNOWN_KEY: &str = "unknown__key";
        let parse_with = |stand_in| {
            let parts = self.fragments().map(|fragment| match fragment {
                Fragment::Text(text) => text,
                Fragment::Variable(_) => stand_in,
            });
            let query = Query::new(without_shallow_mark(&parts.collect::<String>()));
            query.expression().is_some().then(|| query.reads())
        };
        let everything = || Reads { paths: vec![Vec::new()], uses_clock_or_random: true };
        let mut reads =
            parse_with(UNKNOWN_KEY).or_else(|| parse_with("0")).unwrap_or_else(everything);
        for path in &mut reads.paths {
            path.truncate(path.iter().take_while(|key| !key.contains(UNKNOWN_KEY)).count());
        }
        reads
    }

    /// The value of a sole variable, with its type; otherwise the text.
    pub fn value<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Json<'a>> {
        match self.parts.as_slice() {
            [Part::Variable { expression, .. }] => expression.evaluate(scope, &self.at, 0),
            _ => self.text(scope).map(Json::String),
        }
    }

    /// The text, with each value that is no string written as JSON.
    pub fn text<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<&'a str> {
        match self.literal() {
            Some(text) => Ok(text),
            None => self.render(scope, 0),
        }
    }

    /// The text for people to read, with a mark for each variable that holds Secret data.
    pub fn message<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<&'a str> {
        let text = self.text(scope)?;
        let cx = scope.cx();
        if !cx.redactor.is_active() {
            return Ok(text);
        }
        for part in &self.parts {
            if let Part::Text(literal) = part {
                cx.redactor.add_public(literal);
            }
        }
        Ok(cx.redactor.message(cx.arena, text))
    }

    fn render<'a>(&self, scope: &Scope<'_, 'a>, expansions: usize) -> Result<&'a str> {
        let cx = scope.cx();
        let mut rendered = String::with_capacity(64);
        let mut concatenation = None;
        for part in &self.parts {
            let value = match part {
                Part::Text(text) => Json::String(text),
                Part::Variable { expression, shallow } => {
                    match expression.evaluate(scope, &self.at, expansions)? {
                        Json::String(text)
                            if !shallow && text.contains("{{") && expression.is_authored(scope) =>
                        {
                            Json::String(Self::expand(text, scope, expansions)?)
                        }
                        value => value,
                    }
                }
            };
            let written;
            let piece = match value {
                Json::String(text) => text,
                other => {
                    cx.budget.charge_for(other)?;
                    written = Marshal(other).to_string();
                    &written
                }
            };
            cx.budget.charge(1 + piece.len())?;
            // Any variable may be the first to look up a Secret.
            if cx.redactor.is_active() {
                let concatenation =
                    concatenation.get_or_insert_with(|| Concatenation::new(cx.redactor, &rendered));
                match value {
                    Json::String(_) => concatenation.push(piece),
                    other => concatenation.push_json(cx.arena, other, piece),
                }
            }
            rendered.push_str(piece);
        }
        let rendered = cx.arena.alloc_str(&rendered);
        if let Some(concatenation) = concatenation {
            concatenation.finish(rendered);
        }
        Ok(rendered)
    }

    /// Fills in the variables of text that a variable has given.
    fn expand<'a>(text: &str, scope: &Scope<'_, 'a>, expansions: usize) -> Result<&'a str> {
        if expansions == MAX_EXPANSIONS {
            let limit = format!("variables refer to each other more than {MAX_EXPANSIONS} times");
            return Err(limit.into());
        }
        scope.cx().budget.charge(100 * text.len())?;
        Self::parse(text, &|| None)?.render(scope, expansions + 1)
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.parts.iter().try_for_each(|part| match part {
            Part::Text(text) => f.write_str(text),
            Part::Variable { expression: Source::Fixed(query), .. } => {
                write!(f, "{{{{ {} }}}}", query.source)
            }
            Part::Variable { expression: Source::Nested(inner), .. } => {
                write!(f, "{{{{{inner}}}}}")
            }
        })
    }
}

fn without_shallow_mark(source: &str) -> &str {
    source.trim().strip_prefix('-').unwrap_or(source).trim()
}

impl Source {
    fn evaluate<'a>(&self, scope: &Scope<'_, 'a>, at: &str, expansions: usize) -> Result<Json<'a>> {
        let built;
        let query = match self {
            Self::Fixed(query) => query,
            Self::Nested(inner) => {
                built =
                    Query::build(without_shallow_mark(inner.render(scope, expansions)?), scope)?;
                &built
            }
        };
        let trace = scope.cx().trace;
        let mark = trace.mark();
        let value = query.evaluate(&scope.for_variables());
        trace.record_parent(mark, || {
            let step = Step::new(Kind::Expression, format_args!("{{{{ {} }}}}", query.source));
            step.valued(value.as_ref().copied())
        });
        value.during(format_args!("failed to resolve {} at path {at}", query.source))
    }

    /// Whether the value can only be text that an author of policies wrote.
    fn is_authored(&self, scope: &Scope<'_, '_>) -> bool {
        matches!(self, Self::Fixed(query) if query.root_names().iter().all(|name| scope.is_authored(name)) && !query.root_names().is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing charges for compiling, and copying the text so far at each escape would take minutes.
    #[test]
    fn very_many_escapes_are_read_in_one_pass() {
        let template = Template::parse(&r"\{{ a }}".repeat(1_000_000), &|| None).unwrap();
        assert!(template.literal() == Some(&"{{ a }}".repeat(1_000_000)));
    }
}
