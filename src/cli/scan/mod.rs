//! `usher scan`: what violates the policies in a live cluster. It writes nothing.

mod compare;
mod compare_audit;
mod policy_report;
mod report;
mod view;
mod walk;

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use usher_core::dialect::Mode;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::policy_kind::KindRole;
use usher_core::program::{Phase, Program};
use usher_engine::local_objects::LocalObjects;
use usher_engine::snapshot::Snapshot;
use usher_engine::store::{self, Settings};

use self::compare::Comparison;
use self::compare_audit::AuditComparison;
use self::report::ScanReport;
use self::view::{View, ViewArgs, is_named};
use self::walk::Walk;
use super::check::{CheckedPolicy, require_policies};
use super::grading::Grading;
use super::live::{Live, block_on};
use super::registry::OptionalRegistryArgs;
use super::report::{Sarif, descriptions};
use super::repository::{Repository, RepositoryArgs};
use super::settings::DialectArgs;
use super::simulation::{Policies, Source};
use super::{SettingsArgs, Verdict};
use crate::cluster::Lookups;

const EXAMPLES: &str = "\
Examples:
  usher scan
  usher scan policies/ --namespace shop
  usher scan --by label=team --severity high,critical
  usher scan --compare-reports
  usher scan -o sarif > usher.sarif
  usher scan -o html > report.html";

/// The arguments of `usher scan`.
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
    /// List where usher disagrees with the PolicyReports in the cluster, as a table or as JSON
    #[arg(long, env = "USHER_COMPARE_REPORTS")]
    compare_reports: bool,
    /// The same for what an audit has written into the status of Gatekeeper's constraints
    #[arg(long, env = "USHER_COMPARE_AUDIT", conflicts_with_all = ["compare_reports", "namespace", "policies"])]
    compare_audit: bool,
    #[command(flatten)]
    dialects: DialectArgs,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    folders: RepositoryArgs,
    #[command(flatten)]
    registry: OptionalRegistryArgs,
    #[command(flatten)]
    view: ViewArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Output {
    Table,
    Json,
    Sarif,
    Policyreport,
    Html,
}

impl Scan {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let is_plain = matches!(self.output, Output::Table | Output::Json);
        anyhow::ensure!(
            is_plain || !self.compare_reports && !self.compare_audit,
            "a comparison gives a table or json"
        );
        let arena = Arena::new();
        let mut repository = Repository::new(&arena, &self.folders, &self.settings);
        let policies = repository.policies(&self.policies)?;
        repository.warn_of_unchecked();
        let report = block_on(self.scan(&arena, policies))?;
        if self.output != Output::Json {
            report.problem_lines().for_each(|line| super::complain(format_args!("{line}")));
        }
        super::print(&match self.output {
            Output::Table => match (&report.comparison, &report.audit_comparison) {
                (Some(comparison), _) => comparison.table(),
                (_, Some(comparison)) => comparison.table(),
                _ => report.table(),
            },
            Output::Json => serde_json::to_string_pretty(&report)? + "\n",
            Output::Sarif => Sarif {
                findings: report.findings(),
                descriptions: &report.descriptions,
                problems: report.problem_lines().collect(),
                is_complete: report.unread.is_empty(),
            }
            .render()?,
            Output::Html => report.html_table().render()?,
            Output::Policyreport => policy_report::render(&report)?,
        })?;
        Ok(if report.unread.is_empty() {
            repository.verdict(Verdict::failed_if(report.has_failures()))
        } else {
            Verdict::Code(2)
        })
    }

    async fn scan<'a>(
        &self,
        arena: &'a Arena,
        mut policies: Policies<'a>,
    ) -> anyhow::Result<ScanReport> {
        let mut configuration = self.settings.for_mode(Mode::Scan).watching(&self.dialects.dialect);
        configuration.dialects.native.is_watched = true;
        let settings = configuration.settings();
        let live = Live::connect(self.kubeconfig.as_deref(), self.context.clone()).await?;
        if self.policies.is_empty() {
            policies = live.policies(|kind| kind.is_watched, &settings, arena).await?;
        } else {
            require_policies(policies.sources.len(), &self.policies)?;
            live.add_native_counterparts(&settings, arena, &mut policies).await?;
            live.add_gatekeeper_counterparts(&settings, arena, &mut policies).await?;
        }
        for name in &self.view.policy {
            let mut ids = policies.sources.iter().map(|it| &it.policy.id);
            anyhow::ensure!(
                ids.any(|id| is_named(name, &id.namespace, &id.name)),
                "--policy: no policy is {name:?}"
            );
        }
        let mut view =
            View::read(&self.view, &live, self.namespace.as_deref().unwrap_or_default()).await?;
        let mut unread = Vec::new();
        if let Some(name) = &self.view.without_exception {
            let is_it = |it: &Source<'_>| {
                it.policy.kind.role == KindRole::Exception
                    && is_named(name, &it.policy.id.namespace, &it.policy.id.name)
            };
            anyhow::ensure!(
                policies.sources.iter().any(is_it),
                "--without-exception: no PolicyException is {name:?}"
            );
            let before = self.evaluate(&live, &policies, &settings, view.clone()).await?;
            view.hide(&before.resources);
            unread = before.unread;
            policies.sources.retain(|it| !is_it(it));
        }
        let mut report = self.evaluate(&live, &policies, &settings, view).await?;
        unread.retain(|before| report.unread.iter().all(|it| it.resource != before.resource));
        report.unread.append(&mut unread);
        Ok(report)
    }

    async fn evaluate(
        &self,
        live: &Live,
        policies: &Policies<'_>,
        settings: &Settings,
        view: View,
    ) -> anyhow::Result<ScanReport> {
        let others = policies.others.iter().map(|document| OwnedJson::new(document.json).into());
        let compiled = policies.sources.iter().map(|source| source.policy.clone()).collect();
        let snapshot = store::link(compiled, LocalObjects::new(others), settings);
        // Of the mutations, only the API server's own are scanned: those that are given, or ask for it.
        let is_scanned = |it: &Program| {
            it.class.phase != Phase::Mutate
                || it.policy.dialect.name == "kubernetes"
                    && (!self.policies.is_empty() || it.policy.profile.reporting.scanned.is_some())
        };
        let snapshot = snapshot.with_only(is_scanned);
        let deleting = self.deleting(live, &snapshot, settings).await?;

        let checked =
            policies.sources.iter().map(|source| CheckedPolicy::new(&source.policy, &snapshot));
        let mut report = ScanReport::new(checked, view);
        report.descriptions = descriptions(policies);
        let namespace = self.namespace.as_deref().unwrap_or_default();
        if self.compare_reports {
            report.comparison = Some(Comparison::read(live, policies, namespace).await?);
        }
        let walk = Walk {
            lookups: match self.registry.outside(&self.settings)? {
                Some(outside) => outside.into_lookups(Some(&live.cluster)),
                None => Lookups::of_cluster(&live.cluster),
            },
            grading: Grading::new(policies, false),
            namespace,
            cluster: live.cluster.clone(),
            explains: self.output == Output::Html,
        };
        for pass in
            [(&snapshot, Phase::Validate), (&snapshot, Phase::Mutate), (&deleting, Phase::Cleanup)]
        {
            walk.run(pass, &live.discovery, &mut report).await;
        }
        report.comparison.iter_mut().for_each(Comparison::finish);
        if self.compare_audit {
            report.audit_comparison = Some(AuditComparison::new(policies, &report.resources)?);
        }
        report.groups = report.view.groups(&report.resources);
        Ok(report)
    }

    /// The policies that delete, as a server links them. Unlike a scan, they heed Kyverno's ConfigMap.
    async fn deleting(
        &self,
        live: &Live,
        scanned: &Snapshot,
        settings: &Settings,
    ) -> anyhow::Result<Snapshot> {
        let mut config = None;
        if scanned.programs().iter().any(|it| it.class.phase == Phase::Cleanup) {
            let found = live.kyverno_config(&self.settings).await;
            config = found.context("cannot read Kyverno's ConfigMap")?;
        }
        let config = config.map(|map| OwnedJson::new(Json::view(&Arena::new(), &map)).into());
        let settings =
            Settings { mode: Mode::Serve, phases: Some(&[Phase::Cleanup]), ..settings.clone() };
        let mut snapshot =
            store::link(scanned.policies.to_vec(), LocalObjects::new(config), &settings);
        snapshot.local_objects = scanned.local_objects.clone();
        Ok(snapshot)
    }
}
