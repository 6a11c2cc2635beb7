//! One policy document after compilation, sound or not, and the identity that its outcomes carry.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::access::FieldAccess;
use super::json::Json;
use super::outcome::{Outcome, Status};
use super::policy_kind::PolicyKind;
use super::profile::{Profile, Reporting};
use super::program::Phase;
use super::reference::Reference;
use super::request::Request;
use super::spec::{Diagnostic, breakage};
use super::text::qualified;

/// How a dialect appears to users.
#[derive(Debug)]
pub struct DialectInfo {
    /// In metrics and reports.
    pub name: &'static str,
    /// The HTTP code and the reason of its denials.
    pub code: u16,
    /// Such as `Forbidden`.
    pub reason: &'static str,
    /// Words the outcomes that deny a request.
    pub denial: fn(Phase, &Request<'_>, &[&Outcome<'_>]) -> String,
    /// Words one outcome that only warns.
    pub warning: fn(&Outcome<'_>) -> String,
}

/// Which policy an outcome came from.
#[derive(Debug)]
pub struct PolicyId {
    /// The dialect that compiled it.
    pub dialect: &'static DialectInfo,
    /// Such as `ClusterPolicy`.
    pub kind: Box<str>,
    /// Empty for a cluster-scoped policy.
    pub namespace: Arc<str>,
    /// Its `metadata.name`.
    pub name: Box<str>,
    /// What reports, Events and statistics know about it.
    pub profile: Arc<Profile>,
    /// Results so far. They live here so that counting one needs neither a lock nor a search.
    tally: [AtomicU64; Status::ALL.len()],
}

impl PolicyId {
    /// For a validator that has no document.
    pub fn new(
        dialect: &'static DialectInfo,
        kind: &str,
        namespace: &str,
        name: &str,
    ) -> Arc<Self> {
        let [kind, namespace, name] = [kind, namespace, name].map(str::to_owned);
        let reference = Reference { kind, namespace, name, ..Reference::default() };
        Self::of(dialect, reference, Reporting::of_validations(dialect.name), Json::Null)
    }

    /// The identity of the policy in `document`, with all counts at zero.
    pub fn of(
        dialect: &'static DialectInfo,
        reference: Reference,
        reporting: Reporting,
        document: Json<'_>,
    ) -> Arc<Self> {
        let Reference { kind, namespace, name, .. } = reference.clone();
        let kind = kind.into();
        let namespace = namespace.into();
        let name = name.into();
        let profile = Arc::new(Profile::new(dialect.name, reference, reporting, document));
        Arc::new(Self { dialect, kind, namespace, name, profile, tally: Default::default() })
    }

    /// Adds one result to the policy's metrics.
    pub fn count(&self, status: Status) {
        if let Some(counter) = self.tally.get(status as usize) {
            counter.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// How many results with this status it has had.
    pub fn counted(&self, status: Status) -> u64 {
        self.tally.get(status as usize).map_or(0, |counter| counter.load(Ordering::Relaxed))
    }

    /// What identifies a policy within one snapshot.
    pub fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    /// What makes two documents the same object.
    pub fn key(&self) -> (&str, &str, &str, &str) {
        (self.dialect.name, &self.namespace, &self.name, &self.kind)
    }
}

/// `Kind namespace/name`.
impl fmt::Display for PolicyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, qualified(&self.namespace, &self.name))
    }
}

/// What a dialect makes of one document. Only that dialect knows the type.
pub type Body = Arc<dyn Any + Send + Sync>;

/// One compiled document of any [`KindRole`](super::policy_kind::KindRole), with its mistakes.
pub struct Policy {
    /// Which policy it is.
    pub id: Arc<PolicyId>,
    /// The declaration that it was recognized by.
    pub kind: Arc<PolicyKind>,
    /// The names that its outcomes may carry, those of generated rules included. Empty if its kind
    /// has no named rules.
    pub rule_names: Vec<String>,
    /// The file and line; absent for a policy from a cluster.
    pub origin: Option<(Arc<str>, usize)>,
    /// Its mistakes and warnings.
    pub diagnostics: Vec<Diagnostic>,
    /// What its context entries and expressions can read, write or call.
    pub lookups: Vec<FieldAccess>,
    /// The compiled form, whose type only its dialect knows.
    pub body: Body,
    /// The stored version before it, if this is a template that cannot run and that one could.
    pub last_good: Option<Arc<Policy>>,
    /// When an exception stops counting.
    pub expires: Option<std::time::SystemTime>,
    /// An estimate of its memory. See [`super::compile_budget`].
    pub bytes: usize,
    /// Present if the document is past a limit. The body is then compiled from a part of it, and
    /// only tells which requests the policy is for.
    pub past_limit: Option<PastLimit>,
}

/// The limit that keeps a policy from being loaded.
#[derive(Clone, Copy)]
pub struct PastLimit {
    /// Whether the policy would load if its namespace had more room.
    pub is_of_namespace: bool,
    /// Whether the policy may be for more requests than its body tells.
    pub has_cut_selection: bool,
}

impl Policy {
    /// The version whose body runs.
    pub fn in_force(&self) -> &Self {
        self.last_good.as_deref().unwrap_or(self)
    }

    /// The compiled form, if it is a `T`.
    pub fn body<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        Arc::clone(&self.body).downcast().ok()
    }

    /// `file:line` of a diagnostic, for a policy from a file.
    pub fn place_of(&self, diagnostic: &Diagnostic) -> Option<String> {
        let (file, line) = self.origin.as_ref()?;
        Some(format!("{file}:{}", diagnostic.line.unwrap_or(*line)))
    }

    /// Why this policy, or a rule of it, does not run in a cluster.
    pub fn why_not_running(&self) -> Option<String> {
        let missing = self.diagnostics.iter().find(|found| found.is_unsupported());
        self.breakage().or(missing.map(ToString::to_string))
    }

    /// Why this policy cannot run, if it cannot.
    pub fn breakage(&self) -> Option<String> {
        breakage(&self.diagnostics)
    }
}
