//! Holds a mutated object against the one that was recorded.

use usher_core::json::{Json, PatchOperation, diff, pointer};
use usher_core::request::Request;
use usher_core::text::{REDACTED, REDACTED_BASE64, REDACTED_IN_URL};
use usher_expr::wildcard;

const MARKS: [&str; 3] = [REDACTED, REDACTED_BASE64, REDACTED_IN_URL];
/// A random value of few possible ones may come out the same several times.
const REDRAWS: usize = 16;

fn path<'p>(operation: &'p PatchOperation<'_>) -> &'p str {
    let (PatchOperation::Add { path, .. }
    | PatchOperation::Replace { path, .. }
    | PatchOperation::Remove { path }) = operation;
    path
}

/// Whether an operation of one is at, above or below the place of an operation of the other.
pub fn overlap(one: &[PatchOperation<'_>], other: &[PatchOperation<'_>]) -> bool {
    let is_on_one_line = |a: &str, b: &str| a.split('/').zip(b.split('/')).all(|(a, b)| a == b);
    one.iter().any(|a| other.iter().any(|b| is_on_one_line(path(a), path(b))))
}

pub fn has_mark(text: &str) -> bool {
    MARKS.iter().any(|mark| text.contains(mark))
}

/// Whether `after` differs from `before` only behind marks of redaction, and in values that change
/// when `redraw` makes it again with other random numbers.
pub fn is_as_recorded<'a>(
    [before, after]: [Json<'_>; 2],
    redraw: impl Fn() -> Option<Json<'a>>,
) -> bool {
    let mut open = Vec::new();
    for operation in diff(before, after) {
        let PatchOperation::Replace { path, value } = operation else { return false };
        let recorded = pointer::resolve(before, &path).text();
        let pattern = MARKS.iter().fold(recorded.to_owned(), |text, mark| text.replace(mark, "*"));
        if pattern == recorded || !wildcard::matches(&pattern, value.text()) {
            open.push((path, value));
        }
    }
    let mut redrawn = std::iter::from_fn(redraw).take(REDRAWS);
    while !open.is_empty() {
        let Some(again) = redrawn.next() else { return false };
        open.retain(|(path, value)| pointer::resolve(again, path) == *value);
    }
    true
}

/// What would be different in the stored object. The values of a Secret are left out.
pub fn describe(request: &Request<'_>, before: Json<'_>, after: Json<'_>) -> String {
    let shown = |value: &Json<'_>| {
        if request.is_about_a_secret() { String::new() } else { format!(" to {value}") }
    };
    let word = |operation: &PatchOperation<'_>| match operation {
        PatchOperation::Add { path, value } => format!("sets {path}{}", shown(value)),
        PatchOperation::Replace { path, value } => format!("changes {path}{}", shown(value)),
        PatchOperation::Remove { path } => format!("leaves out {path}"),
    };
    Vec::from_iter(diff(before, after).iter().map(word)).join("; ")
}
