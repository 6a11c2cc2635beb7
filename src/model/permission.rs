//! One right in the API server's terms, and the review that asks for it.

use std::fmt;

use serde::Serialize;
use serde_json::{Value, json};

use super::json::Json;

/// The attributes of a SubjectAccessReview.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Permission {
    pub verb: &'static str,
    pub group: String,
    /// Or a path that names no resource, which starts with a slash.
    pub resource: String,
    pub subresource: String,
    /// Empty for all.
    pub namespace: String,
    /// Empty for all.
    pub name: String,
}

impl Permission {
    /// For all objects of a resource in a namespace.
    pub fn new(verb: &'static str, group: &str, resource: &str, namespace: &str) -> Self {
        let [group, resource, namespace] = [group, resource, namespace].map(str::to_owned);
        Self { verb, group, resource, namespace, ..Self::default() }
    }

    pub fn list(group: &str, resource: &str, namespace: &str) -> Self {
        Self::new("list", group, resource, namespace)
    }

    pub fn get(group: &str, resource: &str, namespace: &str, name: &str) -> Self {
        // The API server takes a Namespace to be inside itself.
        let namespace = if (group, resource) == ("", "namespaces") { name } else { namespace };
        Self { name: name.to_owned(), ..Self::new("get", group, resource, namespace) }
    }

    pub fn is_path(&self) -> bool {
        self.resource.starts_with('/')
    }

    /// The review that asks this for the `userInfo` of a request. With null, it asks for its sender.
    pub fn review(&self, user: Json<'_>) -> Value {
        let (key, attributes) = if self.is_path() {
            ("nonResourceAttributes", json!({"verb": self.verb, "path": self.resource}))
        } else {
            ("resourceAttributes", json!(self))
        };
        if user.is_null() {
            return json!({"spec": {key: attributes}});
        }
        let [user, groups, uid, extra] =
            ["username", "groups", "uid", "extra"].map(|field| user.at(field));
        json!({"spec": {key: attributes, "user": user, "groups": groups, "uid": uid, "extra": extra}})
    }

    /// Such as `secrets named db in the namespace shop`.
    pub fn objects(&self) -> String {
        let mut text = self.qualified_resource();
        if !self.name.is_empty() {
            text += &format!(" named {}", self.name);
        }
        if !self.namespace.is_empty() {
            text += &format!(" in the namespace {}", self.namespace);
        }
        text
    }

    fn qualified_resource(&self) -> String {
        let dot = if self.group.is_empty() { "" } else { "." };
        let slash = if self.subresource.is_empty() { "" } else { "/" };
        format!("{}{dot}{}{slash}{}", self.resource, self.group, self.subresource)
    }
}

/// Without the names, which may come from a policy that the reader cannot see.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.qualified_resource())
    }
}
