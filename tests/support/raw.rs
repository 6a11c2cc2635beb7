//! HTTP/1.1 written by hand, for requests that stall, lie about their size or break off.

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;

use super::client::{Endpoint, JSON, Protocol};
use super::wait;

/// One request, on a connection that the server closes after its response.
pub struct RawRequest(TlsStream<TcpStream>);

impl RawRequest {
    /// Connects and sends nothing.
    pub async fn connect(endpoint: &Endpoint) -> Self {
        Self(endpoint.handshake(Protocol::Http1).await.unwrap())
    }

    /// Sends the head of a JSON POST that announces `length` bytes.
    pub async fn post(endpoint: &Endpoint, path: &str, length: usize) -> Self {
        Self::post_with(endpoint, path, &format!("content-length: {length}")).await
    }

    /// Sends the head of a JSON POST, with `framing` as its last header.
    pub async fn post_with(endpoint: &Endpoint, path: &str, framing: &str) -> Self {
        let mut request = Self::connect(endpoint).await;
        let headers = format!("host: localhost\r\nconnection: close\r\ncontent-type: {JSON}");
        let head = format!("POST {path} HTTP/1.1\r\n{headers}\r\n{framing}\r\n\r\n");
        assert!(request.write(head.as_bytes()).await);
        request
    }

    /// False if the server has stopped reading.
    pub async fn write(&mut self, bytes: &[u8]) -> bool {
        let write = async { self.0.write_all(bytes).await.is_ok() && self.0.flush().await.is_ok() };
        wait::within("a write", write).await
    }

    /// After `expect: 100-continue`, returns once the server is reading the body.
    pub async fn wait_for_continue(&mut self) {
        const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
        let mut interim = [0; CONTINUE.len()];
        wait::within("100 Continue", self.0.read_exact(&mut interim)).await.unwrap();
        assert_eq!(interim, CONTINUE, "{}", String::from_utf8_lossy(&interim));
    }

    /// The status line, headers and body; empty if the server closed without a response.
    pub async fn response(mut self) -> String {
        read_until_closed(&mut self.0).await
    }
}

/// Everything that arrives until the other side closes or resets the connection.
pub async fn read_until_closed(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    let _ = wait::within("the server to close", stream.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}
