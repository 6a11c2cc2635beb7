//! Records when Kyverno's mutating webhook comes and goes, also while no request asks.

use std::sync::Arc;

use serde_json::Value;
use usher_core::json::{Arena, Json};
use usher_kyverno::takeover::{KYVERNO_MUTATING, KyvernoWebhook};

use crate::cluster::{Cluster, Resource, Selection};

pub async fn follow(cluster: Cluster, kyverno_webhook: Arc<KyvernoWebhook>) {
    let all =
        Resource::new("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "");
    let selection = Selection::named(all, "MutatingWebhookConfiguration", KYVERNO_MUTATING);
    cluster
        .reflect(&selection, |objects| {
            let configuration = objects.get(KYVERNO_MUTATING).unwrap_or(&Value::Null);
            kyverno_webhook.observe(Json::view(&Arena::new(), configuration));
        })
        .await;
}
