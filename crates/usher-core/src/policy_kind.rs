//! What a dialect declares about each kind of document that it reads.
//!
//! The watches, the check of a policy when it is applied, its status, its CustomResourceDefinition
//! and the exemption of its deletion all follow from this one declaration.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::kinds::{ApiKind, Scope};

/// The name of a kind that stands for every kind of its group.
pub const ANY_KIND: &str = "*";

/// A kind of document that a dialect reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyKind {
    /// The API group.
    pub group: &'static str,
    /// The preferred one first. Empty means any.
    pub versions: &'static [&'static str],
    /// The name, or [`ANY_KIND`]. That only recognizes documents, and is never watched.
    pub kind: Cow<'static, str>,
    /// See [`ApiKind::irregular_resource`].
    pub irregular_resource: Option<String>,
    /// Whether its objects have a namespace.
    pub scope: Scope,
    /// What its documents are for.
    pub role: KindRole,
    /// Who acts on the objects that a cluster stores.
    pub enforcer: Enforcer,
    /// Whether a server reads the objects that its cluster stores.
    pub is_watched: bool,
    /// Whether [`Dialect::schema`](super::dialect::Dialect::schema) has one for it.
    pub has_schema: bool,
    /// Whether its policies only act after admission, so that usher can serve without them.
    pub acts_after_admission: bool,
    /// Absent for a kind that usher has no CustomResourceDefinition for.
    pub presentation: Option<Presentation>,
    /// The name by which the operator asks for that definition: its group, or the end of its group.
    pub definition_group: &'static str,
    /// Present for a kind whose template shapes that definition.
    pub from_template: Option<Arc<TemplateDefinition>>,
}

/// What a template puts into the CustomResourceDefinition of the kind that it defines.
#[derive(Debug, PartialEq, Eq)]
pub struct TemplateDefinition {
    /// Its labels. An owner reference lets usher update a definition that another controller has made
    /// for the same template.
    pub metadata: Value,
    /// Further fields of `spec.names`.
    pub names: Value,
    /// The OpenAPI schema of each version.
    pub schema: Value,
    /// The name, the type and the path of each column for `kubectl get`.
    pub columns: &'static [[&'static str; 3]],
}

/// What the documents of a kind are for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KindRole {
    /// They hold rules.
    Policy,
    /// They lift rules of other documents.
    Exception,
    /// They put a policy in force.
    Binding,
    /// They give policies data or settings.
    Configuration,
    /// They define further kinds. See [`Dialect::kinds_defined_by`](super::dialect::Dialect).
    Template,
}

/// Who acts on the objects of a kind that a cluster stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcer {
    /// usher does, so deleting one must work while usher is down.
    Usher,
    /// The API server does. usher's scans still report on them.
    ApiServer,
    /// Another controller does.
    Other,
}

/// How a kind appears in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Presentation {
    /// The category for `kubectl get`.
    pub category: &'static str,
    /// The short name for `kubectl get`, or empty.
    pub short_name: &'static str,
    /// Absent for a kind whose status usher does not write.
    pub readiness: Option<Readiness>,
}

/// Where the status of a policy says that it is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    /// The condition `Ready` in `conditions`.
    Condition,
    /// `conditionStatus.ready`, and the condition `WebhookConfigured` beside it.
    ConditionStatus,
    /// The same with the condition `Ready`, for a policy that has no webhook.
    ConditionStatusWithoutWebhook,
    /// An entry in `byPod` for each replica, and the condition `Ready` where the definition keeps it.
    ByPod,
}

impl PolicyKind {
    /// A kind of policy that usher watches and enforces, and has no CustomResourceDefinition for.
    pub fn new(
        group: &'static str,
        versions: &'static [&'static str],
        kind: impl Into<Cow<'static, str>>,
        scope: Scope,
    ) -> Self {
        Self {
            group,
            versions,
            kind: kind.into(),
            scope,
            role: KindRole::Policy,
            enforcer: Enforcer::Usher,
            is_watched: true,
            has_schema: false,
            acts_after_admission: false,
            presentation: None,
            irregular_resource: None,
            definition_group: group,
            from_template: None,
        }
    }

    /// Its names in the API.
    pub fn api(&self) -> ApiKind<'_> {
        ApiKind {
            group: self.group,
            versions: self.versions,
            kind: &self.kind,
            irregular_resource: self.irregular_resource.as_deref(),
            scope: self.scope,
        }
    }

    /// Whether a server must have read the stored objects before it answers a request.
    pub fn is_required(&self) -> bool {
        self.is_watched && !self.acts_after_admission
    }
}
