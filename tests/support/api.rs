//! Single objects read and written through an installation's client, which costs far less than kubectl.

use hyper::{Method, Request};
use serde_json::{Value, json};

use super::installation::Installation;
use super::wait;

pub const GENERATE_REQUESTS: &str = "/apis/kyverno.io/v1/namespaces/usher/generaterequests";

pub fn namespace(name: &str, labels: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

/// For kinds with a regular plural.
pub fn collection(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let api_version = text("/apiVersion").unwrap();
    let root = if api_version.contains('/') { "apis" } else { "api" };
    let scope = text("/metadata/namespace").map(|name| format!("namespaces/{name}/"));
    let plural =
        format!("{}s", text("/kind").unwrap().to_lowercase()).replace("policys", "policies");
    format!("/{root}/{api_version}/{}{plural}", scope.unwrap_or_default())
}

pub fn path(object: &Value) -> String {
    format!("{}/{}", collection(object), object["metadata"]["name"].as_str().unwrap())
}

impl Installation {
    pub async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, String> {
        let media = if method == Method::PATCH { "merge-patch+json" } else { "json" };
        let request = Request::builder().method(method).uri(path);
        let request = request.header("content-type", format!("application/{media}"));
        let request = request.body(body.to_string().into_bytes()).unwrap();
        self.client.request(request).await.map_err(|error| error.to_string())
    }

    pub async fn create(&self, object: &Value) -> Value {
        self.call(Method::POST, &collection(object), object).await.unwrap()
    }

    /// As Kyverno's background controller would.
    pub async fn create_as_kyverno(&self, object: &Value) -> Value {
        let path = format!("{}?fieldManager=background-controller", collection(object));
        self.call(Method::POST, &path, object).await.unwrap()
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.call(Method::PATCH, path, &patch).await.unwrap()
    }

    pub async fn delete(&self, path: &str) {
        self.call(Method::DELETE, path, &json!({})).await.unwrap();
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"].as_array().cloned().unwrap_or_default()
    }

    /// The object, once it has `expected` at a JSON pointer. Null waits for the field to be absent.
    pub async fn until_field(
        &self,
        path: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Value {
        let expected = expected.into();
        wait::until_ok(&format!("{pointer} of {path} to be {expected}"), async || {
            let object = self.get(path).await;
            let is_so = *object.pointer(pointer).unwrap_or(&Value::Null) == expected;
            if is_so { Ok(object) } else { Err(object.to_string()) }
        })
        .await
    }

    pub async fn until_gone(&self, path: &str) {
        self.until_field(path, "/metadata", Value::Null).await;
    }

    /// The GenerateRequests, once each trigger has these states: `name State`, sorted.
    pub async fn until_requests(&self, expected: &[&str]) -> Vec<Value> {
        wait::until_ok("the GenerateRequests", async || {
            let mut all = self.items(GENERATE_REQUESTS).await;
            let line = |it: &Value| {
                format!("{} {}", it["spec"]["resource"]["name"], it["status"]["state"])
                    .replace('"', "")
            };
            all.sort_by_key(line);
            if all.iter().map(line).eq(expected.iter().copied()) {
                Ok(all)
            } else {
                Err(json!(all).to_string())
            }
        })
        .await
    }

    /// Lets usher do anything with these resources, named as kubectl does.
    pub async fn grant(&self, resources: &str) {
        let kubectl = &self.plane.kubectl;
        let role = format!("create clusterrole granted --verb=* --resource={resources}");
        kubectl.run(&role).await.succeeds();
        let binding =
            "create clusterrolebinding granted --clusterrole=granted --serviceaccount=usher:usher";
        kubectl.run(binding).await.succeeds();
    }
}
