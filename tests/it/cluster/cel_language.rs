//! Gives the same CEL to kube-apiserver and to usher, and compares what they refuse, the values
//! and the errors.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::support::cluster::list;
use crate::support::control_plane::ControlPlane;
use crate::support::kyverno::yaml;
use crate::support::review::Review;
use crate::support::{usher, wait};

const SPEC: &str = "
    {one: 1, half: 0.5, big: 9223372036854775807, 'yes': true, none: null, text: héllo 世界,
     time: '2023-12-31T20:30:45.678Z', empty: [], ints: [3, 1, 2], words: [b, é, a],
     ten: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], mixed: [1, a, 2.5, null], nested: [1, [2, [3]]],
     map: {a: 1, b: 2}, labels: {a.io/b: c}, items: [{name: c, port: 80}, {name: b}]}";
const CRD: &str = "
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: samples.usher.test}
    spec:
      group: usher.test
      scope: Namespaced
      names: {kind: Sample, plural: samples}
      versions:
      - name: v1
        served: true
        storage: true
        schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}";
/// The API server cuts warnings short once those of one request are long.
const PER_POLICY: usize = 8;

struct Case {
    number: usize,
    source: String,
    is_stored: bool,
    is_reworded: bool,
    validation: Value,
}

/// A validation shows its value as a key that is missing, since a message could not use the
/// authorizer. Every warning has the number of its case between two `@`.
fn cases() -> Vec<Case> {
    let lines = include_str!("../../fixtures/cel-language.txt").lines().zip(1..);
    let case = |(line, number): (&str, usize)| {
        let source = line
            .trim_start_matches("stored: ")
            .trim_start_matches("reworded: ")
            .replace("$.", "object.spec.");
        let validation = match source.strip_prefix("whole: ") {
            Some(whole) => json!({"expression": whole, "message": format!("@{number}@")}),
            None => {
                let shown = "'%s %s'.format([type(v), dyn(v)])";
                let expression = format!("[{source}].exists(v, {{'@{number}@': true}}[{shown}])");
                json!({"expression": expression})
            }
        };
        let [is_stored, is_reworded] =
            ["stored: ", "reworded: "].map(|mark| line.starts_with(mark));
        Case { number, source, is_stored, is_reworded, validation }
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(case).collect()
}

/// A policy and its binding, for the samples that have its name as a label.
fn policy(name: &str, cases: &[&Case]) -> [Value; 2] {
    let object = |kind: &str, spec| {
        let api_version = "admissionregistration.k8s.io/v1";
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    };
    let rule = json!({
        "apiGroups": ["usher.test"],
        "apiVersions": ["v1"],
        "operations": ["CREATE"],
        "resources": ["samples"],
    });
    let validations: Vec<_> = cases.iter().map(|case| &case.validation).collect();
    let constraints =
        json!({"resourceRules": [rule], "objectSelector": {"matchLabels": {"policy": name}}});
    [
        object(
            "ValidatingAdmissionPolicy",
            json!({"matchConstraints": constraints, "validations": validations}),
        ),
        object(
            "ValidatingAdmissionPolicyBinding",
            json!({"policyName": name, "validationActions": ["Warn"]}),
        ),
    ]
}

/// Why each validation of a report is refused, by its position. Syntax errors are worded freely,
/// and so is what the API server finds only when it builds the program.
fn refusals(report: &str) -> BTreeMap<usize, &str> {
    let mut found = BTreeMap::new();
    for part in report.split("spec.validations[").skip(1) {
        let Some((position, rest)) = part.split_once("].expression") else { continue };
        let message = rest.split_once("<input>:").and_then(|(_, rest)| rest.split_once(": "));
        let message = message
            .and_then(|(_, rest)| rest.lines().next())
            .filter(|message| !message.starts_with("Syntax error"));
        found.entry(position.parse().unwrap()).or_insert(message.unwrap_or_default());
    }
    found
}

/// The cases that both compile. Any other that they do not refuse alike is a difference.
async fn compile<'c>(
    plane: &ControlPlane,
    cases: &[&'c Case],
    differences: &mut Vec<String>,
) -> Vec<&'c Case> {
    let documents = policy("all", cases);
    let theirs = plane.kubectl.dry_run(&documents[0]).await.stderr;
    let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    std::fs::write(&file, list(documents.into()).to_string()).unwrap();
    let ours = usher::command().arg("check").arg(file.path()).output().unwrap();
    let ours = String::from_utf8([ours.stdout, ours.stderr].concat()).unwrap();
    let (theirs, ours, mut compiled) = (refusals(&theirs), refusals(&ours), Vec::new());
    for (position, case) in cases.iter().enumerate() {
        match (theirs.get(&position), ours.get(&position)) {
            (None, None) => compiled.push(*case),
            (Some(theirs), Some(ours)) if case.is_reworded || ours.starts_with(theirs) => {}
            (theirs, ours) => differences.push(format!(
                "{}\n  the API server refuses: {theirs:?}\n  usher refuses: {ours:?}",
                case.source
            )),
        }
    }
    compiled
}

fn outcome<'w>(warnings: &[&'w str], case: &Case) -> Option<&'w str> {
    warnings.iter().copied().find(|warning| warning.contains(&format!("@{}@", case.number)))
}

#[tokio::test]
async fn expressions_mean_what_they_mean_to_the_api_server() {
    let Some(plane) = ControlPlane::start().await else { return };
    if !plane.is_at_least(34, "the comparison of CEL") {
        return;
    }
    plane.kubectl.apply(&yaml(CRD)).await.succeeds();
    let (cases, mut differences, mut compiled) = (cases(), Vec::new(), Vec::new());
    assert!(cases.len() >= 300);
    let (stored, new): (Vec<_>, Vec<_>) = cases.iter().partition(|case| case.is_stored);
    for cases in new.chunks(50) {
        compiled.extend(compile(&plane, cases, &mut differences).await);
    }

    let batches: Vec<_> = compiled.chunks(PER_POLICY).chain(stored.chunks(PER_POLICY)).collect();
    let (mut all, mut submitted) = (Vec::new(), Vec::new());
    for (index, batch) in batches.iter().enumerate() {
        let [policy, binding] = policy(&format!("p{index}"), batch);
        all.extend([policy.clone(), binding.clone()]);
        if batch[0].is_stored {
            plane.store(&format!("validatingadmissionpolicies/p{index}"), &policy).await
        } else {
            submitted.push(policy)
        }
        submitted.push(binding);
    }
    plane.kubectl.submit("create", &list(submitted)).await.succeeds();
    let usher = plane.usher().await.policies(&list(all).to_string()).start().await;
    let user = plane.kubectl.run("auth whoami -o json").await.json()["status"]["userInfo"].take();

    for (index, batch) in batches.iter().enumerate() {
        let metadata =
            json!({"name": "a", "namespace": "default", "labels": {"policy": format!("p{index}")}});
        let sample = json!({
            "apiVersion": "usher.test/v1",
            "kind": "Sample",
            "metadata": metadata,
            "spec": yaml(SPEC),
        });
        let theirs = wait::until_ok("the policy to warn", async || {
            let output = plane.kubectl.dry_run(&sample).await;
            if output.stderr.starts_with("Warning: ") {
                Ok(output.stderr)
            } else {
                Err(output.stderr)
            }
        })
        .await;
        let theirs: Vec<_> =
            theirs.lines().map(|line| line.trim_start_matches("Warning: ")).collect();
        let answer = usher.validate(&Review::create(sample).with("userInfo", user.clone())).await;
        for case in *batch {
            let (theirs, ours) = (outcome(&theirs, case), outcome(&answer.warnings(), case));
            if theirs != ours || theirs.is_none() {
                let [theirs, ours] = [theirs, ours]
                    .map(|warning| warning.and_then(|it| it.rsplit("resulted in error: ").next()));
                differences.push(format!(
                    "{}\n  the API server: {theirs:?}\n  usher: {ours:?}",
                    case.source
                ));
            }
        }
    }
    println!("{} expressions, of which {} compile", cases.len(), compiled.len() + stored.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
