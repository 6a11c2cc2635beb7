//! `usher replay`: what other policies would have made of recorded traffic.

mod judge;
pub(super) mod read;
mod recent;
mod report;
mod stream;
mod tally;
mod writes;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use clap::Args;
use usher_core::json::{Arena, OwnedJson};
use usher_engine::input::is_stdin;
use usher_engine::local_objects::LocalObjects;
use usher_engine::store;

use self::judge::Judge;
pub(super) use self::judge::{Answers, BlindSpot, PolicyWords};
use self::read::audit::Events;
use self::report::ReplayReport;
use super::check::CheckedPolicy;
use super::grading::Grading;
use super::report::Form;
use super::repository::{Repository, RepositoryArgs};
use super::simulation::{Policies, read_context_files};
use super::{SettingsArgs, Verdict};

const EXAMPLES: &str = "\
Examples:
  usher replay decisions.log* --policies policies/
  usher replay audit.log.gz --policies policies/ --webhook '*.kyverno.svc*' -o json
  usher replay decisions.log --policies policies/ -o html > report.html
  kubectl get namespaces -o yaml | usher replay audit.log --policies policies/ --context-file -

Exit codes: 0 no difference, 1 a difference or an undecided request, 2 nothing could be replayed.";

/// The flags of `usher replay`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Replay {
    /// Decision logs or Kubernetes audit logs, plain or gzip, oldest first, or - for standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// A file or folder of all the policies that would be in force
    #[arg(
        long,
        value_name = "PATH",
        env = "USHER_POLICIES",
        required = true,
        value_delimiter = ','
    )]
    policies: Vec<PathBuf>,
    /// Objects that only answer lookups: manifests, or a Context file of Kyverno's CLI
    #[arg(long, value_name = "FILE", env = "USHER_CONTEXT_FILE", value_delimiter = ',')]
    context_file: Vec<PathBuf>,
    /// Do not fail for undecided requests and unreadable lines
    #[arg(long, env = "USHER_ALLOW_UNDECIDED")]
    allow_undecided: bool,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", env = "USHER_OUTPUT", default_value = "text")]
    output: Form,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    folders: RepositoryArgs,
    /// A webhook or native policy that the policies replace, with wildcards [default: all]
    #[arg(long, value_name = "NAME", env = "USHER_WEBHOOK", value_delimiter = ',')]
    #[arg(help_heading = "Audit logs")]
    webhook: Vec<String>,
    /// A namespace whose writes usher would not be asked about; '' for none
    #[arg(long, value_name = "NS", env = "USHER_EXCLUDE_NAMESPACE", value_delimiter = ',')]
    #[arg(help_heading = "Audit logs", default_value = "kube-system")]
    exclude_namespace: Vec<String>,
}

impl Replay {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let inputs = self.logs.iter().chain(&self.policies).chain(&self.context_file);
        let from_stdin = inputs.filter(|path| is_stdin(path)).count();
        anyhow::ensure!(from_stdin <= 1, "standard input can give only one of the inputs");
        // A slip in the last name must not show only after the first logs are replayed.
        for path in self.logs.iter().filter(|path| !is_stdin(path)) {
            let found = path.metadata().with_context(|| path.display().to_string())?;
            anyhow::ensure!(!found.is_dir(), "{}: a folder; name the logs in it", path.display());
        }
        let arena = Arena::new();
        let mut repository = Repository::new(&arena, &self.folders, &self.settings);
        let policies = repository.policies(&self.policies)?;
        repository.warn_of_unchecked();
        let judge = self.judge(&arena, &policies)?;
        let grading = (self.output == Form::Html).then(|| Grading::new(&policies, false));
        let excluded = self.exclude_namespace.into_iter().filter(|name| !name.is_empty());
        let events = Events::new(self.webhook, excluded.collect());
        let tally = stream::replay(&self.logs, &judge, grading.as_ref(), events)?;
        let snapshot = &judge.snapshot;
        let checked = snapshot.policies.iter().map(|policy| CheckedPolicy::new(policy, snapshot));
        let report = ReplayReport::new(tally, judge.never_matched(), checked, self.allow_undecided);
        super::print(&self.output.render(&report, ReplayReport::html_table)?)?;
        // The wrong file must not look like a clean bill of health.
        anyhow::ensure!(report.summary.decisions > 0, "the logs hold nothing that can be replayed");
        Ok(repository.verdict(Verdict::failed_if(report.has_failures())))
    }

    fn judge(&self, arena: &Arena, policies: &Policies<'_>) -> anyhow::Result<Judge> {
        // Removing the last policy is a change like any other.
        if policies.sources.is_empty() {
            super::complain(format_args!("warning: no policy found in what --policies names"));
        }
        let mut documents = Vec::from_iter(policies.others.iter().map(|document| document.json));
        documents.extend(read_context_files(arena, &self.context_file)?);
        let local_objects =
            LocalObjects::new(documents.into_iter().map(|it| Arc::new(OwnedJson::new(it))));
        let compiled = policies.sources.iter().map(|source| Arc::clone(&source.policy)).collect();
        let settings = self.settings.for_recorded().settings();
        Ok(Judge::new(store::link(compiled, local_objects, &settings), &policies.sources))
    }
}
