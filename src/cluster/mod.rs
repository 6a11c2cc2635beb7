//! The Kubernetes API server, and the services that policies call. No type of the kube client
//! leaves this module.

mod backoff;
mod definitions;
mod discovery;
mod history;
mod list_watch;
mod lookup;
mod objects;
mod pages;
mod request;
mod watch;

use std::path::Path;
use std::time::Duration;

pub use definitions::Definitions;
use kube::config::{KubeConfigOptions, Kubeconfig};
pub use list_watch::{Change, Selection};
pub use lookup::{Inquiry, Lookups, Resource, ServicePrefix};
pub use objects::text_at;
pub use request::ApiError;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    #[error("cannot use the Pod's service account: {0}")]
    InCluster(#[from] kube::config::InClusterError),
    #[error("cannot set up the API client: {0}")]
    Client(#[from] kube::Error),
}

#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
}

pub fn inside_pod() -> bool {
    std::env::var_os("KUBERNETES_SERVICE_HOST").is_some_and(|host| !host.is_empty())
}

pub fn pod_namespace() -> Option<String> {
    let file = inside_pod().then_some("/var/run/secrets/kubernetes.io/serviceaccount/namespace")?;
    Some(std::fs::read_to_string(file).ok()?.trim().to_owned())
}

impl Cluster {
    /// The cluster of `kubeconfig`, else the one whose Pod this is, else none. `KUBECONFIG` and
    /// `~/.kube/config` are never read: a server on a laptop must not find production by itself.
    pub async fn connect(kubeconfig: Option<&Path>) -> Result<Option<Self>, ConnectError> {
        let config = match kubeconfig {
            Some(path) => {
                let file = Kubeconfig::read_from(path)?;
                kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
            }
            None if inside_pod() => kube::Config::incluster()?,
            None => return Ok(None),
        };
        Self::new(config).map(Some)
    }

    /// The cluster that kubectl would talk to.
    pub async fn of_user(
        kubeconfig: Option<&Path>,
        context: Option<String>,
    ) -> Result<Self, ConnectError> {
        let file = kubeconfig.map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
        Self::new(kube::Config::from_custom_kubeconfig(file, &options).await?)
    }

    fn new(mut config: kube::Config) -> Result<Self, ConnectError> {
        config.connect_timeout = Some(Duration::from_secs(5));
        // Longer than any watch, so it ends only connections that have silently died.
        config.read_timeout = Some(Duration::from_secs(u64::from(list_watch::WATCH_SECONDS) + 10));
        // Each caller retries for itself, and must know soon that the server is away.
        config.default_retry = false;
        Ok(Self { client: config.try_into()? })
    }
}
