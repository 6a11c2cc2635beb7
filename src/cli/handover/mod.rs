//! `usher handover`: makes what usher needs of Kyverno's installation outlive its uninstall.

mod release;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use serde_json::json;
use usher_core::json::Json;
use usher_core::kinds::plural;
use usher_core::reference::Reference;
use usher_core::text::count;

use self::release::Release;
use super::live::{Live, block_on};
use super::report::Page;
use super::{Verdict, namespaced_name};
use crate::cluster::Resource;
use crate::dialects::UNCONFIGURED;

const EXAMPLES: &str = "\
Examples:
  usher handover
  usher handover --apply && helm uninstall kyverno -n kyverno --no-hooks";

const REPORT_GROUPS: [&str; 2] = ["wgpolicyk8s.io", "openreports.io"];
const ROLE_LABELS: [&str; 3] = ["admission", "background", "reports"];
/// What has Helm on an upgrade, Argo CD and Flux leave an object that they no longer list.
const KEEP: [(&str, &str); 3] = [
    ("helm.sh/resource-policy", "keep"),
    ("argocd.argoproj.io/sync-options", "Delete=false,Prune=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// The arguments of `usher handover`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Handover {
    /// Make the changes. Without it they are only shown
    #[arg(long, env = "USHER_HANDOVER_APPLY")]
    apply: bool,
    /// The cluster [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE", env = "USHER_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME", env = "USHER_CONTEXT")]
    context: Option<String>,
    /// Kyverno's ConfigMap
    #[arg(long, value_name = "NS/NAME", env = "USHER_KYVERNO_CONFIG", default_value = "kyverno/kyverno", value_parser = namespaced_name)]
    kyverno_config: (String, String),
}

/// An object that is to stay.
struct KeptObject {
    object: Reference,
    resource: Resource,
    /// Those that it lacks.
    annotations: Vec<(&'static str, String)>,
    /// The namespace and name of the Helm release that has installed it.
    release: Option<[String; 2]>,
}

impl KeptObject {
    fn new(object: Json<'_>, resource: Resource) -> Self {
        let annotation = |key| object.at_path(&["metadata", "annotations", key]).text();
        let lacking = KEEP.into_iter().filter(|(key, value)| !annotation(key).ends_with(value));
        // Argo CD's is a list, which may hold other options.
        let added = |(key, value): (&'static str, &str)| match annotation(key) {
            given if !given.is_empty() && value.contains('=') => (key, format!("{given},{value}")),
            _ => (key, value.to_owned()),
        };
        let release = ["meta.helm.sh/release-namespace", "meta.helm.sh/release-name"];
        let release = Some(release.map(|key| annotation(key).to_owned()))
            .filter(|[_, name]| !name.is_empty());
        Self {
            object: Reference::of(object),
            resource,
            annotations: lacking.map(added).collect(),
            release,
        }
    }
}

impl Handover {
    pub fn run(self) -> anyhow::Result<Verdict> {
        block_on(self.hand_over()).map(|()| Verdict::Well)
    }

    async fn hand_over(&self) -> anyhow::Result<()> {
        let live = Live::connect(self.kubeconfig.as_deref(), self.context.clone()).await?;
        let kept_objects = self.kept_objects(&live).await?;
        let mut changes = 0;
        let mut say = |lines: Vec<String>| {
            let mut page = Page::default();
            lines.iter().for_each(|line| page.line(line));
            changes += lines.len();
            super::print(&page.into_text())
        };
        for KeptObject { object, resource, annotations, .. } in
            kept_objects.iter().filter(|it| !it.annotations.is_empty())
        {
            if self.apply {
                let annotations = serde_json::Value::from_iter(annotations.iter().cloned());
                let patch = json!({"metadata": {"name": object.name, "annotations": annotations}});
                live.cluster
                    .patch(resource, &patch)
                    .await
                    .with_context(|| format!("cannot annotate {object}"))?;
            }
            let added = annotations.iter().map(|(key, value)| format!("{key}={value}"));
            say(vec![format!("{object}: annotate {}", Vec::from_iter(added).join(" "))])?;
        }
        for [namespace, name] in
            BTreeSet::from_iter(kept_objects.iter().filter_map(|it| it.release.as_ref()))
        {
            let is_kept = |listed: &Reference| {
                kept_objects.iter().any(|it| {
                    (&it.object.kind, &it.object.name) == (&listed.kind, &listed.name)
                        && ["", &it.object.namespace].contains(&&*listed.namespace)
                })
            };
            for mut release in Release::read(&live, namespace, name).await? {
                let removed = release.remove(is_kept)?;
                if self.apply && !removed.is_empty() {
                    release.write(&live).await?;
                }
                let line = |it| format!("{it}: remove from the Helm release {namespace}/{name}");
                say(removed.iter().map(line).collect())?;
            }
        }
        let changes = count(changes, "change", "changes");
        let all = count(kept_objects.len(), "object", "objects");
        Ok(super::print(&if self.apply {
            format!("{changes} made; {all} will outlive an uninstall\n")
        } else {
            format!("{changes} to make, so that {all} outlive an uninstall; --apply makes them\n")
        })?)
    }

    /// The definitions of policies and reports, the policies, the ConfigMap, and the roles that usher's
    /// own aggregate.
    async fn kept_objects(&self, live: &Live) -> anyhow::Result<Vec<KeptObject>> {
        let kinds: Vec<_> =
            UNCONFIGURED.kinds().filter(|it| it.group.ends_with("kyverno.io")).collect();
        let mut found = Vec::new();
        let group = "apiextensions.k8s.io";
        live.each((group, &[], "CustomResourceDefinition"), [""; 2], |object| {
            let [of, kind] = [&["spec", "group"][..], &["spec", "names", "kind"]]
                .map(|it| object.at_path(it).text());
            if REPORT_GROUPS.contains(&of)
                || kinds.iter().any(|it| (it.group, &*it.kind) == (of, kind))
            {
                found.push(KeptObject::new(
                    object,
                    Resource::new(group, "v1", "customresourcedefinitions", ""),
                ));
            }
        })
        .await?;
        anyhow::ensure!(
            !found.is_empty(),
            "the cluster has none of Kyverno's CustomResourceDefinitions"
        );
        let own = BTreeSet::from_iter(found.iter().filter_map(|it| it.release.clone()));
        let is_own =
            |it: &KeptObject| it.release.as_ref().is_some_and(|release| own.contains(release));

        let (namespace, name) = &self.kyverno_config;
        live.each(("", &[], "ConfigMap"), [namespace, ""], |object| {
            let kept_object =
                KeptObject::new(object, Resource::new("", "v1", "configmaps", namespace));
            found.extend(Some(kept_object).filter(|it| it.object.name == *name));
        })
        .await?;
        let group = "rbac.authorization.k8s.io";
        live.each((group, &[], "ClusterRole"), [""; 2], |object| {
            let label = |key: &str| object.at_path(&["metadata", "labels", key]).text();
            let is_aggregated = ROLE_LABELS.iter().any(|it| {
                label(&format!("rbac.kyverno.io/aggregate-to-{it}-controller")) == "true"
            });
            let kept_object =
                KeptObject::new(object, Resource::new(group, "v1", "clusterroles", ""));
            found.extend((is_aggregated && is_own(&kept_object)).then_some(kept_object));
        })
        .await?;
        for kind in kinds {
            live.each(
                (kind.group, kind.versions, &kind.kind),
                ["", "app.kubernetes.io/managed-by=Helm"],
                |object| {
                    let policy = Reference::of(object);
                    let version = policy.api_version.rsplit('/').next().unwrap_or_default();
                    let resource =
                        Resource::new(kind.group, version, &plural(&kind.kind), &policy.namespace);
                    // Its annotations are part of what it does, so only the release is changed.
                    let kept_object =
                        KeptObject { annotations: Vec::new(), ..KeptObject::new(object, resource) };
                    found.extend(Some(kept_object).filter(is_own));
                },
            )
            .await?;
        }
        Ok(found)
    }
}
