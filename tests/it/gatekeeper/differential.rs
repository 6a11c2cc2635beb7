//! Compares the messages of the library's templates with those of the program that `GATOR` names, on seeded
//! changes of the library's objects. `make differential-gatekeeper` runs it.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};
use usher_core::testing::corpus;
use walkdir::WalkDir;

use crate::cli::{Scratch, yaml};
use crate::support::tool::variable;

const CHANGES_PER_OBJECT: usize = 25;
const VALUES: &str = "[true, false, 0, 1, 70000, '', '0', '1Gi', '*', Unconfined, [], {}, [ALL]]";

fn pointers(value: &Value, at: &str, all: &mut Vec<String>) {
    let keys = value
        .as_object()
        .into_iter()
        .flat_map(|it| it.keys().map(|key| key.replace('~', "~0").replace('/', "~1")));
    for key in keys.chain((0..value.as_array().map_or(0, Vec::len)).map(|it| it.to_string())) {
        all.push(format!("{at}/{key}"));
        pointers(value.pointer(&format!("/{key}")).unwrap(), &format!("{at}/{key}"), all);
    }
}

/// With one or two values outside its metadata replaced or removed.
fn changed(mut object: Value, random: &mut fastrand::Rng) -> Value {
    for _ in 0..random.usize(1..=2) {
        let mut all = Vec::new();
        pointers(&object, "", &mut all);
        all.retain(|it| {
            !["/apiVersion", "/kind", "/metadata"].iter().any(|start| it.starts_with(start))
        });
        let Some(pointer) = random.choice(&all) else { break };
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        let mut values = yaml(VALUES).as_array().unwrap().clone();
        values.extend(random.choice(&all).and_then(|other| object.pointer(other)).cloned());
        match object.pointer_mut(parent).unwrap().as_object_mut().filter(|_| random.bool()) {
            Some(members) => drop(members.remove(key)),
            None => *object.pointer_mut(pointer).unwrap() = random.choice(values).unwrap(),
        }
    }
    object
}

/// Each violation as the name of its object and its message.
fn violations(scratch: &Scratch, engine_flags: [&str; 2]) -> [BTreeSet<(String, String)>; 2] {
    // Where an expression of CEL meets several errors, the two may name different ones.
    let pair = |name: &Value, message: &Value| {
        let message = message.as_str().unwrap().split("resulted in error").next().unwrap();
        (name.as_str().unwrap().to_owned(), message.to_owned())
    };
    let applied = scratch
        .run(&format!(
            "apply policies.yaml -r objects.yaml --as-written -o json {}",
            engine_flags[0]
        ))
        .json();
    let own = applied["resources"].as_array().unwrap().iter().flat_map(|resource| {
        let results =
            resource["results"].as_array().unwrap().iter().filter(|it| it["result"] != "pass");
        results.map(|result| pair(&resource["name"], &result["message"]))
    });
    let mut gator = Command::new(variable("GATOR").expect("GATOR is not set"));
    let arguments = ["test", "-o=json", "-f=policies.yaml", "-f=objects.yaml", engine_flags[1]];
    let printed = gator.current_dir(scratch.path("")).args(arguments).output().unwrap();
    let results: Option<Vec<Value>> =
        serde_json::from_slice(&printed.stdout).unwrap_or_else(|_| panic!("{printed:?}"));
    // gator reviews the policies too.
    let results = results
        .iter()
        .flatten()
        .filter(|it| !it["violatingObject"]["apiVersion"].to_string().contains("gatekeeper.sh"));
    [
        own.collect(),
        results.map(|it| pair(&it["violatingObject"]["metadata"]["name"], &it["msg"])).collect(),
    ]
}

#[test]
#[ignore = "needs gator"]
fn each_template_says_what_it_says_in_gator() {
    let folder = corpus::find("gatekeeper-library/library").expect("there is no corpus");
    let files = WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    let mut random = fastrand::Rng::with_seed(1);
    let (mut reviews, mut agreements, mut differences) = (0, 0, Vec::new());
    for file in files.filter(|file| file.ends_with("suite.yaml")) {
        let read = |name: &Value| {
            yaml(&std::fs::read_to_string(file.with_file_name(name.as_str().unwrap())).unwrap())
        };
        let stream = |all: &[Value]| String::from_iter(all.iter().map(|it| format!("---\n{it}\n")));
        for test in read(&json!("suite.yaml"))["tests"].as_array().unwrap() {
            let given = test["cases"].as_array().unwrap().iter().map(|case| read(&case["object"]));
            let given = given
                .filter(|it| it["kind"] != "AdmissionReview")
                .flat_map(|it| vec![it; CHANGES_PER_OBJECT]);
            let objects = Vec::from_iter(given.enumerate().map(|(number, object)| {
                let mut object = changed(object, &mut random);
                object["metadata"]["name"] = format!("o{number}").into();
                if !["Namespace", "ClusterRole", "ClusterRoleBinding"]
                    .contains(&object["kind"].as_str().unwrap())
                {
                    object["metadata"]["namespace"] = "default".into();
                }
                object
            }));
            let policies = stream(&[read(&test["template"]), read(&test["constraint"])]);
            let scratch = Scratch::new()
                .file("policies.yaml", &policies)
                .file("objects.yaml", stream(&objects));
            let engines = [
                ["--gatekeeper-prefer-rego", "--enable-k8s-native-validation=false"],
                ["", "--enable-k8s-native-validation"],
            ];
            let count = if objects.is_empty() {
                0
            } else {
                1 + usize::from(policies.contains("K8sNativeValidation"))
            };
            for flags in engines.into_iter().take(count) {
                let [own, theirs] = violations(&scratch, flags);
                reviews += objects.len();
                agreements += own.intersection(&theirs).count();
                differences.extend(own.symmetric_difference(&theirs).map(|it| {
                    let side = if own.contains(it) { "usher" } else { "gator" };
                    format!(
                        "{} {}: only {side} says {:?} of {}",
                        test["name"],
                        flags[0],
                        it.1,
                        objects[it.0.trim_start_matches('o').parse::<usize>().unwrap()]
                    )
                }));
            }
        }
    }
    println!(
        "{reviews} reviews, {agreements} violations with the same message, {} differences",
        differences.len()
    );
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
