//! An HTTP server on loopback whose answers a test decides, and which keeps what it was asked.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{HeaderMap, Request};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::pki::{Pki, provider};

pub type Response = hyper::Response<Body>;

/// One request.
#[derive(Clone, Debug)]
pub struct Asked {
    pub method: String,
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Counted from 1.
    pub number: usize,
}

impl Asked {
    /// Empty if it is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }

    /// From the query or from a form. Empty if it is missing.
    pub fn parameter(&self, name: &str) -> String {
        let mut all =
            form_urlencoded::parse(self.query.as_bytes()).chain(form_urlencoded::parse(&self.body));
        all.find(|(key, _)| key == name).map(|(_, value)| value.into_owned()).unwrap_or_default()
    }
}

pub fn respond(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response {
    let builder = hyper::Response::builder().status(status);
    let builder = headers.iter().fold(builder, |it, (name, value)| it.header(*name, *value));
    builder.body(body.into()).unwrap()
}

pub fn respond_json(status: u16, json: &Value) -> Response {
    respond(status, &[("content-type", "application/json")], json.to_string())
}

type Handler = Arc<dyn Fn(Asked) -> BoxFuture<'static, Response> + Send + Sync>;
type Seen = Arc<Mutex<Vec<Asked>>>;

/// How a stand-in is reached.
#[derive(Clone, Copy)]
pub enum Transport<'p> {
    Plain,
    Tls(&'p Pki),
    /// As a proxy, which answers itself for every host that it is asked to connect to.
    Tunnel(&'p Pki),
}

/// Stopped on drop.
pub struct StandIn {
    pub address: SocketAddr,
    /// Without a path.
    pub url: String,
    seen: Seen,
    task: JoinHandle<()>,
}

impl StandIn {
    pub async fn start<F>(
        transport: Transport<'_>,
        answer: impl Fn(Asked) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response> + Send + 'static,
    {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (scheme, tls, is_tunnel) = match transport {
            Transport::Plain => ("http", None, false),
            Transport::Tls(pki) => ("https", Some(acceptor(pki)), false),
            Transport::Tunnel(pki) => ("http", Some(acceptor(pki)), true),
        };
        let handler: Handler = Arc::new(move |asked| Box::pin(answer(asked)));
        let seen = Seen::default();
        let record = Arc::clone(&seen);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((mut tcp, _)) = listener.accept().await {
                let (tls, handler, seen) = (tls.clone(), Arc::clone(&handler), Arc::clone(&record));
                tcp.set_nodelay(true).unwrap();
                connections.spawn(async move {
                    let Some(tls) = tls else { return serve(tcp, handler, seen).await };
                    if is_tunnel {
                        let mut head = Vec::new();
                        while !head.ends_with(b"\r\n\r\n") {
                            head.push(tcp.read_u8().await.unwrap());
                        }
                        tcp.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                    }
                    if let Ok(stream) = tls.accept(tcp).await {
                        serve(stream, handler, seen).await;
                    }
                });
            }
        });
        Self { address, url: format!("{scheme}://{address}"), seen, task }
    }

    /// All requests so far.
    pub fn seen(&self) -> Vec<Asked> {
        self.seen.lock().unwrap().clone()
    }

    /// Those since this was last called.
    pub fn take_seen(&self) -> Vec<Asked> {
        std::mem::take(&mut self.seen.lock().unwrap())
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn acceptor(pki: &Pki) -> TlsAcceptor {
    let chain = vec![CertificateDer::from_pem_slice(pki.cert.as_bytes()).unwrap()];
    let key = PrivateKeyDer::from_pem_slice(pki.key.as_bytes()).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    TlsAcceptor::from(Arc::new(builder.with_single_cert(chain, key).unwrap()))
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Unpin, handler: Handler, seen: Seen) {
    let service = hyper::service::service_fn(|request: Request<Incoming>| {
        let (handler, seen) = (Arc::clone(&handler), Arc::clone(&seen));
        async move {
            let (head, body) = request.into_parts();
            let mut asked = Asked {
                method: head.method.to_string(),
                path: head.uri.path().to_owned(),
                query: head.uri.query().unwrap_or_default().to_owned(),
                headers: head.headers,
                body: body.collect().await.unwrap().to_bytes(),
                number: 0,
            };
            {
                let mut seen = seen.lock().unwrap();
                asked.number = seen.len() + 1;
                seen.push(asked.clone());
            }
            Ok::<_, Infallible>(handler(asked).await)
        }
    });
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}
