//! `match` and `exclude`.

use usher_core::json::Json;
use usher_core::request::{Operation, Operations};
use usher_core::spec::Field;
use usher_expr::pod_controller::pod_path;
use usher_expr::selector::Selector;

use crate::kinds::KindSelector;

/// A `match` or an `exclude`.
#[derive(Clone, Default)]
pub struct Selection {
    pub filters: Vec<Filter>,
    /// Whether every filter must match, or any.
    pub needs_all: bool,
    /// Whether it names Pod or a Pod controller without a group or a version.
    pub names_bare_pod_kind: bool,
}

/// One item of `any` or `all`, or the selection itself if it has neither.
#[derive(Clone, Default)]
pub struct Filter {
    pub kinds: Vec<KindSelector>,
    pub operations: Option<Operations>,
    pub name: Option<Box<str>>,
    pub names: Vec<Box<str>>,
    pub namespaces: Vec<Box<str>>,
    pub annotations: Option<Vec<(Box<str>, Box<str>)>>,
    pub selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    /// Patterns for the username, and for any group.
    pub users: Vec<Box<str>>,
    pub groups: Vec<Box<str>>,
    pub roles: Vec<Box<str>>,
    pub cluster_roles: Vec<Box<str>>,
}

/// Where a selection stands.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Match,
    Exclude,
    Exception,
}

const FILTER_FIELDS: [&str; 4] = ["resources", "subjects", "roles", "clusterRoles"];

impl Selection {
    pub fn parse(field: &Field<'_>, role: Role) -> Self {
        field.only(&[&FILTER_FIELDS[..], &["any", "all"]].concat());
        let any = field.get("any").items();
        let all = field.get("all").items();
        let flat = Filter::parse(field);
        if !any.is_empty() && !all.is_empty() {
            field.refuse("can't specify any and all together");
        }
        let needs_all = any.is_empty();
        let listed = if needs_all { all } else { any };
        if !listed.is_empty() && !flat.is_empty() {
            field.refuse("can't specify any/all together with resources, subjects or roles");
        }
        let mut filters: Vec<_> =
            listed.iter().map(|item| Filter::parse(item.only(&FILTER_FIELDS))).collect();
        if filters.is_empty() {
            filters.push(flat);
        }
        if role == Role::Match && filters.iter().all(Filter::is_empty) {
            field.fail("match cannot be empty");
        } else if role == Role::Match && filters.iter().any(|filter| filter.kinds.is_empty()) {
            field.refuse("at least one element must be specified in a kind block");
        }
        Self { filters, needs_all, names_bare_pod_kind: names_bare_pod_kind(field.json) }
    }

    pub fn kinds(&self) -> impl Iterator<Item = &KindSelector> {
        self.filters.iter().flat_map(|filter| &filter.kinds)
    }

    pub fn names_a_user(&self) -> bool {
        self.filters.iter().any(Filter::names_a_user)
    }
}

impl Filter {
    fn parse(field: &Field<'_>) -> Self {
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
        if filter.selector.as_ref().is_some_and(Selector::is_empty) {
            resources.get("selector").refuse("The requirements are not specified in selector");
        }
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

    pub fn names_a_user(&self) -> bool {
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

    pub fn names_resources(&self) -> bool {
        !self.kinds.is_empty()
            || self.operations.is_some()
            || !self.namespaces.is_empty()
            || self.namespace_selector.is_some()
            || self.name.is_some()
            || !self.names.is_empty()
            || self.selector.as_ref().is_some_and(|selector| !selector.is_empty())
            || self.annotations.as_ref().is_some_and(|pairs| !pairs.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.names_resources() && !self.names_a_user()
    }
}

fn names_bare_pod_kind(block: Json<'_>) -> bool {
    let kinds = block.at_path(&["resources", "kinds"]).items();
    let mut filters = ["any", "all"].into_iter().flat_map(|key| block.at(key).items());
    kinds.iter().any(|kind| pod_path(kind.text()).is_some())
        || filters.any(|filter| names_bare_pod_kind(*filter))
}
