//! Messages, exclusions and mistakes in a policy. The checks themselves have the corpus.

use usher_core::budget::Lane;
use usher_core::json::Arena;
use usher_core::spec::Diagnostics;
use usher_core::testing::yaml;

use super::*;

pub fn compile(text: &str) -> (Standard, Vec<String>) {
    let arena = Arena::new();
    let diagnostics = Diagnostics::default();
    let standard = Standard::compile(&Field::root(yaml(&arena, text), &diagnostics));
    (standard, diagnostics.into_vec().iter().map(ToString::to_string).collect())
}

fn evaluate(standard: &Standard, kind: &str, object: &str) -> Result<Vec<Violation>, String> {
    standard.evaluate(kind, yaml(&Arena::new(), object), &[], &Budget::offline()).unwrap()
}

#[test]
fn a_message_names_the_fields_of_the_controller() {
    let (standard, _) = compile("{level: restricted, version: v1.30}");
    let object = "spec: {template: {spec: {volumes: [{nfs: {}}], containers: [{securityContext: {
        runAsNonRoot: true, allowPrivilegeEscalation: false, capabilities: {drop: [B, A]}}}]}}}";
    let violations = evaluate(&standard, "Job", object).unwrap();
    assert_eq!(
        standard.message("pss", &violations),
        "Validation rule 'pss' failed. It violates PodSecurity \"restricted:v1.30\": \
         (Forbidden reason: unrestricted capabilities, field error list: \
         [spec.template.spec.containers[0].securityContext.capabilities.drop is forbidden, \
         forbidden values found: [A B]])\
         (Forbidden reason: restricted volume types, field error list: \
         [spec.template.spec.volumes[0].nfs: Forbidden])\
         (Forbidden reason: seccompProfile, field error list: \
         [spec.template.spec.containers[0].securityContext.seccompProfile.type: Required value])"
    );
}

#[test]
fn an_exclusion_covers_its_images_field_and_values_only() {
    let pod = "spec: {hostPID: true, containers: [
        {image: 'a:1', ports: [{hostPort: 80}]}, {image: b, ports: [{hostPort: 443}]}]}";
    let [pid, a, b] = [
        "spec.hostPID",
        "spec.containers[0].ports[0].hostPort",
        "spec.containers[1].ports[0].hostPort",
    ];
    let ports = "controlName: Host Ports, restrictedField: 'spec.containers[*].ports[*].hostPort'";
    for (exclusion, expected) in [
        ("controlName: Host Namespaces".to_owned(), vec![a]),
        (
            "controlName: Host Namespaces, restrictedField: spec.hostIPC, values: ['*']".to_owned(),
            vec![pid, a],
        ),
        ("controlName: Host Ports, images: ['a:*']".to_owned(), vec![pid, b]),
        (format!("{ports}, images: ['*'], values: ['8?']"), vec![pid, b]),
        (format!("{ports}, images: ['*'], values: ['80', '443']"), vec![pid]),
    ] {
        let (standard, mistakes) =
            compile(&format!("{{level: baseline, exclude: [{{{exclusion}}}]}}"));
        assert_eq!(mistakes, [""; 0]);
        let violations = evaluate(&standard, "Pod", pod).unwrap();
        let paths: Vec<_> = violations.iter().filter_map(Violation::path).collect();
        assert_eq!(paths, expected, "{exclusion}");
    }
}

#[test]
fn mistakes_in_a_policy_have_their_paths() {
    let (_, mistakes) = compile(
        "{level: baseline, version: '1.25', exclude: [{controlName: Capabilities, values: [a]},
          {controlName: Volume Types, images: [a], restrictedField: a}, {}]}",
    );
    assert_eq!(
        mistakes,
        [
            "version: expected latest or v1.<minor>, found \"1.25\"",
            "exclude[0].controlName: exclude.images must be specified for the container level control",
            "exclude[0].restrictedField: restrictedField is required",
            "exclude[1].controlName: exclude.images must not be specified for the pod level control",
            "exclude[1].values: values is required",
            "exclude[1].controlName: Invalid control name defined at the given level",
            "exclude[2].controlName: a value is required",
        ]
    );
}

#[test]
fn what_cannot_be_checked_does_not_pass() {
    let (standard, _) = compile("{level: baseline}");
    for (kind, object, expected) in [
        ("Service", "{}", "could not find correct resource type"),
        ("Pod", "spec: {hostPID: 'true'}", "hostPID: expected true or false, found a string"),
        ("Pod", "spec: {containers: [a]}", "securityContext: expected it in a map, found a string"),
    ] {
        assert_eq!(evaluate(&standard, kind, object).unwrap_err(), expected);
    }
    let arena = Arena::new();
    let large = yaml(&arena, &format!("spec: {{containers: [{}]}}", "{},".repeat(2000)));
    let halt = standard.evaluate("Pod", large, &[], &Budget::new(Lane::Inline, None)).unwrap_err();
    assert_eq!(halt, Halt::Move(Lane::Blocking));
}
