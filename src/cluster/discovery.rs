//! Asks the API server for all the resources that it serves.

use hyper::Request;
use hyper::header::ACCEPT;
use tokio::time::{Instant, timeout_at};
use usher_core::discovery::{AGGREGATED, Discovery};
use usher_core::json::{self, Arena};

use super::request::{NO_ANSWER_IN_TIME, object_text};
use super::{ApiError, Cluster};

impl Cluster {
    /// Lists the served resources, or fails by `deadline`.
    pub async fn discover(&self, deadline: Instant) -> Result<Discovery, ApiError> {
        let mut discovery = Discovery::default();
        for path in ["/api", "/apis"] {
            let text = timeout_at(deadline, self.discovery_text(path, deadline)).await;
            let text = text.map_err(|_| NO_ANSWER_IN_TIME.to_owned())??;
            let arena = Arena::new();
            let list = json::parse(&arena, &text).map_err(|error| error.to_string())?;
            discovery.add(list).map_err(str::to_owned)?;
        }
        Ok(discovery)
    }

    async fn discovery_text(&self, path: &str, deadline: Instant) -> Result<String, ApiError> {
        let request = Request::get(path).header(ACCEPT, AGGREGATED).body(Vec::new());
        let (code, body) = self.send(request, deadline).await?;
        let text = object_text(body).await?;
        if code == 200 { Ok(text) } else { Err(ApiError::of_answer(code, &text)) }
    }
}
