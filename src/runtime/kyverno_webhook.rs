//! Records when Kyverno's mutating webhook comes and goes, also while no request asks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;
use usher_core::json::{Arena, Json};
use usher_kyverno::takeover::{KYVERNO_MUTATING, KyvernoWebhook};

use crate::cluster::{Cluster, Resource, Selection};

const REQUEST_LAG: Duration = Duration::from_secs(1);

pub async fn follow(cluster: Cluster, kyverno_webhook: Arc<KyvernoWebhook>) {
    let all =
        Resource::new("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "");
    let selection = Selection::named(all, "MutatingWebhookConfiguration", KYVERNO_MUTATING);
    let (sender, mut stored) = watch::channel(Value::Null);
    let publish = |objects: &BTreeMap<String, Value>| {
        sender.send_replace(objects.get(KYVERNO_MUTATING).cloned().unwrap_or_default());
    };
    let observe =
        |configuration: &Value| kyverno_webhook.observe(Json::view(&Arena::new(), configuration));
    let record = async {
        while stored.changed().await.is_ok() {
            observe(&stored.borrow_and_update());
            // A request that was in flight may have recorded the earlier state since.
            sleep(REQUEST_LAG).await;
            observe(&stored.borrow());
        }
    };
    tokio::join!(cluster.reflect(&selection, publish), record);
}
