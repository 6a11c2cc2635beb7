//! What kubectl says of a policy that is being applied, and what it does not say to whom.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use super::{matching, requiring_team, stamping};
use crate::support::api::namespace;
use crate::support::cluster::{FLEET_CRDS, list, manifests};
use crate::support::control_plane::{ControlPlane, Profile};
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, config_map, deployment, pod, showing, yaml};
use crate::support::review::{Answer, Review};
use crate::support::service::Service;
use crate::support::usher::Usher;
use crate::support::{fleet, wait};

/// With time enough for a machine that is busy compiling, and a certificate that the test trusts.
const OPTIONS: &str = "--set preview.time=25s,webhook.timeoutSeconds=30,reports.enabled=false,\
    dialects.native.enabled=true,dialects.kyverno.exceptionNamespaces={shop},\
    extraArgs={--tls-cert=/tls/tls.crt,--tls-key=/tls/tls.key}";

/// `ann` may write policies anywhere, and read Pods and one ConfigMap in `shop`.
const RIGHTS: [&str; 6] = [
    "create clusterrole author --verb=* --resource=clusterpolicies.kyverno.io,policies.kyverno.io",
    "create clusterrolebinding author --clusterrole=author --user=ann",
    "create role pods -n shop --verb=list --resource=pods",
    "create rolebinding pods -n shop --role=pods --group=shoppers",
    "create role open -n shop --verb=get --resource=configmaps --resource-name=open",
    "create rolebinding open -n shop --role=open --user=ann",
];
const ANN: &str = "--as=ann --as-group=shoppers";

async fn warnings(it: &Installation, line: &str, policy: &Value) -> Vec<String> {
    let output = it.plane.kubectl.submit(line, policy).await;
    output.succeeds();
    output.stderr.lines().map(|line| line.trim_start_matches("Warning: ").to_owned()).collect()
}

async fn preview(it: &Installation, policy: &Value) -> Vec<String> {
    warnings(it, "apply --dry-run=server", policy).await
}

async fn as_ann(it: &Installation, policy: &Value) -> Vec<String> {
    warnings(it, &format!("create --dry-run=server {ANN}"), policy).await
}

/// For a preview that depends on what usher has yet to hear of.
async fn until_previewed(it: &Installation, policy: &Value, expected: &[&str]) {
    wait::until_ok("the preview", async || {
        let output = it.plane.kubectl.submit("apply --dry-run=server", policy).await;
        let said = output.stderr.lines().map(|line| line.trim_start_matches("Warning: "));
        if said.eq(expected.iter().copied()) { Ok(()) } else { Err(output.stderr.clone()) }
    })
    .await;
}

/// It asks for a team of Pods, and not of their controllers.
fn of_pods(name: &str) -> Value {
    let mut policy = requiring_team(name, &["Pod"]);
    policy["metadata"]["annotations"] =
        json!({"pod-policies.kyverno.io/autogen-controllers": "none"});
    policy
}

async fn preview_path(it: &Installation) -> String {
    let configuration = it.configuration("validating").await;
    let webhook = configuration["webhooks"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&webhook["name"], &webhook["failurePolicy"]],
        ["preview.usher.usher.svc", "Ignore"]
    );
    webhook["clientConfig"]["service"]["path"].as_str().unwrap().to_owned()
}

fn by_admin(policy: Value) -> Review {
    Review::create(policy).with("userInfo", json!({"username": "a", "groups": ["system:masters"]}))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn applying_a_policy_tells_what_it_would_do_to_what_exists() {
    let Some(plane) = ControlPlane::start_as(Profile::LeaseCandidates).await else { return };
    let mut it = plane.install(OPTIONS).await;
    it.plane.install_crds(FLEET_CRDS).await;
    for name in ["bank", "many", "shop"] {
        it.create(&namespace(name, json!({}))).await;
    }
    let mut compliant = pod("shop", "good");
    compliant["metadata"]["labels"] = json!({"team": "a"});
    let pods = [pod("bank", "vault"), pod("shop", "cart"), pod("shop", "till"), compliant];
    let maps = ["open", "closed"].map(|name| config_map("shop", name, json!({"a": "b"})));
    for object in pods.iter().chain(&maps).chain(&[pod("kube-system", "dns"), deployment("shop")]) {
        it.create(object).await;
    }
    let service = Service::start(None).await;
    let usher = it.run(it.pod().args(["--allow-service", &service.url])).await;
    let expected = "ClusterPolicy team would deny 3 of 4 existing Pods in 2 namespaces: bank/vault, shop/cart, shop/till";
    until_previewed(&it, &of_pods("team"), &[expected]).await;

    each_kind_of_policy(&it).await;
    only_what_the_author_may_read(&it, &service).await;
    changes_and_exceptions(&it, &usher).await;
    fleet_policies_merge(&it).await;
    only_what_is_sent_to_usher(&it).await;
    only_with_the_key(&it, &usher).await;
    in_pages_and_in_time(&it, &usher).await;
    with_a_key_that_is_given(&it).await;

    let path = preview_path(&it).await;
    let usher = it.upgrade(usher, OPTIONS).await;
    assert_eq!(preview_path(&it).await, path);
    assert_eq!(usher.post(&path, &by_admin(of_pods("a"))).await.status, 200);
    let usher = it.upgrade(usher, &format!("{OPTIONS},preview.enabled=false")).await;
    wait::until("the webhook to go", async || {
        !it.configuration("validating").await["webhooks"].to_string().contains("preview")
    })
    .await;
    assert_eq!(usher.post(&path, &by_admin(of_pods("a"))).await.status, 404);
}

async fn each_kind_of_policy(it: &Installation) {
    let mut audit = requiring_team("a", &["Pod"]);
    audit["spec"]["validationFailureAction"] = "Audit".into();
    let mut local = of_pods("a");
    (local["kind"], local["metadata"]["namespace"]) = (json!("Policy"), json!("bank"));
    let cel = |kind: &str, rest: &str| {
        yaml(&format!(
            "{{apiVersion: policies.kyverno.io/v1, kind: {kind}, metadata: {{name: a}}, spec: {{{rest},
              autogen: {{podControllers: {{controllers: []}}}}, matchConstraints: {{resourceRules:
                [{{apiGroups: [''], apiVersions: [v1], operations: [CREATE], resources: [pods]}}]}}}}}}"
        ))
    };
    let validating = |expression: &str| {
        cel(
            "ValidatingPolicy",
            &format!("validationActions: [Deny], validations: [{{expression: \"{expression}\"}}]"),
        )
    };
    let mut repaired = of_pods("a");
    let default = yaml("patchStrategicMerge: {metadata: {labels: {+(team): none}}}");
    let rules = repaired["spec"]["rules"].as_array_mut().unwrap();
    rules.push(json!({"name": "default", "match": matching(&["Pod"]), "mutate": default}));
    let mut of_updates = validating("has(object.metadata.labels)");
    of_updates["spec"]["matchConstraints"]["resourceRules"][0]["operations"] = json!(["UPDATE"]);
    let mut of_bob = of_pods("a");
    of_bob["spec"]["background"] = false.into();
    of_bob["spec"]["rules"][0]["match"]["any"][0]["subjects"] = yaml("[{kind: User, name: bob}]");
    let all = "3 of 4 existing Pods in 2 namespaces: bank/vault, shop/cart, shop/till";
    for (policy, expected) in [
        (
            audit,
            "ClusterPolicy a would deny 3 of 4 existing Pods and 1 of 1 Deployment in 2 namespaces if enforced, \
             such as Pod bank/vault, Pod shop/cart, Pod shop/till",
        ),
        (local, "Policy bank/a would deny 1 of 1 existing Pod in 1 namespace: bank/vault"),
        (
            stamping("a", &["Deployment"]),
            "ClusterPolicy a would change 1 of 1 existing Deployment in 1 namespace: shop/app",
        ),
        (repaired, &format!("ClusterPolicy a would change {all}")),
        (
            validating("has(object.metadata.labels)"),
            &format!("ValidatingPolicy a would deny {all}"),
        ),
        (
            validating("object.metadata.labels.team != ''"),
            &format!("ValidatingPolicy a would end in an error for {all}"),
        ),
        (of_updates, &format!("ValidatingPolicy a would deny {all}")),
        (of_bob, "ClusterPolicy a would deny none of 4 existing Pods"),
        (validating("true"), "ValidatingPolicy a would deny none of 4 existing Pods"),
        (
            cel(
                "MutatingPolicy",
                "mutations: [{patchType: ApplyConfiguration, applyConfiguration:
                {expression: \"Object{metadata: Object.metadata{labels: {'team': 'a'}}}\"}}]",
            ),
            &format!("MutatingPolicy a would change {all}"),
        ),
        (
            requiring_team("a", &["Secret"]),
            "ClusterPolicy a was not previewed: usher may not list secrets",
        ),
        (requiring_team("a", &["Ingress"]), ""),
    ] {
        assert_eq!(preview(it, &policy).await.join("\n"), expected);
    }
    let broken =
        cluster_policy("a", json!({"match": matching(&["Pod"]), "validate": {"patern": {}}}));
    let refused = it.plane.kubectl.dry_run(&broken).await;
    refused.fails_with("is invalid");
    assert!(!refused.stderr.contains("existing"), "{refused:?}");
}

async fn only_what_the_author_may_read(it: &Installation, service: &Service) {
    for line in RIGHTS {
        it.plane.kubectl.run(line).await.succeeds();
    }
    let expected = [
        "ClusterPolicy a would deny 2 of 3 existing Pods in 1 namespace: shop/cart, shop/till",
        "ClusterPolicy a was previewed only in part: you may not list all pods",
    ];
    wait::until("her rights", async || {
        let line = format!("auth can-i get configmap/open -n shop {ANN}");
        it.plane.kubectl.run(&line).await.success
    })
    .await;
    assert_eq!(as_ann(it, &of_pods("a")).await, expected);
    assert_eq!(
        as_ann(it, &requiring_team("a", &["Namespace"])).await,
        ["ClusterPolicy a was not previewed: you may not list all namespaces"]
    );

    let reading = |entry: &str| {
        let rule = showing("cart", &format!("[{{name: it, {entry}}}]"), "{{ it.data.a }}");
        let mut policy = cluster_policy("a", rule);
        (policy["kind"], policy["metadata"]["namespace"]) = (json!("Policy"), json!("shop"));
        policy
    };
    let denies = "Policy shop/a would deny 1 of 3 existing Pods in 1 namespace: shop/cart";
    let closed = reading("configMap: {namespace: shop, name: closed}");
    assert_eq!(preview(it, &closed).await, [denies]);
    assert_eq!(as_ann(it, &reading("configMap: {namespace: shop, name: open}")).await, [denies]);
    // What is absent, or has a default, must look like what is there.
    let defaulted =
        "apiCall: {urlPath: /api/v1/namespaces/shop/configmaps/closed, default: {data: {a: b}}}";
    for policy in
        [closed, reading("configMap: {namespace: shop, name: absent}"), reading(defaulted)]
    {
        // The policy is refused, and its preview still comes with the refusal.
        let refused =
            it.plane.kubectl.submit(&format!("create --dry-run=server {ANN}"), &policy).await;
        refused.fails_with("ann may not get configmaps named");
        let said = refused.stderr.lines().filter_map(|line| line.strip_prefix("Warning: "));
        let expected = [
            "Policy shop/a would deny none of 2 existing Pods",
            "Policy shop/a was previewed only in part: 1 object needs a lookup, and you may not get configmaps",
        ];
        assert_eq!(Vec::from_iter(said), expected);
    }

    let create = "{urlPath: /api/v1/namespaces/shop/configmaps, method: POST, data: [{key: metadata, value: {name: made}}]}";
    for (call, cause) in [
        (format!("{{service: {{url: '{}/a'}}}}", service.url), "a preview calls no service"),
        (create.to_owned(), "a preview makes no POST but an access review"),
    ] {
        let rule = showing("cart", &format!("[{{name: it, apiCall: {call}}}]"), "{{ it.word }}");
        let said = preview(it, &cluster_policy("a", rule)).await;
        assert!(said.last().unwrap().ends_with(cause), "{said:?}");
    }
    assert_eq!(service.seen(), [json!(null); 0]);
}

async fn changes_and_exceptions(it: &Installation, usher: &Usher) {
    let mut policy = of_pods("team");
    policy["spec"]["rules"][0]["match"]["any"][0]["resources"]["names"] = json!(["cart", "till"]);
    assert_eq!(
        warnings(it, "apply", &policy).await,
        ["ClusterPolicy team would deny 2 of 4 existing Pods in 1 namespace: shop/cart, shop/till"]
    );
    it.until_ready(&policy, "True").await;

    let previews = async || usher.metrics().await.count("usher_previews_total", &[]);
    let before = previews().await;
    policy["metadata"]["labels"] = json!({"a": "b"});
    policy["metadata"]["annotations"]["note"] = "c".into();
    assert_eq!(warnings(it, "apply", &policy).await, [""; 0]);
    assert_eq!(previews().await, before);

    policy["spec"]["rules"][0]["match"]["any"][0]["resources"]["names"] = json!(["cart", "vault"]);
    let expected = [
        "ClusterPolicy team would deny 2 of 4 existing Pods in 2 namespaces (1 of them newly), such as bank/vault",
        "ClusterPolicy team would no longer deny 1 of 4 existing Pods in 1 namespace: shop/till",
    ];
    assert_eq!(preview(it, &policy).await, expected);

    let exception = |name: &str| {
        yaml(&format!(
            "{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: e, namespace: shop}}, spec: {{
              exceptions: [{{policyName: team, ruleNames: [rule]}}], match: {{any: [{{resources: {{kinds: [Pod], names: [{name}]}}}}]}}}}}}"
        ))
    };
    assert_eq!(
        warnings(it, "apply", &exception("cart")).await,
        [
            "PolicyException shop/e would newly exempt 1 of 4 existing Pods in 1 namespace: shop/cart"
        ]
    );
    let expected = [
        "PolicyException shop/e would newly exempt 1 of 4 existing Pods in 1 namespace: shop/till",
        "PolicyException shop/e would no longer exempt 1 of 4 existing Pods in 1 namespace: shop/cart",
    ];
    until_previewed(it, &exception("till"), &expected).await;
    assert!(
        preview(it, &policy).await[0]
            .contains("deny 1 of 4 existing Pods in 1 namespace: bank/vault")
    );
}

async fn fleet_policies_merge(it: &Installation) {
    for account in ["ci", "ops", "root"] {
        let spec = json!({"spec": {"repo": "https://git.acme.test/a", "serviceAccount": account}});
        it.create(&fleet::object("GitRepo", "shop", account, spec)).await;
    }
    let allowing =
        |name, account| fleet::policy("shop", name, json!({"allowedServiceAccounts": [account]}));
    assert_eq!(
        warnings(it, "apply", &allowing("m", "ci")).await,
        ["Policy shop/m would deny 2 of 3 existing GitRepos in 1 namespace: shop/ops, shop/root"]
    );
    for name in ["a", "z"] {
        let expected = [
            format!(
                "Policy shop/{name} would deny 1 of 3 existing GitRepos in 1 namespace (none of them newly): shop/root"
            ),
            format!(
                "Policy shop/{name} would no longer deny 1 of 3 existing GitRepos in 1 namespace: shop/ops"
            ),
        ];
        until_previewed(it, &allowing(name, "ops"), &[&expected[0], &expected[1]]).await;
    }
}

/// Whoever reaches usher's port can claim to be anyone.
/// Leases are exempt from admission, and the rest of their group is not.
async fn only_what_is_sent_to_usher(it: &Installation) {
    if !it.plane.is_at_least(33, "a preview on LeaseCandidates") {
        return;
    }
    let spec = "{leaseName: next, binaryVersion: 1.34.0, strategy: acme.test/first}";
    for (version, kind, spec) in [("v1", "Lease", "{}"), ("v1beta1", "LeaseCandidate", spec)] {
        let object = format!(
            "{{apiVersion: coordination.k8s.io/{version}, kind: {kind},
              metadata: {{namespace: shop, name: next}}, spec: {spec}}}"
        );
        it.plane.kubectl.apply(&yaml(&object)).await.succeeds();
    }
    it.grant("leasecandidates").await;
    let expected =
        "ClusterPolicy a would deny 1 of 1 existing LeaseCandidate in 1 namespace: shop/next";
    until_previewed(it, &requiring_team("a", &["Lease", "LeaseCandidate"]), &[expected]).await;
}

async fn only_with_the_key(it: &Installation, usher: &Usher) {
    let (path, review) = (preview_path(it).await, by_admin(of_pods("a")));
    assert_eq!(it.validate(usher, &review).await.warnings(), [""; 0]);
    for wrong in ["/preview", &format!("/preview/{}", "0".repeat(32)), &format!("{path}0")] {
        assert_eq!(usher.post(wrong, &review).await.status, 404, "{wrong}");
    }
    assert_eq!(Answer::read(&review, &usher.post(&path, &review).await).warnings().len(), 1);

    // The API server asks no webhook about its own policies.
    let native = list(manifests("examples/cel/policy.yaml"));
    assert_eq!(preview(it, &native).await, [""; 0]);
}

async fn with_a_key_that_is_given(it: &Installation) {
    let key = "k".repeat(32);
    let launch = |key| Usher::launch().env("USHER_PREVIEW_KEY", key);
    let usher =
        launch(&*key).args(["--kubeconfig"]).args([&it.plane.kubectl.kubeconfig]).start().await;
    let review = by_admin(requiring_team("a", &["Deployment"]));
    assert_eq!(
        Answer::read(&review, &usher.post(&format!("/preview/{key}"), &review).await).warnings(),
        [
            "ClusterPolicy a would deny 2 of 2 existing Deployments in 2 namespaces: shop/app, usher/usher"
        ]
    );
    for (launch, mistake) in [
        (launch("short"), "--preview-key takes 32 to 63"),
        (launch(&key), "--preview-key needs a cluster"),
        (launch(&key).args(["--register"]), "--register makes its own key"),
    ] {
        let (code, said) = launch.fail().await;
        assert!(code == Some(2) && said.contains(mistake), "{said}");
    }
}

async fn in_pages_and_in_time(it: &Installation, usher: &Usher) {
    let accounts = (0..300).map(|index| {
        yaml(&format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{namespace: many, name: a{index}}}}}"))
    });
    stream::iter(accounts)
        .for_each_concurrent(8, async |account| drop(it.create(&account).await))
        .await;
    let policy = requiring_team("a", &["ServiceAccount"]);
    assert_eq!(
        preview(it, &policy).await,
        [
            "ClusterPolicy a would deny 300 of 300 existing ServiceAccounts in 1 namespace, such as many/a0, many/a1, many/a10"
        ]
    );

    // This takes minutes, and the request has less time than the flag gives.
    let mut slow = policy;
    let numbers = json!(Vec::from_iter(0..300));
    let costly = json!({"expression": format!("{numbers}.all(a, {numbers}.all(b, a + b >= 0))")});
    slow["spec"]["rules"][0]["validate"] = json!({"cel": {"expressions": vec![costly; 8]}});
    let (review, path) = (by_admin(slow), format!("{}?timeout=4s", preview_path(it).await));
    let replies = futures::future::join_all([(); 3].map(|()| usher.post(&path, &review))).await;
    let answers = Vec::from_iter(replies.iter().map(|reply| Answer::read(&review, reply)));
    let saying = |text| {
        answers.iter().filter(|it| it.allowed() && it.warnings().concat().contains(text)).count()
    };
    assert_eq!([saying("time ran out"), saying("usher is busy")], [2, 1], "{answers:#?}");
    assert_eq!(usher.metrics().await.count("usher_previews_total", &[("result", "busy")]), 1);
}
