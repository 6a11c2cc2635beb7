//! The cluster that a command on a laptop reads.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use foldhash::HashSet;
use serde_json::Value;
use tokio::time::Instant;
use usher_core::discovery::Discovery;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::policy::Policy;
use usher_core::policy_kind::{Enforcer, KindRole, PolicyKind};
use usher_engine::store::Settings;

use super::SettingsArgs;
use super::simulation::{Policies, Source};
use crate::cluster::{ApiError, Cluster, Resource};
use crate::runtime::STACK_BYTES;

const DISCOVERY_TIME: Duration = Duration::from_secs(60);

/// A connection to a cluster, and what that serves.
pub struct Live {
    pub cluster: Cluster,
    pub discovery: Discovery,
}

/// For what a command does on the network.
pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_stack_size(STACK_BYTES).enable_all().build()
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = runtime()?;
    let done = runtime.block_on(work);
    runtime.shutdown_background();
    done
}

impl Live {
    pub async fn connect(
        kubeconfig: Option<&Path>,
        context: Option<String>,
    ) -> anyhow::Result<Self> {
        let cluster = Cluster::of_user(kubeconfig, context).await?;
        let discovery = cluster.discover(Instant::now() + DISCOVERY_TIME).await;
        Ok(Self { discovery: discovery.context("cannot reach the cluster")?, cluster })
    }

    /// Kyverno's ConfigMap, if there is one.
    pub async fn kyverno_config(&self, settings: &SettingsArgs) -> Result<Option<Value>, ApiError> {
        let maps = Resource::new("", "v1", "configmaps", settings.kyverno_namespace());
        self.cluster.get(&maps, settings.kyverno_config_name()).await
    }

    /// Visits the objects that a label selector selects, in the first of `versions` that is served,
    /// else in the preferred one. A kind that is not served has none.
    pub async fn each(
        &self,
        (group, versions, kind): (&str, &[&str], &str),
        [namespace, selector]: [&str; 2],
        mut visit: impl FnMut(Json<'_>),
    ) -> anyhow::Result<()> {
        let served =
            self.discovery.resources.iter().filter(|it| it.group == group && it.kind == kind);
        let rank = |version: &str| versions.iter().take_while(|known| **known != version).count();
        let Some(served) = served.min_by_key(|served| rank(&served.version)) else { return Ok(()) };
        let resource = Resource::new(group, &served.version, &served.plural, namespace);
        let mut objects = self.cluster.list(resource, kind).labelled(selector);
        while let Some(object) =
            objects.next().await.with_context(|| format!("cannot list {served}"))?
        {
            visit(object.get());
        }
        Ok(())
    }

    /// The stored policies of the kinds that are `wanted`, those that templates define included. A
    /// kind that cannot be listed is an error, since the cluster would look clean.
    pub async fn policies<'a>(
        &self,
        wanted: impl Fn(&PolicyKind) -> bool,
        settings: &Settings,
        arena: &'a Arena,
    ) -> anyhow::Result<Policies<'a>> {
        let mut policies = Policies::default();
        let list = async |kind: &PolicyKind, policies: &mut Policies<'a>| {
            self.each((kind.group, kind.versions, &kind.kind), [""; 2], |object| {
                if !settings.left_policies.contains(object) {
                    policies.add(Document::unplaced(object.copy_into(arena)));
                }
            })
            .await
        };
        for kind in settings.dialects.kinds().filter(|kind| wanted(kind)) {
            list(kind, &mut policies).await?;
        }
        let defined =
            settings.dialects.kinds_defined_by(policies.sources.iter().map(|it| &it.policy));
        for kind in defined.iter().filter(|kind| wanted(kind)) {
            list(kind, &mut policies).await?;
        }
        Ok(policies)
    }

    /// Adds the stored templates and configuration that go with Gatekeeper's policies in files. A template in a
    /// file is tried with its stored constraints, unless a file has a constraint.
    pub async fn add_gatekeeper_counterparts<'a>(
        &self,
        settings: &Settings,
        arena: &'a Arena,
        policies: &mut Policies<'a>,
    ) -> anyhow::Result<()> {
        let given = policies
            .sources
            .iter()
            .map(|it| &it.policy)
            .filter(|it| it.origin.is_some() && usher_gatekeeper::is_own(it));
        let given = Vec::from_iter(given.cloned());
        if given.is_empty() {
            return Ok(());
        }
        let has_constraint = given.iter().any(|it| it.kind.group == usher_gatekeeper::CONSTRAINTS);
        let is_wanted = |it: &Policy| {
            let is_of_given_template =
                || given.iter().any(|template| template.id.name.eq_ignore_ascii_case(&it.id.kind));
            given.iter().all(|own| (&own.id.kind, &own.id.name) != (&it.id.kind, &it.id.name))
                && (it.kind.role != KindRole::Policy || !has_constraint && is_of_given_template())
        };
        let stored = self
            .policies(
                |kind| kind.is_watched && kind.group.ends_with(".gatekeeper.sh"),
                settings,
                arena,
            )
            .await?;
        policies.sources.extend(stored.sources.into_iter().filter(|it| is_wanted(&it.policy)));
        Ok(())
    }

    /// A native policy in a file gets its bindings from the cluster, and a binding its policy.
    pub async fn add_native_counterparts<'a>(
        &self,
        settings: &Settings,
        arena: &'a Arena,
        policies: &mut Policies<'a>,
    ) -> anyhow::Result<()> {
        let is_native = |kind: &PolicyKind| kind.enforcer == Enforcer::ApiServer;
        // The kind and the name of the policy that a document is, or binds.
        let subject = |it: &Source<'_>| {
            let name =
                it.json.at_path(&["spec", "policyName"]).as_str().unwrap_or(&it.policy.id.name);
            format!("{} {name}", it.policy.id.kind.trim_end_matches("Binding"))
        };
        let given = policies.sources.iter().filter(|it| is_native(&it.policy.kind));
        let (subjects, names): (HashSet<_>, HashSet<_>) =
            given.map(|it| (subject(it), it.policy.id.to_string())).unzip();
        if !subjects.is_empty() {
            let stored = self.policies(is_native, settings, arena).await?.sources.into_iter();
            policies.sources.extend(stored.filter(|it| {
                subjects.contains(&subject(it)) && !names.contains(&it.policy.id.to_string())
            }));
        }
        Ok(())
    }
}
