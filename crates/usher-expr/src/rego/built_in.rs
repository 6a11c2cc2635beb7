//! The signatures of the built-in functions.

use std::sync::LazyLock;

use foldhash::HashMap;

use super::Language;
use super::types::Type;

/// Refused under `import rego.v1`.
pub const DEPRECATED: [&str; 11] = [
    "all",
    "any",
    "cast_array",
    "cast_boolean",
    "cast_null",
    "cast_object",
    "cast_set",
    "cast_string",
    "net.cidr_overlap",
    "re_match",
    "set_diff",
];

/// Reads the notation that `built_in.txt` explains.
fn parse(text: &str) -> Type {
    if let Some(items) = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        return Type::Tuple(items.split(',').map(parse).collect());
    }
    let (kinds, item) =
        text.split_once('/').map_or((text, Type::Any), |(kinds, item)| (kinds, parse(item)));
    let kind = |letter| match letter {
        '0' => Type::Null,
        'b' => Type::Boolean,
        'n' => Type::Number,
        's' => Type::String,
        'a' => Type::List(item.clone().into()),
        'e' => Type::Set(item.clone().into()),
        'o' => Type::map(Type::Any, item.clone()),
        _ => Type::Any,
    };
    Type::union(kinds.chars().map(kind)).unwrap_or(Type::Any)
}

/// The types that a built-in function takes and gives.
#[derive(Clone, PartialEq, Eq)]
pub struct Signature {
    pub parameters: Vec<Type>,
    pub result: Type,
}

/// Starts the functions that OPA 0.60 lacks.
const LATER: &str = "# Later";

/// Each with whether it is one of the later ones.
static SIGNATURES: LazyLock<HashMap<&str, (Signature, bool)>> = LazyLock::new(|| {
    let mut signatures = HashMap::default();
    let mut is_later = false;
    for line in include_str!("built_in.txt").lines() {
        is_later |= line.starts_with(LATER);
        let Some((types, names)) = line.split_once(':').filter(|_| !line.starts_with('#')) else {
            continue;
        };
        let (parameters, result) = types.split_once("> ").unwrap_or_default();
        let parameters = parameters.split_whitespace().map(parse).collect();
        let signature = Signature { parameters, result: parse(result) };
        signatures
            .extend(names.split_whitespace().map(|name| (name, (signature.clone(), is_later))));
    }
    signatures
});

pub fn find(name: &str, language: Language) -> Option<(&'static str, &'static Signature)> {
    let (name, (signature, is_later)) = SIGNATURES.get_key_value(name)?;
    (!is_later || language != Language::Opa060).then_some((*name, signature))
}

pub fn names(language: Language) -> impl Iterator<Item = &'static str> {
    SIGNATURES.keys().copied().filter(move |name| find(name, language).is_some())
}
