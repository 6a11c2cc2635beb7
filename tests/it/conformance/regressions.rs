//! Cases written after public bug reports: each goes to `/mutate` and then to `/validate`.

use serde_json::Value;

use super::{Tally, corpus, entries, read};
use crate::cli::{Scratch, yaml};
use crate::support::review::Review;
use crate::support::usher::Usher;

fn review(case: &Value, object: &Value) -> Review {
    let review = match case["operation"].as_str() {
        Some("UPDATE") => Review::update(case["oldObject"].clone(), object.clone()),
        Some("DELETE") => Review::delete(case["oldObject"].clone()),
        _ => Review::create(object.clone()),
    };
    review.with("subResource", case["subResource"].clone())
}

#[tokio::test]
async fn regressions() {
    let Some(folder) = corpus("regressions") else { return };
    let mut tally = Tally::default();
    for suite in entries(&folder) {
        let (policies, cases) =
            (read(&suite.join("policies.yaml")), yaml(&read(&suite.join("cases.yaml"))));
        let checked = Scratch::new().pipe(&policies, "check -").stdout;
        let unsupported =
            checked.lines().find_map(|line| line.split_once("usher does not support "));
        let usher = Usher::launch().policies(&policies).start().await;
        for case in cases.as_array().unwrap() {
            if let Some((_, feature)) = unsupported {
                tally.skip(&format!("needs {feature}"));
                continue;
            }
            let sent = &case["object"];
            let mutated = usher.mutate(&review(case, sent)).await;
            let stored = mutated.patched(sent);
            let validated = usher.validate(&review(case, &stored)).await;
            let allowed = mutated.allowed() && validated.allowed();
            let right = case["allowed"] == allowed
                && (!allowed || stored == *case.get("patched").unwrap_or(sent));
            tally.check(right, || {
                format!("{}: {}: {} {stored}", suite.display(), case["name"], validated.message())
            });
        }
    }
    tally.finish("regressions", 26);
}
