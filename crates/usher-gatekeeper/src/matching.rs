//! The `match` of a constraint or a mutator.

use usher_core::budget::Halt;
use usher_core::json::Json;
use usher_core::kinds::{Scope, plural, split_api_version};
use usher_core::program::{Context, Name, Target};
use usher_core::request::{Operation, Operations};
use usher_core::spec::{Field, Severity};
use usher_core::trace::{Kind, Step};
use usher_expr::selector::Selector;

use crate::review::namespace_object;

/// The subresources that Gatekeeper's webhook is sent: the group and kind of the body, and then the group,
/// the resource and the subresource of the request.
const SUBRESOURCES: [[&str; 5]; 15] = [
    ["", "PodExecOptions", "", "pods", "exec"],
    ["", "PodAttachOptions", "", "pods", "attach"],
    ["", "PodPortForwardOptions", "", "pods", "portforward"],
    ["", "PodProxyOptions", "", "pods", "proxy"],
    ["", "ServiceProxyOptions", "", "services", "proxy"],
    ["", "NodeProxyOptions", "", "nodes", "proxy"],
    ["", "Pod", "", "pods", "ephemeralcontainers"],
    ["", "Pod", "", "pods", "resize"],
    ["", "Binding", "", "pods", "binding"],
    ["", "Service", "", "services", "status"],
    ["policy", "Eviction", "", "pods", "eviction"],
    ["autoscaling", "Scale", "", "replicationcontrollers", "scale"],
    ["autoscaling", "Scale", "apps", "deployments", "scale"],
    ["autoscaling", "Scale", "apps", "replicasets", "scale"],
    ["autoscaling", "Scale", "apps", "statefulsets", "scale"],
];

/// Each part that is given must hold.
pub struct Matching {
    /// Groups and kinds. It has at least one pair.
    kinds: Vec<(Name, Name)>,
    scope: Option<Scope>,
    namespaces: Vec<Box<str>>,
    excluded_namespaces: Vec<Box<str>>,
    labels: Option<Selector>,
    namespace_labels: Option<Selector>,
    name: Box<str>,
    source: Option<Source>,
}

/// Where an object comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// From the request.
    Original,
    /// From an ExpansionTemplate.
    Generated,
}

/// A `*` counts only at the start and at the end.
pub fn fits(pattern: &str, name: &str) -> bool {
    let (has_any_start, rest) =
        pattern.strip_prefix('*').map_or((false, pattern), |rest| (true, rest));
    match (has_any_start, rest.strip_suffix('*')) {
        (true, Some(middle)) => name.contains(middle),
        (true, None) => name.ends_with(rest),
        (false, Some(start)) => name.starts_with(start),
        (false, None) => name == pattern,
    }
}

/// Records each pattern that can fit no name, since it has a wildcard that does not count.
pub fn read_patterns<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> Vec<Box<str>> {
    let read = |field: Field<'_>| {
        let pattern = field.string().unwrap_or_default();
        let rest = pattern.strip_prefix('*').unwrap_or(pattern);
        if rest.strip_suffix('*').unwrap_or(rest).contains(['*', '?']) {
            field.refuse("the only wildcard is a * at the start or at the end");
        }
        pattern.into()
    };
    fields.into_iter().map(read).collect()
}

/// The requests for subresources whose body has a group and a kind that are `wanted`.
pub fn subresources(
    operations: Operations,
    wanted: impl Fn(&str, &str) -> bool,
) -> impl Iterator<Item = Target> {
    let below = SUBRESOURCES.iter().filter(move |[group, kind, ..]| wanted(group, kind));
    below.filter_map(move |[_, kind, group, resource, subresource]| {
        let target = Target {
            resource: Name::new(resource),
            subresource: Name::new(subresource),
            operations,
            parent: Name::Any,
            ..Target::writes(group, kind)
        };
        // Options are the body of a CONNECT, and of nothing else.
        target.narrowed(|it| {
            it != Operation::Delete && (it == Operation::Connect) == kind.ends_with("Options")
        })
    })
}

pub fn is_body_of_subresource(kind: &str) -> bool {
    SUBRESOURCES.iter().any(|[_, body, _, resource, _]| *body == kind && plural(kind) != *resource)
}

impl Matching {
    pub fn read(field: &Field<'_>) -> Self {
        field.only(&[
            "excludedNamespaces",
            "kinds",
            "labelSelector",
            "name",
            "namespaceSelector",
            "namespaces",
            "scope",
            "source",
        ]);
        let names = |list: Field<'_>| match list.strings() {
            listed if listed.is_empty() => vec![Name::Any],
            listed => listed.into_iter().map(Name::new).collect(),
        };
        let mut kinds = Vec::new();
        for entry in field.get("kinds").items() {
            let of_entry = names(entry.only(&["apiGroups", "kinds"]).get("kinds"));
            for group in names(entry.get("apiGroups")) {
                kinds.extend(of_entry.iter().map(|kind| (group.clone(), kind.clone())));
            }
        }
        if kinds.iter().any(|(group, kind)| {
            group.admits("coordination.k8s.io") && kind.only() == Some("Lease")
        }) {
            field.get("kinds").report(
                Severity::Warning,
                "usher is sent no write of a Lease, so only the audit sees those",
            );
        }
        let sources = [
            ("All", None),
            ("Original", Some(Source::Original)),
            ("Generated", Some(Source::Generated)),
        ];
        Self {
            kinds: if kinds.is_empty() { vec![(Name::Any, Name::Any)] } else { kinds },
            scope: match field.get("scope").string() {
                Some("Cluster") => Some(Scope::Cluster),
                Some("Namespaced") => Some(Scope::Namespaced),
                _ => None,
            },
            namespaces: read_patterns(field.get("namespaces").items()),
            excluded_namespaces: read_patterns(field.get("excludedNamespaces").items()),
            labels: Selector::compile(&field.get("labelSelector")),
            namespace_labels: Selector::compile(&field.get("namespaceSelector")),
            name: read_patterns([field.get("name")]).concat().into(),
            source: field.get("source").one_of(&sources).flatten(),
        }
    }

    pub fn reads_namespace(&self) -> bool {
        self.namespace_labels.is_some()
    }

    pub fn has_kind(&self, group: &str, kind: &str) -> bool {
        self.kinds
            .iter()
            .any(|(own_group, own_kind)| own_group.admits(group) && own_kind.admits(kind))
    }

    pub fn targets(&self, operations: Operations) -> Vec<Target> {
        let main =
            self.kinds.iter().map(|(group, kind)| Target::writes(group.spelt(), kind.spelt()));
        let below = subresources(operations, |group, kind| self.has_kind(group, kind));
        main.map(|target| Target { operations, ..target }).chain(below).collect()
    }

    /// Whether the object or the old object matches. The error is why that cannot be told.
    pub fn matches<'a>(
        &self,
        cx: &Context<'a>,
        source: Source,
    ) -> Result<Result<bool, &'a str>, Halt> {
        let objects = [cx.object, cx.request.old_object].into_iter().filter(|it| !it.is_null());
        let mut answers = objects.map(|object| self.matches_object(cx, object, source));
        answers.find(|answer| !matches!(answer, Ok(Ok(false)))).unwrap_or(Ok(Ok(false)))
    }

    pub fn matches_object<'a>(
        &self,
        cx: &Context<'a>,
        object: Json<'a>,
        source: Source,
    ) -> Result<Result<bool, &'a str>, Halt> {
        match self.unmet_part(cx, object, source)? {
            Ok(None) => Ok(Ok(true)),
            Ok(Some(part)) => {
                cx.trace.record(|| Step::new(Kind::Match, part).holds(false));
                Ok(Ok(false))
            }
            Err(cause) => cx.format(format_args!("unable to match constraints: {cause}")).map(Err),
        }
    }

    fn unmet_part<'a>(
        &self,
        cx: &Context<'a>,
        object: Json<'a>,
        source: Source,
    ) -> Result<Result<Option<&'static str>, &'a str>, Halt> {
        cx.budget
            .charge(self.kinds.len() + self.namespaces.len() + self.excluded_namespaces.len())?;
        let (group, kind) =
            (split_api_version(object.at("apiVersion").text()).0, object.at("kind").text());
        let metadata = object.at("metadata");
        let (name, labels) = (metadata.at("name").text(), metadata.at("labels"));
        let is_namespace = (group, kind) == ("", "Namespace");
        let namespace = if is_namespace { name } else { cx.request.namespace };
        let scope =
            if is_namespace || namespace.is_empty() { Scope::Cluster } else { Scope::Namespaced };
        let has_namespace = is_namespace || !namespace.is_empty();
        let is_among =
            |patterns: &[Box<str>]| patterns.iter().any(|pattern| fits(pattern, namespace));
        let fits_generated_name =
            || self.name.ends_with('*') && fits(&self.name, metadata.at("generateName").text());
        let unmet = [
            ("source", self.source.is_some_and(|own| own != source)),
            ("kinds", !self.has_kind(group, kind)),
            ("scope", self.scope.is_some_and(|own| own != scope)),
            (
                "namespaces",
                has_namespace && !self.namespaces.is_empty() && !is_among(&self.namespaces),
            ),
            ("excludedNamespaces", has_namespace && is_among(&self.excluded_namespaces)),
            (
                "labelSelector",
                self.labels.as_ref().is_some_and(|selector| !selector.matches(labels)),
            ),
            ("name", !self.name.is_empty() && !fits(&self.name, name) && !fits_generated_name()),
        ];
        let unmet = unmet.into_iter().find_map(|(part, is_unmet)| is_unmet.then_some(part));
        let Some(selector) =
            self.namespace_labels.as_ref().filter(|_| unmet.is_none() && has_namespace)
        else {
            return Ok(Ok(unmet));
        };
        Ok(match if is_namespace { Ok(object) } else { namespace_object(cx)? } {
            Ok(Json::Null) => {
                Err("namespace selector for namespace-scoped object but missing Namespace")
            }
            Ok(found) => Ok((!selector.matches(found.at_path(&["metadata", "labels"])))
                .then_some("namespaceSelector")),
            Err(cause) => Err(cause),
        })
    }
}
