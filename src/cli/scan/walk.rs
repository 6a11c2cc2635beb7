//! Lists what the policies match, page by page, and validates each object as if it were created.

use std::collections::BTreeMap;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::time::Instant;

use super::report::{ScanReport, Unread};
use crate::cli::grading::{Grading, RuleResult};
use crate::cluster::{ApiError, Cluster, Inquiry, Lookups, Resource};
use crate::engine::{self, Hook};
use crate::model::budget::{Budget, Halt};
use crate::model::discovery::{Discovery, Served};
use crate::model::json::{Arena, Json};
use crate::model::kinds::Scope;
use crate::model::lookup::{Call, Destination, Found, Lookup, Need, Shared};
use crate::model::moment::Moment;
use crate::model::program::{Context, Name, Phase, Target};
use crate::model::request::{Draft, Operation};
use crate::model::snapshot::Snapshot;

/// For all the lookups of one object.
const LOOKUP_TIME: Duration = Duration::from_secs(30);
const BAR: &str = "{msg:32!} {wide_bar} {human_pos}/{human_len}";

pub struct Walk<'w> {
    pub cluster: Cluster,
    pub lookups: Lookups,
    pub snapshot: &'w Snapshot,
    pub grading: Grading<'w>,
    /// Empty for all.
    pub namespace: &'w str,
}

impl Walk<'_> {
    pub async fn run(&self, discovery: &Discovery, report: &mut ScanReport) {
        // It shows only on a terminal.
        let progress = ProgressBar::new(0);
        progress.set_style(ProgressStyle::with_template(BAR).unwrap_or_else(|_| progress.style()));
        for served in self.matched(discovery) {
            let resource =
                format!("{}.{}", served.plural, served.group).trim_end_matches('.').to_owned();
            progress.set_message(resource.clone());
            match self.list(served, report, &progress).await {
                // A resource such as `bindings` can be written and not listed.
                Ok(()) | Err(ApiError { code: Some(404 | 405), .. }) => {}
                Err(error) => report.unread.push(Unread { resource, cause: error.message }),
            }
        }
        progress.finish_and_clear();
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        let programs =
            self.snapshot.programs().iter().filter(|it| it.class.phase == Phase::Validate);
        let targets = programs.flat_map(|program| program.targets.iter());
        targets.filter(|it| it.operations.contains(Operation::Create) && it.subresource.admits(""))
    }

    /// Each resource once: in the first version that a policy names, else in the preferred one.
    fn matched<'d>(&self, discovery: &'d Discovery) -> Vec<&'d Served> {
        let (targets, mut chosen) = (foldhash::HashSet::from_iter(self.targets()), BTreeMap::new());
        for served in &discovery.resources {
            let is_for_it = |it: &&&Target| {
                it.group.admits(&served.group)
                    && it.kind.admits(&served.kind)
                    && it.resource.admits(&served.plural)
            };
            let named = targets
                .iter()
                .filter(is_for_it)
                .map(|it| it.version == Name::new(&served.version))
                .max();
            let is_in_reach = self.namespace.is_empty() || served.scope == Scope::Namespaced;
            if let Some(is_named) = named.filter(|_| is_in_reach) {
                let known =
                    chosen.entry((&served.group, &served.plural)).or_insert((is_named, served));
                if is_named && !known.0 {
                    *known = (true, served);
                }
            }
        }
        chosen.into_values().map(|(_, served)| served).collect()
    }

    async fn list(
        &self,
        served: &Served,
        report: &mut ScanReport,
        progress: &ProgressBar,
    ) -> Result<(), ApiError> {
        let resource =
            Resource::new(&served.group, &served.version, &served.plural, self.namespace);
        let (mut pages, mut arena) = (self.cluster.pages(resource, &served.kind), Arena::new());
        while let Some(page) = pages.next(&arena).await? {
            progress.set_length(progress.position() + page.objects.len() as u64 + page.remaining);
            for object in page.objects {
                let results = self.validate(&served.plural, object).await;
                report.add(object, results.map_err(|error| format!("{error:#}"))?);
                progress.inc(1);
            }
            arena.reset();
        }
        Ok(())
    }

    async fn validate(&self, resource: &str, object: Json<'_>) -> anyhow::Result<Vec<RuleResult>> {
        let (mut inquiry, moment, end) =
            (Inquiry::default(), Moment::now(), Instant::now() + LOOKUP_TIME);
        loop {
            let round = || {
                let arena = Arena::new();
                let budget = Budget::offline().watching(&arena);
                let user_info = Json::Object(&[]);
                let draft = Draft {
                    operation: Operation::Create,
                    resource,
                    user_info,
                    object,
                    old_object: Json::Null,
                };
                let request = draft.into_request(&arena)?;
                let lookup =
                    ReadOnly(inquiry.lookup(&self.lookups, &self.snapshot.library, &arena));
                let cx = Context::new(&arena, &budget, &request, &lookup, &moment);
                match engine::evaluate(self.snapshot, Hook::all(Phase::Validate), cx) {
                    Err(Halt::Suspended) => anyhow::Ok(None),
                    ended => Ok(Some(
                        ended?
                            .outcomes
                            .iter()
                            .map(|it| self.grading.grade(Phase::Validate, it))
                            .collect(),
                    )),
                }
            };
            if let Some(results) = round()? {
                return Ok(results);
            }
            anyhow::ensure!(inquiry.fetch(&self.lookups, end).await, "a lookup was never answered");
        }
    }
}

/// The scan has its user's rights, which whoever wrote a policy must not be able to write with.
struct ReadOnly<L>(L);

impl<L: Lookup> Lookup for ReadOnly<L> {
    fn get<'a>(&'a self, need: &Need<'_>) -> Result<Found<'a>, Halt> {
        let (Need::Call(call) | Need::Shared { source: Shared::Call { call, .. }, .. }) = need
        else {
            return self.0.get(need);
        };
        match call {
            Call { body: Some(_), destination: Destination::ApiServer(path) }
                if !path.starts_with("/apis/authorization.k8s.io/") =>
            {
                Ok(Err("a scan only reads, and makes no POST but an access review"))
            }
            _ => self.0.get(need),
        }
    }
}
