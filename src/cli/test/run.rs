//! Runs one file of suites. Each file that a suite names is read once, and each resource is
//! admitted once for all the cases that see the same request.

use std::collections::hash_map::Entry;
use std::path::Path;

use foldhash::HashMap;

use super::judge::{Judgement, Target};
use super::report::{CaseReport, SuiteReport};
use super::selector::{Part, Selector};
use super::suite::{Expectation, Reference, Suite};
use crate::cli::simulation::{
    Admission, Policies, Setup, Simulation, User, Values, Write, read_context, read_fields,
    read_manifests, read_payloads, read_settings,
};
use crate::model::dialect::Settings;
use crate::model::json::{Arena, Json};
use crate::model::manifest::{Document, Input};
use crate::model::request::PAYLOAD_KIND;

pub fn file(path: &Path, selector: &Selector, settings: &Settings) -> Vec<SuiteReport> {
    let (arena, folder) = (Arena::new(), path.parent().unwrap_or(path));
    let blank = || SuiteReport { file: path.display().to_string(), ..SuiteReport::default() };
    let unreadable = |error: String| vec![SuiteReport { error: Some(error), ..blank() }];
    let run = |document| {
        let mut report = blank();
        let outcome = suite(&arena, document, folder, selector, settings, &mut report);
        SuiteReport { error: outcome.err().map(|error| format!("{error:#}")), ..report }
    };
    match Input::named(path).read_any(&arena) {
        Ok(documents) if documents.is_empty() => unreadable("the file holds no suite".to_owned()),
        Ok(documents) => documents.iter().map(run).collect(),
        Err(error) => unreadable(error.to_string()),
    }
}

fn suite<'a>(
    arena: &'a Arena,
    document: &Document<'a>,
    folder: &Path,
    selector: &Selector,
    settings: &Settings,
    report: &mut SuiteReport,
) -> anyhow::Result<()> {
    let mut suite = read_fields(arena, document, |root| Suite::read(arena, root, folder))?;
    report.name = suite.name.to_owned();
    let mut expectations = std::mem::take(&mut suite.expectations);
    expectations.retain(|wanted| {
        selector.admits(Part::Policy, wanted.policy) && selector.admits(Part::Rule, wanted.rule)
    });
    if expectations.is_empty() {
        return Ok(());
    }
    let policies = Policies::read(arena, &suite.policies)?;
    let targets: Vec<_> =
        expectations.iter().map(|wanted| Target::find(&policies, wanted)).collect();
    // The other files of a suite that cannot run may be in forms that usher does not read.
    let (resources, simulation) = match targets.iter().any(Result::is_ok) {
        true => load(arena, suite, folder, &policies, settings)?,
        false => (
            Vec::new(),
            Simulation::new(&policies, &[], &[], Setup::default(), "default", settings),
        ),
    };
    let mut run = Run {
        arena,
        simulation: &simulation,
        resources: &resources,
        admissions: HashMap::default(),
        patched: HashMap::default(),
    };
    for (wanted, target) in expectations.iter().zip(&targets) {
        for (name, position) in run.cases(wanted, target.is_ok()) {
            if !selector.admits(Part::Resource, &name) {
                continue;
            }
            let judgement = match (target, position) {
                (Err(settled), _) => settled.clone(),
                (Ok(_), None) => Judgement::failed("the suite has no such resource"),
                (Ok(target), Some(position)) => run.judge(wanted, target, position)?,
            };
            let kind =
                position.and_then(|position| resources.get(position)).map_or("", Document::kind);
            let line = || Some(document.place.as_ref()?.line_of(&wanted.path));
            report.cases.push(CaseReport::new(wanted, kind, name, judgement, line));
        }
    }
    Ok(())
}

fn load<'a>(
    arena: &'a Arena,
    suite: Suite<'a>,
    folder: &Path,
    policies: &Policies<'_>,
    settings: &Settings,
) -> anyhow::Result<(Vec<Document<'a>>, Simulation<'a>)> {
    let mut setup = Setup { mocks: suite.mocks, ..Setup::default() };
    match (suite.values, &suite.values_file) {
        (Some(values), _) => setup.values = values,
        (None, Some(path)) => {
            setup.values = read_settings(arena, path, |root| Values::read(arena, root))?
        }
        (None, None) => {}
    }
    if let Some(path) = &suite.user {
        setup.user = read_settings(arena, path, |root| User::read(arena, root))?;
    }
    let mut resources = read_manifests(arena, &suite.resources)?;
    // Of two with one name, Kyverno tests the first.
    let mut seen = foldhash::HashSet::default();
    resources.retain(|one| {
        seen.insert((one.api_version(), one.kind(), namespace_of(one), one.name()))
            || one.name().is_empty()
    });
    let (payloads, mut context) = (read_payloads(arena, &suite.payloads)?, Vec::new());
    for path in &suite.context {
        context.extend(read_context(arena, path, folder)?);
    }
    let simulation = Simulation::new(policies, &resources, &context, setup, "default", settings);
    resources.extend(payloads);
    Ok((resources, simulation))
}

fn namespace_of<'a>(document: &Document<'a>) -> &'a str {
    Some(document.namespace()).filter(|namespace| !namespace.is_empty()).unwrap_or("default")
}

struct Run<'r> {
    arena: &'r Arena,
    simulation: &'r Simulation<'r>,
    resources: &'r [Document<'r>],
    /// By resource, operation and the policy whose values shape the request.
    admissions: HashMap<(usize, Option<&'static str>, Option<&'r str>), Admission<'r>>,
    patched: HashMap<&'r Path, Vec<Json<'r>>>,
}

impl<'r> Run<'r> {
    /// The name of each resource that an entry is about, and its position if the suite has it.
    fn cases(&self, wanted: &Expectation<'_>, runs: bool) -> Vec<(String, Option<usize>)> {
        let all = self.resources.iter().enumerate().filter(|_| runs);
        let mut cases = Vec::new();
        if wanted.resources.is_empty() {
            cases
                .extend(all.clone().map(|(position, one)| (one.name().to_owned(), Some(position))));
            cases.extend(cases.is_empty().then(|| (String::new(), None)));
        }
        for reference @ Reference { kind, namespace, name } in &wanted.resources {
            let is_named = |one: &Document<'_>| {
                one.name() == *name
                    && (one.kind() == PAYLOAD_KIND || ["", namespace_of(one)].contains(namespace))
            };
            let mut named: Vec<_> = all.clone().filter(|(_, one)| is_named(one)).collect();
            // Kyverno does not read the kind, so it is often wrong. It only tells namesakes apart.
            if named.iter().any(|(_, one)| one.kind() == *kind) {
                named.retain(|(_, one)| one.kind() == *kind);
            }
            cases.extend(named.is_empty().then(|| (reference.to_string(), None)));
            cases
                .extend(named.iter().map(|(position, _)| (reference.to_string(), Some(*position))));
        }
        cases
    }

    fn judge(
        &mut self,
        wanted: &'r Expectation<'_>,
        target: &Target<'r>,
        position: usize,
    ) -> anyhow::Result<Judgement> {
        let (arena, simulation) = (self.arena, self.simulation);
        let manifest = self.resources.get(position).map_or(Json::Null, |resource| resource.json);
        let singled_out = simulation.setup.values.single_out(Document::unplaced(manifest).name());
        let write = Write {
            manifest,
            operation: wanted.operation,
            policy: singled_out.then(|| target.policy_name()),
        };
        let admission = match self.admissions.entry((
            position,
            write.operation.map(|known| known.as_str()),
            write.policy,
        )) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(simulation.admit(arena, write)?),
        };
        let patched = match wanted.patched.as_ref().map(|path| (path, self.patched.entry(path))) {
            None => None,
            Some((_, Entry::Occupied(known))) => Some(known.into_mut()),
            Some((path, Entry::Vacant(slot))) => {
                let unpatched = target.judge(arena, wanted.result, admission, None)?;
                // Suites name a file that does not exist where the policy is not to match.
                if unpatched.found == "unmatched" && !path.exists() {
                    return Ok(unpatched);
                }
                let documents = read_manifests(arena, std::slice::from_ref(path))?;
                Some(slot.insert(
                    documents.iter().map(|one| simulation.as_sent(arena, one.json)).collect(),
                ))
            }
        };
        target.judge(arena, wanted.result, admission, patched.map(|objects| objects.as_slice()))
    }
}
