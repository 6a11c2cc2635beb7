//! The names that a part of a rule can read, and the values of its texts and trees.

use std::cell::RefCell;
use std::rc::Rc;

use serde_json::json;

use super::cel::{self, Cel, all, call, concatenation, is_identifier, literal, name};
use super::query::Nested;
use super::types::{TEXT, Type};
use super::value::Value;
use super::{Converted, CornerCase, Note, refuse};
use crate::variables::{Query, Segment, Template, Tree};

/// What all parts of one rule share while it is converted.
#[derive(Default)]
pub struct Shared {
    /// Those to spell out.
    pub corner_cases: &'static [CornerCase],
    /// Kubernetes 1.34 takes no new expression that flattens, reverses or sorts a list.
    pub is_for_api_server: bool,
    /// Whether errors let a request pass, so that none may turn into a failure.
    pub ignores_errors: bool,
    /// The namespace of a namespaced policy.
    pub namespace: Option<String>,
    /// The names of the variables that the rule has in CEL already.
    pub reserved: Vec<String>,
    pub variables: RefCell<Vec<(String, Cel)>>,
    pub notes: RefCell<Vec<Note>>,
}

impl Shared {
    /// `expression` as a variable of the policy, with a name like `wanted`.
    pub fn variable(&self, wanted: &str, expression: Cel) -> Cel {
        let mut variables = self.variables.borrow_mut();
        let known =
            variables.iter().find(|(_, it)| *it == expression).map(|(name, _)| name.clone());
        let chosen = known.unwrap_or_else(|| {
            let plain = wanted.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
            let plain = if is_identifier(&plain) { plain } else { format!("_{plain}") };
            let mut names =
                [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}{number}")));
            let free = names
                .find(|it| {
                    !self.reserved.contains(it) && variables.iter().all(|(name, _)| name != it)
                })
                .unwrap_or_default();
            variables.push((free.clone(), expression));
            free
        });
        name("variables").field(&chosen)
    }

    pub fn spells(&self, corner_case: CornerCase) -> bool {
        self.corner_cases.contains(&corner_case)
    }

    /// `passes`, which is false where the original has an error that denies.
    pub fn failing_on_errors(&self, passes: Value) -> Cel {
        if self.spells(CornerCase::Errors) && !self.ignores_errors {
            passes.defined & passes.get
        } else {
            passes.get
        }
    }

    pub fn note(&self, note: Note) {
        self.notes.borrow_mut().push(note);
    }
}

/// The names that are in scope. One that has no equivalent refuses the rule only if it is read.
#[derive(Clone)]
pub struct Scope<'s> {
    pub shared: &'s Shared,
    names: Vec<(String, Converted<Value>)>,
}

/// The name of `request` where a quoted path reads a controller, and not its template.
pub const OF_CONTROLLER: &str = "request__controller";
/// The name of `request` for the list of a `foreach`, which finds no object in a deletion.
pub const OF_LIST: &str = "request__list";

/// The name of a map whose members are variables too.
pub const ANY_NAME: &str = "*";

impl<'s> Scope<'s> {
    pub fn new(shared: &'s Shared) -> Self {
        Self { shared, names: Vec::new() }
    }

    pub fn with(&self, name: &str, value: Converted<Value>) -> Self {
        let mut scope = self.clone();
        scope.names.push((name.to_owned(), value));
        scope
    }

    pub fn get(&self, name: &str) -> Converted<Value> {
        let found = self.names.iter().rfind(|(own, _)| own == name);
        if let (None, Some((_, Ok(rest)))) =
            (found, self.names.iter().rfind(|(own, _)| own == ANY_NAME))
        {
            return Ok(rest.field(name));
        }
        found.map_or_else(
            || {
                refuse(
                    format!("the variable {name} is not defined"),
                    "Define it in the rule's context.",
                )
            },
            |(_, it)| it.clone(),
        )
    }

    /// The value of a sole variable, with its type; otherwise the text.
    pub fn template(&self, template: &Template) -> Converted<Value> {
        let mut values =
            template.segments().map(|it| self.segment(it)).collect::<Converted<Vec<_>>>()?;
        match values.len() {
            1 => Ok(values.swap_remove(0)),
            _ => joined(&values),
        }
    }

    /// The text, whatever the types of its variables.
    pub fn text(&self, template: &Template) -> Converted<Value> {
        joined(&[self.template(template)?])
    }

    fn segment(&self, segment: Segment<'_>) -> Converted<Value> {
        match segment {
            Segment::Text(text) => Ok(Value::constant(&text.into())),
            Segment::Query(query) => self.query(query, &Nested::default(), None),
            Segment::Nested(inner) => self.built_query(inner, None),
        }
    }

    /// Evaluates the JMESPath expression that `text` spells, on `data` or else on the names.
    pub fn built_query(&self, text: &Template, data: Option<&Value>) -> Converted<Value> {
        let mut nested = Nested::default();
        let mut source = String::new();
        for segment in text.segments() {
            match segment {
                Segment::Text(text) => source += text,
                variable => source += &nested.add(self.segment(variable)?),
            }
        }
        let query =
            Query::new(&nested.without_backticks(source.trim_start().trim_start_matches("- ")));
        Ok(self.query(&query, &nested, data)?.defined_if(nested.defined()))
    }

    pub fn tree(&self, tree: &Tree) -> Converted<Value> {
        match tree {
            Tree::Constant(json) => Ok(Value::constant(&json!(json.get()))),
            Tree::Text(template) => self.template(template),
            Tree::Quoted(template) => self.text(template),
            Tree::Bare(template) => self.bare(template),
            Tree::List(items) => {
                Ok(list_of(&items.iter().map(|it| self.tree(it)).collect::<Converted<Vec<_>>>()?))
            }
            Tree::Map(members) => {
                let member =
                    |(key, value): &(Template, Tree)| Ok((self.text(key)?, self.tree(value)?));
                Ok(map_of(members.iter().map(member).collect::<Converted<_>>()?))
            }
            Tree::Unresolved(cause) => refuse(cause, "Mend the reference."),
        }
    }

    /// A scalar of YAML without quotes, which is a number if it is made of digits and indexes.
    fn bare(&self, template: &Template) -> Converted<Value> {
        let value = self.template(template)?;
        let is_digits = |part: &Cel| match part {
            Cel::Call(None, "string", inner) => matches!(inner[..], [Cel::Name(_)]),
            other => other.text().is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_digit())),
        };
        let is_number = matches!(&value.get, Cel::Chain("+", parts) if parts.iter().all(is_digits));
        Ok(if is_number {
            Value { get: call("int", [value.get.clone()]), of_type: Type::Int, ..value }
        } else {
            value
        })
    }
}

/// The texts of `values`, one after the other.
pub fn joined(values: &[Value]) -> Converted<Value> {
    let as_text = |value: &Value| value.cases(&|it| Ok(Value::text(it.as_text())));
    let texts = values.iter().map(as_text).collect::<Converted<Vec<_>>>()?;
    let of_type = match values {
        [only] if matches!(only.of_type, Type::Text(_)) => only.of_type.clone(),
        _ => TEXT,
    };
    let defined = all(texts.iter().map(|it| it.defined.clone()));
    Ok(Value::new(
        concatenation([literal("")].into_iter().chain(texts.into_iter().map(|it| it.get))),
        of_type,
    )
    .defined_if(defined))
}

pub fn list_of(items: &[Value]) -> Value {
    let of_type = Type::list_of(Type::common(items.iter().map(|it| it.of_type.clone())));
    Value::new(cel::list(items.iter().map(Value::whole)), of_type)
        .defined_if(all(items.iter().map(|it| it.defined.clone())))
}

/// Each member is a key and a value.
pub fn map_of(members: Vec<(Value, Value)>) -> Value {
    let defined =
        all(members.iter().flat_map(|(key, it)| [key.defined.clone(), it.defined.clone()]));
    let get = cel::map(members.iter().map(|(key, it)| (key.get.clone(), it.whole())));
    let known: Option<Rc<[_]>> =
        members.into_iter().map(|(key, it)| Some((key.get.text()?.to_owned(), it))).collect();
    Value::new(get, known.map_or(Type::map_of(Type::Unknown), |it| Type::Record(it, None)))
        .defined_if(defined)
}

/// The parts of a text between each `separator` that stands outside its variables.
pub fn split(text: Cel, separator: char) -> Vec<Cel> {
    let mut parts = vec![vec![literal("")]];
    for piece in text.operands("+") {
        let runs = piece
            .text()
            .map_or(vec![piece.clone()], |it| it.split(separator).map(literal).collect());
        for (position, run) in runs.into_iter().enumerate() {
            parts.extend((position > 0).then(|| vec![literal("")]));
            parts.last_mut().into_iter().for_each(|last| last.push(run.clone()));
        }
    }
    parts.into_iter().map(concatenation).collect()
}
