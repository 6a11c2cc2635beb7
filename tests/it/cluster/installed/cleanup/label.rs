//! The label `cleanup.kyverno.io/ttl`.

use serde_json::{Value, json};

use super::{DELETING_MAPS, break_glass, deleting, names, until_counted, until_names, until_run};
use crate::cluster::installed::{installed, matching};
use crate::support::api::{namespace, path};
use crate::support::installation::Installation;
use crate::support::kyverno::{cluster_policy, config_map, pod, policy};
use crate::support::usher::Usher;
use crate::support::wait;

const TTL: &str = "cleanup.kyverno.io/ttl";

fn labelled(mut object: Value, value: &str) -> Value {
    object["metadata"]["labels"] = json!({TTL: value});
    object
}

fn map(name: &str, value: &str) -> Value {
    labelled(config_map("shop", name, json!({})), value)
}

async fn until_said(it: &Installation, line: &str, object: &Value, expected: &str) -> bool {
    wait::until_ok(expected, async || {
        let output = it.plane.kubectl.submit(line, object).await;
        if output.stderr.contains(expected) { Ok(output.success) } else { Err(output.stderr) }
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_object_goes_when_its_label_says_so() {
    let Some(mut it) = installed("--set reports.enabled=false").await else { return };
    it.create(&namespace("shop", json!({}))).await;
    let usher = it.replica().await;
    let dry_run = "create --dry-run=server";
    let off =
        "the label cleanup.kyverno.io/ttl does nothing: usher deletes nothing without --cleanup";
    assert!(until_said(&it, dry_run, &map("a", "1s"), off).await);
    let mut undecided = map("undecided", "0s");
    undecided["metadata"]["annotations"] =
        json!({"cleanup.kyverno.io/propagation-policy": "orphan"});
    let unnamed = labelled(pod("shop", "unnamed"), "0s");
    for object in [
        map("past", "2001-01-01"),
        map("later", "7d"),
        map("unread", "1y2d"),
        undecided,
        unnamed.clone(),
    ] {
        it.create(&object).await;
    }

    let usher = it.upgrade(usher, DELETING_MAPS).await;
    until_names(&it, &["later", "undecided", "unread"]).await;
    until_counted(&usher, "ttl", "deleted").await;
    assert!(until_said(&it, dry_run, &map("a", "1y2d"), "cannot be parsed").await);
    let other = labelled(pod("shop", "a"), "1s");
    assert!(until_said(&it, dry_run, &other, "--cleanup does not name pods").await);

    break_glass(&it, &usher, TTL).await;
    for object in [map("held", "0s"), map("renewed", "0s")] {
        it.create(&object).await;
    }
    it.patch(&path(&map("renewed", "")), json!({"metadata": {"labels": {TTL: "1h"}}})).await;
    it.enforce(&deleting("nothing", "false")).await;
    until_run(&usher, "complete").await;
    assert!(names(&it).await.contains(&"held".to_owned()));
    break_glass(&it, &usher, "").await;
    it.create(&map("soon", "2s")).await;
    until_names(&it, &["later", "renewed", "undecided", "unread"]).await;
    assert!(it.get(&path(&unnamed)).await.is_object());

    setting_it_takes_the_right_to_delete(&it, &usher).await;
}

async fn setting_it_takes_the_right_to_delete(it: &Installation, usher: &Usher) {
    let kubectl = &it.plane.kubectl;
    for line in [
        "create role writer -n shop --verb=get,list,create,update,patch --resource=configmaps,policies.kyverno.io",
        "create rolebinding writer -n shop --role=writer --user=ann",
        "create role own -n shop --verb=delete --resource=configmaps --resource-name=own",
        "create rolebinding own -n shop --role=own --user=ann",
    ] {
        kubectl.run(line).await.succeeds();
    }
    wait::until_ok("her rights", async || {
        kubectl.submit("create --as=ann", &map("own", "1h")).await.into_result()
    })
    .await;
    let refusal = "which it takes to set the label cleanup.kyverno.io/ttl";
    kubectl.submit("create --as=ann", &map("a", "1h")).await.fails_with(refusal);
    let label = async |change: &str| {
        kubectl.run(&format!("label --as=ann -n shop --overwrite configmap later {change}")).await
    };
    label(&format!("{TTL}=0s")).await.fails_with(refusal);
    break_glass(it, usher, "*").await;
    label(&format!("{TTL}=0s")).await.fails_with(refusal);
    break_glass(it, usher, "").await;
    let webhooks = it.configuration("mutating").await["webhooks"].take();
    let of_label =
        webhooks.as_array().unwrap().iter().find(|it| it["name"] == "ttl-right.usher.usher.svc");
    assert!(!of_label.unwrap()["matchConditions"].to_string().contains("not-its-own"));
    label("team=a").await.succeeds();
    label(&format!("{TTL}-")).await.succeeds();

    // A label that the cluster's policy adds is not hers, and her own policy has no more right than she.
    let adding = |key: &str| json!({"match": matching(&["ConfigMap"]), "mutate": {"patchStrategicMerge": {"metadata": {"labels": {key: "1h"}}}}});
    kubectl
        .submit("create --as=ann", &policy("shop", "own", adding(TTL)))
        .await
        .fails_with("ann may not delete configmaps");
    let hidden = policy("shop", "own", adding("{{ join('.', ['cleanup', 'kyverno', 'io/ttl']) }}"));
    kubectl.submit("create --as=ann", &hidden).await.succeeds();
    let plain = config_map("shop", "plain", json!({}));
    assert!(!until_said(it, "create --dry-run=server", &plain, "must spell out the label").await);
    it.delete(&path(&hidden)).await;
    it.enforce(&cluster_policy("add", adding(TTL))).await;
    let stored = wait::until_ok("the label", async || {
        kubectl.submit("create --as=ann -o yaml", &plain).await.into_result()
    })
    .await;
    assert!(stored.contains("cleanup.kyverno.io/ttl: 1h"), "{stored}");
}
