//! `usher convert` on the library. Kyverno's CLI and an API server run the results.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use hyper::Method;
use serde_json::{Value, json};

use super::{collection, files_below, on_all_cores, policies, report, send};
use crate::cli::{Scratch, policy};
use crate::support::control_plane::ControlPlane;
use crate::support::usher::command;
use crate::support::wait::until;

const ORIGINALS: [&str; 3] = ["ClusterPolicy", "Policy", "ClusterCleanupPolicy"];

fn documents(text: &str) -> Vec<Value> {
    let all: Vec<Value> = serde_saphyr::from_multiple(text).unwrap_or_default();
    all.into_iter().filter(|it| it["metadata"].is_object()).collect()
}

fn stream(documents: &[Value]) -> String {
    documents.iter().map(|it| format!("---\n{it}\n")).collect()
}

/// The documents, or the reasons for what is left.
fn converted(file: &Path, to: &str, requests: &str) -> Result<Vec<Value>, String> {
    let suite =
        Some(file.with_file_name(".kyverno-test/kyverno-test.yaml")).filter(|it| it.exists());
    let output = command()
        .args(["convert", "--to", to, "--requests", requests])
        .arg(file)
        .args(suite)
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    let reasons = said.split("left  ").skip(1).filter_map(|it| it.lines().nth(1));
    if output.status.success() {
        Ok(documents(&String::from_utf8(output.stdout).unwrap()))
    } else {
        Err(reasons.collect())
    }
}

fn sort_of(file: &Path) -> &'static str {
    let text = std::fs::read_to_string(file).unwrap();
    ["mutate", "validate"]
        .into_iter()
        .find(|it| text.contains(&format!(" {it}:")))
        .unwrap_or("other")
}

/// Those of its suite, and those that the search of `diff` makes for it. Each has a name of its own.
fn objects_for(file: &Path) -> Vec<Value> {
    let folder = file.with_file_name(".kyverno-test");
    let files = if folder.exists() { files_below(&folder) } else { Vec::new() };
    let mut objects = Vec::from_iter(
        files.iter().flat_map(|it| documents(&std::fs::read_to_string(it).unwrap())),
    );
    objects.retain(|it| {
        it["apiVersion"].as_str().is_some_and(|it| !it.starts_with("cli."))
            && it["kind"].is_string()
    });
    let none =
        Scratch::new().file("none.yaml", policy("Lease", "validate: {pattern: {kind: Lease}}"));
    for seed in ["--seed=1", "--seed=2"] {
        let found = report(&[&"diff", &file, &none.path("none.yaml"), &"--requests=800", &seed])
            .unwrap_or_default();
        let created = found["differences"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["operation"] == "CREATE");
        objects.extend(created.map(|it| it["object"].clone()));
    }
    for (position, object) in objects.iter_mut().enumerate() {
        object["metadata"]["name"] =
            format!("{}-{position}", object["metadata"]["name"].as_str().unwrap_or("a")).into();
    }
    objects
}

#[test]
#[ignore = "make measure-convert"]
fn most_policies_convert() {
    let files = policies(&ORIGINALS);
    let mut counts = BTreeMap::<_, [usize; 2]>::new();
    for (file, result) in
        files.iter().zip(on_all_cores(&files, |it| converted(it, "kyverno", "4000")))
    {
        let [done, all] = counts.entry(sort_of(file)).or_default();
        (*done, *all) = (*done + usize::from(result.is_ok()), *all + 1);
        result.err().inspect(|reason| println!("{}:{reason}", file.file_name().unwrap().display()));
    }
    println!("converted, of all: {counts:?}");
    for (sort, percent) in [("validate", 95), ("mutate", 85), ("other", 80)] {
        assert!(counts[sort][0] * 100 >= counts[sort][1] * percent, "{sort}");
    }
}

/// For each object's name: whether a rule fails, and the object after the mutations. The error says why the CLI cannot tell.
fn by_kyverno(
    policies: &str,
    objects: &[Value],
) -> Result<BTreeMap<String, (bool, Value)>, String> {
    let scratch =
        Scratch::new().file("policies.yaml", policies).file("objects.yaml", stream(objects));
    let run = |flags: &[&str]| {
        let mut cli = Command::new(std::env::var("KYVERNO_CLI").expect("KYVERNO_CLI"));
        cli.current_dir(scratch.path(""))
            .args(["apply", "policies.yaml", "--resource", "objects.yaml"])
            .args(flags)
            .output()
            .unwrap()
    };
    let output = run(&["--policy-report", "--output-format", "json"]);
    let text = String::from_utf8_lossy(&output.stdout);
    if String::from_utf8_lossy(&output.stderr).contains("no schema for") {
        return Err("the CLI mutates a custom kind only with its CRD".to_owned());
    }
    let report = text
        .find("{\"kind\"")
        .and_then(|start| serde_json::from_str::<Value>(text.split_at(start).1).ok())
        .unwrap_or_default();
    let mut results = BTreeMap::<String, (bool, Value)>::from_iter(
        objects
            .iter()
            .map(|it| (it["metadata"]["name"].as_str().unwrap().to_owned(), (false, Value::Null))),
    );
    for result in report["results"].as_array().into_iter().flatten() {
        let own = result["resources"][0]["name"].as_str().and_then(|it| results.get_mut(it));
        own.into_iter()
            .for_each(|it| it.0 |= result["result"] != "pass" && result["result"] != "skip");
    }
    if policies.contains("mutat") {
        run(&["--output", "mutated.yaml"]);
        let mutated =
            documents(&std::fs::read_to_string(scratch.path("mutated.yaml")).unwrap_or_default());
        for object in objects.iter().chain(&mutated) {
            object["metadata"]["name"]
                .as_str()
                .and_then(|it| results.get_mut(it))
                .into_iter()
                .for_each(|it| it.1 = essence(object));
        }
    }
    Ok(results)
}

/// Without what is empty, and without what an API server or the CLI gives each object.
fn essence(value: &Value) -> Value {
    const OWN: [&str; 9] = [
        "clusterIP",
        "clusterIPs",
        "creationTimestamp",
        "managedFields",
        "namespace",
        "nodePort",
        "status",
        "uid",
        "case",
    ];
    match value {
        // An API server adds these before any policy runs.
        Value::Array(items) => {
            items.iter().filter(|it| it["tolerationSeconds"] != 300).map(essence).collect()
        }
        Value::Object(members) => {
            let kept = members.iter().filter(|(key, _)| {
                !OWN.contains(&key.as_str()) && !key.ends_with("controller-uid")
            });
            kept.map(|(key, it)| (key.clone(), essence(it)))
                .filter(|(_, it)| ![json!({}), json!([]), Value::Null].contains(it))
                .collect()
        }
        other => other.clone(),
    }
}

/// The others need a cluster or a registry, or give other results each time.
fn needs_only_the_object(file: &PathBuf) -> bool {
    let text = std::fs::read_to_string(file).unwrap();
    let others = [
        "apiCall",
        "configMap:",
        "imageRegistry",
        "verifyImages",
        " generate:",
        " targets:",
        "CleanupPolicy",
        "namespaceObject",
        "paramKind",
        "random(",
        "time_now",
    ];
    !others.iter().any(|it| text.contains(it))
}

#[test]
#[ignore = "make measure-convert"]
fn kyverno_gives_the_results_what_it_gives_the_originals() {
    let files = Vec::from_iter(policies(&ORIGINALS).into_iter().filter(needs_only_the_object));
    let compared = on_all_cores(&files, |file| {
        let new = stream(&converted(file, "kyverno", "1000").ok()?);
        let objects = objects_for(file);
        let old = by_kyverno(&std::fs::read_to_string(file).unwrap(), &objects).ok()?;
        let new = by_kyverno(&new, &objects)
            .inspect_err(|error| println!("{}: {error}", file.display()))
            .ok()?;
        let differing = Vec::from_iter(old.iter().filter(|(name, it)| new.get(*name) != Some(it)));
        differing.first().inspect(|(name, it)| {
            println!("{}: {name}: {it:?} became {:?}", file.display(), new.get(*name))
        });
        Some([old.len(), differing.len()])
    });
    let sum = |position: usize| compared.iter().flatten().map(|it| it[position]).sum::<usize>();
    println!(
        "{} policies, {} objects, {} differ",
        compared.iter().flatten().count(),
        sum(0),
        sum(1)
    );
    assert!(sum(0) > 0 && sum(1) * 100 < sum(0));
}

/// Gives the documents names of their own, and binds them to the objects with the label `case`.
async fn install(client: &kube::Client, case: &str, documents: Vec<Value>) {
    for mut document in documents {
        let own = |name: &Value| json!(format!("{case}-{}", name.as_str().unwrap()));
        document["metadata"]["name"] = own(&document["metadata"]["name"]);
        if document["kind"].as_str().unwrap().ends_with("Binding") {
            let spec = &mut document["spec"];
            spec["policyName"] = own(&spec["policyName"]);
            spec["matchResources"]["objectSelector"] = json!({"matchLabels": {"case": case}});
            spec.get_mut("validationActions").into_iter().for_each(|it| *it = json!(["Deny"]));
        }
        if let Err((_, message)) =
            send(client, Method::POST, &collection(&document), &document).await
        {
            println!("refused: {message}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "make measure-convert"]
async fn an_api_server_gives_the_results_what_usher_gives_the_originals() {
    let files = policies(&ORIGINALS);
    let cases = on_all_cores(&files, |file| {
        let documents = converted(file, "kubernetes", "1000").ok()?;
        let case = format!("c{}", files.iter().position(|it| it == file)?);
        let mut objects = objects_for(file);
        objects.iter_mut().for_each(|it| it["metadata"]["labels"]["case"] = case.clone().into());
        let scratch = Scratch::new().file("objects.yaml", stream(&objects));
        let expected = report(&[&"apply", file, &"--resource", &scratch.path("objects.yaml")])
            .unwrap_or_default();
        Some((file.clone(), case, documents, objects, expected))
    });
    let plane = ControlPlane::start().await.expect("a control plane");
    let client = &plane.client().await;
    let create = async |object: &Value| {
        send(client, Method::POST, &format!("{}?dryRun=All", collection(object)), object).await
    };
    for (_, case, documents, ..) in cases.iter().flatten() {
        install(client, case, documents.clone()).await;
    }
    let last = Scratch::new().file("last.yaml", policy("ConfigMap", "validate: {deny: {}}"));
    install(client, "last", converted(&last.path("last.yaml"), "kubernetes", "1000").unwrap())
        .await;
    let probe = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "default", "labels": {"case": "last"}}});
    until("the policies", async || create(&probe).await.is_err()).await;
    let mut counts = BTreeMap::<_, usize>::new();
    for (file, _, _, objects, expected) in cases.iter().flatten() {
        for (object, expected) in
            objects.iter().zip(expected["resources"].as_array().into_iter().flatten())
        {
            let placed = |object: &Value, case: Option<&str>| {
                let mut object = object.clone();
                object["metadata"]["namespace"] =
                    Some(expected["namespace"].clone()).filter(|it| it != "").into();
                case.into_iter().for_each(|it| object["metadata"]["labels"]["case"] = it.into());
                object
            };
            let namespace =
                expected["namespace"].as_str().filter(|it| !it.is_empty()).unwrap_or("default");
            _ = send(
                client,
                Method::POST,
                "/api/v1/namespaces",
                &crate::support::api::namespace(namespace, json!({})),
            )
            .await;
            let Ok(plain) =
                create(&placed(expected.get("patched").unwrap_or(object), Some("none"))).await
            else {
                *counts.entry("invalid, or of a custom kind").or_default() += 1;
                continue;
            };
            let fails = expected["results"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["result"] != "pass" && it["result"] != "skip");
            let found = create(&placed(object, None)).await.map(|it| essence(&it));
            let agrees = found.as_ref().map_or(fails, |it| !fails && *it == essence(&plain));
            if !agrees {
                println!(
                    "{}: {}: fails {fails}, and {:.300}",
                    file.display(),
                    object["metadata"]["name"],
                    found.map_or_else(
                        |it| it.1,
                        |it| json!(json_patch::diff(&essence(&plain), &it)).to_string()
                    )
                );
            }
            *counts.entry(if agrees { "agree" } else { "differ" }).or_default() += 1;
        }
    }
    println!("{} policies; objects: {counts:?}", cases.iter().flatten().count());
    assert!(counts.get("differ").unwrap_or(&0) * 100 < counts["agree"]);
}
