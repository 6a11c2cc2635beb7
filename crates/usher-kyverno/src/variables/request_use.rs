//! What the spelling of an expression asks of `request`.
//!
//! Upstream generates the rules for Pod controllers by replacing text. So only a path that is
//! spelled `request.object.spec` or `request.object.metadata`, or so with `oldObject`, leads to the
//! Pod template. Any other reads the controller, and quotes are the documented way to ask for that.

use std::borrow::Cow;

use usher_expr::jmespath::PathSteps;

/// Stands for `request` in a quoted path, where the same expression also reads the template.
pub(super) const CONTROLLER_REQUEST: &str = "request__controller";

const TEMPLATE_PATHS: [&str; 4] =
    [".object.spec", ".object.metadata", ".oldObject.spec", ".oldObject.metadata"];

/// The parts of `request` that an expression needs to have prepared.
#[derive(Clone, Copy, Default)]
pub(super) struct RequestUse {
    /// The user's roles, which take a lookup.
    pub roles: bool,
    /// No path leads to the template.
    pub controller: bool,
    /// Some paths do, and others start at [`CONTROLLER_REQUEST`].
    pub has_both: bool,
}

/// Whether the text after the word `request` leads to the template.
fn is_template_path(rest: &str) -> bool {
    TEMPLATE_PATHS.iter().any(|path| rest.starts_with(path))
}

/// Whether it would, but for its quotes.
fn is_quoted_path(rest: &str) -> bool {
    let start: String = rest.chars().filter(|c| *c != '"').take(20).collect();
    !is_template_path(rest) && is_template_path(&start)
}

impl RequestUse {
    /// With the text to compile.
    pub(super) fn of(source: &str) -> (Self, Cow<'_, str>) {
        if !source.contains("request") {
            return (Self::default(), source.into());
        }
        let paths = || source.split("request").skip(1);
        let roles = source.contains("roles") || source.contains("clusterRoles");
        let has_quoted = paths().any(is_quoted_path);
        let has_both = has_quoted && paths().any(is_template_path);
        let reads = Self { roles, controller: has_quoted && !has_both, has_both };
        if !has_both {
            return (reads, source.into());
        }
        let mut text = source.split("request").next().unwrap_or_default().to_owned();
        for rest in paths() {
            text += if is_quoted_path(rest) { CONTROLLER_REQUEST } else { "request" };
            text += rest;
        }
        (reads, text.into())
    }
}

/// Whether a path from `request` can reach an object other than by its `spec` or `metadata`.
pub(super) fn leads_to_controller(path_steps: PathSteps<'_>) -> bool {
    let mut keys = path_steps.keys();
    match keys.next() {
        Some("object" | "oldObject") => !matches!(keys.next(), Some("spec" | "metadata")),
        other => other.is_none(),
    }
}
