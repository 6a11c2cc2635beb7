//! The least that any webhook must do: a bare axum and rustls server that decides nothing.
//!
//! It is this binary, started again as a child, so that its CPU time and memory are its own.

use std::env;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::post;
use bytes::Bytes;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::support::client::JSON;
use crate::support::pki::provider;

/// Starts the line that gives the server's address.
pub const LISTENING: &str = "listening on ";

const FLAG: &str = "--floor";
const REPLY: &str = r#"{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{"uid":"00000000-0000-0000-0000-000000000000","allowed":true}}"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Floor {
    /// Reads the body.
    Reads,
    /// Also parses it, with sonic-rs.
    Parses,
}

impl Floor {
    /// Serves the pair in `dir` on a free loopback port.
    pub fn command(self, dir: &Path) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([FLAG, &format!("{self:?}")]).current_dir(dir);
        command
    }
}

/// Serves for ever if [`Floor::command`] started this process; otherwise returns false.
pub fn serve_if_asked() -> bool {
    let args: Vec<_> = env::args().skip(1).collect();
    let asked = |floor: &Floor| args == [FLAG, &format!("{floor:?}")];
    [Floor::Reads, Floor::Parses].into_iter().find(asked).map(serve).is_some()
}

#[tokio::main]
async fn serve(floor: Floor) {
    let router = Router::new().fallback_service(post(move |body: Bytes| async move {
        if floor == Floor::Parses {
            black_box(sonic_rs::from_slice::<sonic_rs::Value>(&body).unwrap());
        }
        ([(CONTENT_TYPE, JSON)], REPLY)
    }));
    let certificate = CertificateDer::from_pem_file("tls.crt").unwrap();
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], PrivateKeyDer::from_pem_file("tls.key").unwrap());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("{LISTENING}{}", listener.local_addr().unwrap());
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        stream.set_nodelay(true).unwrap();
        let (acceptor, service) = (acceptor.clone(), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            let stream = TokioIo::new(acceptor.accept(stream).await.unwrap());
            http1::Builder::new().serve_connection(stream, service).await
        });
    }
}
