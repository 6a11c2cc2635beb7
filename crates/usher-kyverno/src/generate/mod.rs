//! The `generate` block of a rule. It gives the objects that should exist for a trigger, with the
//! labels by which Kyverno knows them, and writes nothing.

mod access;

use usher_core::json::Json;
use usher_core::manifest::Document;
use usher_core::outcome::{Status, Write};
use usher_core::policy::PolicyId;
use usher_core::program::Context;
use usher_core::text::count;
use usher_core::trace;
use usher_expr::api_path::is_name;
use usher_expr::wildcard::has_wildcard;

use super::fault::{Explain, Result};
use super::judged::Judged;
use super::objects::{Kind, Query};
use super::variables::Scope;
use crate::spec::{GeneratePattern, GenerateSource, Generation};

/// What a server has written into the metadata of a source.
const SERVER_FIELDS: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// What the patterns of a rule have come to so far.
#[derive(Default)]
struct Generated<'a> {
    writes: Vec<Write<'a>>,
    sources: Vec<Json<'a>>,
    /// A source that does not exist fails the rule, and holds up none of its other objects.
    missing: Option<String>,
}

impl Generation {
    pub fn evaluate<'a>(
        &'a self,
        scope: &Scope<'_, 'a>,
        policy: &'a PolicyId,
        rule: &'a str,
    ) -> Result<Judged<'a>> {
        let cx = scope.cx();
        let mut made = Generated::default();
        for (each, pattern) in &self.patterns {
            let Some(each) = each else {
                pattern.add_objects(scope, &mut made)?;
                continue;
            };
            let elements = each.elements(scope);
            for element in
                elements.during(format_args!("failed to evaluate list {}", each.list.source))?
            {
                let added = each.enter(scope, element, |scope| {
                    if each.preconditions.evaluate(scope, trace::Kind::Preconditions)?.0 {
                        pattern.add_objects(scope, &mut made)
                    } else {
                        Ok(())
                    }
                });
                added.during(format_args!("failed to process {}", each.label(element)))?;
            }
        }
        let labels =
            [&trigger_labels(cx, policy)[..], &[("generate.kyverno.io/rule-name", rule)]].concat();
        let writes =
            made.writes.iter().map(|it| Write { after: labelled(scope, it.after, &labels), ..*it });
        let (status, message) = match made.missing {
            Some(cause) => (Status::Error, cause),
            None => {
                (Status::Pass, format!("generates {}", count(writes.len(), "object", "objects")))
            }
        };
        Ok(Judged::new(status, cx.arena.alloc_str(&message)).with(cx, |it| {
            it.writes = cx.arena.alloc_slice_fill_iter(writes);
            it.sources = cx.arena.alloc_slice_copy(&made.sources);
        }))
    }
}

/// The labels that tie a generated object to its policy and its trigger.
pub fn trigger_labels<'a>(cx: &Context<'a>, policy: &'a PolicyId) -> [(&'a str, &'a str); 8] {
    let trigger = cx.request.subject();
    let kind = cx.request.kind;
    [
        ("app.kubernetes.io/managed-by", "kyverno"),
        ("generate.kyverno.io/policy-name", &policy.name),
        ("generate.kyverno.io/policy-namespace", &policy.namespace),
        ("generate.kyverno.io/trigger-group", kind.group),
        ("generate.kyverno.io/trigger-version", kind.version),
        ("generate.kyverno.io/trigger-kind", kind.name),
        ("generate.kyverno.io/trigger-namespace", Document::unplaced(trigger).namespace()),
        ("generate.kyverno.io/trigger-uid", trigger.at_path(&["metadata", "uid"]).text()),
    ]
}

pub fn labelled<'a>(
    scope: &Scope<'_, 'a>,
    object: Json<'a>,
    labels: &[(&'a str, &'a str)],
) -> Json<'a> {
    labels.iter().fold(object, |object, (key, value)| {
        object.with_path(scope.cx().arena, &["metadata", "labels", key], Json::String(value))
    })
}

impl GeneratePattern {
    fn add_objects<'a>(&'a self, scope: &Scope<'_, 'a>, made: &mut Generated<'a>) -> Result<()> {
        let (GenerateSource::Data(tree)
        | GenerateSource::Clone(tree)
        | GenerateSource::CloneList(tree)) = &self.source;
        let fill = || -> Result<_> {
            let body = tree.render(scope)?;
            scope.cx().budget.charge_for(body)?;
            Ok((
                body,
                self.api_version.text(scope)?,
                self.kind.text(scope)?,
                self.namespace.text(scope)?,
                self.name.text(scope)?,
            ))
        };
        let (body, api_version, kind, namespace, name) =
            fill().during(format_args!("variable substitution failed"))?;
        let from = body.at("namespace").text();
        let mut add = |kind: &Kind<'a>, origin: Json<'a>, name| -> Result<()> {
            let body = if origin.is_null() { body } else { copy(scope, origin, namespace) };
            let after = place(scope, kind, body, namespace, name)?;
            made.writes.push(Write { before: Json::Null, after, origin, subresource: "" });
            Ok(())
        };
        let sought = |kind: &Kind<'a>, name| {
            let arena = scope.cx().arena;
            let place = [("namespace", Json::String(from)), ("name", Json::String(name))];
            kind.typed(scope, Json::object(arena, &[("metadata", Json::object(arena, &place))]))
        };
        match (&self.source, body) {
            (GenerateSource::Data(_), Json::Null | Json::Object(_)) => {
                add(&Kind::find(scope, api_version, kind)?, Json::Null, name)?;
            }
            (GenerateSource::Data(_), other) => {
                return Err(format!("data must be a map, found {}", other.type_name()).into());
            }
            (GenerateSource::Clone(_), _)
                if (from, body.at("name").text()) == (namespace, name) => {}
            (GenerateSource::Clone(_), _) => {
                let kind = Kind::find(scope, api_version, kind)?;
                let source = body.at("name").text();
                let query = Query { namespace: from, name: source, ..Query::default() };
                let is_one = is_name(source)
                    && !has_wildcard(source)
                    && !has_wildcard(from)
                    && (!from.is_empty() || kind.namespaced != Some(true));
                let found = if is_one { kind.select(scope, &query)?.pop() } else { None };
                made.sources.extend(is_one.then(|| sought(&kind, source)));
                match found {
                    Some(found) => add(&kind, found, name)?,
                    None => {
                        made.missing = Some(format!(
                            "source resource {} {from}/{source} not found",
                            kind.name
                        ));
                    }
                }
            }
            (GenerateSource::CloneList(_), _) => {
                for written in body.at("kinds").items().iter().map(|kind| kind.text()) {
                    let (api_version, kind) = written.rsplit_once('/').unwrap_or(("", written));
                    let kind = Kind::find(scope, api_version, kind)?;
                    if has_wildcard(from) || from.is_empty() && kind.namespaced == Some(true) {
                        return Err("cloneList needs the one namespace that its sources are in"
                            .to_owned()
                            .into());
                    }
                    let query = Query { namespace: from, name: "", selector: body.at("selector") };
                    made.sources.push(sought(&kind, ""));
                    for found in
                        kind.select(scope, &query)?.into_iter().filter(|_| from != namespace)
                    {
                        add(&kind, found, Document::unplaced(found).name())?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// `source` without what belongs to the original, for an object in `namespace`.
pub fn without_server_fields<'a>(
    scope: &Scope<'_, 'a>,
    source: Json<'a>,
    namespace: &str,
) -> Json<'a> {
    let arena = scope.cx().arena;
    let home = Document::unplaced(source).namespace();
    // An owner in another namespace counts as gone, and the copy would be collected.
    let owners = (!home.is_empty() && home != namespace).then_some("ownerReferences");
    let dropped = SERVER_FIELDS.into_iter().chain(owners);
    let metadata =
        dropped.fold(source.at("metadata"), |metadata, key| metadata.without(arena, key));
    source.with(arena, "metadata", metadata)
}

/// The same with labels that lead back to the original.
pub fn copy<'a>(scope: &Scope<'_, 'a>, source: Json<'a>, namespace: &str) -> Json<'a> {
    let document = Document::unplaced(source);
    let (group, version) = document.group_and_version();
    let labels = [
        ("generate.kyverno.io/source-group", group),
        ("generate.kyverno.io/source-version", version),
        ("generate.kyverno.io/source-kind", document.kind()),
        ("generate.kyverno.io/source-namespace", document.namespace()),
        ("generate.kyverno.io/source-uid", source.at_path(&["metadata", "uid"]).text()),
    ];
    labelled(scope, without_server_fields(scope, source, namespace), &labels)
}

/// `body` under the type and the name that the pattern gives it, whatever it says itself.
pub fn place<'a>(
    scope: &Scope<'_, 'a>,
    kind: &Kind<'a>,
    body: Json<'a>,
    namespace: &'a str,
    name: &'a str,
) -> Result<Json<'a>> {
    let arena = scope.cx().arena;
    let what = kind.name;
    let mistake = match (kind.namespaced, namespace, scope.subject.confined_to) {
        _ if !is_name(name) => Some(format!("{name:?} is no name for a {what}")),
        _ if !namespace.is_empty() && !is_name(namespace) => {
            Some(format!("{namespace:?} is no name of a namespace"))
        }
        (Some(false), _, Some(_)) => {
            Some(format!("the target must be a namespaced resource: {what}"))
        }
        (_, other, Some(own)) if other != own => Some(format!(
            "a namespaced policy cannot generate resources in other namespaces, expected: {own}, received: {other}"
        )),
        (Some(true), "", _) => {
            Some(format!("target namespace must be set for a namespaced resource: {what}"))
        }
        _ => None,
    };
    mistake.map_or(Ok(()), Err)?;
    let mut metadata = body.at("metadata").with(arena, "name", Json::String(name));
    // A value such as `{{ elementIndex }}` is a number, and the API server takes only text.
    for (key, value) in body.at_path(&["metadata", "labels"]).members() {
        if matches!(value, Json::Int(_) | Json::Float(_) | Json::Bool(_)) {
            let text = Json::String(scope.cx().format(format_args!("{value}"))?);
            scope.cx().redactor.derive(&[*value], text);
            metadata = metadata.with_path(arena, &["labels", key], text);
        }
    }
    metadata = if namespace.is_empty() || kind.namespaced == Some(false) {
        metadata.without(arena, "namespace")
    } else {
        metadata.with(arena, "namespace", Json::String(namespace))
    };
    let head = Json::object(arena, &[("metadata", metadata)]);
    let rest = body.members().iter().filter(|(key, _)| *key != "metadata");
    Ok(kind.typed(scope, rest.fold(head, |object, (key, value)| object.with(arena, key, *value))))
}
