//! The fields of one `audit.k8s.io/v1` Event, as kube-apiserver writes them.

use usher_core::json::{self, Arena, Json};
use usher_core::kinds::split_api_version;
use usher_core::request::{Operation, Request, RequestError};

use super::Lost;
use crate::cli::replay::read::objects::Key;

const PATCH_ANNOTATION: &str = "patch.webhook.admission.k8s.io/round_";

/// How a denial names its author: the words before the name and after it, and what it names.
const DENIALS: [(&str, char, &str, &str); 3] = [
    ("admission webhook \"", '"', "denied the request", "webhook"),
    ("ValidatingAdmissionPolicy '", '\'', "denied request", "ValidatingAdmissionPolicy"),
    ("policy '", '\'', "denied request", "MutatingAdmissionPolicy"),
];

/// One event of an API server's audit log.
pub struct Event<'a> {
    json: Json<'a>,
    pub stage: &'a str,
    pub verb: &'a str,
    pub group: &'a str,
    pub resource: &'a str,
    pub subresource: &'a str,
    /// Of the response.
    pub code: i64,
    pub body: Json<'a>,
}

impl<'a> Event<'a> {
    pub fn new(json: Json<'a>) -> Self {
        let [group, resource, subresource] =
            ["apiGroup", "resource", "subresource"].map(|key| json.at("objectRef").at(key).text());
        let code = json.at("responseStatus").at("code");
        Self {
            json,
            stage: json.at("stage").text(),
            verb: json.at("verb").text(),
            group,
            resource,
            subresource,
            code: if let Json::Int(code) = code { code } else { 0 },
            body: json.at("requestObject"),
        }
    }

    fn reference(&self, key: &str) -> &'a str {
        self.json.at("objectRef").at(key).text()
    }

    fn is_about_a_namespace(&self) -> bool {
        (self.group, self.resource) == ("", "namespaces")
    }

    /// The namespace of an admission request, which for a Namespace is its own name.
    pub fn scope(&self) -> &'a str {
        self.reference(if self.is_about_a_namespace() { "name" } else { "namespace" })
    }

    /// A name that the API server has generated is only in the response.
    pub fn key(&self) -> Key {
        let name = match self.reference("name") {
            "" => self.response().at_path(&["metadata", "name"]).text(),
            name => name,
        };
        Key::new(self.group, self.resource, self.subresource, self.scope(), name)
    }

    pub fn is_write(&self) -> bool {
        matches!(self.verb, "create" | "update" | "patch" | "delete" | "deletecollection")
            || self.connection().is_some()
    }

    /// The kind of the options, for a CONNECT.
    pub fn connection(&self) -> Option<&'static str> {
        match (self.group, self.resource, self.subresource) {
            ("", "pods", "exec") => Some("PodExecOptions"),
            ("", "pods", "attach") => Some("PodAttachOptions"),
            ("", "pods", "portforward") => Some("PodPortForwardOptions"),
            _ => None,
        }
    }

    pub fn succeeded(&self) -> bool {
        matches!(self.code, 101 | 200..300)
    }

    /// The object that was answered, or null.
    pub fn response(&self) -> Json<'a> {
        let response = self.json.at("responseObject");
        let is_a_view = matches!(
            (response.at("apiVersion").text(), response.at("kind").text()),
            ("v1", "Status") | ("meta.k8s.io/v1" | "meta.k8s.io/v1beta1", _) | (_, "")
        );
        if is_a_view { Json::Null } else { response }
    }

    fn query(&self) -> form_urlencoded::Parse<'a> {
        let query = self.json.at("requestURI").text().split_once('?');
        form_urlencoded::parse(query.unwrap_or_default().1.as_bytes())
    }

    pub fn is_dry_run(&self) -> bool {
        self.query().any(|(key, _)| key == "dryRun")
            || self.verb == "delete" && !self.body.at("dryRun").items().is_empty()
    }

    fn user(&self) -> Json<'a> {
        self.json.get("impersonatedUser").filter(|it| !it.is_null()).unwrap_or(self.json.at("user"))
    }

    pub fn username(&self) -> &'a str {
        self.user().at("username").text()
    }

    pub fn lost(&self, reason: &'static str) -> Lost<'a> {
        let operation = match self.verb {
            _ if self.subresource == "proxy" => Operation::Connect,
            "delete" | "deletecollection" => Operation::Delete,
            _ if self.verb == "create" || self.code == 201 => Operation::Create,
            _ => Operation::Update,
        };
        let Self { group, resource, subresource, .. } = *self;
        let namespace = self.scope();
        let name = self.reference("name");
        let user = self.username();
        Lost { reason, operation, group, resource, subresource, namespace, name, user }
    }

    /// What denied the request, its name and the whole message, if a webhook or a policy did.
    pub fn denial(&self) -> Option<(&'static str, &'a str, &'a str)> {
        let said = ["responseStatus", "responseObject"].map(|key| self.json.at(key).at("message"));
        let message = said.into_iter().find_map(Json::as_str)?;
        DENIALS.into_iter().find_map(|(before, quote, after, kind)| {
            let (name, rest) = message.split_once(before)?.1.split_once(quote)?;
            rest.contains(after).then_some((kind, name, message))
        })
    }

    /// Each webhook that has patched the object, with its operations, in the order of the calls.
    pub fn patches(&self, arena: &'a Arena) -> Vec<(&'a str, &'a [Json<'a>])> {
        let read = |(key, value): &(&str, Json<'a>)| {
            let (round, index) = key.strip_prefix(PATCH_ANNOTATION)?.split_once("_index_")?;
            let call: (u32, u32) = (round.parse().ok()?, index.parse().ok()?);
            Some((call, json::parse(arena, value.text()).ok()?))
        };
        let mut patches =
            Vec::from_iter(self.json.at("annotations").members().iter().filter_map(read));
        patches.sort_by_key(|(call, _)| *call);
        patches.iter().map(|(_, it)| (it.at("webhook").text(), it.at("patch").items())).collect()
    }

    /// The object of a CONNECT, which the API server reads from the query.
    pub fn connect_options(&self, arena: &'a Arena, kind: &'a str) -> Json<'a> {
        let mut options = vec![("kind", Json::String(kind)), ("apiVersion", Json::String("v1"))];
        let mut command = Vec::new();
        let mut ports = Vec::new();
        for (key, value) in self.query() {
            let key = &*arena.alloc_str(&key);
            let value = &*arena.alloc_str(&value);
            match key {
                "command" => command.push(Json::String(value)),
                "ports" => ports.extend(value.split(',').flat_map(str::parse).map(Json::Int)),
                "container" => options.push((key, Json::String(value))),
                "stdin" | "stdout" | "stderr" | "tty" if !matches!(value, "false" | "0") => {
                    options.push((key, Json::Bool(true)));
                }
                _ => {}
            }
        }
        for (key, items) in [("command", command), ("ports", ports)] {
            options.extend((!items.is_empty()).then(|| (key, Json::array(arena, &items))));
        }
        Json::object(arena, &options)
    }

    /// A client may leave the namespace to the path.
    pub fn placed(&self, arena: &'a Arena, object: Json<'a>) -> Json<'a> {
        let path = ["metadata", "namespace"];
        match self.reference("namespace") {
            "" => object,
            _ if self.is_about_a_namespace() || !object.at_path(&path).text().is_empty() => object,
            namespace => object.with_path(arena, &path, Json::String(namespace)),
        }
    }

    pub fn request(
        &self,
        arena: &'a Arena,
        operation: Operation,
        object: Json<'a>,
        old_object: Json<'a>,
    ) -> Result<Request<'a>, RequestError> {
        let texts = |members: &[(&'a str, &'a str)]| {
            let members = members.iter().map(|(key, text)| (*key, Json::String(text)));
            Json::Object(arena.alloc_slice_fill_iter(members))
        };
        let subject = if object.is_null() { old_object } else { object };
        let (group, version) = split_api_version(subject.at("apiVersion").text());
        let kind =
            texts(&[("group", group), ("version", version), ("kind", subject.at("kind").text())]);
        let resource = texts(&[
            ("group", self.group),
            ("version", self.reference("apiVersion")),
            ("resource", self.resource),
        ]);
        let options = |kind| texts(&[("kind", kind), ("apiVersion", "meta.k8s.io/v1")]);
        let options = match operation {
            Operation::Create => options("CreateOptions"),
            Operation::Update => options("UpdateOptions"),
            Operation::Delete if self.body.is_null() => options("DeleteOptions"),
            Operation::Delete => self.body,
            Operation::Connect => Json::Null,
        };
        let mut members = vec![
            ("uid", self.json.at("auditID")),
            ("kind", kind),
            ("resource", resource),
            ("subResource", Json::String(self.subresource)),
            ("requestKind", kind),
            ("requestResource", resource),
            ("requestSubResource", Json::String(self.subresource)),
            ("name", Json::String(self.reference("name"))),
            ("namespace", Json::String(self.scope())),
            ("operation", Json::String(operation.as_str())),
            ("userInfo", self.user()),
            ("object", object),
            ("oldObject", old_object),
            ("dryRun", Json::Bool(self.is_dry_run())),
            ("options", options),
        ];
        members.retain(|(_, value)| value.as_str() != Some(""));
        Request::read(Json::object(arena, &members))
    }
}
