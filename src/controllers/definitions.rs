//! The CustomResourceDefinitions of the policy kinds, and their installation.
//!
//! They prune nothing that a template's schema does not: the compiler must see a misspelt field to refuse
//! it. A definition that someone else has installed is never changed, unless a template owns it. None is
//! ever deleted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use usher_core::kinds::{ApiKind, Scope};
use usher_core::policy_kind::{PolicyKind, Presentation, Readiness, TemplateDefinition};

use super::install::{INSTANCE, Install, MANAGED_BY, overlay};
use super::{FailureLog, Latest, Loaded, latest};
use crate::cluster::{ApiError, Definitions, Resource, text_at};
use crate::dialects::UNCONFIGURED;

const RETRY: Duration = Duration::from_secs(2);
const MIN_INTERVAL: Duration = Duration::from_millis(250);

/// The kinds that are no policy, in which usher records its work and its findings.
static RECORDS: &[(ApiKind<'static>, Presentation)] = &[(
    super::kyverno::KIND,
    Presentation { category: "kyverno", short_name: "gr", readiness: None },
)];

const OF_POLICY: &str = "usher checks this object when it is applied, and names each mistake.";
const OF_SCHEDULES: &[[&str; 3]] =
    &[["Schedule", "string", ".spec.schedule"], ["Last run", "date", ".status.lastExecutionTime"]];
const OF_RECORD: &str = "usher writes this object.";

fn records() -> impl Iterator<Item = &'static (ApiKind<'static>, Presentation)> {
    RECORDS.iter().chain(&super::reports::RECORDS)
}

/// The groups in which usher has definitions.
pub fn groups() -> BTreeSet<&'static str> {
    let policies = UNCONFIGURED.kinds().filter(|kind| kind.presentation.is_some());
    policies
        .map(|kind| kind.definition_group)
        .chain(records().map(|(kind, _)| kind.group))
        .collect()
}

/// A kind that usher has a definition for. The definition is large, and is made when it is needed.
#[derive(Clone, Copy)]
struct Defined<'k> {
    kind: ApiKind<'k>,
    presentation: Presentation,
    /// Absent for one of the records.
    policy_kind: Option<&'k PolicyKind>,
}

impl<'k> Defined<'k> {
    fn of_policy(kind: &'k PolicyKind) -> Option<Self> {
        Some(Self { kind: kind.api(), presentation: kind.presentation?, policy_kind: Some(kind) })
    }

    /// The records come first, so that no policy is in force before its work can be recorded.
    fn of_groups(groups: &[String]) -> Vec<Self> {
        let policies = UNCONFIGURED.kinds().filter_map(|kind| Self::of_policy(kind));
        let records =
            records().map(|&(kind, presentation)| Self { kind, presentation, policy_kind: None });
        records
            .chain(policies)
            .filter(|it| {
                groups.iter().any(|group| {
                    group == it.policy_kind.map_or(it.kind.group, |it| it.definition_group)
                })
            })
            .collect()
    }

    fn template_definition(self) -> Option<&'k TemplateDefinition> {
        self.policy_kind?.from_template.as_deref()
    }
}

/// The names and the definitions of the kinds in `groups`.
pub fn of_groups(groups: &[String]) -> Vec<(String, Value)> {
    let all = Defined::of_groups(groups).into_iter();
    all.map(|it| (it.kind.qualified_resource(), definition(it))).collect()
}

fn columns(defined: Defined<'_>) -> Vec<Value> {
    let Defined { ref kind, presentation, .. } = defined;
    let column = |name, form, path| json!({"name": name, "type": form, "jsonPath": path});
    if let Some(template) = defined.template_definition() {
        return template
            .columns
            .iter()
            .map(|[name, form, path]| column(*name, *form, *path))
            .collect();
    }
    let mut columns = Vec::from_iter(presentation.readiness.map(|readiness| match readiness {
        Readiness::Condition | Readiness::ByPod => {
            column("Ready", "string", ".status.conditions[?(@.type == \"Ready\")].status")
        }
        Readiness::ConditionStatus | Readiness::ConditionStatusWithoutWebhook => {
            column("Ready", "boolean", ".status.conditionStatus.ready")
        }
    }));
    let own = if *kind == super::kyverno::KIND {
        super::kyverno::COLUMNS
    } else {
        super::reports::columns(kind)
    };
    let deletes = kind.kind.ends_with("CleanupPolicy") || kind.kind.ends_with("DeletingPolicy");
    let own = if deletes { OF_SCHEDULES } else { own };
    columns.extend(own.iter().map(|[name, form, path]| column(name, form, path)));
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    columns
}

fn definition(defined: Defined<'_>) -> Value {
    let Defined { kind, presentation, policy_kind } = defined;
    let columns = columns(defined);
    let schema = |version: &str| {
        let of_template = defined.template_definition().map(|it| it.schema.clone());
        let fields = of_template.or_else(|| UNCONFIGURED.schema(policy_kind?, version));
        let mut schema = json!({
            "description": if policy_kind.is_some() { OF_POLICY } else { OF_RECORD },
            "type": "object",
            "x-kubernetes-preserve-unknown-fields": true,
        });
        fields.into_iter().for_each(|fields| overlay(&mut schema, fields));
        schema
    };
    let versions = kind.versions.iter().enumerate().map(|(position, name)| {
        let mut version = json!({
            "name": name,
            "served": true,
            "storage": position == 0,
            "schema": {"openAPIV3Schema": schema(name)},
            "additionalPrinterColumns": columns,
        });
        if presentation.readiness.is_some() {
            overlay(&mut version, json!({"subresources": {"status": {}}}));
        }
        version
    });
    let mut definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.qualified_resource()},
        "spec": {
            "group": kind.group,
            "scope": if kind.scope == Scope::Cluster { "Cluster" } else { "Namespaced" },
            "names": {
                "kind": kind.kind,
                "plural": kind.resource(),
                "categories": [presentation.category],
                "shortNames": Vec::from_iter(presentation.short_name.split_whitespace()),
            },
            "versions": Vec::from_iter(versions),
        },
    });
    if let Some(TemplateDefinition { metadata, names, .. }) = defined.template_definition() {
        overlay(&mut definition, json!({"metadata": metadata, "spec": {"names": names}}));
    }
    definition
}

/// What has become of the definition of a kind that a template defines.
#[derive(Clone, PartialEq)]
pub struct Installed {
    /// The declaration that it was made from.
    pub kind: Arc<PolicyKind>,
    /// Why the API server does not serve it so.
    pub refusal: Option<String>,
}

/// Installs the definitions of the chosen groups, and those of the kinds that templates define. A
/// new leader looks at each once, and after that at those that are missing or whose template has changed.
pub(super) async fn run(
    install: Arc<Install>,
    mut loaded: Latest<Loaded>,
    mut present: Definitions,
) {
    let fixed = Defined::of_groups(&install.options.defined_groups);
    let mut failure_log = FailureLog::new("install a CustomResourceDefinition");
    let mut checked = BTreeMap::<String, Option<PolicyKind>>::new();
    let mut is_leader = install.is_leader.subscribe();
    loop {
        if !install.leads() {
            checked.clear();
            install.installed.send_replace(Vec::new());
            drop(is_leader.changed().await);
            continue;
        }
        let defined =
            latest(&loaded).map(|loaded| loaded.defined_kinds.clone()).unwrap_or_default();
        let of_templates = defined.iter().filter(|_| !install.is_shadow);
        let of_templates =
            of_templates.filter_map(|kind| Some((Defined::of_policy(kind)?, Some(kind))));
        let earlier = std::mem::take(&mut checked);
        let (mut failure, mut installed, mut is_waiting) = (Ok(()), Vec::new(), false);
        for (wanted, of_template) in
            fixed.iter().map(|it| (*it, None)).chain(Vec::from_iter(of_templates))
        {
            let name = wanted.kind.qualified_resource();
            let is_known = earlier.get(&name).map(Option::as_ref) == Some(wanted.policy_kind)
                && present.contains(&name);
            let ensured =
                if is_known { Ok(true) } else { ensure(&install, &name, definition(wanted)).await };
            let refusal = match ensured {
                Ok(false) if of_template.is_some() => {
                    is_waiting = true;
                    continue;
                }
                Ok(_) => {
                    checked.insert(name, wanted.policy_kind.cloned());
                    None
                }
                Err(error) => {
                    let refusal =
                        matches!(error.code, Some(400..429)).then(|| error.message.clone());
                    failure = failure.and(Err(error));
                    if refusal.is_none() {
                        continue;
                    }
                    refusal
                }
            };
            installed.extend(of_template.map(|kind| Installed { kind: Arc::clone(kind), refusal }));
        }
        install.installed.send_if_modified(|old| std::mem::replace(old, installed) != *old);
        let has_failed = failure_log.check(failure).is_none();
        sleep(MIN_INTERVAL).await;
        if !is_waiting {
            let has_other_kinds = |now: &Option<Arc<Loaded>>| {
                now.as_ref().is_some_and(|now| now.defined_kinds != defined)
            };
            // Without the right to watch definitions, none is known to be present.
            let is_unseen = checked.keys().any(|name| !present.contains(name));
            tokio::select! {
                _ = is_leader.changed() => {}
                () = present.any_change() => {}
                Ok(()) = async { loaded.wait_for(has_other_kinds).await.map(drop) } => {}
                () = sleep(Duration::from_secs(60)), if is_unseen => {}
                () = sleep(RETRY), if has_failed => {}
            }
        }
    }
}

/// Whether the API server serves the kind by now.
async fn ensure(install: &Install, name: &str, mut definition: Value) -> Result<bool, ApiError> {
    const OWNERS: &str = "/metadata/ownerReferences";
    let resource = Resource::new("apiextensions.k8s.io", "v1", "customresourcedefinitions", "");
    let labels = [(MANAGED_BY, "usher"), (INSTANCE, &install.options.name)];
    overlay(&mut definition, json!({"metadata": {"labels": Value::from_iter(labels)}}));
    let is_own = |stored: &Value| {
        let found = |key| stored.pointer("/metadata/labels")?.get(key)?.as_str();
        labels.iter().all(|(key, value)| found(key) == Some(value))
    };
    let owner = |object: &Value| object.pointer(OWNERS)?.pointer("/0/uid").cloned();
    let written = match install.cluster.get(&resource, name).await? {
        Some(stored) if stored.pointer("/metadata/deletionTimestamp").is_some() => {
            return Ok(false);
        }
        Some(stored) if owner(&stored).is_some() && owner(&stored) == owner(&definition) => {
            // To change an owner reference can take the right to delete.
            overlay(
                &mut definition,
                json!({"metadata": {"ownerReferences": stored.pointer(OWNERS)}}),
            );
            install.cluster.apply_as("usher", &resource, &definition).await?
        }
        Some(stored) if !is_own(&stored) => stored,
        stored => match install.cluster.apply(&resource, &definition).await {
            // Another manager has taken it over.
            Err(error) if error.code == Some(409) => return Ok(true),
            written => {
                let written = written?;
                if stored.is_none() {
                    tracing::info!(name, "installed a CustomResourceDefinition");
                }
                written
            }
        },
    };
    let conditions =
        written.pointer("/status/conditions").and_then(Value::as_array).into_iter().flatten();
    let find = |wanted: [&str; 2]| {
        conditions.clone().find(|it| ["/type", "/status"].map(|key| text_at(it, key)) == wanted)
    };
    match find(["NamesAccepted", "False"]) {
        Some(refusal) => {
            Err(ApiError { code: Some(422), message: text_at(refusal, "/message").to_owned() })
        }
        None => Ok(find(["Established", "True"]).is_some()),
    }
}
