//! The `validate.manifests` of a rule.

use usher_core::access::{Access, ObjectAccess, Usage};
use usher_core::program::Name;
use usher_core::spec::Field;
use usher_images::question::{Cosign, Format};

use super::attestors::{AttestorSet, Inherited, flag, text};

/// How an object must be signed.
pub struct Manifests {
    /// All must pass.
    pub attestors: Vec<AttestorSet>,
    /// What stands before the slash in the names of the annotations.
    pub domain: String,
    pub ignored: Vec<IgnoredFields>,
    /// The namespace for a dry run, if there is to be one.
    pub dry_run_namespace: Option<String>,
    /// The image that holds the manifests. Empty if annotations do.
    pub repository: String,
}

/// Fields in which some objects may differ from their manifests.
pub struct IgnoredFields {
    /// Patterns for the group, version, kind, name and namespace. Without any, it is for all objects.
    pub objects: Vec<[String; 5]>,
    pub fields: Vec<Box<str>>,
}

impl Manifests {
    pub fn parse(field: &Field<'_>) -> Self {
        field
            .only(&["annotationDomain", "attestors", "dryRun", "ignoreFields", "repository"])
            .record_lookup(Access::Registry);
        let inherited = Inherited { format: Some(Format::Detected), cosign: Cosign::default() };
        let attestors = AttestorSet::parse_all(&field.get("attestors"), ".attestors", &inherited);
        if attestors.is_empty() {
            field.fail("attestors are required, or any manifest would pass");
        }
        let or =
            |text: String, default: &str| if text.is_empty() { default.to_owned() } else { text };
        let dry_run = field.get("dryRun");
        let dry_run_namespace = flag(dry_run.only(&["enable", "namespace"]), "enable").then(|| {
            dry_run.record_lookup(ObjectAccess::widest(Usage::Post, Name::Any));
            or(text(&dry_run, "namespace"), "kyverno-dryrun")
        });
        let ignored = |item: &Field<'_>| {
            const PARTS: [&str; 5] = ["group", "version", "kind", "name", "namespace"];
            let objects = item.only(&["fields", "objects"]).get("objects").items();
            IgnoredFields {
                objects: objects
                    .iter()
                    .map(|it| PARTS.map(|part| text(it.only(&PARTS), part)))
                    .collect(),
                fields: item.get("fields").owned_strings(),
            }
        };
        Self {
            attestors,
            domain: or(text(field, "annotationDomain"), "cosign.sigstore.dev"),
            ignored: field.get("ignoreFields").items().iter().map(ignored).collect(),
            dry_run_namespace,
            repository: text(field, "repository"),
        }
    }
}
