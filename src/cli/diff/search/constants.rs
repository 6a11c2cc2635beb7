//! The values that lie on either side of what a constant of a policy can stand for.

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Value, json};

const MAX_SAMPLES: usize = 24;

/// For a text that may be a pattern, a comparison, a quantity or a regular expression.
pub fn readings(text: &str) -> Vec<Value> {
    let mut all = vec![json!(text)];
    if text.contains(['^', '$', '\\', '[', '(', '+']) || text.contains(".*") {
        all.extend(regex_syntax::parse(text).iter().flat_map(samples).map(Value::from));
    }
    // It is likely to be the start of a name.
    if text.ends_with(['/', '-', ':']) {
        all.extend(["", "a"].map(|before| json!(format!("{before}{text}a"))));
    }
    for part in text.split(['|', '&', ',']).take(MAX_SAMPLES) {
        let part = part.trim().trim_start_matches(['!', '<', '>', '=']).trim();
        if part.contains(['*', '?']) {
            all.extend(["", "a"].map(|any| json!(part.replace('?', "a").replace('*', any))));
        } else {
            all.push(json!(part));
        }
        let range = part.split_once('-').filter(|_| part.starts_with(|c: char| c.is_ascii_digit()));
        for number in range.map_or([part; 2], |(low, high)| [low.trim_end_matches('!'), high]) {
            all.extend(neighbours(number));
        }
    }
    all.dedup();
    all
}

/// Of a whole number, with or without a unit.
pub fn neighbours(text: &str) -> Vec<Value> {
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let number = text
        .strip_suffix(unit)
        .and_then(|digits| digits.parse::<i32>().ok())
        .filter(|_| unit.len() <= 2);
    let near = number.into_iter().flat_map(|it| [0, -1, 1].map(|step| i64::from(it) + step));
    near.flat_map(|it| [Some(json!(format!("{it}{unit}"))), unit.is_empty().then(|| json!(it))])
        .flatten()
        .collect()
}

/// Some texts that a regular expression matches.
fn samples(hir: &Hir) -> Vec<String> {
    let mut all = match hir.kind() {
        HirKind::Empty | HirKind::Look(_) => vec![String::new()],
        HirKind::Literal(text) => vec![String::from_utf8_lossy(&text.0).into_owned()],
        HirKind::Class(Class::Unicode(class)) => {
            let has =
                |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            let usual = "a1A".chars().find(has).or(class.iter().next().map(|it| it.start()));
            usual.into_iter().map(String::from).collect()
        }
        HirKind::Class(Class::Bytes(_)) => vec!["a".to_owned()],
        HirKind::Repetition(repeated) => {
            let counts = [repeated.min.max(1), repeated.min].map(|it| it.min(128) as usize);
            samples(&repeated.sub)
                .iter()
                .filter(|it| it.len() < 256)
                .flat_map(|it| counts.map(|count| it.repeat(count)))
                .collect()
        }
        HirKind::Capture(group) => samples(&group.sub),
        HirKind::Alternation(all) => all.iter().flat_map(samples).collect(),
        HirKind::Concat(parts) => {
            parts.iter().map(samples).fold(vec![String::new()], |starts, ends| {
                ends.iter()
                    .flat_map(|end| starts.iter().map(move |start| format!("{start}{end}")))
                    .take(MAX_SAMPLES)
                    .collect()
            })
        }
    };
    all.dedup();
    all.truncate(MAX_SAMPLES);
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_constant_gives_values_on_both_sides() {
        for (text, expected) in [
            ("<=512Mi", json!(["512Mi", "511Mi", "513Mi"])),
            ("1000-2000", json!([999, 2001])),
            ("!*:latest | a?", json!(["a:latest", ":latest", "aa"])),
            (r"^(ghcr|quay)\.io/.+$", json!(["ghcr.io/a", "quay.io/a"])),
        ] {
            let found = readings(text);
            assert!(
                expected.as_array().unwrap().iter().all(|it| found.contains(it)),
                "{text}: {found:?}"
            );
        }
    }
}
