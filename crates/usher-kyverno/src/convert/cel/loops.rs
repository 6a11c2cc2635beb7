//! The macros that go over a list. Loops over the results of loops become nested ones, as a person would write them.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{Cel, EMPTY_LIST, EMPTY_MAP, all, any, is_identifier, list, literal};

const MACROS: [&str; 8] = [
    "transformMapEntry",
    "all",
    "exists",
    "filter",
    "map",
    "optMap",
    "transformList",
    "transformMap",
];
const TAKEN: [&str; 14] = [
    "image",
    "images",
    "json",
    "list",
    "map",
    "namespace",
    "object",
    "params",
    "request",
    "resource",
    "time",
    "type",
    "user",
    "variables",
];

fn singular(plural: &str) -> &str {
    match plural {
        "initContainers" | "ephemeralContainers" | "allContainers" => "container",
        "labels" | "annotations" | "matchLabels" | "data" => "key",
        "add" | "drop" => "capability",
        "env" => "variable",
        "images" => "reference",
        _ if plural.ends_with("ies") || plural.ends_with("ss") => "item",
        _ if plural.ends_with("sses") => plural.trim_end_matches('s').trim_end_matches('e'),
        _ => plural.strip_suffix('s').filter(|it| it.len() > 2).unwrap_or("item"),
    }
}

impl Cel {
    /// A variable for a loop that is yet to be built. [`Self::over`] gives it its name.
    pub fn item() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self::Name(format!("#{}", NEXT.fetch_add(1, Ordering::Relaxed)))
    }

    /// Whether it reads the variable of a loop that is still being built.
    pub fn is_in_loop(&self) -> bool {
        self.has_part(&|it| matches!(it, Self::Name(name) if name.starts_with('#')))
    }

    pub fn is_macro(name: &str) -> bool {
        MACROS.contains(&name)
    }

    /// The name of the field that this list comes from.
    pub fn list_name(&self) -> Option<&str> {
        match self {
            Self::Field(_, key, _) => Some(key),
            Self::Call(Some(_), "map", arguments) => arguments.last()?.list_name(),
            Self::Call(Some(part), ..) => part.list_name(),
            Self::Chain("+", operands) => operands.last()?.list_name(),
            Self::Choose(parts) => parts.get(1)?.list_name(),
            _ => None,
        }
    }

    pub fn each(self, name: &'static str, body: impl FnOnce(Self) -> Self) -> Self {
        let item = Self::item();
        self.over(name, &item.clone(), body(item))
    }

    /// The macro `name` on this range. `body` reads `item`.
    pub fn over(self, name: &'static str, item: &Self, body: Self) -> Self {
        let is_quantifier = matches!(name, "all" | "exists");
        let join = |parts: Vec<Self>| if name == "all" { all(parts) } else { any(parts) };
        match self {
            _ if is_quantifier && body.is(name == "all") => body,
            _ if self == EMPTY_LIST || self == EMPTY_MAP => {
                if is_quantifier {
                    join(Vec::new())
                } else {
                    EMPTY_LIST
                }
            }
            _ if name == "filter" && body.is(true) => self,
            _ if name == "filter" && body.is(false) => EMPTY_LIST,
            Self::List(items) if is_quantifier && items.len() == 1 || name == "map" => {
                let bodies = Vec::from_iter(
                    items.into_iter().map(|it| body.clone().replace(item, &it.without_dyn())),
                );
                if is_quantifier { join(bodies) } else { list(bodies) }
            }
            Self::Call(None, "dyn", ref inner)
                if is_quantifier && let [Self::Call(Some(range), "sort", _)] = &inner[..] =>
            {
                Self::clone(range).over(name, item, body)
            }
            Self::Call(Some(range), inner @ ("map" | "filter"), arguments)
                if is_quantifier || (inner, name) == ("map", "map") =>
            {
                let own = Self::item();
                let [variable, part] =
                    <[Self; 2]>::try_from(arguments).unwrap_or([EMPTY_LIST, EMPTY_LIST]);
                let part = part.replace(&variable, &own);
                let body = match (inner, name) {
                    ("map", _) => body.replace(item, &part),
                    (_, "all") => !part | body.replace(item, &own),
                    _ => part & body.replace(item, &own),
                };
                range.over(name, &own, body)
            }
            Self::Call(Some(lists), "flatten", _)
                if is_quantifier && matches!(*lists, Self::Call(_, "map", _)) =>
            {
                lists.each(name, |inner| inner.over(name, item, body)).renamed()
            }
            range => range.quantified(name, item, body),
        }
    }

    /// Builds each loop again, since a range that was a variable may now be known.
    fn renamed(self) -> Self {
        match self.with_parts(&mut Self::renamed) {
            Self::Call(Some(range), name @ ("all" | "exists"), arguments)
                if arguments.len() == 2 =>
            {
                let [variable, body] =
                    <[Self; 2]>::try_from(arguments).unwrap_or([EMPTY_LIST, EMPTY_LIST]);
                range.each(name, |item| body.replace(&variable, &item))
            }
            other => other,
        }
    }

    fn quantified(self, name: &'static str, item: &Self, body: Self) -> Self {
        match (name, &body) {
            ("exists", Self::Compare("==", operands)) | ("all", Self::Compare("!=", operands))
                if let [left, right] = &**operands
                    && let Some(other) =
                        [[left, right], [right, left]].into_iter().find_map(|[own, other]| {
                            (own == item && !other.mentions(item)).then_some(other)
                        }) =>
            {
                let is_among = other.clone().among(self);
                if name == "exists" { is_among } else { !is_among }
            }
            ("exists", _) if body.is(true) => {
                Self::Compare(">", Box::new([super::call("size", [self]), literal(0)]))
            }
            ("all", _) if body.is(false) => {
                Self::Compare("==", Box::new([super::call("size", [self]), literal(0)]))
            }
            _ => self.bound(name, &[item], vec![body]),
        }
    }

    /// The macro `name` with `variables`, which get names that `bodies` do not use. The last is the item.
    pub fn bound(self, name: &'static str, variables: &[&Self], mut bodies: Vec<Self>) -> Self {
        let mut names = Vec::new();
        for (position, variable) in variables.iter().enumerate() {
            let wanted = match name {
                "transformList" | "transformMapEntry" if position == 0 => "i",
                "transformMap" => {
                    if position == 0 {
                        "key"
                    } else {
                        "value"
                    }
                }
                _ => self
                    .list_name()
                    .map(singular)
                    .filter(|it| is_identifier(it) && !TAKEN.contains(it))
                    .unwrap_or("item"),
            };
            let numbered = (2..).map(|number| format!("{wanted}{number}"));
            let usual = if wanted == "i" { ["i", "j", "k"] } else { [wanted, "entry", "other"] };
            let mut candidates =
                usual.map(str::to_owned).into_iter().chain(numbered).map(Self::Name);
            let free = candidates
                .find(|it| !bodies.iter().any(|body| body.mentions(it)))
                .unwrap_or(EMPTY_LIST);
            bodies = bodies.into_iter().map(|body| body.replace(variable, &free)).collect();
            names.push(free);
        }
        Self::Call(Some(Box::new(self)), name, [names, bodies].concat())
    }
}
