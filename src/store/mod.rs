//! Turns documents into a [`Snapshot`]: compiles each when it changes, and links them all.

mod admission;
mod files;
mod glass;
mod limits;
mod mirror;
mod outline;
mod rights;

use std::sync::Arc;

pub use admission::rules;
pub use files::FileSource;
pub use glass::{audit_only_entries, is_audit_only};
pub use limits::Room;
pub use mirror::{Mirror, Stored};
pub use rights::{Account, Requirement, missing_for_all, missing_for_duties, requirements};

use crate::dialect;
use crate::model::access::Reach;
use crate::model::background::Duty;
use crate::model::budget::Halt;
use crate::model::compile_budget;
use crate::model::dialect::{Dialect, Mode, Settings};
use crate::model::json::{Arena, Json};
use crate::model::kinds::Scope;
use crate::model::library::Library;
use crate::model::lookup::Lookup;
use crate::model::manifest::Document;
use crate::model::policy::{Policy, PolicyId, PolicyKind, Presentation};
use crate::model::program::{FailurePolicy, OwnHook};
use crate::model::reference::Reference;
use crate::model::snapshot::Snapshot;
use crate::model::spec::{Diagnostic, Diagnostics, Field, Severity, nearest};

fn all_kinds() -> impl Iterator<Item = (&'static dyn Dialect, &'static PolicyKind)> {
    dialect::ALL.iter().flat_map(|dialect| dialect.kinds().iter().map(|kind| (*dialect, kind)))
}

pub fn kinds() -> impl Iterator<Item = &'static PolicyKind> {
    all_kinds().map(|(_, kind)| kind)
}

/// The kinds that usher reads from a cluster.
pub fn watched_kinds(settings: &Settings) -> impl Iterator<Item = &'static PolicyKind> {
    let read = all_kinds().filter(|(dialect, _)| dialect.reads_cluster(settings));
    read.map(|(_, kind)| kind).filter(|kind| !kind.versions.is_empty())
}

/// The kinds that usher reads from a cluster only to say that it does not run them.
pub fn unrun_kinds(settings: &Settings) -> impl Iterator<Item = &'static PolicyKind> {
    let read = all_kinds().filter(|(dialect, _)| dialect.reads_cluster(settings));
    read.filter(|(dialect, kind)| dialect.only_warns_of(kind.kind)).map(|(_, kind)| kind)
}

/// Whether `policy` is of one of the [`unrun_kinds`].
pub fn is_unrun(policy: &Policy) -> bool {
    dialect_of(policy).is_some_and(|dialect| dialect.only_warns_of(&policy.id.kind))
}

/// The kinds that usher has a CustomResourceDefinition for.
pub fn defined_kinds() -> impl Iterator<Item = (&'static PolicyKind, Presentation)> {
    all_kinds().filter_map(|(dialect, kind)| Some((kind, dialect.presentation(kind)?)))
}

/// The webhooks of the built-in validators that are on.
pub fn own_hooks(settings: &Settings) -> impl Iterator<Item = &'static OwnHook> {
    dialect::ALL.iter().flat_map(|dialect| dialect.own_hooks(settings))
}

/// The kind of policy that a document is or, by a slip in its group or kind or by being cut short
/// there, is meant to be.
fn recognize(document: &Document<'_>) -> Option<(&'static dyn Dialect, &'static PolicyKind)> {
    let ((group, version), name) = (document.group_and_version(), document.kind());
    let close = |typed, known| nearest(typed, [known]).is_some();
    let exact =
        all_kinds().find(|(_, kind)| kind.group == group && [name, "*"].contains(&kind.kind));
    exact.or_else(|| {
        all_kinds().filter(|(_, kind)| !kind.versions.is_empty()).find(|(_, kind)| {
            let group_slipped = close(group, kind.group) || version == kind.group;
            let is_cut = document.json.get("metadata").is_none() && kind.kind.starts_with(name);
            (kind.group == group && (is_cut || close(name, kind.kind)))
                || (kind.kind == name && group_slipped)
        })
    })
}

/// Compiles a document if it is a policy. One with mistakes compiles too, and carries them.
pub fn compile(document: &Document<'_>) -> Option<Policy> {
    compile_in(document, Room::OfPolicy)
}

/// As [`compile`]. A policy that needs more than its `room` carries that as its one mistake.
fn compile_in(document: &Document<'_>, room: Room) -> Option<Policy> {
    let (dialect, kind) = recognize(document)?;
    let compile = |content: Json<'_>| compile_content(dialect, kind, document, content);
    Some(limits::compile_within(document.json, room, compile))
}

/// `content` is the whole of `document`, or a part.
fn compile_content(
    dialect: &dyn Dialect,
    kind: &PolicyKind,
    document: &Document<'_>,
    content: Json<'_>,
) -> Policy {
    let namespace = match (kind.scope, document.namespace()) {
        (Scope::Cluster, _) => "",
        (Scope::Namespaced, "") => "default",
        (Scope::Namespaced, namespace) => namespace,
    };
    let kind_name = if kind.kind == "*" { document.kind() } else { kind.kind };
    let name = match document.name() {
        "" => document.json.at_path(&["metadata", "generateName"]).text(),
        name => name,
    };
    let reference = Reference {
        kind: kind_name.to_owned(),
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        ..Reference::of(document.json)
    };
    let reporting = dialect.reporting(kind_name, document.json);
    let id = PolicyId::of(dialect.voice(), reference, reporting, content);

    let diagnostics = Diagnostics::default();
    let root = Field::root(content, &diagnostics);
    let (group, version) = document.group_and_version();
    if let Some(preferred) = kind.versions.first()
        && (group != kind.group || !kind.versions.contains(&version))
    {
        let found = document.api_version();
        root.get("apiVersion").fail(format!("expected {}/{preferred}, found {found}", kind.group));
    }
    if document.kind() != kind_name {
        root.get("kind")
            .fail(format!("unknown kind {}; did you mean {kind_name}?", document.kind()));
    }
    if name.is_empty() {
        root.get("metadata").get("name").required_string();
    }
    let body = dialect.compile(&id, &root);

    let lookups = diagnostics.take_lookups();
    let diagnostics = placed(diagnostics, document);
    let origin = document.place.as_ref().map(|place| (place.file.into(), place.line_of("")));
    let policy = Policy { id, origin, diagnostics, lookups, body, bytes: 0, past_limit: None };
    policy.id.profile.statistics.name_rules(dialect.rule_names(&policy));
    policy
}

fn placed(diagnostics: Diagnostics, document: &Document<'_>) -> Vec<Diagnostic> {
    let mut diagnostics = diagnostics.into_vec();
    for diagnostic in &mut diagnostics {
        diagnostic.line = document.place.as_ref().map(|place| place.line_of(&diagnostic.path));
    }
    diagnostics.sort_by_key(|diagnostic| diagnostic.line);
    diagnostics
}

/// As [`compile`], and a sound policy is also held against the schemas that `lookup` knows.
pub fn check(
    document: &Document<'_>,
    room: Room,
    arena: &Arena,
    lookup: &dyn Lookup,
) -> Result<Option<Policy>, Halt> {
    let (Some(mut policy), Some((dialect, _))) = (compile_in(document, room), recognize(document))
    else {
        return Ok(None);
    };
    if policy.diagnostics.iter().all(|found| found.severity == Severity::Warning) {
        let diagnostics = Diagnostics::default();
        let check =
            || dialect.check_types(&Field::root(document.json, &diagnostics), arena, lookup);
        let (checked, bytes) = compile_budget::within(limits::POLICY_BYTES, check);
        checked?;
        if bytes.is_err() {
            diagnostics.take();
            let message =
                "its types were not checked, since that is past the limit of 64 MiB of memory";
            Field::root(document.json, &diagnostics).report(Severity::Warning, message);
        }
        policy.diagnostics.extend(placed(diagnostics, document));
    }
    Ok(Some(policy))
}

/// What is to be said about replacing `old` with `new`.
fn check_change(old: Json<'_>, new: &Document<'_>) -> Vec<Diagnostic> {
    let diagnostics = Diagnostics::default();
    if let Some((dialect, _)) = recognize(new) {
        dialect.check_change(old, &Field::root(new.json, &diagnostics));
    }
    diagnostics.into_vec()
}

pub fn link(mut policies: Vec<Arc<Policy>>, library: Library, settings: &Settings) -> Snapshot {
    policies.sort_by(|a, b| a.id.key().cmp(&b.id.key()));
    let policies: Arc<[Arc<Policy>]> = policies.into();
    let mut check = admission::program(&policies, settings);
    if settings.audit_only.iter().any(|entry| entry == glass::ALL) {
        check.class.failure_policy = FailurePolicy::Ignore;
    }
    let mut programs = Vec::from_iter((settings.mode != Mode::Scan).then_some(check));
    for dialect in dialect::ALL {
        let own = span(&policies, |id| id.voice.name.cmp(dialect.voice().name));
        let mut linked = dialect.link(own, &library, settings);
        limits::break_programs(&mut linked, own);
        programs.extend(glass::apply(
            linked,
            own,
            dialect.merges_by_namespace(),
            &settings.audit_only,
        ));
    }
    Snapshot::new(policies, library, programs)
}

/// The rules of `policy`, the generated ones included.
pub fn rule_names(policy: &Policy) -> Vec<String> {
    dialect::ALL.iter().flat_map(|dialect| dialect.rule_names(policy)).collect()
}

/// The rules of `policy` that generate or change other objects.
pub fn duties(policy: &Policy) -> &[Duty] {
    dialect_of(policy).map_or(&[], |dialect| dialect.duties(policy))
}

/// All that a namespaced `policy` can read, write or call. It may refer to `others`.
fn reach(policy: &Policy, others: &[Arc<Policy>]) -> Reach {
    dialect_of(policy).map(|dialect| dialect.reach(policy, others)).unwrap_or_default()
}

/// Whether `policy` acts as one with the others of its dialect and namespace.
pub fn is_merged(policy: &Policy) -> bool {
    dialect_of(policy).is_some_and(|dialect| dialect.merges_by_namespace())
}

fn dialect_of(policy: &Policy) -> Option<&'static dyn Dialect> {
    dialect::ALL.iter().copied().find(|dialect| dialect.voice().name == policy.id.voice.name)
}

/// What a server with these settings would not heed of `policy`, which is compiled from `json`.
pub fn unheeded(policy: &Policy, json: Json<'_>, settings: &Settings) -> Vec<Diagnostic> {
    let diagnostics = Diagnostics::default();
    dialect_of(policy)
        .inspect(|it| it.unheeded(policy, &Field::root(json, &diagnostics), settings));
    diagnostics.into_vec()
}

/// The run of sorted `policies` for which `order` is equal.
fn span(
    policies: &[Arc<Policy>],
    order: impl Fn(&PolicyId) -> std::cmp::Ordering,
) -> &[Arc<Policy>] {
    let start = policies.partition_point(|policy| order(&policy.id).is_lt());
    let end = policies.partition_point(|policy| order(&policy.id).is_le());
    policies.get(start..end).unwrap_or_default()
}

/// All that is to be said about `candidate` among the sorted `policies` of a snapshot, where it
/// takes the place of any with its name.
pub fn diagnose(candidate: &Policy, policies: &[Arc<Policy>]) -> Vec<Diagnostic> {
    let id = &candidate.id;
    let neighbours = span(policies, |other| {
        (other.voice.name, &other.namespace).cmp(&(id.voice.name, &id.namespace))
    });
    let (namesakes, peers): (Vec<&Policy>, Vec<&Policy>) =
        neighbours.iter().map(|policy| &**policy).partition(|policy| policy.id.key() == id.key());
    let mut diagnostics = candidate.diagnostics.clone();
    for dialect in dialect::ALL.iter().filter(|dialect| dialect.voice().name == id.voice.name) {
        diagnostics.extend(dialect.advise(candidate, &peers));
    }
    let earlier = namesakes.first().filter(|first| !Arc::ptr_eq(&first.id, id));
    if let (Some((file, line)), Some(_)) =
        (earlier.and_then(|first| first.origin.as_ref()), &candidate.origin)
    {
        diagnostics.push(Diagnostic {
            severity: Severity::Warning,
            path: "metadata.name".to_owned(),
            message: format!(
                "{file}:{line} has the same name; usher runs both, a cluster keeps one"
            ),
            line: None,
        });
    }
    diagnostics
}
