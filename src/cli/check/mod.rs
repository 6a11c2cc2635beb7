//! `usher check`: will these policies run, and if not, why.

mod cluster;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use serde::Serialize;
use usher_core::dialect::Mode;
use usher_core::json::{Arena, OwnedJson};
use usher_core::manifest::Document;
use usher_core::policy::Policy;
use usher_core::policy_kind::KindRole;
use usher_core::spec::Severity;
use usher_core::text::count;
use usher_engine::local_objects::LocalObjects;
use usher_engine::snapshot::Snapshot;
use usher_engine::store::{self, Account, Requirement, Settings};
use usher_kyverno::cleanup::ttl;

use self::cluster::Leftover;
use super::live::{Live, block_on};
use super::report::{Annotation, Case, CaseResult, Format, Page, Report};
use super::repository::{Gap, Repository, RepositoryArgs};
use super::settings::DialectArgs;
use super::simulation::Policies;
use super::{SettingsArgs, Verdict, namespaced_name};
use crate::dialects::UNCONFIGURED;

const EXAMPLES: &str = "\
Examples:
  usher check policies/
  kubectl get policies.fleet.cattle.io -A -o yaml | usher check -
  usher check --kubeconfig ~/.kube/config
  usher check policies/ -o junit > check.xml";

/// The flags of `usher check`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Check {
    /// Files or folders of policies and of the CRDs that they are for, or - for standard input
    #[arg(value_name = "PATH", required_unless_present = "kubeconfig")]
    paths: Vec<PathBuf>,
    /// Check against this cluster, and without a PATH check its policies. Without FILE it is kubectl's
    #[arg(long, value_name = "FILE", env = "USHER_CHECK_KUBECONFIG")]
    kubeconfig: Option<Option<PathBuf>>,
    /// The context of the kubeconfig [default: its current one]
    #[arg(long, value_name = "NAME", env = "USHER_CONTEXT")]
    context: Option<String>,
    /// The ServiceAccount that usher has in that cluster
    #[arg(long, value_name = "NS/NAME", env = "USHER_SERVICE_ACCOUNT", default_value = "usher/usher", value_parser = namespaced_name)]
    service_account: (String, String),
    /// The form of the report
    #[arg(short, long, value_name = "FORMAT", env = "USHER_OUTPUT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    dialects: DialectArgs,
    #[command(flatten)]
    settings: SettingsArgs,
    #[command(flatten)]
    folders: RepositoryArgs,
}

impl Check {
    pub fn run(self) -> anyhow::Result<Verdict> {
        let arena = Arena::new();
        let mut repository = Repository::new(&arena, &self.folders, &self.settings);
        let documents = repository.read_for_policies(&self.paths)?;
        let report = match &self.kubeconfig {
            Some(file) => block_on(self.in_cluster(&arena, documents, file.as_deref())),
            None => self.offline(&documents),
        };
        let report = CheckReport {
            unchecked: repository.gaps.clone(),
            ..report.inspect_err(|_| repository.warn_of_unchecked())?
        };
        report.print(self.output)?;
        Ok(repository
            .verdict(Verdict::failed_if(report.summary.invalid + report.leftovers.len() > 0)))
    }

    async fn in_cluster<'a>(
        &self,
        arena: &'a Arena,
        documents: Vec<Document<'a>>,
        kubeconfig: Option<&Path>,
    ) -> anyhow::Result<CheckReport> {
        let settings =
            self.settings.for_mode(Mode::Serve).watching(&self.dialects.dialect).settings();
        let mut policies = Policies::default();
        documents.into_iter().for_each(|document| policies.add(document));
        let live = Live::connect(kubeconfig, self.context.clone()).await?;
        let mut leftovers = Vec::new();
        let mut entries = Policies::default();
        if self.paths.is_empty() {
            policies = cluster::stored(&live, &settings, arena).await?;
            leftovers = cluster::leftovers(&live, &self.dialects.dialect).await?;
        } else {
            require_policies(policies.sources.len(), &self.paths)?;
            entries = cluster::referred_to(&live, &policies, &settings, arena).await?;
        }
        let given = policies.sources.len();
        live.add_gatekeeper_counterparts(&settings, arena, &mut policies).await?;
        entries.sources.extend(policies.sources.drain(given..));
        let (namespace, name) = &self.service_account;
        let account = Account::Named { namespace, name };
        let checked = cluster::check(
            &live,
            &policies,
            &entries,
            account,
            self.settings.kyverno_namespace(),
            &settings,
        )
        .await?;
        let compiled = checked.iter().map(|it| Arc::clone(&it.policy)).collect();
        let mut report = CheckReport {
            leftovers,
            ..CheckReport::new(compiled, &entries, policies.others.len())
        };
        for (policy, checked) in report.policies.iter_mut().zip(checked) {
            policy.reach = checked.reach;
        }
        Ok(report)
    }

    fn offline(&self, documents: &[Document<'_>]) -> anyhow::Result<CheckReport> {
        let definitions =
            documents.iter().filter(|document| document.kind() == "CustomResourceDefinition");
        let local_objects =
            LocalObjects::new(definitions.map(|document| Arc::new(OwnedJson::new(document.json))));
        let mut others = Vec::from_iter(
            documents.iter().filter_map(|it| UNCONFIGURED.compile(it)).map(Arc::new),
        );
        others.sort_by(|a, b| a.id.key().cmp(&b.id.key()));
        // The policies that exceptions name may all be elsewhere.
        let has_policies = others.iter().any(|it| it.kind.role == KindRole::Policy);
        let dialects = self.settings.for_mode(Mode::Offline).settings().dialects;
        let mut policies = Vec::new();
        let mut notes = Vec::new();
        for document in documents {
            let arena = Arena::new();
            let lookup = local_objects.offline(&arena);
            let room = store::MemoryLeft::OfPolicy;
            if let Some(mut policy) =
                UNCONFIGURED.check(document, room, &others, &arena, &lookup)?
            {
                if policy.kind.role == KindRole::Exception && has_policies {
                    policy.diagnostics.extend(dialects.check_use(&policy, &others, document));
                }
                policies.push(Arc::new(policy));
            }
            if let Some(place) = &document.place
                && let Some(mistake) = ttl::mistake(document.json)
            {
                notes.push(place.error("metadata.labels", format!("warning: {mistake}")));
            }
        }
        notes.iter().for_each(|note| super::complain(format_args!("{note}")));
        require_policies(policies.len(), &self.paths)?;
        let others = documents.len() - policies.len();
        Ok(CheckReport::new(policies, &Policies::default(), others))
    }
}

impl CheckReport {
    /// The policies may refer to the `stored` ones.
    fn new(policies: Vec<Arc<Policy>>, stored: &Policies<'_>, other_documents: usize) -> Self {
        let all = policies.iter().chain(stored.sources.iter().map(|it| &it.policy));
        let snapshot =
            store::link(all.cloned().collect(), Default::default(), &Settings::default());
        let policies: Vec<_> =
            policies.iter().map(|policy| CheckedPolicy::new(policy, &snapshot)).collect();
        let valid = policies.iter().filter(|policy| policy.valid).count();
        let summary = Summary { valid, invalid: policies.len() - valid, other_documents };
        Self { policies, leftovers: Vec::new(), unchecked: Vec::new(), summary }
    }
}

/// A mistyped path must not look like a clean bill of health.
pub fn require_policies(found: usize, paths: &[PathBuf]) -> anyhow::Result<()> {
    let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    anyhow::ensure!(found > 0, "no policy found in {}", paths.join(", "));
    Ok(())
}

#[derive(Serialize)]
struct CheckReport {
    policies: Vec<CheckedPolicy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    leftovers: Vec<Leftover>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unchecked: Vec<Gap>,
    summary: Summary,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    valid: usize,
    invalid: usize,
    other_documents: usize,
}

/// One policy, with its mistakes and warnings.
#[derive(Serialize)]
pub struct CheckedPolicy {
    dialect: &'static str,
    kind: String,
    namespace: String,
    name: String,
    file: String,
    line: usize,
    pub valid: bool,
    pub problems: Vec<Problem>,
    /// Only for a namespaced policy that is checked against a cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    reach: Option<Vec<Requirement>>,
    #[serde(skip)]
    title: String,
    #[serde(skip)]
    pub broken: bool,
}

/// One mistake or warning, and where it is.
#[derive(Serialize)]
pub struct Problem {
    severity: &'static str,
    line: usize,
    path: String,
    message: String,
}

impl CheckedPolicy {
    pub fn new(policy: &Policy, snapshot: &Snapshot) -> Self {
        let (file, line) = policy.origin.clone().unwrap_or_default();
        let diagnostics = UNCONFIGURED.diagnose(policy, &snapshot.policies);
        let worst = diagnostics.iter().map(|found| found.severity).max();
        let problems = diagnostics.into_iter().map(|found| Problem {
            severity: if found.severity == Severity::Warning { "warning" } else { "error" },
            line: found.line.unwrap_or(line),
            path: found.path,
            message: found.message,
        });
        Self {
            dialect: policy.id.dialect.name,
            kind: policy.id.kind.to_string(),
            namespace: policy.id.namespace.to_string(),
            name: policy.id.name.to_string(),
            file: file.to_string(),
            line,
            valid: worst < Some(Severity::Refused),
            problems: problems.collect(),
            reach: None,
            title: policy.id.to_string(),
            broken: worst == Some(Severity::Broken),
        }
    }

    /// One line to each problem, in the form that editors and CI systems link to.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.problems.iter().flat_map(|Problem { severity, line, path, message }| {
            let path = if path.is_empty() { String::new() } else { format!("{path}: ") };
            let place = if self.file.is_empty() {
                String::new()
            } else {
                format!("{}:{line}: ", self.file)
            };
            let text = format!("{place}{severity}: {}: {path}{message}", self.title);
            // Under a CEL error stand the expression and a caret.
            let text = text.replace("\nERROR: ", "\n | ERROR: ");
            let lead = |index| if index == 0 { "" } else { " | " };
            text.split("\n | ")
                .enumerate()
                .map(|(index, part)| format!("{}{part}", lead(index)))
                .collect::<Vec<_>>()
        })
    }

    pub fn annotate(&self, page: &mut Page) {
        for Problem { severity, line, path, message } in &self.problems {
            let message = format!("{path}: {message}");
            let is_error = *severity == "error";
            Annotation {
                is_error,
                file: &self.file,
                line: *line,
                title: &self.title,
                message: &message,
            }
            .add_to(page);
        }
    }

    fn reach_lines(&self) -> impl Iterator<Item = String> {
        let described = Requirement::describe_all(self.reach.as_deref().unwrap_or_default());
        described.map(|(requirement, action)| {
            let how = if requirement.is_widened { ", by a variable" } else { "" };
            format!("note: {}: {}: can {action}{how}", self.title, requirement.path)
        })
    }

    pub fn case(&self) -> Case {
        let result = if self.valid {
            CaseResult::Passed
        } else {
            CaseResult::Failed(self.lines().collect::<Vec<_>>().join("\n"))
        };
        Case { file: self.file.clone(), name: self.title.clone(), result }
    }
}

impl Report for CheckReport {
    const COMMAND: &str = "usher check";

    fn text(&self, page: &mut Page) {
        self.policies.iter().flat_map(CheckedPolicy::lines).for_each(|line| page.line(line));
        self.policies.iter().flat_map(CheckedPolicy::reach_lines).for_each(|line| page.line(line));
        self.leftovers.iter().for_each(|leftover| page.line(format_args!("error: {leftover}")));
        self.unchecked.iter().filter(|gap| !gap.is_error).for_each(|gap| page.line(gap));
        let total = count(self.policies.len(), "policy", "policies");
        page.line(format_args!("{} of {total} will run", self.summary.valid));
    }

    fn cases(&self) -> Vec<Case> {
        let left = self.leftovers.iter().map(ToString::to_string);
        let left = left.map(|said| Case {
            file: String::new(),
            name: said.clone(),
            result: CaseResult::Failed(said),
        });
        self.policies
            .iter()
            .map(CheckedPolicy::case)
            .chain(left)
            .chain(self.unchecked.iter().filter_map(Gap::case))
            .collect()
    }
}
