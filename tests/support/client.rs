//! An HTTP client that leaves protocol and connection reuse to its caller.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper::{HeaderMap, Request};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub const JSON: &str = "application/json";

/// The API server speaks HTTP/1.1 to a Service, and HTTP/2 to a loopback URL.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
}

/// An HTTPS server and what to verify of it.
#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    /// The one trusted CA, as PEM.
    pub ca: String,
    /// The name that the certificate must hold.
    pub name: String,
    /// The size of a socket's send buffer, which on loopback otherwise takes megabytes at once.
    pub send_buffer: Option<u32>,
    /// The client's certificate and key, as PEM.
    pub identity: Option<(String, String)>,
}

impl Endpoint {
    pub fn new(address: SocketAddr, ca: &str) -> Self {
        Self { address, ca: ca.into(), name: "localhost".into(), send_buffer: None, identity: None }
    }

    /// A bare stream, for a caller that writes its own bytes.
    pub async fn handshake(&self, protocol: Protocol) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.ca.as_bytes()).unwrap()).unwrap();
        let config = ClientConfig::builder_with_provider(super::pki::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots);
        let mut config = match &self.identity {
            Some((cert, key)) => {
                let chain = vec![CertificateDer::from_pem_slice(cert.as_bytes()).unwrap()];
                let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
                let key = super::pki::provider().key_provider.load_private_key(key).unwrap();
                // Unchecked, so that a test can present a certificate that rustls would not.
                let identity = SingleCertAndKey::from(CertifiedKey::new(chain, key));
                config.with_client_cert_resolver(Arc::new(identity))
            }
            None => config.with_no_client_auth(),
        };
        config.alpn_protocols = match protocol {
            Protocol::Http1 => vec![b"http/1.1".into()],
            Protocol::Http2 => vec![b"h2".into()],
        };
        let socket =
            if self.address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        self.send_buffer.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
        let tcp = socket.connect(self.address).await?;
        tcp.set_nodelay(true)?;
        let name = ServerName::try_from(self.name.clone()).unwrap();
        TlsConnector::from(Arc::new(config)).connect(name, tcp).await
    }

    pub async fn connect(&self, protocol: Protocol) -> io::Result<Connection> {
        let stream = self.handshake(protocol).await?;
        if protocol == Protocol::Http2 {
            assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        }
        Connection::over(stream, protocol).await
    }
}

/// One connection, kept alive between requests.
pub enum Connection {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    /// HTTP/1.1 without TLS.
    pub async fn plain(address: SocketAddr) -> io::Result<Self> {
        Self::over(TcpStream::connect(address).await?, Protocol::Http1).await
    }

    async fn over<S>(stream: S, protocol: Protocol) -> io::Result<Self>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let stream = TokioIo::new(stream);
        Ok(match protocol {
            Protocol::Http1 => {
                let (sender, driver) = http1::handshake(stream).await.map_err(io::Error::other)?;
                tokio::spawn(driver);
                Self::Http1(sender)
            }
            Protocol::Http2 => {
                let handshake = http2::handshake(TokioExecutor::new(), stream);
                let (sender, driver) = handshake.await.map_err(io::Error::other)?;
                tokio::spawn(driver);
                Self::Http2(sender)
            }
        })
    }

    /// Another handle to a connection of HTTP/2, for requests at the same time.
    pub fn shared(&self) -> Self {
        let Self::Http2(sender) = self else { panic!("only HTTP/2 can be shared") };
        Self::Http2(sender.clone())
    }

    pub async fn get(&mut self, path: &str) -> io::Result<Reply> {
        self.send("GET", path, None, Bytes::new()).await
    }

    /// Posts JSON.
    pub async fn post(&mut self, path: &str, body: impl Into<Bytes>) -> io::Result<Reply> {
        self.send("POST", path, Some(JSON), body.into()).await
    }

    pub async fn send(
        &mut self,
        method: &str,
        path: &str,
        content_type: Option<&str>,
        body: Bytes,
    ) -> io::Result<Reply> {
        let mut request = Request::builder().method(method);
        if let Some(content_type) = content_type {
            request = request.header("content-type", content_type);
        }
        let exchange = async {
            let body = Full::new(body);
            let response = match self {
                Self::Http1(sender) => {
                    sender.ready().await?;
                    let request = request.uri(path).header("host", "localhost");
                    sender.send_request(request.body(body).unwrap()).await?
                }
                Self::Http2(sender) => {
                    sender.ready().await?;
                    let request = request.uri(format!("https://localhost{path}"));
                    sender.send_request(request.body(body).unwrap()).await?
                }
            };
            let (head, body) = response.into_parts();
            let body = body.collect().await?.to_bytes();
            hyper::Result::Ok(Reply { status: head.status.as_u16(), headers: head.headers, body })
        };
        exchange.await.map_err(io::Error::other)
    }
}

/// A whole HTTP response.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Reply {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}
