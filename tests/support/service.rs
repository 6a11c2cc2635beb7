//! A service on loopback for policies to call. The last segment of the path picks the answer.

use std::convert::Infallible;

use axum::body::Body;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use super::pki::Pki;
use super::stand_in::{Asked, Response, StandIn, Transport, respond, respond_json};

/// Stopped on drop.
pub struct Service {
    /// Without a path.
    pub url: String,
    server: StandIn,
}

impl Service {
    /// HTTPS with `pki`, else HTTP.
    pub async fn start(pki: Option<&Pki>) -> Self {
        let server = StandIn::start(pki.map_or(Transport::Plain, Transport::Tls), answer).await;
        Self { url: server.url.clone(), server }
    }

    /// The `method`, `path`, `headers` and `body` of each request so far.
    pub fn seen(&self) -> Vec<Value> {
        let describe = |asked: Asked| {
            let headers =
                asked.headers.iter().map(|(name, value)| (name.as_str(), value.to_str().unwrap()));
            let body = String::from_utf8_lossy(&asked.body);
            json!({"method": asked.method, "path": asked.path, "headers": Value::from_iter(headers), "body": body})
        };
        self.server.seen().into_iter().map(describe).collect()
    }
}

/// An OIDC token without a signature, which ends at `expiry` seconds since 1970.
pub fn id_token(expiry: u32) -> String {
    format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

async fn answer(asked: Asked) -> Response {
    match asked.path.rsplit('/').next().unwrap() {
        "hang" => std::future::pending().await,
        "endless" => {
            let chunk = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 16]));
            respond(200, &[], Body::from_stream(futures::stream::repeat(chunk)))
        }
        "large" => respond_json(200, &json!({"word": "large", "x": "x".repeat(12 << 20)})),
        "redirect" => respond(302, &[("location", "/open/moved")], ""),
        "busy" if asked.number == 1 => respond(429, &[("retry-after", "0")], ""),
        "overloaded" => respond(429, &[("retry-after", "3600")], ""),
        "openid-configuration" => {
            let endpoint = format!("https://{}/token", asked.header("host"));
            respond_json(200, &json!({"token_endpoint": endpoint}))
        }
        "token" => respond_json(200, &json!({"id_token": id_token(u32::MAX)})),
        "text" => respond(200, &[], "plain text"),
        word => respond_json(200, &json!({"word": word, "count": asked.number})),
    }
}
