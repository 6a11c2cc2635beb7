//! Writes an expression on one line, or else broken at its outermost parts.

use std::fmt;

use serde_json::Value as Json;

use super::Cel;

/// An expression stands at most eight columns from the margin of its document.
const WIDTH: usize = 100;

fn quoted(text: &str) -> String {
    if text.contains('\\') && !text.contains(|c: char| c == '\'' || c.is_control()) {
        return format!("r'{text}'");
    }
    let escape = |c: char| match c {
        '\\' | '\'' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        _ if c.is_control() => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("'{}'", String::from_iter(text.chars().map(escape)))
}

impl fmt::Display for Cel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Layout { indent: 0, breaks: false }.text(self))
    }
}

impl Cel {
    /// With line breaks where a line would be too long.
    pub fn wrapped(&self) -> String {
        Layout { indent: 0, breaks: true }.text(self)
    }

    /// How tightly it binds.
    fn precedence(&self) -> u8 {
        match self {
            Self::Choose(_) | Self::Written(_) => 0,
            // Parentheses between the two are for the reader.
            Self::Chain("&&" | "||", _) => 1,
            Self::Compare(..) => 2,
            Self::Chain(..) => 3,
            Self::Not(_) => 4,
            _ => 5,
        }
    }
}

#[derive(Clone, Copy)]
struct Layout {
    indent: usize,
    breaks: bool,
}

impl Layout {
    fn deeper(self) -> Self {
        Self { indent: self.indent + 2, ..self }
    }

    /// A line break and the indentation, or else `flat`.
    fn gap(self, flat: &str) -> String {
        if self.breaks { format!("\n{}", " ".repeat(self.indent)) } else { flat.to_owned() }
    }

    fn fits(self, text: &str) -> bool {
        self.indent + text.len() <= WIDTH && !text.contains('\n')
    }

    fn text(self, expression: &Cel) -> String {
        let flat = Self { breaks: false, ..self }.parts(expression);
        if !self.breaks || self.fits(&flat) { flat } else { self.parts(expression) }
    }

    fn operand(self, expression: &Cel, of: &Cel) -> String {
        if expression.precedence() > of.precedence() || expression.precedence() == 5 {
            return self.text(expression);
        }
        format!("({})", Self { indent: self.indent + 1, ..self }.text(expression))
    }

    /// One item on each line, or as many as fit if they are `short`.
    fn enclosed(self, [open, close]: [&str; 2], items: Vec<String>, short: bool) -> String {
        let inner = self.deeper();
        let mut lines = Vec::<String>::new();
        for item in items {
            match lines.last_mut() {
                Some(last) if short && inner.fits(&format!("{last}, {item},")) => {
                    *last += &format!(", {item}")
                }
                _ => lines.push(item),
            }
        }
        format!(
            "{open}{}{}{}{close}",
            inner.gap(""),
            lines.join(&format!(",{}", inner.gap(" "))),
            self.gap("")
        )
    }

    fn parts(self, expression: &Cel) -> String {
        let inner = self.deeper();
        let operand = |part: &Cel| self.operand(part, expression);
        let mark = |is_optional: &bool| if *is_optional { "?" } else { "" };
        match expression {
            Cel::Literal(Json::String(text)) => quoted(text),
            Cel::Literal(other) => other.to_string(),
            Cel::Name(text) => text.clone(),
            // A comment must not swallow what follows.
            Cel::Written(text) if text.lines().last().is_some_and(|line| line.contains("//")) => {
                format!("{text}\n")
            }
            Cel::Written(text) => text.clone(),
            Cel::Field(parent, key, is_optional) => {
                format!("{}.{}{key}", operand(parent), mark(is_optional))
            }
            Cel::Index(parent, key, is_optional) => {
                format!("{}[{}{key}]", operand(parent), mark(is_optional))
            }
            Cel::Call(receiver, name, arguments) => {
                self.call(receiver.as_deref().map(operand), name, arguments)
            }
            Cel::List(items) if items.is_empty() => "[]".to_owned(),
            Cel::List(items) => {
                let are_short = items.iter().all(|it| matches!(it, Cel::Literal(_)));
                self.enclosed(
                    ["[", "]"],
                    items.iter().map(|it| inner.text(it)).collect(),
                    are_short,
                )
            }
            Cel::Map(name, entries) => {
                let entries =
                    entries.iter().map(|(key, value)| format!("{key}: {}", inner.text(value)));
                self.enclosed([&format!("{name}{{"), "}"], entries.collect(), false)
            }
            Cel::Not(part) => format!("!{}", operand(part)),
            Cel::Compare(sign, parts) => {
                let [first, second] = &**parts;
                let [left, right] = parts
                    .each_ref()
                    .map(|it| Self { breaks: false, ..self }.operand(it, expression));
                if self.fits(&left)
                    && self.fits(&right)
                    && !matches!(second, Cel::List(_) | Cel::Literal(_))
                {
                    return format!("{left} {sign}{}{right}", inner.gap(" "));
                }
                let right = if matches!(second, Cel::List(_)) {
                    self.parts(second)
                } else {
                    operand(second)
                };
                format!("{} {sign} {right}", operand(first))
            }
            Cel::Chain(sign, parts) => {
                Vec::from_iter(parts.iter().map(operand)).join(&format!(" {sign}{}", self.gap(" ")))
            }
            Cel::Choose(parts) => {
                let [condition, yes, no] = &**parts;
                let gap = inner.gap(" ");
                let branch = inner.deeper();
                format!(
                    "{}{gap}? {}{gap}: {}",
                    operand(condition),
                    branch.operand(yes, expression),
                    branch.text(no)
                )
            }
        }
    }

    fn call(self, receiver: Option<String>, name: &str, arguments: &[Cel]) -> String {
        let inner = self.deeper();
        let start = receiver.map_or(name.to_owned(), |it| format!("{it}.{name}"));
        let variables = arguments
            .iter()
            .take_while(|it| Cel::is_macro(name) && matches!(it, Cel::Name(_)))
            .count();
        let (variables, bodies) =
            arguments.split_at(variables.min(arguments.len().saturating_sub(1)));
        let flat = Vec::from_iter(arguments.iter().map(Cel::to_string)).join(", ");
        let last_line = start.rsplit('\n').next().unwrap_or_default();
        match bodies {
            _ if !self.breaks || flat.len() < 8 || self.fits(&format!("{last_line}({flat})")) => {
                format!("{start}({flat})")
            }
            [only @ (Cel::List(_) | Cel::Map(..))] if variables.is_empty() => {
                format!("{start}({})", self.parts(only))
            }
            _ => {
                let variables =
                    Vec::from_iter(variables.iter().map(|it| format!("{it},"))).join(" ");
                let bodies = Vec::from_iter(bodies.iter().map(|it| inner.text(it)));
                format!(
                    "{start}({variables}{}{})",
                    inner.gap(""),
                    bodies.join(&format!(",{}", inner.gap("")))
                )
            }
        }
    }
}
