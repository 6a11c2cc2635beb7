//! Asks the API server for all the resources that it serves.

use hyper::Request;
use hyper::header::ACCEPT;

use super::Cluster;
use crate::model::discovery::{AGGREGATED, Discovery};
use crate::model::json::{self, Arena};

impl Cluster {
    pub async fn discover(&self) -> Result<Discovery, String> {
        let mut discovery = Discovery::default();
        for path in ["/api", "/apis"] {
            let request = Request::get(path).header(ACCEPT, AGGREGATED).body(Vec::new());
            let request = request.map_err(|error| error.to_string())?;
            let text =
                self.client.request_text(request).await.map_err(|error| error.to_string())?;
            let arena = Arena::new();
            discovery.add(json::parse(&arena, &text).map_err(|error| error.to_string())?)?;
        }
        Ok(discovery)
    }
}
