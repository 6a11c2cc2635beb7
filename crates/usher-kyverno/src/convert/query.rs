//! JMESPath expressions.

use serde_json::json;
use usher_expr::jmespath::tree::{Comparison, Items, Node, Projection, Step};

use super::cel::{Cel, EMPTY_LIST, EMPTY_MAP, NULL, TRUE, all, choose, concatenation, literal};
use super::scope::{OF_CONTROLLER, Scope, joined, list_of, map_of};
use super::types::Type;
use super::value::{Missing, Total, Value};
use super::{BY_HAND, Converted, functions, image_parts, refuse};
use crate::variables::Query;

const MARK: &str = "__nested";

/// The values of the variables within the text of an expression. The text has a word in the place of each.
#[derive(Default)]
pub struct Nested(Vec<Value>);

impl Nested {
    /// The word for `value`.
    pub fn add(&mut self, value: Value) -> String {
        self.0.push(value);
        format!("{MARK}{}_", self.0.len() - 1)
    }

    /// A literal that is one variable has the value of that variable.
    pub fn without_backticks(&self, source: &str) -> String {
        let words = (0..self.0.len()).map(|position| format!("{MARK}{position}_"));
        words.fold(source.to_owned(), |source, word| source.replace(&format!("`{word}`"), &word))
    }

    pub fn defined(&self) -> Cel {
        all(self.0.iter().map(|it| it.defined.clone()))
    }

    fn sole(&self, text: &str) -> Option<&Value> {
        self.0.get(text.strip_prefix(MARK)?.strip_suffix('_')?.parse::<usize>().ok()?)
    }

    fn text(&self, text: &str) -> Converted<Value> {
        let mut parts = text.split(MARK);
        let mut values = vec![Value::constant(&parts.next().into())];
        for (position, rest) in parts.filter_map(|part| part.split_once('_')) {
            values.extend(position.parse().ok().and_then(|it: usize| self.0.get(it)).cloned());
            values.push(Value::constant(&rest.into()));
        }
        values.retain(|it| it.get.text() != Some(""));
        joined(&values)
    }
}

struct Translator<'t> {
    scope: &'t Scope<'t>,
    nested: &'t Nested,
    /// Whether `request` has the controller, and not its template.
    reads_controller: bool,
}

impl Scope<'_> {
    /// On `data`, or else on the names.
    pub fn query(&self, query: &Query, nested: &Nested, data: Option<&Value>) -> Converted<Value> {
        self.translate(query, nested, data, Missing::Error)
    }

    /// With null for a key that is missing.
    pub fn lenient_query(&self, query: &Query) -> Converted<Value> {
        self.translate(query, &Nested::default(), None, Missing::Null)
    }

    fn translate(
        &self,
        query: &Query,
        nested: &Nested,
        data: Option<&Value>,
        missing: Missing,
    ) -> Converted<Value> {
        let Some(expression) = query.expression() else {
            return refuse(format!("{} is no JMESPath expression", query.source), BY_HAND);
        };
        let translator =
            Translator { scope: self, nested, reads_controller: query.reads_only_controller() };
        translator.node(expression.tree(), data, missing)
    }
}

impl Translator<'_> {
    fn lenient(&self, node: &Node, data: Option<&Value>) -> Converted<Value> {
        self.node(node, data, Missing::Null)
    }

    fn each(&self, nodes: &[Node], data: Option<&Value>) -> Converted<Vec<Value>> {
        nodes.iter().map(|node| self.lenient(node, data)).collect()
    }

    fn node(&self, node: &Node, data: Option<&Value>, missing: Missing) -> Converted<Value> {
        Ok(match node {
            Node::Path(steps) => self.path(steps, data, missing)?,
            Node::Constant(json) => Value::constant(&json!(json)),
            Node::Literal(json, _) if json.get().to_string().contains(MARK) => {
                return refuse("a variable stands within a JSON literal", BY_HAND);
            }
            Node::Literal(json, _) => Value::constant(&json!(json.get())),
            Node::Text(text) => self.nested.text(text)?,
            Node::Chain(pair) => {
                let [left, right] = &**pair;
                let parent = self.node(left, data, missing)?;
                match right {
                    // A function after a dot is not called on null.
                    Node::Call(_) => parent.cases(&|it| {
                        if it.present.is(false) {
                            Ok(Value::null())
                        } else {
                            self.node(right, Some(it), missing)
                        }
                    })?,
                    next => self.node(next, Some(&parent), missing)?,
                }
            }
            Node::Pipe(pair) => {
                let [left, right] = &**pair;
                self.lenient(right, Some(&self.lenient(left, data)?))?
            }
            Node::Or(choices) => self
                .each(choices, data)?
                .into_iter()
                .reduce(|a, b| a.or_else(&b))
                .unwrap_or_else(Value::null),
            Node::And(pair) => {
                let [left, right] = &**pair;
                let first = self.lenient(left, data)?;
                let next = self.node(right, data, missing)?;
                let defined = first.defined.clone() & (!first.is_true() | next.defined.clone());
                if matches!(first.of_type, Type::Bool) && matches!(next.of_type, Type::Bool) {
                    Value::flag(first.is_true() & next.is_true()).defined_if(defined)
                } else {
                    let otherwise = Some(Value::constant(&false.into()).into());
                    Value {
                        present: first.is_true() & next.present.clone(),
                        defined,
                        total: Total::None,
                        otherwise,
                        ..next
                    }
                }
            }
            Node::Not(inner) => {
                let inner = self.lenient(inner, data)?;
                Value::flag(!inner.is_true()).defined_if(inner.defined)
            }
            Node::Compare(comparison, pair) => {
                let [left, right] = &**pair;
                compare(*comparison, &self.lenient(left, data)?, &self.lenient(right, data)?)
            }
            Node::Project(projection) => self.project(projection, data)?,
            Node::Select(selection) => {
                let values = self.each(&selection.values, data)?;
                let value = match &selection.keys {
                    Some(keys) => map_of(
                        keys.iter().map(|key| Value::constant(&json!(key))).zip(values).collect(),
                    ),
                    None => list_of(&values),
                };
                Value { present: data.map_or(TRUE, |it| it.present.clone()), ..value }
            }
            Node::Call(call) => functions::apply(call.name(), &self.each(&call.arguments, data)?)?,
            Node::Reference(_) => {
                return refuse("an expression reference (&) has no equivalent", BY_HAND);
            }
        })
    }

    fn path(&self, steps: &[Step], data: Option<&Value>, missing: Missing) -> Converted<Value> {
        let (mut value, steps) = match (data, steps) {
            (_, [Step::Key(word), rest @ ..]) if let Some(value) = self.nested.sole(word) => {
                (value.clone(), rest)
            }
            // Authors write these for the literals. They are keys that nothing has.
            (_, [Step::Key(word)])
                if ["", "null"].contains(&&**word) && missing == Missing::Null =>
            {
                return Ok(Value::null());
            }
            (Some(data), _) => (data.clone(), steps),
            (None, [Step::Key(name), rest @ ..]) => {
                let is_of_controller = self.reads_controller && &**name == "request";
                (self.scope.get(if is_of_controller { OF_CONTROLLER } else { name })?, rest)
            }
            (None, _) => return refuse("@ stands for all variables here", BY_HAND),
        };
        for step in steps {
            let below = |parent: &Value| match (step, &parent.of_type) {
                (Step::Key(key), Type::Images) => {
                    Ok(image_parts::of_container(parent, self.nested.text(key)?.get))
                }
                (Step::Key(key), Type::Image) => image_parts::part(parent, key),
                (Step::Key(key), _) => Ok(parent.member(&self.nested.text(key)?.get, missing)),
                (Step::Index(index), _) => Ok(parent.item_at(*index)),
            };
            value = if value.otherwise.is_some() { value.cases(&below)? } else { below(&value)? };
        }
        Ok(value)
    }

    /// The list whose items a projection goes over, before any flattening.
    fn source(&self, projection: &Projection, data: Option<&Value>) -> Converted<(Value, bool)> {
        // `parent.[a, b][]` joins two lists.
        let (parent, selection) = match &projection.source {
            Node::Chain(pair) => {
                let [left, right] = &**pair;
                (Some(left), right)
            }
            other => (None, other),
        };
        if let (Node::Select(selection), Items::Flattened) = (selection, &projection.items)
            && selection.keys.is_none()
        {
            let parent = parent.map(|it| self.lenient(it, data)).transpose()?.or(data.cloned());
            let lists = self.each(&selection.values, parent.as_ref())?;
            if lists.iter().all(|it| {
                it.otherwise.is_none() && (it.of_type.is_list() || it.of_type.is_unknown())
            }) {
                let of_type = Type::common(lists.iter().map(|it| it.of_type.clone()));
                let get = concatenation(lists.iter().map(|it| it.or(EMPTY_LIST)));
                let present = parent.map_or(TRUE, |it| it.present);
                return Ok((
                    Value {
                        present,
                        total: Total::OrEmpty(get.clone()),
                        ..Value::new(get, of_type)
                    },
                    true,
                ));
            }
        }
        Ok((self.lenient(&projection.source, data)?, false))
    }

    fn project(&self, projection: &Projection, data: Option<&Value>) -> Converted<Value> {
        let (mut source, is_flat) = self.source(projection, data)?;
        if !matches!(projection.items, Items::All | Items::Slice(_)) && !source.defined.is(true) {
            // An error to the left of these makes the result null.
            source = Value {
                present: source.defined.clone() & source.present,
                defined: TRUE,
                total: Total::None,
                ..source
            };
        }
        let over = |source: &Value| self.project_list(projection, source, is_flat);
        if source.otherwise.is_some() { source.cases(&over) } else { over(&source) }
    }

    fn project_list(
        &self,
        projection: &Projection,
        source: &Value,
        is_flat: bool,
    ) -> Converted<Value> {
        let is_of_map = matches!(projection.items, Items::Values);
        let fits = if is_of_map {
            source.of_type.is_map() || matches!(source.of_type, Type::Images)
        } else {
            source.of_type.is_list()
        };
        if source.present.is(false) || !fits && !source.of_type.is_unknown() {
            return Ok(Value::null());
        }
        let is_images = matches!(source.of_type, Type::Images);
        let mut item_type = if is_images { Type::Image } else { source.of_type.item() };
        let is_computed = matches!(source.get, Cel::Call(_, "map" | "filter", _) | Cel::List(_));
        let flattens = matches!(projection.items, Items::Flattened)
            && !is_flat
            && (item_type.is_list() || item_type.is_unknown() && is_computed);
        if flattens {
            item_type = item_type.item();
        }
        let variable = Cel::item();
        let item = Value::new(variable.clone(), item_type);
        let condition = match &projection.items {
            Items::Matching(condition) => self.lenient(condition, Some(&item))?,
            Items::Slice(_) => return refuse("a slice of a list has no equivalent", BY_HAND),
            _ => Value::flag(TRUE),
        };
        let result = self.lenient(&projection.each, Some(&item))?;
        let items = |list: Cel| match &projection.items {
            Items::Values if is_images => list.each("map", |container| container.field("image")),
            Items::Values => list.clone().each("map", |key| list.at(key, false)),
            _ if flattens => flattened(list),
            _ => list,
        };
        let is_kept = condition.is_true()
            & (result.present.clone()
                | result.otherwise.as_ref().map_or(!TRUE, |it| it.present.clone()));
        let each = if result.otherwise.is_some() { result.whole() } else { result.get.clone() };
        let build = |list: Cel| {
            let kept = items(list).over("filter", &variable, is_kept.clone());
            if each == variable { kept } else { kept.over("map", &variable, each.clone()) }
        };
        let all_items = source.or(if is_of_map && !is_images { EMPTY_MAP } else { EMPTY_LIST });
        let is_defined =
            condition.defined.clone() & (!condition.is_true() | result.defined.clone());
        let defined =
            source.defined.clone() & items(all_items.clone()).over("all", &variable, is_defined);
        let value = Value::new(build(source.get.clone()), Type::list_of(result.of_type))
            .defined_if(defined);
        Ok(Value {
            present: source.present.clone(),
            total: Total::OrEmpty(build(all_items)),
            ..value
        })
    }
}

/// A list that may be absent needs no filter before it is flattened.
fn flattened(lists: Cel) -> Cel {
    if let Cel::Call(Some(kept), "map", arguments) = &lists
        && let Cel::Call(Some(range), "filter", filter) = &**kept
        && let ([item, each], [own, condition]) = (&arguments[..], &filter[..])
        && let Some(optional) = as_optional(condition.clone().replace(own, item))
            .filter(|it| without_marks(it.clone()) == *each)
    {
        let variable = Cel::item();
        let each = optional.method("orValue", [EMPTY_LIST]).replace(item, &variable);
        return Cel::clone(range).over("map", &variable, each).method("flatten", []);
    }
    lists.method("flatten", [])
}

/// The optional whose presence `condition` tests.
fn as_optional(condition: Cel) -> Option<Cel> {
    match condition {
        Cel::Call(Some(optional), "hasValue", _) => Some(*optional),
        Cel::Call(None, "has", mut arguments) => match arguments.pop()? {
            Cel::Field(parent, key, _) => Some(Cel::Field(parent, key, true)),
            _ => None,
        },
        _ => None,
    }
}

fn without_marks(path: Cel) -> Cel {
    match path.with_parts(&mut without_marks) {
        Cel::Field(parent, key, _) => Cel::Field(parent, key, false),
        other => other,
    }
}

fn compare(comparison: Comparison, left: &Value, right: &Value) -> Value {
    let sign = match comparison {
        Comparison::Equal => "==",
        Comparison::NotEqual => "!=",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
    };
    // Any value that differs from the constant can stand for null.
    let operand = |value: &Value, other: &Value| match (
        other.known(),
        value.of_type.empty().unwrap_or("".into()),
    ) {
        (Some(constant), empty)
            if !constant.is_null() && constant != empty && value.otherwise.is_none() =>
        {
            value.or(literal(empty))
        }
        _ => value.whole(),
    };
    let may_be_number = |it: &Value| {
        it.of_type.is_number() || matches!(it.of_type, Type::Unknown | Type::IntOrText)
    };
    let value = match (sign, right.known()) {
        ("==" | "!=", Some(constant)) if constant.is_null() && left.otherwise.is_none() => {
            Value::flag(choose(left.present.clone(), literal(sign == "!="), literal(sign == "==")))
        }
        ("==" | "!=", Some(constant))
            if !left.of_type.is_like(&Type::of_json(&constant)) && !may_be_number(left) =>
        {
            Value::flag(literal(sign == "!="))
        }
        ("==" | "!=", _) => Value::flag(operand(left, right).compare(sign, operand(right, left))),
        _ if may_be_number(left) && may_be_number(right) => {
            let present = left.present.clone() & right.present.clone();
            Value { present, ..Value::flag(left.get.clone().compare(sign, right.get.clone())) }
        }
        _ => Value { get: NULL, ..Value::null() },
    };
    value.defined_if(left.defined.clone() & right.defined.clone())
}
