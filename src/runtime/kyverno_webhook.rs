//! Records when Kyverno's mutating webhook comes and goes, also while no request asks.

use std::sync::Arc;
use std::time::Duration;

use usher_core::json::{Arena, Json};
use usher_kyverno::takeover::{KYVERNO_MUTATING, KyvernoWebhook};

use crate::cluster::{Cluster, Resource};

pub async fn follow(cluster: Cluster, kyverno_webhook: Arc<KyvernoWebhook>) {
    let all =
        Resource::new("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "");
    loop {
        if let Ok(found) = cluster.find(&all, KYVERNO_MUTATING).await {
            kyverno_webhook.observe(Json::of(&Arena::new(), &found.unwrap_or_default()));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
