//! CEL expressions as a tree. Each constructor folds what is constant, so no dead guard is ever printed.

mod loops;
mod print;

use serde_json::Value as Json;

/// One expression.
#[derive(Clone, Debug, PartialEq)]
pub enum Cel {
    /// Null, a boolean, a number or a string.
    Literal(Json),
    Name(String),
    /// Text that is CEL already.
    Written(String),
    /// With whether it is optional, as in `a.?b`.
    Field(Box<Cel>, String, bool),
    /// With whether it is optional, as in `a[?b]`.
    Index(Box<Cel>, Box<Cel>, bool),
    /// A function, a method or a macro.
    Call(Option<Box<Cel>>, &'static str, Vec<Cel>),
    List(Vec<Cel>),
    /// With a name, a struct.
    Map(&'static str, Vec<(Cel, Cel)>),
    Not(Box<Cel>),
    Compare(&'static str, Box<[Cel; 2]>),
    /// Operands with `&&`, `||` or a sign of arithmetic between them.
    Chain(&'static str, Vec<Cel>),
    Choose(Box<[Cel; 3]>),
}

pub const TRUE: Cel = Cel::Literal(Json::Bool(true));
pub const FALSE: Cel = Cel::Literal(Json::Bool(false));
pub const NULL: Cel = Cel::Literal(Json::Null);
pub const EMPTY_LIST: Cel = Cel::List(Vec::new());
pub const EMPTY_MAP: Cel = Cel::Map("", Vec::new());

const OPPOSITES: [[&str; 2]; 3] = [["==", "!="], ["<", ">="], [">", "<="]];
const RESERVED: [&str; 20] = [
    "as", "break", "const", "continue", "else", "false", "for", "function", "if", "import", "in",
    "let", "loop", "null", "package", "return", "true", "var", "void", "while",
];

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !RESERVED.contains(&text)
}

pub fn literal(value: impl Into<Json>) -> Cel {
    match value.into() {
        Json::Array(items) => list(items.into_iter().map(literal)),
        Json::Object(members) => {
            map(members.into_iter().map(|(key, it)| (literal(key), literal(it))))
        }
        scalar => Cel::Literal(scalar),
    }
}

/// A name, or names with dots between them.
pub fn name(path: &str) -> Cel {
    let mut keys = path.split('.');
    let first = Cel::Name(keys.next().unwrap_or_default().to_owned());
    keys.fold(first, |parent, key| parent.field(key))
}

pub fn call(function: &'static str, arguments: impl IntoIterator<Item = Cel>) -> Cel {
    Cel::Call(None, function, arguments.into_iter().collect())
}

/// Kubernetes wants one type for the items of a literal.
fn of_one_type(items: Vec<Cel>) -> Vec<Cel> {
    let is_uniform = items.windows(2).all(
        |pair| matches!(pair, [a, b] if a.type_name().is_some() && a.type_name() == b.type_name()),
    );
    if is_uniform { items } else { items.into_iter().map(Cel::dynamic).collect() }
}

pub fn list(items: impl IntoIterator<Item = Cel>) -> Cel {
    Cel::List(of_one_type(items.into_iter().collect()))
}

pub fn map(entries: impl IntoIterator<Item = (Cel, Cel)>) -> Cel {
    let (keys, values): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    Cel::Map("", keys.into_iter().zip(of_one_type(values)).collect())
}

fn logic(sign: &'static str, operands: impl IntoIterator<Item = Cel>) -> Cel {
    let decisive = sign == "||";
    let mut kept = Vec::new();
    for operand in operands.into_iter().flat_map(|it| it.operands(sign)) {
        if operand.is(decisive) || kept.contains(&!operand.clone()) {
            return literal(decisive);
        }
        if !operand.is(!decisive) && !kept.contains(&operand) {
            kept.push(operand);
        }
    }
    // `a && (!a || b)` is `a && b`, and `a && (a || b)` is `a`.
    let inner = if decisive { "&&" } else { "||" };
    for position in 0..kept.len() {
        let Some(Cel::Chain(own, parts)) =
            kept.get(position).filter(|it| matches!(it, Cel::Chain(own, _) if *own == inner))
        else {
            continue;
        };
        let needed =
            Vec::from_iter(parts.iter().filter(|it| !kept.contains(&!(*it).clone())).cloned());
        let is_implied = parts.iter().any(|it| kept.contains(it));
        if is_implied || needed.len() < parts.len() {
            let simpler = if is_implied { literal(!decisive) } else { logic(own, needed) };
            kept.splice(position..=position, [simpler]);
            return logic(sign, kept);
        }
    }
    if kept.len() > 1 { Cel::Chain(sign, kept) } else { kept.pop().unwrap_or(literal(!decisive)) }
}

pub fn all(operands: impl IntoIterator<Item = Cel>) -> Cel {
    logic("&&", operands)
}

pub fn any(operands: impl IntoIterator<Item = Cel>) -> Cel {
    logic("||", operands)
}

/// Joins strings, or lists.
pub fn concatenation(operands: impl IntoIterator<Item = Cel>) -> Cel {
    let mut parts = Vec::new();
    let mut empty = EMPTY_LIST;
    for operand in operands.into_iter().flat_map(|it| it.operands("+")) {
        match (parts.last_mut(), operand) {
            (_, operand) if operand == EMPTY_LIST || operand.text() == Some("") => empty = operand,
            (Some(Cel::Literal(Json::String(last))), Cel::Literal(Json::String(next))) => {
                last.push_str(&next)
            }
            (Some(Cel::List(last)), Cel::List(next)) => {
                *last = of_one_type([std::mem::take(last), next].concat())
            }
            (_, operand) => parts.push(operand),
        }
    }
    if parts.len() > 1 { Cel::Chain("+", parts) } else { parts.pop().unwrap_or(empty) }
}

pub fn choose(condition: Cel, yes: Cel, no: Cel) -> Cel {
    match (condition.flag(), yes.flag(), no.flag()) {
        (Some(true), ..) => yes,
        (Some(false), ..) => no,
        _ if yes == no => yes,
        (_, Some(true), _) => condition | no,
        (_, Some(false), _) => !condition & no,
        (_, _, Some(true)) => !condition | yes,
        (_, _, Some(false)) => condition & yes,
        _ => match condition {
            Cel::Not(inner) => Cel::Choose(Box::new([*inner, no, yes])),
            condition => Cel::Choose(Box::new([condition, yes, no])),
        },
    }
}

impl std::ops::BitAnd for Cel {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        all([self, other])
    }
}

impl std::ops::BitOr for Cel {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        any([self, other])
    }
}

impl std::ops::Not for Cel {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Literal(Json::Bool(value)) => literal(!value),
            Self::Not(inner) => *inner,
            Self::Compare(sign, operands) if sign != "in" => {
                let pair =
                    OPPOSITES.into_iter().find(|pair| pair.contains(&sign)).unwrap_or_default();
                Self::Compare(if pair[0] == sign { pair[1] } else { pair[0] }, operands)
            }
            Self::Chain(sign @ ("&&" | "||"), operands) => Self::Chain(
                if sign == "&&" { "||" } else { "&&" },
                operands.into_iter().map(|it| !it).collect(),
            ),
            Self::Choose(parts) => {
                let [condition, yes, no] = *parts;
                Self::Choose(Box::new([condition, !yes, !no]))
            }
            Self::Call(range, quantifier @ ("all" | "exists"), mut arguments) => {
                let body = arguments.pop().map(|it| !it);
                arguments.extend(body);
                Self::Call(range, if quantifier == "all" { "exists" } else { "all" }, arguments)
            }
            other => Self::Not(Box::new(other)),
        }
    }
}

impl Cel {
    pub fn flag(&self) -> Option<bool> {
        if let Self::Literal(value) = self { value.as_bool() } else { None }
    }

    pub fn is(&self, flag: bool) -> bool {
        self.flag() == Some(flag)
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Literal(value) = self { value.as_str() } else { None }
    }

    /// Its value, if it is made of literals.
    pub fn constant(&self) -> Option<Json> {
        match self {
            Self::Literal(value) => Some(value.clone()),
            Self::List(items) => items.iter().map(Self::constant).collect(),
            Self::Map("", entries) => {
                entries.iter().map(|(key, it)| Some((key.text()?, it.constant()?))).collect()
            }
            Self::Call(None, "dyn", inner) => inner.first()?.constant(),
            _ => None,
        }
    }

    /// Its operands if it is a chain with `sign`, and otherwise itself.
    pub fn operands(self, sign: &str) -> Vec<Self> {
        match self {
            Self::Chain(own, operands) if own == sign => operands,
            other => vec![other],
        }
    }

    /// Equal for two expressions only if the type checker gives them one type.
    fn type_name(&self) -> Option<String> {
        Some(match self {
            Self::Literal(Json::String(_)) | Self::Call(None, "string", _) => "string".to_owned(),
            Self::Literal(Json::Bool(_)) => "bool".to_owned(),
            Self::Literal(Json::Number(number)) => {
                if number.is_f64() { "double" } else { "int" }.to_owned()
            }
            Self::Chain("+", operands) => operands.iter().find_map(Self::type_name)?,
            Self::List(items) => format!("[{}", items.first()?.type_name()?),
            Self::Map("", entries) => format!("{{{}", entries.first()?.1.type_name()?),
            Self::Map(name, _) | Self::Call(None, name @ "dyn", _) => (*name).to_owned(),
            _ => return None,
        })
    }

    pub fn dynamic(self) -> Self {
        if matches!(self, Self::Call(None, "dyn", _)) { self } else { call("dyn", [self]) }
    }

    pub fn without_dyn(self) -> Self {
        match self {
            Self::Call(None, "dyn", mut inner) => inner.pop().unwrap_or(NULL),
            other => other,
        }
    }

    pub fn field(self, key: &str) -> Self {
        self.at(literal(key), false)
    }

    /// The member or the item under `key`.
    pub fn at(self, key: Self, is_optional: bool) -> Self {
        match key.text().filter(|it| is_identifier(it)) {
            Some(field) => Self::Field(Box::new(self), field.to_owned(), is_optional),
            None => Self::Index(Box::new(self), Box::new(key), is_optional),
        }
    }

    /// Whether this map has `key`.
    pub fn has(self, key: Self) -> Self {
        if key.text().is_some_and(is_identifier) {
            call("has", [self.at(key, false)])
        } else {
            key.among(self)
        }
    }

    pub fn method(self, name: &'static str, arguments: impl IntoIterator<Item = Self>) -> Self {
        let arguments = Vec::from_iter(arguments);
        match (self.text(), name, arguments.first().and_then(Self::text)) {
            (Some(text), "startsWith", Some(part)) => literal(text.starts_with(part)),
            (Some(text), "endsWith", Some(part)) => literal(text.ends_with(part)),
            (Some(text), "contains", Some(part)) => literal(text.contains(part)),
            (Some(text), "matches", Some(pattern))
                if let Ok(regex) = usher_expr::regex::Matcher::new(pattern) =>
            {
                literal(regex.is_match(text))
            }
            (_, "flatten", _) if let Self::List(lists) = &self => {
                concatenation(lists.iter().cloned().map(Self::without_dyn))
            }
            _ => Self::Call(Some(Box::new(self)), name, arguments),
        }
    }

    pub fn size(self) -> Self {
        match self {
            Self::List(items) => literal(items.len()),
            Self::Map(_, entries) => literal(entries.len()),
            Self::Literal(Json::String(text)) => literal(text.chars().count()),
            Self::Call(Some(range), "map", _) => range.size(),
            other => call("size", [other]),
        }
    }

    pub fn equals(self, other: Self) -> Self {
        self.compare("==", other)
    }

    pub fn compare(self, sign: &'static str, other: Self) -> Self {
        if let (Some(left), Some(right)) = (self.constant(), other.constant()) {
            let order = left.as_f64().zip(right.as_f64()).and_then(|(a, b)| a.partial_cmp(&b));
            return literal(match (sign, order) {
                ("==", _) => order.map_or(left == right, |it| it.is_eq()),
                ("!=", _) => order.map_or(left != right, |it| it.is_ne()),
                ("<", Some(order)) => order.is_lt(),
                ("<=", Some(order)) => order.is_le(),
                (">", Some(order)) => order.is_gt(),
                (">=", Some(order)) => order.is_ge(),
                _ => false,
            });
        }
        if self.constant().is_some() {
            let swapped = [["<", ">"], [">", "<"], ["<=", ">="], [">=", "<="]]
                .into_iter()
                .find(|[own, _]| *own == sign);
            return other.compare(swapped.map_or(sign, |[_, it]| it), self);
        }
        if let (Self::Call(None, "size", sized), Some(bound)) =
            (&self, other.constant().and_then(|it| it.as_i64()))
            && let [range @ Self::Call(Some(_), "filter" | "flatten", _)] = &sized[..]
        {
            let has_any = || range.clone().each("exists", |_| TRUE);
            match (sign, bound) {
                (">" | "!=", 0) | (">=", 1) => return has_any(),
                ("==" | "<=", 0) | ("<", 1) => return !has_any(),
                _ => {}
            }
        }
        Self::Compare(sign, Box::new([self, other]))
    }

    /// `self in range`
    pub fn among(self, range: Self) -> Self {
        match (&range, self.constant().zip(range.constant())) {
            (Self::List(items), _) if items.len() < 2 => {
                any(items.iter().map(|it| self.clone().equals(it.clone())))
            }
            (Self::Map(_, entries), _) if entries.is_empty() => FALSE,
            (_, Some((item, Json::Array(items)))) => literal(items.contains(&item)),
            _ => Self::Compare("in", Box::new([self, range])),
        }
    }

    /// Changes each direct part.
    pub fn with_parts(self, change: &mut dyn FnMut(Self) -> Self) -> Self {
        let mut each = |parts: Vec<Self>| parts.into_iter().map(&mut *change).collect();
        match self {
            Self::Literal(_) | Self::Name(_) | Self::Written(_) => self,
            Self::List(items) => Self::List(each(items)),
            Self::Chain(sign, operands) => Self::Chain(sign, each(operands)),
            Self::Field(parent, key, is_optional) => {
                Self::Field(Box::new(change(*parent)), key, is_optional)
            }
            Self::Index(parent, key, is_optional) => {
                Self::Index(Box::new(change(*parent)), Box::new(change(*key)), is_optional)
            }
            Self::Call(receiver, name, arguments) => {
                let receiver = receiver.map(|it| Box::new(change(*it)));
                Self::Call(receiver, name, arguments.into_iter().map(change).collect())
            }
            Self::Map(name, entries) => Self::Map(
                name,
                entries.into_iter().map(|(key, it)| (change(key), change(it))).collect(),
            ),
            Self::Not(inner) => Self::Not(Box::new(change(*inner))),
            Self::Compare(sign, operands) => Self::Compare(sign, Box::new(operands.map(change))),
            Self::Choose(parts) => Self::Choose(Box::new(parts.map(change))),
        }
    }

    fn parts(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Name(_) | Self::Written(_) => Vec::new(),
            Self::List(parts) | Self::Chain(_, parts) => parts.iter().collect(),
            Self::Field(part, ..) | Self::Not(part) => vec![part],
            Self::Index(parent, key, _) => vec![parent, key],
            Self::Call(receiver, _, arguments) => {
                receiver.iter().map(|it| &**it).chain(arguments).collect()
            }
            Self::Map(_, entries) => entries.iter().flat_map(|(key, it)| [key, it]).collect(),
            Self::Compare(_, parts) => parts.iter().collect(),
            Self::Choose(parts) => parts.iter().collect(),
        }
    }

    /// Whether `test` holds for it or for any part of it.
    pub fn has_part(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        test(self) || self.parts().into_iter().any(|it| it.has_part(test))
    }

    pub fn mentions(&self, part: &Self) -> bool {
        self.has_part(&|it| {
            it == part || matches!(it, Self::Written(text) if text.contains(&part.to_string()))
        })
    }

    pub fn replace(self, old: &Self, new: &Self) -> Self {
        if self == *old { new.clone() } else { self.with_parts(&mut |part| part.replace(old, new)) }
    }
}
