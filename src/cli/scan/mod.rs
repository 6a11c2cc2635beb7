//! `usher scan`: what violates the policies in a live cluster. It writes nothing.

mod formats;
mod report;
mod walk;

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use clap::Args;

use self::report::ScanReport;
use self::walk::Walk;
use super::check::{CheckedPolicy, require_policies};
use super::grading::Grading;
use super::simulation::Policies;
use super::{SettingsArgs, Verdict};
use crate::cluster::{Cluster, Lookups, Resource};
use crate::model::dialect::{Mode, Settings};
use crate::model::discovery::Discovery;
use crate::model::json::{Arena, OwnedJson};
use crate::model::library::Library;
use crate::model::manifest::Document;
use crate::runtime::STACK_BYTES;
use crate::store;

const EXAMPLES: &str = "\
Examples:
  usher scan
  usher scan policies/ --namespace shop
  usher scan -o sarif > usher.sarif";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Scan {
    /// Files and folders of policies [default: those of the cluster]
    #[arg(value_name = "POLICY")]
    policies: Vec<PathBuf>,
    /// The cluster to read [default: $KUBECONFIG, else ~/.kube/config]
    #[arg(long, value_name = "FILE", env = "USHER_KUBECONFIG")]
    kubeconfig: Option<PathBuf>,
    /// The context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME", env = "USHER_CONTEXT")]
    context: Option<String>,
    /// Scan only the objects in this namespace [default: all, and those without one]
    #[arg(short, long, value_name = "NS", env = "USHER_SCAN_NAMESPACE", value_parser = super::register::label)]
    namespace: Option<String>,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", env = "USHER_SCAN_OUTPUT", default_value = "table")]
    output: Output,
    #[command(flatten)]
    settings: SettingsArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Sarif,
    Policyreport,
}

impl Scan {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime =
            builder.worker_threads(1).thread_stack_size(STACK_BYTES).enable_all().build()?;
        let report = runtime.block_on(self.scan());
        runtime.shutdown_background();
        let report = report?;
        if self.output != Output::Json {
            report.problem_lines().for_each(|line| super::complain(format_args!("{line}")));
        }
        super::print(&match self.output {
            Output::Table => report.table(),
            Output::Json => serde_json::to_string_pretty(&report)? + "\n",
            Output::Sarif => serde_json::to_string_pretty(&formats::sarif(&report))? + "\n",
            Output::Policyreport => formats::policy_reports(&report)?,
        })?;
        Ok(if report.unread.is_empty() {
            Verdict::failed_if(report.has_failures())
        } else {
            Verdict::Code(2)
        })
    }

    async fn scan(&self) -> anyhow::Result<ScanReport> {
        let arena = Arena::new();
        let mut policies = Policies::read(&arena, &self.policies)?;
        let settings = self.settings.clone().into_settings(Mode::Scan);
        let settings = Settings { enforce_native_policies: true, ..settings };
        let cluster = Cluster::of_user(self.kubeconfig.as_deref(), self.context.clone()).await?;
        let discovery = cluster
            .discover()
            .await
            .map_err(|cause| anyhow!(cause))
            .context("cannot reach the cluster")?;
        if self.policies.is_empty() {
            self.read_stored(&cluster, &discovery, &settings, &arena, &mut policies).await?;
        } else {
            require_policies(policies.sources.len(), &self.policies)?;
        }
        let others = policies.others.iter().map(|document| OwnedJson::new(document.json).into());
        let compiled = policies.sources.iter().map(|source| source.policy.clone()).collect();
        let snapshot = store::link(compiled, Library::new(others), &settings);

        let checked =
            policies.sources.iter().map(|source| CheckedPolicy::new(&source.policy, &snapshot));
        let mut report = ScanReport::new(checked);
        let walk = Walk {
            lookups: Lookups::new(Some(&cluster), Vec::new()),
            grading: Grading::new(&policies, false),
            namespace: self.namespace.as_deref().unwrap_or_default(),
            cluster,
            snapshot: &snapshot,
        };
        walk.run(&discovery, &mut report).await;
        Ok(report)
    }

    /// A kind of policy that cannot be listed ends the scan, which would otherwise look clean.
    async fn read_stored<'a>(
        &self,
        cluster: &Cluster,
        discovery: &Discovery,
        settings: &Settings,
        arena: &'a Arena,
        policies: &mut Policies<'a>,
    ) -> anyhow::Result<()> {
        for kind in store::watched_kinds(settings) {
            let versions = discovery
                .resources
                .iter()
                .filter(|it| (&*it.group, &*it.kind) == (kind.group, kind.kind));
            let rank =
                |version: &str| kind.versions.iter().take_while(|known| **known != version).count();
            let Some(served) = versions.min_by_key(|served| rank(&served.version)) else {
                continue;
            };
            let resource = Resource::new(&served.group, &served.version, &served.plural, "");
            let mut pages = cluster.pages(resource, &served.kind);
            while let Some(page) = pages
                .next(arena)
                .await
                .with_context(|| format!("cannot list {}.{}", served.plural, served.group))?
            {
                page.objects
                    .into_iter()
                    .filter(|object| !settings.share.leaves(*object))
                    .for_each(|object| policies.add(Document::unplaced(object)));
            }
        }
        Ok(())
    }
}
