//! The request of an AdmissionReview, read in place from its parsed document.

use std::fmt;

use super::json::{Arena, Json};
use super::kinds::split_api_version;

/// Stands for the kind where a command is given plain JSON. No real kind has a space.
pub const PAYLOAD_KIND: &str = "JSON payload";

/// What a request does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    /// There is no old object.
    Create,
    /// There is an old object and a new one.
    Update,
    /// There is only the old object.
    Delete,
    /// The object holds the options of `exec`, `attach`, `portforward` or `proxy`.
    Connect,
}

impl Operation {
    /// In the order in which Kubernetes lists them.
    pub const ALL: [Self; 4] = [Self::Create, Self::Update, Self::Delete, Self::Connect];

    /// As an AdmissionReview writes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "CREATE",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
            Self::Connect => "CONNECT",
        }
    }

    /// Reads the upper-case word of an AdmissionReview.
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|operation| operation.as_str() == text)
    }
}

/// A set of operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Operations(u8);

impl Operations {
    /// What `*` stands for in a rule.
    pub const ALL: Self = Self(0b1111);
    /// CREATE and UPDATE.
    pub const WRITES: Self = Self(0b0011);

    /// Whether `operation` is in the set.
    pub fn contains(self, operation: Operation) -> bool {
        self.0 & (1 << operation as u8) != 0
    }

    /// Those of the set for which `keeps` holds.
    pub fn filter(self, keeps: impl Fn(Operation) -> bool) -> Self {
        Operation::ALL.into_iter().filter(|it| self.contains(*it) && keeps(*it)).collect()
    }
}

impl fmt::Display for Operations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = Operation::ALL.into_iter().filter(|it| self.contains(*it));
        f.write_str(&Vec::from_iter(held.map(Operation::as_str)).join(", "))
    }
}

impl FromIterator<Operation> for Operations {
    fn from_iter<I: IntoIterator<Item = Operation>>(operations: I) -> Self {
        Self(operations.into_iter().fold(0, |set, operation| set | 1 << operation as u8))
    }
}

/// A kind or a resource, with its group and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TypeName<'a> {
    /// Empty for the core group.
    pub group: &'a str,
    /// Such as `v1`.
    pub version: &'a str,
    /// Such as `Deployment` for a kind, or `deployments` for a resource.
    pub name: &'a str,
}

/// What the API server asks about: one operation on one object.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The answer must repeat it.
    pub uid: &'a str,
    /// The kind of the object in the body, such as Scale for `deployments/scale`.
    pub kind: TypeName<'a>,
    /// The main resource, also in a request to a subresource.
    pub resource: TypeName<'a>,
    /// Empty for the main resource.
    pub subresource: &'a str,
    /// The object's name. It may be empty in a CREATE with `generateName`.
    pub name: &'a str,
    /// Empty for a cluster-scoped object, except that a Namespace has its own name here.
    pub namespace: &'a str,
    /// What is done to the object.
    pub operation: Operation,
    /// Who asks: `username`, `groups`, `uid` and `extra`.
    pub user_info: Json<'a>,
    /// Null in a DELETE.
    pub object: Json<'a>,
    /// Null in a CREATE and a CONNECT.
    pub old_object: Json<'a>,
    /// The whole `request`, as it was sent.
    pub json: Json<'a>,
}

/// Why a document is no admission request.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    /// The review has no `request`.
    #[error("the review has no request")]
    Absent,
    /// Holds the name of a field, and what it must be.
    #[error("request.{0} must be {1}")]
    Field(&'static str, &'static str),
}

impl<'a> Request<'a> {
    /// Reads the `request` of a review. One that lacks what selects or feeds a policy is refused,
    /// since it would otherwise match nothing and pass.
    pub fn read(json: Json<'a>) -> Result<Self, RequestError> {
        if !matches!(json, Json::Object(_)) {
            return Err(RequestError::Absent);
        }
        let text = |field: &'static str| match json.at(field) {
            Json::Null => Ok(""),
            value => value.as_str().ok_or(RequestError::Field(field, "a string")),
        };
        let type_name = |field: &str| {
            let value = json.at(field);
            let part = |key: &str| value.at(key).text();
            TypeName { group: part("group"), version: part("version"), name: part(field) }
        };
        let operation = Operation::parse(text("operation")?)
            .ok_or(RequestError::Field("operation", "CREATE, UPDATE, DELETE or CONNECT"))?;
        let mut request = Self {
            uid: text("uid")?,
            kind: type_name("kind"),
            resource: type_name("resource"),
            subresource: text("subResource")?,
            name: text("name")?,
            namespace: text("namespace")?,
            operation,
            user_info: json.at("userInfo"),
            object: json.at("object"),
            old_object: json.at("oldObject"),
            json,
        };
        if request.kind.name.is_empty() {
            return Err(RequestError::Field("kind.kind", "the name of a kind"));
        }
        match request.object {
            Json::Object(_) => {}
            Json::Null if !Operations::WRITES.contains(operation) => {}
            _ => return Err(RequestError::Field("object", "an object")),
        }
        if !matches!(request.old_object, Json::Object(_) | Json::Null) {
            return Err(RequestError::Field("oldObject", "an object or null"));
        }
        if request.namespace.is_empty() {
            request.namespace = request.subject().at_path(&["metadata", "namespace"]).text();
        }
        Ok(request)
    }

    /// The object that the request is about: the old one for a DELETE.
    pub fn subject(&self) -> Json<'a> {
        if self.object.is_null() { self.old_object } else { self.object }
    }

    /// Whether it is an update for which the API server stores nothing.
    pub fn changes_nothing(&self) -> bool {
        let new = self.object;
        let old = self.old_object;
        let is_same = |(key, value): &(&str, Json<'_>)| *key == "metadata" || old.at(key) == *value;
        let written = ["labels", "annotations", "finalizers", "ownerReferences"];
        self.operation == Operation::Update
            && new.members().len() == old.members().len()
            && new.members().iter().all(is_same)
            && written.iter().all(|key| new.at("metadata").at(key) == old.at("metadata").at(key))
    }

    /// Whether its object is a core Secret, whose data must not be shown.
    pub fn is_about_a_secret(&self) -> bool {
        (self.kind.group, self.kind.name) == ("", "Secret")
    }

    /// Whether it is to a Namespace or to a subresource of one.
    pub fn is_about_a_namespace(&self) -> bool {
        (self.resource.group, self.resource.name) == ("", "namespaces")
    }

    /// The groups of the user who asks.
    pub fn groups(&self) -> impl Iterator<Item = &'a str> + Clone + use<'a> {
        self.user_info.at("groups").items().iter().map(|group| group.text())
    }

    /// The name of the user who asks, or empty.
    pub fn username(&self) -> &'a str {
        self.user_info.at("username").text()
    }

    /// The object's name, also where the request has none: in a collection delete, and before a
    /// name is generated.
    pub fn object_name(&self) -> &'a str {
        let metadata = self.subject().at("metadata");
        [self.name, metadata.at("name").text(), metadata.at("generateName").text()]
            .into_iter()
            .find(|name| !name.is_empty())
            .unwrap_or_default()
    }

    /// What it is about, such as `apps/v1 Deployment (deployments)`.
    pub fn sort(&self) -> String {
        let (TypeName { group, version, name }, below) = (self.kind, self.subresource);
        let [first, second] = [group, below].map(|part| if part.is_empty() { "" } else { "/" });
        format!("{group}{first}{version} {name} ({}{second}{below})", self.resource.name)
    }
}

/// `Kind namespace/name`.
impl fmt::Display for Request<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind.name, self.namespace) {
            (kind @ "Namespace", _) | (kind, "") => write!(f, "{kind} {}", self.object_name()),
            (kind, namespace) => write!(f, "{kind} {namespace}/{}", self.object_name()),
        }
    }
}

/// What an API server would ask about a manifest.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    /// What is done to the object.
    pub operation: Operation,
    /// The plural name of the object's resource.
    pub resource: &'a str,
    /// The `userInfo` to send.
    pub user_info: Json<'a>,
    /// Null in a DELETE.
    pub object: Json<'a>,
    /// Null in a CREATE.
    pub old_object: Json<'a>,
}

impl<'a> Draft<'a> {
    /// Goes through the wire form, so that offline commands see what the webhook would.
    pub fn into_request(self, arena: &'a Arena) -> Result<Request<'a>, RequestError> {
        let subject = if self.object.is_null() { self.old_object } else { self.object };
        let (group, version) = split_api_version(subject.at("apiVersion").text());
        let kind = subject.at("kind").text();
        let metadata = subject.at("metadata");
        let type_name = |key, name| {
            let parts = [("group", group), ("version", version), (key, name)];
            Json::object(arena, &parts.map(|(key, text)| (key, Json::String(text))))
        };
        let namespace =
            metadata.at(if (group, kind) == ("", "Namespace") { "name" } else { "namespace" });
        Request::read(Json::object(
            arena,
            &[
                ("kind", type_name("kind", kind)),
                ("resource", type_name("resource", self.resource)),
                ("name", Json::String(metadata.at("name").text())),
                ("namespace", Json::String(namespace.text())),
                ("operation", Json::String(self.operation.as_str())),
                ("userInfo", self.user_info),
                ("object", self.object),
                ("oldObject", self.old_object),
            ],
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::yaml;

    #[test]
    fn a_request_that_could_pass_by_accident_is_refused() {
        for (text, message) in [
            ("null", "the review has no request"),
            ("{kind: {kind: Pod}}", "request.operation must be CREATE, UPDATE, DELETE or CONNECT"),
            ("{operation: CREATE, object: {}}", "request.kind.kind must be the name of a kind"),
            ("{operation: CREATE, kind: {kind: Pod}}", "request.object must be an object"),
            (
                "{operation: DELETE, kind: {kind: Pod}, namespace: 1}",
                "request.namespace must be a string",
            ),
        ] {
            let arena = Arena::new();
            assert_eq!(Request::read(yaml(&arena, text)).unwrap_err().to_string(), message);
        }
    }

    #[test]
    fn a_collection_delete_is_named_after_its_item() {
        let arena = Arena::new();
        let text = "{operation: DELETE, kind: {kind: Pod}, oldObject: {metadata: {name: a, namespace: b}}}";
        assert_eq!(Request::read(yaml(&arena, text)).unwrap().to_string(), "Pod b/a");
    }
}
