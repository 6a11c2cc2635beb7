//! `usher apply --expand`: the objects that constraints see besides the manifests.

use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::outcome::Status;

use crate::cli::check::CheckedPolicy;
use crate::cli::simulation::{Policies, Simulation, Write};
use crate::cli::{Verdict, complain};

/// As `gator expand` does, it prints them by descending name.
pub fn print<'a>(
    arena: &'a Arena,
    cluster: &'a Simulation<'a>,
    policies: &Policies<'_>,
    manifests: &[Document<'a>],
) -> anyhow::Result<Verdict> {
    let checked =
        policies.sources.iter().map(|source| CheckedPolicy::new(&source.policy, &cluster.snapshot));
    let mut problems =
        Vec::from_iter(checked.filter(|it| it.broken).flat_map(|it| Vec::from_iter(it.lines())));
    let mut objects = Vec::<Json<'_>>::new();
    for manifest in manifests {
        let admission = cluster.admit(arena, Write::of(manifest.json))?;
        let outcomes = admission.mutation.outcomes.iter().chain(&admission.background.outcomes);
        for outcome in outcomes.filter(|it| it.policy.dialect.name == usher_gatekeeper::NAME) {
            let failure = (outcome.status == Status::Error).then_some(outcome.message);
            problems
                .extend(failure.map(|cause| format!("{}: {cause}", admission.mutation.request)));
            objects.extend(outcome.writes.iter().map(|write| write.after));
        }
    }
    objects.sort_by_key(|it| std::cmp::Reverse(it.at_path(&["metadata", "name"]).text()));
    for object in objects {
        crate::cli::print(&format!("---\n{}", serde_saphyr::to_string(&object)?))?;
    }
    problems.iter().for_each(|line| complain(format_args!("{line}")));
    Ok(Verdict::failed_if(!problems.is_empty()))
}
