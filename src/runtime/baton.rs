//! Notes when Kyverno's mutating webhook comes and goes, also while no request asks.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::{Cluster, Resource};
use crate::model::json::{Arena, Json};
use crate::model::share::{Baton, KYVERNO_MUTATING};

pub async fn follow(cluster: Cluster, baton: Arc<Baton>) {
    let all =
        Resource::new("admissionregistration.k8s.io", "v1", "mutatingwebhookconfigurations", "");
    loop {
        if let Ok(found) = cluster.find(&all, KYVERNO_MUTATING).await {
            baton.observe(Json::of(&Arena::new(), &found.unwrap_or_default()));
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
