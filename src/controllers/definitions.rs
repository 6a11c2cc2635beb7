//! The CustomResourceDefinitions of the policy kinds, and their installation.
//!
//! They prune nothing: the compiler must see a misspelt field to refuse it. A definition that
//! someone else has installed is never changed, and none is ever deleted.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::Trouble;
use super::install::{INSTANCE, Install, MANAGED_BY, overlay};
use crate::cluster::{ApiError, Definitions, Resource};
use crate::model::kinds::{Scope, plural};
use crate::model::policy::{PolicyKind, Presentation, Readiness};
use crate::store;

const RETRY: Duration = Duration::from_secs(2);

/// The kinds that are no policy, in which usher records its work and its findings.
static RECORDS: &[(PolicyKind, Presentation)] = &[(
    super::background::KIND,
    Presentation { category: "kyverno", short_name: "gr", readiness: None },
)];

pub fn kinds() -> impl Iterator<Item = (&'static PolicyKind, Presentation)> {
    let records = RECORDS.iter().chain(&super::reports::RECORDS);
    store::defined_kinds().chain(records.map(|(kind, presentation)| (kind, *presentation)))
}

/// The names and the definitions of the kinds in `groups`.
pub fn of_groups(groups: &[String]) -> Vec<(String, Value)> {
    let kinds = kinds().filter(|(kind, _)| groups.iter().any(|it| it == kind.group));
    kinds.map(|(kind, presentation)| definition(kind, presentation)).collect()
}

fn definition(kind: &PolicyKind, presentation: Presentation) -> (String, Value) {
    let column = |name, form, path| json!({"name": name, "type": form, "jsonPath": path});
    let mut columns = Vec::from_iter(presentation.readiness.map(|readiness| match readiness {
        Readiness::Condition => {
            column("Ready", "string", ".status.conditions[?(@.type == \"Ready\")].status")
        }
        Readiness::ConditionStatus => column("Ready", "boolean", ".status.conditionStatus.ready"),
    }));
    columns.extend(
        super::reports::columns(kind).iter().map(|[name, form, path]| column(name, form, path)),
    );
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    let description = match store::defined_kinds().any(|(policy, _)| policy == kind) {
        true => "usher checks this object when it is applied, and names each mistake.",
        false => "usher writes this object.",
    };
    let schema = json!({
        "description": description,
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": true,
    });
    let versions = kind.versions.iter().enumerate().map(|(position, name)| {
        let mut version = json!({
            "name": name,
            "served": true,
            "storage": position == 0,
            "schema": {"openAPIV3Schema": schema},
            "additionalPrinterColumns": columns,
        });
        if presentation.readiness.is_some() {
            overlay(&mut version, json!({"subresources": {"status": {}}}));
        }
        version
    });
    let name = format!("{}.{}", plural(kind.kind), kind.group);
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": name},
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
    });
    (name, definition)
}

/// A new leader looks at each definition once, and after that at those that are missing.
pub(super) async fn run(install: Arc<Install>, mut present: Definitions) {
    let wanted = of_groups(&install.options.defined_groups);
    let (mut trouble, mut checked) = (Trouble::new("install a CustomResourceDefinition"), false);
    let mut term = install.leads_until.subscribe();
    loop {
        if !install.leads() {
            checked = false;
            drop(term.changed().await);
            continue;
        }
        let mut failure = Ok(());
        for (name, definition) in
            wanted.iter().filter(|(name, _)| !checked || !present.contains(name))
        {
            failure = failure.and(ensure(&install, name, definition.clone()).await);
        }
        checked = trouble.note(failure).is_some();
        sleep(RETRY).await;
        if checked {
            drop(timeout(Duration::from_secs(60), present.any_change()).await);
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
