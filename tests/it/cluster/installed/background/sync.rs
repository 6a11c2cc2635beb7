//! Generated objects follow their trigger, their source and their policy.

use hyper::Method;
use serde_json::{Value, json};

use super::{for_teams, generating, map, secret, settings_rule, team};
use crate::cluster::installed::{installed, requiring_team};
use crate::support::api::{namespace, path};
use crate::support::cluster::list;
use crate::support::kyverno::{config_map, yaml};
use crate::support::usher::command;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn objects_are_generated_once_admitted_and_kept_in_sync() {
    let Some(it) = installed("--set dialects.kyverno.exceptionNamespaces={default}").await else {
        return;
    };
    let (_replicas, kubectl) = (it.two_replicas().await, &it.plane.kubectl);
    let copy =
        "kind: Secret, name: pull, synchronize: true, clone: {namespace: default, name: pull}";
    let once = "kind: ConfigMap, name: notes, data: {data: {a: b}}";
    let mut policy =
        generating("teams", &[settings_rule(), for_teams("copy", copy), for_teams("notes", once)]);
    let mut owned = requiring_team("owned", &["Namespace"]);
    owned["spec"]["rules"][0]["validate"]["pattern"] = yaml("metadata: {name: '!denied'}");
    it.enforce(&owned).await;
    kubectl
        .apply(&policy)
        .await
        .fails_with("spec.rules[0].generate: usher may not create, update, delete configmaps");
    it.grant("configmaps,secrets").await;
    it.create(&secret("default", "pull", "one")).await;
    team(&it, "earlier").await;
    it.enforce(&policy).await;

    kubectl.dry_run(&namespace("rehearsed", json!({"team": "a"}))).await.succeeds();
    let shop = team(&it, "shop").await;
    let request = it.until_requests(&["shop Completed"]).await.remove(0);
    assert_eq!(request["spec"]["policy"], "teams");
    assert_eq!(request["spec"]["resource"]["kind"], "Namespace");
    let user = &request["spec"]["context"]["userInfo"];
    assert_eq!(
        (&user["userInfo"]["groups"][0], &user["clusterRoles"][0]),
        (&json!("system:masters"), &json!("cluster-admin"))
    );
    let made = request["status"]["generatedResources"].as_array().unwrap();
    assert_eq!(Vec::from_iter(made.iter().map(|it| &it["name"])), ["pull", "notes", "settings"]);
    let (settings, pull) = (map("shop", "settings"), path(&secret("shop", "pull", "")));
    let first = it.get(&settings).await;
    assert_eq!(
        first["metadata"]["labels"]["generate.kyverno.io/trigger-uid"],
        shop["metadata"]["uid"]
    );

    // An edit, even one that takes the labels off, and a deletion.
    it.patch(&settings, json!({"metadata": {"labels": null}, "data": {"team": "x", "more": "x"}}))
        .await;
    let restored = it.until_field(&settings, "/data", json!({"team": "a"})).await;
    assert_eq!(
        [&restored["metadata"]["uid"], &restored["metadata"]["labels"]],
        [&first["metadata"]["uid"], &first["metadata"]["labels"]]
    );
    it.delete(&map("shop", "notes")).await;
    it.delete(&settings).await;
    it.until_field(&settings, "/data/team", "a").await;
    it.until_requests(&["shop Completed"]).await;
    assert_eq!(it.get(&map("shop", "notes")).await, Value::Null);

    // The source, the trigger and the policy change.
    it.patch(&path(&secret("default", "pull", "")), json!({"stringData": {"key": "two"}})).await;
    it.until_field(&pull, "/data/key", "dHdv").await;
    it.patch(&path(&shop), json!({"metadata": {"labels": {"team": "b"}}})).await;
    it.until_field(&settings, "/data/team", "b").await;
    policy["spec"]["rules"][0]["generate"]["data"]["data"]["tier"] = "gold".into();
    it.enforce(&policy).await;
    it.until_field(&settings, "/data/tier", "gold").await;
    it.delete(&path(&secret("default", "pull", ""))).await;
    it.until_gone(&pull).await;
    let failed = it.until_requests(&["shop Failed"]).await.remove(0);
    assert_eq!(failed["metadata"]["name"], request["metadata"]["name"]);
    assert_eq!(
        failed["status"]["message"],
        "policy teams/copy error: source resource Secret default/pull not found"
    );
    it.create(&secret("default", "pull", "one")).await;
    it.until_field(&pull, "/data/key", "b25l").await;

    // An object that somebody else has made is neither changed nor deleted.
    it.create(&config_map("earlier", "settings", json!({"mine": "yes"}))).await;
    it.patch("/api/v1/namespaces/earlier", json!({"metadata": {"labels": {"touched": "yes"}}}))
        .await;
    let refused = it.until_requests(&["earlier Failed", "shop Completed"]).await.remove(0);
    let cause = "ConfigMap earlier/settings exists, and this policy has not generated it";
    assert!(refused["status"]["message"].as_str().unwrap().ends_with(cause), "{refused}");
    it.patch("/api/v1/namespaces/earlier", json!({"metadata": {"labels": {"team": null}}})).await;
    it.until_gone(&path(&secret("earlier", "pull", ""))).await;
    it.until_requests(&["earlier Completed", "shop Completed"]).await;
    assert_eq!(it.get(&map("earlier", "settings")).await["data"], json!({"mine": "yes"}));
    assert_eq!(it.get(&map("earlier", "notes")).await["data"], json!({"a": "b"}));

    // A creation that another webhook denies waits for a trigger that never comes.
    let denied = namespace("denied", json!({"team": "a"}));
    assert!(it.call(Method::POST, "/api/v1/namespaces", &denied).await.is_err());
    it.until_requests(&["denied Pending", "earlier Completed", "shop Completed"]).await;

    kubectl.run("delete clusterrolebinding granted").await.succeeds();
    policy["metadata"]["annotations"] = json!({"forced": "past the check"});
    kubectl.apply(&policy).await.fails_with("usher may not get, create, update, delete secrets");
    team(&it, "late").await;
    let message = it.until_ready(&policy, "False").await;
    assert!(message.starts_with("usher may not create, update, delete configmaps; "), "{message}");
    kubectl.run("delete clusterrole granted").await.succeeds();
    it.grant("configmaps,secrets").await;
    it.until_field(&map("late", "settings"), "/data/team", "a").await;
    it.until_ready(&policy, "True").await;

    // The copy of one source outlives its policy, as in Kyverno.
    it.delete(&path(&policy)).await;
    it.until_requests(&["denied Pending"]).await;
    assert_eq!(it.get(&settings).await, Value::Null);
    assert_eq!(it.get(&pull).await["data"]["key"], "b25l");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn what_happens_while_usher_is_away_or_is_killed_is_done_once() {
    let Some(it) = installed("--set generate.writesPerSecond=2").await else { return };
    let usher = it.replica().await;
    it.grant("configmaps").await;
    let random = r#"kind: ConfigMap, name: 'r-{{random(''[a-z]{8}'')}}', synchronize: true, data: {data: {a: b}}"#;
    let (policy, doomed) = (
        generating("teams", &[settings_rule(), for_teams("random", random)]),
        generating(
            "doomed",
            &[for_teams(
                "doomed",
                "kind: ConfigMap, name: doomed, synchronize: true, data: {data: {a: b}}",
            )],
        ),
    );
    it.plane.create_namespace("m4").await;
    it.store(&doomed).await;
    it.enforce(&policy).await;
    for name in ["edited", "unlabelled"] {
        team(&it, name).await;
    }
    it.until_requests(&[
        "edited Completed",
        "edited Completed",
        "unlabelled Completed",
        "unlabelled Completed",
    ])
    .await;

    usher.process.terminate();
    usher.process.wait_for_exit().await;
    it.delete(&path(&doomed)).await;
    it.patch(&map("edited", "settings"), json!({"data": {"team": "x"}})).await;
    it.patch("/api/v1/namespaces/unlabelled", json!({"metadata": {"labels": {"team": null}}}))
        .await;
    let missed = ["m1", "m2", "m3", "m4"];
    for name in &missed[..3] {
        team(&it, name).await;
    }
    // This one is older than the policy, and an update makes it a trigger.
    it.patch("/api/v1/namespaces/m4", json!({"metadata": {"labels": {"team": "a"}}})).await;
    let usher = it.replica().await;
    let created = async || {
        usher.metrics().await.count("usher_background_writes_total", &[("verb", "create")])
    };
    crate::support::wait::until("a few creations", async || created().await >= 3).await;
    usher.process.signal("KILL");
    let _usher = it.replica().await;

    it.until_field(&map("edited", "settings"), "/data/team", "a").await;
    let done = ["edited Completed", "m1 Completed", "m2 Completed", "m3 Completed", "m4 Completed"];
    it.until_requests(&done).await;
    let all = it.items("/api/v1/configmaps?labelSelector=generate.kyverno.io/policy-name").await;
    let named = |it: &Value| {
        format!(
            "{}/{:.2}",
            it["metadata"]["namespace"].as_str().unwrap(),
            it["metadata"]["name"].as_str().unwrap()
        )
    };
    let expected = ["edited"]
        .iter()
        .chain(&missed)
        .flat_map(|name| [format!("{name}/r-"), format!("{name}/se")]);
    assert_eq!(Vec::from_iter(all.iter().map(named)), Vec::from_iter(expected));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn without_the_kind_or_the_right_to_watch_objects_are_still_kept() {
    let Some(it) = installed(r"--set crds.kyverno\.io=false").await else { return };
    let definitions = command().args(["crds", "kyverno.io"]).output().unwrap().stdout;
    let mut definitions: Vec<Value> = serde_saphyr::from_slice_multiple(&definitions).unwrap();
    definitions.retain(|it| it["spec"]["names"]["kind"] != "GenerateRequest");
    it.plane.kubectl.submit("create", &list(definitions)).await.succeeds();
    let (usher, kubectl) = (it.replica().await, &it.plane.kubectl);
    kubectl
        .run("create clusterrole some --verb=get,list,create,update,delete --resource=secrets")
        .await
        .succeeds();
    kubectl
        .run("create clusterrolebinding some --clusterrole=some --serviceaccount=usher:usher")
        .await
        .succeeds();
    it.create(&secret("default", "pull", "one")).await;
    let copy =
        "kind: Secret, name: pull, synchronize: true, clone: {namespace: default, name: pull}";
    let policy = generating("teams", &[for_teams("copy", copy)]);
    it.store(&policy).await;
    let message = it.until_ready(&policy, "True").await;
    assert_eq!(
        message,
        "Ready; usher may not watch secrets; usher may not watch secrets in the namespace default"
    );
    usher.process.wait_for_line(&["the cluster stores no GenerateRequests"]).await;

    let (shop, pull) = (team(&it, "shop").await, path(&secret("shop", "pull", "")));
    it.until_field(&pull, "/data/key", "b25l").await;
    it.patch(&path(&secret("default", "pull", "")), json!({"stringData": {"key": "two"}})).await;
    it.until_field(&pull, "/data/key", "dHdv").await;
    it.delete(&pull).await;
    it.until_field(&pull, "/data/key", "dHdv").await;
    it.patch(&path(&shop), json!({"metadata": {"labels": {"team": null}}})).await;
    it.until_gone(&pull).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_copy_goes_with_its_source_though_its_policy_has_changed_too() {
    let Some(it) = installed("").await else { return };
    let (usher, kubectl) = (it.replica().await, &it.plane.kubectl);
    it.grant("configmaps,secrets").await;
    let copy =
        "kind: Secret, name: pull, synchronize: true, clone: {namespace: default, name: pull}";
    let mut policy = generating("teams", &[settings_rule(), for_teams("copy", copy)]);
    let source = it.create(&secret("default", "pull", "one")).await;
    it.enforce(&policy).await;
    team(&it, "shop").await;
    it.until_requests(&["shop Completed"]).await;

    usher.process.terminate();
    usher.process.wait_for_exit().await;
    kubectl.run("delete validatingwebhookconfiguration usher").await.succeeds();
    policy["spec"]["rules"][0]["generate"]["data"]["data"]["tier"] = "gold".into();
    it.store(&policy).await;
    it.delete(&path(&source)).await;
    let _usher = it.replica().await;
    it.until_gone(&path(&secret("shop", "pull", ""))).await;
}
