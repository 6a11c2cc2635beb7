//! What the old and the new policies make of one request.

use serde::Serialize;
use serde_json::Value;
use usher_core::json::{Arena, Json};
use usher_core::outcome::{Action, Status};
use usher_engine::Answer;

use super::lookups::Failures;
use super::search::Witness;
use super::side::{Observer, Side};
use crate::cli::coverage::rule_name;
use crate::cli::simulation::Admission;

/// How far the policies stand against a request.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    #[default]
    Allowed,
    /// It is allowed, and a rule that does not enforce has failed.
    Audited,
    Denied,
}

/// What one side makes of a request.
#[derive(Clone, Default, Serialize)]
pub struct SideResult {
    pub allowed: bool,
    pub result: Verdict,
    /// Those that have failed, as `POLICY/RULE`.
    pub rules: Vec<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The object as it would be stored, if a policy changes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patched: Option<Value>,
    /// The other objects that are generated or changed, and `delete` if the object itself would be deleted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub writes: Vec<Value>,
    /// Whether a rule has let an update pass because the old object violates it too.
    #[serde(skip)]
    pub excuses_violation: bool,
    /// The policy, the rule, and the word of each result.
    #[serde(skip)]
    pub outcomes: Vec<[String; 3]>,
    #[serde(skip)]
    unredacted: Unredacted,
}

/// What is compared, and never shown, since it may hold Secret data.
#[derive(Clone, Default)]
struct Unredacted {
    patched: Option<Value>,
    writes: Vec<Value>,
}

/// How the new policies differ for a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(into = "&str")]
pub enum Change {
    NewlyAllowed,
    NewlyDenied,
    PatchedDifferently,
    WritesDifferently,
}

impl From<Change> for &'static str {
    fn from(change: Change) -> Self {
        match change {
            Change::NewlyAllowed => "newly allowed",
            Change::NewlyDenied => "newly denied",
            Change::PatchedDifferently => "patched differently",
            Change::WritesDifferently => "writes differently",
        }
    }
}

/// The results of both sides for one request.
#[derive(Clone, Serialize)]
pub struct Comparison {
    pub change: Option<Change>,
    pub old: SideResult,
    pub new: SideResult,
    /// The object with the defaults of an API server. Absent where there is no change.
    #[serde(skip)]
    pub sent: Option<Value>,
    /// Whether a policy needs a registry or a service. Then there is no change.
    #[serde(skip)]
    pub is_undecided: bool,
    /// `NAMESPACE/NAME` of those that were looked for in vain.
    #[serde(skip)]
    pub missing_config_maps: Vec<String>,
}

impl SideResult {
    pub fn of<'a>(arena: &'a Arena, admission: &Admission<'a>) -> anyhow::Result<Self> {
        let Admission { mutation, validation, background, cleanup, .. } = admission;
        let denial = [mutation, validation].into_iter().find_map(|it| Answer::new(it).denial);
        let outcomes = mutation
            .outcomes
            .iter()
            .chain(&validation.outcomes)
            .filter(|it| it.policy.dialect.name != "usher");
        // A mutation that fails without denying shows in the object.
        let failed =
            outcomes.clone().filter(|it| matches!(it.status, Status::Fail | Status::Error));
        let audits = validation.outcomes.iter().find(|it| {
            matches!(it.status, Status::Fail | Status::Error)
                && it.action != Action::Deny
                && it.policy.dialect.name != "usher"
        });
        let mut rules = Vec::from_iter(failed.map(|it| {
            format!("{}/{}", it.policy.name, rule_name(it.rule)).trim_end_matches('/').to_owned()
        }));
        rules.dedup();
        let allowed = denial.is_none();
        let shown = |object| {
            serde_json::to_value(
                validation.redactor.versions(arena, [mutation.request.object, object])[1],
            )
        };
        let is_patched = allowed && validation.object != mutation.request.object;
        let is_deleted = allowed && cleanup.outcomes.iter().any(|it| it.status == Status::Pass);
        let writes_as = |form: &dyn Fn([Json<'a>; 2]) -> Json<'a>| {
            let all = background.outcomes.iter().filter(|_| allowed).flat_map(|it| it.writes);
            let mut writes = Vec::from_iter(all.map(|it| {
                serde_json::json!(form([it.before, without_bookkeeping(arena, it.after)]))
            }));
            writes.sort_by_cached_key(|it| {
                ["/kind", "/metadata/namespace", "/metadata/name"]
                    .map(|key| it.pointer(key).map(Value::to_string))
            });
            writes.extend(is_deleted.then(|| "delete".into()));
            writes
        };
        Ok(Self {
            allowed,
            result: if !allowed {
                Verdict::Denied
            } else if audits.is_some() {
                Verdict::Audited
            } else {
                Verdict::Allowed
            },
            rules,
            message: denial
                .map_or_else(|| audits.map_or("", |it| it.message).to_owned(), |it| it.message),
            patched: is_patched.then(|| shown(validation.object)).transpose()?,
            writes: writes_as(&|versions| background.redactor.versions(arena, versions)[1]),
            unredacted: Unredacted {
                patched: is_patched.then(|| serde_json::json!(validation.object)),
                writes: writes_as(&|[_, after]| after),
            },
            excuses_violation: outcomes.clone().any(|it| {
                it.status == Status::Skip && it.message == usher_kyverno::EXISTING_VIOLATION
            }),
            outcomes: outcomes
                .map(|it| [&it.policy.name, it.rule, it.status.as_str()].map(str::to_owned))
                .collect(),
        })
    }
}

/// The labels that tie a generated object to its policy differ with the policy's name and kind.
fn without_bookkeeping<'a>(arena: &'a Arena, object: Json<'a>) -> Json<'a> {
    let labels = object.at_path(&["metadata", "labels"]).members().iter().copied();
    let own = labels.filter(|(key, _)| {
        !key.starts_with("generate.kyverno.io/") && *key != "app.kubernetes.io/managed-by"
    });
    // An API server stores no annotations and empty ones alike.
    let annotations = Json::Object(object.at_path(&["metadata", "annotations"]).members());
    let metadata =
        object.at("metadata").with(arena, "labels", Json::object(arena, &Vec::from_iter(own)));
    object.with(
        arena,
        "metadata",
        if annotations.members().is_empty() {
            metadata.without(arena, "annotations")
        } else {
            metadata
        },
    )
}

impl Comparison {
    /// Whether only one side excuses what the old object has already.
    pub fn is_of_existing_violation(&self) -> bool {
        self.old.excuses_violation != self.new.excuses_violation
    }

    /// `failures` are those of both results.
    pub fn new(old: SideResult, new: SideResult, failures: Failures) -> Self {
        let is_undecided = failures.has_outside.get();
        let change = match old.result.cmp(&new.result) {
            _ if is_undecided => None,
            std::cmp::Ordering::Greater => Some(Change::NewlyAllowed),
            std::cmp::Ordering::Less => Some(Change::NewlyDenied),
            _ if old.unredacted.patched != new.unredacted.patched => {
                Some(Change::PatchedDifferently)
            }
            _ => (old.unredacted.writes != new.unredacted.writes)
                .then_some(Change::WritesDifferently),
        };
        Self {
            change,
            old,
            new,
            sent: None,
            is_undecided,
            missing_config_maps: failures.config_maps.take(),
        }
    }
}

pub fn compare(
    sides: &[Side<'_>; 2],
    witness: &Witness,
    mut observe: Option<&mut Observer<'_>>,
) -> anyhow::Result<Comparison> {
    let failures = Failures::default();
    let [old, new] = sides;
    let of_old = old.result(witness, &failures, observe.as_deref_mut())?;
    let of_new = new.result(witness, &failures, observe)?;
    let comparison = Comparison::new(of_old, of_new, failures);
    let arena = Arena::new();
    let sent =
        || serde_json::json!(new.simulation.as_sent(&arena, Json::view(&arena, &witness.object)));
    Ok(Comparison { sent: comparison.change.map(|_| sent()), ..comparison })
}
