//! Which objects and images a rule verifies, and what it takes from the request.

use super::*;
use crate::support::images::World;
use crate::support::kyverno::{cluster_policy, deployment};
use crate::support::stand_in::{Transport, respond};

fn deployment_of(image: &str) -> Value {
    let mut deployment = deployment("shop");
    deployment["spec"]["template"]["spec"] = pod_of(&[image])["spec"].clone();
    deployment
}

#[tokio::test]
async fn an_annotation_from_the_requester_decides_nothing() {
    let world = World::start().await;
    let [signed, unsigned] = [&world.image("by-a").await, &world.image("unsigned").await];
    let usher = world.usher(&[signed_by_a()]).start().await;
    let (_, stored) = usher.admit(&Review::create(pod_of(&[signed]))).await;
    assert_has(&stored["metadata"]["annotations"].to_string(), "verify-images-scoped");
    let forged = stored
        .to_string()
        .replace("/by-a", "/unsigned")
        .replace(&world.digest("by-a"), &world.digest("unsigned"));
    let forged: Value = serde_json::from_str(&forged).unwrap();
    let mut marked = stored.clone();
    marked["metadata"] = forged["metadata"].clone();
    for review in [
        Review::create(forged.clone()),
        Review::update(stored, forged.clone()),
        // The mark was stored by an earlier update, and the image follows it.
        Review::update(marked, forged.clone()),
        Review::update(forged.clone(), forged),
    ] {
        assert_has(usher.validate(&review).await.message(), "no signatures found");
        assert_has(usher.mutate(&review).await.message(), "no signatures found");
    }
    let unmarked = pod_of(&[&format!("{signed}@{}", world.digest("by-a"))]);
    assert!(usher.validate(&Review::create(unmarked)).await.allowed());
    assert!(usher.validate(&Review::delete(pod_of(&[unsigned]))).await.allowed());
}

#[tokio::test]
async fn controllers_and_every_list_of_containers_are_verified() {
    let world = World::start().await;
    let [signed, unsigned] = [&world.image("by-a").await, &world.image("unsigned").await];
    for policy in [signed_by_a(), signed_by_a_in_cel()] {
        let usher = world.usher(&[policy]).start().await;
        let (answer, stored) = usher.admit(&Review::create(deployment_of(signed))).await;
        let pinned = format!("{signed}@{}", world.digest("by-a"));
        assert!(
            answer.allowed()
                && stored["spec"]["template"]["spec"]["containers"][0]["image"] == pinned
        );
        assert_eq!(usher.mutate(&Review::create(stored)).await.patch(), None);

        let job = json!({"spec": {"template": {"spec": pod_of(&[unsigned])["spec"]}}});
        let cron_job = json!({
            "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"namespace": "shop", "name": "a"},
            "spec": {"jobTemplate": job},
        });
        for object in [deployment_of(unsigned), cron_job] {
            assert_has(&verdict_of(&usher, &Review::create(object)).await, "no signatures found");
        }
        for list in ["initContainers", "ephemeralContainers"] {
            let mut pod = pod_of(&[signed]);
            pod["spec"][list] = json!([{"name": "more", "image": unsigned}]);
            assert_has(&verdict_of(&usher, &Review::create(pod)).await, "/unsigned");
        }
    }
}

#[tokio::test]
async fn an_image_is_verified_after_all_mutations() {
    let world = World::start().await;
    let signed = &world.image("by-a").await;
    let mutate = json!({"patchesJson6902": format!("[{{op: replace, path: /spec/containers/0/image, value: '{signed}'}}]")});
    let pods = json!({"any": [{"resources": {"kinds": ["Pod"]}}]});
    for failure_policy in ["Fail", "Ignore"] {
        let mut mirror = cluster_policy("z-mirror", json!({"match": pods, "mutate": mutate}));
        mirror["spec"]["failurePolicy"] = failure_policy.into();
        for policy in [signed_by_a(), signed_by_a_in_cel()] {
            let usher = world.usher(&[policy, mirror.clone()]).start().await;
            let (answer, pod) =
                usher.admit(&Review::create(pod_of(&[&world.tagged("missing")]))).await;
            assert!(answer.allowed(), "{answer:?}");
            assert_eq!(
                pod["spec"]["containers"][0]["image"],
                format!("{signed}@{}", world.digest("by-a"))
            );
        }
    }
}

#[tokio::test]
async fn an_unchanged_image_does_not_wait_for_its_registry() {
    let world = World::start().await;
    world.image("by-a").await;
    let down = world.intercept(Transport::Plain, |_| Some(respond(501, &[], ""))).await;
    let usher = world.usher(&[signed_by_a()]).start().await;
    let image = &world.tagged("by-a");
    for object in [pod_of(&[image]), deployment_of(image)] {
        let (_, stored) = usher.admit(&Review::create(object)).await;
        let stored = stored
            .to_string()
            .replace(&world.registry.address.to_string(), &down.address.to_string());
        let stored: Value = serde_json::from_str(&stored).unwrap();
        let mut labelled = stored.clone();
        labelled["metadata"]["labels"] = json!({"a": "b"});
        assert_eq!(verdict_of(&usher, &Review::update(stored.clone(), labelled)).await, "allowed");
        assert_has(&verdict_of(&usher, &Review::create(stored)).await, "HTTP 501");
    }
}

#[tokio::test]
async fn extractors_find_and_pin_the_images_of_other_kinds() {
    let world = World::start().await;
    let [signed, unsigned] = [&world.image("by-a").await, &world.image("unsigned").await];
    let mut policy = signed_by_a();
    let rule = &mut policy["spec"]["rules"][0];
    rule["match"] = yaml("any: [{resources: {kinds: [Task]}}]");
    rule["imageExtractors"] = yaml(
        "Task: [{path: /spec/steps/*/image}, {path: /spec/tools/*, name: tools, value: ref, key: id}]",
    );
    let fields = "
        matchConstraints: {resourceRules: [{apiGroups: [ci.test], apiVersions: [v1], operations: [CREATE], resources: [tasks]}]}
        validationConfigurations: {verifyDigest: false}
        images: [{name: steps, expression: 'object.spec.steps.filter(s, has(s.image)).map(s, s.image) + object.spec.tools.map(t, t.ref)'}]
        validations: [{expression: 'images.steps.all(i, verifyImageSignatures(i, [attestors.a]) > 0)'}]";
    let mut in_cel = signed_by_a_in_cel();
    in_cel["spec"].as_object_mut().unwrap().extend(yaml(fields).as_object().unwrap().clone());
    let task = |step: &str, tool: &str| {
        Review::create(json!({
            "apiVersion": "ci.test/v1", "kind": "Task", "metadata": {"namespace": "shop", "name": "build"},
            "spec": {"steps": [{"script": "true"}, {"image": step}], "tools": [{"id": "a", "ref": tool}]},
        }))
    };
    for (policy, pins) in [(policy, true), (in_cel, false)] {
        let usher = world.usher(&[policy]).start().await;
        let (answer, stored) = usher.admit(&task(signed, signed)).await;
        assert!(answer.allowed(), "{answer:?}");
        assert_eq!(stored["spec"].to_string().matches("@sha256:").count(), 2 * usize::from(pins));
        for review in [task(signed, unsigned), task(unsigned, signed)] {
            assert_has(&verdict_of(&usher, &review).await, "no signatures found");
        }
    }
}

#[tokio::test]
async fn an_exception_skips_both_phases_and_calls_nothing() {
    let world = World::start().await;
    let unsigned = &world.image("front/unsigned").await;
    let exceptions = [
        "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {namespace: shop, name: e}, spec: {
          exceptions: [{policyName: signed, ruleNames: [rule]}], match: {any: [{resources: {kinds: [Pod], names: [web]}}]}}}",
        "{apiVersion: policies.kyverno.io/v1, kind: PolicyException, metadata: {namespace: shop, name: e}, spec: {
          policyRefs: [{kind: ImageValidatingPolicy, name: signed}],
          matchConditions: [{name: web, expression: object.metadata.name == 'web'}]}}",
    ];
    for (policy, exception) in [signed_by_a(), signed_by_a_in_cel()].into_iter().zip(exceptions) {
        let usher = world
            .usher(&[policy, yaml(exception)])
            .args(["--exception-namespace=shop"])
            .start()
            .await;
        world.front.take_seen();
        let mut pod = pod_of(&[unsigned]);
        let (answer, stored) = usher.admit(&Review::create(pod.clone())).await;
        assert!(
            answer.allowed() && stored == pod && world.front.seen().is_empty(),
            "{answer:?} {stored}"
        );
        pod["metadata"]["name"] = "other".into();
        assert_has(&verdict_of(&usher, &Review::create(pod)).await, "no signatures found");
    }
}

#[tokio::test]
async fn a_mistake_in_a_policy_is_refused_with_its_field() {
    let usher = Usher::launch().policies("").start().await;
    for (entry, expected) in [
        (
            "{attestors: [{count: 2, entries: [{keys: {publicKeys: k8s://a/b}}]}]}",
            "attestors[0].count",
        ),
        ("{attestors: [{entries: [{}]}]}", "attestors[0].entries[0]"),
        ("{attestors: [{entries: [{keyless: {subject: a}}]}]}", "entries[0].keyless"),
        (
            "{attestors: [{entries: [{keyless: {subjectRegExp: '(', rekor: {url: 'https://r.test'}}}]}]}",
            "subjectRegExp",
        ),
        (
            "{attestors: [{entries: [{keys: {publicKeys: k8s://a/b, signatureAlgorithm: md5}}]}]}",
            "signatureAlgorithm",
        ),
        ("{type: Notary, attestors: [{entries: [{keys: {publicKeys: k8s://a/b}}]}]}", "entries[0]"),
        ("{type: Other}", "verifyImages[0].type"),
        ("{atestors: []}", "did you mean attestors?"),
    ] {
        let answer = usher.validate(&Review::create(verifying("p", &yaml(entry)))).await;
        assert!(!answer.allowed() && answer.message().contains(expected), "{entry}: {answer:?}");
    }
    for (entry, expected) in
        [("attestations: [{type: a}]", "attestations[0]"), ("failureAction: Audit", "mutateDigest")]
    {
        let answer = usher.validate(&Review::create(verifying("p", &yaml(entry)))).await;
        assert!(answer.allowed() && answer.warnings().concat().contains(expected), "{answer:?}");
    }
}

#[tokio::test]
async fn a_mark_that_was_stored_outside_the_rule_excuses_nothing() {
    let world = World::start().await;
    let [signed, unsigned] = [&world.image("by-a").await, &world.image("unsigned").await];
    let down = world.intercept(Transport::Plain, |_| Some(respond(501, &[], ""))).await;
    let mut policy = signed_by_a();
    let resources =
        json!({"kinds": ["Pod", "Deployment"], "selector": {"matchLabels": {"env": "prod"}}});
    policy["spec"]["rules"][0]["match"] = json!({"any": [{"resources": resources}]});
    let usher = world.usher(&[policy]).start().await;
    assert!(unsigned.contains("/unsigned"));
    for mut object in [pod_of(&[signed]), deployment_of(signed)] {
        object["metadata"]["labels"] = json!({"env": "prod"});
        let stored = usher.admit(&Review::create(object)).await.1.to_string();
        let forged = stored
            .replace("/by-a", "/unsigned")
            .replace(&world.digest("by-a"), &world.digest("unsigned"));
        let unreachable =
            forged.replace(&world.registry.address.to_string(), &down.address.to_string());
        for (text, cause) in [(forged, "no signatures found"), (unreachable, "HTTP 501")] {
            let [old, new] = [text.replace("prod", "test"), text].map(|it| yaml(&it));
            assert_has(&verdict_of(&usher, &Review::update(old, new)).await, cause);
        }
    }
}

#[tokio::test]
async fn a_pattern_for_a_tag_holds_after_another_policy_has_pinned_the_image() {
    let world = World::start().await;
    let unsigned = &world.image("unsigned").await;
    let mut by_tag = signed_by_a();
    by_tag["spec"]["rules"][0]["verifyImages"][0]["imageReferences"] = json!(["*/unsigned:*"]);
    let pin = verifying("a-pin", &json!({"required": false}));
    let usher = world.usher(&[pin, by_tag]).start().await;
    for image in [unsigned, &format!("{unsigned}@{}", world.digest("unsigned"))] {
        assert_has(&verdict(&usher, &[image]).await, "no signatures found");
    }
}

#[tokio::test]
async fn no_other_image_turns_a_failure_into_an_error_that_is_ignored() {
    let world = World::start().await;
    let unsigned = &world.image("unsigned").await;
    let down = crate::support::process::free_address();
    let many = Vec::from_iter((0..300).map(|index| format!("{down}/app{index}:v1")));
    let many = Vec::from_iter(many.iter().chain([unsigned]).map(String::as_str));
    for (policy, denial) in [
        (signed_by_a(), "past the limit of 256 calls"),
        (signed_by_a_in_cel(), "unsigned:v1 does not have a digest"),
    ] {
        let usher =
            world.usher(&[with_spec(policy, "failurePolicy", json!("Ignore"))]).start().await;
        assert_ne!(verdict(&usher, &["Not/A//Ref", unsigned]).await, "allowed");
        assert_has(&verdict(&usher, &many).await, denial);
    }
}
