//! kube-apiserver: the store of upstream's policies, and the judge of its own kinds.

use hyper::{Method, Request};
use serde_json::{Value, json};

use crate::outcome::Outcome;
use crate::support::api::{collection, path};

/// A namespace in which no policy applies.
pub const PLAIN_NAMESPACE: &str = "plain";

/// A client that acts as the administrator.
pub struct ApiServer(kube::Client);

impl ApiServer {
    pub fn new(client: kube::Client) -> Self {
        Self(client)
    }

    async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("content-type", "application/json");
        let request = request.body(body.to_string().into_bytes()).unwrap();
        match self.0.request(request).await {
            Ok(answer) => Ok(answer),
            Err(kube::Error::Api(status)) => Err(status.message),
            Err(error) => panic!("{path}: {error}"),
        }
    }

    pub async fn create(&self, object: &Value) -> Result<Value, String> {
        self.call(Method::POST, &collection(object), object).await
    }

    /// An object that was refused is not there, which is no error.
    pub async fn delete(&self, object: &Value) {
        let _ = self.call(Method::DELETE, &path(object), &json!({})).await;
    }

    /// Takes `object` through admission. The result lacks what differs from one call to the next.
    pub async fn dry_run(&self, object: &Value) -> Outcome {
        let path = format!("{}?dryRun=All", collection(object));
        let mut stored = match self.call(Method::POST, &path, object).await {
            Ok(stored) => stored,
            Err(message) => return Outcome::Denied(message),
        };
        stored.as_object_mut().unwrap().shift_remove("status");
        for key in ["uid", "creationTimestamp", "managedFields", "generation"] {
            stored["metadata"].as_object_mut().unwrap().shift_remove(key);
        }
        Outcome::Allowed(stored, String::new())
    }

    /// What the API server's defaults and validation alone make of `object`.
    pub async fn without_policies(&self, object: &Value) -> Outcome {
        let mut moved = object.clone();
        if !moved["metadata"].is_object() {
            return Outcome::Denied("the object has no metadata".into());
        }
        moved["metadata"]["namespace"] = PLAIN_NAMESPACE.into();
        let mut outcome = self.dry_run(&moved).await;
        if let Outcome::Allowed(stored, _) = &mut outcome {
            stored["metadata"]["namespace"] = object["metadata"]["namespace"].clone();
        }
        outcome
    }
}
