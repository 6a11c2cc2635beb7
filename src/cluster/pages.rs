//! Lists objects one page at a time, and keeps each page small in memory.

use std::collections::VecDeque;
use std::time::Duration;

use hyper::Request;
use hyper::header::ACCEPT;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use usher_core::json::stored::{self, Envelope};
use usher_core::json::{Arena, Cause, Json, OwnedJson};

use super::list_watch::without_managed_fields;
use super::request::{self, MAX_OBJECT_BYTES, NO_ANSWER_IN_TIME};
use super::{ApiError, Cluster, Resource, Selection};

const PAGE_OBJECTS: usize = 250;
const PAGE_BYTES: usize = 8 << 20;
const PAGE_VALUES: usize = 500_000;
const PAGE_TIME: Duration = Duration::from_secs(60);
/// After a page that is shorter than this, the next may have more objects again.
const SHORT_PAGE_BYTES: usize = 256 << 10;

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

    /// The token for the next page in a list or a `Status`. It is empty on the last page.
    pub fn token_in(answer: Json<'_>) -> &str {
        answer.at_path(&["metadata", "continue"]).text()
    }

    pub fn advance(&mut self, token: &str) {
        self.token = Some(token.to_owned()).filter(|token| !token.is_empty());
    }
}

/// Lists objects one at a time, and holds one page of them. An object past usher's limits is
/// [marked](stored), and fails no page.
pub struct Pager<'p> {
    cluster: &'p Cluster,
    selection: Selection,
    cursor: Cursor,
    /// Whether all pages must be of one resource version, as they must before a watch.
    is_consistent: bool,
    page: VecDeque<OwnedJson>,
    /// The server's estimate of the objects after this page.
    later_objects: u64,
    pub(super) resource_version: String,
}

impl Cluster {
    /// A list that outlasts the server's history goes on from the same key, in the present.
    pub fn list(&self, resource: Resource, kind: &str) -> Pager<'_> {
        Pager { is_consistent: false, ..self.list_as_watched(Selection::all(resource, kind)) }
    }

    /// One object, read with the right to list.
    pub async fn find_by_list(
        &self,
        resource: Resource,
        kind: &str,
        name: &str,
    ) -> Result<Option<OwnedJson>, ApiError> {
        // A field selector takes these three characters only after a backslash.
        let name = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        let selection = Selection::named(resource, kind, &name);
        Pager { is_consistent: false, ..self.list_as_watched(selection) }.next().await
    }

    /// The objects at one resource version, without `managedFields`. A list that outlasts the
    /// server's history fails with 410.
    pub fn list_as_watched(&self, selection: Selection) -> Pager<'_> {
        let (page, later_objects, resource_version) = Default::default();
        let cursor = Cursor::new(PAGE_OBJECTS);
        Pager {
            cluster: self,
            selection,
            cursor,
            is_consistent: true,
            page,
            later_objects,
            resource_version,
        }
    }
}

impl Pager<'_> {
    pub fn labelled(self, selector: &str) -> Self {
        Self { selection: self.selection.with_labels(selector), ..self }
    }

    /// The next object, with its type, which the items of a list may lack. Nothing after the last.
    pub async fn next(&mut self) -> Result<Option<OwnedJson>, ApiError> {
        while self.page.is_empty()
            && let Some(text) = self.fetch().await?
        {
            self.read(&text)?;
        }
        Ok(self.page.pop_front())
    }

    /// As [`Self::next`], but a resource that can only be written, such as `bindings`, has no objects.
    pub async fn next_if_listable(&mut self) -> Result<Option<OwnedJson>, ApiError> {
        self.next()
            .await
            .or_else(|error| if error.code == Some(405) { Ok(None) } else { Err(error) })
    }

    /// The names of all objects that are left.
    pub async fn names(mut self) -> Result<Vec<String>, ApiError> {
        let mut names = Vec::new();
        while let Some(object) = self.next().await? {
            names.push(object.get().at_path(&["metadata", "name"]).text().to_owned());
        }
        Ok(names)
    }

    /// About how many objects are left.
    pub fn remaining(&self) -> u64 {
        self.page.len() as u64 + self.later_objects
    }

    /// The text of the next page, for [`Self::read`]. Nothing after the last.
    async fn fetch(&mut self) -> Result<Option<String>, ApiError> {
        while let Some(query) = self.cursor.query() {
            let answer = tokio::time::timeout(PAGE_TIME, self.get(&query)).await;
            match answer.map_err(|_| NO_ANSWER_IN_TIME.to_owned())?? {
                (200, Some(text)) => return Ok(Some(text)),
                (200, None) if self.cursor.shrink() => {}
                (_, None) => return Err(request::too_large()),
                (code, Some(text)) => self.resume(code, &text)?,
            }
        }
        Ok(None)
    }

    async fn get(&self, query: &str) -> Result<(u16, Option<String>), ApiError> {
        let request = Request::get(self.selection.address(query));
        let request = request.header(ACCEPT, self.selection.media_type(Envelope::List));
        let deadline = tokio::time::Instant::now() + PAGE_TIME;
        let (code, body) = self.cluster.send(request.body(Vec::new()), deadline).await?;
        let limit = if self.cursor.limit == 1 { MAX_OBJECT_BYTES } else { PAGE_BYTES };
        Ok((code, request::text(body, limit).await?))
    }

    /// Takes the new token that the server offers for one that has expired.
    fn resume(&mut self, code: u16, text: &str) -> Result<(), ApiError> {
        let arena = Arena::new();
        let status = usher_core::json::parse(&arena, text).unwrap_or_default();
        let token = Cursor::token_in(status);
        if code != 410 || token.is_empty() || self.is_consistent {
            return Err(ApiError::of_answer(code, text));
        }
        self.cursor.advance(token);
        Ok(())
    }

    /// Takes in a page. After one that has too many values, it asks for fewer objects instead.
    fn read(&mut self, text: &str) -> Result<(), ApiError> {
        let arena = &Arena::new();
        let list = match self.cursor.limit {
            1 => stored::parse_one(arena, text, Envelope::List),
            _ => stored::parse_many(arena, text, Envelope::List, PAGE_VALUES),
        };
        let list = match list {
            Ok(list @ Json::Object(_)) => list,
            Err(error) if error.cause != Cause::End && self.cursor.shrink() => return Ok(()),
            _ => return Err("the answer is no list".to_owned().into()),
        };
        let metadata = list.at("metadata");
        self.cursor.advance(Cursor::token_in(list));
        if text.len() < SHORT_PAGE_BYTES {
            self.cursor.limit = PAGE_OBJECTS.min(self.cursor.limit * 8);
        }
        self.later_objects = match metadata.at("remainingItemCount") {
            Json::Int(count) => count.unsigned_abs(),
            _ => 0,
        };
        metadata.at("resourceVersion").text().clone_into(&mut self.resource_version);
        for item in list.at("items").items() {
            let object = self.selection.typed(arena, *item);
            let object =
                if self.is_consistent { without_managed_fields(arena, object) } else { object };
            self.page.push_back(OwnedJson::new(object));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use hyper::Response;
    use kube::client::Body;

    use super::*;

    #[tokio::test]
    async fn a_list_gets_past_a_page_that_is_too_large_and_a_token_that_has_expired() {
        let server = tower::service_fn(async |request: Request<Body>| {
            let page = |next, name| {
                format!(
                    r#"{{"metadata": {{"continue": "{next}"}}, "items": [{{"metadata": {{"name": "{name}"}}}}]}}"#
                )
            };
            let (status, body) = match request.uri().query().unwrap() {
                "limit=250&continue=" => (200, page("", &*"x".repeat(PAGE_BYTES))),
                "limit=32&continue=" => (200, page("old", "a")),
                "limit=250&continue=old" => (410, page("new", "")),
                "limit=250&continue=new" => (200, page("", "b")),
                other => panic!("{other}"),
            };
            let response = Response::builder().status(status).body(Body::from(body.into_bytes()));
            Ok::<_, Infallible>(response.unwrap())
        });
        let cluster = Cluster { client: kube::Client::new(server, "") };
        let names = cluster.list(Resource::new("", "v1", "pods", ""), "Pod").names().await.unwrap();
        assert_eq!(names, ["a", "b"]);
    }
}
