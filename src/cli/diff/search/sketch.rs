//! A request as the search changes it, and as the engine gets it.

use serde::Serialize;
use serde_json::{Value, json};
use usher_core::request::Operation;

use crate::cli::diff::kinds::{TriedKind, connection};
use crate::cli::diff::storable::{completed, earlier_version, member, set};
use crate::cli::simulation::template_path;

/// A request without the fields that an API server requires.
#[derive(Clone, PartialEq)]
pub struct Sketch {
    /// The position of its kind among those that are tried.
    pub kind: usize,
    pub operation: Operation,
    /// A map of any of `object`, `old`, `stored` (another object, or the Pod of a CONNECT), `namespace` (its metadata), `user`, `roles` and `clusterRoles` (one of the user's), and `configMaps` (data by `NAMESPACE/NAME`).
    pub parts: Value,
}

/// One request, with the objects that answer its lookups.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Witness {
    #[serde(serialize_with = "operation_word")]
    pub operation: Operation,
    /// For a DELETE, the object that is deleted. For a CONNECT, the options, with the Pod's name as their metadata.
    pub object: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_object: Option<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub context: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user_info: Option<Value>,
}

impl Witness {
    /// The CREATE of `object`, with nothing else.
    pub fn created(object: Value) -> Self {
        Self {
            operation: Operation::Create,
            object,
            old_object: None,
            context: Vec::new(),
            user_info: None,
        }
    }
}

fn operation_word<S: serde::Serializer>(
    operation: &Operation,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(operation.as_str())
}

impl Sketch {
    pub fn empty(kind: usize, operation: Operation) -> Self {
        Self { kind, operation, parts: json!({}) }
    }

    /// Nothing if an API server would not take it.
    pub fn witness(&self, kinds: &[TriedKind]) -> Option<Witness> {
        let TriedKind { api_version, kind, is_namespaced, namespace, needs_user, .. } =
            kinds.get(self.kind)?;
        let complete = |part: &str| {
            let mut object =
                completed(api_version, kind, self.parts.get(part).cloned().unwrap_or_default())?;
            let metadata = member(&mut object, "metadata")?.as_object_mut()?;
            if *is_namespaced {
                metadata.entry("namespace").or_insert(namespace.as_str().into());
            } else {
                metadata.remove("namespace");
            }
            Some(object)
        };
        let object = complete("object")?;
        let adds_containers =
            object.pointer("/spec/ephemeralContainers").is_some() && kind == "Pod";
        let operation = if adds_containers && self.operation == Operation::Create {
            Operation::Update
        } else {
            self.operation
        };
        let old_object = match operation {
            Operation::Update if self.operation == Operation::Create => {
                let mut old = object.clone();
                old.get_mut("spec")?.as_object_mut()?.remove("ephemeralContainers");
                Some(old)
            }
            Operation::Update => Some(earlier_version(&object, complete("old")?)),
            _ => None,
        };
        let mut context = Vec::new();
        if connection(kind).is_some() {
            let mut pod = json!({"metadata": object.get("metadata")});
            if let Some(labels) = self.parts.pointer("/stored/metadata/labels") {
                set(member(&mut pod, "metadata")?, "labels", labels.clone())?;
            }
            context.push(completed("v1", "Pod", pod)?);
        } else if self.parts.get("stored").is_some() {
            let mut other = complete("stored")?;
            set(member(&mut other, "metadata")?, "name", "other")?;
            context.push(other);
        }
        if let Some((metadata, name)) =
            self.parts.get("namespace").zip(object.pointer("/metadata/namespace"))
        {
            let mut metadata = metadata.clone();
            set(&mut metadata, "name", name.clone())?;
            context.push(completed("v1", "Namespace", json!({"metadata": metadata}))?);
        }
        for (path, data) in
            self.parts.get("configMaps").and_then(Value::as_object).into_iter().flatten()
        {
            let (namespace, name) = path.split_once('/')?;
            context.push(completed(
                "v1",
                "ConfigMap",
                json!({"metadata": {"namespace": namespace, "name": name}, "data": data}),
            )?);
        }
        let bindings = self.bindings()?;
        let mut user = self
            .parts
            .get("user")
            .cloned()
            .or((*needs_user || !bindings.is_empty()).then(|| json!({})));
        if let Some(user) = user.as_mut().filter(|it| it.get("username").is_none()) {
            set(user, "username", "a")?;
        }
        context.extend(bindings);
        Some(Witness { operation, object, old_object, context, user_info: user })
    }

    /// Those that give the user its roles.
    fn bindings(&self) -> Option<Vec<Value>> {
        const GROUP: &str = "rbac.authorization.k8s.io";
        let mut bindings = Vec::new();
        for (part, kind) in [("roles", "Role"), ("clusterRoles", "ClusterRole")] {
            let Some(role) = self.parts.get(part).and_then(Value::as_str) else { continue };
            let (metadata, name) = match role.split_once(':') {
                Some((namespace, name)) if kind == "Role" => {
                    (json!({"namespace": namespace}), name)
                }
                _ if kind == "Role" => return None,
                _ => (json!({}), role),
            };
            let user =
                self.parts.get("user").map_or(Some("a"), |it| it.get("username")?.as_str())?;
            let subjects = json!([{"apiGroup": GROUP, "kind": "User", "name": user}]);
            let binding = json!({"metadata": metadata, "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name}, "subjects": subjects});
            bindings.push(completed(&format!("{GROUP}/v1"), &format!("{kind}Binding"), binding)?);
        }
        Some(bindings)
    }

    /// The same Pods in an object of another kind, or else only the same metadata.
    pub fn moved_to(&self, target: usize, kinds: &[TriedKind]) -> Option<Self> {
        let [from, to] = [self.kind, target].map(|it| template_path(&kinds.get(it)?.kind));
        let operations = &kinds.get(target)?.operations;
        let operation =
            *operations.iter().find(|it| **it == self.operation).or(operations.first())?;
        let mut moved = Self { kind: target, operation, ..self.clone() };
        for part in ["object", "old", "stored"] {
            let Some(object) = moved.parts.get_mut(part) else { continue };
            let mut new =
                Value::from_iter(object.get("metadata").map(|it| ("metadata", it.clone())));
            if let Some((template, to)) = from
                .and_then(|path| path.iter().try_fold(&*object, |value, key| value.get(key)))
                .zip(to)
            {
                let place = to.iter().try_fold(&mut new, |value, key| member(value, key))?;
                *place = Value::from_iter(
                    template
                        .get("spec")
                        .map(|it| ("spec", it.clone()))
                        .into_iter()
                        .chain(place.get("metadata").map(|it| ("metadata", it.clone()))),
                );
                for key in ["labels", "annotations"] {
                    if let Some(value) = template.pointer(&format!("/metadata/{key}")) {
                        set(member(place, "metadata")?, key, value.clone())?;
                    }
                }
            }
            *object = new;
        }
        Some(moved)
    }

    /// The same with its only container among the usual containers, if it is in another list.
    pub fn in_first_list(&self) -> Option<Self> {
        let pointers = self.pointers();
        let is_other = |it: &&String| {
            it.starts_with("/object")
                && (it.ends_with("/initContainers") || it.ends_with("/ephemeralContainers"))
        };
        let other = pointers.iter().find(is_other)?;
        let mut moved = self.without(other)?;
        let spec = moved
            .parts
            .pointer_mut(other.rsplit_once('/')?.0)
            .filter(|it| it.get("containers").is_none())?;
        set(spec, "containers", self.parts.pointer(other)?.clone())?;
        Some(moved)
    }

    /// The JSON pointer of each of its values, a parent before its children.
    pub fn pointers(&self) -> Vec<String> {
        let mut all = Vec::new();
        let mut pending = vec![(String::new(), &self.parts)];
        while let Some((pointer, value)) = pending.pop() {
            let members = value
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, it)| (key.replace('~', "~0").replace('/', "~1"), it));
            let items = value
                .as_array()
                .into_iter()
                .flatten()
                .enumerate()
                .map(|(index, it)| (index.to_string(), it));
            pending.extend(members.chain(items).map(|(key, it)| (format!("{pointer}/{key}"), it)));
            all.extend((!pointer.is_empty()).then_some(pointer));
        }
        all
    }

    pub fn without(&self, pointer: &str) -> Option<Self> {
        let (parent, key) = pointer.rsplit_once('/')?;
        let mut smaller = self.clone();
        match smaller.parts.pointer_mut(parent)? {
            Value::Object(members) => members.remove(&key.replace("~1", "/").replace("~0", "~"))?,
            Value::Array(items) => {
                items.remove(key.parse().ok().filter(|index| *index < items.len())?)
            }
            _ => return None,
        };
        Some(smaller)
    }
}
