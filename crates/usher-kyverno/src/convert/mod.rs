//! Converts the rules of a ClusterPolicy, a cleanup policy or an exception into policies in CEL.
//!
//! It translates the parsed rule, and refuses what has no equivalent. It checks nothing: the caller compares each
//! result with its original.

mod amounts;
mod cel;
mod cel_rule;
mod cleanup;
mod conditions;
mod context;
mod document;
mod draft;
mod exception;
mod functions;
mod generate;
mod image_parts;
mod images;
mod json_patch;
mod kinds;
mod merge;
mod mutate;
mod pattern;
mod pod_security;
mod policy;
mod query;
mod request;
mod rule;
mod scope;
mod selection;
mod types;
mod validate;
mod value;
mod wildcard;

use usher_core::json::Json;

pub use self::cleanup::convert_cleanup;
pub use self::exception::{
    ConvertedRule, EXCUSES_NOTHING, convert_exception, names_policy, names_rule,
};
pub use self::rule::{as_one_policy, convert_rule};

const BY_HAND: &str =
    "Write this rule in CEL yourself and compare the two with usher diff, or keep it as it is.";

/// The kinds to convert to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    /// Those of `policies.kyverno.io`.
    Kyverno,
    /// The API server's own admission policies.
    Kubernetes,
}

/// Something that Kyverno does, and that few rules depend on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CornerCase {
    /// An error counts although the result is decided without the part that has it.
    Errors,
    /// A value matches a pattern that it spells, and an absent one matches `0`.
    PatternText,
    /// The request's own texts can be patterns.
    Wildcards,
    /// The order of the items that a patch adds.
    Order,
    /// Each step of a mutation has the variables of the first.
    SharedVariables,
}

impl CornerCase {
    /// The sets to try, with those first that give the shortest expressions.
    pub const SETS: [&[Self]; 8] = [
        &[],
        &[Self::PatternText],
        &[Self::Errors],
        &[Self::Order],
        &[Self::SharedVariables],
        &[Self::Wildcards],
        &[Self::Errors, Self::PatternText, Self::Wildcards, Self::Order, Self::SharedVariables],
        &[Self::Errors, Self::PatternText, Self::Wildcards, Self::Order],
    ];
}

/// How to convert.
#[derive(Clone, Copy)]
pub struct Options<'o> {
    /// The kinds to convert to.
    pub destination: Destination,
    /// Those to spell out, which makes expressions longer.
    pub corner_cases: &'static [CornerCase],
    /// The CustomResourceDefinitions at hand.
    pub definitions: &'o [Json<'o>],
    /// The API server has no exceptions, so those among these become conditions of its policies.
    pub exceptions: &'o [Json<'o>],
}

/// What one rule has become.
pub struct Conversion {
    /// The policies, and any bindings.
    pub documents: Vec<serde_json::Value>,
    /// A policy with only the original rule, and without the differences that `notes` name.
    pub original: serde_json::Value,
    /// How the documents differ from the original by necessity.
    pub notes: Vec<Note>,
}

/// Why something is not converted.
#[derive(Clone, Debug)]
pub struct Refusal {
    /// What has no equivalent.
    pub reason: String,
    /// What the user can do, as a sentence.
    pub advice: &'static str,
}

/// The result of a conversion, or why there is none.
pub type Converted<T> = Result<T, Refusal>;

fn refuse<T>(reason: impl Into<String>, advice: &'static str) -> Converted<T> {
    Err(Refusal { reason: reason.into(), advice })
}

/// A difference that the new kinds force.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant is")]
pub enum Note {
    #[error(
        "an update of an object that already violates a rule is now denied; the original allowed it"
    )]
    ExistingViolations,
    #[error(
        "each rule is now a policy of its own, and a report has pass for most results that were skip"
    )]
    Results,
    #[error(
        "Kyverno can take a * or ? in an object's own text for a wildcard; now it mostly matches only itself"
    )]
    Wildcards,
    #[error(
        "a kind without a group now stands for the built-in kind and for the given definitions, and for no other"
    )]
    Groups,
    #[error(
        "no definition of {0} was given, so its resource is taken to be {1}, and its fields to have the types that the rule implies"
    )]
    Custom(String, String),
    #[error(
        "Kyverno promises no order among MutatingPolicies; usher runs them by name, and their names keep the rules' order"
    )]
    MutationOrder,
    #[error("a policy with targets also runs on existing triggers when it is created")]
    Targets,
    #[error(
        "generated objects get other generate.kyverno.io labels; see the guide before you delete the original"
    )]
    Generated,
    #[error(
        "the default of an apiCall stands only for an object that does not exist, and any other failure is an error"
    )]
    CallDefault,
    #[error(
        "the conditions of an attestation are held against one of its statements, and not against each"
    )]
    Attestations,
    #[error("a message has a variable without an equivalent, and keeps it as text")]
    Message,
    #[error(
        "the API server has no background scans or reports, and applies a policy in kube-system too"
    )]
    Kubernetes,
    #[error(
        "an image reference that cannot be parsed, and so cannot be pulled, is no longer an error"
    )]
    InvalidImages,
    #[error("a rule that can fail only by an error in a deletion no longer runs on deletions")]
    Deletions,
}
