//! The webhooks as they are to be stored, with every field that the API server would default.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MutatingWebhook, ServiceReference, WebhookClientConfig,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use serde::Deserialize;
use serde_json::{Value, json};
use usher_core::policy_kind::PolicyKind;
use usher_core::program::{FailurePolicy, HookClass, Narrowing, Phase, Reinvocation};
use usher_core::request::Operation;
use usher_engine::local_objects::NAME_LABEL;
use usher_engine::moves::Moves;

use super::conversions::{self, Versions};
use super::exemptions;
use super::rules::{Rule, RuleTarget, Wanted, Write, grouped};
use crate::controllers::install::Options;
use crate::replica_state::{PREVIEW_PATH, PROBE_PATH};
use crate::webhook_key::WebhookKey;

/// A validating webhook is a mutating one without a `reinvocationPolicy`, so one type serves for both.
type Webhook = MutatingWebhook;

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
    /// As PEM.
    pub ca_bundle: &'w [u8],
    /// Absent while the paths must be bare.
    pub key: Option<&'w WebhookKey>,
    pub is_shadow: bool,
    pub policy_kinds: &'w [Arc<PolicyKind>],
    /// The rules that send the writes of policies.
    pub of_policy_check: &'w [Rule],
    pub narrowings: &'w BTreeMap<HookClass, Option<Narrowing>>,
    pub timeouts: &'w BTreeMap<HookClass, BTreeSet<Option<u8>>>,
}

pub fn name(options: &Options, class: HookClass) -> String {
    let ignores = if class.failure_policy == FailurePolicy::Ignore { "-ignore" } else { "" };
    let once = if class.reinvocation == Reinvocation::Never { "-once" } else { "" };
    let first = class.own.map_or(class.phase.as_str(), |own| own.name);
    let scope = class.scope().map(|word| format!("-{word}")).unwrap_or_default();
    format!("{first}{ignores}{once}{scope}.{}", options.service_host())
}

pub fn probe_name(options: &Options) -> String {
    format!("probe.{}", options.service_host())
}

fn reaches_namespaces(rule: &Rule) -> bool {
    let RuleTarget::Write(write) = &rule.target else { return false };
    let parent = write.resource.split('/').next();
    !write.namespaced
        && matches!(&*write.group, "" | "*")
        && matches!(parent, Some("namespaces" | "*"))
}

impl Webhooks<'_> {
    /// One for each class that has rules, in the order in which mutations apply.
    pub fn of_phase<'r>(
        &self,
        phase: Phase,
        rules: impl Iterator<Item = &'r Rule>,
    ) -> Vec<Webhook> {
        let rules: Vec<_> = rules.filter(|rule| rule.class.phase == phase).collect();
        let moves = rules.iter().filter_map(|rule| match rule.target {
            RuleTarget::Moved(program) => Some((program, rule.class)),
            RuleTarget::Write(_) | RuleTarget::Namespace(_) => None,
        });
        let moves = if self.key.is_some() { Moves::new(moves.collect()) } else { Moves::Untold };
        let mut classes = Vec::from_iter(rules.chunk_by(|a, b| a.class == b.class));
        let is_first = |rule: &&Rule| phase == Phase::Mutate && rule.class.own.is_some();
        classes.sort_by_key(|rules| !rules.first().is_some_and(is_first));
        let webhooks = classes
            .into_iter()
            .filter_map(|rules| Some(self.in_each_version(rules.first()?.class, rules, &moves)));
        webhooks.flatten().collect()
    }

    /// The webhook of a class, and one for each version that it cannot convert to itself. Those come
    /// first and are not reinvoked, so that the mutations of one class never make each other run again.
    fn in_each_version(&self, class: HookClass, rules: &[&Rule], moves: &Moves) -> Vec<Webhook> {
        if class.own.is_some() {
            return vec![self.of_class(class, rules, &Moves::Untold)];
        }
        let wanted = Wanted::new(rules);
        let conversions = self.versions.conversions(&wanted.writes, wanted.exact_rules().is_none());
        let as_written = conversions.values().flatten().map(|write| Rule {
            class,
            target: RuleTarget::Write(Write { version: "*".to_owned(), ..write.clone() }),
        });
        let as_written = Vec::from_iter(as_written);
        let own =
            self.of_class(class, &Vec::from_iter(rules.iter().copied().chain(&as_written)), moves);
        let converting = conversions.into_iter().map(|(version, writes)| {
            let mut webhook = own.clone();
            webhook
                .match_conditions
                .get_or_insert_default()
                .insert(0, conversions::condition(&version));
            webhook.name = format!("{version}.{}", own.name);
            webhook.rules = Some(grouped(writes.into_iter()));
            webhook.reinvocation_policy =
                (class.phase == Phase::Mutate).then(|| "Never".to_owned());
            webhook
        });
        converting.chain([own.clone()]).collect()
    }

    fn of_class(&self, class: HookClass, rules: &[&Rule], moves: &Moves) -> Webhook {
        let options = self.options;
        let sees_excluded = class.own.is_some_and(|own| own.sees_excluded_namespaces);
        let others = options.excluded_namespaces.iter().filter(|_| !sees_excluded);
        let excluded: BTreeSet<_> = others.chain([&options.namespace]).collect();
        let wanted = Wanted::new(rules);
        let changed_label = class.own.and_then(|own| own.changed_label);
        let mut conditions = match changed_label {
            Some(key) => exemptions::conditions_for_label(key),
            None => exemptions::conditions(class.phase, &options.name, self.policy_kinds),
        };
        let mut selectors = Vec::from_iter(
            wanted.namespaces.as_ref().map(|names| requirement(NAME_LABEL, "In", names)),
        );
        // Until its name is generated, a Namespace can carry any other's name as that label.
        if class.phase == Phase::Mutate && rules.iter().any(|rule| reaches_namespaces(rule)) {
            conditions.insert(0, exemptions::outside(&json!(excluded)));
        } else {
            selectors.push(requirement(NAME_LABEL, "NotIn", &excluded));
        }
        let narrowing = self.narrowings.get(&class).and_then(Option::as_ref);
        if let Some(Narrowing { namespace_selector, conditions: added, .. }) = narrowing {
            let labels = namespace_selector.get("matchLabels").and_then(Value::as_object);
            let labels = labels.into_iter().flatten();
            selectors.extend(labels.map(|(key, value)| requirement(key, "In", value.as_str())));
            selectors.extend(selector(namespace_selector).match_expressions.unwrap_or_default());
            let named = |(index, text): (usize, &String)| MatchCondition {
                name: format!("kyverno-{index}"),
                expression: text.clone(),
            };
            conditions.extend(added.iter().enumerate().map(named));
            if self.of_policy_check.first().is_some_and(|rule| rule.class == class) {
                conditions.push(exemptions::unless_sent_by(self.of_policy_check));
            }
        }
        let fails = class.failure_policy == FailurePolicy::Fail && !self.is_shadow;
        let mut webhook =
            self.base(name(options, class), &self.keyed(&moves.path(&class.path())), fails);
        webhook.rules = Some(wanted.rules());
        webhook.match_conditions = Some(conditions);
        let match_expressions = Some(selectors).filter(|all| !all.is_empty());
        webhook.namespace_selector = Some(LabelSelector { match_expressions, match_labels: None });
        let objects = webhook
            .object_selector
            .insert(narrowing.map(|it| selector(&it.object_selector)).unwrap_or_default());
        if let Some((key, value)) = class.own.and_then(|own| own.object_label) {
            objects.match_labels.get_or_insert_default().insert(key.to_owned(), value.to_owned());
        }
        if let Some(key) = changed_label {
            let exists =
                LabelSelectorRequirement { values: None, ..requirement(key, "Exists", [""]) };
            objects.match_expressions.get_or_insert_default().push(exists);
        }
        let asked = self.timeouts.get(&class).into_iter().flatten();
        let longest = asked.map(|seconds| seconds.unwrap_or(options.timeout_seconds)).max();
        if let Some(seconds) = class.own.and_then(|own| own.timeout_seconds).or(longest) {
            webhook.timeout_seconds = Some(seconds.into());
        }
        if class.phase == Phase::Validate && class.own.is_none() && !self.is_shadow {
            webhook.side_effects = "NoneOnDryRun".to_owned();
        }
        if class.phase == Phase::Mutate {
            let once =
                class.reinvocation == Reinvocation::Never || class.own.is_some() || self.is_shadow;
            webhook.reinvocation_policy = Some(if once { "Never" } else { "IfNeeded" }.to_owned());
        }
        webhook
    }

    /// Kyverno's ConfigMap may narrow the webhook of a class by labels, which the author of a policy
    /// can set. The writes of policies then get a webhook of their own, at the same path.
    pub fn policies(&self) -> Option<Webhook> {
        let class = self.of_policy_check.first()?.class;
        self.narrowings.get(&class)?.as_ref()?;
        let name = format!("policies.{}", self.options.service_host());
        Some(Webhook { name, ..self.for_policy_writes(class) })
    }

    fn for_policy_writes(&self, class: HookClass) -> Webhook {
        let unnarrowed =
            Webhooks { narrowings: &BTreeMap::new(), timeouts: &BTreeMap::new(), ..*self };
        unnarrowed.of_class(class, &Vec::from_iter(self.of_policy_check), &Moves::Untold)
    }

    /// It fails open, so that it blocks nothing, and so that the API server never tells a client of
    /// a failed call, whose address has the key.
    pub fn preview(&self, key: &str) -> Option<Webhook> {
        let phase = self.of_policy_check.first()?.class.phase;
        Some(Webhook {
            name: format!("preview.{}", self.options.service_host()),
            client_config: self.client_config(&format!("{PREVIEW_PATH}{key}")),
            side_effects: "None".to_owned(),
            ..self.for_policy_writes(HookClass::new(phase, FailurePolicy::Ignore))
        })
    }

    /// It fails closed, so that the API server says why it cannot call it.
    pub fn probe(&self) -> Webhook {
        let [group, version, resource] = ["coordination.k8s.io", "v1", "leases"].map(str::to_owned);
        let write =
            Write { group, version, resource, namespaced: true, operation: Operation::Create };
        let labelled = |key: &str, value: &str| LabelSelector {
            match_labels: Some([(key.to_owned(), value.to_owned())].into()),
            match_expressions: None,
        };
        Webhook {
            rules: Some(grouped([write].into_iter())),
            timeout_seconds: Some(3),
            namespace_selector: Some(labelled(NAME_LABEL, &self.options.namespace)),
            object_selector: Some(labelled(PROBE_LABEL, &self.options.name)),
            ..self.base(probe_name(self.options), &self.keyed(PROBE_PATH), true)
        }
    }

    fn keyed(&self, route: &str) -> String {
        self.key.map_or_else(|| route.to_owned(), |key| key.path(route))
    }

    /// A webhook with the fields that all have, and no rules or selectors.
    fn base(&self, name: String, path: &str, fails_closed: bool) -> Webhook {
        Webhook {
            name,
            client_config: self.client_config(path),
            admission_review_versions: vec!["v1".to_owned()],
            failure_policy: Some(if fails_closed { "Fail" } else { "Ignore" }.to_owned()),
            side_effects: "None".to_owned(),
            match_policy: Some("Equivalent".to_owned()),
            timeout_seconds: Some(self.options.timeout_seconds.into()),
            ..Webhook::default()
        }
    }

    fn client_config(&self, path: &str) -> WebhookClientConfig {
        let url = self.options.url.as_ref().map(|(_, url)| format!("{url}{path}"));
        let service = url.is_none().then(|| ServiceReference {
            namespace: self.options.namespace.clone(),
            name: self.options.name.clone(),
            path: Some(path.to_owned()),
            port: Some(self.options.service_port.into()),
        });
        WebhookClientConfig { ca_bundle: Some(ByteString(self.ca_bundle.to_vec())), service, url }
    }
}

/// A selector of a [`Narrowing`]. Null selects everything.
fn selector(written: &Value) -> LabelSelector {
    LabelSelector::deserialize(written).unwrap_or_default()
}

fn requirement(
    key: &str,
    operator: &str,
    values: impl IntoIterator<Item: ToString>,
) -> LabelSelectorRequirement {
    let values = Some(values.into_iter().map(|value| value.to_string()).collect());
    LabelSelectorRequirement { key: key.to_owned(), operator: operator.to_owned(), values }
}
