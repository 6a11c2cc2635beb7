//! The flags of `usher apply`. Those that `kyverno apply` has too are spelt as they are there.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use usher_core::spec::nearest;

use crate::cli::SettingsArgs;
use crate::cli::registry::OptionalRegistryArgs;
use crate::cli::report::Form;
use crate::cli::repository::RepositoryArgs;
use crate::cli::simulation::Inputs;

const EXAMPLES: &str = "\
Examples:
  usher apply policies/ --resource app.yaml
  helm template ./chart | usher apply policies/ --resource - --namespace shop
  usher apply policies/ --resource . --baseline origin/main -o github
  usher apply policies/ --resource manifests/ --audit-warn -o junit > apply.xml
  usher apply policies/ --resource manifests/ -o html > report.html
  usher apply policies/ --resource app.yaml --stdin | kubectl apply -f -";

/// The flags of `usher apply`.
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Apply {
    /// Files or folders of policies, or - for standard input
    #[arg(value_name = "POLICY", required = true)]
    pub policies: Vec<PathBuf>,
    /// Files or folders of manifests, or - for standard input
    #[arg(short, long, alias = "resources", value_name = "FILE", env = "USHER_RESOURCE")]
    #[arg(required_unless_present_any = ["Foreign", "json"], num_args = 1.., value_delimiter = ',')]
    pub resource: Vec<PathBuf>,
    /// The versions that the manifests replace. A manifest that has one is an UPDATE
    #[arg(long, value_name = "FILE", env = "USHER_OLD_RESOURCE", value_delimiter = ',')]
    pub old_resource: Vec<PathBuf>,
    /// Fail only on the violations that this Git revision does not have
    #[arg(long, value_name = "REV", env = "USHER_BASELINE", conflicts_with_all = ["expand", "json", "stdin"])]
    pub baseline: Option<String>,
    /// Files of plain JSON, for policies in JSON mode
    #[arg(long, value_name = "FILE", env = "USHER_JSON", value_delimiter = ',')]
    pub json: Vec<PathBuf>,
    /// The namespace of manifests that name none
    #[arg(short, long, value_name = "NS", env = "USHER_NAMESPACE", default_value = "default")]
    pub namespace: String,
    #[command(flatten)]
    pub inputs: Inputs,
    /// Count the failure of a rule that only audits as a warning
    #[arg(long, env = "USHER_AUDIT_WARN")]
    pub audit_warn: bool,
    /// The exit code where there are warnings and no failures
    #[arg(long, value_name = "CODE", env = "USHER_WARN_EXIT_CODE", default_value_t = 0)]
    pub warn_exit_code: u8,
    /// Use that code also where no rule passed
    #[arg(long, env = "USHER_WARN_NO_PASS")]
    pub warn_no_pass: bool,
    /// The form of the report (text, json, yaml, junit, html, sarif or github), or else a .yaml file or a folder to
    /// write the mutated manifests to
    #[arg(short, long, value_name = "FORMAT|PATH", env = "USHER_OUTPUT", default_value = "text", value_parser = Output::parse)]
    pub output: Output,
    /// The form of the report, where -o is a path
    #[arg(long, value_name = "FORMAT", env = "USHER_OUTPUT_FORMAT")]
    pub output_format: Option<ReportForm>,
    /// Print a ClusterReport of openreports.io, as YAML or JSON
    #[arg(short, long, env = "USHER_POLICY_REPORT", conflicts_with_all = ["stdin", "table"])]
    pub policy_report: bool,
    /// Print a table with a row for each rule and manifest
    #[arg(short, long, env = "USHER_TABLE")]
    pub table: bool,
    /// List every manifest of a folder, and not only those that fail
    #[arg(long, env = "USHER_ALL")]
    pub all: bool,
    /// Show the message of every rule, also of those that pass
    #[arg(long, env = "USHER_DETAILED_RESULTS")]
    pub detailed_results: bool,
    /// Print the allowed manifests with their mutations, and send the report to standard error
    #[arg(short = 'i', long, env = "USHER_STDIN")]
    pub stdin: bool,
    /// Print only what ExpansionTemplates and mutators make of the manifests, as gator expand does
    #[arg(long, env = "USHER_EXPAND", conflicts_with_all = ["stdin", "table", "policy_report"])]
    pub expand: bool,
    #[command(flatten)]
    pub settings: SettingsArgs,
    #[command(flatten)]
    pub folders: RepositoryArgs,
    #[command(flatten)]
    pub foreign: Foreign,
    #[command(flatten)]
    _implied: Implied,
    #[command(flatten)]
    pub registry: OptionalRegistryArgs,
}

/// The forms of the report.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportForm {
    Text,
    Json,
    Yaml,
    Junit,
    Html,
    Sarif,
    Github,
}

impl ReportForm {
    /// Absent for those that only this command has.
    pub fn shared(self) -> Option<Form> {
        match self {
            Self::Text => Some(Form::Text),
            Self::Json => Some(Form::Json),
            Self::Yaml => Some(Form::Yaml),
            Self::Junit => Some(Form::Junit),
            Self::Html => Some(Form::Html),
            Self::Sarif | Self::Github => None,
        }
    }
}

/// What `--output` names: a form of the report, or as in Kyverno's CLI a place for the objects.
#[derive(Clone)]
pub enum Output {
    Format(ReportForm),
    Path(PathBuf),
}

impl Output {
    /// A slip in the name of a format must not make a folder.
    fn parse(text: &str) -> Result<Self, String> {
        if let Ok(format) = ReportForm::from_str(text, true) {
            return Ok(Self::Format(format));
        }
        if ["markdown", "md"].contains(&text) {
            return Err(format!("only usher diff writes Markdown. For a folder, write ./{text}"));
        }
        match nearest(text, ["text", "json", "yaml", "junit", "html", "sarif", "github"])
            .filter(|_| !text.contains(['/', '.']))
        {
            Some(name) => Err(format!("did you mean {name}? For a folder, write ./{text}")),
            None => Ok(Self::Path(text.into())),
        }
    }
}

/// Flags of `kyverno apply` that ask for what usher does anyway.
#[derive(Args)]
struct Implied {
    #[arg(long, hide = true)]
    remove_color: bool,
    #[arg(long, hide = true)]
    continue_on_fail: bool,
    #[arg(long, hide = true)]
    exceptions_within_policies: bool,
}

/// Flags of `kyverno apply` that have no meaning here. Each gets its reason, not "unknown flag".
#[derive(Args)]
pub struct Foreign {
    #[arg(short, long, alias = "cluster-wide-resources", hide = true)]
    cluster: bool,
    #[arg(long, alias = "context", hide = true)]
    kubeconfig: Option<String>,
    #[arg(short = 'b', long, hide = true)]
    git_branch: Option<String>,
    #[arg(long, alias = "envoy-payload", hide = true)]
    http_payload: Vec<String>,
    #[arg(long, hide = true)]
    generate_exceptions: bool,
}

impl Foreign {
    pub fn refuse(&self) -> anyhow::Result<()> {
        let reasons = [
            (
                self.cluster || self.kubeconfig.is_some(),
                "usher apply reads no cluster; pipe `kubectl get -o yaml` into --resource -",
            ),
            (
                self.git_branch.is_some(),
                "--git-branch: usher reads local files only; clone the repository first",
            ),
            (
                !self.http_payload.is_empty(),
                "usher apply takes manifests and JSON, not HTTP or Envoy payloads",
            ),
            (self.generate_exceptions, "--generate-exceptions: usher does not write exceptions"),
        ];
        reasons
            .iter()
            .find(|(given, _)| *given)
            .map_or(Ok(()), |(_, reason)| Err(anyhow::anyhow!(*reason)))
    }
}
