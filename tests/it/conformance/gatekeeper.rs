//! Gatekeeper's library, and the fixtures of gator.

use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{Tally, corpus, read};
use crate::cli::{Scratch, run_in, yaml};
use crate::support::cluster::list;
use crate::support::control_plane::ControlPlane;
use crate::support::wait;

const CASES: usize = 201;

fn statuses(report: &Value) -> impl Iterator<Item = (&Value, bool)> {
    let suites =
        report["suites"].as_array().unwrap().iter().inspect(|it| assert_eq!(it.get("error"), None));
    suites
        .flat_map(|suite| suite["cases"].as_array().unwrap())
        .map(|case| (case, case["status"] == "passed"))
}

#[test]
fn gatekeeper_library() {
    let Some(folder) = corpus::find("gatekeeper-library/library") else { return };
    let mut tally = Tally::default();
    for engine in [&[][..], &["--gatekeeper-prefer-rego"]] {
        let report =
            run_in(&folder, ["test", ".", "-o", "json"].iter().chain(engine).copied(), "").json();
        statuses(&report)
            .for_each(|(case, passed)| tally.check(passed, || format!("{engine:?}: {case}")));
    }
    tally.finish("gatekeeper-library", 2 * CASES);
}

#[test]
fn the_librarys_mutators_load() {
    let Some(folder) = corpus::find("gatekeeper-library/mutation") else { return };
    let mut tally = Tally::default();
    for file in WalkDir::new(folder).into_iter().map(|entry| entry.unwrap().into_path()) {
        if file.is_file() && read(&file).contains("apiVersion: mutations.gatekeeper.sh") {
            let checked = Scratch::new().pipe(&read(&file), "check -");
            tally.check(checked.code == 0, || format!("{}: {}", file.display(), checked.stdout));
        }
    }
    tally.finish("gatekeeper-mutators", 5);
}

#[test]
fn each_case_fails_with_the_opposite_assertions() {
    let Some(folder) = corpus::find("gatekeeper-library/library") else { return };
    let mut scratch = Scratch::new();
    let files = WalkDir::new(folder.canonicalize().unwrap())
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    for (number, file) in files.filter(|file| file.ends_with("suite.yaml")).enumerate() {
        let mut suite = yaml(&read(&file));
        let absolute =
            |path: &mut Value| *path = json!(file.with_file_name(path.as_str().unwrap()));
        for test in suite["tests"].as_array_mut().unwrap() {
            ["template", "constraint"].iter().for_each(|key| absolute(&mut test[key]));
            for case in test["cases"].as_array_mut().unwrap() {
                absolute(&mut case["object"]);
                case["inventory"].as_array_mut().into_iter().flatten().for_each(absolute);
                for assertion in case["assertions"].as_array_mut().unwrap() {
                    let expects_none =
                        [json!(false), json!("no"), json!(0)].contains(&assertion["violations"]);
                    assertion["violations"] = json!(if expects_none { "yes" } else { "no" });
                }
            }
        }
        scratch = scratch.file(&format!("{number}.yaml"), suite.to_string());
    }
    let report = scratch.run("test . -o json").json();
    let mut tally = Tally::default();
    for (case, _) in statuses(&report) {
        tally.check(case["reason"].as_str().is_some_and(|it| it.starts_with("expected ")), || {
            case.to_string()
        });
    }
    tally.finish("gatekeeper-swapped", CASES);
}

#[test]
fn gators_fixtures() {
    let Some(folder) = corpus::find("gatekeeper/test/gator") else { return };
    let mut tally = Tally::default();
    let report = run_in(&folder, ["test", "verify", "-o", "json"], "").json();
    statuses(&report).for_each(|(case, passed)| tally.check(passed, || case.to_string()));

    // usher puts an object that names no namespace into `default`.
    let objects = |text: &str| {
        let mut all: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
        all.iter_mut().for_each(|it| {
            _ = it["metadata"]
                .as_object_mut()
                .unwrap()
                .entry("namespace")
                .or_insert("default".into())
        });
        all
    };
    for fixture in std::fs::read_dir(folder.join("expand/fixtures"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        let expected = objects(&read(&fixture.join("output/output.yaml")));
        if expected.is_empty() {
            tally.skip(
                "gator fails for a Namespace that no file has, and usher takes it to have no label",
            );
            continue;
        }
        let expanded = run_in(&fixture, ["apply", "input", "-r", "input", "--expand"], "");
        tally.check(objects(&expanded.stdout) == expected, || {
            format!("{}: {expanded:?}", fixture.display())
        });
    }
    tally.finish("gator", 10);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cluster_takes_each_template_and_constraint_of_the_library() {
    let Some(folder) = corpus::find("gatekeeper-library/library") else { return };
    let mut tally = Tally::default();
    let Some(plane) = ControlPlane::start().await else {
        tally.skip("there is no control plane; set KUBEBUILDER_ASSETS");
        return tally.finish("gatekeeper-cluster", 0);
    };
    let installation = plane.install("--set dialects.gatekeeper.enabled=true,dialects.kyverno.enabled=false,preview.enabled=false").await;
    let (_usher, kubectl) = (installation.replica().await, &installation.plane.kubectl);
    let named = |name: &str| {
        let files = WalkDir::new(&folder).into_iter().map(|entry| entry.unwrap().into_path());
        Vec::from_iter(files.filter(|file| file.ends_with(name)).map(|file| yaml(&read(&file))))
    };
    installation.store(&list(named("template.yaml"))).await;
    let templates = wait::until_ok("the status of each template", async || {
        let all = installation.items("/apis/templates.gatekeeper.sh/v1/constrainttemplates").await;
        let waiting = all.iter().find(|it| it["status"]["created"].is_null());
        waiting.map(|it| it["metadata"]["name"].to_string()).map_or(Ok(all.clone()), Err)
    })
    .await;
    templates
        .iter()
        .for_each(|it| tally.check(it["status"]["created"] == true, || it["status"].to_string()));
    let mut constraints = named("constraint.yaml");
    constraints
        .iter_mut()
        .enumerate()
        .for_each(|(number, it)| it["metadata"] = json!({"name": format!("c{number}")}));
    let stored = wait::until_ok("the constraints", async || {
        kubectl
            .submit("create --dry-run=server --validate=warn -o name", &list(constraints.clone()))
            .await
            .into_result()
    })
    .await;
    stored.lines().for_each(|line| {
        tally.check(line.contains(".constraints.gatekeeper.sh/"), || line.to_owned())
    });
    tally.finish("gatekeeper-cluster", templates.len() + constraints.len());
}
