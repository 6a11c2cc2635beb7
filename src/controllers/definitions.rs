//! The CustomResourceDefinitions of the policy kinds, and their installation.
//!
//! They prune nothing: the compiler must see a misspelt field to refuse it. A definition that
//! someone else has installed is never changed, and none is ever deleted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use usher_core::kinds::{ApiKind, Scope, plural};
use usher_core::policy_kind::{PolicyKind, Presentation, Readiness};

use super::install::{INSTANCE, Install, MANAGED_BY, overlay};
use super::{FailureLog, Latest, Loaded, latest};
use crate::cluster::{ApiError, Definitions, Resource};
use crate::dialects::UNCONFIGURED;

const RETRY: Duration = Duration::from_secs(2);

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
    policies.map(|kind| kind.group).chain(records().map(|(kind, _)| kind.group)).collect()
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
            .filter(|it| groups.iter().any(|group| group == it.kind.group))
            .collect()
    }
}

/// The names and the definitions of the kinds in `groups`.
pub fn of_groups(groups: &[String]) -> Vec<(String, Value)> {
    let all = Defined::of_groups(groups).into_iter();
    all.map(|it| (it.kind.qualified_resource(), definition(it))).collect()
}

fn definition(Defined { kind, presentation, policy_kind }: Defined<'_>) -> Value {
    let kind = &kind;
    let column = |name, form, path| json!({"name": name, "type": form, "jsonPath": path});
    let mut columns = Vec::from_iter(presentation.readiness.map(|readiness| match readiness {
        Readiness::Condition => {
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
    let schema = |version: &str| {
        // That version has other fields. And with it, the definition would be too large for `kubectl apply`.
        let is_early = (kind.group, version) == ("kyverno.io", "v1alpha1");
        let fields = policy_kind.filter(|_| !is_early).and_then(|it| UNCONFIGURED.schema(it));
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
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": kind.qualified_resource()},
        "spec": {
            "group": kind.group,
            "scope": if kind.scope == Scope::Cluster { "Cluster" } else { "Namespaced" },
            "names": {
                "kind": kind.kind,
                "plural": plural(kind.kind),
                "categories": [presentation.category],
                "shortNames": Vec::from_iter(presentation.short_name.split_whitespace()),
            },
            "versions": Vec::from_iter(versions),
        },
    })
}

/// Installs the definitions of the chosen groups, and those of the kinds that templates define. A
/// new leader looks at each once, and after that at those that are missing.
pub(super) async fn run(
    install: Arc<Install>,
    mut loaded: Latest<Loaded>,
    mut present: Definitions,
) {
    let fixed = Defined::of_groups(&install.options.defined_groups);
    let mut failure_log = FailureLog::new("install a CustomResourceDefinition");
    let mut checked = BTreeSet::new();
    let mut is_leader = install.is_leader.subscribe();
    loop {
        if !install.leads() {
            checked.clear();
            drop(is_leader.changed().await);
            continue;
        }
        let defined =
            latest(&loaded).map(|loaded| loaded.defined_kinds.clone()).unwrap_or_default();
        let of_templates = defined.iter().filter(|_| !install.is_shadow);
        let of_templates = Vec::from_iter(of_templates.filter_map(|kind| Defined::of_policy(kind)));
        let mut failure = Ok(());
        for wanted in fixed.iter().chain(&of_templates) {
            let name = &wanted.kind.qualified_resource();
            if checked.contains(name) && present.contains(name) {
                continue;
            }
            let ensured = ensure(&install, name, definition(*wanted)).await;
            checked.extend(ensured.is_ok().then(|| name.clone()));
            failure = failure.and(ensured);
        }
        let is_done = failure_log.check(failure).is_some();
        sleep(RETRY).await;
        if is_done {
            let has_other_kinds = |now: &Option<Arc<Loaded>>| {
                now.as_ref().is_some_and(|now| now.defined_kinds != defined)
            };
            // Without the right to watch definitions, none is known to be present.
            let is_unseen = checked.iter().any(|name| !present.contains(name));
            tokio::select! {
                _ = is_leader.changed() => {}
                () = present.any_change() => {}
                Ok(()) = async { loaded.wait_for(has_other_kinds).await.map(drop) } => {}
                () = sleep(Duration::from_secs(60)), if is_unseen => {}
            }
        }
    }
}

async fn ensure(install: &Install, name: &str, mut definition: Value) -> Result<(), ApiError> {
    let resource = Resource::new("apiextensions.k8s.io", "v1", "customresourcedefinitions", "");
    let labels = [(MANAGED_BY, "usher"), (INSTANCE, &install.options.name)];
    let is_own = |stored: &Value| {
        let found = |key| stored.pointer("/metadata/labels")?.get(key)?.as_str();
        labels.iter().all(|(key, value)| found(key) == Some(value))
    };
    let stored = install.cluster.get(&resource, name).await?;
    if !stored.as_ref().is_none_or(is_own) {
        return Ok(());
    }
    overlay(&mut definition, json!({"metadata": {"labels": Value::from_iter(labels)}}));
    match install.cluster.apply(&resource, &definition).await {
        // Another manager has taken it over.
        Err(error) if error.code == Some(409) => {}
        Err(error) => return Err(error),
        Ok(_) if stored.is_none() => tracing::info!(name, "installed a CustomResourceDefinition"),
        Ok(_) => {}
    }
    Ok(())
}
