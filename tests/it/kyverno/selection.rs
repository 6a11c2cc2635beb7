//! Which requests a rule sees: `match`, `exclude`, generated rules, configuration and exceptions.

use serde_json::{Value, json};

use super::{allows, controller, pod, policy, serve};
use crate::cli::yaml;
use crate::support::review::Review;
use crate::support::usher::Usher;

fn denying(selection: &str) -> Value {
    policy("p", &format!("{{{selection}, validate: {{deny: {{}}}}}}"))
}

fn subresource(parent: &str, group: &str, subresource: &str, body: &str) -> Review {
    let body = yaml(&format!("{{{body}, metadata: {{name: p, namespace: a}}}}"));
    let resource = json!({"group": group, "version": "v1", "resource": parent});
    Review::update(body.clone(), body).with("resource", resource).with("subResource", subresource)
}

#[tokio::test]
async fn each_criterion_selects_what_it_names() {
    let world = yaml(
        "[{apiVersion: v1, kind: Namespace, metadata: {name: a, labels: {tier: prod}}},
          {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: b, namespace: a},
           subjects: [{kind: User, name: dev}], roleRef: {kind: Role, name: editor}},
          {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: b},
           subjects: [{kind: Group, name: 'system:authenticated'}], roleRef: {kind: ClusterRole, name: view}}]",
    );
    // The filter, and one that differs from it in a single value and so must not match.
    let filters = [
        ("resources: {kinds: [v1/Pod]}", ("v1/", "apps/v1/")),
        ("resources: {kinds: ['*'], names: ['p*']}", ("p*", "q*")),
        ("resources: {kinds: [Pod], namespaces: ['?']}", ("?", "??")),
        ("resources: {kinds: [Pod], operations: [CREATE]}", ("CREATE", "UPDATE")),
        ("resources: {kinds: [Pod], selector: {matchLabels: {'a*': 'w*'}}}", ("w*", "x*")),
        (
            "resources: {kinds: [Pod], selector: {matchExpressions: [{key: app, operator: In, values: [web]}]}}",
            (": In", ": NotIn"),
        ),
        ("resources: {kinds: [Pod], annotations: {note: '*'}}", ("note", "other")),
        (
            "resources: {kinds: [Pod], namespaceSelector: {matchLabels: {tier: prod}}}",
            ("prod", "dev"),
        ),
        ("resources: {kinds: [Pod]}, subjects: [{kind: User, name: 'd*'}]", ("User", "Group")),
        ("resources: {kinds: [Pod]}, roles: ['a:editor']", ("a:", "b:")),
        ("resources: {kinds: [Pod]}, clusterRoles: [view]", ("view", "edit")),
    ];
    let mut documents = world.as_array().unwrap().clone();
    for (index, (hit, (right, wrong))) in filters.into_iter().enumerate() {
        let miss = hit.replace(right, wrong);
        for (name, selection) in [
            ("yes-flat", format!("match: {{{hit}}}")),
            ("yes-any", format!("match: {{any: [{{{miss}}}, {{{hit}}}]}}")),
            ("yes-kept", format!("exclude: {{all: [{{{hit}}}, {{{miss}}}]}}")),
            ("no-all", format!("match: {{all: [{{{hit}}}, {{{miss}}}]}}")),
            ("no-excluded", format!("exclude: {{any: [{{{miss}}}, {{{hit}}}]}}")),
        ] {
            documents.push(denying(&selection));
            documents.last_mut().unwrap()["metadata"]["name"] = json!(format!("{name}-{index}"));
        }
    }
    let review = Review::create(pod("a", "metadata: {labels: {app: web}, annotations: {note: x}}"));
    let answer = serve(&documents).await.validate(&review).await;
    let denials = |prefix| answer.message().lines().filter(|line| line.starts_with(prefix)).count();
    assert_eq!((denials("yes-"), denials("no-")), (3 * filters.len(), 0), "{}", answer.message());
    assert_eq!(answer.message().matches("rule r failed").count(), 3 * filters.len());
}

/// Filters of kinds and operations alone are decided by a shorter way, which `names` rules out.
#[tokio::test]
async fn a_filter_selects_the_same_with_a_name_that_matches_all() {
    let filters = [
        "kinds: [Pod]",
        "kinds: [pod]",
        "kinds: ['Po?']",
        "kinds: [Secret, Pod], operations: [UPDATE]",
        "kinds: [Secret], operations: [CREATE, DELETE]",
        "kinds: [apps/v1/Pod]",
        "kinds: [Pod/status]",
    ];
    let mut policies = Vec::new();
    for (prefix, names) in [("short", ""), ("long", ", names: ['*']")] {
        for (list, first) in ["any", "all"].into_iter().flat_map(|it| filters.map(|f| (it, f))) {
            for second in [None].into_iter().chain(filters.map(Some)) {
                let both = [first].into_iter().chain(second);
                let both = Vec::from_iter(both.map(|it| format!("{{resources: {{{it}{names}}}}}")));
                let mut rule = denying(&format!("match: {{{list}: [{}]}}", both.join(", ")));
                rule["spec"]["rules"][0]["validate"]["allowExistingViolations"] = json!(false);
                rule["metadata"]["name"] = json!(format!("{prefix}-{:03}", policies.len() % 112));
                policies.push(rule);
            }
        }
    }
    let usher = serve(&policies).await;
    let (pod, secret) = (pod("a", "{}"), pod("a", "kind: Secret"));
    for review in [
        Review::create(pod.clone()),
        Review::update(pod.clone(), pod),
        Review::create(secret.clone()),
        Review::update(secret.clone(), secret.clone()),
        Review::delete(secret),
        subresource("pods", "", "status", "apiVersion: v1, kind: Pod"),
        subresource("pods", "", "ephemeralcontainers", "apiVersion: v1, kind: Pod"),
    ] {
        let answer = usher.validate(&review).await;
        let denying = |prefix| {
            Vec::from_iter(answer.message().lines().filter_map(|it| it.strip_prefix(prefix)))
        };
        assert!(!denying("short-").is_empty(), "{}", review.0);
        assert_eq!(denying("short-"), denying("long-"), "{}", review.0);
    }
}

#[tokio::test]
async fn subresources_are_selected_by_their_parents_kind() {
    let reviews = [
        ("debug", subresource("pods", "", "ephemeralcontainers", "apiVersion: v1, kind: Pod")),
        ("status", subresource("pods", "", "status", "apiVersion: v1, kind: Pod")),
        (
            "exec",
            subresource("pods", "", "exec", "apiVersion: v1, kind: PodExecOptions")
                .with("operation", "CONNECT"),
        ),
        (
            "scale",
            subresource("deployments", "apps", "scale", "apiVersion: autoscaling/v1, kind: Scale"),
        ),
    ];
    for (kind, expected) in [
        ("Pod", "debug"),
        ("Pod/exec", "exec"),
        ("Pod/*", "debug status exec"),
        ("apps/v1/Deployment/scale", "scale"),
        ("*/scale", "scale"),
    ] {
        let mut rule = denying(&format!("match: {{resources: {{kinds: ['{kind}']}}}}"));
        rule["spec"]["rules"][0]["validate"]["allowExistingViolations"] = json!(false);
        let (usher, mut denied) = (serve(&[rule]).await, Vec::new());
        for (name, review) in &reviews {
            denied.extend((!allows(&usher, review.clone()).await).then_some(*name));
        }
        assert_eq!(denied.join(" "), expected, "{kind}");
    }
}

#[tokio::test]
async fn generated_rules_read_the_template_and_the_controllers_namespace() {
    let rule = "{preconditions: [{key: '{{ request.object.metadata.namespace }}{{ request.object.metadata.labels.app }}', operator: Equals, value: aa}],
        validate: {pattern: {spec: {hostPID: false}}}}";
    let unfiltered =
        yaml("{apiVersion: v1, kind: ConfigMap, metadata: {name: kyverno, namespace: kyverno}}");
    let usher = serve(&[policy("p", rule), unfiltered]).await;
    let bad = pod("a", "spec: {hostPID: true}");
    for kind in [
        "DaemonSet",
        "Deployment",
        "Job",
        "ReplicaSet",
        "ReplicationController",
        "StatefulSet",
        "CronJob",
    ] {
        let expected = match kind {
            "CronJob" => {
                "rule autogen-cronjob-r failed at path /spec/jobTemplate/spec/template/spec/hostPID/"
            }
            _ => "rule autogen-r failed at path /spec/template/spec/hostPID/",
        };
        let answer = usher.validate(&Review::create(controller(kind, &bad))).await;
        assert!(answer.message().contains(expected), "{kind}: {}", answer.0);
    }

    let mut chosen = policy("p", rule);
    chosen["metadata"]["annotations"] =
        json!({"pod-policies.kyverno.io/autogen-controllers": "Job"});
    let usher = serve(&[chosen, denying("match: {resources: {kinds: [Pod], names: [p]}}")]).await;
    assert!(!allows(&usher, Review::create(controller("Job", &bad))).await);
    assert!(allows(&usher, Review::create(controller("Deployment", &bad))).await);
}

#[tokio::test]
async fn the_charts_filters_hold_until_a_config_map_replaces_them() {
    let everything = denying("match: {resources: {kinds: ['*']}}");
    let node = json!({"username": "system:node:a", "groups": ["system:nodes"]});
    let reviews = [
        Review::create(pod("kube-system", "{}")),
        Review::create(controller("ReplicaSet", &pod("a", "{}"))),
        Review::create(pod("a", "{}")).with("userInfo", node),
        Review::create(pod("ci-1", "{}")),
        Review::create(pod("a", "{}")).user("bot-1"),
        Review::create(pod("a", "{}")).user("bot-2"),
    ];
    let config = yaml(
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: kyverno, namespace: kyverno},
          data: {resourceFilters: '[Pod,ci-*,*] [Event,*,*]', excludeUsernames: 'bot-*, !bot-2'}}",
    );
    for (documents, expected) in [
        (vec![everything.clone()], [true, true, true, false, false, false]),
        (vec![everything, config], [false, false, false, true, true, false]),
    ] {
        let usher = serve(&documents).await;
        for (review, allowed) in reviews.iter().zip(expected) {
            assert_eq!(allows(&usher, review.clone()).await, allowed, "{}", review.0);
        }
    }
}

#[tokio::test]
async fn an_exception_counts_only_from_a_trusted_namespace_and_as_far_as_it_says() {
    let exception = |namespace: &str, name: &str| {
        yaml(&format!(
            "{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: e, namespace: {namespace}}}, spec: {{
               exceptions: [{{policyName: p, ruleNames: ['*r']}}],
               match: {{any: [{{resources: {{namespaces: [{name}], operations: [CREATE]}}}}]}},
               conditions: {{all: [{{key: '{{{{ request.object.spec.ok }}}}', operator: Equals, value: true}}]}}}}}}"
        ))
    };
    let documents = json!([denying("name: r"), exception("trusted", "a"), exception("b", "b")]);
    let launch = Usher::launch().policies(&documents.to_string());
    let usher = launch.args(["--exception-namespace", "trusted"]).start().await;
    let fine = "spec: {ok: true}";
    assert!(allows(&usher, Review::create(pod("a", fine))).await);
    assert!(!allows(&usher, Review::create(pod("a", "spec: {}"))).await);
    assert!(!allows(&usher, Review::delete(pod("a", fine))).await);
    assert!(!allows(&usher, Review::create(pod("b", fine))).await);
}

#[tokio::test]
async fn a_policy_is_refused_with_the_path_of_each_mistake() {
    let usher = serve(&[]).await;
    let rule = "{match: {resources: {kinds: [Pod], operations: [PATCH]}}, validate: {deny: {conditions: {all: [{key: '{{ a[ }}', operator: Is}]}}}}";
    let answer = usher.validate(&Review::create(policy("p", rule))).await;
    let causes = answer.0["status"]["details"]["causes"].as_array().unwrap();
    let mut fields: Vec<_> = causes.iter().map(|cause| cause["field"].as_str().unwrap()).collect();
    fields.sort_unstable();
    assert_eq!(
        fields,
        [
            "spec.rules[0].match.resources.operations[0]",
            "spec.rules[0].validate.deny.conditions.all[0].key",
            "spec.rules[0].validate.deny.conditions.all[0].operator",
        ]
    );
}

#[tokio::test]
async fn a_rule_that_could_never_work_is_refused_or_draws_a_warning() {
    let usher = serve(&[]).await;
    for (rule, allowed, text) in [
        ("match: {resources: {kinds: [pods]}}", true, "kinds are written like Pod"),
        (
            "exclude: {resources: {names: ['{{ request.name }}']}}",
            false,
            "variables are not allowed",
        ),
        (
            "preconditions: [{key: '{{ reqest.name }}', operator: Equals}]",
            false,
            "did you mean request?",
        ),
        (
            "preconditions: [{key: '{{ element.name }}', operator: Equals}]",
            true,
            "element is not defined here",
        ),
        ("preconditions: [{key: '{{ lenght(request) }}', operator: Equals}]", true, "lenght"),
    ] {
        let answer = usher.validate(&Review::create(denying(rule))).await;
        assert!(
            answer.allowed() == allowed && answer.0.to_string().contains(text),
            "{rule}: {}",
            answer.0
        );
    }
}

#[tokio::test]
async fn a_rule_for_a_subresource_excuses_no_existing_violation() {
    let kinds = "match: {resources: {kinds: [Deployment/scale, Pod/ephemeralcontainers]}}";
    let usher = serve(&[denying(kinds)]).await;
    let scale =
        subresource("deployments", "apps", "scale", "apiVersion: autoscaling/v1, kind: Scale");
    assert!(!allows(&usher, scale).await);
    let debug = subresource("pods", "", "ephemeralcontainers", "apiVersion: v1, kind: Pod");
    assert!(!allows(&usher, debug).await);
}

#[tokio::test]
async fn any_subresource_of_a_kind_is_not_the_kind_itself() {
    for (kind, allowed) in [("Pod/*", true), ("*/*", false)] {
        let usher =
            serve(&[denying(&format!("match: {{resources: {{kinds: ['{kind}']}}}}"))]).await;
        assert_eq!(allows(&usher, Review::create(pod("a", "{}"))).await, allowed, "{kind}");
    }
}
