//! Reads and writes single objects as JSON. Every call ends within a few seconds.

use std::time::Duration;

use hyper::header::CONTENT_TYPE;
use hyper::{Method, Request};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use usher_core::json::Arena;
use usher_core::json::stored::{self, Envelope, UNREADABLE};
use usher_core::reference::Reference;

use super::request::{NO_ANSWER_IN_TIME, object_text};
use super::{ApiError, Cluster, Resource};

/// Longer than a webhook may take to answer one of these writes by default.
const CALL_TIME: Duration = Duration::from_secs(15);
const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";
const MANAGED: &str = "?fieldManager=usher";

type Result<T> = std::result::Result<T, ApiError>;

/// The string at a JSON pointer, or the empty one.
pub fn text_at<'v>(object: &'v Value, pointer: &str) -> &'v str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn path_of(resource: &Resource, object: &Value) -> String {
    path_to(resource, text_at(object, "/metadata/name"))
}

fn path_to(resource: &Resource, name: &str) -> String {
    format!("{}/{}", resource.path(), segment(name))
}

fn with_subresource(path: String, subresource: &str) -> String {
    if subresource.is_empty() { path } else { format!("{path}/{}", segment(subresource)) }
}

/// The name of a role may hold nearly anything.
pub(super) fn segment(name: &str) -> PercentEncode<'_> {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b':');
    utf8_percent_encode(name, ESCAPED)
}

impl Cluster {
    pub async fn get(&self, resource: &Resource, name: &str) -> Result<Option<Value>> {
        match self.find(resource, name).await {
            Err(error) if error.code == Some(404) => Ok(None),
            answer => answer,
        }
    }

    /// Gives nothing only if the server says that this object does not exist. A resource that it
    /// does not serve, as may be while it starts, is an error.
    pub async fn find(&self, resource: &Resource, name: &str) -> Result<Option<Value>> {
        self.find_part(resource, name, "").await
    }

    /// The same through a subresource, unless that is empty.
    pub async fn find_part(
        &self,
        resource: &Resource,
        name: &str,
        part: &str,
    ) -> Result<Option<Value>> {
        let path = with_subresource(path_to(resource, name), part);
        match self.call(Method::GET, path, JSON, &Value::Null).await {
            Err(error) if error.is_gone() => Ok(None),
            answer => answer.map(Some),
        }
    }

    /// Fails if the object exists.
    pub async fn create(&self, resource: &Resource, object: &Value) -> Result<Value> {
        self.call(Method::POST, resource.path() + MANAGED, JSON, object).await
    }

    /// Takes a creation through admission, and stores nothing.
    pub async fn dry_run(&self, resource: &Resource, object: &Value) -> Result<Value> {
        self.call(Method::POST, resource.path() + "?dryRun=All", JSON, object).await
    }

    /// Fails if the object has changed since its resource version.
    pub async fn update(&self, resource: &Resource, object: &Value) -> Result<Value> {
        self.update_part(resource, "", object).await
    }

    /// Whether the server would store `object`, in the place of one that `exists` or as a new one.
    pub async fn dry_run_write(
        &self,
        resource: &Resource,
        object: &Value,
        exists: bool,
    ) -> Result<Value> {
        let path = format!("{}{MANAGED}&dryRun=All", path_of(resource, object));
        let (method, media) = if exists { (Method::PUT, JSON) } else { (Method::PATCH, APPLY) };
        self.call(method, path, media, object).await
    }

    /// [`Self::update`] through a subresource, unless that is empty.
    pub async fn update_part(
        &self,
        resource: &Resource,
        part: &str,
        object: &Value,
    ) -> Result<Value> {
        let path = with_subresource(path_of(resource, object), part) + MANAGED;
        self.call(Method::PUT, path, JSON, object).await
    }

    /// `patch` is a merge patch that names its object.
    pub async fn patch(&self, resource: &Resource, patch: &Value) -> Result<Value> {
        self.call(Method::PATCH, path_of(resource, patch), MERGE, patch).await
    }

    pub async fn json_patch(
        &self,
        resource: &Resource,
        name: &str,
        patch: &Value,
    ) -> Result<Value> {
        self.call(Method::PATCH, path_to(resource, name), JSON_PATCH, patch).await
    }

    /// A server-side apply that takes its fields from any other manager.
    pub async fn apply_as(
        &self,
        manager: &str,
        resource: &Resource,
        object: &Value,
    ) -> Result<Value> {
        let path = format!("{}?force=true&fieldManager={manager}", path_of(resource, object));
        self.call(Method::PATCH, path, APPLY, object).await
    }

    /// A server-side apply that fails where another manager owns a field. Unlike a POST, it can
    /// create an object under a role that is confined to that object's name.
    pub async fn apply(&self, resource: &Resource, object: &Value) -> Result<Value> {
        let path = path_of(resource, object) + MANAGED;
        self.call(Method::PATCH, path, APPLY, object).await
    }

    /// `patch` is a merge patch that names its object.
    pub async fn patch_status(&self, resource: &Resource, patch: &Value) -> Result<Value> {
        let path = path_of(resource, patch) + "/status";
        self.call(Method::PATCH, path, MERGE, patch).await
    }

    /// Replaces whole fields of a status that exists, where a merge would leave old keys in them.
    pub async fn set_status(&self, resource: &Resource, object: &Value) -> Result<Value> {
        let set = |path, value| json!({"op": "add", "path": path, "value": value});
        let version = json!(text_at(object, "/metadata/resourceVersion"));
        let fields = object.get("status").and_then(Value::as_object).into_iter().flatten();
        let steps = fields.map(|(key, value)| set(format!("/status/{key}"), value));
        let patch = steps.chain([set("/metadata/resourceVersion".to_owned(), &version)]).collect();
        let path = path_of(resource, object) + "/status";
        self.call(Method::PATCH, path, JSON_PATCH, &patch).await
    }

    /// Fails if the object has changed since its resource version.
    pub async fn delete(&self, resource: &Resource, object: &Value) -> Result<Value> {
        let version = text_at(object, "/metadata/resourceVersion");
        let preconditions = json!({"resourceVersion": version});
        let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
        self.call(Method::DELETE, path_of(resource, object), JSON, &options).await
    }

    /// Fails unless the object has this uid and this resource version.
    pub async fn delete_exactly(
        &self,
        resource: &Resource,
        object: &Reference,
        version: &str,
        propagation: Option<&str>,
    ) -> Result<()> {
        let preconditions = json!({"uid": object.uid, "resourceVersion": version});
        let options = json!({"preconditions": preconditions, "propagationPolicy": propagation});
        self.call(Method::DELETE, path_to(resource, &object.name), JSON, &options).await.map(drop)
    }

    /// Whatever its version. It need not exist.
    pub async fn delete_named(&self, resource: &Resource, name: &str) -> Result<()> {
        match self.call(Method::DELETE, path_to(resource, name), JSON, &Value::Null).await {
            Err(error) if !error.is_gone() => Err(error),
            _ => Ok(()),
        }
    }

    async fn call(&self, method: Method, path: String, media: &str, body: &Value) -> Result<Value> {
        // Writing it would drop what was not read.
        if let Some(cause) = body.get(UNREADABLE).and_then(Value::as_str)
            && method != Method::DELETE
        {
            return Err(cause.to_owned().into());
        }
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, media);
        let deadline = Instant::now() + CALL_TIME;
        let exchange = async {
            let (code, answer) = self.send(request.body(body), deadline).await?;
            let text = object_text(answer).await?;
            if !(200..300).contains(&code) {
                return Err(ApiError::of_answer(code, &text));
            }
            let arena = Arena::new();
            let object = stored::parse_one(&arena, &text, Envelope::None);
            Ok(json!(object.map_err(|error| format!("the answer is no JSON: {error}"))?))
        };
        let answer = timeout_at(deadline, exchange).await;
        answer.map_err(|_| NO_ANSWER_IN_TIME.to_owned())?
    }
}
