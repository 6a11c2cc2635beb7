//! Kyverno's ConfigMap: the resources and users that no policy sees, and the default registry.

use std::sync::Arc;

use usher_core::budget::Halt;
use usher_core::dialect::{Linking, Mode};
use usher_core::json::Json;
use usher_core::manifest::Document;
use usher_core::program::{Context, Guard, Narrowing};
use usher_core::trace::{Kind, Step};
use usher_expr::wildcard::matches;

use super::fault::{Explain, Result};
use super::kinds::KindSelector;
use super::selection::{any_matches, roles_of};
use super::webhook_filter::WebhookFilter;
use crate::Kyverno;
use crate::test_values::TestValues;

/// What Kyverno's chart sets, less the filters for Kyverno's own objects.
const CHART_DEFAULTS: Json<'static> = Json::Object(&[
    ("excludeGroups", Json::String("system:nodes")),
    (
        "resourceFilters",
        Json::String(
            "[*/*,kube-system,*] [*/*,kube-public,*] [*/*,kube-node-lease,*] [Event,*,*] [Node/*,*,*] \
             [APIService/*,*,*] [TokenReview,*,*] [SubjectAccessReview,*,*] [SelfSubjectAccessReview,*,*] \
             [Binding,*,*] [Pod/binding,*,*] [ReplicaSet/*,*,*] [EphemeralReport,*,*] [ClusterEphemeralReport,*,*]",
        ),
    ),
]);

/// The settings of Kyverno's ConfigMap, parsed.
pub struct Config {
    pub default_registry: String,
    /// Whether an image without a registry is given the default one.
    pub registry_mutation: bool,
    pub test_values: Option<Arc<TestValues>>,
    /// Kind, namespace and name.
    filters: Vec<(KindSelector, Box<str>, Box<str>)>,
    excluded: Users,
    /// Written with `!`. These win.
    included: Users,
    /// With the conditions, and without.
    webhook_filters: [Option<WebhookFilter>; 2],
}

/// Patterns for usernames, groups, roles and cluster roles.
struct Users([Vec<Box<str>>; 4]);

impl Config {
    /// From the ConfigMap that the settings name or, failing that, any with `resourceFilters`.
    pub fn find(kyverno: &Kyverno, linking: &Linking<'_>) -> Self {
        let (namespace, name) = &kyverno.config_map;
        let maps = || linking.config_maps.iter().map(|map| Document::unplaced(*map));
        let exact = maps().find(|map| map.namespace() == namespace && map.name() == name);
        let named = || maps().find(|map| map.name() == name && has_settings(map.json));
        let alike = || maps().find(|map| map.json.at("data").get("resourceFilters").is_some());
        let found = exact.or_else(named).or_else(alike);
        let fallback = if linking.mode == Mode::Serve { CHART_DEFAULTS } else { Json::Null };
        let data = found.map_or(fallback, |map| map.json.at("data"));
        let webhook_filter = |conditions| {
            WebhookFilter::read(data, conditions).filter(|_| linking.mode != Mode::Scan)
        };
        Self {
            webhook_filters: [true, false].map(webhook_filter),
            test_values: kyverno.test_values.clone(),
            ..Self::new(data)
        }
    }

    fn new(data: Json<'_>) -> Self {
        let filter = |text: &str| {
            let mut parts = text.split_once(']')?.0.split(',').map(str::trim);
            Some((
                KindSelector::new(parts.next()?),
                parts.next().unwrap_or_default().into(),
                parts.next().unwrap_or_default().into(),
            ))
        };
        let users = |negated: bool| {
            Users(USER_KEYS.map(|key| {
                let words = data
                    .at(key)
                    .text()
                    .split(',')
                    .map(str::trim)
                    .filter(|word| word.starts_with('!') == negated);
                words
                    .map(|word| word.trim_start_matches('!').trim())
                    .filter(|word| !word.is_empty())
                    .map(Box::from)
                    .collect()
            }))
        };
        let registry = data.at("defaultRegistry").as_str().filter(|registry| !registry.is_empty());
        Self {
            default_registry: registry.unwrap_or("docker.io").to_owned(),
            registry_mutation: !["false", "False", "FALSE", "f", "F", "0"]
                .contains(&data.at("enableDefaultRegistryMutation").text()),
            filters: data
                .at("resourceFilters")
                .text()
                .split('[')
                .skip(1)
                .filter_map(filter)
                .collect(),
            excluded: users(false),
            included: users(true),
            webhook_filters: [None, None],
            test_values: None,
        }
    }

    /// The value that a test suite gives to a global context entry, which then needs no definition.
    pub fn mocked_entry<'a>(&'a self, cx: &Context<'a>, reference: &str) -> Option<Json<'a>> {
        let value = self.test_values.as_ref()?.global_entry(reference)?;
        cx.redactor.learn_object(value);
        Some(value)
    }

    /// Whether `resourceFilters` leave the object out.
    pub fn filters_object(&self, cx: &Context<'_>) -> Result<bool> {
        let request = cx.request;
        let name =
            request.subject().at_path(&["metadata", "name"]).as_str().unwrap_or(request.name);
        let is_namespace = (request.kind.group, request.kind.name) == ("", "Namespace");
        for (kind, namespace_pattern, name_pattern) in &self.filters {
            let here = if is_namespace {
                matches(namespace_pattern, name)
                    || matches(namespace_pattern, "") && matches(name_pattern, name)
            } else {
                matches(namespace_pattern, request.namespace) && matches(name_pattern, name)
            };
            if here && kind.selects(cx).caught()? == Ok(true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn excludes_user(&self, cx: &Context<'_>) -> Result<bool> {
        Ok(self.excluded.include(cx)? && !self.included.include(cx)?)
    }

    fn webhook_filter(&self, has_conditions: bool) -> Option<&WebhookFilter> {
        let [with, without] = &self.webhook_filters;
        if has_conditions { with } else { without }.as_ref()
    }

    /// Whether a request is left out for anything that its object does not tell.
    pub fn excludes_sender(&self, cx: &Context<'_>, has_conditions: bool) -> Result<bool, Halt> {
        Ok(self.excludes_user(cx).caught()? == Ok(true)
            || !self
                .webhook_filter(has_conditions)
                .map_or(Ok(true), |webhook_filter| webhook_filter.admits(cx))?)
    }
}

const USER_KEYS: [&str; 4] =
    ["excludeUsernames", "excludeGroups", "excludeRoles", "excludeClusterRoles"];

fn has_settings(map: Json<'_>) -> bool {
    USER_KEYS
        .iter()
        .chain(&["defaultRegistry", "enableDefaultRegistryMutation", "webhooks", "matchConditions"])
        .any(|key| map.at("data").get(key).is_some())
}

impl Users {
    fn include(&self, cx: &Context<'_>) -> Result<bool> {
        let [usernames, groups, roles, cluster_roles] = &self.0;
        if any_matches(usernames, cx.request.username())
            || cx.request.groups().any(|group| any_matches(groups, group))
        {
            return Ok(true);
        }
        for (key, patterns) in [("roles", roles), ("clusterRoles", cluster_roles)] {
            if !patterns.is_empty()
                && roles_of(cx)?
                    .at(key)
                    .items()
                    .iter()
                    .any(|role| any_matches(patterns, role.text()))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The ConfigMap, as a policy is subject to it.
pub struct ConfigMapGuard {
    config: Arc<Config>,
    has_conditions: bool,
    /// Whether it is left to the program to ask [`Config::excludes_sender`].
    admits_any_sender: bool,
}

impl ConfigMapGuard {
    /// Upstream gives the ConfigMap's `matchConditions` only to a ClusterPolicy or a Policy that has
    /// none of its own.
    pub fn guard(config: &Arc<Config>, has_conditions: bool) -> Arc<dyn Guard> {
        Arc::new(Self { config: Arc::clone(config), has_conditions, admits_any_sender: false })
    }

    /// For a program that must know of the writes of excluded senders too.
    pub fn guard_of_objects(config: &Arc<Config>, has_conditions: bool) -> Arc<dyn Guard> {
        Arc::new(Self { config: Arc::clone(config), has_conditions, admits_any_sender: true })
    }
}

impl Guard for ConfigMapGuard {
    /// A request that cannot be shown to be left out is not.
    fn admits(&self, cx: &Context<'_>) -> Result<bool, Halt> {
        // What is on record has passed the filter when it was admitted.
        let webhook_filter =
            self.config.webhook_filter(self.has_conditions && !self.admits_any_sender);
        let webhook_filter = webhook_filter.filter(|_| cx.focus.is_none_or(|it| it.rule.is_none()));
        let mark = cx.trace.mark();
        let is_filtered = self.config.filters_object(cx).caught()? == Ok(true)
            || !self.admits_any_sender && self.config.excludes_user(cx).caught()? == Ok(true);
        if !is_filtered && webhook_filter.map_or(Ok(true), |it| it.admits(cx))? {
            cx.trace.retract(mark);
            return Ok(true);
        }
        let keys = if is_filtered {
            "resourceFilters or excluded users"
        } else {
            "webhooks or matchConditions"
        };
        let step = || Step::new(Kind::Exclude, format_args!("{keys} of Kyverno's ConfigMap"));
        cx.trace.record_parent(mark, || step().holds(true));
        Ok(false)
    }

    fn narrowing(&self) -> Option<&Narrowing> {
        Some(&self.config.webhook_filter(self.has_conditions)?.narrowing)
    }
}
