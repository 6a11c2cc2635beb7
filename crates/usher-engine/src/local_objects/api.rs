//! A GET of the API server, answered from the documents: one object, or a list with its selectors.

use percent_encoding::percent_decode_str;
use usher_core::json::{Arena, Json};
use usher_expr::selector::Requirement;

use super::{LocalObjects, bare_namespace, key};

/// What a path and its query ask for.
#[derive(Default)]
pub struct Address {
    group: String,
    version: String,
    /// Empty for all, and for a cluster-scoped resource.
    namespace: String,
    resource: String,
    /// Empty for a list.
    name: String,
    labels: Vec<Requirement>,
    fields: Vec<Requirement>,
    limit: Option<usize>,
}

impl Address {
    pub fn parse(written: &str) -> Result<Self, &'static str> {
        const NO_OBJECT: &str = "without a cluster, only objects and lists can be read";
        let (path, query) = written.split_once('?').unwrap_or((written, ""));
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match segments[..] {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => return Err(NO_OBJECT),
        };
        let (namespace, resource, name) = match *rest {
            [resource] => ("", resource, ""),
            [resource, name] | [resource @ "namespaces", name, "status"] => ("", resource, name),
            ["namespaces", namespace, resource] => (namespace, resource, ""),
            ["namespaces", namespace, resource, name]
            | ["namespaces", namespace, resource, name, "status"] => (namespace, resource, name),
            [resource, name, "status"] => ("", resource, name),
            _ => return Err(NO_OBJECT),
        };
        let [group, version, namespace, resource, name] =
            [group, version, namespace, resource, name].map(decode);
        let mut address = Self { group, version, namespace, resource, name, ..Self::default() };
        for (key, value) in query.split('&').filter_map(|pair| pair.split_once('=')) {
            let value = decode(&value.replace('+', " "));
            let selector = || Requirement::parse_all(&value).ok_or("the selector is not valid");
            match key {
                "labelSelector" => address.labels = selector()?,
                "fieldSelector" => address.fields = selector()?,
                "limit" => address.limit = value.parse().ok().filter(|limit| *limit > 0),
                _ => {}
            }
        }
        Ok(address)
    }

    /// Nothing if the documents hold no object of the resource, or not the one that is named.
    pub fn read<'a>(&self, local_objects: &'a LocalObjects, arena: &'a Arena) -> Option<Json<'a>> {
        let mut objects = local_objects.of_resource(&self.group, &self.resource);
        let kind = key(*objects.first()?).0;
        if !self.name.is_empty() {
            // Without its definition, a cluster-scoped custom object was put into `default`.
            let is_there = |namespace: &str| {
                namespace == self.namespace
                    || self.namespace.is_empty()
                        && namespace == "default"
                        && self.group.contains('.')
            };
            return objects
                .into_iter()
                .find(|json| key(*json).2 == self.name && is_there(key(*json).1));
        }
        objects.retain(|json| self.selects(*json));
        objects.truncate(self.limit.unwrap_or(usize::MAX));
        Some(self.list(arena, kind, &objects))
    }

    /// The answer where no document has one: an empty list, or a Namespace with only its name.
    pub fn in_empty_cluster<'a>(&self, arena: &'a Arena) -> Option<Json<'a>> {
        if self.name.is_empty() {
            return Some(self.list(arena, "", &[]));
        }
        (self.group.is_empty() && self.resource == "namespaces")
            .then(|| bare_namespace(arena, &self.name))
    }

    fn selects(&self, object: Json<'_>) -> bool {
        let labels = object.at_path(&["metadata", "labels"]);
        let has_field = |wanted: &Requirement| {
            let text = match wanted.key.split('.').fold(object, Json::at) {
                Json::Null => String::new(),
                Json::String(text) => text.to_owned(),
                other => other.to_string(),
            };
            wanted.admits(Some(&text))
        };
        (self.namespace.is_empty() || key(object).1 == self.namespace)
            && self.labels.iter().all(|wanted| wanted.matches(labels))
            && self.fields.iter().all(has_field)
    }

    fn list<'a>(&self, arena: &'a Arena, kind: &str, items: &[Json<'a>]) -> Json<'a> {
        let text = |text: String| Json::String(arena.alloc_str(&text));
        let slash = if self.group.is_empty() { "" } else { "/" };
        Json::object(
            arena,
            &[
                ("apiVersion", text(format!("{}{slash}{}", self.group, self.version))),
                ("kind", text(format!("{kind}List"))),
                ("metadata", Json::Object(&[])),
                ("items", Json::array(arena, items)),
            ],
        )
    }
}
