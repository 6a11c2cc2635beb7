//! `usher scan`: what violates the policies in a live cluster. It writes nothing.

mod compare;
mod policy_report;
mod report;
mod sarif;
mod walk;

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use foldhash::HashSet;
use usher_core::dialect::Mode;
use usher_core::json::{Arena, Json, OwnedJson};
use usher_core::policy_kind::{Enforcer, PolicyKind};
use usher_core::program::{Phase, Program};
use usher_engine::local_objects::LocalObjects;
use usher_engine::snapshot::Snapshot;
use usher_engine::store::{self, Settings};

use self::compare::Comparison;
use self::report::{Description, ScanReport};
use self::sarif::Sarif;
use self::walk::Walk;
use super::check::{CheckedPolicy, require_policies};
use super::grading::Grading;
use super::live::{Live, block_on};
use super::registry::OptionalRegistryArgs;
use super::simulation::{Policies, Source};
use super::{SettingsArgs, Verdict};
use crate::cluster::{Lookups, Resource};

const EXAMPLES: &str = "\
Examples:
  usher scan
  usher scan policies/ --namespace shop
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
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    registry: OptionalRegistryArgs,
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
            is_plain || !self.compare_reports,
            "--compare-reports gives a table or json"
        );
        let report = block_on(self.scan())?;
        if self.output != Output::Json {
            report.problem_lines().for_each(|line| super::complain(format_args!("{line}")));
        }
        super::print(&match self.output {
            Output::Table => {
                report.comparison.as_ref().map_or_else(|| report.table(), Comparison::table)
            }
            Output::Json => serde_json::to_string_pretty(&report)? + "\n",
            Output::Sarif => {
                let sarif = Sarif::new(&report);
                sarif
                    .truncation_warning()
                    .iter()
                    .for_each(|line| super::complain(format_args!("{line}")));
                serde_json::to_string_pretty(&sarif.document())? + "\n"
            }
            Output::Html => report.html_table().render()?,
            Output::Policyreport => policy_report::render(&report)?,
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
        let mut configuration = self.settings.for_mode(Mode::Scan);
        configuration.dialects.native.is_watched = true;
        let settings = configuration.settings();
        let live = Live::connect(self.kubeconfig.as_deref(), self.context.clone()).await?;
        if self.policies.is_empty() {
            policies = live.policies(|kind| kind.is_watched, &settings, &arena).await?;
        } else {
            require_policies(policies.sources.len(), &self.policies)?;
            add_native_counterparts(&live, &settings, &arena, &mut policies).await?;
        }
        let others = policies.others.iter().map(|document| OwnedJson::new(document.json).into());
        let compiled = policies.sources.iter().map(|source| source.policy.clone()).collect();
        let snapshot = store::link(compiled, LocalObjects::new(others), &settings);
        // Of the mutations, only the API server's own are scanned: those that are given, or ask for it.
        let is_scanned = |it: &Program| {
            it.class.phase != Phase::Mutate
                || it.policy.dialect.name == "kubernetes"
                    && (!self.policies.is_empty() || it.policy.profile.reporting.scanned.is_some())
        };
        let snapshot = snapshot.with_only(is_scanned);
        let deleting = self.deleting(&live, &snapshot, &settings).await?;

        let checked =
            policies.sources.iter().map(|source| CheckedPolicy::new(&source.policy, &snapshot));
        let mut report = ScanReport::new(checked);
        for source in &policies.sources {
            let title = source.annotation("title").to_owned();
            let text = source.annotation("description").to_owned();
            report.descriptions.insert(source.policy.id.to_string(), Description { title, text });
        }
        let namespace = self.namespace.as_deref().unwrap_or_default();
        if self.compare_reports {
            report.comparison = Some(Comparison::read(&live, &policies, namespace).await?);
        }
        let walk = Walk {
            lookups: match self.registry.outside(&self.settings)? {
                Some(outside) => outside.into_lookups(Some(&live.cluster)),
                None => Lookups::of_cluster(&live.cluster),
            },
            grading: Grading::new(&policies, false),
            namespace,
            cluster: live.cluster,
            explains: self.output == Output::Html,
        };
        for pass in
            [(&snapshot, Phase::Validate), (&snapshot, Phase::Mutate), (&deleting, Phase::Cleanup)]
        {
            walk.run(pass, &live.discovery, &mut report).await;
        }
        report.comparison.iter_mut().for_each(Comparison::finish);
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
            let maps = Resource::new("", "v1", "configmaps", self.settings.kyverno_namespace());
            let found = live.cluster.get(&maps, self.settings.kyverno_config_name()).await;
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

/// A native policy in a file gets its bindings from the cluster, and a binding its policy.
async fn add_native_counterparts<'a>(
    live: &Live,
    settings: &Settings,
    arena: &'a Arena,
    policies: &mut Policies<'a>,
) -> anyhow::Result<()> {
    let is_native = |kind: &PolicyKind| kind.enforcer == Enforcer::ApiServer;
    // The kind and the name of the policy that a document is, or binds.
    let subject = |it: &Source<'_>| {
        let name = it.json.at_path(&["spec", "policyName"]).as_str().unwrap_or(&it.policy.id.name);
        format!("{} {name}", it.policy.id.kind.trim_end_matches("Binding"))
    };
    let given = policies.sources.iter().filter(|it| is_native(&it.policy.kind));
    let (subjects, names): (HashSet<_>, HashSet<_>) =
        given.map(|it| (subject(it), it.policy.id.to_string())).unzip();
    if !subjects.is_empty() {
        let stored = live.policies(is_native, settings, arena).await?.sources.into_iter();
        policies.sources.extend(stored.filter(|it| {
            subjects.contains(&subject(it)) && !names.contains(&it.policy.id.to_string())
        }));
    }
    Ok(())
}
