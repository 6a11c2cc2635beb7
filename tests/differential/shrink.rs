//! Takes parts out of a policy and its request for as long as the same difference remains.
//!
//! A batch costs little more than one suite, so each round tries every removal at once, and then
//! ever more of those that worked together.

use serde_json::{Value, json};

use crate::comparison::{BATCH_SIZE, Comparer, Difference, Verdict};
use crate::suite::Suite;

/// Keys without which a document or a request cannot be sent.
const REQUIRED: [&str; 8] = [
    "apiVersion",
    "kind",
    "metadata",
    "metadata/name",
    "metadata/namespace",
    "object",
    "oldObject",
    "operation",
];

pub async fn shrink(comparer: &mut Comparer, mut smallest: Difference) -> Difference {
    loop {
        let whole = json!([smallest.suite.documents, smallest.suite.requests]);
        let mut paths = Vec::new();
        collect_paths(&whole, "", &mut paths);
        paths.retain(|path| is_optional(path));
        paths.truncate(BATCH_SIZE);

        let singles = Vec::from_iter(paths.iter().map(std::slice::from_ref));
        let results = attempt(comparer, &smallest, &whole, &singles).await;
        let mut removable: Vec<String> = Vec::new();
        for (path, _) in paths.iter().zip(results).filter(|(_, result)| result.is_some()) {
            if !removable.last().is_some_and(|parent| path.starts_with(&format!("{parent}/"))) {
                removable.push(path.clone());
            }
        }
        if removable.is_empty() {
            return smallest;
        }
        let growing = Vec::from_iter((1..=removable.len()).map(|count| &removable[..count]));
        match attempt(comparer, &smallest, &whole, &growing).await.into_iter().flatten().last() {
            Some(smaller) => smallest = smaller,
            // Upstream does not answer the same each time.
            None => return smallest,
        }
    }
}

/// For each set of paths, the difference that remains without them, if it is of the same sort.
async fn attempt(
    comparer: &mut Comparer,
    original: &Difference,
    whole: &Value,
    removals: &[&[String]],
) -> Vec<Option<Difference>> {
    let without = |paths: &&[String]| {
        let mut rest = whole.clone();
        // The last first, so that the positions of the others hold.
        paths.iter().rev().for_each(|path| remove(&mut rest, path));
        let [documents, requests] = [0, 1].map(|at| rest[at].as_array().unwrap().clone());
        Suite { documents, requests, ..original.suite.clone() }
    };
    let verdicts = comparer.compare(&Vec::from_iter(removals.iter().map(without))).await;
    let remaining = |verdicts: Vec<Verdict>| {
        let difference = verdicts.into_iter().find_map(Verdict::into_unlisted);
        difference.filter(|it| it.effects() == original.effects())
    };
    verdicts.into_iter().map(remaining).collect()
}

/// The JSON pointer of each value below `value`, parents first.
fn collect_paths(value: &Value, path: &str, paths: &mut Vec<String>) {
    let members = value.as_object().into_iter().flatten();
    let members = members.map(|(key, value)| (key.replace('~', "~0").replace('/', "~1"), value));
    let items = value.as_array().into_iter().flatten().enumerate();
    for (step, child) in members.chain(items.map(|(index, item)| (index.to_string(), item))) {
        let path = format!("{path}/{step}");
        paths.push(path.clone());
        collect_paths(child, &path, paths);
    }
}

fn is_optional(path: &str) -> bool {
    let steps = Vec::from_iter(path.split('/').skip(1));
    let within = match steps[..] {
        [_] | [_, "0"] | ["0", _, "spec"] => return false,
        ["1", _, "object" | "oldObject", _, ..] => &steps[3..],
        _ => &steps[2..],
    };
    !REQUIRED.contains(&within.join("/").as_str())
}

fn remove(whole: &mut Value, path: &str) {
    let (parent, step) = path.rsplit_once('/').unwrap();
    match whole.pointer_mut(parent).unwrap() {
        Value::Array(items) => drop(items.remove(step.parse().unwrap())),
        parent => {
            let key = step.replace("~1", "/").replace("~0", "~");
            parent.as_object_mut().unwrap().shift_remove(&key);
        }
    }
}
