//! `usher apply`: what would happen to these manifests. Each is mutated and then validated, as a
//! cluster would do when it is created.

mod flags;
mod manifests;
mod policy_report;
mod report;
mod resource;

use std::path::{Path, PathBuf};

pub use flags::Apply;

use self::flags::Output;
use self::policy_report::PolicyReport;
use self::report::{ApplyReport, Layout};
use self::resource::Resource;
use super::Verdict;
use super::check::{CheckedPolicy, require_policies};
use super::grading::Grading;
use super::report::{Format, Report, render_data};
use super::simulation::{
    Policies, Setup, Simulation, User, Values, Write, read_context, read_manifests, read_payloads,
    read_settings,
};
use crate::model::dialect::Mode;
use crate::model::json::{Arena, Json};
use crate::model::manifest::{Document, ReadError};

impl Apply {
    pub fn run(self) -> anyhow::Result<Verdict> {
        self.foreign.refuse()?;
        let reads_stdin = |paths: &[PathBuf]| paths.iter().any(|path| path.as_os_str() == "-");
        anyhow::ensure!(
            !(reads_stdin(&self.policies) && reads_stdin(&self.resource)),
            "standard input can give the policies or the resources, not both"
        );
        let arena = Arena::new();
        let (policies, manifests) = self.read_documents(&arena)?;
        let mut context = Vec::new();
        for path in &self.inputs.context_file {
            context.extend(read_context(&arena, path, path.parent().unwrap_or(Path::new("")))?);
        }
        let settings = self.settings.clone().into_settings(Mode::Offline);
        let setup = self.setup(&arena)?;
        let cluster =
            Simulation::new(&policies, &manifests, &context, setup, &self.namespace, &settings);
        // A built-in validator needs no policy.
        let built_in = manifests.iter().filter(|manifest| cluster.is_built_in(manifest)).count();
        require_policies(policies.sources.len() + built_in, &self.policies)?;

        let grading = Grading::new(&policies, self.audit_warn);
        let keeps_objects = self.stdin || matches!(self.output, Output::Path(_));
        let admit = |manifest: &Document<'_>| {
            let arena = Arena::new();
            let admission = cluster
                .admit(&arena, Write { manifest: manifest.json, operation: None, policy: None })?;
            Resource::new(&arena, manifest, &admission, &grading, keeps_objects)
        };
        let resources = manifests.iter().map(admit).collect::<anyhow::Result<_>>()?;
        let checked = policies
            .sources
            .iter()
            .map(|source| CheckedPolicy::new(&source.policy, &cluster.snapshot));
        let layout = Layout { table: self.table, detailed: self.detailed_results };
        let report = ApplyReport::new(checked, resources, layout);
        self.print(&report)?;
        Ok(if report.has_failures() {
            Verdict::Failed
        } else if report.count("warn") > 0 || self.warn_no_pass && report.count("pass") == 0 {
            Verdict::Code(self.warn_exit_code)
        } else {
            Verdict::Well
        })
    }

    fn read_documents<'a>(
        &self,
        arena: &'a Arena,
    ) -> anyhow::Result<(Policies<'a>, Vec<Document<'a>>)> {
        let mut policies = Policies::read(arena, &self.policies)?;
        let mut exceptions = read_manifests(arena, &self.inputs.exception)?;
        let mut manifests = read_manifests(arena, &self.resource)?;
        manifests.iter().try_for_each(require_possible_kind)?;
        manifests.extend(read_payloads(arena, &self.json)?);
        // An empty pipe usually means that the command before it failed.
        anyhow::ensure!(!manifests.is_empty(), "no manifest found in what --resource names");
        if self.inputs.exceptions_within_resources {
            exceptions
                .extend(manifests.extract_if(.., |manifest| manifest.kind() == "PolicyException"));
        }
        exceptions.into_iter().for_each(|document| policies.add(document));
        Ok((policies, manifests))
    }

    fn setup<'a>(&'a self, arena: &'a Arena) -> anyhow::Result<Setup<'a>> {
        let (mut setup, inputs) = (Setup::default(), &self.inputs);
        if let Some(path) = &inputs.values_file {
            setup.values = read_settings(arena, path, |root| Values::read(arena, root))?;
        }
        inputs.set.iter().for_each(|(name, value)| setup.values.assign(arena, name, value));
        if let Some(path) = &inputs.userinfo {
            setup.user = read_settings(arena, path, |root| User::read(arena, root))?;
        }
        if let Some(name) = &inputs.username {
            setup.user.info = setup.user.info.with(arena, "username", Json::String(name));
        }
        Ok(setup)
    }

    fn print(&self, report: &ApplyReport) -> anyhow::Result<()> {
        let format = match &self.output {
            Output::Format(format) => *format,
            Output::Path(path) => {
                manifests::write(path, &report.resources)?;
                Format::Text
            }
        };
        let format = self.output_format.unwrap_or(format);
        if self.policy_report {
            anyhow::ensure!(format != Format::Junit, "a policy report is YAML or JSON");
            // The report has no place for these, and they decide the exit code.
            report.problem_lines().for_each(|line| super::complain(format_args!("{line}")));
            Ok(super::print(&render_data(&PolicyReport::new(report), format)?)?)
        } else if self.stdin {
            super::complain(format_args!("{}", report.render(format)?.trim_end()));
            Ok(super::print(&manifests::stream(report.resources.iter().filter(|one| one.allowed)))?)
        } else {
            report.print(format)
        }
    }
}

/// An API server refuses a kind such as `pod`. Here it would match no rule, and so be allowed.
fn require_possible_kind(manifest: &Document<'_>) -> Result<(), ReadError> {
    let (kind, is_custom) = (manifest.kind(), manifest.group_and_version().0.contains('.'));
    let is_camel_case = kind.starts_with(char::is_uppercase) && kind.contains(char::is_lowercase);
    let is_word = kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    match &manifest.place {
        Some(place) if !is_word || !(is_custom || is_camel_case) => {
            Err(place.error("kind", format!("{} has no kind {kind:?}", manifest.api_version())))
        }
        _ => Ok(()),
    }
}
