//! The steps before the spec: the route, a token, the kind and the namespace.

use futures::future::join_all;
use serde_json::json;

use super::{NAMESPACE, PATH, ask, policy, rego, serve};
use crate::cli::{example, yaml};
use crate::support::review::{Answer, Review};
use crate::support::usher::Usher;
use crate::support::wait;

const SOUND: &str = "{circuit: {}}";
const ELSEWHERE: &str = "Policy should be created in the same namespace as Aperture Controller";

#[tokio::test]
async fn the_kind_is_checked_then_the_namespace_then_the_object() {
    let usher = serve().await;
    let (sound, mut beta) = (policy(SOUND), policy(SOUND));
    beta["apiVersion"] = json!("fluxninja.com/v1beta1");
    let pod = Review::create(json!({"apiVersion": "v1", "kind": "Pod"}));
    for (review, message) in [
        (Review::create(sound.clone()), ""),
        (Review::create(beta).with("namespace", "shop"), "object is not a Policy"),
        (pod.clone(), "object is not a Policy"),
        (Review::create(policy("null")).with("namespace", "shop"), ELSEWHERE),
        (Review::update(sound.clone(), policy("null")), "shop: empty policy"),
        (Review::delete(sound.clone()), "Not a valid Policy Object"),
    ] {
        let answer = ask(&usher, &review).await;
        assert_eq!((answer.allowed(), answer.message()), (message.is_empty(), message));
    }
    for review in [pod, Review::delete(sound)] {
        assert!(usher.validate(&review).await.allowed());
    }
}

#[tokio::test]
async fn it_is_on_only_with_a_namespace() {
    let variable = "APERTURE_CONTROLLER_NAMESPACE";
    let review = Review::create(policy("null"));
    let off = Usher::launch().env(variable, "").policies("").start().await;
    assert_eq!(off.post(PATH, &review).await.status, 404);
    assert!(off.validate(&review).await.allowed());

    let on = Usher::launch().env(variable, NAMESPACE).start().await;
    assert_eq!(ask(&on, &review).await.message(), "shop: empty policy");

    let flagged = Usher::launch().env(variable, NAMESPACE).args(["--aperture-namespace", "other"]);
    assert_eq!(ask(&flagged.start().await, &review).await.message(), ELSEWHERE);
}

#[tokio::test]
async fn other_requests_are_answered_while_three_validations_hold_the_tokens() {
    let usher = Usher::launch()
        .policies(&example("policies/fleet.yaml"))
        .args(["--aperture-namespace", NAMESPACE, "--max-concurrency", "1"])
        .start()
        .await;
    // Each level doubles the work of parsing, so this runs until its steps are spent.
    let module = format!("package p\ntier := {}1{}", "[1 | ".repeat(60), ", 2]".repeat(60));
    let heavy = Review::create(policy(&rego(&module)));
    let client = async || {
        loop {
            let reply = usher.post(PATH, &heavy).await;
            assert!(reply.status == 500 || !Answer::read(&heavy, &reply).allowed());
        }
    };
    let queued = async || usher.metrics().await.count("usher_requests_queued", &[]);
    let evaluated = Review::create(yaml(&example("resources/gitrepo-denied.yaml")))
        .with("namespace", "default");
    let compiled = Review::create(yaml(&crate::cli::policy("Pod", "validate: {deny: {}}")));
    let sound = Review::create(policy(SOUND));
    let scenario = async {
        wait::until("validations that wait", async || queued().await >= 3).await;
        // Queues are fair, so in a shared one these would wait for as long as a fourth validation.
        wait::until("answers where a fourth validation gets none", async || {
            let mut statuses = Vec::new();
            for review in [&evaluated, &compiled, &sound] {
                let reply = usher.post("/validate?timeout=200ms", review).await;
                statuses.push(reply.status);
                if reply.status == 500 {
                    assert!(
                        reply.text().contains("context expired before concurrency token was ready")
                    );
                }
            }
            statuses == [200, 200, 500]
        })
        .await;
        assert!(!usher.validate(&evaluated).await.allowed());
    };
    tokio::select! {
        () = scenario => {}
        _ = join_all((0..24).map(|_| client())) => {}
    }
    usher.wait_for_metric("usher_requests_queued", 0).await;
    assert!(ask(&usher, &sound).await.allowed());
}
