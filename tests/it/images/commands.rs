//! `apply`, `explain`, `test` and `replay`.

use super::*;
use crate::cli::{Output, Scratch};
use crate::replay::{replay, rows};
use crate::support::images::World;

const REGISTRY: &str = "--registry --allow-registry 127.0.0.1";
const SUITE: &str = "{policies: [policy.yaml], resources: [pods.yaml], results: [
    {policy: signed, rule: RULE, resources: [good], result: pass},
    {policy: signed, rule: RULE, resources: [bad], result: fail}]}";

async fn pods(world: &World) -> [Value; 2] {
    let mut pods = [
        pod_of(&[&world.image("front/by-a").await]),
        pod_of(&[&world.image("front/unsigned").await]),
    ];
    pods[0]["metadata"]["name"] = "good".into();
    pods[1]["metadata"]["name"] = "bad".into();
    pods
}

/// The stand-ins go on answering meanwhile, on the other threads.
fn run(scratch: &Scratch, line: &str) -> Output {
    tokio::task::block_in_place(|| scratch.run(line))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn commands_verify_only_when_they_are_told_to() {
    let world = World::start().await;
    let pods = world.stream(&pods(&world).await);
    for (policy, rule) in [(signed_by_a(), "rule"), (signed_by_a_in_cel(), "''")] {
        let scratch = Scratch::new()
            .file("policy.yaml", world.stream(&[policy]))
            .file("pods.yaml", &pods)
            .file("kyverno-test.yaml", SUITE.replace("RULE", rule));
        world.front.take_seen();
        for command in ["apply", "explain"] {
            let output = run(&scratch, &format!("{command} policy.yaml -r pods.yaml"));
            assert!(
                output.code != 0 && output.stdout.contains("was not checked without --registry"),
                "{output:?}"
            );
        }
        let output = run(&scratch, "test .");
        let skipped = "skipped 2 cases: an image was not checked without --registry\n0 passed, 0 failed, 2 skipped\n";
        assert_eq!((output.code, &*output.stdout), (0, skipped));
        assert!(world.front.seen().is_empty());

        let output = run(&scratch, &format!("apply policy.yaml -r pods.yaml -o json {REGISTRY}"));
        let [good, bad] = [0, 1].map(|index| output.json()["resources"][index].clone());
        assert_eq!(
            (output.code, &good["allowed"], &bad["allowed"]),
            (1, &json!(true), &json!(false))
        );
        assert_has(&good["patch"].to_string(), &world.digest("by-a"));
        assert_has(&bad["results"].to_string(), "no signatures found");
        let output = run(&scratch, &format!("explain policy.yaml -r pods.yaml {REGISTRY}"));
        assert_has(&output.stdout, "no signatures found");
        let output = run(&scratch, &format!("test . {REGISTRY}"));
        assert_eq!((output.code, &*output.stdout), (0, "2 passed, 0 failed, 0 skipped\n"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_replay_takes_the_answers_from_the_log() {
    let world = World::start().await;
    let pods = pods(&world).await;
    for policy in [signed_by_a(), signed_by_a_in_cel()] {
        let policies = [world.fill(&policy)];
        let usher = world.usher(&policies).args(["--decision-log", "log"]).start().await;
        for pod in &pods {
            usher.admit(&Review::create(pod.clone())).await;
        }
        usher.process.terminate();
        usher.process.wait_for_exit().await;
        let log = std::fs::read_to_string(usher.dir().join("log")).unwrap();
        assert_has(&log, "no signatures found");
        world.front.take_seen();

        let output = replay(&log, &policies, "-o json");
        assert_eq!((output.code, rows(&output)), (0, vec![]), "{output:?}");
        let kind = policy["kind"].as_str().unwrap();
        let without = rows(&replay(&log, &[], "-o json"));
        assert!(
            without.contains(&format!("newlyAllowed {kind} signed Pod shop/bad")),
            "{without:?}"
        );
        // The log cannot say what another key would have come to.
        let other_key = world.fill(&yaml(&policy.to_string().replace("$KEY_A", "$KEY_B")));
        let output = replay(&log, &[other_key], "-o json");
        assert_eq!(output.json()["summary"]["undecided"], 2, "{output:?}");
        assert!(world.front.seen().is_empty());
    }
}
