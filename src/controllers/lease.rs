//! Reads and writes the Leases in usher's namespace.

use k8s_openapi::api::coordination::v1::Lease;
use serde_json::{Value, json};

use super::install::Install;
use crate::cluster::ApiError;

pub async fn get(install: &Install, name: &str) -> Result<Option<Lease>, ApiError> {
    install.cluster.find(&install.leases(), name).await?.as_ref().map(parse).transpose()
}

/// Creates a Lease that has no resource version. Any other must not have changed since it was read.
pub async fn write(install: &Install, lease: &Lease) -> Result<Lease, ApiError> {
    let written = match lease.metadata.resource_version {
        Some(_) => install.cluster.update(&install.leases(), &json!(lease)).await,
        None => install.cluster.create(&install.leases(), &json!(lease)).await,
    };
    parse(&written?)
}

/// A Lease that is yet to be created, and that goes when usher is uninstalled.
pub async fn new(install: &Install, name: &str) -> Result<Lease, ApiError> {
    Ok(Lease { metadata: install.metadata(name).await?, spec: None })
}

fn parse(lease: &Value) -> Result<Lease, ApiError> {
    serde::Deserialize::deserialize(lease)
        .map_err(|error| format!("the answer is no Lease: {error}").into())
}
