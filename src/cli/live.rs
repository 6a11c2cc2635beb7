//! The cluster that a command on a laptop reads.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use tokio::time::Instant;

use super::simulation::Policies;
use crate::cluster::{Cluster, Resource};
use crate::model::dialect::Settings;
use crate::model::discovery::Discovery;
use crate::model::json::{Arena, Json};
use crate::model::manifest::Document;
use crate::model::policy::PolicyKind;
use crate::runtime::STACK_BYTES;

const DISCOVERY_TIME: Duration = Duration::from_secs(60);

/// A connection to a cluster, and what that serves.
pub struct Live {
    pub cluster: Cluster,
    pub discovery: Discovery,
}

pub fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).thread_stack_size(STACK_BYTES).enable_all().build()?;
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
        let (mut pages, mut arena) =
            (self.cluster.pages(resource, kind).labelled(selector), Arena::new());
        while let Some(page) =
            pages.next(&arena).await.with_context(|| format!("cannot list {served}"))?
        {
            page.objects.into_iter().for_each(&mut visit);
            arena.reset();
        }
        Ok(())
    }

    /// A kind of policy that cannot be listed is an error, since the cluster would look clean.
    pub async fn policies<'a>(
        &self,
        kinds: impl Iterator<Item = &'static PolicyKind>,
        settings: &Settings,
        arena: &'a Arena,
    ) -> anyhow::Result<Policies<'a>> {
        let mut policies = Policies::default();
        for kind in kinds {
            self.each((kind.group, kind.versions, kind.kind), [""; 2], |object| {
                if !settings.share.leaves(object) {
                    policies.add(Document::unplaced(object.copy_into(arena)));
                }
            })
            .await?;
        }
        Ok(policies)
    }
}
