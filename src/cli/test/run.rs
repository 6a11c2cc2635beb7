//! Runs one file of suites. Each file that a suite names is read once, and each resource is
//! admitted once for all the cases that see the same request.

use std::collections::hash_map::Entry;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use foldhash::HashMap;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::request::PAYLOAD_KIND;
use usher_engine::input::Input;

use super::gator;
use super::judge::{Grade, Judgement, Target};
use super::report::{CaseReport, SuiteReport};
use super::selector::{Part, Selector};
use super::suite::{Expectation, Reference, Suite};
use super::written::{compare_all, identity, unlabelled};
use crate::cli::Configuration;
use crate::cli::coverage::Coverage;
use crate::cli::simulation::{
    Admission, BlockingProviders, Policies, Setup, Simulation, User, Values, Write, read_context,
    read_fields, read_manifests, read_payloads, read_settings,
};
use crate::providers::Outside;

/// What the flags say for all suites.
pub struct Shared {
    pub configuration: Configuration,
    /// Absent where nothing is contacted. Each suite has providers of its own, as it has Secrets.
    pub outside: Option<Outside>,
    pub coverage: Option<Arc<Mutex<Coverage>>>,
}

impl Shared {
    pub fn setup<'s>(&self) -> Setup<'s> {
        Setup { coverage: self.coverage.clone(), ..Setup::default() }
    }
}

pub fn file(path: &Path, selector: &Selector, shared: &Shared) -> Vec<SuiteReport> {
    let arena = Arena::new();
    let folder = path.parent().unwrap_or(path);
    let blank = || SuiteReport { file: path.display().to_string(), ..SuiteReport::default() };
    let unreadable = |error: String| vec![SuiteReport { error: Some(error), ..blank() }];
    let run = |document| {
        let mut report = blank();
        let run = if gator::is_suite(document) { gator::suite } else { suite };
        let outcome = run(&arena, document, folder, selector, shared, &mut report);
        SuiteReport { error: outcome.err().map(|error| format!("{error:#}")), ..report }
    };
    match Input::named(path).read_any(&arena) {
        Ok(documents) if documents.is_empty() => unreadable("the file holds no suite".to_owned()),
        Ok(documents) if documents.iter().any(gator::is_suite) => {
            documents.iter().filter(|it| gator::is_suite(it)).map(run).collect()
        }
        Ok(documents) => documents.iter().map(run).collect(),
        Err(error) => unreadable(error.to_string()),
    }
}

/// The cases of a Kyverno suite that names its files from `folder`. Nothing is contacted.
pub fn cases_of(
    document: &serde_json::Value,
    folder: &Path,
    configuration: &Configuration,
) -> anyhow::Result<Vec<CaseReport>> {
    let arena = &Arena::new();
    let shared = Shared { configuration: configuration.clone(), outside: None, coverage: None };
    let mut report = SuiteReport::default();
    suite(
        arena,
        &Document::unplaced(Json::view(arena, document)),
        folder,
        &Selector::default(),
        &shared,
        &mut report,
    )?;
    Ok(report.cases)
}

fn suite<'a>(
    arena: &'a Arena,
    document: &Document<'a>,
    folder: &Path,
    selector: &Selector,
    shared: &Shared,
    report: &mut SuiteReport,
) -> anyhow::Result<()> {
    let read = || read_fields(arena, document, |root| Suite::read(arena, root, folder));
    let mut first = read()?;
    report.name = first.name.to_owned();
    let mut expectations = std::mem::take(&mut first.expectations);
    expectations.retain(|wanted| {
        selector.admits(Part::Policy, wanted.policy) && selector.admits(Part::Rule, wanted.rule)
    });
    // Sources of two entries may share a name, so each has a cluster of its own.
    let mut first = Some(first);
    for alike in expectations.chunk_by(|a, b| a.clone_source == b.clone_source) {
        let mut suite = first.take().map_or_else(read, Ok)?;
        suite.context.extend(alike.first().and_then(|wanted| wanted.clone_source.clone()));
        report.cases.extend(entries(arena, document, folder, suite, alike, selector, shared)?);
    }
    Ok(())
}

fn entries<'a>(
    arena: &'a Arena,
    document: &Document<'a>,
    folder: &Path,
    suite: Suite<'a>,
    expectations: &[Expectation<'a>],
    selector: &Selector,
    shared: &Shared,
) -> anyhow::Result<Vec<CaseReport>> {
    let mut cases = Vec::new();
    let policies = Policies::read(arena, &suite.policies)?;
    let targets: Vec<_> =
        expectations.iter().map(|wanted| Target::find(&policies, wanted)).collect();
    // The other files of a suite that cannot run may be in forms that usher does not read.
    let (resources, simulation) = if targets.iter().any(Result::is_ok) {
        load(arena, suite, folder, &policies, shared)?
    } else {
        (
            Vec::new(),
            Simulation::new(
                &policies,
                &[],
                &[],
                Setup::default(),
                "default",
                &shared.configuration,
            ),
        )
    };
    let mut run = Run {
        arena,
        simulation: &simulation,
        resources: &resources,
        admissions: HashMap::default(),
        expected: HashMap::default(),
    };
    for (wanted, target) in expectations.iter().zip(&targets) {
        let line = || Some(document.place.as_ref()?.line_of(&wanted.path));
        if let Some(target) = target.as_ref().ok().filter(|target| target.has_targets()) {
            let any = wanted.resources.is_empty().then(Reference::default);
            for reference in wanted.resources.iter().chain(&any) {
                if selector.admits(Part::Resource, &reference.to_string()) {
                    let judgement = run.judge_targets(wanted, target, reference)?;
                    cases.push(CaseReport::new(
                        (wanted.policy, wanted.rule, wanted.result),
                        reference.kind,
                        reference.to_string(),
                        judgement,
                        line,
                    ));
                }
            }
            continue;
        }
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
            cases.push(CaseReport::new(
                (wanted.policy, wanted.rule, wanted.result),
                kind,
                name,
                judgement,
                line,
            ));
        }
    }
    Ok(cases)
}

fn load<'a>(
    arena: &'a Arena,
    suite: Suite<'a>,
    folder: &Path,
    policies: &Policies<'_>,
    shared: &Shared,
) -> anyhow::Result<(Vec<Document<'a>>, Simulation<'a>)> {
    let providers = BlockingProviders::start(shared.outside.clone())?;
    let mut setup = Setup { mocks: suite.mocks, providers, ..shared.setup() };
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
    let payloads = read_payloads(arena, &suite.payloads)?;
    let mut context = Vec::new();
    for path in &suite.context {
        context.extend(read_context(arena, path, folder)?);
    }
    let simulation =
        Simulation::new(policies, &resources, &context, setup, "default", &shared.configuration);
    resources.extend(payloads);
    Ok((resources, simulation))
}

fn namespace_of<'a>(document: &Document<'a>) -> &'a str {
    Some(document.namespace()).filter(|namespace| !namespace.is_empty()).unwrap_or("default")
}

/// The resource, the operation, and the policy whose values shape the request.
type Asked<'r> = (usize, Option<&'static str>, Option<&'r str>);

struct Run<'r> {
    arena: &'r Arena,
    simulation: &'r Simulation<'r>,
    resources: &'r [Document<'r>],
    admissions: HashMap<Asked<'r>, Rc<Admission<'r>>>,
    expected: HashMap<&'r Path, &'r [Json<'r>]>,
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

    fn admission(
        &mut self,
        wanted: &Expectation<'_>,
        target: &Target<'r>,
        position: usize,
    ) -> anyhow::Result<Rc<Admission<'r>>> {
        let arena = self.arena;
        let simulation = self.simulation;
        let manifest = self.resources.get(position).map_or(Json::Null, |resource| resource.json);
        let singled_out =
            simulation.test_values.has_own_variables(Document::unplaced(manifest).name());
        let write = Write {
            operation: wanted.operation,
            policy: singled_out.then(|| target.policy_name()),
            ..Write::of(manifest)
        };
        let key = (position, write.operation.map(|known| known.as_str()), write.policy);
        Ok(match self.admissions.entry(key) {
            Entry::Occupied(known) => Rc::clone(known.get()),
            Entry::Vacant(slot) => Rc::clone(slot.insert(Rc::new(simulation.admit(arena, write)?))),
        })
    }

    /// The objects in a file of the suite.
    fn expected(&mut self, path: &'r Path) -> anyhow::Result<&'r [Json<'r>]> {
        let arena = self.arena;
        let simulation = self.simulation;
        Ok(match self.expected.entry(path) {
            Entry::Occupied(known) => known.get(),
            Entry::Vacant(slot) => {
                let documents = read_manifests(arena, &[path.to_owned()])?;
                let objects = documents.iter().map(|one| simulation.as_sent(arena, one.json));
                slot.insert(arena.alloc_slice_fill_iter(objects))
            }
        })
    }

    fn judge(
        &mut self,
        wanted: &'r Expectation<'_>,
        target: &Target<'r>,
        position: usize,
    ) -> anyhow::Result<Judgement> {
        let arena = self.arena;
        let admission = self.admission(wanted, target, position)?;
        let judgement = target.judge(arena, wanted.result, &admission, None)?;
        if !wanted.generated.is_empty() && judgement.found == "pass" && wanted.result == "pass" {
            let mut expected = Vec::new();
            for path in &wanted.generated {
                expected
                    .extend(self.expected(path)?.iter().map(|object| unlabelled(arena, *object)));
            }
            let stored = |object| unlabelled(arena, self.simulation.as_sent(arena, object));
            let written = target.written(&admission).into_iter();
            let found: Vec<_> =
                written.map(|object| (stored(object), Rc::clone(&admission))).collect();
            return Ok(judgement.graded(compare_all(arena, &found, &expected, "generated")?));
        }
        // Suites name a file that does not exist where the policy is not to match.
        match wanted.patched.as_ref().filter(|path| judgement.found != "unmatched" || path.exists())
        {
            Some(path) => {
                target.judge(arena, wanted.result, &admission, Some(self.expected(path)?))
            }
            None => Ok(judgement),
        }
    }

    /// Every resource of the suite is a trigger. `reference` names a target or a trigger, or is empty.
    fn judge_targets(
        &mut self,
        wanted: &'r Expectation<'_>,
        target: &Target<'r>,
        reference: &Reference<'_>,
    ) -> anyhow::Result<Judgement> {
        let names = |object: Json<'_>| {
            let (_, namespace, name) = identity(object);
            ["", name].contains(&reference.name) && ["", namespace].contains(&reference.namespace)
        };
        let arena = self.arena;
        let mut found = Vec::new();
        let mut judgements = Vec::new();
        for position in 0..self.resources.len() {
            let admission = self.admission(wanted, target, position)?;
            let mut written = target.written(&admission);
            written.retain(|object| names(*object) || names(admission.mutation.request.subject()));
            let judgement = target.judge(arena, wanted.result, &admission, None)?;
            // A trigger that changes only other targets says nothing about this one.
            if judgement.found != "unmatched" && (judgement.found != "pass" || !written.is_empty())
            {
                judgements.push(judgement);
            }
            found.extend(written.into_iter().map(|object| (object, Rc::clone(&admission))));
        }
        let weight = |judgement: &Judgement| {
            ["skip", "pass", "error"].iter().position(|word| *word == judgement.found)
        };
        let judgement =
            judgements.into_iter().max_by_key(weight).unwrap_or_else(|| match wanted.result {
                "skip" => Judgement::new(Grade::Passed, ""),
                other => Judgement::failed(format!(
                    "expected {other}, but the rule changes no such target"
                )),
            });
        if let Some(path) = wanted.patched.as_ref()
            && wanted.result == "fail"
            && judgement.found == "pass"
            && compare_all(arena, &found, self.expected(path)?, "patched")?.is_difference()
        {
            return Ok(judgement.graded(Judgement::new(Grade::Passed, "")));
        }
        match wanted
            .patched
            .as_ref()
            .filter(|_| judgement.grade == Grade::Passed && !found.is_empty())
        {
            Some(path) => {
                Ok(judgement.graded(compare_all(arena, &found, self.expected(path)?, "patched")?))
            }
            None => Ok(judgement),
        }
    }
}
