//! `match` and `exclude`: resource rules for the kinds and operations, and conditions for the rest.

use serde_json::{Value as Json, json};
use usher_core::json::Json as Document;
use usher_core::request::{Operation, Operations};
use usher_expr::selector::{Operator, Selector};
use usher_expr::wildcard::has_wildcard;

use super::cel::{Cel, EMPTY_LIST, EMPTY_MAP, FALSE, NULL, TRUE, all, any, choose, literal, name};
use super::kinds::{Resource, resolve, resource_rules, with_ephemeral_containers};
use super::request::{Requests, kind};
use super::types::{TEXT, Type};
use super::value::{Missing, Value};
use super::wildcard::{Glob, any_pattern_matches};
use super::{Converted, Note, refuse};
use crate::autogen::Controller;
use crate::spec::{Filter, Selection};

/// A selection whose kinds are resolved.
#[derive(Default)]
pub struct Resolved {
    filters: Vec<(Filter, Vec<Resource>)>,
    needs_all: bool,
}

impl Resolved {
    /// A filter for Pods is for their `controllers` too.
    pub fn new(
        selection: &Selection,
        controllers: &[Controller],
        definitions: &[Document<'_>],
        notes: &mut Vec<Note>,
    ) -> Self {
        let mut filters = Vec::new();
        for filter in &selection.filters {
            let own = filter.kinds.iter().flat_map(|it| resolve(it, definitions, notes));
            let mut resources = Vec::from_iter(own.flat_map(with_ephemeral_containers));
            for Controller { kind, template } in
                controllers.iter().filter(|_| filter.kinds.iter().any(|it| &*it.kind == "Pod"))
            {
                resources.extend(resolve(kind, definitions, notes).into_iter().map(|mut it| {
                    it.template = template;
                    it
                }));
            }
            filters.push((filter.clone(), resources));
        }
        Self { filters, needs_all: selection.needs_all }
    }

    /// The filters whose kinds bound the requests.
    fn bounding(&self) -> impl Iterator<Item = &(Filter, Vec<Resource>)> {
        self.filters.iter().filter(|(_, it)| !it.is_empty()).take(if self.needs_all {
            1
        } else {
            usize::MAX
        })
    }

    pub fn resources(&self) -> Vec<Resource> {
        self.bounding().flat_map(|(_, resources)| resources.clone()).collect()
    }

    /// Each resource with its operations among `operations`. Those of a filter that names none are `usual`.
    pub fn with_operations(
        &self,
        operations: Operations,
        usual: Operations,
    ) -> Vec<(Resource, Operations)> {
        let each = |(filter, resources): &(Filter, Vec<Resource>)| {
            let wanted = |it: &Resource| {
                filter.operations.unwrap_or(usual).filter(|own| {
                    operations.contains(own)
                        && (it.operations().contains(own)
                            || it.subresource == "ephemeralcontainers")
                })
            };
            Vec::from_iter(resources.iter().map(|it| (it.clone(), wanted(it))))
        };
        self.bounding().flat_map(each).collect()
    }

    /// Takes out the selector of namespaces if `matchConstraints` can have it.
    pub fn take_namespace_selector(&mut self) -> Option<Json> {
        let selectors = Vec::from_iter(
            self.filters.iter().map(|(it, _)| it.namespace_selector.as_ref().map(selector_json)),
        );
        let is_plain = |it: &Json| {
            !has_wildcard(&it.to_string())
                && selectors.iter().all(|other| other.as_ref() == Some(it))
        };
        let selector = selectors
            .first()?
            .clone()
            .filter(|it| is_plain(it) && self.resources().iter().all(|it| it.is_namespaced))?;
        self.filters.iter_mut().for_each(|(filter, _)| filter.namespace_selector = None);
        Some(selector)
    }

    pub fn constraints(&self, operations: Operations, usual: Operations) -> Json {
        json!({"resourceRules": resource_rules(&self.with_operations(operations, usual))})
    }

    /// What is left to test of a request that the resource rules have matched.
    pub fn beyond_rules(&self, requests: &Requests<'_>, subject: &Value) -> Converted<Cel> {
        let rests = self
            .filters
            .iter()
            .map(|(filter, _)| other_parts(filter, requests, subject))
            .collect::<Converted<Vec<_>>>()?;
        let has_wild_kind =
            self.resources().iter().any(|it| has_wildcard(&it.kind) && it.kind != "*");
        let is_bounded = !self.needs_all || self.filters.len() == 1;
        match rests.first() {
            Some(first) if is_bounded && !has_wild_kind && rests.iter().all(|it| it == first) => {
                Ok(first.clone())
            }
            _ => self.holds(requests, subject),
        }
    }

    pub fn holds(&self, requests: &Requests<'_>, subject: &Value) -> Converted<Cel> {
        let holds = |(filter, resources): &(Filter, Vec<Resource>)| {
            Ok(if filter.is_empty() {
                FALSE
            } else {
                has_operation(filter, requests)
                    & has_kind(resources, requests)
                    & other_parts(filter, requests, subject)?
            })
        };
        let each = self.filters.iter().map(holds).collect::<Converted<Vec<_>>>()?;
        Ok(if self.needs_all && !each.is_empty() { all(each) } else { any(each) })
    }
}

fn selector_json(selector: &Selector) -> Json {
    let labels = Json::from_iter(selector.labels.iter().map(|(key, value)| (&**key, &**value)));
    let expressions = Json::from_iter(selector.expressions.iter().map(|it| {
        super::document::without_empty(
            json!({"key": it.key, "operator": format!("{:?}", it.operator), "values": it.values}),
        )
    }));
    super::document::without_empty(json!({"matchLabels": labels, "matchExpressions": expressions}))
}

fn has_operation(filter: &Filter, requests: &Requests<'_>) -> Cel {
    let possible = || Operation::ALL.into_iter().filter(|it| requests.operations.contains(*it));
    let named = Vec::from_iter(
        possible()
            .filter(|it| filter.operations.is_none_or(|own| own.contains(*it)))
            .map(Operation::as_str),
    );
    if named.len() == possible().count() {
        TRUE
    } else {
        name("request.operation").among(literal(named))
    }
}

fn has_kind(resources: &[Resource], requests: &Requests<'_>) -> Cel {
    let covers = |own: &Resource, other: &Resource| {
        let parts = [
            (&own.kind, &other.kind),
            (&own.group, &other.group),
            (&own.subresource, &other.subresource),
        ];
        parts.iter().all(|(own, other)| {
            usher_expr::wildcard::matches(own, other) || *other == "*" && own.as_str() == "*"
        })
    };
    let is_covered = |other: &Resource| resources.iter().any(|own| covers(own, other));
    let is_named = |it: &Resource| !has_wildcard(&it.kind) || it.kind == "*";
    if resources.is_empty() || requests.resources.iter().all(|it| is_covered(it) && is_named(it)) {
        return TRUE;
    }
    let may_be_sent = |own: &&Resource| {
        requests.resources.iter().any(|it| {
            covers(it, own)
                || covers(own, it)
                || it.kind == own.kind && it.subresource == own.subresource
        })
    };
    let (whole, below): (Vec<_>, Vec<_>) = resources
        .iter()
        .filter(may_be_sent)
        .partition(|it| ["", "ephemeralcontainers"].contains(&&*it.subresource));
    let mut kinds = Vec::from_iter(whole.iter().map(|it| &*it.kind));
    kinds.dedup();
    let subresource =
        || Value::new(name("request"), Type::map_of(TEXT)).field("subResource").or(literal(""));
    let of_subresource = |it: &Resource| {
        Glob::new(&it.name).matches(name("request.resource.resource"))
            & Glob::new(&it.subresource).matches(subresource())
    };
    any_pattern_matches(&kinds, &kind()) | any(below.into_iter().map(of_subresource))
}

/// Whether each pair of patterns matches some key of `map` and its value.
fn has_all(pairs: &[(Box<str>, Box<str>)], map: &Value) -> Cel {
    all(pairs.iter().map(|(key, pattern)| {
        let glob = Glob::new(pattern);
        let value = map.member(&literal(&**key), Missing::Null);
        match has_wildcard(key) {
            true => map.or(EMPTY_MAP).each("exists", |it| {
                Glob::new(key).matches(it.clone()) & glob.matches(map.get.clone().at(it, false))
            }),
            false if usher_expr::wildcard::matches(pattern, "") => {
                value.present & glob.matches(value.get)
            }
            false => glob.matches(value.or(literal(""))),
        }
    }))
}

pub fn selects(selector: &Selector, labels: &Value) -> Cel {
    let requirements = selector.expressions.iter().map(|it| {
        let value = labels.member(&literal(&*it.key), Missing::Null);
        let values = literal(Vec::from_iter(it.values.iter().map(|it| &**it)));
        let is_listed = if it.values.iter().any(|it| it.is_empty()) {
            value.present.clone() & value.get.clone().among(values)
        } else {
            value.or(literal("")).among(values)
        };
        match it.operator {
            Operator::Equals | Operator::In => is_listed,
            Operator::NotEquals | Operator::NotIn => !is_listed,
            Operator::Exists => value.present,
            Operator::DoesNotExist => !value.present,
        }
    });
    has_all(&selector.labels, labels) & all(requirements)
}

pub fn namespace_object(requests: &Requests<'_>) -> Value {
    let namespace = Value::new(name("namespaceObject"), Type::of_shape("core.v1.Namespace", ""));
    let present =
        if requests.are_namespaced() { TRUE } else { name("namespaceObject").compare("!=", NULL) };
    Value { present, ..namespace }
}

fn is_namespace(requests: &Requests<'_>) -> Cel {
    let are = |test: &dyn Fn(&str) -> bool| {
        Vec::from_iter(requests.resources.iter().map(|it| test(&it.kind)))
    };
    match are(&|kind| usher_expr::wildcard::matches(kind, "Namespace")).contains(&true) {
        false => FALSE,
        true if !are(&|kind| kind == "Namespace").contains(&false) => TRUE,
        true => kind().equals(literal("Namespace")),
    }
}

/// All that a filter asks but kinds and operations.
fn other_parts(filter: &Filter, requests: &Requests<'_>, subject: &Value) -> Converted<Cel> {
    if !filter.roles.is_empty() || !filter.cluster_roles.is_empty() {
        return refuse(
            "a policy in CEL cannot select users by their roles",
            "Name the users, groups or service accounts as subjects.",
        );
    }
    let metadata = subject.field("metadata");
    let own_name = metadata.field("name").or(metadata.field("generateName").or(literal("")));
    let namespace =
        choose(is_namespace(requests), own_name.clone(), requests.namespace().or(literal("")));
    let if_any = |patterns: &[Box<str>], text: &Cel| {
        if patterns.is_empty() { TRUE } else { any_pattern_matches(patterns, text) }
    };
    let user = Requests::user();
    let is_user = any_pattern_matches(&filter.users, &user.field("username").or(literal("")))
        | user
            .field("groups")
            .or(EMPTY_LIST)
            .each("exists", |group| any_pattern_matches(&filter.groups, &group));
    let of_namespace = |it: &Selector| {
        !is_namespace(requests)
            & selects(it, &namespace_object(requests).path(&["metadata", "labels"]))
    };
    Ok(all([
        if_any(&filter.namespaces, &namespace),
        if_any(filter.name.as_slice(), &own_name),
        if_any(&filter.names, &own_name),
        filter.annotations.as_ref().map_or(TRUE, |it| has_all(it, &metadata.field("annotations"))),
        filter.selector.as_ref().map_or(TRUE, |it| selects(it, &metadata.field("labels"))),
        if filter.names_a_user() { is_user } else { TRUE },
        filter.namespace_selector.as_ref().map_or(TRUE, of_namespace),
    ]))
}
