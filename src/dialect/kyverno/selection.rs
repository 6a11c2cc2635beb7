//! `match` and `exclude`: which requests a rule or an exception is for.
//!
//! What needs a lookup is tested last, and a failed lookup is an error, never "no match".

use super::fault::{Explain, Result};
use super::kinds::KindSelector;
use crate::expr::selector::Selector;
use crate::expr::wildcard::matches;
use crate::model::json::Json;
use crate::model::lookup::Need;
use crate::model::program::{Context, Target};
use crate::model::request::{Operation, Operations};
use crate::model::spec::Field;

#[derive(Clone, Default)]
pub struct Selection {
    pub filters: Vec<Filter>,
    /// Whether every filter must match, or any.
    pub needs_all: bool,
}

#[derive(Clone, Default)]
pub struct Filter {
    pub kinds: Vec<KindSelector>,
    operations: Option<Operations>,
    name: Option<Box<str>>,
    names: Vec<Box<str>>,
    namespaces: Vec<Box<str>>,
    annotations: Option<Vec<(Box<str>, Box<str>)>>,
    selector: Option<Selector>,
    namespace_selector: Option<Selector>,
    /// Patterns for the username, and for any group.
    users: Vec<Box<str>>,
    groups: Vec<Box<str>>,
    roles: Vec<Box<str>>,
    cluster_roles: Vec<Box<str>>,
}

/// What a selection is held against.
#[derive(Clone, Copy)]
pub struct Candidate<'c, 'a> {
    pub cx: &'c Context<'a>,
    pub object: Json<'a>,
    pub operation: Operation,
    pub user: User,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum User {
    OfRequest,
    /// Whoever made the old object: nobody that a selection names.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Match,
    Exclude,
    Exception,
}

const FILTER_FIELDS: [&str; 4] = ["resources", "subjects", "roles", "clusterRoles"];

impl Selection {
    pub fn compile(field: &Field<'_>, role: Role) -> Self {
        field.only(&[&FILTER_FIELDS[..], &["any", "all"]].concat());
        let (any, all, flat) =
            (field.get("any").items(), field.get("all").items(), Filter::compile(field));
        if !any.is_empty() && !all.is_empty() {
            field.refuse("can't specify any and all together");
        }
        let needs_all = any.is_empty();
        let listed = if needs_all { all } else { any };
        if !listed.is_empty() && !flat.is_empty() {
            field.refuse("can't specify any/all together with resources, subjects or roles");
        }
        let mut filters: Vec<_> =
            listed.iter().map(|item| Filter::compile(item.only(&FILTER_FIELDS))).collect();
        if filters.is_empty() {
            filters.push(flat);
        }
        if role == Role::Match && filters.iter().all(Filter::is_empty) {
            field.fail("match cannot be empty");
        } else if role == Role::Match && filters.iter().any(|filter| filter.kinds.is_empty()) {
            field.refuse("at least one element must be specified in a kind block");
        }
        Self { filters, needs_all }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &KindSelector> {
        self.filters.iter().flat_map(|filter| &filter.kinds)
    }

    pub fn names_a_user(&self) -> bool {
        self.filters.iter().any(Filter::names_a_user)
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

    pub fn matches(&self, candidate: &Candidate<'_, '_>, role: Role) -> Result<bool> {
        for filter in &self.filters {
            if filter.matches(candidate, role)? != self.needs_all {
                return Ok(!self.needs_all);
            }
        }
        Ok(self.needs_all && !self.filters.is_empty())
    }
}

impl Filter {
    fn compile(field: &Field<'_>) -> Self {
        let resources = field.get("resources");
        resources.only(&[
            "kinds",
            "operations",
            "name",
            "names",
            "namespaces",
            "annotations",
            "selector",
            "namespaceSelector",
        ]);
        let words = Operation::ALL.map(|operation| (operation.as_str(), operation));
        let operations = resources.get("operations").items();
        let annotation = |(key, value): (&str, Field<'_>)| {
            (key.into(), value.string().unwrap_or_default().into())
        };
        let annotations = resources.get("annotations");
        let mut filter = Self {
            kinds: resources.get("kinds").strings().into_iter().map(KindSelector::new).collect(),
            operations: (!operations.is_empty())
                .then(|| operations.iter().filter_map(|word| word.one_of(&words)).collect()),
            name: resources.get("name").string().filter(|name| !name.is_empty()).map(Box::from),
            names: resources.get("names").owned_strings(),
            namespaces: resources.get("namespaces").owned_strings(),
            annotations: annotations
                .is_set()
                .then(|| annotations.members().into_iter().map(annotation).collect()),
            selector: Selector::compile(&resources.get("selector")),
            namespace_selector: Selector::compile(&resources.get("namespaceSelector")),
            roles: field.get("roles").owned_strings(),
            cluster_roles: field.get("clusterRoles").owned_strings(),
            ..Self::default()
        };
        for subject in field.get("subjects").items() {
            let name = subject
                .only(&["apiGroup", "kind", "name", "namespace"])
                .get("name")
                .required_string();
            match subject.get("kind").required_string() {
                "User" => filter.users.push(name.into()),
                "Group" => filter.groups.push(name.into()),
                "ServiceAccount" => {
                    let namespace = subject.get("namespace").required_string();
                    filter.users.push(format!("system:serviceaccount:{namespace}:{name}").into());
                }
                "" => {}
                other => subject
                    .get("kind")
                    .fail(format!("expected one of User, Group, ServiceAccount, found {other:?}")),
            }
        }
        filter
    }

    fn names_a_user(&self) -> bool {
        [&self.users, &self.groups, &self.roles, &self.cluster_roles]
            .iter()
            .any(|list| !list.is_empty())
    }

    /// Whether it picks objects by their own name, labels or annotations.
    pub fn names_objects(&self) -> bool {
        self.name.is_some()
            || !self.names.is_empty()
            || self.selector.is_some()
            || self.annotations.is_some()
    }

    fn names_resources(&self) -> bool {
        !self.kinds.is_empty()
            || self.operations.is_some()
            || !self.namespaces.is_empty()
            || self.namespace_selector.is_some()
            || self.names_objects()
    }

    fn is_empty(&self) -> bool {
        !self.names_resources() && !self.names_a_user()
    }

    fn matches(&self, candidate: &Candidate<'_, '_>, role: Role) -> Result<bool> {
        let (cx, request) = (candidate.cx, candidate.cx.request);
        // Offline there may be no user at all, and `match` then asks only about the resource.
        let asks_user = self.names_a_user()
            && !(role == Role::Match
                && candidate.user == User::OfRequest
                && request.user_info.members().is_empty());
        if !asks_user && !self.names_resources()
            || self.operations.is_some_and(|listed| !listed.contains(candidate.operation))
        {
            return Ok(false);
        }
        if !self.kinds.is_empty() && !KindSelector::any_selects(&self.kinds, cx)? {
            return Ok(false);
        }
        if !self.namespaces.is_empty()
            && !any_matches(&self.namespaces, namespace_of(cx, candidate.object))
        {
            return Ok(false);
        }
        if self.names_objects() && !self.matches_metadata(candidate.object.at("metadata")) {
            return Ok(false);
        }
        if asks_user && (candidate.user == User::Unknown || !self.matches_user(cx)?) {
            return Ok(false);
        }
        match &self.namespace_selector {
            None => Ok(true),
            Some(_) if request.kind.name == "Namespace" => Ok(role == Role::Exception),
            Some(selector) => Ok(selects(selector, namespace_labels(cx)?)),
        }
    }

    fn matches_metadata(&self, metadata: Json<'_>) -> bool {
        let name = metadata
            .at("name")
            .as_str()
            .filter(|name| !name.is_empty())
            .unwrap_or(metadata.at("generateName").text());
        self.name.as_ref().is_none_or(|pattern| matches(pattern, name))
            && (self.names.is_empty() || any_matches(&self.names, name))
            && self
                .annotations
                .as_ref()
                .is_none_or(|pairs| has_all(pairs, metadata.at("annotations")))
            && self
                .selector
                .as_ref()
                .is_none_or(|selector| selects(selector, metadata.at("labels")))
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
    let found = cx.lookup.get(&Need::NamespaceLabels(namespace))?;
    found
        .map_err(str::to_owned)
        .during(format_args!("failed to get the labels of namespace {namespace}"))
}

/// `{roles, clusterRoles}` of the user of the request.
pub fn roles_of<'a>(cx: &Context<'a>) -> Result<Json<'a>> {
    let groups: Vec<&str> = cx.request.groups().collect();
    let found = cx.lookup.get(&Need::Roles {
        username: cx.request.username(),
        groups: &groups,
        namespace: cx.request.namespace,
    })?;
    found.map_err(str::to_owned).during(format_args!("failed to get the roles of the user"))
}
