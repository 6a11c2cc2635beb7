//! Policies and reviews that want more time or memory than there is cost only their own request.

use futures::future::join_all;
use serde_json::json;

use crate::support::client::Protocol;
use crate::support::greedy::{self, ordinary_policy, padded, quadratic};
use crate::support::hnc::stream;
use crate::support::kyverno::{cluster_policy, pod, yaml};
use crate::support::raw::RawRequest;
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;
use crate::support::wait;

const QUEUED: &str = "usher_requests_queued";

async fn serve(policies: impl IntoIterator<Item = serde_json::Value>) -> Usher {
    let policies: Vec<_> = policies.into_iter().chain([ordinary_policy()]).collect();
    Usher::launch().policies(&stream(&policies)).args(["--max-concurrency", "4"]).start().await
}

async fn assert_enforcing(usher: &Usher) {
    let mut pod = pod("shop", "web");
    assert!(usher.validate(&Review::create(pod.clone())).await.allowed());
    pod["spec"]["hostNetwork"] = true.into();
    assert!(usher.validate(&Review::create(pod)).await.message().contains("hostNetwork"));
}

#[tokio::test]
async fn a_policy_that_builds_too_much_is_an_error_that_names_the_limit() {
    let cases = greedy::all();
    let usher = serve(cases.iter().flat_map(|case| case.policies.clone())).await;
    for (name, said) in [
        ("jmespath-string", "past the limit of 64 MiB of memory"),
        ("variables", "past the limit of"),
        ("cel-string", "limit"),
        ("message", "xxx..."),
        ("twenty-policies", "past the limit of 96 MiB of memory for all policies"),
        ("merge-string", "past the limit of"),
        ("merge-foreach", "past the limit of 64 MiB of memory"),
        ("patch-copies", "past the limit of 50,000,000 steps"),
    ] {
        let path = cases.iter().find(|case| case.name == name).unwrap().path;
        let review = greedy::review(name, 3000);
        let reply = usher.post(&format!("{path}?timeout=30s"), &review).await;
        let answer = Answer::read(&review, &reply);
        let start: String = answer.message().chars().take(500).collect();
        assert!(!answer.allowed() && answer.message().contains(said), "{name}: {start}");
        assert!(reply.body.len() < 128 << 10, "{name}: {} bytes", reply.body.len());
    }
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn a_mutation_may_not_leave_an_object_larger_than_any_body() {
    // 9 MB, which the object then holds twice.
    let rule = r#"
        match: {any: [{resources: {kinds: [Pod]}}]}
        context:
          - name: big
            variable: {jmesPath: "replace_all(request.object.spec.text, 'xxxx', request.object.spec.text)"}
        mutate: {patchStrategicMerge: {spec: {a: "{{ big }}", b: "{{ big }}"}}}"#;
    let usher = serve([cluster_policy("twice", yaml(rule))]).await;
    let answer = usher.mutate(&greedy::review("web", 0)).await;
    assert!(answer.patch().is_none());
    assert!(answer.message().contains("16 MiB for a mutated object"), "{answer:?}");
}

#[tokio::test]
async fn others_are_answered_while_endless_loops_wait_for_their_turn() {
    const LOOPS: u64 = 6;
    // Each of these takes its full share of steps, so one request outlasts the test.
    let loops = (0..100).map(|n| {
        let mut policy = quadratic("loop");
        policy["metadata"]["name"] = format!("loop-{n}").into();
        policy
    });
    let usher = serve(loops.chain([quadratic("costly")])).await;
    let body = greedy::review("loop", 3000).bytes();
    let mut clients = Vec::new();
    for _ in 0..LOOPS {
        let mut client =
            RawRequest::post(&usher.webhook, "/validate?timeout=30s", body.len()).await;
        client.write(&body).await;
        clients.push(client);
    }
    let queued = async || usher.metrics().await.count(QUEUED, &[]);
    wait::until("one loop to run", async || queued().await == LOOPS - 1).await;

    assert_enforcing(&usher).await;
    // Too much for an async worker, and far from the limit.
    assert!(usher.validate(&greedy::review("costly", 100)).await.allowed());
    assert_eq!(queued().await, LOOPS - 1);

    drop(clients);
    usher.wait_for_metric("usher_requests_in_flight", 0).await;
    let many_values =
        usher.connect(Protocol::Http1).await.post("/validate", padded("0", 1 << 20)).await;
    assert_eq!(many_values.unwrap().json()["response"]["allowed"], true);
}

#[tokio::test]
async fn each_of_many_large_reviews_gets_a_verdict_or_a_refusal_and_none_a_reset() {
    let usher = serve([]).await;
    let body = padded(&format!("\"{}\"", "x".repeat(1 << 20)), 7 << 20);
    for protocol in [Protocol::Http1, Protocol::Http2] {
        let connections = join_all((0..40).map(|_| usher.connect(protocol))).await;
        let replies = join_all(connections.into_iter().map(async |mut connection| {
            connection.post("/validate?timeout=30s", body.clone()).await.unwrap()
        }));
        let (served, refused): (Vec<_>, Vec<_>) =
            replies.await.into_iter().partition(|reply| reply.status == 200);
        assert!(!served.is_empty() && !refused.is_empty(), "{} were served", served.len());
        assert!(served.iter().all(|reply| reply.json()["response"]["allowed"] == true));
        for reply in refused {
            assert!(reply.status == 503 && reply.text().starts_with("overloaded"), "{reply:?}");
        }
        usher.wait_for_metric("usher_requests_in_flight", 0).await;
    }
    assert_enforcing(&usher).await;
}

#[tokio::test]
async fn a_client_that_sends_all_of_a_refused_body_before_it_reads_gets_the_refusal() {
    let usher = serve([]).await;
    let mut request = RawRequest::connect(&usher.webhook).await;
    let body = vec![b' '; 17 << 20];
    let head = "POST /validate HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json";
    request.write(format!("{head}\r\ncontent-length: {}\r\n\r\n", body.len()).as_bytes()).await;
    assert!(request.write(&body).await, "the connection was reset");
    let response = request.response().await;
    assert!(response.starts_with("HTTP/1.1 413") && response.contains("connection: close"));
}

#[tokio::test]
async fn the_values_of_a_secret_cannot_make_its_denial_grow() {
    let rule = "{match: {any: [{resources: {kinds: [Secret]}}]}, validate: {message: required, pattern: {type: a}}}";
    let usher = serve([cluster_policy("secrets", yaml(rule))]).await;
    // Each of the two occurs in the mark that replaces the other.
    let data: serde_json::Map<_, _> =
        (0..200).map(|n| (format!("k{n}"), ["red", "act"][n % 2].into())).collect();
    let metadata = json!({"namespace": "shop", "name": "a"});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data});
    let answer = usher.validate(&Review::create(secret)).await;
    assert!(answer.message().contains("validation error: required. rule"), "{answer:?}");
}
