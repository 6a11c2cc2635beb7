//! A policy with its requests, and the folder that holds one: `policies.yaml` and `cases.yaml`.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::dialect::{self, Dialect};
use crate::support::review::Review;

/// Stands for the namespace of a suite until it is placed.
pub const NAMESPACE: &str = "shop";
/// Stands for the name of its policy.
pub const POLICY: &str = "subject-policy";

/// The documents of one policy, which comes first, and the requests that it judges.
#[derive(Clone)]
pub struct Suite {
    pub name: String,
    pub dialect: &'static Dialect,
    pub documents: Vec<Value>,
    /// Each has `object`, and may have `operation`, `oldObject` and `userInfo`.
    pub requests: Vec<Value>,
}

impl Suite {
    /// A suite for each case in the folders of `folder`, unless its policy belongs to no dialect.
    pub fn read_all(folder: &Path) -> Vec<Self> {
        let mut paths = Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
        paths.sort();
        let mut suites = Vec::new();
        for whole in paths.iter().filter_map(|path| Self::read(path)) {
            suites.extend((1..).zip(&whole.requests).map(|(number, request)| Self {
                name: format!("{}-{number}", whole.name),
                requests: vec![request.clone()],
                ..whole.clone()
            }));
        }
        suites
    }

    fn read(folder: &Path) -> Option<Self> {
        let text = |name| fs::read_to_string(folder.join(name)).ok();
        let mut documents: Vec<Value> =
            serde_saphyr::from_multiple(&text("policies.yaml")?).unwrap();
        documents.retain(|document| dialect::of(document).is_some());
        let name = documents.first()?["metadata"]["name"].as_str()?.to_owned();
        let requests: Vec<Value> = serde_saphyr::from_str(&text("cases.yaml")?).unwrap();
        Some(Self {
            name: folder.file_name()?.to_string_lossy().into_owned(),
            dialect: dialect::of(documents.first()?)?,
            documents: documents.iter().map(|it| renamed(it, &name)).collect(),
            requests: requests.iter().map(moved).collect(),
        })
    }

    pub fn policy(&self) -> &Value {
        &self.documents[0]
    }

    /// This suite in another namespace and under another name.
    pub fn placed(&self, namespace: &str, name: &str) -> Self {
        let place = |value: &Value| replaced(&replaced(value, NAMESPACE, namespace), POLICY, name);
        Self {
            name: self.name.clone(),
            dialect: self.dialect,
            documents: self.documents.iter().map(place).collect(),
            requests: self.requests.iter().map(place).collect(),
        }
    }

    /// Its documents for usher, which has no path for a single policy as Kyverno has.
    pub fn confined_to(&self, namespace: &str) -> Vec<Value> {
        let mut documents = self.documents.clone();
        confine(&mut documents[0], namespace);
        documents
    }
}

/// `request` with its objects in [`NAMESPACE`].
fn moved(request: &Value) -> Value {
    let mut request = request.clone();
    for pointer in ["/object/metadata/namespace", "/oldObject/metadata/namespace"] {
        if let Some(namespace) = request.pointer_mut(pointer) {
            *namespace = NAMESPACE.into();
        }
    }
    request
}

/// `document` with [`POLICY`] wherever it names the policy `name`.
fn renamed(document: &Value, name: &str) -> Value {
    let text = document.to_string().replace(&format!("{name}\""), &format!("{POLICY}\""));
    serde_json::from_str(&text).unwrap()
}

pub fn replaced(value: &Value, from: &str, to: &str) -> Value {
    match value {
        Value::String(text) => text.replace(from, to).into(),
        Value::Array(items) => items.iter().map(|item| replaced(item, from, to)).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key.clone(), replaced(value, from, to))).collect()
        }
        other => other.clone(),
    }
}

/// Gives a cluster-wide policy a match condition, which leaves its own selection as it is.
fn confine(policy: &mut Value, namespace: &str) {
    if policy["metadata"]["namespace"].is_string() || !policy.to_string().contains("kyverno.io/") {
        return;
    }
    let conditions = if policy["kind"] == "ClusterPolicy" {
        &mut policy["spec"]["webhookConfiguration"]["matchConditions"]
    } else {
        &mut policy["spec"]["matchConditions"]
    };
    let own = json!({"name": "own", "expression": format!("request.namespace == '{namespace}'")});
    let others = conditions.as_array().cloned().unwrap_or_default();
    *conditions = [own].into_iter().chain(others).collect();
}

/// The review of `request`, with `object` as its object.
pub fn review(request: &Value, object: &Value) -> Review {
    let mut review = match request["operation"].as_str() {
        Some("UPDATE") => Review::update(request["oldObject"].clone(), request["object"].clone()),
        Some("DELETE") => Review::delete(request["oldObject"].clone()),
        _ => Review::create(request["object"].clone()),
    };
    review = review.with("object", object.clone());
    if let Some(subresource) = request.get("subResource") {
        review = review.with("subResource", subresource.clone());
    }
    match request.get("userInfo") {
        Some(user) => review.with("userInfo", user.clone()),
        None => review,
    }
}
