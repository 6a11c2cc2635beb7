//! The `template` of a GeneratingPolicy: YAML documents, whose values may hold `(( expressions ))`.

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::manifest::parse_yaml_12;
use usher_core::spec::Field;
use usher_expr::cel::ObjectTypes;
use usher_expr::cel_policy::{Expression, Frame, Reader};

use crate::fault::Result;

/// A template, compiled.
pub struct Template {
    documents: Vec<Node>,
    /// Those of its documents.
    pub types: ObjectTypes,
}

enum Node {
    Constant(OwnedJson),
    /// One expression alone gives a value of any type. With anything beside it, the value is text.
    Text(Vec<Segment<Expression>>),
    List(Vec<Node>),
    Map(Vec<(Box<str>, Node)>),
}

#[derive(Debug, PartialEq)]
enum Segment<E> {
    Literal(String),
    Placeholder(E),
}

/// `\((` stands for `((`.
fn segments(mut text: &str) -> Result<Vec<Segment<&str>>, &'static str> {
    let mut all = Vec::new();
    let mut literal = String::new();
    while let Some((before, after)) = text.split_once("((") {
        if let Some(before) = before.strip_suffix('\\') {
            literal.extend([before, "(("]);
            text = after;
            continue;
        }
        literal.push_str(before);
        all.extend((!literal.is_empty()).then(|| Segment::Literal(std::mem::take(&mut literal))));
        let (expression, rest) = after.split_at(expression_length(after)?);
        if expression.trim().is_empty() {
            return Err("empty placeholder");
        }
        all.push(Segment::Placeholder(expression.trim()));
        text = rest.strip_prefix("))").ok_or("unbalanced parenthesis in placeholder")?;
    }
    literal.push_str(text);
    all.extend((!literal.is_empty()).then_some(Segment::Literal(literal)));
    Ok(all)
}

/// Up to the first `)` that closes nothing and is in no string.
fn expression_length(text: &str) -> Result<usize, &'static str> {
    let mut depth = 0;
    let mut quote = None;
    let mut bytes = text.bytes().enumerate();
    while let Some((position, byte)) = bytes.next() {
        match (quote, byte) {
            (Some(_), b'\\') => drop(bytes.next()),
            (Some(open), _) => quote = Some(open).filter(|_| byte != open),
            (None, b'"' | b'\'') => quote = Some(byte),
            (None, b'(') => depth += 1,
            (None, b')') if depth == 0 => return Ok(position),
            (None, b')') => depth -= 1,
            (None, _) => {}
        }
    }
    Err("unterminated placeholder: missing closing '))'")
}

fn has_placeholder(json: Json<'_>) -> bool {
    json.text().contains("((")
        || json.items().iter().copied().any(has_placeholder)
        || json.members().iter().any(|(key, value)| key.contains("((") || has_placeholder(*value))
}

impl Template {
    pub fn compile(field: &Field<'_>, reader: &Reader) -> Self {
        let modes = [("none", false), ("cel", true)];
        let interpolates =
            field.only(&["interpolate", "value"]).get("interpolate").one_of(&modes) == Some(true);
        let arena = Arena::new();
        let field = field.get("value");
        let documents =
            parse_yaml_12(&arena, field.required_string()).unwrap_or_else(|(line, cause)| {
                field.fail(format!("failed to parse YAML: line {line}: {cause}"));
                vec![(line, Json::Object(&[]))]
            });
        if documents.is_empty() && !field.json.text().is_empty() {
            field.fail("template must contain at least one YAML document");
        }
        let is_computed = |text: &str| interpolates && text.contains("((");
        let compile = |&(line, json): &(usize, _)| {
            if !matches!(json, Json::Object(_)) && !is_computed(Json::text(json)) {
                field
                    .fail(format!("line {line}: document must be a mapping describing a resource"));
            }
            if interpolates {
                Node::compile(&field.holding(json), reader)
            } else {
                Node::Constant(OwnedJson::new(json))
            }
        };
        let types = documents.iter().map(|(_, json)| {
            let literal = |key| json.at(key).as_str().filter(|text| !is_computed(text));
            ObjectTypes::of_kind(literal("apiVersion"), literal("kind"))
        });
        Self { documents: documents.iter().map(compile).collect(), types: types.collect() }
    }

    pub fn expressions(&self) -> Vec<&Expression> {
        self.documents.iter().flat_map(Node::expressions).collect()
    }

    pub fn render<'a>(&'a self, frame: &Frame<'_, 'a>) -> Result<Vec<Json<'a>>> {
        self.documents.iter().map(|document| document.render(frame)).collect()
    }
}

impl Node {
    /// `field` holds a part of a document, and names the template's `value`.
    fn compile(field: &Field<'_>, reader: &Reader) -> Self {
        let below = |json| Self::compile(&field.holding(json), reader);
        match field.json {
            json if !has_placeholder(json) => Self::Constant(OwnedJson::new(json)),
            Json::Array(items) => Self::List(items.iter().copied().map(below).collect()),
            Json::Object(members) => {
                for (key, _) in
                    members.iter().filter(|(key, _)| key.replace("\\((", "").contains("(("))
                {
                    field.fail(format!("placeholders are not supported in mapping keys: {key}"));
                }
                Self::Map(
                    members.iter().map(|(key, value)| ((*key).into(), below(*value))).collect(),
                )
            }
            json => {
                let found = segments(json.text())
                    .inspect_err(|cause| field.fail(format!("{cause}: {json}")));
                let compile = |segment| match segment {
                    Segment::Literal(text) => Segment::Literal(text),
                    Segment::Placeholder(source) => Segment::Placeholder(
                        reader.expression(&field.holding(Json::String(source)), &[]),
                    ),
                };
                Self::Text(found.into_iter().flatten().map(compile).collect())
            }
        }
    }

    fn expressions(&self) -> Vec<&Expression> {
        match self {
            Self::Constant(_) => Vec::new(),
            Self::Text(segments) => {
                let expressions = segments.iter().filter_map(|segment| match segment {
                    Segment::Placeholder(expression) => Some(expression),
                    Segment::Literal(_) => None,
                });
                expressions.collect()
            }
            Self::List(items) => items.iter().flat_map(Self::expressions).collect(),
            Self::Map(members) => members.iter().flat_map(|(_, it)| it.expressions()).collect(),
        }
    }

    fn render<'a>(&'a self, frame: &Frame<'_, 'a>) -> Result<Json<'a>> {
        let cx = frame.cx;
        let value = |expression| -> Result<Json<'a>> {
            Ok(frame.json(expression)?.map_err(str::to_owned)?)
        };
        Ok(match self {
            Self::Constant(json) => json.get(),
            Self::List(items) => Json::array(
                cx.arena,
                &items.iter().map(|it| it.render(frame)).collect::<Result<Vec<_>>>()?,
            ),
            Self::Map(members) => {
                let members = members.iter().map(|(key, it)| Ok((&**key, it.render(frame)?)));
                Json::object(cx.arena, &members.collect::<Result<Vec<_>>>()?)
            }
            Self::Text(segments) => {
                if let [Segment::Placeholder(only)] = segments.as_slice() {
                    return value(only);
                }
                let parts = segments.iter().map(|segment| match segment {
                    Segment::Literal(text) => Ok(Json::String(text)),
                    Segment::Placeholder(expression) => value(expression),
                });
                let parts = parts.collect::<Result<Vec<_>>>()?;
                let mut text = String::new();
                for part in &parts {
                    cx.budget.charge(part.text().len())?;
                    match part {
                        Json::String(part) => text.push_str(part),
                        Json::Bool(_) | Json::Int(_) | Json::Float(_) => {
                            text.push_str(&part.to_string())
                        }
                        other => {
                            let found = other.type_name();
                            let cause =
                                "a placeholder embedded in a string must evaluate to a scalar";
                            return Err(format!("{cause}, found {found}").into());
                        }
                    }
                }
                let text = Json::String(cx.arena.alloc_str(&text));
                cx.redactor.derive(&parts, text);
                text
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placeholder_ends_at_the_parentheses_that_close_it() {
        let literal = |text: &str| Segment::Literal(text.to_owned());
        assert_eq!(
            segments(r#"é\((a)) (( f('))', "\"") ))((b))"#).unwrap(),
            [
                literal("é((a)) "),
                Segment::Placeholder(r#"f('))', "\"")"#),
                Segment::Placeholder("b")
            ]
        );
        for text in ["(( ))", "(( a", "(( a ) ))", "(( 'a ))"] {
            assert!(segments(text).is_err(), "{text}");
        }
    }
}
