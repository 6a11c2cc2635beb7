//! The variables that every rule has: `request`, `images` and the service account.

use std::rc::Rc;

use usher_core::request::{Operation, Operations};

use super::cel::{Cel, NULL, choose, literal, name};
use super::image_parts;
use super::kinds::Resource;
use super::scope::{OF_CONTROLLER, OF_LIST, Scope, Shared};
use super::types::{TEXT, Type};
use super::value::Value;

/// The variable for the object, or in a deletion the old one.
pub const SUBJECT: &str = "subject";
const ACCOUNT: &str = "^system:serviceaccount:.*:";

/// The requests that a rule is converted for.
#[derive(Clone, Copy)]
pub struct Requests<'r> {
    pub resources: &'r [Resource],
    pub operations: Operations,
    /// `object` and `oldObject`, as the expressions spell them.
    pub names: [&'static str; 2],
    /// An object that is still being mutated may have no name yet.
    pub has_name: bool,
}

pub fn kind() -> Cel {
    name("request.kind.kind")
}

impl Requests<'_> {
    fn are_all(&self, wanted: &[Operation]) -> bool {
        Operation::ALL.iter().all(|it| wanted.contains(it) || !self.operations.contains(*it))
    }

    pub fn are_namespaced(&self) -> bool {
        self.resources.iter().all(|it| it.is_namespaced)
    }

    pub fn have_controllers(&self) -> bool {
        self.resources.iter().any(|it| !it.template.is_empty())
    }

    /// `of` for the keys of the Pod template in the request's kind.
    pub fn by_template(&self, of: impl Fn(&[&str]) -> Cel) -> Cel {
        let mut groups = Vec::<(&[&str], Vec<&str>)>::new();
        for resource in self.resources {
            match groups.iter_mut().find(|(own, _)| *own == resource.template) {
                Some((_, kinds)) => {
                    kinds.extend((!kinds.contains(&&*resource.kind)).then_some(&*resource.kind))
                }
                None => groups.push((resource.template, vec![&resource.kind])),
            }
        }
        groups.sort_by_key(|(_, kinds)| (kinds.contains(&"*"), kinds.len()));
        let last = groups.pop().map_or(NULL, |(template, _)| of(template));
        groups.into_iter().rev().fold(last, |otherwise, (template, kinds)| {
            choose(kind().among(literal(kinds)), of(template), otherwise)
        })
    }

    /// The Pod, or a controller's template, in `object`.
    pub fn pod(&self, shared: &Shared, variable: &str, object: &Cel) -> Cel {
        shared.variable(
            variable,
            self.by_template(|keys| {
                keys.iter().fold(object.clone(), |parent, key| parent.field(key))
            }),
        )
    }

    fn typed(&self, object: Cel) -> Value {
        let own = self.resources.iter().filter(|it| it.template.is_empty());
        let object = Value::new(object, Type::common(own.map(Resource::object_type)));
        if self.resources.iter().any(|it| it.operations().contains(Operation::Connect)) {
            return object;
        }
        let metadata = object.field("metadata").assumed();
        let known = [("name", self.has_name), ("namespace", self.are_namespaced())]
            .into_iter()
            .filter(|(_, is_known)| *is_known);
        let metadata =
            metadata.with_members(known.map(|(key, _)| (key, metadata.field(key).assumed())));
        object.with_members([
            ("metadata", metadata),
            ("kind", object.field("kind").assumed().with_type(TEXT)),
        ])
    }

    /// `object` as one of any kind.
    fn with_name(object: &Value) -> Value {
        object
            .clone()
            .with_type(Type::Unknown)
            .with_members(["kind", "metadata"].map(|key| (key, object.field(key))))
    }

    /// The object, or in a deletion the old one.
    pub fn subject(&self, shared: &Shared) -> Value {
        let [new, old] = self.names.map(name);
        self.typed(match self.operations.contains(Operation::Delete) {
            false => new,
            true if self.are_all(&[Operation::Delete]) => old,
            true => shared.variable(SUBJECT, choose(new.clone().compare("!=", NULL), new, old)),
        })
    }

    /// `object` as the rule sees it, which for a controller is with the `spec` and `metadata` of its template.
    pub fn view(&self, shared: &Shared, variable: &str, object: &Value) -> Value {
        if !self.have_controllers() || object.present.is(false) {
            return object.clone();
        }
        let pod = self.template_value(shared, variable, object);
        let metadata = pod
            .field("metadata")
            .with_members([("namespace", object.path(&["metadata", "namespace"]))]);
        object.with_members([("spec", pod.field("spec")), ("metadata", metadata)])
    }

    pub fn template_value(&self, shared: &Shared, variable: &str, object: &Value) -> Value {
        let others = self
            .resources
            .iter()
            .filter(|it| it.template.is_empty() && it.kind != "Pod")
            .map(Resource::object_type);
        let of_type =
            Type::common([Type::of_shape("core.v1.PodTemplateSpec", "")].into_iter().chain(others));
        Value {
            present: object.present.clone(),
            ..Value::new(self.pod(shared, variable, &object.get), of_type)
        }
    }

    fn old_object(&self) -> Value {
        let old = name(self.names[1]);
        match self.are_all(&[Operation::Update, Operation::Delete]) {
            true => self.typed(old),
            false if self.are_all(&[Operation::Create, Operation::Connect]) => Value::null(),
            false => {
                let of_type = Type::common(
                    self.resources
                        .iter()
                        .filter(|it| it.template.is_empty())
                        .map(Resource::object_type),
                );
                Value { present: old.clone().compare("!=", NULL), ..Value::new(old, of_type) }
            }
        }
    }

    pub fn namespace(&self) -> Value {
        let namespace = Value::new(name("request"), Type::map_of(TEXT)).field("namespace");
        if self.are_namespaced() { namespace.assumed() } else { namespace }
    }

    pub fn user() -> Value {
        let user =
            Value::new(name("request.userInfo"), Type::of_shape("authentication.v1.UserInfo", ""));
        user.with_members([("username", user.field("username"))])
    }

    pub fn scope<'s>(&self, shared: &'s Shared) -> Scope<'s> {
        let [subject, old] = [self.subject(shared), self.old_object()];
        let plain = |key: &str| Value::new(name("request").field(key), Type::map_of(TEXT));
        let names = |key: &str, last: &str| {
            let fields = ["group", "version", last]
                .map(|it| (it.to_owned(), Value::text(name("request").field(key).field(it))));
            plain(key).with_type(Type::Record(Rc::new(fields), None))
        };
        let request = |object: Value, old: Value| {
            Value::new(name("request"), Type::Unknown).with_members([
                (
                    "operation",
                    Value::new(name("request.operation"), Type::Operation(self.operations)),
                ),
                ("object", object),
                ("oldObject", old),
                ("namespace", self.namespace()),
                ("name", Value::new(name("request"), Type::map_of(TEXT)).field("name")),
                ("userInfo", Self::user()),
                ("kind", names("kind", "kind")),
                ("resource", names("resource", "resource")),
            ])
        };
        let seen = self.view(shared, "pod", &subject);
        let old_seen = self.view(shared, "oldPod", &old);
        let listed = if self.are_all(&[Operation::Delete]) { Value::null() } else { seen.clone() };
        let username = Self::user().field("username").or(literal(""));
        let account = |part: i64| {
            let is_account = username.clone().method("matches", [literal(ACCOUNT)]);
            Ok(Value::text(choose(
                is_account,
                username.clone().method("split", [literal(":")]).at(literal(part), false),
                literal(""),
            )))
        };
        let mut templates =
            self.resources.iter().map(|it| usher_expr::pod_controller::pod_path(&it.kind));
        let own_template = templates
            .next()
            .flatten()
            .filter(|first| self.have_controllers() || templates.all(|it| it == Some(first)));
        // A deletion has none.
        let has_images = match self.operations.contains(Operation::Delete) {
            true if !self.are_all(&[Operation::Delete]) => name(self.names[0]).compare("!=", NULL),
            is_deleted => literal(!is_deleted),
        };
        let images = own_template.map_or_else(
            || super::refuse("the variable images is read for kinds that keep their containers in different places", "Split the rule by kind."),
            |keys| Ok(image_parts::of_pod(&seen.path(if self.have_controllers() { &[] } else { keys }).field("spec"), &has_images)),
        );
        Scope::new(shared)
            .with("request", Ok(request(seen, old_seen.clone())))
            .with(OF_LIST, Ok(request(listed, old_seen)))
            .with(
                OF_CONTROLLER,
                Ok(if self.have_controllers() {
                    request(Self::with_name(&subject), old.with_type(Type::Unknown))
                } else {
                    request(subject, old)
                }),
            )
            .with("images", images)
            .with("serviceAccountNamespace", account(2))
            .with("serviceAccountName", account(3))
    }
}
