//! Lists whole objects, one page at a time.

use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::Request;
use kube::client::Body;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{ApiError, Cluster, Resource};
use crate::model::json::{self, Arena, Json};

const PAGE_OBJECTS: usize = 250;
const PAGE_BYTES: usize = 8 << 20;
const PAGE_TIME: Duration = Duration::from_secs(60);

/// How far a paged list has come.
pub(super) struct Cursor {
    limit: usize,
    /// Absent after the last page.
    token: Option<String>,
}

impl Cursor {
    pub fn new(limit: usize) -> Self {
        Self { limit, token: Some(String::new()) }
    }

    /// The query for the next page, if there is one.
    pub fn query(&self) -> Option<String> {
        let token = utf8_percent_encode(self.token.as_ref()?, NON_ALPHANUMERIC);
        Some(format!("limit={}&continue={token}", self.limit))
    }

    /// Asks for fewer objects after a page that was too large, if that is possible.
    pub fn shrink(&mut self) -> bool {
        let before = self.limit;
        self.limit = before.div_ceil(8);
        before > 1
    }

    pub fn advance(&mut self, token: &str) {
        self.token = Some(token.to_owned()).filter(|token| !token.is_empty());
    }
}

pub struct Pages<'p> {
    client: &'p kube::Client,
    resource: Resource,
    kind: &'p str,
    /// The start of the query.
    selector: String,
    cursor: Cursor,
}

pub struct Page<'a> {
    /// Each has its type, which the items of a list may lack.
    pub objects: Vec<Json<'a>>,
    /// The server's estimate.
    pub remaining: u64,
}

impl Cluster {
    pub fn pages<'p>(&'p self, resource: Resource, kind: &'p str) -> Pages<'p> {
        let cursor = Cursor::new(PAGE_OBJECTS);
        Pages { client: &self.client, resource, kind, selector: String::new(), cursor }
    }
}

impl Pages<'_> {
    pub fn labelled(self, selector: &str) -> Self {
        let selector =
            format!("labelSelector={}&", utf8_percent_encode(selector, NON_ALPHANUMERIC));
        Self { selector, ..self }
    }

    /// A list that outlasts the server's history goes on from the same key, in the present.
    pub async fn next<'a>(&mut self, arena: &'a Arena) -> Result<Option<Page<'a>>, ApiError> {
        let list = loop {
            let Some(query) = self.cursor.query() else { return Ok(None) };
            let fetched = tokio::time::timeout(PAGE_TIME, self.fetch(query)).await;
            let (code, text) =
                fetched.map_err(|_| "the API server did not answer in time".to_owned())??;
            let parsed = text.map(|text| json::parse(arena, arena.alloc_str(&text)).ok());
            let answer = parsed.flatten().unwrap_or_default();
            let token = answer.at_path(&["metadata", "continue"]).text();
            match code {
                // Large objects have more bytes or values than one page may.
                200 if answer.is_null() && self.cursor.shrink() => {}
                200 if answer.is_null() => return Err("the answer is no list".to_owned().into()),
                200 => {
                    self.cursor.advance(token);
                    break answer;
                }
                410 if !token.is_empty() => self.cursor.advance(token),
                _ => {
                    let said = answer.at("message").as_str();
                    let message = said.map_or_else(|| format!("HTTP {code}"), str::to_owned);
                    return Err(ApiError { code: Some(code), message });
                }
            }
        };
        let (api_version, kind) = (list.at("apiVersion"), Json::String(arena.alloc_str(self.kind)));
        let typed =
            |item: &Json<'a>| item.with(arena, "apiVersion", api_version).with(arena, "kind", kind);
        let remaining = match list.at_path(&["metadata", "remainingItemCount"]) {
            Json::Int(count) => count.unsigned_abs(),
            _ => 0,
        };
        Ok(Some(Page { objects: list.at("items").items().iter().map(typed).collect(), remaining }))
    }

    /// The status, and the text unless it is too long.
    async fn fetch(&self, query: String) -> Result<(u16, Option<String>), String> {
        let request = Request::get(format!("{}?{}{query}", self.resource.path(), self.selector));
        let request = request.body(Body::empty()).map_err(|error| error.to_string())?;
        let response = self.client.send(request).await.map_err(|error| error.to_string())?;
        let code = response.status().as_u16();
        match Limited::new(response.into_body(), PAGE_BYTES).collect().await {
            Ok(body) => Ok((code, String::from_utf8(body.to_bytes().into()).ok())),
            Err(error) if error.is::<LengthLimitError>() => Ok((code, None)),
            Err(error) => Err(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hyper::Response;

    use super::*;

    #[tokio::test]
    async fn a_list_gets_past_a_page_that_is_too_large_and_a_token_that_has_expired() {
        let server = tower::service_fn(async |request: Request<Body>| {
            let page = |next, name| {
                format!(r#"{{"metadata": {{"continue": "{next}"}}, "items": [{{"n": "{name}"}}]}}"#)
            };
            let (status, body) = match request.uri().query().unwrap() {
                "limit=250&continue=" => (200, page("", &*"x".repeat(PAGE_BYTES))),
                "limit=32&continue=" => (200, page("old", "a")),
                "limit=32&continue=old" => (410, page("new", "")),
                "limit=32&continue=new" => (200, page("", "b")),
                other => panic!("{other}"),
            };
            let response = Response::builder().status(status).body(Body::from(body.into_bytes()));
            Ok::<_, Infallible>(response.unwrap())
        });
        let (cluster, arena) = (Cluster { client: kube::Client::new(server, "") }, Arena::new());
        let mut pages = cluster.pages(Resource::new("", "v1", "pods", ""), "Pod");
        let mut names = Vec::new();
        while let Some(page) = pages.next(&arena).await.unwrap() {
            names.extend(page.objects.iter().map(|object| object.at("n").text()));
        }
        assert_eq!(names, ["a", "b"]);
    }
}
