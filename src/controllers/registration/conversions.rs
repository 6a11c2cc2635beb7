//! Finds the resources that the rules of one class name in more than one version. See
//! [`usher_engine::versions`].

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::admissionregistration::v1::MatchCondition;
use serde_json::Value;
use usher_core::discovery::Discovery;
use usher_core::program::HookClass;
use usher_engine::versions::Conversion;

use super::rules::{Rule, RuleTarget, Write};
use crate::cluster::text_at;

const CONDITION: &str = "needs-conversion";

/// By group and plural, the versions of each resource that is served in several.
pub struct Versions<'d>(BTreeMap<(&'d str, &'d str), Vec<&'d str>>);

impl<'d> Versions<'d> {
    pub fn of(discovery: &'d Discovery) -> Self {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for served in &discovery.resources {
            all.entry((&*served.group, &*served.plural)).or_default().push(&*served.version);
        }
        all.retain(|_, versions| versions.len() > 1);
        Self(all)
    }

    /// By version, what must be converted apart from the class's own webhook. That `takes_all`
    /// versions if wildcards stand in for its rules.
    pub fn conversions(&self, writes: &[&Write], takes_all: bool) -> BTreeMap<String, Vec<Write>> {
        let mut by_version = BTreeMap::<_, BTreeSet<_>>::new();
        for (&(group, plural), served) in &self.0 {
            let covers = |write: &&&Write| {
                let parent = write.resource.split('/').next().unwrap_or_default();
                ["*", group].contains(&&*write.group)
                    && ["*", plural].contains(&parent)
                    && (write.version == "*" || served.contains(&&*write.version))
            };
            let own = Vec::from_iter(writes.iter().filter(covers));
            if !takes_all
                && own.iter().all(|write| Some(&write.version) == own.first().map(|it| &it.version))
            {
                continue;
            }
            for write in own.into_iter().filter(|write| write.version != "*") {
                // One name for all subresources bounds the rules by what the cluster serves.
                let below = if write.resource.contains('/') { "/*" } else { "" };
                let group = group.to_owned();
                let resource = format!("{plural}{below}");
                let converted = Write { group, resource, ..(*write).clone() };
                by_version.entry(write.version.clone()).or_default().insert(converted);
            }
        }
        by_version.into_iter().map(|(version, writes)| (version, Vec::from_iter(writes))).collect()
    }
}

/// Keeps from a webhook the writes that are in `version` already.
pub fn condition(version: &str) -> MatchCondition {
    let expression = format!("request.requestResource.version != '{version}'");
    MatchCondition { name: CONDITION.to_owned(), expression }
}

/// Those that a stored webhook of `class` makes.
pub fn read_all(class: HookClass, webhook: &Value) -> Vec<Conversion> {
    let conditions = webhook.get("matchConditions").and_then(Value::as_array);
    if !conditions.into_iter().flatten().any(|it| text_at(it, "/name") == CONDITION) {
        return Vec::new();
    }
    let converted = |rule: Rule| {
        let RuleTarget::Write(Write { group, version, resource, .. }) = rule.target else {
            return None;
        };
        let resource = resource.split('/').next()?.to_owned();
        Some(Conversion { class, group, resource, version })
    };
    Rule::read_all(class, webhook).into_iter().filter_map(converted).collect()
}
