//! A service on loopback for policies to call. The last segment of the path picks the answer.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::pki::{Pki, provider};

type Seen = Arc<Mutex<Vec<Value>>>;

/// Stopped on drop.
pub struct Service {
    /// Without a path.
    pub url: String,
    seen: Seen,
    task: JoinHandle<()>,
}

impl Service {
    /// HTTPS with `pki`, else HTTP.
    pub async fn start(pki: Option<&Pki>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let scheme = if pki.is_some() { "https" } else { "http" };
        let url = format!("{scheme}://{}", listener.local_addr().unwrap());
        let (tls, seen) = (pki.map(acceptor), Seen::default());
        let record = Arc::clone(&seen);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((tcp, _)) = listener.accept().await {
                let (tls, seen) = (tls.clone(), Arc::clone(&record));
                connections.spawn(async move {
                    let Some(tls) = tls else { return serve(tcp, seen).await };
                    if let Ok(stream) = tls.accept(tcp).await {
                        serve(stream, seen).await;
                    }
                });
            }
        });
        Self { url, seen, task }
    }

    /// The `method`, `path`, `headers` and `body` of each request so far.
    pub fn seen(&self) -> Vec<Value> {
        self.seen.lock().unwrap().clone()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// An OIDC token without a signature, which ends at `expiry` seconds since 1970.
pub fn id_token(expiry: u32) -> String {
    format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

fn acceptor(pki: &Pki) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_slice(pki.cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(pki.key.as_bytes()).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    TlsAcceptor::from(Arc::new(builder.with_single_cert(chain, key).unwrap()))
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, seen: Seen) {
    let service = hyper::service::service_fn(|request| answer(request, Arc::clone(&seen)));
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn answer(request: Request<Incoming>, seen: Seen) -> Result<Response<Body>, Infallible> {
    let (head, body) = request.into_parts();
    let body = String::from_utf8_lossy(&body.collect().await.unwrap().to_bytes()).into_owned();
    let headers = head.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
    let (headers, path) = (Value::from_iter(headers), head.uri.path());
    let count = {
        let mut seen = seen.lock().unwrap();
        let method = head.method.as_str();
        seen.push(json!({"method": method, "path": path, "headers": headers, "body": body}));
        seen.len()
    };
    let response = Response::builder();
    let response = match path.rsplit('/').next().unwrap() {
        "hang" => std::future::pending().await,
        "endless" => {
            let chunk = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 16]));
            response.body(Body::from_stream(futures::stream::repeat(chunk)))
        }
        "large" => {
            response.body(json!({"word": "large", "x": "x".repeat(12 << 20)}).to_string().into())
        }
        "redirect" => response.status(302).header("location", "/open/moved").body(Body::empty()),
        "busy" if count == 1 => response.status(429).header("retry-after", "0").body(Body::empty()),
        "overloaded" => response.status(429).header("retry-after", "3600").body(Body::empty()),
        "openid-configuration" => {
            let endpoint = format!("https://{}/token", head.headers["host"].to_str().unwrap());
            response.body(json!({"token_endpoint": endpoint}).to_string().into())
        }
        "token" => response.body(json!({"id_token": id_token(u32::MAX)}).to_string().into()),
        "text" => response.body("plain text".into()),
        word => response.body(json!({"word": word, "count": count}).to_string().into()),
    };
    Ok(response.unwrap())
}
