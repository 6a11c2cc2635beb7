//! The pools of connections to servers other than the API server.
//!
//! They share nothing with the cluster's client, have no credential, and follow no redirect.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, ClientBuilder};
use rustls::ClientConfig;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::sync::{Mutex, OnceCell};

use super::guard::GuardedResolver;
use crate::cluster::tls::{BundleVerifier, provider};

const MAX_CLIENTS: usize = 16;
const CONNECT_TIME: Duration = Duration::from_secs(5);

/// How a client reaches a server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// At any address that the name has.
    Direct,
    /// At none that is loopback or link-local.
    Guarded,
    /// Through the proxy that the environment names.
    Proxied,
}

/// One pool of connections for each route and each CA bundle, so that none is reused under other
/// rules. Each is made when it is first needed.
#[derive(Default)]
pub struct Clients {
    /// Trusted besides the roots of the system.
    more_roots: Vec<CertificateDer<'static>>,
    tls: OnceCell<ClientConfig>,
    by_route: [OnceCell<Client>; 3],
    /// The oldest first.
    by_bundle: Mutex<Vec<(Box<str>, Client)>>,
}

impl Clients {
    pub fn new(more_roots: Vec<CertificateDer<'static>>) -> Self {
        Self { more_roots, ..Self::default() }
    }

    pub async fn over(&self, route: Route) -> Result<&Client, String> {
        let [direct, guarded, proxied] = &self.by_route;
        let (cell, configure): (_, fn(ClientBuilder) -> ClientBuilder) = match route {
            Route::Direct => (direct, ClientBuilder::no_proxy),
            Route::Guarded => (guarded, |builder| builder.no_proxy().dns_resolver(GuardedResolver)),
            Route::Proxied => (proxied, std::convert::identity),
        };
        cell.get_or_try_init(|| async {
            let tls = self.tls.get_or_try_init(|| system_tls(self.more_roots.clone())).await?;
            configure(builder(tls.clone())).build().map_err(|error| error.to_string())
        })
        .await
    }

    /// A direct one that trusts only `ca_bundle`, or the usual roots if that is empty.
    pub async fn trusting(&self, ca_bundle: &str) -> Result<Client, String> {
        if ca_bundle.is_empty() {
            return self.over(Route::Direct).await.cloned();
        }
        let mut known = self.by_bundle.lock().await;
        if let Some((_, client)) = known.iter().find(|(bundle, _)| **bundle == *ca_bundle) {
            return Ok(client.clone());
        }
        let certificates = CertificateDer::pem_slice_iter(ca_bundle.as_bytes());
        let verifier = BundleVerifier::new(certificates.map_while(Result::ok).collect());
        let verifier = verifier.ok_or("the caBundle holds no certificate in PEM")?;
        let client = builder(tls(Some(verifier))?).no_proxy().build();
        let client = client.map_err(|error| error.to_string())?;
        if known.len() == MAX_CLIENTS {
            known.remove(0);
        }
        known.push((ca_bundle.into(), client.clone()));
        Ok(client)
    }
}

async fn system_tls(mut roots: Vec<CertificateDer<'static>>) -> Result<ClientConfig, String> {
    let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
    roots.extend(found.map(|found| found.certs).unwrap_or_default());
    tls(BundleVerifier::new(roots))
}

/// Without a verifier nothing is trusted, and plain HTTP still works.
fn tls(verifier: Option<BundleVerifier>) -> Result<ClientConfig, String> {
    let builder = ClientConfig::builder_with_provider(provider());
    let builder =
        builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())?;
    let builder = match verifier {
        Some(verifier) => builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)),
        None => builder.with_root_certificates(rustls::RootCertStore::empty()),
    };
    Ok(builder.with_no_client_auth())
}

fn builder(tls: ClientConfig) -> ClientBuilder {
    Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("usher/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIME)
        .pool_max_idle_per_host(16)
}
