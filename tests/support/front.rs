//! A plain HTTP server before the API server. It answers some requests itself, as a cloud's own
//! admission or an overloaded server would, and passes on the rest.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use super::control_plane::client_of;

type Intercept = dyn Fn(&Request<Bytes>) -> Option<Response<Body>> + Send + Sync;

/// Stopped on drop.
pub struct Front {
    pub url: String,
    dir: TempDir,
    task: JoinHandle<()>,
}

impl Front {
    /// What `intercept` does not answer is sent on with the rights of `kubeconfig`.
    pub async fn start(
        kubeconfig: &Path,
        intercept: impl Fn(&Request<Bytes>) -> Option<Response<Body>> + Send + Sync + 'static,
    ) -> Self {
        let client = client_of(kubeconfig).await;
        let intercept: Arc<Intercept> = Arc::new(intercept);
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let (client, intercept) = (client.clone(), Arc::clone(&intercept));
                let service = hyper::service::service_fn(move |request| {
                    answer(request, client.clone(), Arc::clone(&intercept))
                });
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, dir: TempDir::new().unwrap(), task }
    }

    /// Writes a kubeconfig that leads here.
    pub fn kubeconfig(&self) -> PathBuf {
        let path = self.dir.path().join("kubeconfig");
        std::fs::write(&path, kubeconfig(json!({"server": self.url}), json!({})).to_string())
            .unwrap();
        path
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// One with a single context.
pub fn kubeconfig(cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": cluster}],
        "users": [{"name": "local", "user": user}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "current-context": "local",
    })
}

/// A failure as the API server words one. A 429 says to try again at once.
pub fn status(code: u16, message: &str) -> Response<Body> {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "message": message});
    let response = Response::builder().status(code);
    let response = if code == 429 { response.header("retry-after", "0") } else { response };
    response.body(status.to_string().into()).unwrap()
}

async fn answer(
    request: Request<Incoming>,
    client: kube::Client,
    intercept: Arc<Intercept>,
) -> anyhow::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    let mut request = Request::from_parts(head, body.collect().await?.to_bytes());
    if let Some(response) = intercept(&request) {
        return Ok(response);
    }
    request.headers_mut().remove("authorization");
    Ok(client.send(request.map(Into::into)).await?.map(Body::new))
}
