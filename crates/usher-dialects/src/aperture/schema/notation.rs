//! Reads the notation of `policy.txt`, which its first lines explain.

use foldhash::HashMap;

use super::{Choice, Count, Member, Rule, Type};

type Messages = HashMap<&'static str, Vec<Member>>;

pub fn read(text: &'static str) -> Messages {
    let mut messages = Messages::default();
    let entries = text.lines().filter(|line| !line.starts_with('#'));
    for (name, sections) in entries.filter_map(|entry| entry.split_once(": ")) {
        let mut members = Vec::new();
        for section in sections.split("; ") {
            let group = section.strip_prefix('<').and_then(|rest| rest.split_once("> "));
            for field in group.map_or(section, |(_, fields)| fields).split(", ") {
                let choice = group.map(|(name, _)| Choice {
                    name: name.trim_end_matches('!'),
                    required: name.ends_with('!'),
                });
                members.push(Member { choice, ..member(field, &mut messages) });
            }
        }
        messages.insert(name, members);
    }
    messages
}

fn plain(name: &'static str, of: Type, count: Count) -> Member {
    let rules = Vec::new();
    Member { name, of, count, choice: None, default: None, rules, filled: false, checked: true }
}

fn member(field: &'static str, messages: &mut Messages) -> Member {
    let (mut member, rules) = match field.find(')') {
        Some(end) => {
            let (group, rules) = field.split_at(end + 1);
            (ports(group, messages), rules)
        }
        None => {
            let (name, rest) = field.split_once(' ').unwrap_or_default();
            let (written, rules) = rest.split_once(' ').unwrap_or((rest, ""));
            let count = match written.chars().next() {
                Some('[') => Count::List,
                Some('{') => Count::Map,
                _ => Count::One,
            };
            (plain(name, type_named(written.trim_matches(['[', ']', '{', '}'])), count), rules)
        }
    };
    for word in rules.split_whitespace() {
        let bound = |sign| word.strip_prefix(sign).and_then(|number: &str| number.parse().ok());
        match word {
            "filled" => member.filled = true,
            "unchecked" => member.checked = false,
            "!" => member.rules.push(Rule::Required("required")),
            _ if word.starts_with('=') => member.default = word.strip_prefix('='),
            _ => member.rules.push(
                (bound(">").map(Rule::Above))
                    .or(bound(">=").map(Rule::AtLeast))
                    .or(bound("<=").map(Rule::AtMost))
                    .or(word.strip_prefix("unless:").map(Rule::RequiredUnless))
                    .unwrap_or(Rule::OneOf(word)),
            ),
        }
    }
    member
}

/// A group of ports is a message, and its own text is its name.
fn ports(group: &'static str, messages: &mut Messages) -> Member {
    let (direction, names) = group.trim_end_matches(')').split_once('(').unwrap_or_default();
    let (field, message) =
        if direction == "in" { ("in_ports", "InPort") } else { ("out_ports", "OutPort") };
    let port = |written: &'static str| {
        let name = written.trim_end_matches(['!', '[', ']']);
        let one = plain(name, Type::Message(message), Count::One);
        match written.strip_prefix(name) {
            Some("[]") => Member { count: Count::List, ..one },
            Some("!") => Member { rules: vec![Rule::Required("required")], ..one },
            Some("!!") => Member { rules: vec![Rule::Required("dive")], ..one },
            _ => one,
        }
    };
    messages.insert(group, names.split(' ').map(port).collect());
    plain(field, Type::Message(group), Count::One)
}

fn type_named(name: &'static str) -> Type {
    match name {
        "bool" => Type::Bool,
        "float" => Type::Float,
        "int32" => Type::Integer(i32::MIN.into(), i32::MAX.into()),
        "uint32" => Type::Integer(0, u32::MAX.into()),
        "int64" => Type::Integer(i64::MIN, i64::MAX),
        "duration" => Type::Duration,
        "string" => Type::String,
        "regex" => Type::Regex,
        "promql" => Type::PromQl,
        "status" => Type::Status,
        "free" => Type::Free,
        "private" => Type::Private,
        message => Type::Message(message),
    }
}
