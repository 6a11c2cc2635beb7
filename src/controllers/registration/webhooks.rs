//! The webhooks as they are to be stored, with every field that the API server would default.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Value, json};
use usher_core::policy_kind::PolicyKind;
use usher_core::program::{FailurePolicy, HookClass, Narrowing, Phase, Reinvocation};
use usher_engine::local_objects::NAME_LABEL;
use usher_engine::moves::Moves;

use super::conversions::{self, Versions};
use super::exemptions;
use super::rules::{Reach, Rule, Wanted, Write, grouped};
use crate::controllers::install::{Options, overlay};
use crate::replica_state::{PREVIEW_PATH, PROBE_PATH};
use crate::webhook_key::WebhookKey;

/// The label of the Lease whose creation, in a dry run, calls the probe.
pub const PROBE_LABEL: &str = "usher/probe";

/// Where a webhook has its path or its URL.
pub const ADDRESSES: [&str; 2] = ["/clientConfig/service/path", "/clientConfig/url"];

pub fn address(webhook: &Value) -> Option<&str> {
    ADDRESSES.iter().find_map(|place| webhook.pointer(place)?.as_str())
}

/// All that the webhooks are made from, besides their rules.
pub struct Webhooks<'w> {
    pub versions: &'w Versions<'w>,
    pub options: &'w Options,
    pub ca_bundle: &'w str,
    /// Absent while the paths must be bare.
    pub key: Option<&'w WebhookKey>,
    pub is_shadow: bool,
    pub policy_kinds: &'w [Arc<PolicyKind>],
    /// The rules that send the writes of policies.
    pub of_policy_check: &'w [Rule],
    pub narrowings: &'w BTreeMap<HookClass, Option<Narrowing>>,
}

pub fn name(options: &Options, class: HookClass) -> String {
    let ignores = if class.failure_policy == FailurePolicy::Ignore { "-ignore" } else { "" };
    let once = if class.reinvocation == Reinvocation::Never { "-once" } else { "" };
    let first = class.own.map_or(class.phase.as_str(), |own| own.name);
    let namespaced = if class.namespaced { "-namespaced" } else { "" };
    format!("{first}{ignores}{once}{namespaced}.{}", options.service_host())
}

pub fn probe_name(options: &Options) -> String {
    format!("probe.{}", options.service_host())
}

fn reaches_namespaces(rule: &Rule) -> bool {
    let Reach::Write(write) = &rule.reach else { return false };
    let parent = write.resource.split('/').next();
    !write.namespaced
        && matches!(&*write.group, "" | "*")
        && matches!(parent, Some("namespaces" | "*"))
}

impl Webhooks<'_> {
    /// One for each class that has rules, in the order in which mutations apply.
    pub fn of_phase<'r>(&self, phase: Phase, rules: impl Iterator<Item = &'r Rule>) -> Vec<Value> {
        let rules: Vec<_> = rules.filter(|rule| rule.class.phase == phase).collect();
        let moves = rules.iter().filter_map(|rule| match rule.reach {
            Reach::Moved(program) => Some((program, rule.class)),
            Reach::Write(_) | Reach::Namespace(_) => None,
        });
        let moves = if self.key.is_some() { Moves::new(moves.collect()) } else { Moves::Untold };
        let classes = rules.chunk_by(|a, b| a.class == b.class);
        let webhooks = classes
            .filter_map(|rules| Some(self.in_each_version(rules.first()?.class, rules, &moves)));
        webhooks.flatten().collect()
    }

    /// The webhook of a class, and one for each version that it cannot convert to itself. Those come
    /// first and are not reinvoked, so that the mutations of one class never make each other run again.
    fn in_each_version(&self, class: HookClass, rules: &[&Rule], moves: &Moves) -> Vec<Value> {
        if class.own.is_some() {
            return vec![self.of_class(class, rules, &Moves::Untold)];
        }
        let wanted = Wanted::new(rules);
        let conversions = self.versions.conversions(&wanted.writes, wanted.exact_rules().is_none());
        let as_written = conversions.values().flatten().map(|write| Rule {
            class,
            reach: Reach::Write(Write { version: "*".to_owned(), ..write.clone() }),
        });
        let as_written = Vec::from_iter(as_written);
        let own =
            self.of_class(class, &Vec::from_iter(rules.iter().copied().chain(&as_written)), moves);
        let converting = conversions.into_iter().map(|(version, writes)| {
            let mut webhook = own.clone();
            if let Some(Value::Array(conditions)) = webhook.get_mut("matchConditions") {
                conditions.insert(0, conversions::condition(&version));
            }
            let name = format!("{version}.{}", name(self.options, class));
            overlay(&mut webhook, json!({"name": name, "rules": grouped(writes.into_iter())}));
            if class.phase == Phase::Mutate {
                overlay(&mut webhook, json!({"reinvocationPolicy": "Never"}));
            }
            webhook
        });
        converting.chain([own.clone()]).collect()
    }

    fn of_class(&self, class: HookClass, rules: &[&Rule], moves: &Moves) -> Value {
        let options = self.options;
        // A built-in validator guards its own kind, which has no part in running the cluster.
        let others = options.excluded_namespaces.iter().filter(|_| class.own.is_none());
        let excluded: BTreeSet<_> = others.chain([&options.namespace]).collect();
        let wanted = Wanted::new(rules);
        let mut conditions = exemptions::conditions(class.phase, &options.name, self.policy_kinds);
        let selector = |operator, values: Value| json!({"key": NAME_LABEL, "operator": operator, "values": values});
        let mut selectors =
            Vec::from_iter(wanted.namespaces.as_ref().map(|names| selector("In", json!(names))));
        // Until its name is generated, a Namespace can carry any other's name as that label.
        if class.phase == Phase::Mutate && rules.iter().any(|rule| reaches_namespaces(rule)) {
            conditions.insert(0, exemptions::outside(&json!(excluded)));
        } else {
            selectors.push(selector("NotIn", json!(excluded)));
        }
        let narrowing = self.narrowings.get(&class).and_then(Option::as_ref);
        if let Some(Narrowing { namespace_selector, conditions: added, .. }) = narrowing {
            let labels = namespace_selector.get("matchLabels").and_then(Value::as_object);
            let labels = labels.into_iter().flatten();
            selectors.extend(
                labels.map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]})),
            );
            let expressions = namespace_selector.get("matchExpressions").and_then(Value::as_array);
            selectors.extend(expressions.into_iter().flatten().cloned());
            let named =
                |(index, text)| json!({"name": format!("kyverno-{index}"), "expression": text});
            conditions.extend(added.iter().enumerate().map(named));
            if self.of_policy_check.first().is_some_and(|rule| rule.class == class) {
                conditions.push(exemptions::unless_sent_by(self.of_policy_check));
            }
        }
        let fails = class.failure_policy == FailurePolicy::Fail && !self.is_shadow;
        let mut webhook = json!({
            "name": name(options, class),
            "rules": wanted.rules(),
            "failurePolicy": if fails { "Fail" } else { "Ignore" },
            "namespaceSelector": if selectors.is_empty() { json!({}) } else { json!({"matchExpressions": selectors}) },
            "matchConditions": conditions,
        });
        overlay(&mut webhook, self.call(&self.keyed(&moves.path(&class.path()))));
        if let Some(selector) = narrowing.map(|it| &it.object_selector).filter(|it| !it.is_null()) {
            overlay(&mut webhook, json!({"objectSelector": selector}));
        }
        if let Some((key, value)) = class.own.and_then(|own| own.object_label) {
            overlay(&mut webhook, json!({"objectSelector": {"matchLabels": {key: value}}}));
        }
        if let Some(seconds) = class.own.and_then(|own| own.timeout_seconds) {
            overlay(&mut webhook, json!({"timeoutSeconds": seconds}));
        }
        if class.phase == Phase::Validate && class.own.is_none() && !self.is_shadow {
            overlay(&mut webhook, json!({"sideEffects": "NoneOnDryRun"}));
        }
        if class.phase == Phase::Mutate {
            let once = class.reinvocation == Reinvocation::Never || self.is_shadow;
            overlay(
                &mut webhook,
                json!({"reinvocationPolicy": if once { "Never" } else { "IfNeeded" }}),
            );
        }
        webhook
    }

    /// Kyverno's ConfigMap may narrow the webhook of a class by labels, which the author of a policy
    /// can set. The writes of policies then get a webhook of their own, at the same path.
    pub fn policies(&self) -> Option<Value> {
        let class = self.of_policy_check.first()?.class;
        self.narrowings.get(&class)?.as_ref()?;
        let mut webhook = self.for_policy_writes(class);
        overlay(&mut webhook, json!({"name": format!("policies.{}", self.options.service_host())}));
        Some(webhook)
    }

    fn for_policy_writes(&self, class: HookClass) -> Value {
        let unnarrowed = Webhooks { narrowings: &BTreeMap::new(), ..*self };
        unnarrowed.of_class(class, &Vec::from_iter(self.of_policy_check), &Moves::Untold)
    }

    /// It fails open, so that it blocks nothing, and so that the API server never tells a client of
    /// a failed call, whose address has the key.
    pub fn preview(&self, key: &str) -> Option<Value> {
        let phase = self.of_policy_check.first()?.class.phase;
        let mut webhook = self.for_policy_writes(HookClass::new(phase, FailurePolicy::Ignore));
        overlay(&mut webhook, self.call(&format!("{PREVIEW_PATH}{key}")));
        overlay(&mut webhook, json!({"name": format!("preview.{}", self.options.service_host())}));
        Some(webhook)
    }

    /// It fails closed, so that the API server says why it cannot call it.
    pub fn probe(&self) -> Value {
        let mut webhook = self.call(&self.keyed(PROBE_PATH));
        let probe = json!({
            "name": probe_name(self.options),
            "rules": [{
                "operations": ["CREATE"],
                "apiGroups": ["coordination.k8s.io"],
                "apiVersions": ["v1"],
                "resources": ["leases"],
                "scope": "Namespaced",
            }],
            "failurePolicy": "Fail",
            "timeoutSeconds": 3,
            "namespaceSelector": {"matchLabels": {NAME_LABEL: self.options.namespace}},
            "objectSelector": {"matchLabels": {PROBE_LABEL: self.options.name}},
        });
        overlay(&mut webhook, probe);
        webhook
    }

    fn keyed(&self, route: &str) -> String {
        self.key.map_or_else(|| route.to_owned(), |key| key.path(route))
    }

    /// The fields that all webhooks have alike.
    fn call(&self, path: &str) -> Value {
        let Options { name, namespace, service_port, .. } = self.options;
        let client = match &self.options.url {
            Some((_, url)) => json!({"url": format!("{url}{path}"), "caBundle": self.ca_bundle}),
            None => {
                let service = json!({"namespace": namespace, "name": name, "path": path, "port": service_port});
                json!({"service": service, "caBundle": self.ca_bundle})
            }
        };
        json!({
            "clientConfig": client,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "matchPolicy": "Equivalent",
            "objectSelector": {},
            "timeoutSeconds": self.options.timeout_seconds,
        })
    }
}
