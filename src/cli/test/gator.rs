//! Runs the suites that were written for `gator verify`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail};
use usher_core::budget::Budget;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::outcome::Status;
use usher_core::program::Phase;
use usher_core::request::{Draft, Operation, Request};
use usher_core::spec::{Field, Severity};
use usher_core::text::count;
use usher_core::time_and_seed::TimeAndSeed;
use usher_engine::input::Input;
use usher_expr::regex::Regex;

use super::judge::{Grade, Judgement};
use super::report::{CaseReport, SuiteReport};
use super::run::Shared;
use super::selector::{Part, Selector};
use crate::cli::simulation::{Policies, Run, Simulation, read_fields};
use crate::dialects::UNCONFIGURED;

const GROUP: &str = "test.gatekeeper.sh";

/// One template with one constraint.
struct Test<'a> {
    name: &'a str,
    path: String,
    /// The template, the constraint, and any ExpansionTemplates.
    policies: Vec<PathBuf>,
    /// Whether the constraint is expected not to fit the template's schema.
    is_invalid: bool,
    is_skipped: bool,
    cases: Vec<Case<'a>>,
}

/// One object, and the violations that it is expected to have.
struct Case<'a> {
    name: &'a str,
    path: String,
    is_skipped: bool,
    object: PathBuf,
    inventory: Vec<PathBuf>,
    assertions: Vec<Assertion<'a>>,
}

struct Assertion<'a> {
    /// Absent for at least one.
    violations: Option<usize>,
    /// Only the violations whose message holds this are counted.
    message: Option<(&'a str, Regex)>,
}

pub fn is_suite(document: &Document<'_>) -> bool {
    (document.group_and_version().0, document.kind()) == (GROUP, "Suite")
}

/// A suite's file may have any name. One that names the group and cannot be parsed counts, so that it fails.
pub fn holds_suite(path: &Path) -> bool {
    let arena = Arena::new();
    path.extension().is_some_and(|it| it == "yaml" || it == "yml")
        && std::fs::read_to_string(path).is_ok_and(|text| text.contains(GROUP))
        && Input::named(path)
            .read_any(&arena)
            .map_or(true, |documents| documents.iter().any(is_suite))
}

impl<'a> Test<'a> {
    fn read(field: &Field<'a>, folder: &Path, is_skipped: bool) -> Self {
        field.only(&["cases", "constraint", "expansion", "invalid", "name", "skip", "template"]);
        let required = ["template", "constraint"].map(|key| field.get(key).required_string());
        let files = required.into_iter().chain(field.get("expansion").string());
        Self {
            name: field.get("name").string().unwrap_or_default(),
            path: field.path().to_owned(),
            policies: files.map(|file| folder.join(file)).collect(),
            is_invalid: field.get("invalid").boolean() == Some(true),
            is_skipped: is_skipped || field.get("skip").boolean() == Some(true),
            cases: field.get("cases").items().iter().map(|case| Case::read(case, folder)).collect(),
        }
    }
}

const SKIPPED: &str = "the suite says skip";

impl<'a> Case<'a> {
    fn read(field: &Field<'a>, folder: &Path) -> Self {
        field.only(&["assertions", "inventory", "name", "object", "skip"]);
        Self {
            name: field.get("name").string().unwrap_or_default(),
            path: field.path().to_owned(),
            is_skipped: field.get("skip").boolean() == Some(true),
            object: folder.join(field.get("object").required_string()),
            inventory: field
                .get("inventory")
                .strings()
                .into_iter()
                .map(|file| folder.join(file))
                .collect(),
            assertions: field.get("assertions").items().iter().map(Assertion::read).collect(),
        }
    }

    /// In the words of the other suites.
    fn expected(&self) -> &'static str {
        if self.assertions.iter().all(|it| it.violations == Some(0)) { "pass" } else { "fail" }
    }
}

impl<'a> Assertion<'a> {
    fn read(field: &Field<'a>) -> Self {
        let violations = field.only(&["message", "violations"]).get("violations");
        let compile = |pattern| match Regex::new(pattern, &|_| Ok(())) {
            Ok(Ok(regex)) => Some((pattern, regex)),
            _ => {
                field.get("message").fail("expected a regular expression");
                None
            }
        };
        Self {
            // Without quotes, YAML reads the two words as booleans.
            violations: match violations.json {
                Json::Null | Json::Bool(true) | Json::String("yes") => None,
                Json::Bool(false) | Json::String("no") => Some(0),
                Json::Int(number @ 0..) => Some(number as usize),
                _ => {
                    violations.fail("expected yes, no or a number");
                    None
                }
            },
            message: field.get("message").string().and_then(compile),
        }
    }

    /// Why it does not hold.
    fn mismatch(&self, messages: &[&str]) -> Option<String> {
        let is_counted = |message: &str| {
            self.message
                .as_ref()
                .is_none_or(|(_, regex)| regex.is_match(message, &Budget::offline()) == Ok(true))
        };
        let found = messages.iter().filter(|message| is_counted(message)).count();
        let wanted = self
            .violations
            .map_or("a violation".to_owned(), |it| count(it, "violation", "violations"));
        let with = self
            .message
            .as_ref()
            .map(|(pattern, _)| format!(" with {pattern:?}"))
            .unwrap_or_default();
        self.violations
            .map_or(found == 0, |wanted| wanted != found)
            .then(|| format!("expected {wanted}{with}, found {found}"))
    }
}

pub fn suite<'a>(
    arena: &'a Arena,
    document: &Document<'a>,
    folder: &Path,
    selector: &Selector,
    shared: &Shared,
    report: &mut SuiteReport,
) -> anyhow::Result<()> {
    report.name = document.name().to_owned();
    let tests = read_fields(arena, document, |root| {
        let is_skipped =
            root.only(&["apiVersion", "kind", "metadata", "skip", "tests"]).get("skip").boolean()
                == Some(true);
        Vec::from_iter(
            root.get("tests").items().iter().map(|test| Test::read(test, folder, is_skipped)),
        )
    })?;
    for test in tests.iter().filter(|test| selector.admits(Part::Policy, test.name)) {
        let mut add = |name: &str, path: &str, expected, judgement| {
            let line = || document.place.as_ref().map(|place| place.line_of(path));
            report.cases.push(CaseReport::new(
                (test.name, "", expected),
                "",
                name.to_owned(),
                judgement,
                line,
            ));
        };
        let loaded = if test.is_skipped {
            Err(Judgement::new(Grade::Skipped, SKIPPED))
        } else {
            sound(Policies::read(arena, &test.policies)?, test.is_invalid)
        };
        if test.is_invalid {
            add(
                "",
                &test.path,
                "error",
                loaded.err().unwrap_or(Judgement::failed("the constraint is valid")),
            );
            continue;
        }
        for case in test.cases.iter().filter(|case| selector.admits(Part::Resource, case.name)) {
            let judgement = match &loaded {
                _ if case.is_skipped => Judgement::new(Grade::Skipped, SKIPPED),
                Ok(policies) => judge(policies, case, shared)
                    .unwrap_or_else(|error| Judgement::failed(format!("{error:#}"))),
                Err(judgement) => judgement.clone(),
            };
            add(case.name, &case.path, case.expected(), judgement);
        }
    }
    Ok(())
}

/// The error is what becomes of the test if the template or the constraint has a mistake.
fn sound(policies: Policies<'_>, expects_mistake: bool) -> Result<Policies<'_>, Judgement> {
    let mut all = Vec::from_iter(policies.sources.iter().map(|it| Arc::clone(&it.policy)));
    if all.len() < 2 || !all.iter().all(|it| usher_gatekeeper::is_own(it)) {
        return Err(Judgement::failed("expected one ConstraintTemplate and one constraint"));
    }
    let in_order = all.clone();
    all.sort_by(|a, b| a.id.key().cmp(&b.id.key()));
    for (position, policy) in in_order.iter().enumerate() {
        let mistakes = UNCONFIGURED.diagnose(policy, &all);
        if let Some(mistake) = mistakes.iter().find(|it| it.severity != Severity::Warning) {
            let said = format!("{}: {mistake}", policy.id);
            let passed =
                || (expects_mistake && position == 1).then(|| Judgement::new(Grade::Passed, ""));
            return Err(Judgement::unsupported(&said)
                .or_else(passed)
                .unwrap_or(Judgement::failed(said)));
        }
    }
    Ok(policies)
}

fn judge(policies: &Policies<'_>, case: &Case<'_>, shared: &Shared) -> anyhow::Result<Judgement> {
    anyhow::ensure!(!case.assertions.is_empty(), "a case needs at least one assertion");
    let arena = &Arena::new();
    let [object] = Input::named(&case.object)
        .read_any(arena)?
        .try_into()
        .ok()
        .context("the file of the object must hold one document")?;
    let mut inventory = Vec::new();
    for file in &case.inventory {
        inventory.extend(Input::named(file).read_any(arena)?.iter().map(|document| document.json));
    }
    let review = (object.kind() == "AdmissionReview").then(|| object.json.at("request"));
    let mut configuration = shared.configuration.clone();
    configuration.dialects.gatekeeper.reviews_objects = review.is_none();
    configuration.dialects.gatekeeper.inventory = Some(inventory.iter().copied().collect());
    let simulation =
        Simulation::new(policies, &[], &inventory, shared.setup(), "default", &configuration);
    let request =
        request(arena, review.unwrap_or(Json::object(arena, &[("object", object.json)])))?;
    let lookup = simulation.lookup(arena);
    let admission = simulation.run(
        arena,
        request,
        Run { first: Phase::Validate, ..Run::at(TimeAndSeed::now()) },
        &lookup,
    )?;

    let violations = admission
        .validation
        .outcomes
        .iter()
        .filter(|it| matches!(it.status, Status::Fail | Status::Error));
    let messages = Vec::from_iter(violations.map(|it| it.message));
    let mismatch = case.assertions.iter().find_map(|assertion| assertion.mismatch(&messages));
    Ok(Judgement {
        found: if messages.is_empty() { "pass" } else { "fail" },
        message: messages.join("\n"),
        ..mismatch.map_or(Judgement::new(Grade::Passed, ""), Judgement::failed)
    })
}

/// A review in a suite leaves out most of what follows from its object.
fn request<'a>(arena: &'a Arena, given: Json<'a>) -> anyhow::Result<Request<'a>> {
    let operation = Operation::parse(given.at("operation").text()).unwrap_or(Operation::Create);
    let (object, old_object) = (given.at("object"), given.at("oldObject"));
    if object.is_null() && old_object.is_null() {
        bail!("the review has neither an object nor an oldObject");
    }
    // Kubernetes' own checks of an update need the old object, and gator's do not.
    let stand_in =
        if old_object.is_null() && operation == Operation::Update { object } else { old_object };
    let draft =
        Draft { operation, resource: "", user_info: Json::Null, object, old_object: stand_in };
    let drafted = draft.into_request(arena)?.json;
    let json = given
        .members()
        .iter()
        .filter(|(_, value)| !value.is_null())
        .fold(drafted, |json, (key, value)| json.with(arena, key, *value));
    let request = Request::read(json)?;
    Ok(Request { old_object, json: json.with(arena, "oldObject", old_object), ..request })
}
