//! AdmissionReviews as the API server sends them, and answers as it reads them.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};

use super::client::Reply;

/// A request. For a field that has no method here, change the JSON.
#[derive(Clone)]
pub struct Review(pub Value);

impl Review {
    /// The creation of `object` by the user `dev`, with a new uid.
    pub fn create(object: Value) -> Self {
        let api_version = object["apiVersion"].as_str().unwrap();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = json!({"group": group, "version": version, "kind": object["kind"]});
        let plural = plural(object["kind"].as_str().unwrap());
        let resource = json!({"group": group, "version": version, "resource": plural});
        Self(json!({
            "kind": "AdmissionReview",
            "apiVersion": "admission.k8s.io/v1",
            "request": {
                "uid": new_uid(),
                "kind": kind,
                "resource": resource,
                "requestKind": kind,
                "requestResource": resource,
                "name": object["metadata"]["name"].as_str().unwrap_or_default(),
                "namespace": object["metadata"]["namespace"].as_str().unwrap_or_default(),
                "operation": "CREATE",
                "userInfo": {"username": "dev", "groups": ["system:authenticated"]},
                "object": object,
                "oldObject": null,
                "dryRun": false,
                "options": {"kind": "CreateOptions", "apiVersion": "meta.k8s.io/v1"},
            },
        }))
    }

    pub fn update(old: Value, new: Value) -> Self {
        Self::create(new)
            .with("operation", "UPDATE")
            .with("oldObject", old)
            .with("options", json!({"kind": "UpdateOptions", "apiVersion": "meta.k8s.io/v1"}))
    }

    pub fn delete(old: Value) -> Self {
        Self::update(old.clone(), old)
            .with("operation", "DELETE")
            .with("object", Value::Null)
            .with("options", json!({"kind": "DeleteOptions", "apiVersion": "meta.k8s.io/v1"}))
    }

    /// Sets one field of `request`.
    pub fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["request"][field] = value.into();
        self
    }

    pub fn user(self, name: &str) -> Self {
        self.with("userInfo", json!({"username": name, "groups": ["system:authenticated"]}))
    }

    pub fn v1beta1(mut self) -> Self {
        self.0["apiVersion"] = "admission.k8s.io/v1beta1".into();
        self
    }

    pub fn uid(&self) -> &Value {
        &self.0["request"]["uid"]
    }

    pub fn object(&self) -> &Value {
        &self.0["request"]["object"]
    }

    pub fn bytes(&self) -> Bytes {
        self.0.to_string().into()
    }
}

/// Random text in the shape of a UUID.
pub fn new_uid() -> String {
    let hex = |length| (0..length).map(|_| fastrand::digit(16)).collect::<String>();
    [8, 4, 4, 4, 12].map(hex).join("-")
}

fn plural(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix("cy") {
        Some(stem) => format!("{stem}cies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    }
}

/// The `response` of an AdmissionReview.
#[derive(Debug)]
pub struct Answer(pub Value);

impl Answer {
    /// Panics on any reply to `review` that the API server would count as a failed call.
    pub fn read(review: &Review, reply: &Reply) -> Self {
        assert_eq!(reply.status, 200, "{}", reply.text());
        let mut body = reply.json();
        assert_eq!(body["apiVersion"], review.0["apiVersion"]);
        assert_eq!(body["kind"], "AdmissionReview");
        let response = body["response"].take();
        assert_eq!(&response["uid"], review.uid());
        let patch_type = response.get("patch").map(|_| json!("JSONPatch"));
        assert_eq!(response.get("patchType"), patch_type.as_ref(), "{response}");
        Self(response)
    }

    pub fn allowed(&self) -> bool {
        self.0["allowed"].as_bool().unwrap()
    }

    /// Why the request was denied; empty if it was not.
    pub fn message(&self) -> &str {
        self.0["status"]["message"].as_str().unwrap_or_default()
    }

    pub fn warnings(&self) -> Vec<&str> {
        let warnings = self.0["warnings"].as_array().into_iter().flatten();
        warnings.map(|warning| warning.as_str().unwrap()).collect()
    }

    /// The decoded JSONPatch.
    pub fn patch(&self) -> Option<Value> {
        let decoded = BASE64_STANDARD.decode(self.0.get("patch")?.as_str().unwrap()).unwrap();
        Some(serde_json::from_slice(&decoded).unwrap())
    }

    /// `object` as the API server would store it.
    pub fn patched(&self, object: &Value) -> Value {
        let mut object = object.clone();
        if let Some(patch) = self.patch() {
            let patch: json_patch::Patch = serde_json::from_value(patch).unwrap();
            json_patch::patch(&mut object, &patch).unwrap();
        }
        object
    }
}
