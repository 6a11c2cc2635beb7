//! What reports, Events and statistics know about a policy. It outlives the compiled policy.

use super::json::Json;
use super::program::Phase;
use super::reference::Reference;
use super::statistics::Statistics;
use super::text::{digest, qualified, shorten};

/// A policy with this label appears in no report.
pub const UNREPORTED: &str = "reports.kyverno.io/disabled";
/// A native policy with this label set to `true` is scanned for, also if it mutates or has no binding.
pub const REPORTED: &str = "reports.kyverno.io/enabled";
/// An object with this label is deleted at the time that it gives, and an exception ends then.
pub const TTL_LABEL: &str = "cleanup.kyverno.io/ttl";
const MAX_ANNOTATION_BYTES: usize = 256;

/// What a dialect says about the part that a policy has in reports.
#[derive(Clone, Copy, Debug)]
pub struct Reporting {
    /// The `source` of its results.
    pub source: &'static str,
    /// The phase whose rules are also run on objects that exist, if one is.
    pub scanned: Option<Phase>,
    /// Whether it runs at admission.
    pub admits: bool,
    /// Whether its name is also the `rule` of its results in a PolicyReport.
    pub is_its_own_rule: bool,
}

/// The facts about one version of a policy that its results are reported with.
#[derive(Debug)]
pub struct Profile {
    /// It has no uid unless a cluster stores the policy.
    pub reference: Reference,
    /// The name of its dialect.
    pub dialect: &'static str,
    /// Whether it runs at admission and in scans.
    pub reporting: Reporting,
    /// From the annotation `policies.kyverno.io/category`, or empty.
    pub category: String,
    /// From the annotation `policies.kyverno.io/severity`, or empty.
    pub severity: String,
    /// A failure of a policy that is not scored is reported as `warn`.
    pub is_scored: bool,
    /// Whether its results go into reports.
    pub is_reported: bool,
    /// A digest of its rules, whatever the order of their keys. Decision logs hold it.
    pub version: u64,
    /// `metadata.generation`, or zero if no cluster stores it.
    pub generation: i64,
    /// Of its name and its rules.
    fingerprint: u64,
    /// What its rules have done since the counts were last taken.
    pub statistics: Statistics,
}

impl Reporting {
    /// For a policy that validates, both at admission and in scans.
    pub fn of_validations(source: &'static str) -> Self {
        Self { source, scanned: Some(Phase::Validate), admits: true, is_its_own_rule: false }
    }
}

fn version(document: Json<'_>) -> u64 {
    let Json::Object(members) = document else { return document.digest() };
    let mut rules = members.to_vec();
    rules.retain(|(key, _)| !matches!(*key, "apiVersion" | "metadata" | "status"));
    Json::Object(&rules).digest()
}

impl Profile {
    /// `document` is null for a validator that is built in.
    pub fn new(
        dialect: &'static str,
        reference: Reference,
        reporting: Reporting,
        document: Json<'_>,
    ) -> Self {
        let metadata = document.at("metadata");
        let annotation = |name| {
            let value = metadata.at("annotations").at(&format!("policies.kyverno.io/{name}"));
            shorten(value.text(), MAX_ANNOTATION_BYTES).into_owned()
        };
        Self {
            fingerprint: digest(format!("{reference} {}", document.at("spec")).as_bytes()),
            version: version(document),
            generation: if let Json::Int(count) = metadata.at("generation") { count } else { 0 },
            reference,
            dialect,
            reporting,
            category: annotation("category"),
            severity: annotation("severity"),
            is_scored: annotation("scored") != "false",
            is_reported: metadata.at("labels").get(UNREPORTED).is_none(),
            statistics: Statistics::default(),
        }
    }

    /// Tells the rules of one phase, as they now are, from all others. It is never zero.
    pub fn origin(&self, phase: Phase) -> u64 {
        self.fingerprint << 2 | (phase as u64 + 1)
    }

    /// `name` or `namespace/name`.
    pub fn key(&self) -> String {
        let Reference { namespace, name, .. } = &self.reference;
        qualified(namespace, name).to_string()
    }
}
