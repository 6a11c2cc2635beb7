//! The `validate` block of a rule.

use usher_core::json::Json;
use usher_core::spec::{Field, Severity};
use usher_expr::pod_security::Standard;

use super::{Conditions, Loop, Manifests, Templated};
use crate::anchor::Anchor;
use crate::cel::CelCheck;
use crate::variables::{Template, Tree};

/// The `validate` block of a rule.
pub struct ValidateSpec {
    pub message: Template,
    pub check: CheckSpec,
    pub allows_existing_violations: bool,
}

/// What an object, or an element of a `foreach`, must meet.
pub enum CheckSpec {
    Pattern(Tree),
    AnyPattern(Vec<Tree>),
    Deny(Conditions),
    ForEach(Vec<(Loop, CheckSpec)>),
    PodSecurity(Box<Standard>),
    Cel(Box<CelCheck>),
    Manifests(Box<Templated<Manifests>>),
}

const ONLY_ONE: &str = "only one of pattern, anyPattern, deny, foreach, cel can be specified";

const CHECKS: [&str; 4] = ["deny", "pattern", "anyPattern", "foreach"];

impl ValidateSpec {
    pub fn parse(rule: &Field<'_>) -> Option<Self> {
        let field = &rule.get("validate");
        let own = [
            "cel",
            "message",
            "failureAction",
            "failureActionOverrides",
            "allowExistingViolations",
            "podSecurity",
        ];
        field.only(&[&CHECKS[..], &own, &["assert", "manifests"]].concat());
        let (_, lacking) = field.watch(|| field.get("assert").unsupported("validate.assert"));
        let check = match field.get("podSecurity") {
            _ if lacking.is_some() => None,
            standard if standard.is_set() => {
                Some(CheckSpec::PodSecurity(Box::new(Standard::compile(&standard))))
            }
            _ if field.get("manifests").is_set() => Some(CheckSpec::Manifests(Box::new(
                Templated::parse(&field.get("manifests"), Manifests::parse),
            ))),
            _ if field.get("cel").is_set() => {
                if CHECKS.iter().any(|key| field.get(key).is_set()) {
                    field.refuse(ONLY_ONE);
                }
                Some(CheckSpec::Cel(Box::new(CelCheck::compile(rule))))
            }
            _ => CheckSpec::parse(field, 0),
        };
        Some(Self {
            message: Template::read(&field.get("message")),
            allows_existing_violations: field
                .get("allowExistingViolations")
                .boolean()
                .unwrap_or(true),
            check: check?,
        })
    }
}

impl CheckSpec {
    fn parse(field: &Field<'_>, depth: usize) -> Option<Self> {
        let given: Vec<_> = CHECKS.into_iter().filter(|key| field.get(key).is_set()).collect();
        if given.len() > 1 {
            field.refuse(ONLY_ONE);
        }
        let Some(key) = given.first() else {
            field.fail("one of pattern, anyPattern, deny, foreach, cel must be specified");
            return None;
        };
        let value = field.get(key);
        let each = |item: &Field<'_>| {
            Some((Loop::parse(item, &CHECKS, depth), Self::parse(item, depth + 1)?))
        };
        // Upstream does not check the anchors in a `foreach`.
        let severity = if depth == 0 { Severity::Refused } else { Severity::Warning };
        let pattern = |field: &Field<'_>| {
            check_anchors(field, severity);
            Tree::compile(field)
        };
        Some(match *key {
            "deny" => Self::Deny(Conditions::parse(&value.only(&["conditions"]).get("conditions"))),
            "pattern" => Self::Pattern(pattern(&value)),
            "anyPattern" => Self::AnyPattern(value.items().iter().map(pattern).collect()),
            _ => Self::ForEach(value.items().iter().filter_map(each).collect()),
        })
    }
}

fn check_anchors(field: &Field<'_>, severity: Severity) {
    match field.json {
        Json::Array(_) => field.items().iter().for_each(|item| check_anchors(item, severity)),
        Json::Object(_) => {
            for (key, value) in field.members() {
                match (Anchor::split(key).0, value.json) {
                    (Anchor::AddIfAbsent, _) => {
                        value.report(severity, format!("unsupported anchor {key}"))
                    }
                    (Anchor::Existence, Json::Array([])) => {
                        value.report(severity, "existence anchor: should have at least one value")
                    }
                    (Anchor::Existence, Json::Array(_)) => {}
                    (Anchor::Existence, _) => {
                        value.report(severity, "existence anchor should have value of type list")
                    }
                    _ => {}
                }
                check_anchors(&value, severity);
            }
        }
        _ => {}
    }
}
