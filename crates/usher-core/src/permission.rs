//! One right in the API server's terms, and the review that asks for it.

use std::fmt;

use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::{Value, json};

use crate::json::Json;

/// The attributes of a SubjectAccessReview.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Permission {
    /// Such as `get`.
    pub verb: &'static str,
    /// Empty for the core group.
    pub group: String,
    /// The plural, or a path that names no resource, which starts with a slash.
    pub resource: String,
    /// Empty for the object itself.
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

    /// The right to list a resource in a namespace.
    pub fn list(group: &str, resource: &str, namespace: &str) -> Self {
        Self::new("list", group, resource, namespace)
    }

    /// The right to read one object.
    pub fn get(group: &str, resource: &str, namespace: &str, name: &str) -> Self {
        // The API server takes a Namespace to be inside itself.
        let namespace = if (group, resource) == ("", "namespaces") { name } else { namespace };
        Self { name: name.to_owned(), ..Self::new("get", group, resource, namespace) }
    }

    /// What the API server would check for a GET of a path and query. Nothing for a watch, or for a
    /// path that it might read in another way.
    pub fn of_address(address: &str) -> Option<Self> {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let segments = Vec::from_iter(path.strip_prefix('/')?.split('/').map(decode));
        let segments = Vec::from_iter(segments.iter().map(|segment| &**segment));
        let is_odd = |it: &&str| matches!(*it, "" | "." | "..") || it.contains(['/', '%']);
        if segments.iter().any(is_odd) || query.split('&').any(|it| decode(it).starts_with("watch"))
        {
            return None;
        }
        let (group, rest) = match segments[..] {
            ["api", _, ref rest @ ..] if !rest.is_empty() => ("", rest),
            ["apis", group, _, ref rest @ ..] if !rest.is_empty() => (group, rest),
            _ => {
                let resource = format!("/{}", segments.join("/"));
                return Some(Self { verb: "get", resource, ..Self::default() });
            }
        };
        let (namespace, rest) = match rest {
            ["watch" | "proxy", ..] => return None,
            ["namespaces", name] | ["namespaces", name, "status" | "finalize", ..] => (*name, rest),
            ["namespaces", namespace, rest @ ..] => (*namespace, rest),
            _ => ("", rest),
        };
        match *rest {
            [resource] => Some(Self::list(group, resource, namespace)),
            [resource, name] => Some(Self::get(group, resource, namespace, name)),
            [resource, name, part] => Some(Self {
                subresource: part.to_owned(),
                ..Self::get(group, resource, namespace, name)
            }),
            _ => None,
        }
    }

    /// The rights that each show at least as much, the widest first. One review can so answer many.
    pub fn at_least_as_wide(&self) -> Vec<Self> {
        let is_listed = self.verb != "create" && self.subresource.is_empty() && !self.is_path();
        let lists = ["", &self.namespace].map(|it| Self::list(&self.group, &self.resource, it));
        let mut wider = Vec::from_iter(lists.into_iter().filter(|_| is_listed));
        wider.push(self.clone());
        wider.dedup();
        wider
    }

    /// Whether it is for a path that names no resource.
    pub fn is_path(&self) -> bool {
        self.resource.starts_with('/')
    }

    /// The review that asks this for the `userInfo` of a request. With null, it asks for its sender.
    ///
    /// Decision logs key the answer by the digest of this text, so it must stay the same byte for
    /// byte. k8s-openapi's type would add `apiVersion` and `kind`, and order the keys differently.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_review_keeps_the_text_that_decision_logs_have_digested() {
        let user = Json::Object(&[("username", Json::String("u"))]);
        assert_eq!(
            Permission::list("apps", "deployments", "a").review(user).to_string(),
            r#"{"spec":{"resourceAttributes":{"verb":"list","group":"apps","resource":"deployments","subresource":"","namespace":"a","name":""},"user":"u","groups":null,"uid":null,"extra":null}}"#
        );
    }
}
