//! `$(./../key)`: text that stands for another value of the same pattern. It is resolved when the
//! policy is compiled.

use std::borrow::Cow;

use usher_core::compile_budget;
use usher_core::json::Json;

use crate::anchor::Anchor;

/// `text` with its references replaced. It stands at `path` in `document`.
pub fn resolve<'t>(
    text: &'t str,
    document: Json<'_>,
    path: &[String],
) -> Result<Cow<'t, str>, String> {
    if !text.contains("$(") {
        return Ok(Cow::Borrowed(text));
    }
    let mut resolved = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once("$(") {
        // A reference runs to the last parenthesis before a space.
        let word = after.split(' ').next().unwrap_or_default();
        compile_budget::charge(word.len()).map_err(|error| error.to_string())?;
        let reference =
            word.rsplit_once(')').map(|(inside, _)| inside).filter(|inside| !inside.is_empty());
        match (before.strip_suffix('\\'), reference) {
            (None, Some(reference)) => {
                let text = follow(reference, document, path)?;
                compile_budget::charge(4 * text.len()).map_err(|error| error.to_string())?;
                resolved.extend([before, &text]);
                rest = after.get(reference.len() + 1..).unwrap_or_default();
            }
            (unescaped, _) => {
                resolved.extend([unescaped.unwrap_or(before), "$("]);
                rest = after;
            }
        }
    }
    Ok(Cow::Owned(resolved + rest))
}

fn follow(reference: &str, document: Json<'_>, from: &[String]) -> Result<String, String> {
    let target = reference.trim_start_matches(['<', '>', '=', '!']);
    let operator = reference.strip_suffix(target).unwrap_or_default();
    let mut steps: Vec<&str> = if target.starts_with('/') {
        Vec::new()
    } else {
        from.iter().map(String::as_str).collect()
    };
    for step in target.split('/') {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    let found = steps.iter().try_fold(document, |parent, step| match parent {
        Json::Array(items) => items.get(step.parse::<usize>().ok()?).copied(),
        _ => {
            let named = |key: &str| Anchor::split(key).1 == Anchor::split(step).1;
            parent.members().iter().find(|(key, _)| named(key)).map(|(_, value)| *value)
        }
    });
    match found {
        Some(Json::String(text)) => Ok(format!("{operator}{text}")),
        Some(number @ (Json::Int(_) | Json::Float(_))) => Ok(format!("{operator}{number}")),
        _ => Err(format!(
            "the reference $({reference}) names no text or number; to keep it as it is, write \\$({reference})"
        )),
    }
}

#[cfg(test)]
mod tests {
    use usher_core::json::Arena;
    use usher_core::testing::yaml;

    use super::*;

    #[test]
    fn references_follow_the_pattern_through_anchors_and_lists() {
        let arena = Arena::new();
        let document = yaml(&arena, "{list: [{=(limit): 2Gi, request: x}], port: 80}");
        let path = ["list", "0", "request"].map(String::from);
        let resolved = |text| resolve(text, document, &path).map(Cow::into_owned);
        assert_eq!(resolved("$(<=./../limit) | $(>/port)").unwrap(), "<=2Gi | >80");
        assert_eq!(resolved(r"echo \$(HOME) $( a").unwrap(), "echo $(HOME) $( a");
        assert!(
            resolved("$(HOME)").unwrap_err().starts_with("the reference $(HOME) names no text")
        );
    }
}
