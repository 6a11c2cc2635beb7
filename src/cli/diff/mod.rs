//! `usher diff`: what a change of policies lets in, keeps out or patches differently.

mod comparison;
mod kinds;
mod lookups;
mod recorded;
mod report;
mod search;
mod side;
mod storable;
mod suite;
mod workloads;

use std::path::{Path, PathBuf};

use clap::Args;
use usher_core::dialect::Mode;
use usher_core::json::Arena;

pub use self::comparison::compare;
use self::report::DiffReport;
pub use self::report::Difference;
pub use self::search::{Witness, run as search};
pub use self::side::Side;
use self::workloads::Workloads;
use super::live::{self, Live};
use super::report::{Format, render_data};
use super::repository::{Repository, RepositoryArgs, Revision};
use super::simulation::{Policies, read_context_files};
use super::{SettingsArgs, Verdict};

const EXAMPLES: &str = "\
Examples:
  usher diff old.yaml new.yaml
  usher diff origin/main:policies policies --resource apps/ -o markdown
  usher diff cluster-policy.yaml validating-policy.yaml --save tests/

Exit codes: 0 no difference found, 1 some found, 2 bad usage or unreadable input.";

/// The flags of `usher diff`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Diff {
    /// A file or folder of policies, REV:PATH, or a Git revision alone for the path of the other side
    old: String,
    /// The same for the new policies
    new: String,
    /// Also compare the results for these files or folders of manifests
    #[arg(short, long, value_name = "FILE", env = "USHER_RESOURCE", num_args = 1.., value_delimiter = ',')]
    resource: Vec<PathBuf>,
    /// Also compare the results for the requests in these decision logs or audit logs
    #[arg(long, value_name = "FILE", env = "USHER_DIFF_LOG", num_args = 1.., value_delimiter = ',')]
    log: Vec<PathBuf>,
    /// Also compare the results for the objects of this cluster. Without FILE it is kubectl's
    #[arg(long, value_name = "FILE", env = "USHER_DIFF_KUBECONFIG")]
    kubeconfig: Option<Option<PathBuf>>,
    /// The context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME", env = "USHER_CONTEXT")]
    context: Option<String>,
    /// Objects that answer lookups, and CustomResourceDefinitions
    #[arg(long, value_name = "FILE", env = "USHER_CONTEXT_FILE", value_delimiter = ',')]
    context_file: Vec<PathBuf>,
    /// How many requests to try
    #[arg(long, value_name = "N", env = "USHER_REQUESTS", default_value_t = 4000)]
    requests: usize,
    /// Another seed tries other requests
    #[arg(long, value_name = "N", env = "USHER_SEED", default_value_t = 0)]
    seed: u64,
    /// Write the witnesses into this new folder, as suites for usher test
    #[arg(long, value_name = "FOLDER", env = "USHER_SAVE")]
    save: Option<PathBuf>,
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", env = "USHER_DIFF_OUTPUT", default_value = "text")]
    output: Output,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    folders: RepositoryArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
    Yaml,
    Markdown,
}

/// The revision that an argument names, if any, and its path, if any. A path that exists is no revision.
fn revision_and_path(argument: &str) -> (Option<&str>, Option<&Path>) {
    match argument.split_once(':') {
        _ if argument == "-" || Path::new(argument).exists() => (None, Some(Path::new(argument))),
        Some((revision, path)) => {
            (Some(revision), Some(Path::new(if path.is_empty() { "." } else { path })))
        }
        None => (Some(argument), None),
    }
}

fn read_side<'a>(
    repository: &mut Repository<'a>,
    argument: &str,
    other: &str,
) -> anyhow::Result<Policies<'a>> {
    let (revision, path) = revision_and_path(argument);
    let path = path.or(revision_and_path(other).1).unwrap_or(Path::new(".")).to_owned();
    let Some(revision) = revision else { return Ok(repository.policies(&[path])?) };
    let revision = Revision::check_out(revision, &path)
        .map_err(|error| anyhow::anyhow!("{argument} is no file, and {error:#}"))?;
    let paths = revision.paths(&[path]);
    anyhow::ensure!(
        !paths.is_empty() || !argument.contains(':'),
        "{argument}: the revision has no such path"
    );
    Ok(repository.policies(&paths)?)
}

impl Diff {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let arena = Arena::new();
        let mut repository = Repository::new(&arena, &self.folders, &self.settings);
        let old = read_side(&mut repository, &self.old, &self.new)?;
        let new = read_side(&mut repository, &self.new, &self.old)?;
        let manifests = repository.read(&self.resource)?;
        repository.warn_of_unchecked();
        anyhow::ensure!(
            !repository.has_errors(),
            "the policies cannot be compared while some input is unreadable"
        );
        anyhow::ensure!(
            old.sources.len() + new.sources.len() > 0,
            "no policy found in {} or {}",
            self.old,
            self.new
        );
        let mut context = read_context_files(&arena, &self.context_file)?;
        context.extend(
            manifests
                .iter()
                .filter(|it| ["CustomResourceDefinition", "Namespace"].contains(&it.kind()))
                .map(|it| it.json),
        );
        let runtime = live::runtime()?;
        let connect = |file: &Option<PathBuf>| {
            runtime.block_on(Live::connect(file.as_deref(), self.context.clone()))
        };
        let live = self.kubeconfig.as_ref().map(connect).transpose()?;
        if let Some(live) = &live {
            runtime.block_on(
                live.each(("", &[], "Namespace"), [""; 2], |it| context.push(it.copy_into(&arena))),
            )?;
        }
        let configuration = self.settings.for_mode(Mode::Offline);
        let sides = Side::both([&old, &new], &context, &configuration);
        for side in &sides {
            let mistakes = side.mistakes(|it| it.broken);
            mistakes.iter().for_each(|line| super::complain(format_args!("{line}")));
            anyhow::ensure!(mistakes.is_empty(), "one of the {} policies cannot run", side.name);
        }
        let findings = search(&sides, self.seed, self.requests)?;
        let mut workloads = Workloads::default();
        manifests.iter().try_for_each(|manifest| workloads.add(&sides, manifest))?;
        if let Some(live) = &live {
            runtime.block_on(workloads.add_stored(&sides, live))?;
        }
        self.log.iter().try_for_each(|log| recorded::add_log(&mut workloads, &sides, log))?;
        let report = DiffReport::new(findings, self.seed, workloads);
        super::print(&match self.output {
            Output::Text => report.text(),
            Output::Markdown => report.markdown(),
            Output::Json => render_data(&report, Format::Json)?,
            Output::Yaml => render_data(&report, Format::Yaml)?,
        })?;
        if let Some(folder) = &self.save {
            let saved = suite::save(
                folder,
                &Vec::from_iter(new.sources.iter().map(|it| it.json)),
                &report.differences,
            )?;
            super::complain(format_args!(
                "saved {saved} of {} witnesses in {}",
                report.differences.len(),
                folder.display()
            ));
        }
        Ok(Verdict::failed_if(report.differences.len() + report.workloads.len() > 0))
    }
}
