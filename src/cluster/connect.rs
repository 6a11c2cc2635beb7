//! Finds the cluster and the credentials for it: in a kubeconfig, as kubectl does, or in the Pod.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hyper::Uri;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::{Cluster, list_watch, tls};

/// Why there is no client for a cluster.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no kubeconfig: give --kubeconfig, set KUBECONFIG, or write ~/.kube/config")]
    NoKubeconfig,
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(#[from] KubeconfigError),
    #[error("cannot use the Pod's service account: {0}")]
    InCluster(#[from] kube::config::InClusterError),
    #[error("cannot use the kubeconfig's client certificate: {}", tls::VERSION_1)]
    CertificateVersion,
    #[error("cannot set up the API client: {0}")]
    Client(kube::Error),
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
            Some(path) => configure(Kubeconfig::read_from(path)?, None).await?,
            None if inside_pod() => Config::incluster()?,
            None => return Ok(None),
        };
        Self::new(config).map(Some)
    }

    /// The cluster that kubectl would talk to.
    pub async fn of_user(
        kubeconfig: Option<&Path>,
        context: Option<String>,
    ) -> Result<Self, ConnectError> {
        let file = kubeconfig.map_or_else(merged_kubeconfig, Kubeconfig::read_from)?;
        let has_no_context = file.current_context.as_ref().is_none_or(String::is_empty);
        if has_no_context && context.is_none() && inside_pod() {
            return Self::new(Config::incluster()?);
        }
        if kubeconfig.is_none() && file.contexts.is_empty() {
            return Err(ConnectError::NoKubeconfig);
        }
        Self::new(configure(file, context).await?)
    }

    fn new(mut config: Config) -> Result<Self, ConnectError> {
        config.connect_timeout = Some(Duration::from_secs(5));
        // Longer than any watch, so it ends only connections that have silently died.
        config.read_timeout = Some(Duration::from_secs(u64::from(list_watch::WATCH_SECONDS) + 10));
        // kube's retries know no deadline, and callers must learn soon that the server is away.
        config.default_retry = false;
        match config.try_into() {
            Ok(client) => Ok(Self { client }),
            Err(error) if tls::is_about_version(&error) => Err(ConnectError::CertificateVersion),
            Err(error) => Err(ConnectError::Client(error)),
        }
    }
}

/// The files of `KUBECONFIG`, else `~/.kube/config`. One that does not exist is passed over.
fn merged_kubeconfig() -> Result<Kubeconfig, KubeconfigError> {
    let paths: Vec<PathBuf> = match std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty()) {
        Some(listed) => std::env::split_paths(&listed).collect(),
        None => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
    };
    let mut merged = Kubeconfig::default();
    for path in paths.iter().filter(|path| !matches!(path.try_exists(), Ok(false))) {
        let mut file = Kubeconfig::read_from(path)?;
        // kubectl writes an empty name where there is none, and a later file then sets it.
        file.current_context.take_if(|name| name.is_empty());
        merged = merged.merge(file)?;
    }
    Ok(merged)
}

async fn configure(file: Kubeconfig, context: Option<String>) -> Result<Config, KubeconfigError> {
    let proxy_url = proxy_url(&file, context.as_deref()).and_then(|url| url.parse().ok());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(file, &options).await?;
    // Unlike kube, kubectl applies NO_PROXY to the environment's proxy alone, and never uses that
    // for a server on loopback.
    let from_environment = config.proxy_url.take().filter(|_| !is_loopback(&config.cluster_url));
    config.proxy_url = proxy_url.or_else(|| with_scheme(from_environment?));
    // A public OIDC client has no secret, and kube refreshes no token without that key.
    if let Some(provider) = config.auth_info.auth_provider.as_mut().filter(|it| it.name == "oidc") {
        provider.config.entry("client-secret".to_owned()).or_default();
    }
    Ok(config)
}

/// The `proxy-url` of the context's cluster.
fn proxy_url<'f>(file: &'f Kubeconfig, context: Option<&str>) -> Option<&'f str> {
    let name = context.or(file.current_context.as_deref())?;
    let context = file.contexts.iter().find(|it| it.name == name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|it| it.name == context.cluster)?.cluster.as_ref()?;
    cluster.proxy_url.as_deref()
}

fn is_loopback(server: &Uri) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// `HTTPS_PROXY=proxy:3128` means plain HTTP to the proxy.
fn with_scheme(proxy: Uri) -> Option<Uri> {
    if proxy.scheme().is_some() { Some(proxy) } else { format!("http://{proxy}").parse().ok() }
}
