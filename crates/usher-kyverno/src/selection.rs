//! `match` and `exclude`: which requests a rule or an exception is for.
//!
//! What needs a lookup is tested last, and a failed lookup is an error, never "no match".

use usher_core::json::Json;
use usher_core::lookup::LookupQuery;
use usher_core::manifest::LAST_APPLIED;
use usher_core::program::{Context, Target};
use usher_core::request::{Operation, Operations};
use usher_core::trace::{Kind, Step};
use usher_expr::selector::Selector;
use usher_expr::wildcard::matches;

use super::fault::{Explain, Result};
use super::kinds::KindSelector;
use crate::spec::{Filter, Role, Selection};

/// The subresources that are requested with CONNECT.
pub const CONNECTED: [&str; 4] = ["attach", "exec", "portforward", "proxy"];

/// What a selection is held against.
#[derive(Clone, Copy)]
pub struct Candidate<'c, 'a> {
    pub cx: &'c Context<'a>,
    pub object: Json<'a>,
    pub operation: Operation,
    pub user: User,
}

/// Whom the `subjects` and roles of a selection are held against.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User {
    OfRequest,
    /// Whoever made the old object: nobody that a selection names.
    Unknown,
}

/// The part of a filter that a candidate does not meet.
#[derive(Clone, Copy)]
enum Miss<'a> {
    /// It asks for nothing.
    Empty,
    Operations,
    Kinds,
    Namespaces,
    Names,
    Annotations,
    Selector,
    User,
    /// With the labels.
    NamespaceSelector(Json<'a>),
}

impl Selection {
    /// The kinds that it matches, each with its operations, if it asks nothing else.
    pub fn plain_kinds(&self) -> Option<Vec<(Box<str>, Operations)>> {
        if self.needs_all && self.filters.len() > 1 || !self.filters.iter().all(Filter::is_plain) {
            return None;
        }
        let kinds = self.filters.iter().flat_map(|filter| {
            let operations = filter.operations.unwrap_or(Operations::ALL);
            filter.kinds.iter().map(move |kind| Some((kind.plain_kind()?.into(), operations)))
        });
        kinds.collect()
    }

    /// Whether it matches every request with this operation.
    pub fn covers(&self, operation: Operation) -> bool {
        let covers = |filter: &Filter| {
            filter.kinds.is_empty()
                && filter.is_plain()
                && filter.operations.is_some_and(|named| named.contains(operation))
        };
        if self.needs_all {
            !self.filters.is_empty() && self.filters.iter().all(covers)
        } else {
            self.filters.iter().any(covers)
        }
    }

    /// The requests that this can match, among `operations` where it names none.
    pub fn targets(&self, operations: Operations) -> Vec<Target> {
        let mut filters: Vec<_> = self.filters.iter().collect();
        if self.needs_all {
            // Any one filter bounds all of them.
            filters.sort_by_key(|filter| filter.kinds.is_empty());
            filters.truncate(1);
        }
        let everything = [KindSelector::new("*/*")];
        let mut targets = Vec::new();
        for filter in filters {
            let kinds = if filter.kinds.is_empty() { &everything[..] } else { &filter.kinds };
            targets.extend(
                kinds.iter().flat_map(|kind| kind.targets(filter.operations.unwrap_or(operations))),
            );
        }
        targets
    }

    /// The targets of a rule that generates or changes other objects. Without `operations` it is
    /// for writes, and for connections to the subresources that it names.
    pub fn triggers(&self) -> Vec<Target> {
        let names_kinds =
            self.filters.iter().all(|filter| !filter.kinds.is_empty()) || self.needs_all;
        let with_connect = [Operation::Create, Operation::Update, Operation::Connect];
        let connecting = self.targets(with_connect.into_iter().collect());
        let choose = |(writing, connecting): (Target, Target)| {
            let connects = CONNECTED.iter().any(|name| writing.subresource.admits(name));
            if connects && names_kinds { connecting } else { writing }
        };
        self.targets(Operations::WRITES).into_iter().zip(connecting).map(choose).collect()
    }

    pub fn matches(&self, candidate: &Candidate<'_, '_>, role: Role) -> Result<bool> {
        for (position, filter) in self.filters.iter().enumerate() {
            let miss = filter.miss(candidate, role)?;
            candidate.cx.trace.record(|| {
                let kind = if role == Role::Exclude { Kind::Exclude } else { Kind::Match };
                let list = if self.needs_all { "all" } else { "any" };
                let place = (self.filters.len() > 1).then(|| format!("{list}[{position}] "));
                let (part, step) = filter.explain(miss, candidate, Step::new(kind, ""));
                Step { text: format!("{}{part}", place.unwrap_or_default()), ..step }
            });
            if miss.is_none() != self.needs_all {
                return Ok(!self.needs_all);
            }
        }
        Ok(self.needs_all && !self.filters.is_empty())
    }
}

impl Filter {
    /// Whether it asks for kinds and operations alone. Every field is named, so that a new one must be.
    fn is_plain(&self) -> bool {
        let Self {
            kinds,
            operations: _,
            name,
            names,
            namespaces,
            annotations,
            selector,
            namespace_selector,
            users,
            groups,
            roles,
            cluster_roles,
        } = self;
        !kinds.is_empty()
            && [names, namespaces, users, groups, roles, cluster_roles]
                .iter()
                .all(|it| it.is_empty())
            && matches!((name, annotations, selector, namespace_selector), (None, None, None, None))
    }

    #[inline]
    fn miss<'a>(&self, candidate: &Candidate<'_, 'a>, role: Role) -> Result<Option<Miss<'a>>> {
        let cx = candidate.cx;
        let request = candidate.cx.request;
        // Offline there may be no user at all, and `match` then asks only about the resource.
        let asks_user = self.names_a_user()
            && !(role == Role::Match
                && candidate.user == User::OfRequest
                && request.user_info.members().is_empty());
        Ok(Some(if !asks_user && !self.names_resources() {
            Miss::Empty
        } else if self.operations.is_some_and(|listed| !listed.contains(candidate.operation)) {
            Miss::Operations
        } else if !self.kinds.is_empty() && !KindSelector::any_selects(&self.kinds, cx)? {
            Miss::Kinds
        } else if !self.namespaces.is_empty()
            && !any_matches(&self.namespaces, namespace_of(cx, candidate.object))
        {
            Miss::Namespaces
        } else if let Some(miss) = self.miss_in_metadata(candidate.object) {
            miss
        } else if asks_user && (candidate.user == User::Unknown || !self.matches_user(cx)?) {
            Miss::User
        } else {
            let Some(selector) = &self.namespace_selector else { return Ok(None) };
            let labels = namespace_labels(cx)?;
            let holds = match request.kind.name {
                "Namespace" => role == Role::Exception,
                _ => selects(selector, labels),
            };
            return Ok((!holds).then_some(Miss::NamespaceSelector(labels)));
        }))
    }

    fn miss_in_metadata(&self, object: Json<'_>) -> Option<Miss<'static>> {
        let metadata = self.names_objects().then(|| object.at("metadata"))?;
        let name = name_in(metadata);
        let labels = metadata.at("labels");
        let annotations = metadata.at("annotations");
        if self.name.as_ref().is_some_and(|pattern| !matches(pattern, name))
            || !self.names.is_empty() && !any_matches(&self.names, name)
        {
            Some(Miss::Names)
        } else if self.annotations.as_ref().is_some_and(|pairs| !has_all(pairs, annotations)) {
            Some(Miss::Annotations)
        } else {
            self.selector.as_ref().filter(|it| !selects(it, labels)).map(|_| Miss::Selector)
        }
    }

    /// The parts that decided, and `step` with what they ask and found.
    #[cold]
    fn explain(
        &self,
        miss: Option<Miss<'_>>,
        candidate: &Candidate<'_, '_>,
        step: Step,
    ) -> (String, Step) {
        let cx = candidate.cx;
        let metadata = candidate.object.at("metadata");
        let list = |items: &mut dyn Iterator<Item = String>| Vec::from_iter(items).join(", ");
        let selector = |it: &Option<Selector>| list(&mut it.iter().map(ToString::to_string));
        let users = [&self.users, &self.groups, &self.roles, &self.cluster_roles];
        let users = ["users", "groups", "roles", "clusterRoles"].into_iter().zip(users);
        let sort = cx.request.sort();
        let describe = |miss| match miss {
            Miss::Empty => ("resources", "a filter that names something".to_owned(), Json::Null),
            Miss::Operations => (
                "operations",
                list(&mut self.operations.iter().map(ToString::to_string)),
                Json::String(candidate.operation.as_str()),
            ),
            Miss::Kinds => (
                "kinds",
                list(&mut self.kinds.iter().map(ToString::to_string)),
                Json::String(&sort),
            ),
            Miss::Namespaces => (
                "namespaces",
                self.namespaces.join(", "),
                Json::String(namespace_of(cx, candidate.object)),
            ),
            Miss::Names => (
                "names",
                list(&mut self.name.iter().chain(&self.names).map(ToString::to_string)),
                Json::String(name_in(metadata)),
            ),
            Miss::Annotations => (
                "annotations",
                list(&mut self.annotations.iter().flatten().map(|(key, it)| format!("{key}={it}"))),
                metadata.at("annotations").without(cx.arena, LAST_APPLIED),
            ),
            Miss::Selector => ("selector", selector(&self.selector), metadata.at("labels")),
            Miss::User => {
                let named = users.clone().filter(|(_, names)| !names.is_empty());
                let mut named = named.map(|(key, names)| format!("{key} {names:?}"));
                ("user", list(&mut named), cx.request.user_info)
            }
            Miss::NamespaceSelector(labels) => {
                ("namespaceSelector", selector(&self.namespace_selector), labels)
            }
        };
        if let Some((part, expected, found)) = miss.map(describe) {
            return (part.to_owned(), step.holds(false).compared(expected, found));
        }
        let all = [Miss::Operations, Miss::Kinds, Miss::Namespaces, Miss::Names]
            .into_iter()
            .chain([Miss::Annotations, Miss::Selector, Miss::User])
            .chain([Miss::NamespaceSelector(Json::Null)]);
        let asked = all.map(describe).filter(|(_, expected, _)| !expected.is_empty());
        let asked = asked.map(|(part, expected, _)| format!("{part} {expected}"));
        (Vec::from_iter(asked).join("; "), step.holds(true))
    }

    fn matches_user(&self, cx: &Context<'_>) -> Result<bool> {
        let is_subject = any_matches(&self.users, cx.request.username())
            || cx.request.groups().any(|group| any_matches(&self.groups, group));
        if !(is_subject || self.users.is_empty() && self.groups.is_empty()) {
            return Ok(false);
        }
        for (key, listed) in [("roles", &self.roles), ("clusterRoles", &self.cluster_roles)] {
            let is_listed = |held: &Json<'_>| listed.iter().any(|name| **name == *held.text());
            if !listed.is_empty() && !roles_of(cx)?.at(key).items().iter().any(is_listed) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn name_in(metadata: Json<'_>) -> &str {
    let name = metadata.at("name").as_str().filter(|name| !name.is_empty());
    name.unwrap_or_else(|| metadata.at("generateName").text())
}

pub fn any_matches(patterns: &[Box<str>], text: &str) -> bool {
    patterns.iter().any(|pattern| matches(pattern, text))
}

/// Whether each pair of patterns matches some key and its value.
fn has_all(pairs: &[(Box<str>, Box<str>)], map: Json<'_>) -> bool {
    pairs.iter().all(|(key, value)| {
        map.members().iter().any(|(name, found)| matches(key, name) && matches(value, found.text()))
    })
}

/// A label selector, with wildcards in `matchLabels`.
pub fn selects(selector: &Selector, labels: Json<'_>) -> bool {
    has_all(&selector.labels, labels) && selector.expressions_match(labels)
}

/// A Namespace counts as being in itself.
fn namespace_of<'a>(cx: &Context<'a>, object: Json<'a>) -> &'a str {
    if cx.request.kind.name == "Namespace" {
        object.at_path(&["metadata", "name"]).text()
    } else {
        cx.request.namespace
    }
}

/// None for a cluster-scoped object.
pub fn namespace_labels<'a>(cx: &Context<'a>) -> Result<Json<'a>> {
    let namespace = cx.request.namespace;
    if namespace.is_empty() || cx.request.kind.name == "Namespace" {
        return Ok(Json::Null);
    }
    let found = cx.lookup.get(&LookupQuery::NamespaceLabels(namespace))?;
    found
        .map_err(str::to_owned)
        .during(format_args!("failed to get the labels of namespace {namespace}"))
}

/// `{roles, clusterRoles}` of the user of the request.
pub fn roles_of<'a>(cx: &Context<'a>) -> Result<Json<'a>> {
    let groups: Vec<&str> = cx.request.groups().collect();
    let found = cx.lookup.get(&LookupQuery::Roles {
        username: cx.request.username(),
        groups: &groups,
        namespace: cx.request.namespace,
    })?;
    found.map_err(str::to_owned).during(format_args!("failed to get the roles of the user"))
}
