//! Which rules leave their generated objects behind.

use std::collections::BTreeSet;

use usher_core::policy::PolicyId;

use super::BackgroundRule;

/// The rules whose last version that was seen leaves its objects behind, also after they are gone.
#[derive(Clone, Default)]
pub struct OrphaningRules(BTreeSet<(String, String)>);

impl OrphaningRules {
    /// Records this version of a policy.
    pub fn observe(&mut self, policy: &PolicyId, background_rules: &[BackgroundRule]) {
        for background_rule in background_rules {
            let key = (policy.to_string(), background_rule.name.to_string());
            match background_rule.generate_options {
                Some(generate_options) if !generate_options.is_deleted_with_rule => {
                    self.0.insert(key)
                }
                _ => self.0.remove(&key),
            };
        }
    }

    /// Whether it is time to call [`Self::keep`].
    pub fn is_full(&self) -> bool {
        self.0.len() > 20_000
    }

    /// Forgets all other policies.
    pub fn keep<'p>(&mut self, policies: impl Iterator<Item = &'p PolicyId>) {
        let kept: BTreeSet<_> = policies.map(ToString::to_string).collect();
        self.0.retain(|(policy, _)| kept.contains(policy));
    }

    /// `policy` is spelt as its id is displayed.
    pub fn contains(&self, policy: &str, rule: &str) -> bool {
        self.0.contains(&(policy.to_owned(), rule.to_owned()))
    }
}
