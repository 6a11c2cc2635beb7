//! `failureAction` and its overrides.

use usher_core::spec::Field;
use usher_expr::selector::Selector;

const ENFORCES: [(&str, bool); 4] =
    [("Enforce", true), ("Audit", false), ("enforce", true), ("audit", false)];

/// Whether a failed validation is enforced or audited.
#[derive(Clone, Default)]
pub struct FailureAction {
    /// Where no override applies.
    pub enforces: bool,
    pub overrides: Vec<Override>,
}

/// The action for some namespaces.
#[derive(Clone)]
pub struct Override {
    pub enforces: bool,
    pub namespaces: Vec<Box<str>>,
    pub selector: Option<Selector>,
}

impl FailureAction {
    /// What a rule leaves unsaid comes from `inherited`, its policy's.
    pub fn parse(action: &Field<'_>, overrides: &Field<'_>, inherited: &Self) -> Self {
        // A word that is neither must not turn a broken policy into one that only audits.
        let read = |field: &Field<'_>| field.one_of(&ENFORCES).or(field.is_set().then_some(true));
        let one = |item: &Field<'_>| {
            item.only(&["action", "namespaces", "namespaceSelector"])
                .get("action")
                .required_string();
            Override {
                enforces: read(&item.get("action")).unwrap_or(true),
                namespaces: item.get("namespaces").owned_strings(),
                selector: Selector::compile(&item.get("namespaceSelector")),
            }
        };
        let own: Vec<_> = overrides.items().iter().map(one).collect();
        let enforces = read(action);
        // No override of the policy makes a rule enforce that says `Audit` itself.
        let inherits_overrides = own.is_empty() && enforces != Some(false);
        Self {
            enforces: enforces.unwrap_or(inherited.enforces),
            overrides: if inherits_overrides { inherited.overrides.clone() } else { own },
        }
    }

    pub fn always() -> Self {
        Self { enforces: true, overrides: Vec::new() }
    }

    pub fn may_enforce(&self) -> bool {
        self.enforces || self.overrides.iter().any(|entry| entry.enforces)
    }
}
