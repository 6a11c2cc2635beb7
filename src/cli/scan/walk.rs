//! Lists what the policies match, page by page, and evaluates each object as if it were created.

use indicatif::{ProgressBar, ProgressStyle};
use usher_core::discovery::{Discovery, Served};
use usher_core::kinds::Scope;
use usher_core::program::Phase;
use usher_engine::Evaluation;
use usher_engine::snapshot::Snapshot;

use super::report::{ScanReport, Unread};
use crate::cli::explanation::Explanation;
use crate::cli::grading::Grading;
use crate::cluster::{ApiError, Cluster, Lookups, Resource};
use crate::controllers::scan::{self, Pass};

const BAR: &str = "{msg:32!} {wide_bar} {human_pos}/{human_len}";

/// Lists and evaluates the objects for `usher scan`.
pub struct Walk<'w> {
    pub cluster: Cluster,
    pub lookups: Lookups,
    pub grading: Grading<'w>,
    /// Empty for all.
    pub namespace: &'w str,
    pub explains: bool,
}

impl Walk<'_> {
    /// Runs the programs that `snapshot` has for `phase`.
    pub async fn run(
        &self,
        (snapshot, phase): (&Snapshot, Phase),
        discovery: &Discovery,
        report: &mut ScanReport,
    ) {
        // It shows only on a terminal.
        let progress = ProgressBar::new(0);
        progress.set_style(ProgressStyle::with_template(BAR).unwrap_or_else(|_| progress.style()));
        let programs = snapshot.programs().iter().filter(|it| it.class.phase == phase);
        let is_in_reach = |it: &&Served| self.namespace.is_empty() || it.scope == Scope::Namespaced;
        for group in scan::undiscovered(programs.clone(), discovery) {
            let cause = "the discovery of this API group is stale, so its resources are not known";
            report.unread.push(Unread { resource: format!("*.{group}"), cause: cause.to_owned() });
        }
        for served in scan::matched(programs, discovery).into_iter().filter(is_in_reach) {
            progress.set_message(served.to_string());
            match self.list((snapshot, phase), served, report, &progress).await {
                // A resource such as `bindings` can be written and not listed.
                Ok(()) | Err(ApiError { code: Some(404 | 405), .. }) => {}
                Err(error) => report
                    .unread
                    .push(Unread { resource: served.to_string(), cause: error.message }),
            }
        }
        progress.finish_and_clear();
    }

    async fn list(
        &self,
        (snapshot, phase): (&Snapshot, Phase),
        served: &Served,
        report: &mut ScanReport,
        progress: &ProgressBar,
    ) -> Result<(), ApiError> {
        let resource =
            Resource::new(&served.group, &served.version, &served.plural, self.namespace);
        let mut objects = self.cluster.list(resource, &served.kind);
        let grade = |evaluation: &Evaluation<'_>| {
            let mut results = Explanation::results(evaluation, &self.grading)
                .map_err(|error| error.to_string())?;
            for (result, _) in
                results.iter_mut().zip(&evaluation.outcomes).filter(|(_, it)| it.mutated.is_some())
            {
                (result.result, result.message) = ("fail", "mutation is not applied".to_owned());
            }
            Ok(results)
        };
        while let Some(object) = objects.next().await? {
            progress.set_length(progress.position() + 1 + objects.remaining());
            let listed = (&*served.plural, object.get());
            let pass = Pass { explains: self.explains, ..Pass::of(phase) };
            let results = scan::evaluate_as(snapshot, &self.lookups, pass, listed, grade);
            report.add(phase, object.get(), results.await.flatten()?);
            progress.inc(1);
        }
        Ok(())
    }
}
