//! The API server's protocol for following objects: list them, then watch from the list's resource
//! version.
//!
//! kube's watcher is not used. It fails a whole page or watch for one object that it cannot decode,
//! and it holds a page of any size.

use std::time::Duration;

use http_body_util::BodyExt;
use hyper::Request;
use hyper::header::ACCEPT;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::{Instant, sleep_until};
use usher_core::json::stored::{self, Envelope};
use usher_core::json::{Arena, Json, OwnedJson};

use super::request::{self, MAX_OBJECT_BYTES};
use super::{ApiError, Change, Cluster, Resource};

/// How long one watch request lasts.
pub const WATCH_SECONDS: u32 = 60;
/// A server that ends each watch at once is not asked more often than this.
const SHORTEST_WATCH: Duration = Duration::from_millis(500);

/// Some or all of the objects of a resource.
#[derive(Clone)]
pub struct Selection {
    pub(super) resource: Resource,
    pub(super) kind: String,
    /// The start of the query: empty, or with `&` at its end.
    selectors: String,
    is_metadata_only: bool,
}

impl Selection {
    pub fn all(resource: Resource, kind: &str) -> Self {
        Self { resource, kind: kind.to_owned(), selectors: String::new(), is_metadata_only: false }
    }

    pub fn named(resource: Resource, kind: &str, name: &str) -> Self {
        Self::all(resource, kind).with("fieldSelector", &format!("metadata.name={name}"))
    }

    pub fn with_labels(self, selector: &str) -> Self {
        self.with("labelSelector", selector)
    }

    pub fn metadata_only(self) -> Self {
        Self { is_metadata_only: true, ..self }
    }

    fn with(mut self, parameter: &str, value: &str) -> Self {
        if !value.is_empty() {
            self.selectors +=
                &format!("{parameter}={}&", utf8_percent_encode(value, NON_ALPHANUMERIC));
        }
        self
    }

    pub(super) fn address(&self, query: &str) -> String {
        format!("{}?{}{query}", self.resource.path(), self.selectors)
    }

    pub(super) fn media_type(&self, envelope: Envelope) -> &'static str {
        match envelope {
            _ if !self.is_metadata_only => "application/json",
            Envelope::List => "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            _ => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
        }
    }

    /// The items of a list may lack their type, and metadata alone has another.
    pub(super) fn typed<'a>(&self, arena: &'a Arena, object: Json<'a>) -> Json<'a> {
        let api_version = format!("{}/{}", self.resource.group, self.resource.version);
        let api_version = Json::String(arena.alloc_str(api_version.trim_start_matches('/')));
        let kind = Json::String(arena.alloc_str(&self.kind));
        object.with(arena, "apiVersion", api_version).with(arena, "kind", kind)
    }
}

pub fn without_managed_fields<'a>(arena: &'a Arena, object: Json<'a>) -> Json<'a> {
    object.with(arena, "metadata", object.at("metadata").without(arena, "managedFields"))
}

/// How far one reader has followed a selection.
pub struct ListWatch<'l> {
    cluster: &'l Cluster,
    selection: &'l Selection,
    /// Of the last change that was reported. Absent if the objects must be listed.
    resource_version: Option<String>,
}

impl<'l> ListWatch<'l> {
    pub fn new(cluster: &'l Cluster, selection: &'l Selection) -> Self {
        Self { cluster, selection, resource_version: None }
    }

    /// Reports changes until a request fails. The next call goes on from there, and lists again if
    /// the server has lost its history. `Healthy(true)` tells that a watch has started.
    pub async fn follow<F: Future<Output = ()>>(
        &mut self,
        report: &impl Fn(Change) -> F,
    ) -> ApiError {
        loop {
            let started = Instant::now();
            let ended = match self.resource_version.clone() {
                None => match self.list(report).await {
                    Ok(()) => continue,
                    failed => failed,
                },
                Some(version) => self.watch(&version, report).await,
            };
            match ended {
                Ok(()) => {}
                Err(error) if error.code == Some(410) => self.resource_version = None,
                Err(error) => return error,
            }
            sleep_until(started + SHORTEST_WATCH).await;
        }
    }

    async fn list<F: Future<Output = ()>>(
        &mut self,
        report: &impl Fn(Change) -> F,
    ) -> Result<(), ApiError> {
        report(Change::RelistStarted).await;
        let mut objects = self.cluster.list_as_watched(self.selection.clone());
        while let Some(object) = objects.next().await? {
            report(Change::Applied(object)).await;
        }
        self.resource_version = Some(objects.resource_version);
        report(Change::RelistEnded).await;
        Ok(())
    }

    /// One watch request, to its end. The server sends each event as one line.
    pub(super) async fn watch<F: Future<Output = ()>>(
        &mut self,
        version: &str,
        report: &impl Fn(Change) -> F,
    ) -> Result<(), ApiError> {
        let version = utf8_percent_encode(version, NON_ALPHANUMERIC);
        let request = Request::get(self.selection.address(&format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={version}"
        )));
        let request = request.header(ACCEPT, self.selection.media_type(Envelope::WatchEvent));
        let deadline = tokio::time::Instant::now() + Duration::from_secs(10);
        let (code, mut body) = self.cluster.send(request.body(Vec::new()), deadline).await?;
        if code != 200 {
            return Err(ApiError::of_answer(code, &request::object_text(body).await?));
        }
        report(Change::Healthy(true)).await;
        let mut line = Vec::new();
        // A connection that breaks is no failure yet. The next request shows whether the server is
        // away.
        while let Some(Ok(frame)) = body.frame().await {
            let data = frame.into_data().unwrap_or_default();
            for piece in data.split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if line.len() > MAX_OBJECT_BYTES {
                    return Err(request::too_large());
                }
                if line.ends_with(b"\n")
                    && let Some(change) = self.read_event(&std::mem::take(&mut line))?
                {
                    report(change).await;
                }
            }
        }
        Ok(())
    }

    fn read_event(&mut self, line: &[u8]) -> Result<Option<Change>, ApiError> {
        let arena = Arena::new();
        let text = str::from_utf8(line).map_err(|error| error.to_string())?;
        let event = stored::parse_one(&arena, text, Envelope::WatchEvent)
            .map_err(|error| format!("a watch event is no JSON: {error}"))?;
        let object = event.at("object");
        let kept =
            || OwnedJson::new(without_managed_fields(&arena, self.selection.typed(&arena, object)));
        let change = match event.at("type").text() {
            "ADDED" | "MODIFIED" => Some(Change::Applied(kept())),
            "DELETED" => Some(Change::Deleted(kept())),
            "BOOKMARK" => None,
            _ => return Err(self.read_error(object)),
        };
        let version = object.at_path(&["metadata", "resourceVersion"]).as_str();
        self.resource_version = version.map(str::to_owned);
        Ok(change)
    }

    /// After an error in the stream the objects are listed again. Watching from the same version
    /// could meet the same error for ever, as when the server's history is behind that version.
    fn read_error(&mut self, status: Json<'_>) -> ApiError {
        self.resource_version = None;
        let code = match status.at("code") {
            Json::Int(code) => u16::try_from(code).unwrap_or(500),
            _ => 500,
        };
        ApiError::of_status(code, status)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::convert::Infallible;

    use hyper::Response;
    use kube::client::Body;

    use super::*;

    fn object(name: &str, version: u32, levels: usize) -> String {
        let spec = "[".repeat(levels) + &"]".repeat(levels);
        format!(
            r#"{{"metadata": {{"name": "{name}", "resourceVersion": "{version}"}}, "spec": {spec}}}"#
        )
    }

    fn event(kind: &str, object: &str) -> String {
        format!("{{\"type\": \"{kind}\", \"object\": {object}}}\n")
    }

    /// Its second list leaves out `items`, as Kubernetes 1.30 does for some empty lists.
    fn answer(query: &str, lists: usize) -> (u16, String) {
        let list = |version, items| {
            format!(r#"{{"metadata": {{"resourceVersion": "{version}"}}{items}}}"#)
        };
        match query.split_once("resourceVersion=").map(|(_, version)| version) {
            None if lists == 0 => {
                let items =
                    format!(r#", "items": [{}, {}]"#, object("a", 1, 130), object("b", 2, 300));
                (200, list(2, items))
            }
            None => (200, list(9, String::new())),
            Some("2") => {
                let events = [
                    event("MODIFIED", &object("a", 3, 300)),
                    event("DELETED", &object("b", 4, 300)),
                    event("BOOKMARK", &object("", 5, 1)),
                ];
                (200, events.concat() + r#"{"type": "ADDED", "object": {"cut"#)
            }
            Some("5") => (200, event("ERROR", r#"{"kind": "Status", "code": 410}"#)),
            Some(version) => (403, format!(r#"{{"message": "refused at {version}"}}"#)),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_goes_on_past_a_deep_object_a_broken_connection_and_lost_history() {
        let mut lists = 0;
        let server = tower::service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap();
            let (status, body) = answer(query, lists);
            lists += usize::from(!query.contains("watch="));
            let response = Response::builder().status(status).body(Body::from(body.into_bytes()));
            std::future::ready(Ok::<_, Infallible>(response.unwrap()))
        });
        let cluster = Cluster { client: kube::Client::new(server, "") };
        let selection = Selection::all(Resource::new("acme.test", "v1", "widgets", ""), "Widget");
        let seen = RefCell::new(Vec::new());
        let describe = |verb, object: OwnedJson| {
            assert_eq!(object.get().at("apiVersion").text(), "acme.test/v1");
            let part = if stored::why_unreadable(object.get()).is_some() { " in part" } else { "" };
            format!("{verb} {}{part}", object.get().at_path(&["metadata", "name"]).text())
        };
        let report = async |change| {
            seen.borrow_mut().push(match change {
                Change::RelistStarted => "list".to_owned(),
                Change::RelistEnded => "end".to_owned(),
                Change::Applied(object) => describe("apply", object),
                Change::Deleted(object) => describe("delete", object),
                Change::Healthy(_) => return,
            });
        };
        let error = ListWatch::new(&cluster, &selection).follow(&report).await;
        assert_eq!((error.code, &*error.message), (Some(403), "refused at 9"));
        assert_eq!(
            seen.take().join(", "),
            "list, apply a, apply b in part, end, apply a in part, delete b in part, list, end"
        );
    }
}
