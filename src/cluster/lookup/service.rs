//! The provider that makes an HTTP request to a service on the allow-list, and gives all of its answer.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use serde_json::{Map, Value, json};
use usher_core::json::{self, Arena, Json, OwnedJson};
use usher_core::service::{PROVIDER, ServiceRequest};

use super::headers::headers;
use super::provider::{Answer, Provider, ProviderCall};
use crate::cluster::http::{Http, HttpError, HttpRequest, HttpResponse, Origin};
use crate::cluster::memo::{FEW_SECONDS, Fetched};

const MAX_ANSWER: usize = 16 << 20;
/// The cache of all providers may cut it short.
const LIFETIME: Duration = Duration::from_secs(180);

/// Calls services for cluster-wide policies.
pub struct Services(pub Arc<Http>);

impl Provider for Services {
    fn name(&self) -> &'static str {
        PROVIDER
    }

    fn answer(
        self: Arc<Self>,
        call: ProviderCall,
    ) -> BoxFuture<'static, Result<Fetched<Answer>, String>> {
        Box::pin(async move {
            let asked: ServiceRequest =
                serde_json::from_str(&call.question).map_err(|it| it.to_string())?;
            let url = self
                .0
                .service_url(&asked.url)?
                .to_string()
                .parse()
                .or(Err("the URL is not valid"))?;
            let request = HttpRequest {
                method: asked.method.parse().or(Err("the method is not valid"))?,
                headers: headers(&asked.headers)?,
                body: asked.body.into(),
                limit: MAX_ANSWER,
                ..HttpRequest::get(Origin::Policy, url)
            };
            let sent = self.0.send_to_service(request, &asked.ca_bundle, &call.bytes);
            let too_late = HttpError::Failed(format!("no answer came within {:?}", asked.timeout));
            let (answer, lifetime) = match tokio::time::timeout(asked.timeout, sent)
                .await
                .unwrap_or(Err(too_late))
            {
                Ok(response) if response.status.is_success() => (answer_of(&response), LIFETIME),
                Ok(response) => (answer_of(&response), FEW_SECONDS),
                Err(HttpError::Unreachable(cause) | HttpError::Failed(cause)) => {
                    (OwnedJson::new(Json::Object(&[("error", Json::String(&cause))])), FEW_SECONDS)
                }
                Err(refusal) => return Err(refusal.to_string()),
            };
            let bytes = answer.bytes();
            Ok(Fetched::new(Arc::new(answer), lifetime, bytes))
        })
    }
}

fn answer_of(response: &HttpResponse) -> OwnedJson {
    let headers = Map::from_iter(response.headers.keys().map(|name| {
        let values = response.headers.get_all(name).iter();
        (
            name.to_string(),
            Value::from_iter(values.map(|it| String::from_utf8_lossy(it.as_bytes()))),
        )
    }));
    let head = json!({"status": response.status.as_u16(), "headers": headers});
    let (arena, text) = (Arena::new(), String::from_utf8_lossy(&response.body));
    let (key, content) =
        json::parse(&arena, &text).map_or(("text", Json::String(&text)), |body| ("body", body));
    OwnedJson::new(Json::view(&arena, &head).with(&arena, key, content))
}
