//! Calls to servers other than the API server.
//!
//! This client shares nothing with the cluster's: it has no credential, reads no proxy from the
//! environment and follows no redirect.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::client::WantsClientCert;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use tokio::sync::{Mutex, OnceCell};
use usher_core::text::shorten;

use super::past_the_limit;
use crate::cluster::tls::{BundleVerifier, provider};

const MAX_CLIENTS: usize = 16;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// These choose the server or frame the message, so they could lead past the allow-list.
const RESERVED: [&str; 9] = [
    "host",
    "connection",
    "content-length",
    "expect",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

type Client = hyper_util::client::legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// One pool of connections for each CA bundle, so that none is reused under other roots.
#[derive(Default)]
pub struct Clients {
    system: OnceCell<Client>,
    /// The oldest first.
    by_bundle: Mutex<Vec<(Box<str>, Client)>>,
}

impl Clients {
    pub async fn trusting(&self, ca_bundle: &str) -> Result<Client, String> {
        if ca_bundle.is_empty() {
            return self.system.get_or_try_init(system_client).await.cloned();
        }
        let mut known = self.by_bundle.lock().await;
        if let Some((_, client)) = known.iter().find(|(bundle, _)| **bundle == *ca_bundle) {
            return Ok(client.clone());
        }
        let certificates = CertificateDer::pem_slice_iter(ca_bundle.as_bytes());
        let verifier = BundleVerifier::new(certificates.map_while(Result::ok).collect());
        let verifier = Arc::new(verifier.ok_or("the caBundle holds no certificate in PEM")?);
        let client = client(tls()?.dangerous().with_custom_certificate_verifier(verifier));
        if known.len() == MAX_CLIENTS {
            known.remove(0);
        }
        known.push((ca_bundle.into(), client.clone()));
        Ok(client)
    }
}

/// Plain HTTP works on a system without roots too.
async fn system_client() -> Result<Client, String> {
    let found = tokio::task::spawn_blocking(rustls_native_certs::load_native_certs).await;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.map(|found| found.certs).unwrap_or_default());
    Ok(client(tls()?.with_root_certificates(roots)))
}

fn tls() -> Result<ConfigBuilder<ClientConfig, WantsVerifier>, String> {
    let builder = ClientConfig::builder_with_provider(provider());
    builder.with_safe_default_protocol_versions().map_err(|error| error.to_string())
}

fn client(tls: ConfigBuilder<ClientConfig, WantsClientCert>) -> Client {
    let tls = tls.with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_max_idle_per_host(16)
        .build(connector.enable_http1().wrap_connector(tcp))
}

/// An error never shows a value, which may be a credential.
pub fn headers(written: &[(String, String)]) -> Result<HeaderMap, String> {
    if written.iter().map(|(key, value)| key.len() + value.len() + 4).sum::<usize>()
        > MAX_HEADER_BYTES
    {
        return Err(past_the_limit("32 KiB of headers"));
    }
    let mut headers = HeaderMap::new();
    for (key, value) in written {
        let name = HeaderName::try_from(key)
            .ok()
            .filter(|name| !RESERVED.contains(&name.as_str()))
            .ok_or_else(|| format!("the header {:?} cannot be set", shorten(key, 64)))?;
        let value = HeaderValue::try_from(value)
            .map_err(|_| format!("the header {name} has a control character in its value"))?;
        headers.append(name, value);
    }
    Ok(headers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_cannot_change_the_message_around_it() {
        for (key, value, message) in [
            ("Host", "other.test", r#"the header "Host" cannot be set"#),
            ("a b", "c", r#"the header "a b" cannot be set"#),
            ("X-A", "b\r\nHost: c", "the header x-a has a control character in its value"),
            ("X-A", &"b".repeat(40_000), "the lookup is past the limit of 32 KiB of headers"),
        ] {
            assert_eq!(headers(&[(key.to_owned(), value.to_owned())]).unwrap_err(), message);
        }
    }
}
