//! The plain HTTP routes: `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;

use super::Webhook;
use super::exporter::Exporter;

const OPENMETRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn admin_router(webhook: &Arc<Webhook>) -> Router {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Exporter::new(webhook)));
    let registry = Arc::new(registry);
    let webhook = Arc::clone(webhook);
    let metrics = move || async move {
        let mut page = String::new();
        let encoded =
            text::encode(&mut page, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        encoded.map(|()| ([(header::CONTENT_TYPE, OPENMETRICS)], page))
    };
    let ready = move || async move {
        webhook
            .why_unready()
            .map_or((StatusCode::OK, "ok\n"), |cause| (StatusCode::SERVICE_UNAVAILABLE, cause))
    };
    Router::new()
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
}
