//! YAML that a policy holds as text, with variables in it, as in `patchesJson6902`.
//!
//! Upstream fills in the variables and then parses, so a quote or a line break in a request can add
//! operations. Here the text is parsed once, with a mark for each variable, and a value can only
//! ever fill the scalar that its variable stands in.

use super::scan::{Piece, scan};
use super::{Template, Tree, reference};
use crate::model::compile_budget;
use crate::model::json::{self, Arena, Json, OwnedJson};
use crate::model::manifest::parse_yaml;
use crate::model::spec::Field;

/// Private-use characters, which YAML takes for ordinary text.
const OPEN: char = '\u{e000}';
const CLOSE: char = '\u{e001}';

struct Marked<'m> {
    /// Each variable, and whether it starts a scalar that has no quotes.
    variables: Vec<(&'m Piece<'m>, bool)>,
    field: &'m Field<'m>,
}

impl Tree {
    pub fn compile_yaml(field: &Field<'_>) -> Self {
        Self::try_yaml(field).unwrap_or_else(|message| {
            field.refuse(&message);
            Self::Unresolved(message)
        })
    }

    fn try_yaml(field: &Field<'_>) -> Result<Self, String> {
        let text = reference::resolve(field.string().unwrap_or_default(), Json::Null, &[])?;
        let pieces = scan(&text).map_err(|error| error.to_string())?;
        let (mut skeleton, mut variables) = (String::new(), Vec::new());
        for piece in &pieces {
            if let Piece::Text(text) = piece {
                skeleton.push_str(text);
                continue;
            }
            let before = skeleton.trim_end();
            let bare = before.is_empty()
                || before.ends_with([':', '-', '[', ','])
                    && !before.ends_with("|-")
                    && !before.ends_with(">-");
            skeleton.push_str(&format!("{OPEN}{}{CLOSE}", variables.len()));
            variables.push((piece, bare));
        }
        let arena = Arena::new();
        let parsed = json::parse(&arena, &skeleton).or_else(|_| parse_yaml(&arena, &skeleton));
        let parsed =
            parsed.map_err(|(line, cause)| format!("{cause}, in line {} of the text", line + 1))?;
        compile_budget::charge(compile_budget::weight(parsed))
            .map_err(|error| error.to_string())?;
        Ok(Marked { variables, field }.tree(parsed))
    }
}

fn has_marks(json: Json<'_>) -> bool {
    json.text().contains(OPEN)
        || json.items().iter().any(|item| has_marks(*item))
        || json.members().iter().any(|(key, value)| key.contains(OPEN) || has_marks(*value))
}

impl Marked<'_> {
    fn tree(&self, json: Json<'_>) -> Tree {
        match json {
            _ if !has_marks(json) => Tree::Constant(OwnedJson::new(json)),
            Json::Array(items) => Tree::List(items.iter().map(|item| self.tree(*item)).collect()),
            Json::Object(members) => Tree::Map(
                members
                    .iter()
                    .map(|(key, value)| (self.template(key).0, self.tree(*value)))
                    .collect(),
            ),
            _ => match self.template(json.text()) {
                (template, true) => Tree::Bare(template),
                (template, false) => Tree::Quoted(template),
            },
        }
    }

    fn template(&self, text: &str) -> (Template, bool) {
        let (mut pieces, mut bare) = (Vec::new(), false);
        for (position, part) in
            text.split([OPEN, CLOSE]).enumerate().filter(|(_, part)| !part.is_empty())
        {
            let variable = part
                .parse()
                .ok()
                .filter(|_| position % 2 == 1)
                .and_then(|index: usize| self.variables.get(index));
            // A mark may stand many times for one variable.
            if let Some((Piece::Variable { source, .. }, _)) = variable
                && compile_budget::charge(16 * source.len()).is_err()
            {
                break;
            }
            bare |= pieces.is_empty() && variable.is_some_and(|(_, bare)| *bare);
            pieces.push(variable.map_or(Piece::Text(part), |(piece, _)| (*piece).clone()));
        }
        (Template::compile_pieces(&pieces, self.field), bare)
    }
}

/// What YAML makes of `text` without quotes, if that is a number, a boolean, null or JSON.
pub fn typed<'a>(arena: &'a Arena, text: &'a str) -> Json<'a> {
    let is_word = text.len() <= 32
        && !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._~".contains(&byte));
    let may_be_typed =
        is_word && (text.len() <= 5 || !text.starts_with(|c: char| c.is_ascii_alphabetic()));
    let as_yaml = || {
        parse_yaml(arena, text)
            .ok()
            .filter(|value| !matches!(value, Json::Array(_) | Json::Object(_)))
    };
    json::parse(arena, text)
        .ok()
        .or_else(|| may_be_typed.then(as_yaml).flatten())
        .unwrap_or(Json::String(text))
}
