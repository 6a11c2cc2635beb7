//! What a check found, and Kyverno's words for it.

use std::fmt::{self, Display};

use usher_core::trace::{Kind, Step, Tracer};

use super::checks::Check;
use super::pod::Part;

/// One check that failed.
#[derive(Clone, Debug)]
pub struct Violation {
    pub(super) check: &'static Check,
    pub(super) reason: &'static str,
    pub(super) faults: Vec<Fault>,
    /// The containers of all faults, also of those that an exclusion has since taken away.
    pub(super) places: Vec<(&'static str, usize)>,
}

/// One field that is wrong.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub path: String,
    /// The container that the field belongs to.
    pub place: Option<(&'static str, usize)>,
    pub found: Found,
}

/// What stands in a field that fails a check.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Found {
    /// The field must be set.
    Nothing,
    /// Empty where the value is not shown.
    Value(String),
    Values(Vec<String>),
}

/// What a check writes to.
#[derive(Default)]
pub(super) struct Findings {
    pub faults: Vec<Fault>,
    /// Replaces the check's usual reason. With it, a check fails even if it names no field.
    pub reason: Option<&'static str>,
}

impl Findings {
    pub fn add(&mut self, part: &Part<'_>, field: impl Display, found: Found) {
        let path = match part.place {
            Some((list, index)) => format!("spec.{list}[{index}].{field}"),
            None => format!("spec.{field}"),
        };
        self.faults.push(Fault { path, place: part.place, found });
    }

    pub fn forbid(&mut self, part: &Part<'_>, field: impl Display, value: impl Display) {
        self.add(part, field, Found::Value(value.to_string()));
    }

    pub fn require(&mut self, part: &Part<'_>, field: &str) {
        self.add(part, field, Found::Nothing);
    }

    pub fn forbid_annotation(&mut self, key: &str, value: &str) {
        let path = format!("metadata.annotations[{key}]");
        let found = Found::Value(value.to_owned());
        self.faults.push(Fault { path, place: None, found });
    }
}

impl Found {
    /// What an exclusion's `values` must cover.
    pub fn values(&self) -> &[String] {
        match self {
            Self::Value(value) if !value.is_empty() => std::slice::from_ref(value),
            Self::Values(values) => values,
            _ => &[],
        }
    }
}

impl Violation {
    /// Kubernetes' name for the check that failed.
    pub fn id(&self) -> &'static str {
        self.check.id
    }

    /// The `controlName` by which a policy can exclude that check, or empty.
    pub fn control(&self) -> &'static str {
        self.check.control.unwrap_or_default()
    }

    /// The list and the position of each container that fails the check, be it excused or not.
    pub fn containers(&self) -> impl Iterator<Item = (&'static str, usize)> {
        self.places.iter().copied()
    }

    /// The first field that is wrong, as the message shows it. The check of probe hosts names none.
    pub fn path(&self) -> Option<&str> {
        self.faults.first().map(|fault| fault.path.as_str())
    }

    /// Records the check and each field at fault in `trace`.
    pub fn tell(&self, trace: Tracer<'_>) {
        let field = |Fault { path, found, .. }: &Fault| {
            let (expected, found) = match found {
                Found::Nothing => {
                    ("a value that the standard allows", Some(serde_json::Value::Null))
                }
                Found::Value(value) => {
                    ("no such value", (!value.is_empty()).then(|| (&**value).into()))
                }
                Found::Values(values) => ("no such values", Some(values.clone().into())),
            };
            let step = Step::new(Kind::Field, path).holds(false);
            Step { expected: Some(expected.to_owned()), found, ..step }
        };
        trace.record(|| {
            let text = format_args!("podSecurity {}: {}", self.id(), self.reason);
            let steps = Step::abridged(self.faults.iter().map(field).collect());
            Step { steps, ..Step::new(Kind::Validation, text).holds(false) }
        });
    }

    /// Moves the paths from the Pod to the object. Kyverno replaces the two words wherever they
    /// stand, and gives even a Pod's annotations the path of a template.
    pub(super) fn relocate(&mut self, spec_path: &str) {
        for Fault { path, .. } in &mut self.faults {
            *path = path.replace("spec", spec_path).replace("metadata", "spec.template.metadata");
        }
    }
}

impl Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const FORBIDDEN: &str = "is forbidden, forbidden values found:";
        write!(f, "(Forbidden reason: {}, field error list: [", self.reason)?;
        for (index, Fault { path, found, .. }) in self.faults.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            match found {
                Found::Nothing => write!(f, "{path}: Required value"),
                Found::Value(value) if value.is_empty() => write!(f, "{path}: Forbidden"),
                Found::Value(value) => write!(f, "{path} {FORBIDDEN} {value}"),
                Found::Values(values) => write!(f, "{path} {FORBIDDEN} [{}]", values.join(" ")),
            }?;
        }
        f.write_str("])")
    }
}
