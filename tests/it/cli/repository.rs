//! Folders that hold a GitOps repository, with the real kubectl, helm and git.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use serde_json::{Value, json};

use super::{Output, Scratch, output_of, policy};
use crate::support::control_plane::assets;
use crate::support::repo_path;

const POD: &str = "apiVersion: v1
kind: Pod
metadata: {name: web}
spec:
  containers:
    - name: web
      image: web:latest
";
const PATCH: &str = "{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: web, image: 'web:1'}]}}";
const TEMPLATE: &str = "{{- if .Values.tag }}
apiVersion: v1
kind: Pod
metadata: {name: {{ .Release.Name }}}
spec: {containers: [{name: web, image: 'web:{{ .Values.tag }}'}]}
{{- end }}
";

fn pinning() -> Scratch {
    let rule = "validate: {message: pin it, pattern: {spec: {containers: [{image: '!*:latest'}]}}}";
    Scratch::new().file("policies/p.yaml", policy("Pod", rule))
}

fn with_chart(scratch: Scratch) -> Scratch {
    scratch
        .file("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}")
        .file("chart/values.yaml", "tag: latest")
        .file("chart/templates/pod.yaml", TEMPLATE)
}

fn with_overlays(scratch: Scratch) -> Scratch {
    scratch
        .file("base/kustomization.yaml", "resources: [pod.yaml]")
        .file("base/pod.yaml", POD)
        .file("dev/kustomization.yaml", "{namespace: dev, resources: [../base]}")
        .file("stage/kustomization.yaml", "{namespace: stage, resources: [../base]}")
        .file(
            "prod/kustomization.yaml",
            "{namespace: prod, resources: [../base], patches: [{path: pin.yaml}]}",
        )
        .file("prod/pin.yaml", PATCH)
}

/// Nothing if kubectl and helm are not installed.
fn command(scratch: &Scratch, program: &str) -> Option<Command> {
    let own = std::path::Path::new(env!("CARGO_BIN_EXE_usher")).parent().unwrap();
    let mut command = Command::new(program);
    command.env_clear().env("HOME", scratch.path(".home")).current_dir(scratch.path(""));
    command.env("PATH", format!("{}:{}:/usr/bin:/bin", own.display(), assets()?.display()));
    Some(command)
}

pub fn rendering(scratch: &Scratch, line: &str) -> Option<Output> {
    let mut command = command(scratch, env!("CARGO_BIN_EXE_usher"))?;
    command.args(line.split_whitespace());
    Some(output_of(command, ""))
}

pub fn commit(scratch: &Scratch) {
    for line in
        ["init -q", "add -A", "-c user.name=test -c user.email=test@example.com commit -qm test"]
    {
        let status =
            Command::new("git").current_dir(scratch.path("")).args(line.split(' ')).status();
        assert!(status.unwrap().success());
    }
}

/// Each Pod with its verdict and what has rendered it.
fn pods(report: &Value) -> Vec<String> {
    let pods = report["resources"].as_array().unwrap().iter().filter(|it| it["kind"] == "Pod");
    let text = |it: &Value| it.as_str().unwrap_or("-").to_owned();
    let mut all = Vec::from_iter(pods.map(|it| {
        format!(
            "{}/{} {} {}",
            text(&it["namespace"]),
            text(&it["name"]),
            it["allowed"],
            text(&it["renderedBy"])
        )
    }));
    all.sort();
    all
}

#[test]
fn each_root_is_rendered_and_failures_are_told_by_workload_at_their_source() {
    let scratch = with_chart(with_overlays(pinning()));
    let Some(applied) = rendering(&scratch, "apply . --resource .") else { return };
    let headings = Vec::from_iter(
        applied.stdout.lines().filter(|it| !it.starts_with("  ") || it.contains("the same")),
    );
    let expected = [
        "denied  Pod dev/web (./base/pod.yaml:1, by ./dev)",
        "  the same for Pod stage/web (./base/pod.yaml:1, by ./stage)",
        "denied  Pod default/release-name (./chart/templates/pod.yaml:3, by ./chart)",
        "4 of 5 objects met a rule",
        "2 allowed (0 patched), 3 denied",
    ];
    assert_eq!((applied.code, headings), (1, expected.into()), "{applied:?}");
    assert!(
        rendering(&scratch, "apply policies -r . --all")
            .unwrap()
            .stdout
            .contains("allowed Pod prod/web")
    );

    let sarif =
        rendering(&scratch, "apply policies -r . --exclude chart --exclude /stage -o sarif")
            .unwrap()
            .json();
    let [result] = &sarif["runs"][0]["results"].as_array().unwrap()[..] else { panic!("{sarif}") };
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        (&place["artifactLocation"]["uri"], &place["region"]["startLine"]),
        (&json!("base/pod.yaml"), &json!(7))
    );
    let annotated = rendering(&scratch, "apply policies -r dev -o github").unwrap().stdout;
    assert!(
        annotated.starts_with(
            "::error file=base/pod.yaml,line=7,title=p/r::Pod/dev/web: validation error: pin it"
        ),
        "{annotated}"
    );
    assert_eq!(annotated.lines().count(), 3, "{annotated}");
}

#[test]
fn without_the_programs_templates_and_patches_are_left_out() {
    let scratch = with_chart(with_overlays(pinning()));
    let mut command = Command::new(env!("CARGO_BIN_EXE_usher"));
    command
        .env("PATH", scratch.path("none"))
        .current_dir(scratch.path(""))
        .args("apply policies -r . -o json".split(' '));
    let report = output_of(command, "").json();
    assert_eq!(pods(&report), ["default/web false -"]);
    let causes = Vec::from_iter(
        report["unchecked"].as_array().unwrap().iter().map(|it| it["cause"].as_str().unwrap()),
    );
    let unpatched =
        "neither kustomize nor kubectl is installed, so its files are read without patches";
    assert_eq!(
        causes,
        [unpatched, unpatched, unpatched, "helm is not installed, so the chart is left out"]
    );
}

#[test]
fn a_release_is_rendered_with_its_own_values_and_its_source_not_again() {
    let releases = "
{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: a, namespace: flux}, spec: {targetNamespace: shop,
  chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: own}}}, valuesFrom: [{kind: ConfigMap, name: values}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: values, namespace: flux}, data: {values.yaml: 'tag: v1'}}
---
{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: b, namespace: flux}, spec: {values: {tag: v1},
  chart: {spec: {chart: chart, sourceRef: {kind: GitRepository, name: own}}}, postRenderers: [{kustomize: {images: [{name: web, newTag: latest}]}}]}}
---
{apiVersion: helm.toolkit.fluxcd.io/v2, kind: HelmRelease, metadata: {name: c}, spec: {chart: {spec: {chart: chart, sourceRef: {kind: HelmRepository}}}}}
---
{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: d}, spec: {destination: {namespace: argo},
  source: {path: chart, helm: {parameters: [{name: tag, value: v2}]}}}}
---
{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: e}, spec: {destination: {namespace: argo},
  source: {path: base, kustomize: {namePrefix: e-, images: ['web:3']}}}}
---
{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: f}, spec: {path: ./plain, targetNamespace: f,
  sourceRef: {kind: GitRepository, name: own}, commonMetadata: {labels: {a: b}}, postBuild: {substitute: {TAG: latest}}}}
---
{apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: self}, spec: {path: ./cluster, sourceRef: {kind: GitRepository, name: own}}}";
    let scratch = with_chart(pinning())
        .file("cluster/releases.yaml", releases)
        .file("base/kustomization.yaml", "resources: [pod.yaml]")
        .file("base/pod.yaml", POD)
        .file("plain/pod.yaml", POD.replace("latest", "${TAG}"));
    let expected = [
        "argo/d true Application d",
        "argo/e-web true Application e",
        "f/web false Kustomization f",
        "flux/b false HelmRelease b",
        "shop/shop-a true HelmRelease a",
    ];
    for folder in [".", "cluster"] {
        let Some(applied) = rendering(&scratch, &format!("apply policies -r {folder} -o json"))
        else {
            return;
        };
        assert_eq!(pods(&applied.json()), expected, "{applied:?}");
        let [gap] = &applied.json()["unchecked"].as_array().unwrap().clone()[..] else {
            panic!("{applied:?}")
        };
        assert_eq!(
            (&gap["line"], &gap["cause"]),
            (&json!(10), &json!("HelmRelease c: its chart is not in this repository"))
        );
    }
}

#[test]
fn nothing_is_downloaded_and_no_plugin_runs() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let plugin = "{apiVersion: example.com/v1, kind: Own, metadata: {name: a, annotations: {config.kubernetes.io/function: 'exec: {path: ./none}'}}}";
    let scratch = pinning()
        .file("a/kustomization.yaml", "resources: [../below]")
        .file("below/kustomization.yaml", format!("resources: ['{url}/a.yaml']"))
        .file("b/kustomization.yaml", format!("patches: [{{path: '{url}/b.yaml'}}]"))
        .file("c/kustomization.yaml", "generators: [own.yaml]")
        .file("c/own.yaml", plugin)
        .file("d/Chart.yaml", format!("{{apiVersion: v2, name: d, version: 1.0.0, dependencies: [{{name: e, version: 1.0.0, repository: '{url}'}}]}}"));
    let Some(checked) = rendering(&scratch, "check .") else { return };
    assert_eq!(
        (checked.code, checked.stdout.matches("only --fetch downloads").count()),
        (0, 3),
        "{checked:?}"
    );
    assert!(checked.stdout.contains("it needs a plugin"), "{checked:?}");
    assert!(server.accept().is_err());
}

#[test]
fn other_files_are_passed_over_and_a_broken_manifest_fails_at_the_end() {
    let scratch = pinning()
        .file("pod.yaml", POD)
        .file("mkdocs.yml", "a: !!python/name:b [\n")
        .file("tsconfig.json", "{ // a comment\n}")
        .file("values.yaml", "metadata: {a: b}")
        .file(".gitignore", "out/\n")
        .file("out/pod.yaml", POD)
        .file("ansible.yaml", "apiVersion: v1\n{% if a %}\nkind: Pod")
        .file("test/ready.yaml", "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: p}, status: {ready: true}}")
        .file("test/stored.yaml", POD)
        .file("test/chainsaw-test.yaml", "{apiVersion: chainsaw.kyverno.io/v1alpha1, kind: Test, spec: {steps: [{try: [{assert: {file: stored.yaml}}]}]}}");
    let checked = scratch.run("check .");
    assert_eq!(
        (checked.code, &*checked.stdout),
        (
            0,
            "not checked: ./ansible.yaml: it is a template, and of no chart\n1 of 1 policy will run\n"
        )
    );
    assert_eq!(pods(&scratch.run("apply . -r . -o json").json()), ["default/web false -"]);

    let scratch = scratch.file("a.yaml", "apiVersion: v1\nkind: Pod\nmetadata: [\n");
    let applied = scratch.run("apply policies -r .");
    assert!(
        applied.code == 2
            && applied.stderr.starts_with("error: ./a.yaml:")
            && applied.stdout.contains("denied  Pod"),
        "{applied:?}"
    );
    assert_eq!(scratch.run("apply policies -r . --stdin").stdout, "");
    assert_eq!(scratch.run("apply policies -r . --exclude a.yaml").code, 1);
}

#[test]
fn a_policy_in_a_file_is_left_to_another_engine() {
    let left = policy("Pod", "validate: {assert: {a: b}}")
        .replace("name: p}", "name: q, labels: {engine: kyverno}}");
    let scratch = pinning().file("policies/q.yaml", left);
    assert_eq!(scratch.run("check policies").code, 1);
    assert_eq!(
        scratch.run("check policies --leave-policies engine=kyverno").stdout,
        "1 of 1 policy will run\n"
    );
}

#[test]
fn an_old_version_makes_an_update() {
    let rule = "validate: {deny: {conditions: [{key: \"{{ request.oldObject.spec.containers[0].image || '' }}\", operator: Equals, value: 'web:1'}]}}";
    let scratch = Scratch::new()
        .file(
            "p.yaml",
            policy(
                "Pod",
                &rule.replace("validate: {", "validate: {allowExistingViolations: false, "),
            ),
        )
        .file("new.yaml", POD)
        .file("old.yaml", PATCH);
    assert_eq!(scratch.run("apply p.yaml -r new.yaml").code, 0);
    assert_eq!(scratch.run("apply p.yaml -r new.yaml --old-resource old.yaml").code, 1);
}

#[test]
fn only_a_violation_that_the_baseline_lacks_fails_also_in_the_action() {
    let scratch = with_overlays(pinning());
    commit(&scratch);
    let Some(same) = rendering(&scratch, "apply policies -r . --baseline HEAD") else { return };
    assert!(
        same.code == 0
            && same.stdout.ends_with("2 denied; the baseline has 2 violations already\n"),
        "{same:?}"
    );

    let scratch = scratch.file("prod/pin.yaml", POD);
    let action = super::yaml(&std::fs::read_to_string(repo_path("action.yml")).unwrap());
    let mut step = command(&scratch, "bash").unwrap();
    step.args(["-euc", action["runs"]["steps"][1]["run"].as_str().unwrap()]);
    step.envs([
        ("POLICIES", "policies\n"),
        ("RESOURCES", "dev\nprod"),
        ("BASELINE", "HEAD"),
        ("EXCLUDE", ""),
        ("FLAGS", ""),
    ]);
    let changed = output_of(step, "");
    let errors = Vec::from_iter(changed.stdout.lines().filter(|it| it.starts_with("::error")));
    assert!(
        changed.code == 1 && matches!(errors[..], [only] if only.contains("Pod/prod/web")),
        "{changed:?}"
    );
    assert_eq!(rendering(&scratch, "apply policies -r . --baseline none").unwrap().code, 2);
}

#[test]
fn each_hook_runs_as_pre_commit_would_run_it() {
    let scratch = with_overlays(pinning());
    commit(&scratch);
    let hooks = super::yaml(&std::fs::read_to_string(repo_path(".pre-commit-hooks.yaml")).unwrap());
    let codes = |scratch: &Scratch| {
        let run = |hook: &Value| {
            let arguments = Vec::from_iter(
                hook["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap()),
            );
            let entry = hook["entry"].as_str().unwrap().strip_prefix("usher ").unwrap();
            Some(rendering(scratch, &format!("{entry} {}", arguments.join(" ")))?.code)
        };
        hooks.as_array().unwrap().iter().map(run).collect::<Option<Vec<_>>>()
    };
    let Some(unchanged) = codes(&scratch) else { return };
    assert_eq!(unchanged, [0, 0]);
    assert_eq!(codes(&scratch.file("prod/pin.yaml", POD)).unwrap(), [0, 1]);
}

#[test]
fn fetch_downloads_what_a_kustomization_names() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let resources = format!("resources: ['http://{}/pod.yaml']", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in server.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            write!(stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{POD}", POD.len())
                .unwrap();
        }
    });
    let scratch = pinning().file("app/kustomization.yaml", resources);
    let Some(applied) = rendering(&scratch, "apply policies -r app --fetch") else { return };
    assert!(applied.code == 1 && applied.stdout.contains("pin it"), "{applied:?}");
}

#[test]
fn an_old_violation_of_a_policy_in_cel_hides_no_new_one() {
    let policy = super::diff::in_cel("pods", "object.spec.containers.all(c, c.image != 'bad')")
        .replace("}]}}", "}, {\"expression\": \"!has(object.spec.hostPID)\"}]}}");
    let pod = |containers: &[(&str, &str)], other: Value| {
        let containers = Vec::from_iter(
            containers.iter().map(|(name, image)| json!({"name": name, "image": image})),
        );
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"containers": containers, "hostPID": other}}).to_string()
    };
    let mut scratch = Scratch::new()
        .file("policies/p.yaml", policy)
        .file("apps/pod.json", pod(&[("a", "bad")], Value::Null));
    commit(&scratch);
    for (changed, code) in [
        (pod(&[("first", "good"), ("a", "bad")], Value::Null), 0),
        (pod(&[("a", "bad"), ("b", "bad")], Value::Null), 1),
        (pod(&[("a", "bad")], true.into()), 1),
    ] {
        scratch = scratch.file("apps/pod.json", &changed);
        let output = scratch.run("apply policies -r apps --baseline HEAD");
        assert_eq!(
            (output.code, output.stdout.contains("new: ")),
            (code, code == 1),
            "{changed}: {output:?}"
        );
    }
}

#[test]
fn nothing_is_left_unchecked_in_silence() {
    let hook = TEMPLATE
        .replace("metadata: {", "metadata: {annotations: {helm.sh/hook: 'pre-install,test'}, ");
    let secret = "{secretGenerator: [{name: a, literals: [hunter2]}], resources: [pod.yaml]}";
    for (scratch, expected) in [
        (
            pinning()
                .file("a/kustomization.yaml", "resources: [../b]")
                .file("b/kustomization.yaml", "resources: [../a]"),
            "cycle",
        ),
        (
            pinning()
                .file("a/kustomization.yaml", "{kind: Component, resources: [pod.yaml]}")
                .file("a/pod.yaml", POD),
            "nothing uses this Component",
        ),
        (with_chart(pinning()).file("chart/templates/pod.yaml", hook), "1 denied"),
        (pinning().file("a/kustomization.yaml", secret).file("a/pod.yaml", POD), "1 denied"),
    ] {
        let Some(output) = rendering(
            &scratch.file("other.yaml", PATCH.replace("name: web}, spec", "name: other}, spec")),
            "apply policies -r .",
        ) else {
            return;
        };
        let said = output.stdout + &output.stderr;
        assert!(said.contains(expected) && !said.contains("hunter2"), "{expected}: {said}");
    }
    let tracked = pinning().file("pod.yaml", POD);
    commit(&tracked);
    assert_eq!(tracked.file(".gitignore", "pod.yaml").run("apply policies -r .").code, 1);
}

#[test]
fn an_application_deploys_only_the_files_that_it_includes() {
    let application = "{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: a}, spec: {destination: {namespace: shop},
      source: {path: apps, directory: {exclude: '{old,draft}-*'}}}}";
    let scratch = pinning()
        .file("argo/a.yaml", application)
        .file("apps/pod.yaml", POD)
        .file("apps/old-pod.yaml", POD.replace("{name: web}", "{name: old}"));
    let report = scratch.run("apply policies -r . -o json").json();
    let placed = Vec::from_iter(
        report["resources"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == "Pod" && it["namespace"] == "shop")
            .map(|it| &it["name"]),
    );
    assert_eq!(placed, ["web"]);
}
