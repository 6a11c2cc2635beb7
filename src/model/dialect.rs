//! What a policy language implements to plug into usher.

use std::sync::Arc;

use super::access::Reach;
use super::background::Duty;
use super::budget::Halt;
use super::json::{Arena, Json};
use super::library::Library;
use super::lookup::{AllowList, Lookup};
use super::policy::{Body, Policy, PolicyId, PolicyKind, Presentation, Voice};
use super::profile::Reporting;
use super::program::{OwnHook, Phase, Program};
use super::share::Share;
use super::spec::{Diagnostic, Field};

/// What the operator has set that changes a verdict.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The namespace of Aperture's controller.
    pub aperture_namespace: Option<String>,
    pub fleet_exempt_users: Vec<String>,
    /// The namespace and name of Kyverno's ConfigMap.
    pub kyverno_config: (String, String),
    /// The namespaces, with wildcards, whose PolicyExceptions count.
    pub exception_namespaces: Vec<String>,
    /// Whether the admission policies that the API server stores and enforces are run here too.
    pub enforce_native_policies: bool,
    /// Whether the policies of these dialects that a cluster stores are left unread.
    pub without_fleet: bool,
    pub without_kyverno: bool,
    /// The policies, as `name`, `namespace/name` or `*`, that breaking glass has made audit-only.
    pub audit_only: Vec<String>,
    /// The memory that the stored policies of one namespace may take together. Absent for no limit.
    pub namespace_policy_bytes: Option<usize>,
    pub mode: Mode,
    /// Whether a server has the controller that generates and changes other objects.
    pub runs_background: bool,
    /// Whether a namespaced policy is held against the rights of the user who writes it.
    pub checks_authors: bool,
    /// The services that such a policy may be written to call.
    pub namespaced_services: Option<Arc<dyn AllowList>>,
    pub share: Share,
    /// Absent where HNC's validators are off.
    pub hnc: Option<HncSettings>,
}

/// The flags of HNC's manager that its validators depend on.
#[derive(Clone, Debug)]
pub struct HncSettings {
    pub namespace: String,
    pub excluded_namespaces: Vec<String>,
    /// A regular expression, with its anchors.
    pub included_namespaces: String,
    pub no_propagation_labels: Vec<(String, String)>,
    pub unpropagated_labels: Vec<String>,
    pub unpropagated_annotations: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    /// A command on files: every policy runs, and nothing is filtered unless a document says so.
    #[default]
    Offline,
    /// The same, and a policy that acts only through bindings runs without one.
    Test,
    Serve,
    /// Existing objects are validated, by the policies that allow that.
    Scan,
}

impl Settings {
    /// Whether a phase of Kyverno's policies runs. A scan covers those that admission leaves out.
    pub fn has_phase(&self, phase: Phase) -> bool {
        self.mode == Mode::Scan || self.share.has(phase)
    }
}

impl Mode {
    /// Whether a policy runs that is on or off for `admission` and for `background` scans.
    pub fn runs(self, admission: bool, background: bool) -> bool {
        match self {
            Self::Serve => admission,
            Self::Scan => background,
            Self::Offline | Self::Test => true,
        }
    }
}

pub trait Dialect: Sync {
    fn voice(&self) -> &'static Voice;

    fn kinds(&self) -> &'static [PolicyKind];

    /// Whether the policies that a cluster stores are watched.
    fn reads_cluster(&self, _settings: &Settings) -> bool {
        true
    }

    /// Whether a policy of this kind takes no part in admission and does not run. It may be stored,
    /// with a warning, and usher does without the right to read it.
    fn only_warns_of(&self, _kind: &str) -> bool {
        false
    }

    /// Absent for a kind that usher has no CustomResourceDefinition for.
    fn presentation(&self, _kind: &PolicyKind) -> Option<Presentation> {
        None
    }

    fn reporting(&self, _kind: &str, _document: Json<'_>) -> Reporting {
        Reporting::of_validations(self.voice().name)
    }

    /// The fields of a stored policy's status that follow from its document alone.
    fn summary(&self, _policy: &Policy, _document: Json<'_>) -> Option<serde_json::Value> {
        None
    }

    /// Whether one program runs all the policies of a namespace.
    fn merges_by_namespace(&self) -> bool {
        false
    }

    /// The webhooks of its own that are on.
    fn own_hooks(&self, _settings: &Settings) -> &'static [OwnHook] {
        &[]
    }

    /// Does all the work that depends on one document alone. It always gives a body: mistakes go
    /// to `document`, and `link` decides what a broken policy does to requests.
    fn compile(&self, id: &Arc<PolicyId>, document: &Field<'_>) -> Body;

    /// Does the work that depends on several documents. `policies` are all of this dialect's,
    /// ordered by namespace and then name.
    fn link(
        &self,
        policies: &[Arc<Policy>],
        library: &Library,
        settings: &Settings,
    ) -> Vec<Program>;

    /// Reports what does not fit the schemas and scopes of the objects that a sound policy is for.
    /// This is done when a policy is checked, and not when it is loaded.
    fn check_types(
        &self,
        _document: &Field<'_>,
        _arena: &Arena,
        _lookup: &dyn Lookup,
    ) -> Result<(), Halt> {
        Ok(())
    }

    /// Reports what is wrong with `new` only because it replaces `old`.
    fn check_change(&self, _old: Json<'_>, _new: &Field<'_>) {}

    /// The names that the outcomes of `policy` may carry, if its kind has named rules.
    fn rule_names(&self, _policy: &Policy) -> Vec<String> {
        Vec::new()
    }

    /// The rules of `policy` that generate or change other objects.
    fn duties<'p>(&self, _policy: &'p Policy) -> &'p [Duty] {
        &[]
    }

    /// All that a namespaced `policy` can read, write or call. It may refer to `others`.
    fn reach(&self, _policy: &Policy, _others: &[Arc<Policy>]) -> Reach {
        Reach::default()
    }

    /// Warns of what a server with these settings would not heed of a policy.
    fn unheeded(&self, _policy: &Policy, _document: &Field<'_>, _settings: &Settings) {}

    /// Warnings about `candidate` that depend on `peers`: the other policies of this dialect in its
    /// namespace, in the same order.
    fn advise(&self, _candidate: &Policy, _peers: &[&Policy]) -> Vec<Diagnostic> {
        Vec::new()
    }
}
