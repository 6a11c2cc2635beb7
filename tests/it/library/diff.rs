//! `usher diff` on the library's translations and on small changes of its policies. An API server checks each witness.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use hyper::Method;
use regex_automata::meta::Regex;
use serde_json::{Value, json};

use super::{collection, files_below, on_all_cores, policies, report, send};
use crate::support::control_plane::ControlPlane;

/// What is searched for on a line, and what takes its place. `$` stands for the first group, and `+` for its successor.
const CHANGES: [(&str, &str); 21] = [
    ("==", "!="),
    ("!=", "=="),
    ("<=", "<"),
    (">=", ">"),
    (" < ", " <= "),
    (" > ", " >= "),
    ("&&", "||"),
    (r"\|\|", "&&"),
    (r"\.all\(", ".exists("),
    ("AnyNotIn", "AnyIn"),
    ("AnyIn", "AnyNotIn"),
    ("NotEquals", "Equals"),
    (": Equals", ": NotEquals"),
    (r"GreaterThan\b", "GreaterThanOrEquals"),
    ("\"!", "\""),
    ("\"false\"", "\"true\""),
    ("(?:init|ephemeral)Containers", "containers"),
    ("startsWith", "contains"),
    (r"[=X]\((\w+)\)", "$"),
    (r"\b(\d+)\b", "+"),
    (r#"^ +- ["a-z][\w"./*-]+$"#, ""),
];

/// Each ClusterPolicy with the ValidatingPolicy that has its name.
fn pairs() -> Vec<[PathBuf; 2]> {
    let originals = policies(&["ClusterPolicy"]);
    let folder = |file: &Path| file.parent().unwrap().to_string_lossy().replace("-vpol", "");
    let original_of = |new: PathBuf| {
        let is_namesake =
            |old: &&PathBuf| old.file_name() == new.file_name() && !folder(old).contains("-cel");
        let old = originals
            .iter()
            .find(|old| folder(old) == folder(&new))
            .or(originals.iter().find(is_namesake))?;
        Some([old.clone(), new])
    };
    policies(&["ValidatingPolicy"]).into_iter().filter_map(original_of).collect()
}

fn differences(report: &Value) -> &[Value] {
    report["differences"].as_array().unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "make measure-diff"]
async fn of_translations() {
    let pairs = pairs();
    let mut timed = on_all_cores(&pairs, |[old, new]| {
        let start = Instant::now();
        (report(&[&"diff", old, new]).unwrap(), start.elapsed())
    });
    timed.sort_by_key(|(_, time)| *time);
    let count = |wanted: &dyn Fn(&Value) -> bool| {
        timed.iter().filter(|(it, _)| differences(it).iter().any(wanted)).count()
    };
    let on_create =
        |it: &Value| it["operation"] == "CREATE" && it["object"]["kind"] != "ReplicationController";
    println!(
        "{} pairs: {} differ, {} on a CREATE of other than a ReplicationController, where {} admit more; median {:.1?}",
        pairs.len(),
        count(&|_| true),
        count(&on_create),
        count(&|it| on_create(it) && it["new"]["result"] == "allowed"),
        timed[timed.len() / 2].1
    );
    assert_storable(timed.iter().flat_map(|(it, _)| differences(it))).await;
}

/// One change of the `spec` in `text`.
fn changed(text: &str, random: &mut fastrand::Rng) -> Option<(String, String)> {
    let lines = Vec::from_iter(text.lines());
    let start = lines.iter().position(|it| it.starts_with("spec:"))?;
    let mut candidates = Vec::new();
    for (pattern, replacement) in CHANGES {
        let pattern = Regex::new(pattern).unwrap();
        for (number, line) in lines
            .iter()
            .enumerate()
            .skip(start)
            .filter(|(_, it)| !it.contains("message") && !it.contains('#'))
        {
            for found in pattern.captures_iter(line) {
                let group = found.get_group(1).map_or("", |it| line.get(it.range()).unwrap());
                let new = match replacement {
                    "$" => group.to_owned(),
                    "+" => (group.parse::<u64>().unwrap_or(0) + 1).to_string(),
                    other => other.to_owned(),
                };
                let whole = found.get_match().unwrap();
                candidates.push((
                    number,
                    format!(
                        "{}{new}{}",
                        line.split_at(whole.start()).0,
                        line.split_at(whole.end()).1
                    ),
                ));
            }
        }
    }
    let (number, line) = random.choice(candidates)?;
    let description = format!("{} => {}", lines[number].trim(), line.trim());
    Some((
        [&lines[..number], &[&line], &lines[number + 1..]].concat().join("\n") + "\n",
        description,
    ))
}

/// A change alters behaviour if the default search, a search of four times the length with another seed, or a
/// manifest of the library's tests shows that.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "make measure-diff"]
async fn of_small_changes() {
    let seed = std::env::var("SEED").map_or(1, |it| it.parse().unwrap());
    let random = &mut fastrand::Rng::with_seed(seed);
    let mut change =
        |file: PathBuf| Some((changed(&std::fs::read_to_string(&file).unwrap(), random)?, file));
    let cases = Vec::from_iter(pairs().into_iter().flatten().filter_map(&mut change));
    let results = on_all_cores(&cases, |((text, description), old)| {
        let new = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
        std::fs::write(&new, text).unwrap();
        let new = &new.path();
        let Some(found) = report(&[&"diff", old, new]) else { return ("invalid", Value::Null) };
        if !differences(&found).is_empty() {
            return ("found", found);
        }
        let longer = report(&[&"diff", old, new, &"--requests=16000", &"--seed=7"]).unwrap();
        let shows_it = |file: &PathBuf| {
            report(&[&"diff", old, new, &"--requests=0", &"-r", file])
                .is_some_and(|it| it.get("workloads").is_some())
        };
        let is_missed = !differences(&longer).is_empty()
            || files_below(old.parent().unwrap()).iter().any(shows_it);
        let word = if is_missed {
            "missed"
        } else if found["summary"]["undecided"] != 0 {
            "undecided"
        } else {
            "no change seen"
        };
        println!("{word}: {}: {description}", old.file_name().unwrap().display());
        (word, found)
    });
    let mut counts = BTreeMap::<_, usize>::new();
    results.iter().for_each(|(word, _)| *counts.entry(*word).or_default() += 1);
    println!("{counts:?}");
    assert_storable(
        results.iter().filter(|(word, _)| *word == "found").flat_map(|(_, it)| differences(it)),
    )
    .await;
    assert!(counts["found"] >= 19 * counts.get("missed").unwrap_or(&0));
}

/// Stores the old object of an update under a new name, and sends the rest as dry runs.
async fn store(client: &kube::Client, witness: &Value, name: &str) -> Result<(), (u16, String)> {
    const DRY: &str = "?dryRun=All&fieldValidation=Strict";
    let mut objects = Vec::from_iter(witness["context"].as_array().into_iter().flatten().cloned());
    let mut versions =
        Vec::from_iter(witness.get("oldObject").into_iter().chain([&witness["object"]]).cloned());
    for namespace in
        objects.iter().chain(&versions).filter_map(|it| it["metadata"].get("namespace"))
    {
        let namespace = crate::support::api::namespace(namespace.as_str().unwrap(), json!({}));
        _ = send(client, Method::POST, "/api/v1/namespaces", &namespace).await;
    }
    // A Pod gets its ephemeral containers only after it is created.
    let mut first = versions[0].clone();
    let has_ephemeral =
        first["spec"].as_object_mut().and_then(|it| it.remove("ephemeralContainers")).is_some();
    if has_ephemeral {
        versions.insert(0, first);
    }
    objects.extend(versions.first().filter(|_| witness["operation"] != "CONNECT").cloned());
    for object in &objects {
        match send(client, Method::POST, &(collection(object) + DRY), object).await {
            Ok(_) | Err((409, _)) => {}
            Err(refusal) => return Err(refusal),
        }
    }
    versions.iter_mut().for_each(|it| it["metadata"]["name"] = name.into());
    let mut stored = Value::Null;
    for (position, pair) in versions.windows(2).enumerate() {
        let path = collection(&pair[0]);
        if position == 0 {
            stored = send(client, Method::POST, &path, &pair[0]).await?;
        }
        let adds = pair[0].pointer("/spec/ephemeralContainers")
            != pair[1].pointer("/spec/ephemeralContainers");
        let path = format!("{path}/{name}{}", if adds { "/ephemeralcontainers" } else { "" });
        json_patch::merge(&mut stored, &merge_patch(&pair[0], &pair[1]));
        stored = send(client, Method::PUT, &path, &stored).await?;
    }
    Ok(())
}

/// As `kubectl apply` would send it.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Some(old), Some(new)) = (old.as_object(), new.as_object()) else { return new.clone() };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter(|(key, value)| old.get(*key) != Some(value));
    removed
        .chain(changed.map(|(key, value)| {
            (key.clone(), merge_patch(old.get(key).unwrap_or_default(), value))
        }))
        .collect()
}

async fn assert_storable(witnesses: impl Iterator<Item = &Value>) {
    let plane = ControlPlane::start().await.expect("a control plane");
    let client = plane.client().await;
    let mut counts = BTreeMap::<_, usize>::new();
    for (position, witness) in witnesses.enumerate() {
        let word = match store(&client, witness, &format!("w{position}")).await {
            Ok(()) => "stored",
            Err((404, _)) => "of a custom kind",
            // An admission plugin wants an object that the witness names, such as its PriorityClass.
            Err((403, message)) if message.contains(" found") => "in need of another object",
            Err((_, message)) => {
                println!(
                    "refused: {message}: {}",
                    json!([witness["oldObject"], witness["object"]])
                );
                "refused"
            }
        };
        *counts.entry(word).or_default() += 1;
    }
    println!("witnesses: {counts:?}");
    assert!(counts["stored"] > 0 && !counts.contains_key("refused"));
}
