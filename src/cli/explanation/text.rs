//! An explanation as lines, for a terminal and for a page.

use serde_json::Value;
use usher_core::text::shorten;
use usher_core::trace::{Kind, Step};

use super::Explanation;

/// Of a value, and of the text of a step. JSON has more.
const MAX_VALUE_BYTES: usize = 200;
const MAX_TEXT_BYTES: usize = 400;

impl Explanation {
    pub fn heading(&self) -> String {
        let rule =
            if self.rule.is_empty() { String::new() } else { format!(", rule {}", self.rule) };
        let failure = self.results.iter().find(|it| !matches!(it.result, "pass" | "skip"));
        let action = failure.map(|it| format!(", {}", it.action)).unwrap_or_default();
        let Self { result, policy, phase, .. } = self;
        format!("{result}: {} {policy}{rule} ({phase}{action})", policy.kind)
    }

    /// All that follows the heading.
    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        self.steps.iter().for_each(|step| write(step, 0, &mut lines));
        // The steps have said why a rule passed, and what it found.
        let is_news = |result: &str| self.steps.is_empty() || result != "pass";
        for result in self.results.iter().filter(|it| is_news(it.result)) {
            let mut said = result.said();
            lines.extend(said.next().map(|first| format!("message: {first}")));
            lines.extend(said.map(|line| format!("  {line}")));
            if !result.path.is_empty() && !lines.iter().any(|line| line.contains(&result.path)) {
                lines.push(format!("  at {}", result.path));
            }
        }
        let changes =
            self.writes.iter().map(|it| (format!("{}s {}:", it.verb, it.title), &it.text));
        for (heading, text) in changes.chain([("diff:".to_owned(), &self.diff)]) {
            lines.extend((!text.is_empty()).then_some(heading));
            lines.extend(text.lines().map(|line| format!("  {line}")));
        }
        lines
    }
}

fn brief(value: &Value) -> String {
    shorten(&value.to_string(), MAX_VALUE_BYTES).into_owned()
}

fn has_error(step: &Step) -> bool {
    step.error.is_some() || step.steps.iter().any(has_error)
}

fn write(step: &Step, depth: usize, lines: &mut Vec<String>) {
    let text = Vec::from_iter(step.text.split_whitespace()).join(" ");
    let label = match step.kind {
        Kind::Expression | Kind::Note | Kind::Element => String::new(),
        kind => format!("{kind:?} ").to_lowercase(),
    };
    let mut line = (label + &shorten(&text, MAX_TEXT_BYTES)).trim_end().to_owned();
    line.extend(step.holds.map(|holds| format!(": {holds}")));
    line.extend(step.value.as_ref().map(|value| match step.holds {
        Some(_) => format!(", for {}", brief(value)),
        None => format!(" = {}", brief(value)),
    }));
    if step.unevaluated {
        line += if step.kind == Kind::Pattern { ": skipped" } else { ": not evaluated" };
    }
    if step.holds.is_none() && step.value.is_none() && has_error(step) {
        line += ": error";
    }
    let found = |value: &Value| if value.is_null() { "not set".to_owned() } else { brief(value) };
    let details = [
        ("expected", step.expected.as_ref().map(|it| shorten(it, MAX_TEXT_BYTES).into_owned())),
        ("found   ", step.found.as_ref().map(found)),
        ("cause   ", step.error.clone()),
    ];
    let indent = "  ".repeat(depth);
    lines.push(format!("{indent}{line}"));
    for (name, detail) in details {
        lines.extend(detail.map(|detail| format!("{indent}  {name} {detail}")));
    }
    step.steps.iter().for_each(|part| write(part, depth + 1, lines));
}
