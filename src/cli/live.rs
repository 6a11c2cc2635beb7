//! The cluster that a command on a laptop reads.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;
use usher_core::discovery::Discovery;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::policy_kind::PolicyKind;
use usher_engine::store::Settings;

use super::simulation::Policies;
use crate::cluster::{Cluster, Resource};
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
}
