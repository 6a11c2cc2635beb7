//! What the path or the URL of an `apiCall` can come to, once its variables are filled in.
//!
//! A variable may hold `/` and `?`, so only what stands before the first one is certain. The one
//! exception is `request.namespace`, which the API server has validated.

use percent_encoding::percent_decode_str;
use usher_core::access::{Access, ObjectAccess, ObjectType, Usage};
use usher_core::program::Name;

use crate::variables::{Fragment, Template};

/// The start that all URLs of a service have. It ends with a whole segment.
pub fn of_service(url: &Template) -> Access {
    let start = match (url.literal(), url.fragments().next()) {
        (Some(whole), _) => whole.split(['?', '#']).next(),
        (None, Some(Fragment::Text(start))) => match start.split_once(['?', '#']) {
            Some((whole, _)) => Some(whole),
            None => start.rfind('/').and_then(|last| start.get(..=last)),
        },
        (None, _) => None,
    };
    let has_host = |start: &&str| !start.ends_with("://");
    Access::Service { url: start.filter(has_host).unwrap_or_default().to_owned() }
}

/// What a path addresses if each variable is a name, and what else it can address.
pub fn of_path(path: &Template, posts: bool) -> Vec<Access> {
    let segments = segments(path);
    let texts: Vec<_> = segments.iter().map(Segment::decoded).collect();
    let texts: Vec<_> = texts.iter().map(Option::as_deref).collect();
    let first_open = segments.iter().position(|segment| segment.is_open);
    let certain = first_open.and_then(|first| texts.get(..first));
    let widest = certain.and_then(|certain| addressed(certain, End::Open));
    let all = addressed(&texts, End::Closed).into_iter().chain(widest);
    all.map(|it| if posts { ObjectAccess { usage: Usage::Post, ..it } } else { it }.into())
        .collect()
}

#[derive(Default)]
struct Segment {
    text: String,
    has_variable: bool,
    /// Whether a variable in it may hold the rest of the path.
    is_open: bool,
}

impl Segment {
    fn decoded(&self) -> Option<String> {
        let decode = || percent_decode_str(&self.text).decode_utf8_lossy().into_owned();
        (!self.has_variable).then(decode)
    }
}

/// Those before the query.
fn segments(path: &Template) -> Vec<Segment> {
    let mut segments = Vec::new();
    let mut current = Segment::default();
    for fragment in path.fragments() {
        let text = match fragment {
            Fragment::Text(text) => text,
            Fragment::Variable(source) => {
                current.has_variable = true;
                current.is_open |= source != Some("request.namespace");
                continue;
            }
        };
        for character in text.chars().take_while(|character| *character != '?') {
            if character == '/' {
                segments.push(std::mem::take(&mut current));
            } else {
                current.text.push(character);
            }
        }
        if text.contains('?') {
            break;
        }
    }
    segments.push(current);
    segments.retain(|segment| segment.has_variable || !segment.text.is_empty());
    segments
}

/// Whether anything may follow the segments that are known.
#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Closed,
    Open,
}

/// A segment is absent if a variable gives it. Nothing for a path that names no resource.
fn addressed(segments: &[Option<&str>], end: End) -> Option<ObjectAccess> {
    let is_open = end == End::Open;
    let named = |segment: Option<&str>| segment.map_or(Name::Any, Name::new);
    let widest = |group| Some(ObjectAccess::widest(Usage::Get, group));
    let (group, rest) = match *segments {
        [Some("api"), ref rest @ ..] => (Name::new(""), rest),
        [Some("apis"), group, ref rest @ ..] => (named(group), rest),
        [None, ..] => return widest(Name::Any),
        [] | [Some("apis")] if is_open => return widest(Name::Any),
        _ => return None,
    };
    let (namespace, resource, below) = match *rest.get(1..).unwrap_or_default() {
        [Some("namespaces"), namespace, Some(resource), ref below @ ..] => {
            (namespace, resource, below)
        }
        [None, ..] | [Some("namespaces"), _, None, ..] => return widest(group),
        [] | [Some("namespaces"), ..] if is_open => return widest(group),
        [Some(resource), ref below @ ..] => (None, resource, below),
        [] => return None,
    };
    let subresource = match *below {
        [_, subresource, ..] => named(subresource),
        _ if is_open => Name::Any,
        _ => Name::new(""),
    };
    let usage = if below.is_empty() && !is_open { Usage::List } else { Usage::Get };
    Some(ObjectAccess {
        subresource,
        namespace: namespace.unwrap_or_default().to_owned(),
        name: below.first().copied().flatten().unwrap_or_default().to_owned(),
        is_widened: is_open || group == Name::Any,
        ..ObjectAccess::new(usage, group, ObjectType::Resource(resource.to_owned()))
    })
}
