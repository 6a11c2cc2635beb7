//! `usher apply`: what would happen to these manifests. Each is mutated and then validated, as a
//! cluster would do when it is created.

mod expand;
mod flags;
mod manifests;
mod policy_report;
mod report;
mod resource;

pub use flags::Apply;
use usher_core::dialect::Mode;
use usher_core::json::Arena;
use usher_core::manifest::Document;

use self::flags::Output;
use self::policy_report::PolicyReport;
use self::report::{ApplyReport, Layout};
use self::resource::Resource;
use super::Verdict;
use super::check::{CheckedPolicy, require_policies};
use super::grading::Grading;
use super::report::{Form, Format, render_data};
use super::simulation::{BlockingProviders, Setup, Simulation, Write, read_context_files};

impl Apply {
    pub fn run(self) -> anyhow::Result<Verdict> {
        self.foreign.refuse()?;
        let arena = Arena::new();
        let (policies, manifests) =
            self.inputs.read_documents(&arena, &self.policies, &self.resource, &self.json)?;
        let context = read_context_files(&arena, &self.inputs.context_file)?;
        let mut configuration = self.settings.for_mode(Mode::Offline);
        configuration.dialects.gatekeeper.shows_expansions = self.expand;
        let providers = BlockingProviders::start(self.registry.outside(&self.settings)?)?;
        let setup = self.inputs.setup(&arena)?;
        let setup = Setup {
            explains: self.form() == Form::Html,
            decodes: setup.decodes && !self.expand,
            providers,
            ..setup
        };
        let cluster = Simulation::new(
            &policies,
            &manifests,
            &context,
            setup,
            &self.namespace,
            &configuration,
        );
        // A built-in validator needs no policy.
        let built_in = manifests.iter().filter(|manifest| cluster.is_built_in(manifest)).count();
        require_policies(policies.sources.len() + built_in, &self.policies)?;

        if self.expand {
            return expand::print(&arena, &cluster, &policies, &manifests);
        }
        let grading = Grading::new(&policies, self.audit_warn);
        let keeps_objects = self.stdin || matches!(self.output, Output::Path(_));
        let admit = |manifest: &Document<'_>| {
            cluster.warn_of_fields(manifest);
            let arena = Arena::new();
            let admission = cluster
                .admit(&arena, Write { manifest: manifest.json, operation: None, policy: None })?;
            Resource::new(&arena, &cluster, manifest, &admission, &grading, keeps_objects)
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

    fn form(&self) -> Form {
        let named = if let Output::Format(form) = self.output { form } else { Form::Text };
        self.output_format.unwrap_or(named)
    }

    fn print(&self, report: &ApplyReport) -> anyhow::Result<()> {
        if let Output::Path(path) = &self.output {
            manifests::write(path, &report.resources)?;
        }
        let format = self.form().common();
        let render = || self.form().render(report, ApplyReport::html_table);
        if self.policy_report {
            let Some(format) = format.filter(|format| *format != Format::Junit) else {
                anyhow::bail!("a policy report is YAML or JSON");
            };
            // The report has no place for these, and they decide the exit code.
            report.problem_lines().for_each(|line| super::complain(format_args!("{line}")));
            Ok(super::print(&render_data(&PolicyReport::new(report), format)?)?)
        } else if self.stdin {
            super::complain(format_args!("{}", render()?.trim_end()));
            Ok(super::print(&manifests::stream(report.resources.iter().filter(|one| one.allowed)))?)
        } else {
            Ok(super::print(&render()?)?)
        }
    }
}
