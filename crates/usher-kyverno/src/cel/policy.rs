//! A policy of `policies.kyverno.io`, compiled.

use usher_core::kinds::plural;
use usher_core::outcome::Action;
use usher_core::program::{FailurePolicy, Phase, Reinvocation, Target};
use usher_core::request::PAYLOAD_KIND;
use usher_core::spec::{Field, Severity};
use usher_expr::cel_policy::{Atomics, Body, Matching, Reader, Style, read_actions};
use usher_expr::pod_controller::POD_CONTROLLERS;

use super::existing::Existing;
use super::generating::Generating;
use super::images::spec::{self as images, ImagePolicy};
use crate::background::BackgroundRule;
use crate::cleanup::{Deletion, names_ttl_label};
use crate::spec::{audits_mutations, timeout_seconds};

/// A policy of `policies.kyverno.io` as it runs.
pub struct CelPolicy {
    pub phase: Phase,
    pub action: Action,
    pub failure_policy: FailurePolicy,
    pub reinvocation: Reinvocation,
    pub admission: bool,
    pub background: bool,
    /// What it matches as written and for Pod controllers, each with the keys of the Pod template.
    /// A policy for plain JSON has none.
    pub variants: Vec<(Matching, &'static [&'static str])>,
    pub body: Body,
    pub atomics: Atomics,
    pub existing: Option<Existing>,
    /// Present in an ImageValidatingPolicy.
    pub images: Option<ImagePolicy>,
    /// Present in a GeneratingPolicy.
    pub generating: Option<Generating>,
    /// Present in a DeletingPolicy.
    pub deletion: Option<Deletion>,
    /// Empty unless it generates objects or mutates existing ones.
    pub background_rules: Vec<BackgroundRule>,
    pub timeout_seconds: Option<u8>,
    pub names_ttl_label: bool,
}

const FIELDS: [&str; 8] = [
    "auditAnnotations",
    "autogen",
    "evaluation",
    "failurePolicy",
    "matchConditions",
    "matchConstraints",
    "variables",
    "webhookConfiguration",
];

pub fn style_of(kind: &str) -> Style {
    match kind.trim_start_matches("Namespaced") {
        "ImageValidatingPolicy" => Style::KyvernoImages,
        "GeneratingPolicy" => Style::KyvernoGenerating,
        _ => Style::Kyverno,
    }
}

/// Reads a switch such as `admission: {enabled: false}`.
pub fn is_enabled(parent: &Field<'_>, key: &str) -> Option<bool> {
    parent.get(key).only(&["enabled"]).get("enabled").boolean()
}

pub fn read_timeout(spec: &Field<'_>) -> Option<u8> {
    timeout_seconds(
        &spec.get("webhookConfiguration").only(&["timeoutSeconds"]).get("timeoutSeconds"),
    )
}

impl CelPolicy {
    pub fn compile(kind: &str, document: &Field<'_>) -> Self {
        let spec = document.only(&["apiVersion", "kind", "metadata", "spec", "status"]).get("spec");
        let policy = match kind.trim_start_matches("Namespaced") {
            "GeneratingPolicy" => Self::compile_generating(&spec, kind.starts_with("Namespaced")),
            "DeletingPolicy" => Self::compile_deleting(document, &spec),
            _ => Self::compile_admitting(kind, document, &spec),
        };
        Self { names_ttl_label: names_ttl_label(document), ..policy }
    }

    /// One that has no part in any verdict.
    pub(super) fn after_admission(
        phase: Phase,
        variants: Vec<(Matching, &'static [&'static str])>,
        body: Body,
    ) -> Self {
        Self {
            phase,
            action: Action::Audit,
            failure_policy: FailurePolicy::Ignore,
            reinvocation: Reinvocation::IfNeeded,
            admission: false,
            background: false,
            variants,
            body,
            atomics: Atomics::Refused,
            existing: None,
            images: None,
            generating: None,
            deletion: None,
            background_rules: Vec::new(),
            timeout_seconds: None,
            names_ttl_label: false,
        }
    }

    /// A policy that validates or mutates.
    fn compile_admitting(kind: &str, document: &Field<'_>, spec: &Field<'_>) -> Self {
        let (phase, own): (_, &[&str]) = if kind.ends_with("MutatingPolicy") {
            (
                Phase::Mutate,
                &[
                    "mutations",
                    "reinvocationPolicy",
                    "targetMatchConditions",
                    "targetMatchConstraints",
                ],
            )
        } else {
            (Phase::Validate, &["validations", "validationActions"])
        };
        let style = style_of(kind);
        let of_images = if style == Style::KyvernoImages { &images::FIELDS[..] } else { &[] };
        spec.only(&[&FIELDS[..], own, of_images].concat());
        let evaluation = spec.get("evaluation");
        evaluation.only(&[
            "admission",
            "background",
            "mode",
            "mutateExisting",
            "skipBackgroundRequests",
            "useServerSideApply",
        ]);
        let mutates_existing = is_enabled(&evaluation, "mutateExisting") == Some(true);
        if phase == Phase::Mutate
            && !mutates_existing
            && is_enabled(&evaluation, "admission") == Some(false)
        {
            evaluation.refuse(
                "disabling both admission and mutateExisting evaluation modes is not allowed",
            );
        }
        let autogen = spec.get("autogen");
        autogen.only(&["podControllers", "validatingAdmissionPolicy", "mutatingAdmissionPolicy"]);
        for key in ["validatingAdmissionPolicy", "mutatingAdmissionPolicy"] {
            if is_enabled(&autogen, key) == Some(true) {
                let message =
                    "usher enforces the policy itself, and generates no native policy of it";
                autogen.get(key).report(Severity::Warning, message);
            }
        }
        let variants = match evaluation.get("mode").string().unwrap_or("Kubernetes") {
            "Kubernetes" => variants(
                Matching::read_constraints(&spec.get("matchConstraints")),
                &autogen.get("podControllers"),
            ),
            "JSON" => Vec::new(),
            other => {
                evaluation.get("mode").fail(format!("usher does not support the mode {other}"));
                Vec::new()
            }
        };
        let mut reader = Reader::new(style, phase == Phase::Mutate);
        let body = Body::read(&mut reader, spec);
        let existing = (phase == Phase::Mutate).then(|| Existing::compile(spec, &reader));
        if !mutates_existing && existing.as_ref().is_some_and(Existing::has_targets) {
            let message = "the policy changes nothing without evaluation.mutateExisting.enabled";
            spec.get("targetMatchConstraints").report(Severity::Warning, message);
        }
        let mut policy = Self {
            phase,
            action: match phase {
                Phase::Mutate if audits_mutations(document) => Action::Warn,
                Phase::Mutate => Action::Deny,
                _ => read_actions(&spec.get("validationActions")).unwrap_or(Action::Deny),
            },
            failure_policy: FailurePolicy::read(spec),
            reinvocation: Reinvocation::read(spec, phase),
            admission: is_enabled(&evaluation, "admission").unwrap_or(true),
            background: is_enabled(&evaluation, "background").unwrap_or(true),
            atomics: if evaluation.get("useServerSideApply").boolean() == Some(true) {
                Atomics::Replaced
            } else {
                Atomics::Refused
            },
            existing,
            images: (style == Style::KyvernoImages).then(|| ImagePolicy::parse(spec, &reader)),
            timeout_seconds: read_timeout(spec),
            ..Self::after_admission(phase, variants, body)
        };
        if let Some(existing) = policy.existing.as_ref().filter(|_| mutates_existing) {
            let written = policy.variants.first().filter(|_| existing.has_targets());
            let triggers = written.map_or_else(|| policy.targets(), |(it, _)| it.targets());
            policy.background_rules = existing.background_rules(spec, &policy.body, triggers);
        }
        policy
    }

    /// Whether it is for other objects than those that it matches.
    pub fn has_targets(&self) -> bool {
        self.existing.as_ref().is_some_and(Existing::has_targets)
    }

    /// Whether it changes the objects of the requests that it matches.
    pub fn mutates_at_admission(&self) -> bool {
        self.phase == Phase::Mutate
            && self.action == Action::Deny
            && self.admission
            && !self.has_targets()
    }

    /// Whether it adds digests to the images of containers.
    pub fn pins_images(&self) -> bool {
        self.images.as_ref().is_some_and(|images| images.mutates_digest)
            && !self.variants.is_empty()
    }

    pub fn targets(&self) -> Vec<Target> {
        let payloads = self.variants.is_empty().then(|| Target::writes("", PAYLOAD_KIND));
        self.variants.iter().flat_map(|(matching, _)| matching.targets()).chain(payloads).collect()
    }
}

fn variants(written: Matching, autogen: &Field<'_>) -> Vec<(Matching, &'static [&'static str])> {
    let listed = autogen.only(&["controllers"]).get("controllers");
    let names = listed.strings();
    let wanted =
        POD_CONTROLLERS.iter().filter(|controller| controller.kind != "ReplicationController");
    for name in &names {
        if !wanted.clone().any(|controller| plural(controller.kind) == *name) {
            let message = format!("no policy is generated for {name}; match that resource itself");
            listed.report(Severity::Warning, message);
        }
    }
    let wanted: Vec<_> = wanted
        .filter(|controller| !listed.is_set() || names.contains(&plural(controller.kind).as_str()))
        .collect();
    let generated = wanted
        .chunk_by(|a, b| a.template == b.template)
        .filter_map(|group| Some((written.for_controllers(group)?, group.first()?.template)));
    let generated: Vec<_> = generated.collect();
    [(written, &[][..])].into_iter().chain(generated).collect()
}
