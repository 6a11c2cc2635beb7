//! A part of a policy whose keys and strings may hold variables and references.

use std::fmt;

use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::spec::Field;
use usher_expr::reads::Reads;

use super::{Fragment, Query, Scope, Template, reference, yaml};
use crate::fault::Result;

/// A value of a policy whose keys and strings are parsed for variables.
pub enum Tree {
    /// Holds no variable at any depth.
    Constant(OwnedJson),
    Text(Template),
    /// In YAML text, a scalar in quotes, which is a string whatever its variables hold.
    Quoted(Template),
    /// In YAML text, a scalar without quotes, which has the type that its text spells.
    Bare(Template),
    List(Vec<Tree>),
    Map(Vec<(Template, Tree)>),
    /// A reference that leads nowhere. Upstream finds that out on each request.
    Unresolved(String),
}

impl Tree {
    pub fn compile(field: &Field<'_>) -> Self {
        Compiler { document: field.json, path: Vec::new() }.tree(field)
    }

    pub fn constant(&self) -> Option<Json<'_>> {
        match self {
            Self::Constant(json) => Some(json.get()),
            _ => None,
        }
    }

    /// The value below `keys`, or null if there is none. Nothing if a variable has a say in it.
    pub fn constant_at(&self, keys: &[&str]) -> Option<Json<'_>> {
        match (self, keys) {
            (Self::Constant(json), _) => Some(json.get().at_path(keys)),
            (Self::Map(members), [key, below @ ..]) => {
                // Of repeated keys the last counts, and one with a variable may be any.
                for (name, value) in members.iter().rev() {
                    if name.literal()? == *key {
                        return value.constant_at(below);
                    }
                }
                Some(Json::Null)
            }
            _ => None,
        }
    }

    /// The same as text, which is empty for any other value.
    pub fn literal_at(&self, keys: &[&str]) -> Option<&str> {
        self.constant_at(keys).map(Json::text)
    }

    /// The text under `key` in each item of a list, with `{}` for each variable.
    pub fn item_texts(&self, key: &str) -> Vec<String> {
        let outline = |item: &Self| {
            let Self::Map(members) = item else {
                return item.literal_at(&[key]).map(str::to_owned);
            };
            match &members.iter().find(|(name, _)| name.literal() == Some(key))?.1 {
                Self::Text(text) | Self::Quoted(text) | Self::Bare(text) => Some(
                    text.fragments()
                        .map(|it| if let Fragment::Text(text) = it { text } else { "{}" })
                        .collect(),
                ),
                other => other.literal_at(&[]).map(str::to_owned),
            }
        };
        match self {
            Self::Constant(list) => {
                list.get().items().iter().map(|it| it.at(key).text().to_owned()).collect()
            }
            Self::List(items) => items.iter().filter_map(outline).collect(),
            _ => Vec::new(),
        }
    }

    /// What its variables can read.
    pub fn reads(&self) -> Reads {
        match self {
            Self::Constant(_) | Self::Unresolved(_) => Reads::default(),
            Self::Text(text) | Self::Quoted(text) | Self::Bare(text) => text.reads(),
            Self::List(items) => items.iter().map(Self::reads).collect(),
            Self::Map(members) => {
                members.iter().flat_map(|(key, it)| [key.reads(), it.reads()]).collect()
            }
        }
    }

    pub fn sole_query(&self) -> Option<&Query> {
        match self {
            Self::Text(template) => template.sole_query(),
            _ => None,
        }
    }

    #[inline]
    pub fn render<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Json<'a>> {
        match self {
            Self::Constant(json) => Ok(json.get()),
            Self::Text(template) => template.value(scope),
            _ => self.render_parts(scope),
        }
    }

    fn render_parts<'a>(&'a self, scope: &Scope<'_, 'a>) -> Result<Json<'a>> {
        let cx = scope.cx();
        match self {
            Self::List(items) => {
                cx.budget.charge(8 * items.len())?;
                let items = items.iter().map(|item| item.render(scope));
                Ok(Json::array(cx.arena, &items.collect::<Result<Vec<_>>>()?))
            }
            Self::Map(members) => {
                cx.budget.charge(8 * members.len())?;
                let mut rendered = Vec::with_capacity(members.len());
                for (key, value) in members {
                    let Json::String(key) = key.value(scope)? else {
                        return Err("expected string after substituting variables in key"
                            .to_owned()
                            .into());
                    };
                    rendered.push((key, value.render(scope)?));
                }
                Ok(Json::object(cx.arena, &rendered))
            }
            Self::Quoted(template) => template.text(scope).map(Json::String),
            Self::Bare(template) => Ok(match template.value(scope)? {
                Json::String(text) => {
                    cx.budget.charge(8 * text.len())?;
                    let typed = if yaml::is_flow(text)
                        && (template.is_authored(scope) || scope.holds_authored(text)?)
                    {
                        yaml::parse_flow(cx, text)?
                    } else {
                        yaml::typed(cx.arena, text)
                    };
                    cx.redactor.derive(&[Json::String(text)], typed);
                    typed
                }
                other => other,
            }),
            Self::Unresolved(message) => Err(message.clone().into()),
            Self::Constant(_) | Self::Text(_) => self.render(scope),
        }
    }
}

/// Much as the policy writes it.
impl fmt::Display for Tree {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant(json) => json.get().fmt(f),
            Self::Text(text) | Self::Quoted(text) | Self::Bare(text) => text.fmt(f),
            Self::List(items) => {
                write!(f, "[{}]", Vec::from_iter(items.iter().map(Self::to_string)).join(", "))
            }
            Self::Map(members) => {
                let members = members.iter().map(|(key, value)| format!("{key}: {value}"));
                write!(f, "{{{}}}", Vec::from_iter(members).join(", "))
            }
            Self::Unresolved(_) => f.write_str("?"),
        }
    }
}

struct Compiler<'d> {
    document: Json<'d>,
    path: Vec<String>,
}

/// Whether any key or string below `json` could hold a variable, a reference or an escaped one.
fn has_syntax(json: Json<'_>) -> bool {
    let in_text = |text: &str| text.contains("{{") || text.contains("$(");
    in_text(json.text())
        || json.items().iter().any(|item| has_syntax(*item))
        || json.members().iter().any(|(key, value)| in_text(key) || has_syntax(*value))
}

impl Compiler<'_> {
    fn tree(&mut self, field: &Field<'_>) -> Tree {
        let arena = Arena::new();
        let constant = |json| Tree::Constant(OwnedJson::new(json));
        match field.json {
            json if !has_syntax(json) => constant(json),
            Json::Array(_) => {
                let items = field.items().into_iter().enumerate();
                let items: Vec<_> =
                    items.map(|(index, item)| self.below(index.to_string(), &item)).collect();
                let constants: Option<Vec<_>> = items.iter().map(Tree::constant).collect();
                let folded = constants
                    .map(|items| Tree::Constant(OwnedJson::new(Json::array(&arena, &items))));
                folded.unwrap_or(Tree::List(items))
            }
            Json::Object(_) => {
                let mut members = Vec::new();
                for (key, value) in field.members() {
                    match self.template(key, &value) {
                        Ok(template) => {
                            members.push((template, self.below(key.to_owned(), &value)))
                        }
                        Err(message) => return Tree::Unresolved(message),
                    }
                }
                let constants: Option<Vec<_>> = members
                    .iter()
                    .map(|(key, value)| key.literal().zip(value.constant()))
                    .collect();
                let folded = constants
                    .map(|members| Tree::Constant(OwnedJson::new(Json::object(&arena, &members))));
                folded.unwrap_or(Tree::Map(members))
            }
            json => match self.template(json.text(), field) {
                Ok(template) => template
                    .literal()
                    .map(|text| Tree::Constant(OwnedJson::new(Json::String(text))))
                    .unwrap_or(Tree::Text(template)),
                Err(message) => Tree::Unresolved(message),
            },
        }
    }

    fn below(&mut self, step: String, field: &Field<'_>) -> Tree {
        self.path.push(step);
        let tree = self.tree(field);
        self.path.pop();
        tree
    }

    fn template(&self, text: &str, field: &Field<'_>) -> Result<Template, String> {
        let resolved = reference::resolve(text, self.document, &self.path)
            .inspect_err(|message| field.refuse(message))?;
        let mut template = Template::compile(&resolved, field, &|| Some(self.own_path()));
        template.at = self.path.iter().flat_map(|step| ["/", step]).collect();
        Ok(template)
    }

    /// The field of the object that stands where this value stands in its pattern. Upstream takes an
    /// anchor for a part of its key.
    fn own_path(&self) -> String {
        let step = |step: &String| match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            // A generated rule finds the Pod template by these two, unquoted.
            Err(_) => match step.as_str() {
                key @ ("spec" | "metadata") => format!(".{key}"),
                key => format!(".{}", Json::String(key)),
            },
        };
        self.path.iter().map(step).fold("request.object".to_owned(), |path, step| path + &step)
    }
}
