//! The properties that Kyverno's reports give a result.

use serde_json::json;
use usher_core::budget::Halt;
use usher_core::outcome::Remarks;
use usher_core::policy::PolicyId;
use usher_core::program::Context;
use usher_expr::image::Image;
use usher_expr::pod_controller::pod_path;
use usher_expr::pod_security::{Standard, Violation};

use super::fault::Explain;
use super::judged::Judged;
use super::variables::Scope;
use crate::spec::Properties;

impl Properties {
    /// One that has no value is left out too.
    pub fn add<'a>(&'a self, scope: &Scope<'_, 'a>, judged: &mut Judged<'a>) -> Result<(), Halt> {
        if self.0.is_empty() {
            return Ok(());
        }
        let arena = scope.cx().arena;
        let known = judged.remarks.copied().unwrap_or_default();
        let mut properties = known.properties.to_vec();
        for (key, value) in &self.0 {
            properties.extend(value.message(scope).caught()?.ok().map(|text| (&**key, text)));
        }
        let properties = arena.alloc_slice_copy(&properties);
        *judged = judged.remarked(scope.cx(), Remarks { properties, ..known });
        Ok(())
    }
}

impl<'a> Judged<'a> {
    fn remarked(self, cx: &Context<'a>, remarks: Remarks<'a>) -> Self {
        self.with(cx, |it| it.remarks = Some(cx.arena.alloc(remarks)))
    }

    pub fn lifted_by(
        self,
        cx: &Context<'a>,
        exceptions: impl ExactSizeIterator<Item = &'a PolicyId>,
    ) -> Self {
        let exceptions = cx.arena.alloc_slice_fill_iter(exceptions);
        self.remarked(cx, Remarks { exceptions, ..Remarks::default() })
    }

    #[inline]
    pub fn eased_by(self, cx: &Context<'a>, exceptions: &[&'a PolicyId]) -> Self {
        if exceptions.is_empty() {
            return self;
        }
        let partial_exceptions = cx.arena.alloc_slice_copy(exceptions);
        let known = self.remarks.copied().unwrap_or_default();
        self.remarked(cx, Remarks { partial_exceptions, ..known })
    }
}

/// The controls of a Pod Security Standard that failed, each with the images at fault.
pub fn of_pod_security<'a>(
    scope: &Scope<'_, 'a>,
    standard: &Standard,
    violations: &[Violation],
) -> &'a Remarks<'a> {
    let cx = scope.cx();
    let config = scope.subject.config;
    let pod =
        scope.subject.object.get().at_path(pod_path(cx.request.kind.name).unwrap_or_default());
    let image = |(list, index): (&str, usize)| {
        let written = pod.at("spec").at(list).items().get(index)?.at("image").text();
        let parsed = Image::parse(written, &config.default_registry, config.registry_mutation);
        Some(parsed.ok()?.reference)
    };
    let control = |violation: &Violation| {
        let images = Vec::from_iter(violation.containers().take(16).filter_map(image));
        let images = Some(images).filter(|images| !images.is_empty());
        json!({"ID": violation.id(), "Name": violation.control(), "Images": images})
    };
    let (level, version) = standard.level_and_version();
    let properties = [
        ("standard", level),
        ("version", version),
        ("controls", &Vec::from_iter(violations.iter().map(Violation::id)).join(",")),
        ("controlsJSON", &json!(Vec::from_iter(violations.iter().map(control))).to_string()),
    ];
    let properties = properties.map(|(key, value)| (key, &*cx.arena.alloc_str(value)));
    cx.arena.alloc(Remarks { properties: cx.arena.alloc(properties), ..Remarks::default() })
}
