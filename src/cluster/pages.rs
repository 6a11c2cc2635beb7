//! Lists whole objects, one page at a time.

use std::time::Duration;

use hyper::Request;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{ApiError, Cluster, Resource};
use crate::model::json::{self, Arena, Json};

const PAGE_OBJECTS: usize = 250;
const PAGE_TIME: Duration = Duration::from_secs(60);

pub struct Pages<'p> {
    client: &'p kube::Client,
    resource: Resource,
    kind: &'p str,
    /// A label selector, encoded.
    selector: String,
    limit: usize,
    /// Absent after the last page.
    next: Option<String>,
}

pub struct Page<'a> {
    /// Each has its type, which the items of a list may lack.
    pub objects: Vec<Json<'a>>,
    /// The server's estimate.
    pub remaining: u64,
}

impl Cluster {
    pub fn pages<'p>(&'p self, resource: Resource, kind: &'p str) -> Pages<'p> {
        Pages {
            client: &self.client,
            resource,
            kind,
            selector: String::new(),
            limit: PAGE_OBJECTS,
            next: Some(String::new()),
        }
    }
}

impl Pages<'_> {
    pub fn labelled(self, selector: &str) -> Self {
        Self { selector: utf8_percent_encode(selector, NON_ALPHANUMERIC).to_string(), ..self }
    }

    pub async fn next<'a>(&mut self, arena: &'a Arena) -> Result<Option<Page<'a>>, ApiError> {
        let Some(token) = self.next.take() else { return Ok(None) };
        let token = utf8_percent_encode(&token, NON_ALPHANUMERIC);
        let list = loop {
            let path = format!(
                "{}?labelSelector={}&limit={}&continue={token}",
                self.resource.path(),
                self.selector,
                self.limit
            );
            let request = Request::get(path).body(Vec::new()).map_err(|error| error.to_string())?;
            let text = ApiError::within(PAGE_TIME, self.client.request_text(request)).await?;
            match json::parse(arena, arena.alloc_str(&text)) {
                // Large objects have more values than one document may.
                Err(_) if self.limit > 1 => self.limit = self.limit.div_ceil(8),
                list => break list.map_err(|error| error.to_string())?,
            }
        };
        let metadata = list.at("metadata");
        self.next = Some(metadata.at("continue").text().to_owned()).filter(|next| !next.is_empty());
        let (api_version, kind) = (list.at("apiVersion"), Json::String(arena.alloc_str(self.kind)));
        let typed =
            |item: &Json<'a>| item.with(arena, "apiVersion", api_version).with(arena, "kind", kind);
        let remaining = match metadata.at("remainingItemCount") {
            Json::Int(count) => count.unsigned_abs(),
            _ => 0,
        };
        Ok(Some(Page { objects: list.at("items").items().iter().map(typed).collect(), remaining }))
    }
}
