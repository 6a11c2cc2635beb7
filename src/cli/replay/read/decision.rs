//! One line of usher's decision log.

use usher_core::json::{Arena, Json};
use usher_core::policy::PolicyId;
use usher_core::program::Phase;
use usher_core::request::Request;
use usher_core::text::qualified;

use super::patch::apply_operations;
use super::{Entry, Fault, Past, Record, time};

/// The highest format version that is understood.
pub const VERSION: i64 = 1;

/// What usher answered in one line of a decision log.
pub struct Call<'a> {
    pub phase: Phase,
    pub allowed: bool,
    pub message: &'a str,
    /// Whether it is the one call of its phase on which a new policy runs.
    pub is_lead: bool,
    pub is_redacted: bool,
    /// The object as the patch left it.
    pub patched: Json<'a>,
    /// The programs that the request selected in both phases, in the order in which they run.
    pub programs: Vec<Selected<'a>>,
    results: &'a [Json<'a>],
}

/// A policy that a recorded call has selected.
pub struct Selected<'a> {
    pub policy: Named<'a>,
    pub phase: Phase,
    pub ran: bool,
    pub companions: &'a [Json<'a>],
}

/// A policy as a line names it.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    name: &'a str,
    pub json: Json<'a>,
}

impl<'a> Named<'a> {
    pub fn new(json: Json<'a>) -> Self {
        Self { name: json.at("name").text(), json }
    }

    pub fn is(self, id: &PolicyId) -> bool {
        let field = |key| self.json.at(key).text();
        self.name == &*id.name
            && (field("dialect"), field("namespace"), self.name, field("kind")) == id.key()
    }

    pub fn is_this_version_of(self, id: &PolicyId) -> bool {
        let version = u64::from_str_radix(self.json.at("version").text(), 16);
        self.is(id) && version == Ok(id.profile.version)
    }
}

/// As [`PolicyId`] shows itself.
impl std::fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [kind, namespace] = ["kind", "namespace"].map(|key| self.json.at(key).text());
        write!(f, "{kind} {}", qualified(namespace, self.name))
    }
}

impl<'a> Call<'a> {
    pub fn results(&self) -> impl Iterator<Item = Named<'a>> + use<'a> {
        self.results.iter().copied().map(Named::new)
    }

    /// The results that denied the request.
    pub fn denials(&self) -> impl Iterator<Item = Named<'a>> + use<'a> {
        let denies = |result: &&Json<'_>| {
            matches!(result.at("result").text(), "fail" | "error")
                && result.at("action").text() == "deny"
        };
        let results = if self.allowed { &[] } else { self.results };
        results.iter().filter(denies).copied().map(Named::new)
    }

    /// The results that changed the object.
    pub fn mutations(&self) -> impl Iterator<Item = Named<'a>> + use<'a> {
        let results = if self.phase == Phase::Mutate { self.results } else { &[] };
        let mutated = results.iter().filter(|result| result.at("mutated") == Json::Bool(true));
        mutated.copied().map(Named::new)
    }
}

fn phase(holder: Json<'_>) -> Result<Phase, Fault> {
    let named = Phase::ALL.into_iter().find(|phase| phase.as_str() == holder.at("phase").text());
    named.ok_or_else(|| Fault::of("phase must be mutate or validate"))
}

fn flag(holder: Json<'_>, key: &str) -> Result<bool, Fault> {
    match holder.at(key) {
        Json::Bool(value) => Ok(value),
        _ => Err(Fault::of(format!("{key} must be true or false"))),
    }
}

fn list<'a>(holder: Json<'a>, key: &str) -> Result<&'a [Json<'a>], Fault> {
    match holder.at(key) {
        found @ (Json::Array(_) | Json::Null) => Ok(found.items()),
        _ => Err(Fault::of(format!("{key} must be a list"))),
    }
}

pub fn read<'a>(arena: &'a Arena, line: Json<'a>) -> Result<Entry<'a>, Fault> {
    match line.get("version") {
        Some(Json::Int(1..=VERSION)) => {}
        Some(Json::Int(later)) if later > VERSION => return Err(Fault::Version(later)),
        Some(_) => return Err(Fault::of("version must be a whole number from 1")),
        None => return Err(Fault::of("expected a decision of usher or a Kubernetes audit event")),
    }
    if let Json::Int(dropped @ 0..) = line.at("dropped") {
        return Ok(Entry::Gap(dropped.unsigned_abs()));
    }
    let request = Request::read(line.at("review").at("request")).map_err(Fault::of)?;
    let selected = |json: &Json<'a>| {
        Ok(Selected {
            policy: Named::new(*json),
            phase: phase(*json)?,
            ran: flag(*json, "ran")?,
            companions: list(*json, "with")?,
        })
    };
    let call = Call {
        phase: phase(line)?,
        allowed: flag(line, "allowed")?,
        message: line.at("message").text(),
        is_lead: flag(line, "lead")?,
        is_redacted: line.at("redacted") == Json::Bool(true),
        patched: apply_operations(arena, request.object, list(line, "patch")?)
            .ok_or_else(|| Fault::of("the patch does not apply to the object"))?,
        programs: list(line, "policies")?.iter().map(selected).collect::<Result<_, Fault>>()?,
        results: list(line, "results")?,
    };
    let time = time(line, "time")?;
    let lookups = list(line, "lookups")?;
    Ok(Entry::Record(Box::new(Record { request, time, lookups, past: Past::Call(call) })))
}
