//! An object that a rule generates or changes besides that of the request, as reports show it.

use serde::Serialize;
use usher_core::json::{Arena, Json};
use usher_core::manifest::Document;
use usher_core::outcome::Write;
use usher_core::redact::Redactor;
use usher_core::reference::Reference;
use usher_core::text::qualified;

use super::grading::{PolicyName, RuleResult};
use super::simulation::diff_as_yaml;

/// An object that a rule would generate, change or delete.
#[derive(Serialize)]
pub struct Written {
    pub policy: PolicyName,
    pub rule: String,
    /// `generate`, `mutate` or `delete`.
    pub verb: &'static str,
    object: serde_json::Value,
    #[serde(skip)]
    pub title: String,
    /// The object as YAML if it is generated, and else a diff.
    #[serde(skip)]
    pub text: String,
}

impl Written {
    /// An object that a policy would delete on its schedule. Only its name is shown.
    pub fn deleted(result: RuleResult, object: Json<'_>) -> Self {
        let reference = Reference::of(object);
        let Reference { api_version, kind, namespace, name, .. } = &reference;
        let metadata = serde_json::json!({"namespace": namespace, "name": name});
        let object =
            serde_json::json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
        let title = reference.to_string();
        Self {
            policy: result.policy,
            rule: result.rule,
            verb: "delete",
            object,
            title,
            text: String::new(),
        }
    }

    pub fn new<'a>(
        arena: &'a Arena,
        redactor: &Redactor,
        result: RuleResult,
        write: Write<'a>,
    ) -> anyhow::Result<Self> {
        let versions = [write.before, write.after];
        let [_, object] = redactor.versions(arena, versions);
        let document = Document::unplaced(object);
        let (verb, text) = if write.before.is_null() {
            ("generate", serde_saphyr::to_string(&object)?)
        } else {
            ("mutate", diff_as_yaml(arena, redactor, versions)?)
        };
        let title =
            format!("{} {}", document.kind(), qualified(document.namespace(), document.name()));
        let object = serde_json::to_value(object)?;
        Ok(Self { policy: result.policy, rule: result.rule, verb, object, title, text })
    }
}
